"""One run behind float operators that have no one result: the range of each stage over all their enclosures."""

from collections.abc import Callable
from itertools import product

import numpy as np

from prover.graph.program import Program
from prover.verdicts.plain import integer_array
from prover_checker import evidence, integers, rules, sums
from prover_checker.integers import Bounds, absolute, add, subtract
from prover_checker.windows import Window
from prover_encodings import algebra
from prover_encodings.algebra import Interval, Ints
from prover_encodings.floats import ORDINALS
from prover_encodings.primitives.base import Extremes, Fidelity
from prover_encodings.primitives.picks import Take
from prover_encodings.primitives.sources import Choice, Float32, Opaque
from prover_encodings.primitives.subsums import Subsums, Terms
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed
from prover_encodings.stage import Stage


class EnclosedRun:
    """`stages` are the program's, as the checker has them, and `exact` gives the values that are sure."""

    def __init__(self, program: Program, stages: evidence.Program, exact: Callable[[Stage], Ints]) -> None:
        self._program, self._stages, self._exact = program, stages, exact
        self._ranges: dict[Stage, Bounds] = {}

    def range(self, top: Stage) -> Bounds:
        """For each element. Both ends have the stage's shape."""
        fidelity = self._program.fidelity
        assert fidelity[top.index] >= Fidelity.ENCLOSED
        for stage in self._program.ancestors(
            [top], lambda s: s in self._ranges or fidelity[s.index] > Fidelity.ENCLOSED
        ):
            if stage in self._ranges:
                continue
            if fidelity[stage.index] > Fidelity.ENCLOSED:
                self._ranges[stage] = Bounds(*[integer_array(self._exact(stage))] * 2)
            else:
                found = self._rule(stage, [self._ranges[arg] for arg in stage.args])
                self._ranges[stage] = Bounds(*(np.broadcast_to(end, fixed(stage.shape)) for end in found))
        return self._ranges[top]

    def _rule(self, stage: Stage, args: list[Bounds]) -> Bounds:
        """The checker's own, but for the primitives of which a proof knows less than one run does."""
        match stage.primitive:
            case Opaque(limit=limit, operator=operator) if operator:
                with np.errstate(all="ignore"):
                    found = operator.enclose(limit, *(algebra.Bounds(lo[None], hi[None]) for lo, hi in args))
                return Bounds(found.lo[0, ...], found.hi[0, ...])
            case Choice():
                return args[0]
            case Float32(operation=operation):
                a, b = args
                is_wild = (_size(a) >= ORDINALS[1]) | (_size(b) >= ORDINALS[1])
                is_wild |= (operation == "divide") & (b.lo <= 0) & (b.hi >= 0)
                lo, hi = _at_corners(stage, args)
                return Bounds(np.where(is_wild, ORDINALS[0], lo), np.where(is_wild, ORDINALS[1], hi))
            case Take() if np.array_equal(*args[1]):
                return _at_corners(stage, args)
            case Dot():
                return _sum(Window(self._stages[stage.index], fixed(stage.args[0].shape)), *args)
        return rules.rule(self._stages, self._stages[stage.index], args, by_element=True)

    def extremes(self, stage: Stage) -> Extremes | None:
        """Whatever the float results are, one element is at most `lo`, and one is at least `hi`."""
        if stage.primitive.stored:
            lo, hi = (Extremes.of(end[None]) for end in self.range(stage))
            return Extremes(hi.lo, hi.lo_at, lo.hi, lo.hi_at)
        args = [self.range(arg) for arg in stage.args]
        found = stage.primitive.extremes(stage.shapes, *(arg.lo[None] for arg in args))
        if found is None:
            return None
        lo = found.lo.astype(object) + _drift(stage, args, int(found.lo_at[0]))
        hi = found.hi.astype(object) - _drift(stage, args, int(found.hi_at[0]))
        return Extremes(lo, found.lo_at, hi, found.hi_at)

    def leaves(self, stage: Stage, limit: Interval) -> bool:
        found = self.extremes(stage)
        return found is not None and (int(found.lo[0]) < limit[0] or int(found.hi[0]) > limit[1])


def _size(bounds: Bounds) -> Ints:
    return np.maximum(absolute(bounds.lo[None]), absolute(bounds.hi[None]))[0, ...]


def _at_corners(stage: Stage, args: list[Bounds]) -> Bounds:
    values = np.stack([stage.primitive.value(stage.shapes, a[None], b[None]) for a, b in product(*args)])
    return Bounds(values.min(0)[0, ...], values.max(0)[0, ...])


def _sum(window: Window, x: Bounds, weights: Bounds) -> Bounds:
    """About the middles of both ranges. Those are doubled, which keeps them whole."""
    (middle, width), (weight, spread) = ((add(hi, lo)[None], subtract(hi, lo)[None]) for lo, hi in (x, weights))
    centre, radius = sums.dot(window, middle, weight), sums.dot(window, width, add(absolute(weight), spread))
    if spread.any():
        radius = add(radius, sums.dot(window, absolute(middle), spread))
    return Bounds(subtract(centre, radius)[0] // 4, add(centre, radius)[0] // 4)


def _drift(stage: Stage, args: list[Bounds], element: int) -> int:
    """The most that an element inside a sum can move, as its operands leave their low ends."""
    primitive = stage.primitive
    assert isinstance(primitive, Terms | Subsums)
    reads = primitive.reads(stage.shapes, element) or []
    x, weights, *start = (Bounds(arg.lo.flat[some], arg.hi.flat[some]) for arg, some in zip(args, reads, strict=True))
    fill = abs(primitive.fill) if isinstance(primitive, Subsums) else 0
    most_x, most_weight = (max(map(integers.magnitude, bounds)) for bounds in (x, weights))
    return _width(x) * most_weight + _width(weights) * max(most_x, fill) + sum(map(_width, start))


def _width(bounds: Bounds) -> int:
    return int((bounds.hi.astype(object) - bounds.lo.astype(object)).sum())
