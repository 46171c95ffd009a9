"""States primitives and ranges as the plain data that the checker reads."""

from collections.abc import Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from prover_checker import integers
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.primitives import elementwise, loops, moves, picks, sources, steps, subsums, sums
from prover_encodings.primitives.base import Primitive
from prover_encodings.window import Taps

T = TypeVar("T", bound=Hashable)

_SMALL = 1 << 12  # elements of an array that is cheaper to copy than to compare in place

_PRIMITIVES: dict[type[Primitive], tuple[str, ...]] = {
    sources.Constant: ("constant", "data"),
    sources.Input: ("input", "limit"),
    sources.Opaque: ("opaque", "limit"),
    sources.Choice: ("choice",),
    sources.Float32: ("float32", "operation", "nan"),
    elementwise.Add: ("add",),
    elementwise.Subtract: ("subtract",),
    elementwise.Multiply: ("multiply",),
    elementwise.ShiftRight: ("shift_right",),
    elementwise.Divide: ("divide",),
    elementwise.Minimum: ("minimum",),
    elementwise.Maximum: ("maximum",),
    elementwise.Absolute: ("absolute",),
    elementwise.Less: ("less",),
    elementwise.Select: ("select",),
    elementwise.BitAnd: ("bit_and",),
    elementwise.Wrap: ("wrap", "register"),
    elementwise.Lookup: ("lookup", "table"),
    steps.Thresholds: ("thresholds", "table"),
    steps.SquareRoot: ("square_root",),
    steps.Ieee: ("ieee", "source", "operations", "rounding", "limit"),
    moves.Reshape: ("reshape",),
    moves.Transpose: ("transpose", "axes"),
    moves.Slice: ("slice", "ranges", "drop"),
    moves.Pad: ("pad", "widths", "mode"),
    moves.Concatenate: ("concatenate", "axis"),
    moves.Gather: ("gather", "places"),
    moves.PixelShuffle: ("pixel_shuffle", "factor"),
    loops.Carry: ("carry",),
    loops.Final: ("final",),
    picks.Take: ("take",),
    picks.Peak: ("peak",),
    picks.Largest: ("largest", "taps"),
    sums.Dot: ("dot", "taps"),
    subsums.Terms: ("terms", "taps"),
    subsums.Subsums: ("subsums", "taps", "family", "fill"),
}
"""The closed set: for each, its name and its fields."""


def integer_array(values: Ints) -> Ints:
    """In a type that numpy never mixes with another into floats."""
    array = np.asarray(values)
    if array.dtype.kind == "i":
        return array
    assert array.dtype.kind in "ubO", f"{array.dtype} is no integer type"
    if array.dtype.kind == "u" and array.itemsize == 8:
        return array.astype(object)
    return array.astype(np.int8) if array.dtype.kind == "b" else array


def frozen(values: Ints) -> Ints:
    """The checker shares the prover's arrays, so neither may write to them."""
    array = integer_array(values)
    array.setflags(write=False)
    return array


def stated(bounds: Bounds[Ints]) -> integers.Bounds:
    return integers.Bounds(frozen(bounds.lo), frozen(bounds.hi))


def plain(value: Any) -> Any:
    match value:
        case int():
            return value
        case np.ndarray():
            return frozen(value)
        case np.integer():
            return int(value)
        case tuple() | list():
            return tuple(map(plain, value))
    return value


def _params(name: str, value: Any) -> dict[str, Any]:
    match value:
        case Taps():
            window = [(s.kernel, s.stride, s.dilation, s.before, s.after, s.transposed) for s in value.window]
            return {"window": plain(window), "axis": int(value.axis), "groups": int(value.groups)}
        case subsums.Prefixes():
            return {"family": "prefixes"}
        case subsums.AnyOrder():
            return {"family": "any_order"}
        case subsums.Groups():
            return {"family": "groups", "taps": frozen(value.taps)}
    return {name: frozen(value) if name in ("data", "table") else plain(value)}


class _Large:
    """An array that is equal to any other with the same elements."""

    def __init__(self, array: Ints) -> None:
        self._array = array

    def __hash__(self) -> int:
        return hash(tuple(self._array.flat[:: self._array.size // 32].tolist()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Large) and np.array_equal(self._array, other._array)


def contents(value: Any) -> Hashable:
    """Plain data as a key, which no other data has."""
    if type(value) is np.ndarray:
        if value.size > _SMALL:
            return value.dtype, value.shape, _Large(value)
        return value.dtype, value.shape, tuple(value.flat) if value.dtype.hasobject else value.tobytes()
    return tuple(map(contents, value)) if type(value) is tuple else value


class PlainPrimitive(NamedTuple):
    op: str
    params: dict[str, Any]


class Interner:
    """States equal things by one object. That is how a stage of another runtime is known to be nothing new."""

    def __init__(self) -> None:
        self._of_primitives: dict[Primitive, PlainPrimitive] = {}
        self._of_contents: dict[Hashable, PlainPrimitive] = {}
        self._tuples: dict[Any, Any] = {}

    def primitive(self, primitive: Primitive) -> PlainPrimitive:
        if primitive not in self._of_primitives:
            op, *fields = _PRIMITIVES[type(primitive)]
            params: dict[str, Any] = {}
            for name in fields:
                params |= _params(name, getattr(primitive, name))
            key = op, *map(contents, params.values())
            self._of_primitives[primitive] = self._of_contents.setdefault(key, PlainPrimitive(op, params))
        return self._of_primitives[primitive]

    def shared_tuple(self, values: T) -> T:
        """A shape or a limit."""
        if values not in self._tuples:
            self._tuples[values] = plain(values)
        return self._tuples[values]
