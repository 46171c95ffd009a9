"""Primitives whose range does not follow from their arguments."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from ..algebra import Bounds, Interval, Ints, contains
from ..exact import ends
from ..floats import from_ordinals, to_ordinals
from ..shapes import Shapes, fixed, free_axes
from .base import Fidelity, Footprint, Primitive, aligned


@dataclass(eq=False)
class Constant(Primitive):
    data: Ints
    posable = False  # its range is a point, which says it all

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        return self.data[None]

    def footprints(self, shapes: Shapes) -> list[Footprint]:
        return []


@dataclass(eq=False)
class Input(Primitive):
    limit: Interval
    posable = False

    def footprints(self, shapes: Shapes) -> list[Footprint]:
        return [Footprint() for _ in free_axes(shapes.result)]


class Estimator(Protocol):
    """An operator with no one exact result, such as a float sum."""

    def estimate(self, limit: Interval, *args: Ints) -> Ints:
        """One likely result for each run of a batch. `limit` is that of the result's type."""

    def enclose(self, limit: Interval, *args: Bounds[Ints]) -> Bounds[Ints]:
        """Every result that a device within the tolerance may give, for operands in those ranges."""


@dataclass(eq=False)
class Opaque(Primitive):
    """Any value of a type, whose whole range is `limit`. A run takes the operator's estimate."""

    limit: Interval
    operator: Estimator | None = None
    posable = False

    def __post_init__(self) -> None:
        self.fidelity = Fidelity.ENCLOSED if self.operator else Fidelity.NONE

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        assert self.operator is not None
        estimate = self.operator.estimate(self.limit, *args)
        assert contains(self.limit, ends(Bounds(estimate, estimate))), "an estimate does not fit its type"
        return estimate


class Choice(Primitive):
    """Any integer of 128 bits that a device may choose. A run takes the argument."""

    fidelity = Fidelity.ALLOWED
    posable = False

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        return args[0]


@dataclass(eq=False)
class Float32(Primitive):
    """One IEEE 754 operation on two float32 ordinals, with the ordinal `nan` in place of a NaN.

    It is exact in a run, and any float in a proof.
    """

    operation: Literal["add", "subtract", "multiply", "divide"]
    nan: int = 0
    posable = False

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        a, b = (from_ordinals(aligned(arg, len(shapes.result))) for arg in args)
        with np.errstate(all="ignore"):
            result = getattr(np, self.operation)(a, b)
        return np.broadcast_to(
            np.where(np.isnan(result), self.nan, to_ordinals(result)), (len(result), *fixed(shapes.result))
        )
