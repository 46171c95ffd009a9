"""The grid of a float input that two models share, and the operators that count its steps."""

from dataclasses import replace

import numpy as np

from prover.errors import InputError
from prover.graph.model import Grid, Tensor
from prover_encodings.algebra import Interval, Ints
from prover_encodings.exact import integers, thresholds
from prover_encodings.floats import from_ordinals, to_bits, to_ordinals
from prover_encodings.operators.base import Operator
from prover_encodings.operators.fpga import Affine, Staircase

_MOST_THRESHOLDS = 1 << 16
_RISING = np.array(1)


def lies_on(grid: Grid, other: Grid) -> bool:
    return grid.step % other.step == 0 and (grid.origin - other.origin) % other.step == 0


def common(a: Tensor, b: Tensor) -> Grid | None:
    if not (a.grid and b.grid):
        return a.grid or b.grid
    for grid, other in (a.grid, b.grid), (b.grid, a.grid):
        if lies_on(grid, other):
            return grid
    raise InputError(f"the inputs {a.name!r} and {b.name!r} have types of which neither holds the other's steps")


def kept_to(tensor: Tensor, grid: Grid) -> Tensor:
    """With a range that ends on the grid."""
    lo, hi = from_ordinals(np.array(tensor.input_range))[:, None]
    first, last = (to_ordinals(grid.rounded(*end)).item() for end in ((lo, np.ceil), (hi, np.floor)))
    if first > last:
        raise InputError(f"input {tensor.name!r} has no value that both sides take")
    return replace(tensor, limit=(first, last), grid=grid)


def _steps(grid: Grid, ordinals: Ints) -> Ints:
    return np.rint((from_ordinals(ordinals).astype(np.float64) - grid.origin) / grid.step).astype(np.int64)


def _ends(tensor: Tensor, grid: Grid) -> Interval:
    if np.abs(from_ordinals(np.array(tensor.input_range))).max() > grid.step * 2.0**61:
        raise InputError(f"input {tensor.name!r} has too many values to compare; narrow it with --input-range")
    lo, hi = _steps(grid, np.array(tensor.input_range)).tolist()
    return lo, hi


def to_steps(tensor: Tensor) -> tuple[Operator, list[Ints]]:
    """With its constant operands. It rounds as `Grid.rounded` does, by which a counterexample is saved."""
    grid = tensor.grid
    assert grid is not None
    lo, hi = _ends(tensor, grid)
    if grid.origin and 0 < hi - lo <= _MOST_THRESHOLDS:  # in float32, taking off the origin would round
        table = thresholds(lambda x: _steps(grid, x), tensor.input_range, integers(np.arange(lo, hi) + 1))
        return Staircase(first=lo), [table[None], np.array(0), _RISING]
    constants = [_RISING, to_bits(-grid.origin), to_bits(grid.step), np.array(lo), np.array(hi)]
    return Affine(("add", "divide"), "even"), constants


def from_steps(tensor: Tensor) -> tuple[Operator, list[Ints]]:
    assert tensor.grid is not None
    return Affine(("multiply", "add")), [_RISING, to_bits(tensor.grid.step), to_bits(tensor.grid.origin)]
