"""Tensor shapes, in which None is a dimension that is left free."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast

from .errors import GeometryMismatch, NeedsShape

Shape = tuple[int | None, ...]

MOST_ELEMENTS = 1 << 28
"""Refused past it: elements of a tensor or of a stage."""

MOST_AXES = 12
"""Refused past it: axes of a tensor."""


class Shapes(NamedTuple):
    """Of a stage, and of its arguments."""

    result: Shape
    args: tuple[Shape, ...]


def is_fixed(shape: Shape) -> bool:
    return None not in shape


def fixed(shape: Shape) -> tuple[int, ...]:
    if None in shape:
        raise NeedsShape
    return cast("tuple[int, ...]", shape)


def size(shape: Shape) -> int:
    return math.prod(fixed(shape))


def filled(shape: Shape, length: int) -> tuple[int, ...]:
    return tuple(length if n is None else n for n in shape) if None in shape else fixed(tuple(shape))


def free_axes(shape: Shape) -> tuple[int, ...]:
    """Counted from the end."""
    return tuple(axis - len(shape) for axis, n in enumerate(shape) if n is None) if None in shape else ()


def describe(shape: Shape) -> str:
    return "x".join("?" if n is None else str(n) for n in shape) or "scalar"


def broadcast(shapes: Sequence[Shape]) -> Shape:
    return _broadcast(tuple(shapes))


@lru_cache(maxsize=1024)
def _broadcast(shapes: tuple[Shape, ...]) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for lengths in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        stretched = set(lengths) - {1}
        if len(stretched) > 1:
            if None in stretched:
                raise NeedsShape
            raise GeometryMismatch(f"shapes {' and '.join(map(describe, shapes))} do not broadcast")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)
