"""The values and range rules of the primitives that have a window.

`dot` is each output's sum of terms times weights, and `largest` its greatest term; padding takes no part in either.
`terms` and `subsums` look inside a sum, so they have one more axis: for each product, or each member of a family of
partial sums. Those tensors are too large to hold, so only their extremes are worked out.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import chain, product

import numpy as np

from .errors import require
from .evidence import Shape, Stage
from .integers import (
    Array,
    Bounds,
    absolute,
    add,
    array,
    hull,
    magnitude,
    matmul,
    multiply,
    span,
    spread,
    subtract,
    summable,
    uniform,
    widened,
)
from .windows import Window

INSIDE = "terms", "subsums"
WINDOWED = "dot", "largest", *INSIDE
_AT_ONCE = 1 << 21
_MOST_MASKS = 4096
_CACHED = 1 << 16


def check_operands(stage: Stage, shapes: Sequence[Shape]) -> None:
    """That the window, the weights and the result suit each other."""
    rank = len(shapes[0])
    has_rank = len(stage.shape) == rank + (stage.op in INSIDE)
    has_axes = -rank <= stage.params["axis"] and len(stage.params["window"]) < rank
    require(has_rank and has_axes, f"a window does not turn {shapes[0]} into {stage.shape}")
    window = Window(stage, shapes[0])
    if stage.op == "largest":
        require(window.outputs == window.groups, "a pool has one result for each group")
        return
    kernel = tuple(slide.kernel for slide in window.slides)
    require(shapes[1] == (window.outputs, *kernel, window.channels // window.groups), "a sum's weights do not suit it")
    if stage.op == "terms":
        require(stage.shape[-1] == window.terms, "a sum has another number of terms")
    if stage.op == "subsums":
        require(shapes[2] in ((1,), (window.outputs,)), "a partial sum starts from one value for each channel")
        require(_has_members(stage, window.terms), "a family of partial sums has other members")


def _has_members(stage: Stage, terms: int) -> bool:
    family, members, taps = stage.params["family"], stage.shape[-1], stage.params.get("taps")
    if family == "groups":
        return taps is not None and members == len(taps) and int(taps.max()) < terms
    return taps is None and (members == 2 if family == "any_order" else members <= terms + 1)


def _patches(window: Window, x: Array, fill: int, positions: Array, copies: int = 1) -> Iterator[tuple[Array, Array]]:
    """Some positions at a time: what the terms read, as (run, group, position, term), and which lie inside."""
    padding = np.broadcast_to(array(fill), (len(x), 1))
    flat = np.concatenate([x.reshape(len(x), -1), padding], 1)
    step = max(_AT_ONCE // (len(x) * window.groups * window.terms * copies), 1)
    for first in range(0, len(positions), step):
        sources = window.sources(positions[first : first + step], np.arange(window.groups)[:, None])
        yield np.take(flat, sources, 1), sources >= 0


def _everywhere(window: Window) -> Array:
    return np.arange(math.prod(window.positions))


def _laid_out(window: Window, pieces: Sequence[Array]) -> Array:
    """From pieces of (run, group, position, output of the group)."""
    whole = np.concatenate(pieces, 2).swapaxes(1, 2)
    return np.moveaxis(whole.reshape(len(whole), *window.positions, window.outputs), -1, window.axis + 1)


def dot(window: Window, x: Array, weights: Array) -> Array:
    columns = weights.reshape(len(weights), window.groups, -1, window.terms).swapaxes(2, 3)
    pieces = _patches(window, x, 0, _everywhere(window))
    return _laid_out(window, [matmul(patches, columns) for patches, _ in pieces])


def largest(window: Window, x: Array) -> Array:
    pieces = _patches(window, x, int(x.min()), _everywhere(window))
    return _laid_out(window, [patches.max(-1, keepdims=True) for patches, _ in pieces])


def fold(stage: Stage, start: Array, products: Array) -> Array:
    """Each member of the family, from its starting value and the products along the last axis."""
    family, start = stage.params["family"], np.broadcast_to(start, (*products.shape[:-1], 1))
    if family == "groups":  # a tap of -1 reads the 0 at the end
        taps = stage.params["taps"]
        padded = np.concatenate([products, np.zeros_like(products[..., :1])], -1)
        padded = widened(padded, magnitude(padded) * taps.shape[1] + magnitude(start))
        return sum((np.take(padded, column, -1) for column in taps.T), start.astype(padded.dtype))
    terms = summable(np.concatenate([start, products], -1))
    if family == "prefixes":
        return np.cumsum(terms[..., : stage.shape[-1]], -1)
    return np.stack([np.minimum(terms, 0).sum(-1), np.maximum(terms, 0).sum(-1)], -1)


def member_terms(stage: Stage, member: int, count: int) -> Array:
    """Which of so many products a member holds."""
    if stage.params["family"] == "groups":
        return stage.params["taps"][member][stage.params["taps"][member] >= 0]
    return np.arange(member if stage.params["family"] == "prefixes" else count)


def inside_span(
    stage: Stage, window: Window, x: Array, weights: Array, *start: Array, element: int | None = None
) -> tuple[int, int] | None:
    """The least and the greatest value over a batch of runs; None if there is no element.

    Given one flat `element` of the stage, it looks only at the position of that.
    """
    positions = _everywhere(window) if element is None else window.locate(np.array([element // stage.shape[-1]]))[0]
    runs = max(map(len, (x, weights, *start)))
    x = np.broadcast_to(x, (runs, *x.shape[1:]))
    rows, found = weights.reshape(len(weights), window.groups, 1, -1, window.terms), []
    for patches, inside in _patches(window, x, stage.params.get("fill", 0), positions, rows.shape[3]):
        products = multiply(patches[..., None, :], rows)
        if stage.op == "terms":
            values = products[np.broadcast_to(inside[..., None, :], products.shape)]
        else:
            first = np.broadcast_to(start[0], (runs, window.outputs)).reshape(runs, window.groups, 1, -1, 1)
            values = fold(stage, first, products)
        found += [int(values.min()), int(values.max())] if values.size else []
    return (min(found), max(found)) if found else None


def product_bounds(x: Bounds, weights: Bounds) -> Bounds:
    ends = weights[:1] if weights.lo is weights.hi else weights
    corners = [multiply(end, weight) for end in x for weight in ends]
    return Bounds(reduce(np.minimum, corners), reduce(np.maximum, corners))


def _per_channel(window: Window, x: Bounds) -> Bounds:
    merged = hull(x, [axis for axis in range(len(window.shape)) if axis != window.axis])
    return Bounds(*(spread(end.ravel(), (window.channels,)).reshape(window.groups, 1, 1, -1) for end in merged))


def operands(stage: Stage, shapes: Sequence[Shape], x: Bounds, weights: Bounds) -> tuple[Window, Bounds, Bounds]:
    """The window, and both ranges as (group, output of the group, tap, channel of the group)."""
    window = Window(stage, shapes[0])
    layout = window.groups, window.outputs // window.groups, window.taps, window.channels // window.groups
    lo, hi = (spread(end, shapes[1]).reshape(layout) for end in weights)
    return window, _per_channel(window, x), Bounds(lo, lo if weights.lo is weights.hi else hi)


def _can_all_be(x: Bounds, value: int) -> bool:
    return x.lo.item(x.lo.argmax()) <= value <= x.hi.item(x.hi.argmin())


def _deciding_masks(window: Window, x: Bounds, fill: int) -> tuple[Bounds, Array]:
    """If every channel can take the value that padding has, only the fullest masks matter. Too many make it so."""
    fullest = _can_all_be(x, fill)
    if not fullest and math.prod(map(len, window.masks(False))) > _MOST_MASKS:
        x, fullest = Bounds(np.minimum(x.lo, array([fill])), np.maximum(x.hi, array([fill]))), True
    masks = (reduce(np.logical_and.outer, parts, np.ones(1, bool)) for parts in product(*window.masks(fullest)))
    return x, np.array([mask.ravel() for mask in masks])


def _about_the_middle(centre: Array, radius: Array) -> Bounds:
    """Both are doubled, which keeps them whole."""
    return Bounds(subtract(centre, radius) // 2, add(centre, radius) // 2)


def _some_outputs(weights: Array) -> list[slice]:
    """Cuts the second axis into pieces that fit a processor's cache."""
    step = max(_CACHED // weights[:, 0].size, 1)
    return [slice(first, first + step) for first in range(0, weights.shape[1], step)]


def _tap_bounds(x: Bounds, weights: Bounds) -> Bounds:
    """Each tap's sum over its channels, as (group, output of the group, tap)."""
    if weights.lo is not weights.hi or weights.lo.shape[-1] == 1:  # a depthwise tap has no matrix to multiply
        products = product_bounds(x, weights)
        return Bounds(summable(products.lo).sum(-1), summable(products.hi).sum(-1))
    middle, width = add(x.hi, x.lo)[:, 0].swapaxes(1, 2), subtract(x.hi, x.lo)[:, 0].swapaxes(1, 2)
    rows = weights.lo.reshape(len(middle), -1, middle.shape[1])
    parts = [rows[:, some] for some in _some_outputs(rows)]
    centre = np.concatenate([matmul(part, middle) for part in parts], 1).reshape(weights.lo.shape[:3])
    radius = np.concatenate([matmul(absolute(part), width) for part in parts], 1).reshape(weights.lo.shape[:3])
    return _about_the_middle(centre, radius)


def borders(window: Window, x: Bounds, fill: int) -> list[Bounds]:
    """For each mask that matters, the range of what each term reads."""
    x, masks = _deciding_masks(window, x, fill)
    padding = array([fill])
    return [Bounds(np.where(mask[:, None], x.lo, padding), np.where(mask[:, None], x.hi, padding)) for mask in masks]


def _subsums_rule(stage: Stage, window: Window, x: Bounds, weights: Bounds, start: Bounds) -> Bounds:
    """No member ever falls when a product grows."""
    whole = stage.params["family"] == "prefixes" and stage.shape[-1] == window.terms + 1
    if whole and stage.params["fill"] == 0 and _can_all_be(x, 0):
        # Every product can be 0, so no running sum goes further than the finished one.
        return Bounds(*map(add, _dot_rule(window, x, weights), start))
    reads = borders(window, x, stage.params["fill"])
    first = [spread(end, (window.outputs,)).reshape(window.groups, -1, 1) for end in start]
    lows, highs = [], []
    for some in _some_outputs(weights.lo):
        least = np.ascontiguousarray(weights.lo[:, some])
        factors = Bounds(least, least if weights.lo is weights.hi else weights.hi[:, some])
        products, shape = [product_bounds(read, factors) for read in reads], (*least.shape[:2], -1)
        lows.append(np.stack([fold(stage, first[0][:, some], p.lo.reshape(shape)).min(-1) for p in products]).min(0))
        highs.append(np.stack([fold(stage, first[1][:, some], p.hi.reshape(shape)).max(-1) for p in products]).max(0))
    return Bounds(np.concatenate(lows, 1).ravel(), np.concatenate(highs, 1).ravel())


def _dot_rule(window: Window, x: Bounds, weights: Bounds) -> Bounds:
    x, masks = _deciding_masks(window, x, 0)
    taps, columns = _tap_bounds(x, weights), masks.T.astype(np.int8)
    return Bounds(matmul(taps.lo, columns).min(-1).ravel(), matmul(taps.hi, columns).max(-1).ravel())


def rule(stage: Stage, shapes: Sequence[Shape], x: Bounds, *rest: Bounds) -> Bounds:
    """A range for each output channel."""
    if stage.op == "largest":  # with padding a window may lack some taps, but it has all the channels of one
        window = Window(stage, shapes[0])
        require(all(map(np.any, chain(*window.masks(False)))), "some window holds nothing but padding")
        found = Bounds(*(end.max(-1) for end in _per_channel(window, x)))
    else:
        window, x, weights = operands(stage, shapes, x, rest[0])
        if stage.op == "terms":  # the least and the greatest weight of each input channel will do
            return uniform(span(product_bounds(x, hull(hull(weights, [1]), [2]))), len(stage.shape))
        found = (_dot_rule if stage.op == "dot" else partial(_subsums_rule, stage))(window, x, weights, *rest[1:])
    shape = [-1 if axis == window.axis else 1 for axis in range(len(stage.shape))]
    return Bounds(found.lo.reshape(shape), found.hi.reshape(shape))


def rule_by_element(stage: Stage, shapes: Sequence[Shape], x: Bounds, *rest: Bounds) -> Bounds:
    window = Window(stage, shapes[0])
    lo, hi = (np.broadcast_to(end, window.shape)[None] for end in x)
    if stage.op == "largest":
        return Bounds(largest(window, lo)[0], largest(window, hi)[0])
    if not np.array_equal(*rest[0]):
        return rule(stage, shapes, x, *rest)
    weights = np.broadcast_to(rest[0].lo, shapes[1])[None]
    return _about_the_middle(dot(window, add(hi, lo), weights)[0], dot(window, subtract(hi, lo), absolute(weights))[0])
