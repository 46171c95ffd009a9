"""TFLite's bilinear resizes. Channels come last."""

from functools import partial, reduce

import numpy as np

from ..algebra import Ints
from ..errors import expect
from ..floats import to_ordinals
from ..shapes import fixed
from ..sites import Recorder, Role
from ..stage import Stage, along, constant, float32, gather, ieee
from .base import Operator
from .requantisers import divide_away


def _blend(x: Stage, axis: int, places: tuple[int, ...], one: int) -> Stage:
    length = fixed(x.shape)[axis]
    expect(places and min(places) > -one and max(places) < length * one, "a place lies outside the input")
    # Past either end both neighbours are the same element, so its weights may as well be 1 and 0.
    inside = np.clip(places, 0, (length - 1) * one)
    before, after = gather(x, {axis: inside // one}), gather(x, {axis: -(-inside // one)})
    share = along(inside % one, axis, before.shape)
    return before * (one - share) + after * share


class Bilinear(Operator, frozen=True):
    """In integers. `rows` and `columns` say where each output lies in the input, in steps of `2^-bits`.

    Ties go away from zero, unless they go `upwards`.
    """

    name = "bilinear"
    opcode = 0xAD

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    bits: int = 10
    upwards: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(len(inputs[0].shape) >= 3, "the input needs a height, a width and channels")
        expect(0 < self.bits <= 15, "a place has 1 to 15 bits after its point")
        blended = _blend(_blend(inputs[0], -3, self.rows, 1 << self.bits), -2, self.columns, 1 << self.bits)
        return divide_away(
            at.register("resize.sum", blended, 64, Role.PRODUCT), constant(2 * self.bits), int(not self.upwards)
        )


class FloatBilinear(Operator, frozen=True):
    """For uint8, which is blended in float32. `rows` and `columns` are places in the input."""

    name = "float_bilinear"
    opcode = 0xAF

    rows: tuple[float, ...]
    columns: tuple[float, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), sides = inputs, (self.rows, self.columns)
        expect(len(x.shape) >= 3 and at.inputs[0].dtype == "uint8", "the input must be an image of uint8")
        height, width = fixed(x.shape)[-3:-1]
        inside = (side and all(-1 < p < n for p in side) for side, n in zip(sides, (height, width), strict=True))
        expect(all(inside), "a place lies outside the input")
        rows, columns = _neighbours(self.rows, height, -3), _neighbours(self.columns, width, -2)
        terms = [
            float32("multiply", float32("multiply", ieee(gather(x, {-3: i, -2: j})), u), w)
            for j, w in columns
            for i, u in rows
        ]
        return ieee(reduce(partial(float32, "add"), terms), ("add", 0.5), rounding="truncate", limit=(0, 255))


def _neighbours(places: tuple[float, ...], length: int, axis: int) -> list[tuple[Ints, Stage]]:
    """The element before each place and the one after it, each with its weight."""
    real = np.array(places, np.float32)
    before, after = np.maximum(np.floor(real), 0), np.clip(np.ceil(real), 0, length - 1)
    share = (real - before).reshape(-1, *(1,) * (-1 - axis))
    sides = (before, 1 - share), (after, share)
    return [(place.astype(int), constant(to_ordinals(weight), is_float=True)) for place, weight in sides]
