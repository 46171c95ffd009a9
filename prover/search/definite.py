"""Solves the matrices of quadratic bounds: those of `sum(xx * x * x + xd * x * d + dd * d * d)`, with `d = gaps @ x`.

The values of one layer meet only those of other layers there. So about every other layer stands *apart*, and is
eliminated by a division. Only the *rest* need a factorisation.
"""

import numpy as np

from prover_encodings.algebra import Ints
from prover_encodings.floats import Floats

_SMALL = 48


class Pattern:
    """`gaps` has ones on its diagonal, and otherwise reads earlier `blocks`. Only `squared` values have a `dd`."""

    def __init__(self, gaps: Floats, blocks: Ints, squared: Ints) -> None:
        reads = gaps - np.eye(len(gaps), dtype=gaps.dtype)
        is_read = reads != 0
        is_apart, is_tied = np.zeros(len(gaps), bool), is_read[squared].any(0)
        for block in np.argsort(-np.bincount(blocks, ~is_tied), kind="stable"):
            meets = is_read[is_apart].any(0) | is_read[:, is_apart].any(1)
            is_apart |= (blocks == block) & ~meets & ~is_tied
        self.apart, self.rest, self.squared = map(np.flatnonzero, (is_apart, ~is_apart, squared))
        self.apart_on_rest = gaps[np.ix_(self.apart, self.rest)]
        self.rest_on_rest = gaps[np.ix_(self.rest, self.rest)]
        self.rest_on_apart = np.ascontiguousarray(gaps[np.ix_(self.rest, self.apart)].T)  # a row for each one apart
        self.squared_on_rest = gaps[np.ix_(self.squared, self.rest)]

        self._layers = []  # the parts of `reads` that are not 0
        for block in np.unique(blocks[is_read.any(1)]):
            rows = _run(blocks == block)
            columns = _run(is_read[rows].any(0))
            self._layers.append((rows, columns, reads[rows, columns].copy()))

    def forward(self, x: Floats) -> Floats:
        """`gaps @ x`"""
        d = x.copy()
        for rows, columns, part in self._layers:
            d[rows] += part @ x[columns]
        return d

    def back(self, d: Floats) -> Floats:
        """`gaps.T @ d`"""
        x = d.copy()
        for rows, columns, part in self._layers:
            x[columns] += part.T @ d[rows]
        return x


def _run(mask: Ints) -> slice:
    places = np.flatnonzero(mask)
    return slice(places[0], places[-1] + 1)


class Factored:
    """Raises `LinAlgError` unless the matrix is positive definite."""

    def __init__(self, pattern: Pattern, xx: Floats, xd: Floats, dd: Floats) -> None:
        self._pattern, apart, rest = pattern, pattern.apart, pattern.rest
        self._pivots = (xx + xd + dd)[apart, None]
        if not (self._pivots > 0).all():
            raise np.linalg.LinAlgError
        cross = (xd / 2 + dd)[apart, None] * pattern.apart_on_rest + xd[rest] / 2 * pattern.rest_on_apart
        cross /= np.sqrt(self._pivots)
        inner = xd[rest, None] / 2 * pattern.rest_on_rest
        inner = inner + inner.T + np.diag(xx[rest]) - cross.T @ cross
        if len(pattern.squared):
            inner += pattern.squared_on_rest.T @ (dd[pattern.squared, None] * pattern.squared_on_rest)
        self._root = _inverse_root(inner)
        self._cross = cross / np.sqrt(self._pivots)

    def solve(self, columns: Floats) -> Floats:
        apart, rest = self._pattern.apart, self._pattern.rest
        x = np.empty_like(columns)
        x[rest] = self._root.T @ (self._root @ (columns[rest] - self._cross.T @ columns[apart]))
        x[apart] = columns[apart] / self._pivots - self._cross @ x[rest]
        return x

    def inverse_diagonals(self) -> tuple[Floats, Floats, Floats]:
        """Those of the inverse, of `gaps` times it, and of that times `gaps.T`."""
        pattern, own = self._pattern, 1 / self._pivots[:, 0]
        # The inverse is `x @ x.T`, plus `own` on the diagonal of those apart.
        x = np.empty((len(pattern.apart) + len(pattern.rest), len(pattern.rest)), own.dtype)
        x[pattern.rest], x[pattern.apart] = self._root.T, -self._cross @ self._root.T
        d = pattern.forward(x)
        xx, xd, dd = np.vecdot(x, x), np.vecdot(x, d), np.vecdot(d, d)
        for diagonal in xx, xd, dd:
            diagonal[pattern.apart] += own
        dd[pattern.rest] += own @ pattern.rest_on_apart**2
        return xx, xd, dd


def _inverse_root(matrix: Floats) -> Floats:
    """The inverse of its Cholesky factor. By halves it is nearly all matrix products, which are the quickest."""
    if len(matrix) <= _SMALL:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    half, root = len(matrix) // 2, np.zeros_like(matrix)
    root[:half, :half] = first = _inverse_root(matrix[:half, :half])
    below = matrix[half:, :half] @ first.T
    root[half:, half:] = second = _inverse_root(matrix[half:, half:] - below @ below.T)
    root[half:, :half] = -second @ (below @ first)
    return root
