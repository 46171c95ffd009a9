"""What TFLite Micro makes of a file's tensors, and of the parts of it that never run."""

from prover.errors import InputError
from prover.formats.models import ReadOptions
from prover.formats.tflite import COMPRESSION, File, FileTensor
from prover.runtimes.faults import MISCOMPUTES, STOPS, Doubt, doubted_unless, refuted_unless
from prover.runtimes.micro.arena import check_arena
from prover.runtimes.tflite.call import Call
from prover.runtimes.tflite.loading import unreached
from prover.runtimes.tflite.runtime import Runtime
from prover.runtimes.tflite.translation import Translator
from prover_encodings.operators.faults import FAILURES

_UNREAD = {"RESHAPE": 1, "TRANSPOSE_CONV": 0}
"""The place of an operand that only repeats the stored shape of the result."""

_ONE_SCALE = {"DEQUANTIZE": 0, "EMBEDDING_LOOKUP": 1}
"""The place of an operand that becomes floats by its first scale and zero point."""


def check_file(file: File, runtime: Runtime) -> None:
    for subgraph in file.stored_subgraphs():
        for operator in subgraph.operators:
            rule = f"its builtin {operator.name} must have no custom options"
            refuted_unless(
                "options", operator.name.startswith("CUSTOM:") or not operator.has_custom_options, rule, STOPS
            )
            for x in (subgraph.tensors[index] for index in operator.intermediates if index >= 0):
                refuted_unless(
                    "intermediates", 0 in x.shape, f"its intermediate tensor {x.name!r} must be empty", STOPS
                )
        for index in subgraph.inputs:
            _check_lengths(subgraph.tensors[index])
    doubted_unless(COMPRESSION not in file.metadata, "its weights are compressed, which only some builds undo")
    check_arena(file)
    for subgraph in unreached(file):
        _check_unreached(subgraph, runtime)


def _check_unreached(file: File, runtime: Runtime) -> None:
    """Its operators are prepared, and we do not know which of their faults show that early."""
    may_stop = "a subgraph that never runs may keep the model from loading"
    try:
        nodes = Translator(file, runtime, ReadOptions()).graph().nodes if file.operators else ()
    except InputError as error:
        raise Doubt(f"{may_stop}: {error}") from None
    for node in (node for node in nodes if not node.operator.modelled):
        cause = node.operator.rule if isinstance(node.operator, FAILURES) else f"its {node.source_op} is not modelled"
        raise Doubt(f"{may_stop}: {cause}")


def check_tensors(call: Call) -> None:
    for place, x in enumerate(call.inputs):
        if x and place != _UNREAD.get(call.name):
            rule = f"tensor {x.name!r} must have its data inside the flatbuffer, as one stored by offset is never read"
            refuted_unless("buffer", not x.by_offset, rule, MISCOMPUTES)
            refuted_unless(
                "sparse", not x.sparse, f"tensor {x.name!r} must not be sparse, as it is read as dense", MISCOMPUTES
            )
    for y in call.outputs if call.name != "RESHAPE" else ():
        _check_lengths(y)
    if call.name in _ONE_SCALE and call.output.dtype == "float32":
        x = call[_ONE_SCALE[call.name]]
        is_one = len(set(x.scales.tolist())) <= 1 and len(set(x.zero_points.tolist())) <= 1
        refuted_unless(
            "scales", is_one, f"tensor {x.name!r} must have one scale, as only its first is read", MISCOMPUTES
        )


def _check_lengths(x: FileTensor) -> None:
    """Only RESHAPE works out a length."""
    refuted_unless(
        "shape", not x.negative, f"the stored shape of tensor {x.name!r} must have no length of -1", MISCOMPUTES
    )
