"""Stages: tensors of unbounded integers, each one primitive applied to earlier stages.

Operators write their meaning with the arithmetic on `Stage` and the functions here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .algebra import Ints, Limit, StepFunction
from .errors import GeometryMismatch, expect
from .exact import integers
from .primitives import elementwise as each
from .primitives.base import Fidelity, Footprint, Primitive
from .primitives.movement import Largest, Move, Take
from .primitives.sources import Constant, Opaque
from .primitives.sums import Dot
from .shapes import MOST_ELEMENTS, Shape, Shapes, broadcast, describe, filled, fixed, is_fixed
from .window import Taps


@dataclass(eq=False, repr=False)
class Stage:
    """`guards` are stages that must stay within their limits for this one to mean anything. Unless
    that is proved, a proof takes this stage, which is then a `Wrap`, to be anything in its register."""

    primitive: Primitive
    args: tuple[Stage, ...]
    shape: Shape
    is_float: bool = False
    guards: tuple[tuple[Stage, Limit], ...] = ()
    index: int = -1  # its place in a program

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.shape, tuple(arg.shape for arg in self.args))

    @property
    def data(self) -> Ints | None:
        """The value, if it is a constant."""
        return self.primitive.data if isinstance(self.primitive, Constant) else None

    def __add__(self, other: Operand) -> Stage:
        return _unless_neutral(each.Add(), self, other, 0)

    def __sub__(self, other: Operand) -> Stage:
        return _unless_neutral(each.Subtract(), self, other, 0)

    def __mul__(self, other: Operand) -> Stage:
        return _unless_neutral(each.Multiply(), self, other, 1)

    def __rshift__(self, amount: Operand) -> Stage:
        return _unless_neutral(each.ShiftRight(), self, amount, 0)

    def __floordiv__(self, divisor: Operand) -> Stage:
        return _unless_neutral(each.Divide(), self, divisor, 1)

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


def constant(values: Any, is_float: bool = False) -> Stage:
    data = integers(values)
    return Stage(Constant(data), (), data.shape, is_float)


def staged(operand: Operand) -> Stage:
    return operand if isinstance(operand, Stage) else constant(operand)


def apply(primitive: Primitive, args: Sequence[Stage], shape: Shape, is_float: bool = False) -> Stage:
    """A new stage, or its value if all the arguments are constants."""
    stage = Stage(primitive, tuple(args), shape, is_float)
    if not primitive.stored:
        return stage
    _check_size(shape)
    data = [arg.data for arg in args]
    if primitive.fidelity is Fidelity.EXACT and is_fixed(shape) and all(d is not None for d in data):
        return constant(primitive.value(stage.shapes, *(d[None] for d in data if d is not None))[0, ...], is_float)
    return stage


def _check_size(shape: Shape) -> None:
    count = math.prod(filled(shape, 1))
    expect(count > 0, f"shape {describe(shape)} is empty")
    expect(count <= MOST_ELEMENTS, f"shape {describe(shape)} has more than {MOST_ELEMENTS} elements")


def elementwise(primitive: each.Elementwise, *operands: Operand, is_float: bool = False) -> Stage:
    args = [staged(operand) for operand in operands]
    return apply(primitive, args, broadcast([arg.shape for arg in args]), is_float)


def _unless_neutral(primitive: each.Elementwise, a: Stage, b: Operand, neutral: int) -> Stage:
    b = staged(b)
    if b.data is not None and (b.data == neutral).all() and broadcast([a.shape, b.shape]) == a.shape:
        return a
    return elementwise(primitive, a, b)


def minimum(a: Stage, b: Operand) -> Stage:
    return elementwise(each.Minimum(), a, b, is_float=a.is_float)


def maximum(a: Stage, b: Operand) -> Stage:
    return elementwise(each.Maximum(), a, b, is_float=a.is_float)


def clamp(x: Stage, lo: Operand, hi: Operand) -> Stage:
    return minimum(maximum(x, lo), hi)


def less(a: Operand, b: Operand) -> Stage:
    return elementwise(each.Less(), a, b)


def select(condition: Operand, a: Operand, b: Operand) -> Stage:
    """`a` where the condition is positive, otherwise `b`."""
    return elementwise(each.Select(), condition, a, b, is_float=staged(a).is_float)


def wrap(x: Stage, register: Limit) -> Stage:
    """A wrap that the format defines."""
    return elementwise(each.Wrap(register), x)


def lookup(table: Sequence[int] | Ints, index: Operand) -> Stage:
    expect(len(table) > 0, "the table is empty")
    return elementwise(each.Lookup(integers(table)), index)


def power_of_two(exponent: Operand) -> Stage:
    """For exponents from 0 to 64; others count as the nearer of those."""
    return lookup([1 << n for n in range(65)], exponent)


def steps(
    function: StepFunction, x: Stage, *constants: Ints, slope: Callable[..., Any], is_float: bool = False
) -> Stage:
    """The caller vouches that `function(x, *constants)` never decreases in `x`, for any integer."""
    return elementwise(each.Steps(function, slope), x, *constants, is_float=is_float)


def bit_length(x: Stage) -> Stage:
    """0 for values below 1, and at most 64."""
    powers = integers([1 << n for n in range(64)])
    return steps(lambda v: np.searchsorted(powers, v.astype(object), "right"), x, slope=lambda: 1e-3)


def opaque(
    limit: Limit,
    shape: Shape,
    *args: Stage,
    function: Callable[..., Ints] | None = None,
    fidelity: Fidelity = Fidelity.NONE,
    slope: float = 0.0,
    is_float: bool = False,
) -> Stage:
    return apply(Opaque(limit, function, fidelity, slope), args, shape, is_float)


def any_between(lo: Stage, hi: Stage, usual: Stage) -> Stage:
    """A result that a device may choose. Proofs cover every choice; a run takes `usual`."""
    choice = opaque(
        (-(1 << 126), 1 << 126), usual.shape, usual, function=lambda v: v, fidelity=Fidelity.ALLOWED, slope=1
    )
    return clamp(choice, lo, hi)


def move(
    function: Callable[..., Ints],
    *args: Stage,
    shape: Shape | None = None,
    sample: int | None = None,
    footprint: Footprint | None = None,
) -> Stage:
    """Rearranges elements. With free axes it needs the result's `shape`; see `Move` for the rest."""
    if shape is not None:
        _check_size(shape)
    is_float, data = args[0].is_float, [arg.data for arg in args if arg.data is not None]
    try:
        if len(data) == len(args):
            dtype = np.result_type(*data)
            return constant(np.asarray(function(*(d.astype(dtype, copy=False) for d in data)), dtype), is_float)
        if shape is None or all(is_fixed(arg.shape) for arg in args):
            shape = np.shape(function(*(np.broadcast_to(np.int8(0), fixed(arg.shape)) for arg in args)))
    except (ValueError, IndexError) as error:
        if type(error) not in (ValueError, IndexError, np.exceptions.AxisError):
            raise
        raise GeometryMismatch(
            f"it cannot rearrange {' and '.join(describe(a.shape) for a in args)}: {error}"
        ) from None
    return apply(Move(function, sample, footprint), args, shape, is_float)


