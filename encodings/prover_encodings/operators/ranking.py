"""The greatest or least element along some axes. Results take the output tensor's shape."""

import numpy as np

from ..shapes import fixed
from ..sites import Recorder
from ..stage import Stage, largest, less, minimum, reshape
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
        return reshape(first_maximum(-rows if self.least else rows), at.outputs[0].shape)


def first_maximum(rows: Stage) -> Stage:
    """The place of the first greatest element along the last axis, which stays with length 1."""
    length = fixed(rows.shape)[-1]
    is_greatest = 1 - less(rows, largest(rows, Taps()))
    from_end = largest(is_greatest * np.arange(length, 0, -1), Taps())
    return minimum(length - from_end, length - 1)
