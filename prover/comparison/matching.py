"""Which elements, terms and channels of two stages go together, as their symbols and weights tell."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from prover_checker.alignment import Relations
from prover_checker.evidence import Windows
from prover_checker.integers import Array
from prover_checker.pieces import picked
from prover_checker.windows import Window

_UNIT = 1 << 20


def mixed(symbols: Array) -> Array:
    """A hash of each, so that a sum stands for a set of them."""
    spread = (symbols.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (spread ^ (spread >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


def matched(keys_a: Array, keys_b: Array) -> Array | None:
    """For each of the second keys, the place of an equal one among the first. Repeats keep their order."""
    if keys_a.shape != keys_b.shape:
        return None
    if np.array_equal(keys_a, keys_b):
        return np.arange(len(keys_a))
    order_a, order_b = np.argsort(keys_a, kind="stable"), np.argsort(keys_b, kind="stable")
    if not np.array_equal(keys_a[order_a], keys_b[order_b]):
        return None
    places = np.empty(len(keys_a), np.int64)
    places[order_b] = order_a
    return places


def windows_link(relations: Relations, a: int, b: int, biases: Sequence[Array]) -> tuple[Windows, Array] | None:
    """A link between two sums or pools that read the same values; and for each weight of `b`, whether it differs."""
    program = relations.program
    stages = program[a], program[b]
    one, other = (Window(stage, program[stage.args[0]].shape) for stage in stages)
    if (one.groups, one.terms, one.outputs) != (other.groups, other.terms, other.outputs):
        return None
    read_a, read_b = (
        _read(relations, stage.args[0], window) for stage, window in zip(stages, (one, other), strict=True)
    )
    positions = matched(read_a.sum((0, 2)), read_b.sum((0, 2)))
    if positions is None:
        return None
    columns = matched(_column_keys(read_a[:, positions]), _column_keys(read_b))
    if columns is None:
        return None
    groups, taps = np.divmod(columns.reshape(other.groups, -1), one.terms)
    if (groups != groups[:, :1]).any():
        return None
    if stages[0].op == "largest":
        return Windows(a, b, positions, groups[:, 0], taps, np.ones((2, other.outputs), np.int64)), np.zeros(0, bool)

    layout, is_read = (one.groups, -1, one.terms), (read_b != mixed(np.zeros(1))).any(1, keepdims=True)
    weights_a, weights_b = (program[stage.args[1]].params["data"].reshape(layout) for stage in stages)
    numbers = np.arange(one.outputs).reshape(one.groups, -1)[groups[:, 0]].ravel()
    rows_a = (np.take_along_axis(weights_a[groups[:, 0]], taps[:, None], -1) * is_read).reshape(one.outputs, -1)
    rows_b = (weights_b * is_read).reshape(one.outputs, -1)
    order = _channel_order(rows_a, rows_b, biases[0][numbers], biases[1], one.outputs // one.groups)
    return Windows(a, b, positions, numbers[order], taps, _times(rows_a[order], rows_b)), rows_a[order] != rows_b


def _read(relations: Relations, x: int, window: Window) -> Array:
    """The hash of what each term reads, as (group, position, term)."""
    sources = window.sources(np.arange(math.prod(window.positions)), np.arange(window.groups)[:, None])
    return np.where(sources < 0, mixed(np.zeros(1)), picked(mixed(relations.form(x).symbols), sources))


def _column_keys(read: Array) -> Array:
    """A term that only ever reads padding is told by its group."""
    keys = (read * mixed(np.arange(read.shape[1]))[:, None]).sum(1)
    return (keys + mixed(keys.sum(1, keepdims=True))).ravel()


def _channel_order(rows_a: Array, rows_b: Array, bias_a: Array, bias_b: Array, per_group: int) -> Array:
    """Within each group: first by weights and bias, then by weights, and what is left in its order."""
    order = np.arange(len(rows_a))
    if per_group == 1 or np.array_equal(rows_a, rows_b):
        return order

    def keys(rows: Array, biases: Array) -> list[tuple[Hashable, ...]]:
        return [
            (c // per_group, tuple(row), bias) for c, (row, bias) in enumerate(zip(rows.tolist(), biases, strict=True))
        ]

    keys_a, keys_b = keys(rows_a, bias_a), keys(rows_b, bias_b)
    free_a, free_b = list(range(len(order))), list(range(len(order)))
    for length in 3, 2, 1:
        waiting = defaultdict(list)
        for channel in free_a:
            waiting[keys_a[channel][:length]].append(channel)
        left = []
        for channel in free_b:
            if alike := waiting[keys_b[channel][:length]]:
                order[channel] = alike.pop(0)
            else:
                left.append(channel)
        free_a, free_b = sorted(channel for some in waiting.values() for channel in some), left
    return order


def _times(rows_a: Array, rows_b: Array) -> Array:
    """Where one channel's weights are nearly a multiple of the other's, the sums are compared on one scale."""
    times = np.ones((2, len(rows_a)), np.int64)
    for channel in np.flatnonzero((rows_a != rows_b).any(1)):
        v, w = rows_a[channel].astype(float), rows_b[channel].astype(float)
        ratio = v @ w / max(w @ w, 1)
        if 2.0**-16 < ratio < 2.0**16 and 2 * np.abs(v - ratio * w).sum() < np.abs(v - w).sum():
            times[:, channel] = _UNIT, round(ratio * _UNIT)
    return times
