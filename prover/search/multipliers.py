"""Finds the multipliers of a quadratic bound. Nothing here is trusted.

A row plus its facts, each times a multiplier, is `k + 2 g x - x S x`. If `S` is positive definite, the top of that is
`k + g / S g`, and bounds the row. The best multipliers leave `S` singular, so the way there needs a barrier. Ours is
the *push*, the sum of `p / S p` over a few random *probes* `p`, which shrink step by step. Unlike the usual `log det S`
it needs only a few solutions of `S`, and keeps the least eigenvalues far from 0, so that cheap steps do.

Each step is Newton's, by conjugate gradients. The slope by a multiplier is its fact's value at those solutions, and a
fact is about one value and its gap, so the curvature among each value's own facts is a good preconditioner.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prover.analysis.quadratic import Problem
from prover.clock import Deadline
from prover.search.definite import Factored, Pattern
from prover_encodings.algebra import Ints
from prover_encodings.floats import Floats

_PROBES = 24
_FIRST_PROBE, _SHRINKING = 0.15, 0.55
_SETTLED = 0.2  # of the push; when a step promises less, the probes shrink
_KEEP_POSITIVE = 0.1  # the weight of the multipliers' own barrier, likewise
_HOPE = 1.5  # times the push: the most that a settled bound is likely to fall
_STEADY = 0.3
_MOST_STEPS, _MOST_GRADIENTS, _MOST_TRIALS = 60, 30, 12
_MARGIN = 2.0**-23  # twice the checker's


@dataclass(frozen=True, eq=False)
class Task:
    """It ends once the bound meets the `goal`; or cannot meet it, and is within about `precision` of its best."""

    problem: Problem
    goal: float
    precision: float
    deadline: Deadline


class Solution(NamedTuple):
    top: int
    """What the checker will find the row to stay under."""
    multipliers: Ints
    """As it takes them."""


class _Dual:
    """Multipliers are held as (value, fact). Each fact is held as its factors of `x x`, `x d`, `d d`, `x`, `d` and 1,
    where `x` is the value and `d` its gap."""

    def __init__(self, problem: Problem, dtype: type) -> None:
        self.problem, self.dtype = problem, dtype
        always, rising, count = problem.always, problem.rising, len(problem.weights)
        one, nil = np.ones(count), np.zeros(count)
        facts = [
            [-one, nil, nil, one, nil, nil],
            [nil, -one, nil, rising.hi, nil, nil],
            [nil, -one, nil, rising.lo, one, -rising.lo],
            [nil, one, nil, -always.lo, nil, nil],
            [nil, one, nil, -always.hi, -one, always.hi],
            [nil, nil, -one, nil, always.lo + always.hi, -always.lo * always.hi],
        ]
        # The last fact ties together all that a ramp reads, which is dear. It pays where the ramp is nearly a line.
        is_steady = problem.is_ramp & (always.hi - always.lo < _STEADY)
        self.used = np.stack([one > 0, *[problem.is_ramp] * 4, is_steady], 1)
        self.facts = np.array(facts).transpose(2, 0, 1) * self.used[..., None]
        self.pattern = Pattern(problem.gaps.astype(dtype), problem.blocks, is_steady)

    def factors(self, multipliers: Floats) -> Floats:
        return (multipliers[:, None] @ self.facts)[:, 0].T

    def form(self, multipliers: Floats) -> tuple[float, Floats, Factored]:
        """`k`, `g` and `S`. Raises `LinAlgError` unless `S` is positive definite."""
        xx, xd, dd, x, d, constant = self.factors(multipliers)
        offsets = self.problem.gap_offsets
        k = self.problem.offset + (constant + (d + dd * offsets) * offsets).sum()
        g = self.problem.weights + x + xd * offsets + self.pattern.back((d + 2 * dd * offsets).astype(self.dtype))
        return k, (g / 2).astype(self.dtype), Factored(self.pattern, *-np.array([xx, xd, dd], self.dtype))

    def start(self) -> Floats:
        """Each value's multipliers match how much it can move the row. The first grow until `S` is well definite."""
        problem = self.problem
        pulls = problem.weights**2
        for block in np.unique(problem.blocks)[::-1]:
            own = problem.blocks == block
            pulls = pulls + ~own * (pulls[own] @ np.minimum(problem.gaps[own] ** 2, 1) / 4)
        pulls = np.sqrt(pulls) + 0.01 * np.sqrt(pulls.mean())
        small = 1 / np.maximum(np.linalg.norm(problem.gaps, axis=1), 2)
        room = 1 + problem.always.hi - problem.always.lo
        shares = np.ones_like(room), small, small, 0.1 * small / room, 0.1 * small / room, room
        multipliers = pulls[:, None] * np.stack(shares, 1)
        for _ in range(_MOST_STEPS):
            try:
                self.form(multipliers)
                break
            except np.linalg.LinAlgError:
                multipliers[:, 0] *= 2
        multipliers[:, 0] *= 1.5
        return multipliers


