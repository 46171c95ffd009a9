"""The float arithmetic between a sum and the next quantiser: for each element, a function that only rises or falls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from prover.formats.onnx.protos import Array
from prover.formats.reading.call import unknown_unless

AFFINE = ("add", "multiply", "divide")
CLAMPS = ("maximum", "minimum")


def _nearest(x: Array, passes: Callable[[Array, float], Array]) -> Array:
    """Adding a half would itself round."""
    whole = np.trunc(x)
    return whole + np.sign(x) * passes(np.abs(x - whole), 0.5)


ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "even": np.rint,
    "away": lambda x: _nearest(x, np.greater_equal),
    "half_inward": lambda x: _nearest(x, np.greater),
    "truncate": np.trunc,
    "outward": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "floor": np.floor,
    "ceil": np.ceil,
}
_WITH_CONSTANT: dict[str, Callable[[Array, Array], Array]] = {
    **{name: getattr(np, name) for name in ("add", "divide", *CLAMPS)},
    "multiply": lambda x, c: x * c if c.all() else np.where(c == 0, c, x * c),
    "leak": lambda x, c: np.where(x < 0, np.where(c == 0, c, x * c), x),
}
_PLAIN: dict[str, Callable[[Array], Array]] = {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "tanh": np.tanh}


@dataclass(frozen=True, eq=False)
class Curve:
    """Operations in order, each with a constant that broadcasts against the tensor."""

    operations: tuple[tuple[str, Array], ...] = ()

    def then(self, kind: str, constant: ArrayLike = 0) -> Curve:
        unknown_unless(np.size(constant), "a constant is empty")
        value = compressed(np.asarray(constant, np.float64))
        unknown_unless(
            not np.isnan(value).any() and (kind in CLAMPS or np.isfinite(value).all()), "a constant is not finite"
        )
        unknown_unless(kind != "divide" or value.all(), "it divides by 0")
        unknown_unless(kind != "leak" or (value >= 0).all(), "it both falls and rises")
        if kind in AFFINE and (value == (kind != "add")).all():
            return self
        return Curve((*self.operations, (kind, value)))

    def __add__(self, later: Curve) -> Curve:
        return Curve(self.operations + later.operations)

    def __call__(self, x: Array) -> Array:
        """In the type of `x`, and in float64 once it is rounded."""
        with np.errstate(all="ignore"):
            for kind, constant in self.operations:
                if kind in ROUNDINGS:
                    x = ROUNDINGS[kind](x.astype(np.float64))
                elif kind in _PLAIN:
                    x = _PLAIN[kind](x)
                else:
                    x = _WITH_CONSTANT[kind](x, constant.astype(x.dtype))
        return np.asarray(x)

    @property
    def shape(self) -> tuple[int, ...]:
        """Has length 1 along the axes on which the function is the same."""
        return np.broadcast_shapes(*(constant.shape for _, constant in self.operations))

    def has_only(self, *kinds: str) -> bool:
        return all(kind in kinds for kind, _ in self.operations)

    @property
    def gain(self) -> Array:
        """The product of its factors, which for an affine curve is its slope."""
        factors = tuple(operation for operation in self.operations if operation[0] in ("multiply", "divide"))
        return Curve(factors)(np.ones(()))

    @property
    def offset(self) -> Array:
        return self(np.zeros(()))

    @property
    def signs(self) -> Array:
        """1 where it never falls, and otherwise -1."""
        signs = np.ones((), np.int8)
        for kind, constant in self.operations:
            if kind in ("multiply", "divide"):
                signs = signs * np.where(constant < 0, np.int8(-1), np.int8(1))
        return compressed(np.asarray(signs))

    def moved(self, move: Callable[[Array], Array]) -> Curve:
        """For a tensor whose elements have been rearranged."""
        return Curve(tuple((kind, compressed(move(c)) if c.ndim else c) for kind, c in self.operations))


def compressed(array: Array) -> Array:
    """The least array that broadcasts to the same values."""
    for axis in range(array.ndim):
        first: Any = array.take([0], axis)
        array = first if (array == first).all() else array
    while array.shape[:1] == (1,):
        array = array[0, ...]
    return array


def whole(values: Array) -> Array | None:
    """The integers that some quotients are, but for the rounding of a float32."""
    nearest = np.rint(values)
    size = np.abs(nearest)
    with np.errstate(invalid="ignore"):
        close = (np.abs(values - nearest) <= np.minimum(size * 2.0**-22, 0.25) + 2.0**-40) & (size < 2.0**61)
    return np.asarray(nearest, np.int64) if close.all() else None
