"""Chooses the rows of a table outright. Neighbouring rows are unrelated, so no slope leads to a good one."""

import string
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover_encodings.algebra import Bounds, Ints
from prover_encodings.floats import Floats, from_ordinals
from prover_encodings.primitives.base import Elements
from prover_encodings.primitives.elementwise import Add, Subtract, Wrap
from prover_encodings.primitives.moves import Move
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage

_MOST_SCORES = 1 << 24


def source_of(index: Stage) -> tuple[Stage, Elements]:
    """The earliest stage of which an index is only a moved and shifted copy, and the element behind each of its own."""
    elements = np.arange(size(index.shape))
    while index.args and index.args[0].data is None:
        primitive, first = index.primitive, index.args[0]
        shifts = isinstance(primitive, Add | Subtract) and index.args[1].data is not None
        if isinstance(primitive, Move) and len(index.args) == 1:
            elements = primitive.sources(index.shapes)[elements]
        elif not ((shifts or isinstance(primitive, Wrap)) and first.shape == index.shape):
            break
        index = first
    return index, elements


def best_places(take: Stage, pull: Floats, table: NDArray[Any], reach: Bounds[Ints]) -> Elements | None:
    """For each element of the index, the place within its `reach` whose entries go furthest along `pull`.

    All is of one run. None if there are too many to compare.
    """
    shape, last = fixed(take.args[1].shape), table.shape[-1] - 1
    lo, hi = (np.broadcast_to(np.clip(end, 0, last), shape).astype(np.intp).ravel() for end in (reach.lo, reach.hi))
    places = np.arange(lo.min(), hi.max() + 1)
    if len(lo) * len(places) > _MOST_SCORES:
        return None
    entries = table[..., places[0] : places[-1] + 1]
    entries = from_ordinals(entries) if take.is_float and entries.dtype.kind != "f" else entries.astype(np.float32)
    axes = string.ascii_uppercase[: len(shape)]
    own = "".join(axis for axis, length in zip(axes, shape, strict=True) if length > 1)
    scores = np.einsum(f"{axes},{axes}z->{own}z", pull, entries, optimize=True).reshape(len(lo), -1)
    reached = (lo[:, None] <= places) & (places <= hi[:, None])
    return np.asarray(places[np.where(reached, scores, -np.inf).argmax(1)])
