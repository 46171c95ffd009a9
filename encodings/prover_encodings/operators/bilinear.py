"""TFLite's bilinear resize of signed integers, with ten fractional bits along each axis."""

import numpy as np

from ..errors import expect
from ..shapes import fixed
from ..sites import Recorder, Role
from ..stage import Stage, along, constant, move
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
    """`rows` and `columns` say where each output lies in the input, in 1024ths. Channels come last."""

    name = "bilinear"
    opcode = 0xAD

    rows: tuple[int, ...]
    columns: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(len(inputs[0].shape) >= 3, "the input needs a height, a width and channels")
        blended = _blend(_blend(inputs[0], -3, self.rows), -2, self.columns)
        return divide_away(at.register("resize.sum", blended, 64, Role.PRODUCT), constant(20))
