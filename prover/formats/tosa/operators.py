"""Checks an operator against its signature, and picks its translation."""

from prover.errors import InputError
from prover.formats.reading.call import NotModelled
from prover.formats.tosa import elementwise, layout, sums
from prover.formats.tosa.control import CHECKS
from prover.formats.tosa.operation import Operation, error_if
from prover.formats.tosa.schema import EARLY, STABLE
from prover.formats.tosa.signatures import FLOAT_ONLY, FLOAT_TOO, SIGNATURES
from prover.formats.tosa.values import is_float
from prover.graph.draft import Output
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators.conversion import Dequantise, Foreign, Quantise
from prover_encodings.shapes import is_fixed

_TRANSLATORS = {**sums.TRANSLATORS, **elementwise.TRANSLATORS, **layout.TRANSLATORS}
_INTEGERS = ("INT8", "INT16", "INT32")


def translate_operator(op: Operation) -> None:
    known = op.name in (*EARLY.operators, *STABLE.operators) or (op.name.startswith("#") and op.version > (1, 0))
    error_if(not known or op.name in ("UNKNOWN", "RESERVED"), "there is no such operator")
    try:
        if op.name in SIGNATURES:
            _check_counts(op)
        elif op.name in CHECKS:
            CHECKS[op.name](op)
        if _is_float_arithmetic(op):
            _translate_floats(op)
        else:
            _check_operands(op)
            _TRANSLATORS[op.name](op)
    except NotModelled:
        _foreign(op, harmless=False)
    except InvalidOperator as error:
        raise InputError(str(error)) from None


def _check_counts(op: Operation) -> None:
    error_if(len(op.outputs) != 1, f"it must have 1 output, not {len(op.outputs)}")
    if op.name == "CONCAT":
        error_if(not op.inputs, "it must have an input")
        return
    # Parameters moved to the inputs one by one, between 0.90 and the release of 1.0.
    fewest = len(op.signature.inputs)
    names = op.signature.inputs + (op.signature.parameters if op.version > (0, 80) else ())
    wanted = f"in TOSA {op.version[0]}.{op.version[1]} its inputs are {', '.join(names)}"
    error_if(not fewest <= len(op.inputs) <= len(names), f"{wanted}, but it has {len(op.inputs)}")


def _is_float_arithmetic(op: Operation) -> bool:
    if op.name in FLOAT_ONLY:
        error_if(not all(is_float(v.type) for v in op.inputs + op.outputs), "it only takes floats")
        return True
    if op.name not in FLOAT_TOO:
        return False
    data = op.inputs[op.name == "SELECT" : len(op.signature.inputs)]
    return all(is_float(value.type) for value in data) or (op.name == "CAST" and is_float(op.output.type))


def _translate_floats(op: Operation) -> None:
    if op.name == "CAST" and _has_shapes(op) and not op.attributes.input_unsigned:
        (x,) = op.inputs
        if x.type == "FP32" and op.output.type in _INTEGERS:
            return op.emit(Quantise((1.0,)), [x], x.dims)
        if x.type in _INTEGERS and op.output.type == "FP32":
            return op.emit(Dequantise((1.0,)), [x], x.dims)
    shift = op.input_for("shift") if op.name == "MUL" else None  # which must be 0 for floats
    return _foreign(op, harmless=shift is None or (shift.data is not None and not shift.data.any()))


def _has_shapes(op: Operation) -> bool:
    """False after an operator that is not modelled, if the file leaves its output's shape open."""
    return all(value.shape is not None and is_fixed(value.shape) for value in op.inputs)


def _check_operands(op: Operation) -> None:
    if op.name not in SIGNATURES or not _has_shapes(op):
        raise NotModelled
    signature = op.signature
    types = tuple(value.type for value in (*op.inputs[: len(signature.inputs)], op.output))
    moves_floats = op.name in ("GATHER", "SCATTER") and is_float(types[0])
    if (tuple("INT8" if t == types[0] else t for t in types) if moves_floats else types) not in signature.types:
        # Later versions add types, and 0.80 computes shapes with the ordinary operators.
        if op.version > (1, 0) or (op.version < (1, 0) and "SHAPE" in types):
            raise NotModelled
        error_if(True, f"it cannot turn {', '.join(types[:-1])} into {types[-1]}")
    for name, value, rank in zip(signature.inputs, op.inputs, signature.ranks, strict=False):
        error_if(len(value.dims) != rank, f"{name} must have rank {rank}, not {len(value.dims)}")


def _foreign(op: Operation, harmless: bool) -> None:
    read = [value.index for value in op.inputs if value.index is not None][: Foreign.arity[1]]
    outputs = [Output(value.dtype, value.name, value.shape or ()) for value in op.outputs]
    indices = op.draft.node(Foreign(harmless), read, *outputs, source_op=op.name)
    for value, index in zip(op.outputs, indices, strict=True):
        value.index = index
