"""The range of an element that a variable index picks."""

import numpy as np

from .integers import Array, Bounds


def take_rule(values: Bounds, index: Bounds) -> Bounds:
    """Of `values[..., index]`: the hull of the entries that the index can reach."""
    return Bounds(_extreme(np.minimum, values.lo, index), _extreme(np.maximum, values.hi, index))


def _extreme(pick: np.ufunc, values: Array, index: Bounds) -> Array:
    """`values` has length 1 along any axis over which it does not vary."""
    length = values.shape[-1]
    if length == 1:
        return values[..., 0]
    # An index outside the last axis reads its nearest end.
    first, last = (np.clip(np.array(end, ndmin=1), 0, length - 1).astype(np.int64).reshape(end.shape) for end in index)
    rows = np.arange(values.size // length, dtype=np.int64).reshape(values.shape[:-1])
    # Each result is the extreme of one run of the flat values. Equal runs are worked out once.
    keys = (rows * length + first) * length + (last - first)
    distinct, which = np.unique(keys, return_inverse=True)
    starts, further = np.divmod(distinct, length)
    # Every other slice between these edges is a run. The last edge needs an entry to point at.
    edges, flat = np.stack([starts, starts + further + 1], 1).ravel(), np.append(values, values.flat[:1])
    extremes = pick.reduceat(flat, edges)[::2]
    return np.asarray(extremes[which.ravel()].reshape(np.shape(keys)))
