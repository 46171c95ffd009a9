"""Stages: tensors of unbounded integers, each one primitive applied to earlier stages.

Operators write their meaning with the arithmetic on `Stage` and the functions here.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .algebra import Interval, Ints
from .errors import GeometryMismatch, InvalidOperator, NeedsShape, expect
from .exact import EXACT, integers, number
from .floats import Rounding, to_bits
from .primitives import elementwise as each
from .primitives import moves
from .primitives.base import Elements, Fidelity, Primitive
from .primitives.picks import Largest, Peak, Take
from .primitives.sources import Choice, Constant, Float32
from .primitives.steps import Ieee, Operation, SquareRoot, Thresholds
from .primitives.sums import Dot
from .shapes import MOST_ELEMENTS, Shape, Shapes, broadcast, describe, filled, fixed, is_fixed
from .window import Taps


@dataclass(eq=False, repr=False)
class Stage:
    """`guards` are stages that must stay within their limits for this one to mean anything. Unless
    that is proved, a proof takes this stage, which is then a `Wrap`, to be anything in its register.

    Such a register may have a `loss`, which is 0 while its guards hold. A run adds it, and no proof needs it.
    """

    primitive: Primitive
    args: tuple[Stage, ...]
    shape: Shape
    is_float: bool = False
    guards: tuple[tuple[Stage, Interval], ...] = ()
    loss: Stage | None = None
    index: int = -1  # its place in a program

    def __post_init__(self) -> None:
        self.data: Ints | None = self.primitive.data if isinstance(self.primitive, Constant) else None
        """The value, if it is a constant."""

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.shape, tuple(arg.shape for arg in self.args))

    @property
    def known(self) -> Ints:
        """The value of a stage that must be a constant."""
        assert self.data is not None
        return self.data

    def __add__(self, other: Operand) -> Stage:
        return _unless_neutral(_ADD, self, other, 0)

    def __sub__(self, other: Operand) -> Stage:
        return _unless_neutral(_SUBTRACT, self, other, 0)

    def __mul__(self, other: Operand) -> Stage:
        return _unless_neutral(_MULTIPLY, self, other, 1)

    def __rshift__(self, amount: Operand) -> Stage:
        return _unless_neutral(_SHIFT_RIGHT, self, amount, 0)

    def __floordiv__(self, divisor: Operand) -> Stage:
        return _unless_neutral(_DIVIDE, self, divisor, 1)

    def __lshift__(self, amount: Operand) -> Stage:
        return self * power_of_two(amount)

    def __and__(self, other: Operand) -> Stage:
        return elementwise(each.BitAnd(), self, other)

    def __rsub__(self, other: int) -> Stage:
        return constant(other) - self

    def __neg__(self) -> Stage:
        return 0 - self

    def __abs__(self) -> Stage:
        return elementwise(each.Absolute(), self)


Operand = Stage | int | Ints
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE = each.Add(), each.Subtract(), each.Multiply(), each.Divide()
_SHIFT_RIGHT, _MINIMUM, _MAXIMUM = each.ShiftRight(), each.Minimum(), each.Maximum()
_POWERS_OF_TWO = each.Lookup(integers([1 << n for n in range(65)]))


@lru_cache(maxsize=1024)
def _number(value: int) -> Constant:
    return Constant(number(value))


def constant(values: Any, is_float: bool = False) -> Stage:
    if type(values) is int:
        return Stage(_number(values), (), (), is_float)
    data = integers(values)
    return Stage(Constant(data), (), data.shape, is_float)


def staged(operand: Operand) -> Stage:
    return operand if isinstance(operand, Stage) else constant(operand)


def apply(primitive: Primitive, args: Sequence[Stage], shape: Shape, is_float: bool = False) -> Stage:
    """A new stage, or its value if all the arguments are constants."""
    if primitive.stored:
        _check_size(shape)
    data = [arg.data for arg in args if arg.data is not None]
    if len(data) < len(args) or not (primitive.stored and primitive.fidelity is Fidelity.EXACT and is_fixed(shape)):
        return Stage(primitive, tuple(args), shape, is_float)
    if isinstance(primitive, each.Elementwise) and shape and (value := primitive.apply(EXACT, *data)).shape == shape:
        return constant(value, is_float)
    shapes = Shapes(shape, tuple(arg.shape for arg in args))
    return constant(primitive.value(shapes, *(d[None] for d in data))[0, ...], is_float)


@lru_cache(maxsize=1024)
def _check_size(shape: Shape) -> None:
    count = math.prod(filled(shape, 1))
    expect(count > 0, f"shape {describe(shape)} is empty")
    expect(count <= MOST_ELEMENTS, f"shape {describe(shape)} has more than {MOST_ELEMENTS} elements")


def elementwise(primitive: each.Elementwise, *operands: Operand, is_float: bool = False) -> Stage:
    args = list(map(staged, operands))
    return apply(primitive, args, broadcast([arg.shape for arg in args]), is_float)


def _unless_neutral(primitive: each.Elementwise, a: Stage, b: Operand, neutral: int) -> Stage:
    if type(b) is int:
        return a if b == neutral else apply(primitive, (a, constant(b)), a.shape)
    b = staged(b)
    if b.data is not None and not np.count_nonzero(b.data != neutral) and broadcast([a.shape, b.shape]) == a.shape:
        return a
    return elementwise(primitive, a, b)


def minimum(a: Stage, b: Operand) -> Stage:
    return elementwise(_MINIMUM, a, b, is_float=a.is_float)


def maximum(a: Stage, b: Operand) -> Stage:
    return elementwise(_MAXIMUM, a, b, is_float=a.is_float)


def clamp(x: Stage, lo: Operand, hi: Operand) -> Stage:
    return minimum(maximum(x, lo), hi)


def less(a: Operand, b: Operand) -> Stage:
    return elementwise(each.Less(), a, b)


def select(condition: Operand, a: Operand, b: Operand) -> Stage:
    """`a` where the condition is positive, otherwise `b`."""
    return elementwise(each.Select(), condition, a, b, is_float=staged(a).is_float)


def wrap(x: Stage, register: Interval) -> Stage:
    """A wrap that the format defines."""
    return elementwise(each.Wrap(register), x)


def lookup(table: Sequence[int] | Ints, index: Operand) -> Stage:
    expect(len(table) > 0, "the table is empty")
    return elementwise(each.Lookup(integers(table)), index)


def power_of_two(exponent: Operand) -> Stage:
    """For exponents from 0 to 64; others count as the nearer of those."""
    return elementwise(_POWERS_OF_TWO, exponent)


def thresholds(x: Stage, table: Sequence[int] | Ints, row: Ints | int = 0) -> Stage:
    """How many of a list of thresholds `x` has reached. Of several lists, `row` says which serves each element."""
    rows, row = np.sort(np.atleast_2d(integers(table))), integers(row)
    expect(
        rows.ndim == 2 and rows.size and 0 <= row.min() <= row.max() < len(rows), "there is no such row of thresholds"
    )
    return elementwise(Thresholds(rows), x, row)


def bit_length(x: Stage) -> Stage:
    """0 for values below 1, and at most 64."""
    return thresholds(x, [1 << n for n in range(64)])


def square_root(x: Stage) -> Stage:
    return elementwise(SquareRoot(), x)


def ieee(
    x: Stage,
    *operations: tuple[Operation, ArrayLike] | Literal["narrow"],
    precision: Literal["float32", "float64"] = "float32",
    rounding: Rounding | None = None,
    limit: Interval = (0, 0),
) -> Stage:
    """Float arithmetic with constants, such as `("multiply", 0.5)`, on a float or an integer converted to `precision`.

    The result is a float32 or, with a `rounding`, an integer that saturates at `limit`.
    """
    names = tuple(operation if operation == "narrow" else operation[0] for operation in operations)
    constants = [to_bits(operation[1]) for operation in operations if operation != "narrow"]
    primitive = Ieee("ordinal" if x.is_float else precision, names, rounding, limit)
    expect(primitive.is_monotone(*constants), "a scale must be finite and not negative")
    expect(all(float(end) == end for end in limit), "a float cannot hold the limit")
    return elementwise(primitive, x, *constants, is_float=rounding is None)


def float32(operation: Literal["add", "subtract", "multiply", "divide"], a: Stage, b: Stage, nan: int = 0) -> Stage:
    """Arithmetic between two float stages. Where one is a constant, `ieee` gives a proof more to go on."""
    return apply(Float32(operation, nan), [a, b], broadcast([a.shape, b.shape]), is_float=True)


def any_between(lo: Stage, hi: Stage, usual: Stage) -> Stage:
    """A result that a device may choose. Proofs cover every choice; a run takes `usual`."""
    return clamp(apply(Choice(), [usual], usual.shape), lo, hi)


def roughly(x: Stage, slack: Ints | int) -> Stage:
    """Any value that is at most so far from `x`, which a run takes."""
    expect(np.min(slack) >= 0, "a slack is negative")
    return any_between(x - slack, x + slack, x)


def move(primitive: moves.Move, args: Sequence[Stage], shape: Shape) -> Stage:
    """Rearranges elements into a result of that shape."""
    _check_size(shape)
    data = [arg.data for arg in args if arg.data is not None]
    if len(data) < len(args):
        return Stage(primitive, tuple(args), shape, args[0].is_float)
    dtype = np.result_type(*data)
    moved = primitive.rearrange(shape, *(d.astype(dtype, copy=False) for d in data))
    return constant(np.asarray(moved, dtype), args[0].is_float)


def reshape(x: Stage, shape: Shape) -> Stage:
    """For fixed shapes; -1 stands for what is left."""
    if shape == x.shape:
        return x
    return move(moves.Reshape(), [x], _reshaped(x.shape, tuple(shape)))


@lru_cache(maxsize=1024)
def _reshaped(old: Shape, new: Shape) -> Shape:
    try:
        return np.broadcast_to(np.int8(0), fixed(old)).reshape(fixed(new)).shape
    except NeedsShape:
        raise
    except ValueError:
        raise GeometryMismatch(f"it cannot rearrange {describe(old)} into {describe(new)}") from None


def transpose(x: Stage, axes: Sequence[int]) -> Stage:
    expect(sorted(axes) == list(range(len(x.shape))), f"{list(axes)} is no order of {len(x.shape)} axes")
    if list(axes) == sorted(axes):
        return x
    return move(moves.Transpose(tuple(axes)), [x], tuple(x.shape[axis] for axis in axes))


def concatenate(parts: Sequence[Stage], axis: int) -> Stage:
    """`axis` counts from 0."""
    if len({(len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise GeometryMismatch(f"shapes {' and '.join(describe(x.shape) for x in parts)} do not join")
    first, lengths = parts[0].shape, tuple(x.shape[axis] for x in parts)
    length = sum(fixed(lengths)) if is_fixed(lengths) else None
    return move(moves.Concatenate(axis), parts, (*first[:axis], length, *first[axis + 1 :]))


def gather(x: Stage, places: Mapping[int, ArrayLike]) -> Stage:
    """Along some axes of a fixed shape, the elements at a list of places."""
    shape = list(fixed(x.shape))
    lists: list[Elements | None] = [None] * len(shape)
    for axis, some in places.items():
        chosen = integers(some)
        if not (chosen.ndim == 1 and chosen.size and 0 <= chosen.min() <= chosen.max() < shape[axis]):
            raise GeometryMismatch(f"it cannot rearrange {describe(x.shape)}: a place lies outside axis {axis}")
        lists[axis], shape[axis] = chosen.astype(np.intp), len(chosen)
    return move(moves.Gather(tuple(lists)), [x], tuple(shape))


def broadcast_to(x: Stage, shape: tuple[int, ...]) -> Stage:
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    repeats = {axis: np.zeros(n, np.intp) for axis, n in enumerate(shape) if x.shape[axis] != n}
    return gather(x, repeats) if repeats else x


def peak(x: Stage) -> Stage:
    """The greatest of all the elements."""
    return apply(Peak(), [x], (), x.is_float)


def take(values: Stage, index: Stage) -> Stage:
    """`values[..., index]`, where `values` has one more axis than `index`."""
    expect(len(values.shape) == len(index.shape) + 1, "the index has the wrong rank")
    return apply(Take(), [values, index], fixed(broadcast([fixed(values.shape)[:-1], index.shape])), values.is_float)


def largest(x: Stage, taps: Taps) -> Stage:
    shape = taps.result(x.shape, taps.groups)
    if taps.pads():
        for slide, length in zip(taps.window, taps.spatial(x.shape), strict=True):
            covered = max(slide.before, slide.after) < slide.span and not slide.transposed
            if covered and slide.dilation > 1:
                covered = all(p.inside.any() for p in Taps((slide,)).patterns((length, 1)))
            expect(covered, "some window holds nothing but padding")
    return apply(Largest(taps), [x], shape, x.is_float)


def dot(x: Stage, weights: Stage, taps: Taps) -> Stage:
    """The weights are (outputs, *kernel, channels of a group)."""
    wanted = (*taps.kernel, taps.channels(x.shape) // taps.groups)
    suits = fixed(weights.shape)[1:] == wanted and fixed(weights.shape)[0] % taps.groups == 0
    if not suits:
        found, given = describe(weights.shape), describe(x.shape)
        raise InvalidOperator(f"weights of shape {found} do not suit an input of shape {given}")
    return apply(Dot(taps), [x, weights], taps.result(x.shape, fixed(weights.shape)[0]))


def along(values: Sequence[Any] | Ints, axis: int, shape: Shape) -> Ints:
    """One value, or one for each index of an axis, shaped to broadcast against `shape`."""
    array = integers(values).ravel()
    if len(array) == 1:
        return array.reshape(())
    if not (-len(shape) <= axis < 0 and shape[axis] == len(array)):
        raise InvalidOperator(f"{len(array)} per-channel values do not suit shape {describe(shape)}")
    return array.reshape(-1, *(1,) * (-1 - axis))
