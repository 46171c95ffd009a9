"""What every primitive provides."""

from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..algebra import Algebra, Ints, T
from ..shapes import Shapes

Elements = NDArray[np.intp]
"""Flat, row-major indices into a tensor."""


class Fidelity(IntEnum):
    """How a primitive's `value` relates to what a device computes."""

    NONE = 0  # there is no value
    APPROXIMATE = 1  # close to it, so good for `run` but for no verdict
    ENCLOSED = 2  # within a tolerance of it, so good for a counterexample that holds for all such results
    ALLOWED = 3  # one of several legal results, so good for any counterexample
    EXACT = 4


class Footprint(NamedTuple):
    """Along a free axis: outputs per input, and how many inputs past a border an output can reach."""

    rate: Fraction = Fraction(1)
    reach: int = 0


@dataclass(frozen=True)
class Extremes:
    """For each run of a batch: the least and greatest element, and where they are."""

    lo: Ints
    lo_at: Elements
    hi: Ints
    hi_at: Elements

    @staticmethod
    def of(values: Ints) -> "Extremes":
        flat = values.reshape(len(values), -1)
        rows, lo_at, hi_at = np.arange(len(flat)), flat.argmin(1), flat.argmax(1)
        return Extremes(flat[rows, lo_at], lo_at, flat[rows, hi_at], hi_at)


class Primitive:
    """Values have a leading batch axis, of length 1 for a constant."""

    fidelity = Fidelity.EXACT

    stored = True
    """False where the tensor is too large to hold, so that only `extremes` evaluates it."""

    posable = True
    """False where `combine` cannot state the value, so that a query leaves it free in its range."""

    def value(self, shapes: Shapes, *args: Ints) -> Ints:
        raise NotImplementedError

    def extremes(self, shapes: Shapes, *args: Ints) -> Extremes | None:
        """None if no element exists."""
        return Extremes.of(self.value(shapes, *args))

    def reads(self, shapes: Shapes, element: int) -> list[Elements] | None:
        """The elements of each argument that one element depends on; None if it does not exist."""
        raise NotImplementedError

    def combine(self, ops: Algebra[T], shapes: Shapes, element: int, *operands: list[T]) -> T:
        """One element, from those that it `reads`."""
        raise NotImplementedError

    def footprints(self, shapes: Shapes) -> list[Footprint] | None:
        """One for each free axis, or None if it does not treat all positions alike."""
        return None


def aligned(value: NDArray[np.generic], rank: int) -> Ints:
    """A batch with axes of length 1 put in, so that it broadcasts against batches of that rank."""
    return value.reshape(len(value), *(1,) * (rank + 1 - value.ndim), *value.shape[1:])
