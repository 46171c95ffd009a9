"""Comparisons, logic and choices on integers."""

from functools import partial, reduce

import numpy as np

from prover.formats.reading.call import unknown_unless
from prover_encodings.errors import expect
from prover_encodings.operators.base import Operator
from prover_encodings.operators.logic import Bitwise, Compare, Not, Select
from prover_encodings.operators.rescaled import Extreme
from prover_encodings.shapes import fixed, is_fixed, size

from .origins import is_data
from .scope import Call, Handler, Scope, from_end
from .values import Origin, Value

_MOST_CHOICES = 1 << 22
"""Given up past it: in ONNX, elements of a OneHot or of a Trilu's matrix, for an exact result."""

_PREDICATES: dict[str, Operator] = {
    **dict.fromkeys(("Greater", "Less"), Compare(">")),
    **dict.fromkeys(("GreaterOrEqual", "LessOrEqual"), Compare(">=")),
    "And": Extreme(least=True),
    "Equal": Compare("=="),
    "Not": Not(),
    "Or": Extreme(),
    "Xor": Bitwise("xor"),
}
_BITWISE: dict[str, Operator] = {
    "BitwiseAnd": Bitwise("and"),
    "BitwiseNot": Not(),
    "BitwiseOr": Bitwise("or"),
    "BitwiseXor": Bitwise("xor"),
}
_STEERING = {*_PREDICATES, "Max", "Min", "Where"}


def _may_steer(scope: Scope, op: str) -> bool:
    """Whether a branch or a loop may depend on such a node."""
    return scope.has_control and op in _STEERING


def is_arithmetic(scope: Scope, op: str) -> bool:
    """Whether such a node is part of what the model computes, even if it only compares or flips bits."""
    return op in _BITWISE or _may_steer(scope, op)


def is_exact(call: Call) -> bool:
    """Otherwise the result may be any value: that costs nothing in a mask of a free length, or in a shape."""
    if call.node.op not in HANDLERS or not all(value.is_integer for value in call.given):
        return False
    if _may_steer(call.scope, call.node.op):
        return True
    if call.node.op in ("Max", "Min") and any(v.data is not None and v.data.size == 1 for v in call.given):
        return len(call.given) > 2  # with two, it is a clamp
    sized = all(value.shape is not None and is_fixed(value.shape) for value in call.given)
    return sized and any(value.origin is not Origin.SHAPE for value in call.given)


def _unknown_unless_integers(call: Call, alike: list[Value]) -> None:
    plain = all(value.is_integer and value.shape is not None for value in call.given)
    unknown_unless(plain and len({value.dtype for value in alike}) == 1 and call.opset >= 7, "of its operands")


def _predicate(call: Call) -> Value:
    _unknown_unless_integers(call, call.given)
    operands = call.given[::-1] if call.node.op.startswith("Less") else call.given
    return call.emit(_PREDICATES[call.node.op], *operands, dtype="bool")


def _bitwise(call: Call) -> Value:
    _unknown_unless_integers(call, call.given)
    return call.emit(_BITWISE[call.node.op], *call.given, zero=0)


def _triangle(call: Call) -> Value:
    x, diagonal = call[0], call.constant(1).item() if call.optional(1) else 0
    unknown_unless(is_data(x) and size(x.dims[-2:]) <= _MOST_CHOICES, "it makes a mask")
    expect(len(x.dims) >= 2, "a matrix has at least two axes")
    rows, columns = np.indices(fixed(x.dims)[-2:], sparse=True)
    kept = columns - rows >= diagonal if call.get("upper", 1) else columns - rows <= diagonal
    return call.emit(Select(), Value.of(kept), x, Value.of(np.zeros((), x.dtype)), dtype=x.dtype)


def _one_hot(call: Call) -> Value:
    """An index may count from the end. One outside the depth sets nothing."""
    index, depth, values = call[0], call.constant(1), call.constant(2)
    expect(depth.size == 1 and depth.item() >= 1 and values.size == 2, "it needs a positive depth and two values")
    shape, count = fixed(index.dims), depth.item()
    unknown_unless(size(shape) * count <= _MOST_CHOICES, "of its size")
    after = -1 - from_end(call.get("axis", -1), len(shape) + 1)
    index = call.reshaped(index, (*shape[: len(shape) - after], 1, *shape[len(shape) - after :]))
    places = np.arange(count).reshape(-1, *(1,) * after)
    hits = [call.emit(Compare("=="), index, Value.of(p), dtype="bool") for p in (places, places - count)]
    off, on = (Value.of(np.array(value)) for value in values.ravel())
    return call.emit(Select(), call.emit(Extreme(), *hits), on, off, dtype=call[2].dtype)


def _where(call: Call) -> Value:
    _unknown_unless_integers(call, [call[1], call[2]])
    return call.emit(Select(), *call.given, dtype=call[1].dtype)


def _extreme(call: Call) -> Value:
    _unknown_unless_integers(call, call.given)
    return reduce(partial(call.emit, Extreme(least=call.node.op == "Min")), call.given[1:], call[0])


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_PREDICATES, _predicate),
    **dict.fromkeys(("Max", "Min"), _extreme),
    **dict.fromkeys(_BITWISE, _bitwise),
    "OneHot": _one_hot,
    "Trilu": _triangle,
    "Where": _where,
}
