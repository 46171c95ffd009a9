"""A quantised tensor as XNNPACK sees it, and what it refuses of one."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from prover_encodings.algebra import Interval
from prover_encodings.sites import type_limit

Ends = tuple[float, float]
"""The reals that an activation clamps to."""


@dataclass
class Refused(Exception):
    """XNNPACK does not build the model, because `value` lies outside `limit`."""

    site: str
    rule: str
    value: int = 1
    limit: Interval = (0, 0)


def are_normal(scales: ArrayLike) -> bool:
    values = np.asarray(scales, np.float32)
    return bool(((values >= np.finfo(np.float32).tiny) & np.isfinite(values)).all())


def check_scales(name: str, scales: ArrayLike) -> None:
    if not are_normal(scales):
        raise Refused("scale", f"XNNPACK needs tensor {name!r} to have positive, normal scales")


class Stored(Protocol):
    """A quantised tensor of any kind."""

    @property
    def zero(self) -> int: ...

    @property
    def limit(self) -> Interval: ...


@dataclass(frozen=True)
class Value:
    """An int8 or uint8 tensor with one scale. All that XNNPACK works out from scales is in float32."""

    name: str
    dtype: str
    scale: np.float32
    zero: int

    def __post_init__(self) -> None:
        check_scales(self.name, self.scale)
        if not self.limit[0] <= self.zero <= self.limit[1]:
            rule = f"XNNPACK needs the zero point of tensor {self.name!r} to fit its type"
            raise Refused("zero_point", rule, self.zero, self.limit)

    @property
    def limit(self) -> Interval:
        return type_limit(self.dtype)

    def clamp(self, ends: Ends) -> Interval:
        lo, hi = np.rint(np.clip(np.array(ends, np.float32) / self.scale + np.float32(self.zero), *self.limit))
        return int(lo), int(hi)


def check_alike(x: Value, y: Value) -> None:
    """For an operator that hands stored values on."""
    pair = f"XNNPACK needs tensors {x.name!r} and {y.name!r} to have"
    if x.scale != y.scale:
        raise Refused("scale", f"{pair} one scale, not {x.scale!s} and {y.scale!s}")
    if x.zero != y.zero:
        raise Refused("zero_point", f"{pair} one zero point", y.zero, (x.zero, x.zero))
