"""Operators that only move elements, of integer and float tensors alike."""

from collections.abc import Sequence
from typing import cast, get_args

import numpy as np

from ..errors import GeometryMismatch, expect
from ..primitives import moves
from ..shapes import Shape, describe, filled, fixed, is_fixed
from ..sites import Recorder
from ..stage import Stage, concatenate, constant, gather, move, reshape, transpose
from .base import Operator

_MOST_JOINED = 255
"""Not modelled past it: inputs of a concatenation or an ADD_N; a WHG or TOSA file with more is refused."""


class _Movement(Operator, frozen=True):
    takes_floats = True


def _axis(axis: int, shape: Shape) -> int:
    expect(-len(shape) <= axis < len(shape), f"shape {describe(shape)} has no axis {axis}")
    return axis % len(shape)


def _with(shape: Shape, axis: int, length: int | None) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


class SubposSplit(_Movement, frozen=True):
    """Output i is `x[:, p[i] >> 1 :: 2, p[i] & 1 :: 2]`."""

    name = "subpos_split"
    opcode = 0x15

    order: tuple[int, ...] = (0, 1, 2, 3)

    def __post_init__(self) -> None:
        expect(sorted(self.order) == [0, 1, 2, 3], f"{list(self.order)} is not a permutation of 0..3")

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        (x,), at.axis = inputs, -3
        expect(len(x.shape) == 3, "the input must be channels x height x width")
        channels, *lengths = x.shape
        if any(n and n % 2 for n in lengths):
            raise GeometryMismatch(f"shape {describe(x.shape)} has an odd height or width")
        shape = (channels, *(n and n // 2 for n in lengths))
        parts = (moves.Slice(((None, None, 1), (p >> 1, None, 2), (p & 1, None, 2))) for p in self.order)
        return [move(part, [x], shape) for part in parts]


class PixelShuffle(_Movement, frozen=True):
    """`y[c, h*r + i, w*r + j] = x[(c*r + i)*r + j, h, w]`."""

    name = "pixel_shuffle"
    opcode = 0x8E

    factor: int

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), r, at.axis = inputs, self.factor, -3
        expect(len(x.shape) == 3, "the input must be channels x height x width")
        (channels,), lengths = fixed(x.shape[:1]), x.shape[1:]
        expect(r >= 1 and channels % r**2 == 0, f"{channels} channels are not a multiple of {r} squared")
        return move(moves.PixelShuffle(r), [x], (channels // r**2, *(n and n * r for n in lengths)))


class Concat(_Movement, frozen=True):
    name = "concat"
    opcode = 0x8F
    arity = (1, _MOST_JOINED)

    axis: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return concatenate(inputs, _axis(self.axis, inputs[0].shape))


class Reshape(_Movement, frozen=True):
    """Row-major. In `shape`, -1 stands for what is left, and 0 for the input's length on that axis."""

    name = "reshape"
    opcode = 0x90

    shape: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,) = inputs
        expect(self.shape.count(-1) <= 1 and min(self.shape, default=0) >= -1, f"{list(self.shape)} is not a shape")
        expect(0 not in self.shape[len(x.shape) :], f"{list(self.shape)} copies an axis that the input lacks")
        shape = tuple(x.shape[axis] if n == 0 else n for axis, n in enumerate(self.shape))
        if is_fixed(x.shape):
            return reshape(x, shape)
        if -1 in shape:
            rest = int(np.prod(filled(x.shape, 1))) // -int(np.prod(filled(shape, 1)))
            shape = _with(shape, shape.index(-1), rest if shape.count(None) == x.shape.count(None) else None)
        return move(moves.Reshape(), [x], shape)


class Transpose(_Movement, frozen=True):
    name = "transpose"
    opcode = 0x91

    axes: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        return transpose(inputs[0], self.axes)


class Slice(_Movement, frozen=True):
    """For each axis a start, a stop and a step, as in Python; then the axes in `drop` go."""

    name = "slice"
    opcode = 0x92

    ranges: tuple[tuple[int | None, int | None, int], ...]
    drop: tuple[int, ...] = ()

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,) = inputs
        expect(len(self.ranges) == len(x.shape), f"shape {describe(x.shape)} needs a range for each axis")
        expect(all(step for _, _, step in self.ranges), "a step is 0")
        slices = tuple(slice(*r) for r in self.ranges)
        whole = all(n is not None or r == (None, None, 1) for n, r in zip(x.shape, self.ranges, strict=True))
        lengths = [n and len(range(n)[s]) for n, s in zip(x.shape if whole else fixed(x.shape), slices, strict=True)]
        expect(all(0 <= a < len(lengths) and lengths[a] == 1 for a in self.drop), "only an axis of length 1 can go")
        shape = tuple(n for axis, n in enumerate(lengths) if axis not in self.drop)
        return move(moves.Slice(self.ranges, self.drop), [x], shape)


class Split(_Movement, frozen=True):
    name = "split"
    opcode = 0x93

    axis: int
    lengths: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        (x,) = inputs
        axis, parts, start = _axis(self.axis, x.shape), [], 0
        adds_up = min(self.lengths, default=0) > 0 and (sum(self.lengths),) == fixed((x.shape[axis],))
        expect(adds_up, f"{list(self.lengths)} does not add up to axis {axis} of {describe(x.shape)}")
        for length in self.lengths:
            ranges = [(start, start + length, 1) if a == axis else (None, None, 1) for a in range(len(x.shape))]
            parts.append(Slice(tuple(ranges)).lower(at, x))
            start += length
        return parts


class Pad(_Movement, frozen=True):
    """Adds elements before and after each axis. They are the second operand, or 0; or, in another
    `mode` of numpy's, copies of the input's own."""

    name = "pad"
    opcode = 0x94
    arity = (1, 2)

    widths: tuple[tuple[int, int], ...]
    mode: str = "constant"

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, fill = inputs[0], reshape(inputs[1], ()) if len(inputs) > 1 else constant(0)
        expect(len(self.widths) == len(x.shape) > 0, f"shape {describe(x.shape)} needs a padding for each axis")
        expect(np.min(self.widths) >= 0, "a padding is negative")
        expect(self.mode in get_args(moves.PadMode), f"there is no mode {self.mode!r}")
        shape = tuple(n and n + sum(width) for n, width in zip(x.shape, self.widths, strict=True))
        return move(moves.Pad(self.widths, cast(moves.PadMode, self.mode)), [x, fill], shape)


class Pick(_Movement, frozen=True):
    """Along each axis, the elements at a list of places, or all if that is None. This is a
    nearest-neighbour resize, a tiling, a reversal or a gather with constant indices."""

    name = "pick"
    opcode = 0x95

    places: tuple[tuple[int, ...] | None, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,) = inputs
        expect(len(self.places) == len(x.shape), f"shape {describe(x.shape)} needs places for each axis")
        return gather(x, {axis: places for axis, places in enumerate(self.places) if places is not None})
