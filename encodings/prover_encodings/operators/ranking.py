"""The greatest or least element along some axes. Results take the output tensor's shape."""

import numpy as np

from ..primitives.base import Fidelity
from ..shapes import fixed
from ..sites import Recorder
from ..stage import Stage, largest, opaque, reshape
from ..window import Taps
from .accumulation import gather_axes
from .base import Operator


class ExtremeAlong(Operator, frozen=True):
    name = "extreme_along"
    opcode = 0xAB

    axes: tuple[int, ...]
    least: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        rows, _ = gather_axes(inputs[0], self.axes)
        return reshape(-largest(-rows, Taps()) if self.least else largest(rows, Taps()), at.outputs[0].shape)


class PlaceOfExtreme(Operator, frozen=True):
    """The first such place. It is an index, so nothing is claimed of it."""

    name = "place_of_extreme"
    opcode = 0xAC
    takes_floats = True

    axis: int
    least: bool = False

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        rows, _ = gather_axes(inputs[0], (self.axis,))
        (*shape, length), find = fixed(rows.shape), np.argmin if self.least else np.argmax
        place = opaque((0, length - 1), tuple(shape), rows, function=lambda v: find(v, -1), fidelity=Fidelity.EXACT)
        return reshape(place, at.outputs[0].shape)