class _Point:
    """Some multipliers, with the solutions `x` of `S` for `g` and for each probe, and their gaps `d`."""

    def __init__(self, dual: _Dual, multipliers: Floats, form: tuple[float, Floats, Factored], probes: Floats) -> None:
        self.dual, self.multipliers, self.form = dual, multipliers, form
        k, g, self._matrix = form
        self._x = x = self._matrix.solve(np.column_stack([g, probes]))
        self._d = d = dual.pattern.forward(x)
        d[:, 0] += dual.problem.gap_offsets
        self.top, self.push = k + float(g @ x[:, 0]), float(np.vdot(probes, x[:, 1:]))
        terms = np.vecdot(x, x), np.vecdot(x, d), np.vecdot(d, d), x[:, 0], d[:, 0], np.ones(len(x))
        self._terms = np.stack(terms, 1)
        self.facts = (dual.facts @ self._terms[..., None])[..., 0]

    def cost(self, barrier: float) -> float:
        return self.top + self.push - barrier * np.log(self.multipliers[self.dual.used]).sum()

    def slope(self, barrier: float) -> Floats:
        return (self.facts - barrier / self.multipliers) * self.dual.used

    def bend(self, move: Floats) -> Floats:
        """How the facts change as the multipliers move."""
        dual, x, d = self.dual, self._x, self._d
        xx, xd, dd, on_x, on_d, _ = dual.factors(move).astype(dual.dtype)[..., None]
        by_x, by_d = 2 * xx * x + xd * d, 2 * dd * d + xd * x
        by_x[:, :1] += on_x
        by_d[:, :1] += on_d
        dx = self._matrix.solve((by_x + dual.pattern.back(by_d)) / 2)
        dd = dual.pattern.forward(dx)
        terms = 2 * np.vecdot(x, dx), np.vecdot(x, dd) + np.vecdot(d, dx), 2 * np.vecdot(d, dd), dx[:, 0], dd[:, 0]
        return (dual.facts[..., :5] @ np.stack(terms, 1)[..., None])[..., 0]

    def own_bends(self) -> Floats:
        """The same among each value's own facts, as (value, fact, fact)."""
        xx, xd, dd = (each[:, None, None] for each in self._matrix.inverse_diagonals())
        by_x = self.dual.facts[..., [0, 1, 3]] * [2, 1, 1]  # each fact's slope by x, as factors of x, d and 1
        by_d = self.dual.facts[..., [1, 2, 4]] * [1, 2, 1]
        moments = self._terms[:, [[0, 1, 3], [1, 2, 4], [3, 4, 5]]]
        first, second = (xx * by_x + xd * by_d) @ moments, (xd * by_x + dd * by_d) @ moments
        return (first @ by_x.swapaxes(1, 2) + second @ by_d.swapaxes(1, 2)) / 2


def _newton_step(point: _Point, slope: Floats, stiffness: Floats) -> tuple[Floats, float]:
    """The move, and about twice what it will gain. `stiffness` is the curvature of the multipliers' own barrier."""
    own = point.own_bends()
    diagonal = np.einsum("vff->vf", own)
    diagonal += stiffness + 1e-5 * np.abs(diagonal)
    inverse = np.linalg.inv(own)

    move, residual, direction = np.zeros_like(slope), -slope, np.zeros_like(slope)
    gain, last = 0.0, math.inf
    for count in range(1, _MOST_GRADIENTS + 1):
        guess = (inverse @ residual[..., None])[..., 0]
        size = float(np.vdot(residual, guess))
        direction, last = guess + size / last * direction, size
        bent = point.bend(direction) + stiffness * direction
        curvature = float(np.vdot(direction, bent))
        if not (size > 0 and curvature > 0):
            break
        length = size / curvature
        move, residual, gain = move + length * direction, residual - length * bent, gain + length * size
        if count * length * size < 0.2 * gain:
            break
    return move, gain


