"""The rule of a rearrangement: ranges move as values do."""

import numpy as np

from prover_encodings.algebra import Bounds, Ints
from prover_encodings.exact import ends, hull, spread, uniform
from prover_encodings.primitives.moves import Move, Reshape, Slice
from prover_encodings.shapes import Shapes, filled, fixed, free_axes, is_fixed


def move_bounds(move: Move, shapes: Shapes, *args: Bounds[Ints]) -> Bounds[Ints]:
    limits = {ends(a) for a in args}
    alike = len(limits) == 1 and all(a.lo.size == a.hi.size == 1 for a in args)
    if alike or (isinstance(move, Reshape) and not is_fixed(shapes.args[0])):  # then any element may go anywhere
        return uniform((min(lo for lo, _ in limits), max(hi for _, hi in limits)), len(shapes.result))
    dtype = np.result_type(*(end for a in args for end in (a.lo, a.hi)))
    free_length = 2 if isinstance(move, Slice) else 1  # at which it shows all that it does
    samples = [
        stretched(Bounds(a.lo.astype(dtype), a.hi.astype(dtype)), filled(shape, free_length))
        for a, shape in zip(args, shapes.args, strict=True)
    ]
    lo = move.rearrange(shapes.result, *(a.lo for a in samples))
    hi = move.rearrange(shapes.result, *(a.hi for a in samples))
    moved = hull(Bounds(np.asarray(lo, dtype), np.asarray(hi, dtype)), free_axes(shapes.result))
    return Bounds(_compressed(moved.lo), _compressed(moved.hi))


def stretched(bounds: Bounds[Ints], shape: tuple[int | None, ...]) -> Bounds[Ints]:
    return Bounds(spread(bounds.lo, fixed(shape)), spread(bounds.hi, fixed(shape)))


def _compressed(values: Ints) -> Ints:
    """Shrinks to length 1 each axis along which nothing changes."""
    for axis in range(values.ndim):
        first = values[(slice(None),) * axis + (slice(1),)]
        if values.shape[axis] > 1 and (values.strides[axis] == 0 or (values == first).all()):
            values = first
    return values
