"""Links between elementwise functions: which roots go together, and how hard the checker should look."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from prover.comparison.matching import matched, mixed
from prover_checker.alignment import Relations
from prover_checker.errors import Rejected
from prover_checker.evidence import Pieces
from prover_checker.integers import Array, Bounds
from prover_checker.pieces import Expression, FunctionPair, Strays, picked

_SAMPLES = 256
_MOST_BOXES = 1 << 22
_BOXES_FOR_A_STAIRCASE = 1 << 11
"""For each class: enough to put each of 255 steps in a box of its own."""


@dataclass(frozen=True)
class Trial:
    """A link, and what some points on the steps of its functions have shown of it."""

    link: Pieces
    comparison: FunctionPair
    spread: int
    """How far the difference went from its usual value. If that is 0, it may be the same everywhere."""
    strays: Strays


def trial(
    relations: Relations, a: int, roots_a: set[int], b: int, roots_b: set[int], symbols: Callable[[int], Array]
) -> Trial | None:
    """None if the two are no functions of the same values."""
    program = relations.program
    everywhere = np.arange(math.prod(program[b].shape))
    try:
        of_a, of_b = relations.expression(a, everywhere, roots_a), relations.expression(b, everywhere, roots_b)
        if not (roots_a <= of_a.elements.keys() and roots_b <= of_b.elements.keys()):
            return None
        read_a, read_b = (
            {root: np.broadcast_to(picked(symbols(root), side.elements[root]), len(everywhere)) for root in roots}
            for side, roots in ((of_a, roots_a), (of_b, roots_b))
        )
        elements = matched(*(np.sum(list(map(mixed, read.values())), 0) for read in (read_a, read_b)))
        if elements is None or not (roots := _paired(read_a, read_b, elements)):
            return None
        is_in_place = program[a].shape == program[b].shape and np.array_equal(elements, everywhere)
        constants = [*_constants(relations, of_b), *(picked(row, elements) for row in _constants(relations, of_a))]
        for root in roots_b:
            if scaled := relations.scaled.get(relations.first(root)):
                constants += [picked(times, of_b.elements[root]) for times in (scaled.times_a, scaled.times_b)]
        link = Pieces(a, b, None if is_in_place else elements, roots, _varying(constants, program[b].shape), (0, 0), 0)
        return _aimed(link, relations.comparison(link))
    except Rejected:
        return None


def _paired(read_a: dict[int, Array], read_b: dict[int, Array], elements: Array) -> tuple[tuple[int, int], ...]:
    free, pairs = {root: symbols[elements] for root, symbols in read_a.items()}, []
    for root, symbols in read_b.items():
        if (partner := next((other for other in free if np.array_equal(free[other], symbols)), None)) is None:
            return ()
        pairs.append((partner, root))
        del free[partner]
    return tuple(pairs)


def _constants(relations: Relations, side: Expression) -> list[Array]:
    """Each that is not one value, as its elements read it."""
    data = {leaf: relations.program[leaf].params.get("data") for leaf in side.leaves}
    return [
        values.ravel()[side.elements[leaf]] for leaf, values in data.items() if values is not None and values.size > 1
    ]


def _varying(rows: Sequence[Array], shape: tuple[int, ...]) -> tuple[int, ...]:
    tensors = [row.reshape(shape) for row in rows if len(row) > 1]
    return tuple(axis for axis in range(len(shape)) if any((t != t.take([0], axis)).any() for t in tensors))


def _aimed(link: Pieces, comparison: FunctionPair) -> Trial:
    classes, points = _on_steps(comparison)
    least, most, is_possible = comparison.gaps(classes, Bounds(points, points))
    classes, points, least, most = (each[..., is_possible] for each in (classes, points, least, most))
    values, counts = np.unique((least + most) // 2, return_counts=True)
    usual = int(values[counts.argmax()]) if len(values) else 0
    spread = int(max(usual - least.min(initial=usual), most.max(initial=usual) - usual))
    is_stray = (least != usual) | (most != usual)

    if all(root.lo is root.hi for root in comparison.roots):
        aim, effort = (usual - spread, usual + spread), _MOST_BOXES
    else:  # the operands differ, and each class gets the tightest range that a little work gives
        whole = comparison.values(np.arange(comparison.count), comparison.whole())[0]
        is_hopeless = 2 * spread >= int(whole.hi.max()) - int(whole.lo.min())
        aim, effort = (usual, usual), 0 if is_hopeless else min(comparison.count * _BOXES_FOR_A_STAIRCASE, _MOST_BOXES)
    return Trial(
        link._replace(aim=aim, effort=effort), comparison, spread, Strays(classes[is_stray], points[:, is_stray])
    )


def _on_steps(comparison: FunctionPair) -> tuple[Array, Array]:
    """Random points beside the steps of either function, which is where two roundings differ.

    Each comes from halving its class's box, and taking if it can a half in which a function moves.
    """
    random = np.random.default_rng(0)
    classes = random.integers(comparison.count, size=_SAMPLES)
    lo, hi = (end[:, classes] for end in comparison.whole())
    while (lo < hi).any():
        is_widest = np.arange(len(lo))[:, None] == (hi - lo).argmax(0)
        middle = (lo + hi) // 2
        lower = Bounds(lo, np.where(is_widest, middle, hi))
        upper = Bounds(np.where(is_widest, np.minimum(middle + 1, hi), lo), hi)
        both = Bounds(*(np.concatenate(ends, 1) for ends in zip(lower, upper, strict=True)))
        a, b, _ = comparison.values(np.concatenate([classes, classes]), both)
        moves = np.broadcast_to((a.lo != a.hi) | (b.lo != b.hi), 2 * _SAMPLES).reshape(2, -1)
        goes_up = np.where(moves[0] == moves[1], random.random(_SAMPLES) < 0.5, moves[1])
        lo, hi = np.where(goes_up, upper.lo, lower.lo), np.where(goes_up, upper.hi, lower.hi)
    return classes, lo
