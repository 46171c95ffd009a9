"""Whether free first axes are a batch: whether a proof for the stored rows holds for any number of them.

The model is read again with several times the rows. A length that grows with them shows where they lie in each tensor,
and every node must keep them apart. What no length shows, a format says of its own operators, as a `Step`.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from prover_encodings.shapes import Shape


class Mixed(Exception):
    """A node does not keep the rows apart, or is not known to."""


@dataclass(frozen=True)
class Rows:
    """Along `axis`, a tensor has `runs` runs one after another, each of which goes through all the rows."""

    axis: int
    runs: int = 1


@dataclass(frozen=True)
class Twin:
    """A tensor in both readings: with few rows, and with many."""

    name: Hashable
    shapes: tuple[Shape | None, Shape | None]
    values: tuple[NDArray[Any] | None, NDArray[Any] | None]


class Step(Protocol):
    """A node in both readings. Its operands and results go by their places."""

    operands: Mapping[int, Twin]
    results: Mapping[int, Twin]
    constants: Iterable[Twin]
    """Operands that, if they are constants, must be the same for every row."""

    def may_hide_rows(self, result: int) -> bool:
        """Whether a proof covers that result at any number of rows, though none of its lengths grows."""

    def runs(self, operands: Mapping[int, Rows], axes: Mapping[int, int]) -> Mapping[int, int]:
        """Of the results that grow along `axes`; one that is left out has a single run. It may raise `Mixed`."""


def first_mixing(steps: Iterable[Step], times: int) -> int | None:
    """The place of the first step that mixes rows, where the second reading has `times` as many."""
    runs, passed = dict[Hashable, int](), 0
    try:
        for step in steps:
            runs.update(_follow(step, runs, times))
            passed += 1
    except Mixed:
        return passed
    return None


def _follow(step: Step, runs: Mapping[Hashable, int], times: int) -> dict[Hashable, int]:
    if any(_tells_rows_apart(constant, times) for constant in step.constants):
        raise Mixed
    operands = {
        place: Rows(axis, runs.get(step.operands[place].name, 1))
        for place, axis in growing_axes(step.operands, times).items()
    }
    axes = growing_axes(step.results, times)
    if operands and not all(place in axes or step.may_hide_rows(place) for place in step.results):
        raise Mixed
    return {step.results[place].name: count for place, count in step.runs(operands, axes).items()}


def growing_axes(tensors: Mapping[int, Twin], times: int) -> dict[int, int]:
    return {place: axis for place, tensor in tensors.items() if (axis := _growing_axis(tensor, times)) is not None}


def _growing_axis(tensor: Twin, times: int) -> int | None:
    """A free length does not count: what is proved of it holds at any size."""
    few, many = tensor.shapes
    if few == many:
        return None
    if few is None or many is None or len(few) != len(many):
        raise Mixed
    (axis, m, n), *others = [(axis, m, n) for axis, (m, n) in enumerate(zip(few, many, strict=True)) if m != n]
    if others or m is None or n != m * times:
        raise Mixed
    return axis


def _tells_rows_apart(constant: Twin, times: int) -> bool:
    """Whether it follows from the number of rows, or differs from one row to the next."""
    few, many = constant.values
    if few is None or few is many:
        return False
    axis = _growing_axis(constant, times)
    alike = few if axis is None else np.concatenate([few] * times, axis)
    return many is None or alike.tobytes() != many.tobytes()
