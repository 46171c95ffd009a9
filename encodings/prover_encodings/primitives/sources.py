"""Primitives whose range does not follow from their arguments."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..algebra import Ints, Limit, Range
from ..exact import uniform
from ..floats import Floats
from ..shapes import Shapes, free_axes
from .base import Fidelity, Footprint, Grain, Primitive


@dataclass(eq=False)
class Constant(Primitive):
    data: Ints
    posable = False  # its range is a point, which says it all

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        return self.data[None]

    def bounds(self, shapes: Shapes, grain: Grain, *args: Range[Ints]) -> Range[Ints]:
        return Range(self.data, self.data)

    def footprints(self, shapes: Shapes) -> list[Footprint]:
        return []


@dataclass(eq=False)
class Input(Primitive):
    limit: Limit
    posable = False

    def bounds(self, shapes: Shapes, grain: Grain, *args: Range[Ints]) -> Range[Ints]:
        return uniform(self.limit, len(shapes.result))

    def footprints(self, shapes: Shapes) -> list[Footprint]:
        return [Footprint() for _ in free_axes(shapes.result)]


@dataclass(eq=False)
class Opaque(Primitive):
    """To a proof, any value in a range. A run calls `function` on batches, if there is one.

    `slope` lets a search pass through to the first argument, if that has the result's shape.
    """

    limit: Limit
    function: Callable[..., Ints] | None = None
    fidelity: Fidelity = Fidelity.NONE
    slope: float = 0.0
    posable = False

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        assert self.function is not None
        return np.clip(self.function(*args), *self.limit)

    def bounds(self, shapes: Shapes, grain: Grain, *args: Range[Ints]) -> Range[Ints]:
        return uniform(self.limit, len(shapes.result))

    def slopes(self, shapes: Shapes, pull: Floats, leak: float, *args: Ints) -> list[Floats | None]:
        passes = self.slope and shapes.args[0] == shapes.result
        return [pull * self.slope if passes and i == 0 else None for i in range(len(args))]
