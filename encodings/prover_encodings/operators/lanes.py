"""Kernels that take most elements a vector at a time, and the rest with scalar code that differs."""

import math

import numpy as np

from ..errors import expect
from ..shapes import Shape, fixed
from ..stage import Stage, any_between, constant
from .base import Parameters


class Lanes(Parameters, frozen=True):
    """The elements that fill whole vectors of `width`, in each run over the last `axes`.

    They are `movable` if a run's length is free, so that a proof must cover both ways for each element.
    """

    width: int = 1
    axes: int = 0
    movable: bool = False

    def mask(self, shape: Shape) -> Stage:
        """1 in a vector, and otherwise 0. It broadcasts to the shape."""
        expect(self.width > 0 and 0 <= self.axes <= len(shape), "its vectors do not suit its shape")
        run = fixed(shape[len(shape) - self.axes :])
        count = math.prod(run)
        if count % self.width == 0 and not self.movable:
            return constant(1)
        usual = constant((np.arange(count).reshape(run) < count - count % self.width).astype(np.int8))
        return any_between(constant(0), constant(1), usual) if self.movable else usual
