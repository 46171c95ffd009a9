"""Checks linear bounds on a sum, with any splitting of their leaves.

A cone is taken as matrices between *ramps*: rising lines with an error, between two clamps. From the last ramp to
the first, each gives way to a line above or below it, which leaves a linear function of the leaves.

That is done in float64. Whatever slope is used is exact as a real number, so the only errors are those of adding and
multiplying. For sums of at most `_MOST_VALUES` terms those stay under 2^-36 of the terms' magnitudes, and every
line and bound is moved outwards by `ROUNDING` times those.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from . import elementwise, moves
from .cones import Cone, sizes
from .errors import Tick, require
from .evidence import Certificate, Lines, Program, Ramp, Tree
from .integers import Array, Bounds, add, array, clip, fits, hull, matmul, multiply, span, subtract, within
from .rules import check_guards
from .runs import ancestors

ROUNDING = 2.0**-32
_MOST_VALUES = 1 << 16
_BOXES_AT_ONCE = 1 << 18  # times rows times values


def check(program: Program, certificate: Certificate, lines: Lines, enclosed: dict[Any, Any], tick: Tick) -> None:
    top, where = program[certificate.stage], f"stage {certificate.stage}"
    require(top.op == "dot" and certificate.stage not in lines.ramps, f"{where} is no sum")
    for index, ramp in lines.ramps.items():  # `enclosed` keeps those that have passed, and so their identities
        for other in set(ancestors(program, [index], [ramp.root])) - {ramp.root}:
            check_guards(program, other, certificate.premises)
        if (seen := (index, id(ramp), id(domain := certificate.premises[ramp.root]))) not in enclosed:
            _check_ramp(program, index, ramp, domain)
            enclosed[seen] = ramp, domain
    axis, count = top.params["axis"] + len(top.shape), top.shape[top.params["axis"]]
    others = [other for other in range(len(top.shape)) if other != axis]
    known_lo, known_hi = (np.broadcast_to(end.ravel(), count).tolist() for end in hull(certificate.known, others))
    # The tightest bound anywhere in a channel is the one to show.
    hi, lo = (np.broadcast_to(end.ravel(), count).tolist() for end in hull(Bounds(*certificate.bounds[::-1]), others))
    needed = {(c, -1) for c in range(count) if known_lo[c] < lo[c]}
    needed |= {(c, 1) for c in range(count) if known_hi[c] > hi[c]}
    require(needed <= set(lines.rows), f"a bound on {where} has no lines")
    require(all(0 <= c < count and side in (-1, 1) for c, side in lines.rows), f"{where} has no such row")
    channels, rows = np.unique([channel for channel, _ in lines.rows], return_inverse=True)
    sides = np.array([side for _, side in lines.rows])
    goals = np.array([hi[c] if side > 0 else -lo[c] for c, side in lines.rows], object)
    arrays = {index: (ramp.slope, *ramp.error, *ramp.limit) for index, ramp in lines.ramps.items()}
    checked, uses = set(), iter(lines.uses.tolist())
    for sized, elements in sizes(program, certificate):
        for position in np.moveaxis(elements, axis, -1)[..., channels].reshape(-1, len(channels)):
            tick()
            cone = Cone(sized, certificate, position, {index: ramp.root for index, ramp in lines.ramps.items()})
            ramps = {i: [cone.pick(i, a) for a in arrays[i]] for i in arrays if i in cone.steps}
            use = next(uses, -1)
            require(use >= 0, f"a position of {where} has no lines")
            if (key := (use, cone.key(*(a for some in ramps.values() for a in some)))) not in checked:
                checked.add(key)
                problem, here = _Problem(cone, lines.ramps, ramps), cone.bounds(cone.top)
                met = np.where(sides > 0, here.hi[rows] <= goals, here.lo[rows] >= -goals)
                problem.check(problem.top.signed(rows, sides), np.where(met, np.inf, goals), lines.trees[use], tick)


def _check_ramp(program: Program, index: int, ramp: Ramp, domain: Bounds) -> None:
    """Applies the range rules to short segments that together cover the root's range."""
    root, where = program[ramp.root], f"the ramp of stage {index}"
    require(ramp.root < index and root.shape == program[index].shape, f"{where} has no such root")
    require(ramp.scale >= 0 and ramp.segments > 0 and (ramp.slope >= 0).all(), f"{where} does not rise")
    alike = [axis for axis, n in enumerate(ramp.slope.shape) if n == 1]
    lo, hi = (np.broadcast_to(end, ramp.slope.shape)[None] for end in hull(domain, alike))
    shares = np.arange(ramp.segments + 1).reshape(-1, *(1,) * ramp.slope.ndim)
    first, last = (knee[None] for knee in ramp.knees)
    inner = add(first, multiply(subtract(last, first), shares) // ramp.segments)
    starts = np.concatenate([lo, np.sort(np.minimum(np.maximum(inner, lo), hi), 0)])
    ends = np.maximum(starts, np.concatenate([subtract(starts[1:], array([1])), hi]))
    values = {ramp.root: Bounds(starts, ends)}
    for other in ancestors(program, [index], [ramp.root]):
        stage = program[other]
        if stage.op == "constant":
            values[other] = Bounds(stage.params["data"], stage.params["data"])
        elif other != ramp.root:
            require(stage.op in elementwise.VALUES, f"{where} depends on more than its root")
            values[other] = elementwise.rule(stage, [values[arg] for arg in stage.args])
    y = Bounds(*(multiply(end, array([1 << ramp.scale])) for end in values[index]))
    under = (y.hi <= ramp.limit.lo) | (y.hi <= add(multiply(starts, ramp.slope[None]), ramp.error.hi[None]))
    over = (y.lo >= ramp.limit.hi) | (y.lo >= add(multiply(ends, ramp.slope[None]), ramp.error.lo[None]))
    require(within(y, ramp.limit) and under.all() and over.all(), f"{where} does not enclose it")


class _Form(NamedTuple):
    """Rows, each an offset plus a matrix times the values of each of some leaves and ramps."""

    matrices: dict[int, Array]
    offset: Array

    def signed(self, rows: Array, signs: Array) -> "_Form":
        """Some rows, each times its sign, in floats."""
        matrices = {index: matrix[rows].astype(float) * signs[:, None] for index, matrix in self.matrices.items()}
        return _Form(matrices, self.offset[rows].astype(float) * signs)

    def magnitude(self, magnitudes: Mapping[int, Array]) -> Array:
        return sum((np.abs(m) @ magnitudes[index] for index, m in self.matrices.items()), np.abs(self.offset))


def _linear(cone: Cone, index: int, forms: Mapping[int, _Form]) -> _Form:
    """The exact form of a stage that is linear in its arguments."""
    stage, operands, count = cone.program[index], cone.steps[index], len(cone.elements[index])
    if stage.op == "dot" and operands[1].values is not None:
        weighted = [(operands[0], operands[1].values)]
    elif stage.op == "subtract":
        weighted = [(operands[0], array([[1]])), (operands[1], array([[-1]]))]
    else:
        keeps = stage.op == "wrap" and fits(span(cone.bounds(stage.args[0])), stage.params["register"])
        require(keeps or stage.op in ("add", *moves.MOVES), f"stage {index} is neither linear, nor a ramp, nor a leaf")
        weighted = [(operand, array([[1]])) for operand in operands]
    matrices: dict[int, Array] = {}
    offset = np.zeros(count, np.int64)
    for operand, factors in weighted:
        weights = multiply(operand.present.astype(np.int8), factors)
        if operand.values is not None:
            offset = add(offset, matmul(weights[:, None], operand.values[..., None]).ravel())
            continue
        source = forms[operand.source]
        step = np.zeros((count, len(source.offset)), weights.dtype)
        np.add.at(step, (np.arange(count)[:, None], operand.places), weights)
        offset = add(offset, matmul(step, source.offset[:, None])[:, 0])
        for earlier, matrix in source.matrices.items():
            matrices[earlier] = add(matrices.get(earlier, array([[0]])), matmul(step, matrix))
    return _Form(matrices, offset)


def _line(slope: Array, error: Array, floor: Array, ceiling: Array, x: Bounds, share: Any) -> tuple[Array, Array]:
    """The slope and offset of a line that lies above `clamp(slope * x + error, floor, ceiling)` all over `x`.

    Any slope will do, because the gap under a line is least at an end or at the knee, where the ceiling begins.
    """
    knee = np.clip((ceiling - error) / np.maximum(slope, 1e-200), x.lo, x.hi)
    first, middle, last = (np.clip(slope * at + error, floor, ceiling) for at in (x.lo, knee, x.hi))
    if share is None:  # steep if the knee is in the upper half
        share = np.clip(0.5 + 16 * (2 * knee - x.lo - x.hi) / (x.hi - x.lo + 1), 0, 1)
    chosen = share * np.minimum((last - first) / np.maximum(knee - x.lo, 1), slope)
    return chosen, np.maximum(np.maximum(first - chosen * x.lo, middle - chosen * knee), last - chosen * x.hi)


class _Problem:
    """One cone. A *box* gives each leaf a range, and each ramp a range of its input, as (box, 1, value)."""

    def __init__(self, cone: Cone, ramps: Mapping[int, Ramp], picked: Mapping[int, list[Array]]) -> None:
        self._stage, self._leaves = cone.top, cone.leaves
        self._whole: dict[int, Bounds] = {}
        self._sources: dict[int, _Form] = {}
        self._ramps = {index: [a.astype(float) / 2.0 ** ramps[index].scale for a in picked[index]] for index in picked}
        self._magnitudes: dict[int, Array] = {}
        self._allowances: dict[int, Array] = {}
        self._exact_leaves = [cone.bounds(leaf) for leaf in cone.leaves]
        forms: dict[int, _Form] = {}
        for index in cone.order:
            count = len(cone.elements[index])
            if index not in picked and index not in cone.leaves:
                forms[index] = _linear(cone, index, forms)
                continue
            forms[index] = _Form({index: np.eye(count, dtype=np.int64)}, np.zeros(count, np.int64))
            if index in cone.leaves:
                self._magnitudes[index] = np.abs(np.stack(cone.bounds(index)).astype(float)).max(0)
                continue
            root, rows = ramps[index].root, cone.steps[index][0].places[:, 0]
            self._sources[index] = source = forms[root].signed(rows, np.ones_like(rows))
            self._whole[index] = x = Bounds(*(end[rows].astype(float) for end in cone.bounds(root)))
            slope, *errors_and_limits = self._ramps[index]
            self._magnitudes[index] = np.abs(errors_and_limits[2:]).max(0)
            reach = np.maximum(source.magnitude(self._magnitudes), np.abs(x).max(0))
            self._allowances[index] = ROUNDING * (np.abs(errors_and_limits).sum(0) + slope * reach)
        self.top = forms[cone.top]
        require(sum(map(len, self._magnitudes.values())) <= _MOST_VALUES, f"a cone of stage {cone.top} is too large")

    def _upper(self, form: _Form, boxes: Mapping[int, Bounds], slopes: Mapping[int, Array]) -> Array:
        """An upper bound on each row in each box."""
        weights = {index: matrix[None] for index, matrix in form.matrices.items()}
        total = (form.offset + ROUNDING * form.magnitude(self._magnitudes))[None]
        while weights:
            index = max(weights)
            weight, x = weights.pop(index), boxes[index]
            positive, negative = np.maximum(weight, 0), np.minimum(weight, 0)
            if index not in self._sources:
                total = total + np.vecdot(positive, x.hi) + np.vecdot(negative, x.lo)
                continue
            slope, error_lo, error_hi, floor, ceiling = self._ramps[index]
            shape = 2, 1, *weight.shape[1:]
            above, below = clip(slopes[index], 0, 255).reshape(shape) / 255 if slopes else (None, None)
            up, up_offset = _line(slope, error_hi, floor, ceiling, x, above)
            # Turned about the origin, a line above the ramp becomes one below it.
            down, down_offset = _line(slope, -error_lo, -ceiling, -floor, Bounds(-x.hi, -x.lo), below)
            allowance, source = self._allowances[index], self._sources[index]
            total = total + np.vecdot(positive, up_offset + up * source.offset + allowance)
            total = total + np.vecdot(negative, down * source.offset - down_offset - allowance)
            pulled = weight * np.where(weight > 0, up, down)
            for earlier, matrix in source.matrices.items():
                product = (pulled.reshape(-1, len(matrix)) @ matrix).reshape(*pulled.shape[:2], matrix.shape[1])
                weights[earlier] = weights[earlier] + product if earlier in weights else product
        return total

    def _boxes(self, leaves: Bounds, is_split: bool) -> dict[int, Bounds]:
        """Once the leaves are split, the inputs of the ramps are bounded again, first to last."""
        edges = np.cumsum([len(bounds.lo) for bounds in self._exact_leaves])
        lows, highs = (np.split(end.astype(float)[:, None], edges, 2) for end in leaves)
        boxes = {leaf: Bounds(lo, hi) for leaf, lo, hi in zip(self._leaves, lows, highs, strict=False)}
        for index, source in self._sources.items():
            lo, hi = (end[None, None] for end in self._whole[index])
            if is_split:
                rows, signs = np.arange(len(source.offset)), np.repeat([1, -1], len(source.offset))
                found = self._upper(source.signed(np.tile(rows, 2), signs), boxes, {})[:, None]
                # If the range comes out empty no run falls in the box, and then any range will do.
                lo, hi = np.clip(-found[..., len(rows) :], lo, hi), np.clip(found[..., : len(rows)], lo, hi)
            boxes[index] = Bounds(lo, np.maximum(lo, hi))
        return boxes

    def check(self, form: _Form, goals: Array, tree: Tree, tick: Tick) -> None:
        """Halving keeps the boxes a cover of the leaves' ranges. A row's goal holds in a box and all its parts."""
        where, splits, unmet = f"stage {self._stage}", tree.splits, np.ones((1, len(goals)), bool)
        lo, hi = (np.concatenate([array([]), *(leaf[end] for leaf in self._exact_leaves)])[None] for end in (0, 1))
        widest = max([len(goals), *(2 * len(source.offset) for source in self._sources.values())])
        step = max(_BOXES_AT_ONCE // (widest * max(map(len, self._magnitudes.values()), default=1)), 1)
        while len(lo):
            require(len(splits) >= len(lo), f"the splits of {where} leave a box out")
            chosen, splits, is_split = splits[: len(lo)], splits[len(lo) :], len(splits) < len(tree.splits)
            for some in (slice(first, first + step) for first in range(0, len(lo), step)):
                tick()
                boxes, rows = self._boxes(Bounds(lo[some], hi[some]), is_split), np.flatnonzero(unmet[some].any(0))
                given = {index: slopes.reshape(2, len(goals), -1)[:, rows] for index, slopes in tree.slopes.items()}
                for slopes in ({}, given) if given else (given,):
                    found = self._upper(form.signed(rows, np.ones(len(rows))), boxes, slopes)
                    require(np.isfinite(found).all(), f"the lines for {where} overflow")
                    # The sum is an integer, so it is at most the goal if it is under the next one.
                    unmet[some, rows] &= np.floor(found).astype(object) > goals[rows]
            require(not unmet[chosen < 0].any(), f"the lines let {where} pass its bound")
            lo, hi, unmet, chosen = (each[chosen >= 0] for each in (lo, hi, unmet, chosen))
            halved, middle = np.arange(lo.shape[1]) == chosen[:, None], add(lo, hi) // 2
            upper_lo = np.where(halved, np.minimum(middle + 1, hi), lo)
            lo, hi, unmet = map(np.concatenate, ([lo, upper_lo], [np.where(halved, middle, hi), hi], [unmet, unmet]))
