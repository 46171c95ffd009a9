"""Rearrangements, which never look at the values that they move."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, starmap

import numpy as np

from .evidence import Shape, Stage
from .integers import Array, Bounds, hull, span, uniform


def _pad(stage: Stage, a: Array, fill: Array) -> Array:
    widths, mode = stage.params["widths"], stage.params["mode"]
    return np.pad(a, widths, constant_values=fill) if mode == "constant" else np.pad(a, widths, mode)


def _gather(stage: Stage, a: Array) -> Array:
    whole = (np.arange(n) if at is None else at for n, at in zip(a.shape, stage.params["places"], strict=True))
    return a[(*np.ix_(*whole), ...)]


def _pixel_shuffle(stage: Stage, a: Array) -> Array:
    r = stage.params["factor"]
    c, h, w = np.indices((len(a) // r**2, a.shape[1] * r, a.shape[2] * r), sparse=True)
    return a[(c * r + h % r) * r + w % r, h // r, w // r]


MOVES: dict[str, Callable[..., Array]] = {
    "reshape": lambda stage, a: a.reshape(stage.shape),
    "transpose": lambda stage, a: a.transpose(stage.params["axes"]),
    "slice": lambda stage, a: a[(*starmap(slice, stage.params["ranges"]), ...)].squeeze(stage.params["drop"]),
    "pad": _pad,
    "concatenate": lambda stage, *parts: np.concatenate(parts, stage.params["axis"]),
    "gather": _gather,
    "pixel_shuffle": _pixel_shuffle,
}


@lru_cache(maxsize=16)
def sources(stage: Stage, shapes: tuple[Shape, ...]) -> Array:
    """For each element, its place among the elements of all the arguments in a row."""
    edges = pairwise(accumulate(map(math.prod, shapes), initial=0))
    places = (np.arange(*edge).reshape(shape) for edge, shape in zip(edges, shapes, strict=True))
    return MOVES[stage.op](stage, *places).reshape(math.prod(stage.shape))


def rule(stage: Stage, shapes: Sequence[Shape], args: Sequence[Bounds]) -> Bounds:
    """Moves the ranges as the values move. They do not vary along a free axis, so two elements stand for it."""
    spans = {span(bounds) for bounds in args}
    all_alike = len(spans) == 1 and all(end.size == 1 for bounds in args for end in bounds)
    if all_alike or (stage.op == "reshape" and None in shapes[0]):
        return uniform((min(spans)[0], max(hi for _, hi in spans)), len(stage.shape))
    dtype, moved = np.result_type(*(end for bounds in args for end in bounds)), []
    for ends in zip(*args, strict=True):
        whole = (np.broadcast_to(e.astype(dtype), [n or 2 for n in s]) for e, s in zip(ends, shapes, strict=True))
        moved.append(np.asarray(MOVES[stage.op](stage, *whole), dtype))
    return hull(Bounds(*moved), [axis for axis, n in enumerate(stage.shape) if n is None])