def reshape(x: Stage, shape: Shape) -> Stage:
    """For fixed shapes; -1 stands for what is left."""
    return x if shape == x.shape else move(lambda a: a.reshape(fixed(shape)), x)


def transpose(x: Stage, axes: Sequence[int]) -> Stage:
    expect(sorted(axes) == list(range(len(x.shape))), f"{list(axes)} is no order of {len(x.shape)} axes")
    if list(axes) == sorted(axes):
        return x
    return move(lambda a: a.transpose(axes), x, shape=tuple(x.shape[axis] for axis in axes), sample=1)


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
    expect(suits, f"weights of shape {describe(weights.shape)} do not suit an input of shape {describe(x.shape)}")
    return apply(Dot(taps), [x, weights], taps.result(x.shape, fixed(weights.shape)[0]))


def along(values: Sequence[Any] | Ints, axis: int, shape: Shape) -> Ints:
    """One value, or one for each index of an axis, shaped to broadcast against `shape`."""
    array = integers(values).ravel()
    if len(array) == 1:
        return array.reshape(())
    fits = -len(shape) <= axis < 0 and shape[axis] == len(array)
    expect(fits, f"{len(array)} per-channel values do not suit shape {describe(shape)}")
    return array.reshape(-1, *(1,) * (-1 - axis))
