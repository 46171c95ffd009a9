"""What the integers of a quantised tensor stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover_encodings.algebra import Interval
from prover_encodings.sites import INTEGER_TYPES

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Scaling:
    """A constant scale and zero point, or one of each for every index of `axis`.

    A tensor that `is_link` only joins one quantiser to one use, so a runtime is free to hold it in another type.
    `has_zero` is whether the file gives the zero point. If `nibbles`, the type has 4 bits, though `zero` has 8.
    """

    scale: Array
    zero: Array
    axis: int = -1
    is_link: bool = False
    has_zero: bool = True
    nibbles: bool = False

    @property
    def dtype(self) -> str:
        name = self.zero.dtype.name
        return name.replace("8", "4") if self.nibbles else name

    @property
    def limit(self) -> Interval:
        return INTEGER_TYPES[self.dtype]

    @property
    def is_single(self) -> bool:
        return self.scale.size == self.zero.size == 1

    @property
    def is_positive(self) -> bool:
        return bool((self.scale > 0).all())

    def same(self, other: Scaling) -> bool:
        return self.is_single and other.is_single and self._key() == other._key()

    def _key(self) -> tuple[str, float, int]:
        return self.dtype, self.scale.item(), self.zero.item()

    def quantise(self, real: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.clip(np.rint(real / self.scale) + self.zero, *self.limit).astype(self.zero.dtype)

    def saturates_within(self, lo: float, hi: float) -> bool:
        """Whether quantising saturates wherever a clamp to those ends acts, so that the clamp changes nothing."""
        ends = np.array([lo, hi], np.float32)
        return self.is_single and self.is_positive and tuple(self.quantise(ends).tolist()) == self.limit
