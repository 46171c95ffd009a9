"""TFLite's bilinear resizes. Channels come last."""

import numpy as np

from ..algebra import Ints
from ..errors import expect
from ..floats import Floats
from ..primitives.base import Fidelity
from ..shapes import fixed
from ..sites import Recorder, Role
from ..stage import Stage, along, constant, move, opaque
from .base import Operator
from .requantisers import divide_away

_ONE = 1 << 10


def _blend(x: Stage, axis: int, places: tuple[int, ...]) -> Stage:
    length, shape = fixed(x.shape)[axis], list(x.shape)
    expect(places and min(places) > -_ONE and max(places) < length * _ONE, "a place lies outside the input")
    # Past either end both neighbours are the same element, so its weights may as well be 1 and 0.
    inside = np.clip(places, 0, (length - 1) * _ONE)
    shape[axis] = len(places)
    before, after = (
        move(lambda a, i=i: a.take(i, axis), x, shape=tuple(shape)) for i in (inside // _ONE, -(-inside // _ONE))
    )
    share = along(inside % _ONE, axis, before.shape)
    return before * (_ONE - share) + after * share


class Bilinear(Operator, frozen=True):
    """For signed types. `rows` and `columns` say where each output lies in the input, in 1024ths."""

    name = "bilinear"
    opcode = 0xAD

    rows: tuple[int, ...]
    columns: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(len(inputs[0].shape) >= 3, "the input needs a height, a width and channels")
        blended = _blend(_blend(inputs[0], -3, self.rows), -2, self.columns)
        return divide_away(at.register("resize.sum", blended, 64, Role.PRODUCT), constant(20))


class FloatBilinear(Operator, frozen=True):
    """For uint8, which is blended in float32. `rows` and `columns` are places in the input."""

    name = "float_bilinear"
    opcode = 0xAF

    rows: tuple[float, ...]
    columns: tuple[float, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), sides = inputs, (self.rows, self.columns)
        expect(len(x.shape) >= 3 and at.inputs[0].dtype == "uint8", "the input must be an image of uint8")
        *batch, height, width, channels = fixed(x.shape)
        inside = (side and all(-1 < p < n for p in side) for side, n in zip(sides, (height, width), strict=True))
        expect(all(inside), "a place lies outside the input")
        rows, columns = _neighbours(self.rows, height), _neighbours(self.columns, width)

        def blended(v: Ints) -> Ints:
            real = v.astype(np.float32)
            terms = (real.take(i, -3).take(j, -2) * u[:, None, None] * w[:, None] for j, w in columns for i, u in rows)
            return np.asarray(sum(terms) + np.float32(0.5), np.int32)

        shape = (*batch, len(self.rows), len(self.columns), channels)
        return opaque((0, 255), shape, x, function=blended, fidelity=Fidelity.EXACT)


def _neighbours(places: tuple[float, ...], length: int) -> list[tuple[Ints, Floats]]:
    """The element before each place and the one after it, each with its weight."""
    real = np.array(places, np.float32)
    before, after = np.maximum(np.floor(real), 0), np.minimum(np.ceil(real), length - 1)
    return [(before.astype(int), 1 - (real - before)), (after.astype(int), real - before)]