def _along(point: _Point, move: Floats, probes: Floats, barrier: float) -> _Point | None:
    """A better point that way, and not so far that the cost is rising steeply again."""
    cost, slope = point.cost(barrier), point.slope(barrier)
    for trial in range(_MOST_TRIALS):
        step = move * 0.6**trial
        step /= np.maximum((-step / point.multipliers).max(1, keepdims=True) / 0.9, 1)  # they stay positive
        multipliers = point.multipliers + step
        try:
            there = _Point(point.dual, multipliers, point.dual.form(multipliers), probes)
        except np.linalg.LinAlgError:
            continue
        if there.cost(barrier) < cost and np.vdot(step, there.slope(barrier)) < -0.5 * np.vdot(step, slope):
            return there
    return None


def _descend(task: Task) -> Floats:
    dual, random = _Dual(task.problem, np.float32), np.random.default_rng(0)
    multipliers = dual.start()
    scales = _FIRST_PROBE / _PROBES**0.5 * multipliers[:, :1]

    def drawn() -> Floats:
        return (scales * random.choice([-1, 1], (len(scales), _PROBES))).astype(np.float32)

    probes = drawn()
    best = point = _Point(dual, multipliers, dual.form(multipliers), probes)
    barrier = _KEEP_POSITIVE * point.push / dual.used.sum()
    slacks, stride = np.maximum(point.facts, barrier / multipliers), _SHRINKING**2
    for _ in range(_MOST_STEPS):
        task.deadline.check()
        if best.top + 1e-4 * abs(best.top) < task.goal + 0.5:
            break
        stiffness = slacks / point.multipliers
        move, gain = _newton_step(point, point.slope(barrier), stiffness)
        there = _along(point, stride * move, probes, barrier)
        if there is None or point.cost(barrier) - there.cost(barrier) < 0.05 * stride * gain:
            # The eigenvectors of `S` have turned away from the probes, which then no longer keep it definite.
            probes = drawn()
            point, stride = _Point(dual, point.multipliers, point.form, probes), 1
            continue
        slacks = np.maximum(barrier / point.multipliers - stiffness * move, 0.1 * slacks)
        slacks = np.maximum(slacks, 0.1 * barrier / there.multipliers)
        point, stride = there, 1
        best = min(best, point, key=lambda each: each.top)
        if gain < _SETTLED * point.push:
            hope = point.top - _HOPE * point.push
            if point.push < 1e-4 * abs(point.top) or (hope > task.goal + 1 and point.push < task.precision):
                break
            scales *= _SHRINKING
            probes = drawn()
            point, stride = _Point(dual, point.multipliers, point.form, probes), _SHRINKING**2
            barrier = min(barrier, _KEEP_POSITIVE * point.push / dual.used.sum())
    return best.multipliers * dual.used


def solve(task: Task) -> Solution | None:
    """The search runs in float32. Its result is then worked out in float64, just as the checker will read it."""
    problem = task.problem
    if not problem.weights.any():
        return None
    try:
        with np.errstate(all="ignore"):
            found = _descend(task)
            stated = (found / problem.widths[:, None] ** 2).astype(np.float32)
            multipliers = stated * problem.widths[:, None] ** 2
            k, g, matrix = _Dual(problem, np.float64).form(multipliers)
            top = k + float(g @ matrix.solve(g[:, None])[:, 0])
            top += _MARGIN * (abs(top) + problem.size(multipliers))
    except np.linalg.LinAlgError:
        return None
    if not math.isfinite(top):
        return None
    ordinals = np.zeros((stated.shape[1], problem.count), np.int32)
    ordinals[:, problem.places] = stated.view(np.int32).T
    return Solution(math.floor(top), ordinals)
