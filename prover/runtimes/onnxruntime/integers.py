"""Plain integer operators that the runtime computes in a way of its own, mostly through float64."""

import math

from prover.formats.onnx.integers import matmul, reduce
from prover.formats.onnx.origins import is_claimed
from prover.formats.onnx.scope import Call, Handler
from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.operators.base import Operator
from prover_encodings.operators.onnx_integers import MOST_FACTORS, IntegerReduce, Power, Reduction
from prover_encodings.operators.pointwise import Multiply
from prover_encodings.shapes import fixed

from .einsum import einsum

_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": "l1",
    "ReduceMean": "mean",
    "ReduceProd": "product",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum_square",
}


def _power(call: Call) -> Value:
    """The runtime multiplies for a square or a cube, and uses floats for any other power."""
    unknown_unless(is_claimed(call), "it is index arithmetic")
    x, exponent = call[0], call.constant(1)
    unknown_unless(
        exponent.size == 1 and exponent.ndim <= len(x.dims) and exponent.item() in range(65), "of its exponent"
    )
    if exponent.item() not in (2, 3):
        return call.emit(Power(int(exponent.item())), x, zero=0)
    square = call.emit(Multiply(), x, x, zero=0)
    return square if exponent.item() == 2 else call.emit(Multiply(), square, x, zero=0)


def _reduce(call: Call) -> Value:
    kind = _REDUCTIONS[call.node.op]

    def operator(axes: tuple[int, ...]) -> Operator:
        count = math.prod(fixed(call[0].dims)[axis] for axis in axes)
        unknown_unless(kind != "product" or count <= MOST_FACTORS, "it has too many factors")
        return IntegerReduce(kind, axes)

    return reduce(call, ("int32", "int64"), operator)


def _matmul_of_int16(call: Call) -> Value:
    unknown_unless(call[0].dtype == call[1].dtype == "int16", f"it multiplies {call[0].dtype} by {call[1].dtype}")
    return matmul(call, call[0], call[1])


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "Einsum": einsum,
    "Pow": _power,
    "com.microsoft.MatMulInteger16": _matmul_of_int16,
}
"""For nodes whose first operand is an integer."""
