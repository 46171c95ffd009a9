"""Checks an operator against its signature, and picks its translation."""

from prover.errors import InputError
from prover.formats.reading.call import NotModelled
from prover.formats.tosa import elementwise, layout, sums
from prover.formats.tosa.floats import kind_of, translate_floats
from prover.formats.tosa.operation import Operation, error_if
from prover.formats.tosa.schema import EARLY, STABLE
from prover.formats.tosa.signatures import FLOAT_ONLY, FLOAT_TOO, SIGNATURES
from prover.formats.tosa.values import is_float
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators.conversion import Foreign

_TRANSLATORS = {**sums.TRANSLATORS, **elementwise.TRANSLATORS, **layout.TRANSLATORS}


def translate_operator(op: Operation) -> None:
    known = op.name in (*EARLY.operators, *STABLE.operators) or (op.name.startswith("#") and op.version > (1, 0))
    error_if(not known or op.name in ("UNKNOWN", "RESERVED"), "there is no such operator")
    try:
        if op.name in SIGNATURES:
            _check_counts(op)
        if _is_float_arithmetic(op):
            translate_floats(op, _is_harmless(op))
        else:
            _check_operands(op)
            _TRANSLATORS[op.name](op)
            op.output.floating = max((kind_of(v) for v in op.inputs if is_float(v.type)), default=op.output.floating)
    except NotModelled:
        op.foreign(Foreign())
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


def _is_harmless(op: Operation) -> bool:
    shift = op.input_for("shift") if op.name == "MUL" else None  # which must be 0 for floats
    return shift is None or (shift.data is not None and not shift.data.any())


def _check_operands(op: Operation) -> None:
    if op.name not in SIGNATURES or not op.has_shapes:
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
