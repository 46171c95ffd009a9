"""Carries a gradient back through each primitive. Where the true slope is flat, `leak` stands in."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from prover.search.float_slopes import float_slopes
from prover_encodings.algebra import Ints
from prover_encodings.floats import Floats, from_bits, from_ordinals
from prover_encodings.operators.floating import FloatAveragePool, FloatConv, FloatFunction, Gather
from prover_encodings.operators.onnxruntime import QLinearAveragePool, QLinearSoftmax, Unchanged
from prover_encodings.primitives import elementwise as each
from prover_encodings.primitives.base import aligned
from prover_encodings.primitives.moves import Move, Reshape
from prover_encodings.primitives.picks import Largest, Peak, Take
from prover_encodings.primitives.sources import Choice, Estimator, Float32, Opaque
from prover_encodings.primitives.steps import Ieee, SquareRoot, Thresholds
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import Shapes, fixed, size
from prover_encodings.stage import Stage
from prover_encodings.window import Taps


def slopes(stage: Stage, pull: Floats, leak: float, *args: Ints) -> Sequence[Floats | None]:
    """The gradient at each argument, from the one at the result. All have a leading axis for the runs."""
    primitive, shapes = stage.primitive, stage.shapes
    match primitive:
        case each.Elementwise() | Float32():
            derivatives = _derivatives(primitive, leak, *(aligned(a, len(stage.shape)) for a in args))
            return [_pulled_back(pull, slope, arg) for arg, slope in zip(args, derivatives, strict=True)]
        case Reshape():
            return [pull.reshape(len(pull), *fixed(shapes.args[0]))]
        case Move():
            return _through_move(primitive, shapes, pull)
        case Dot():
            return _through_sum(primitive, shapes, pull, *args)
        case Largest():
            taps = primitive.taps
            shares = _shares(taps.patches(_in_near_units(stage, args[0]).astype(pull.dtype), -np.inf), leak)
            return [taps.scatter(shares * np.moveaxis(pull, taps.axis, -1)[..., None], args[0].shape)]
        case Peak():
            shares = _shares(_in_near_units(stage, args[0]).reshape(len(args[0]), -1), leak).astype(pull.dtype)
            return [(shares * pull[:, None]).reshape(-1, *args[0].shape[1:])]
        case Take() if stage.args[0].data is not None:
            return [None, _through_index(primitive, shapes, pull, *args)]
        case Take():
            rows, places = primitive.places(shapes, *args)
            pulled = np.zeros(rows.shape, pull.dtype)
            np.add.at(pulled, (np.arange(len(rows))[:, None], places), pull.reshape(len(pull), -1))
            return [pulled.reshape(-1, *args[0].shape[1:]), _through_index(primitive, shapes, pull, *args)]
        case Choice():
            return [pull]
        case Opaque(operator=operator) if operator:
            return _through_estimate(operator, shapes, pull, *args)
    return [None] * len(args)


def _through_estimate(operator: Estimator, shapes: Shapes, pull: Floats, *args: Ints) -> Sequence[Floats | None]:
    match operator:
        case Unchanged():
            return [pull]
        case FloatConv(window=window, groups=groups):
            weights = np.moveaxis(from_ordinals(args[1]), 2, -1)
            laid_out = Shapes(shapes.result, (shapes.args[0], weights.shape[1:]))
            return [through_weights(Dot(Taps(window, -1 - len(window), groups)), laid_out, pull, weights), None]
        case FloatAveragePool(window=window, axis=axis) | QLinearAveragePool(window=window, axis=axis):
            taps = Taps(window, axis, args[0].shape[axis])
            count = math.prod(taps.kernel)
            return [taps.scatter(np.repeat(np.moveaxis(pull, axis, -1)[..., None] / count, count, -1), args[0].shape)]
        case QLinearSoftmax(input=scaled, output=shares, axes=axes):
            (slope,) = float_slopes(FloatFunction("softmax", axes), pull, args[0] * scaled.scale)
            return [None if slope is None else np.asarray(slope * scaled.scale / shares.scale, pull.dtype)]
        case Gather():
            return None, None
    found = float_slopes(operator, pull, *map(from_ordinals, args))
    return [None if f is None else _pulled_back(f.astype(pull.dtype), 1, a) for f, a in zip(found, args, strict=True)]


def _derivatives(primitive: each.Elementwise | Float32, leak: float, *args: Ints) -> Sequence[Any]:
    a, b = args[0], args[-1]
    match primitive:
        case each.Add():
            return 1, 1
        case each.Subtract():
            return 1, -1
        case each.Multiply():
            return b, a
        case each.ShiftRight():
            scale = np.exp2(-np.clip(b.astype(float), 0, 120))
            return scale, -np.log(2) * a.astype(float) * scale
        case each.Divide():
            divisor = np.maximum(b.astype(float), 1)
            return 1 / divisor, -a.astype(float) / divisor**2
        case each.Minimum():
            return np.where(a <= b, 1, leak), np.where(b < a, 1, leak)
        case each.Maximum():
            return np.where(a >= b, 1, leak), np.where(b > a, 1, leak)
        case each.Absolute():
            return (np.sign(a),)
        case each.Less():
            nearness = 1 / (1 + np.abs(a.astype(float) - b.astype(float)))
            return -nearness, nearness
        case each.Select():
            return args[1].astype(float) - b.astype(float), a > 0, a <= 0
        case each.BitAnd():
            return 0.5, 0.5
        case each.Lookup(table=table):
            overall = (float(table[-1]) - float(table[0])) / len(table)
            return (_smoothed_slopes(primitive)[np.clip(a, 0, len(table) - 1).astype(np.intp)] + leak * overall,)
        case Thresholds():
            return _densities(primitive)[b, primitive.function(a, b)], None
        case SquareRoot():
            return (0.5 / np.sqrt(np.maximum(a.astype(float), 1)),)
        case Ieee():
            return _scale(primitive, args[1:]), *(None for _ in args[1:])
        case Float32(operation=operation):
            x, y = from_ordinals(a), from_ordinals(b)
            # A divisor is a scale that follows from the dividend, and pulling on it only misleads a search.
            return {"add": (1, 1), "subtract": (1, -1), "multiply": (y, x), "divide": (1 / y, None)}[operation]
    return (1,)  # a register


@lru_cache(maxsize=64)
def _smoothed_slopes(lookup: each.Lookup) -> Floats:
    table = lookup.table
    places, reach = np.arange(len(table)), max(len(table) // 64, 1)
    left, right = np.maximum(places - reach, 0), np.minimum(places + reach, places[-1])
    return (table[right].astype(float) - table[left].astype(float)) / np.maximum(right - left, 1)


@lru_cache(maxsize=64)
def _densities(thresholds: Thresholds) -> Floats:
    """For each row and each count, the thresholds to a unit near there. Those of a logarithm thin out."""
    table, length = thresholds.table.astype(float), thresholds.table.shape[1]
    counts, reach = np.arange(length + 1), max(length // 32, 2)
    left, right = np.maximum(counts - reach, 0), np.minimum(counts + reach, length) - 1
    return np.asarray(np.maximum(right - left, 1) / (table[:, right] - table[:, left] + 1))


def _scale(ieee: Ieee, constants: Sequence[Ints]) -> Any:
    """Its usual rise for each unit of the argument, with floats taken at their values."""
    scale: Any = 1.0
    arithmetic = (operation for operation in ieee.operations if operation != "narrow")
    for operation, constant in zip(arithmetic, constants, strict=True):
        if operation != "add":
            scale = getattr(np, operation)(scale, from_bits(constant))
    return scale


def _pulled_back(pull: Floats, slope: Any, arg: Ints) -> Floats | None:
    """The gradient at an argument that was broadcast; None if it has no slope or is the same in all runs."""
    if slope is None or len(arg) != len(pull):
        return None
    spread = tuple(axis for axis, n in enumerate(aligned(arg, pull.ndim - 1).shape) if n != pull.shape[axis])
    pulled = pull * np.asarray(slope, pull.dtype)
    return (pulled.sum(spread) if spread else pulled).reshape(arg.shape)


def _in_near_units(stage: Stage, x: Ints) -> Floats:
    """Scaled so that values count as near each other if they differ by about 1."""
    real = (from_ordinals(x) if stage.is_float else x).astype(float)
    spread = np.ptp(real, tuple(range(1, x.ndim)), keepdims=True)
    return np.asarray(real / np.maximum(spread / 128, 1e-45 if stage.is_float else 1))


def _shares(rivals: Floats, leak: float) -> Floats:
    """Of the slope of their largest. Those near it have a part, or a search that lowers it would only swap them.
    The shares add up to 1, so that `x - max(x)` gains nothing from moving all of `x`."""
    shares = np.exp(np.maximum(rivals - rivals.max(-1, keepdims=True), -30)) + leak / rivals.shape[-1]
    return np.asarray(shares / shares.sum(-1, keepdims=True))


def _through_index(take: Take, shapes: Shapes, pull: Floats, values: Ints, index: Ints) -> Floats | None:
    place = np.clip(index, 0, values.shape[-1] - 1).astype(np.intp)
    before, after = (take.value(shapes, values, place + step).astype(float) for step in (-1, 1))
    return _pulled_back(pull, (after - before) / 2, index)


def _through_move(move: Move, shapes: Shapes, pull: Floats) -> list[Floats]:
    counts = [size(shape) for shape in shapes.args]
    joined = np.zeros(len(pull) * sum(counts), pull.dtype)
    np.add.at(joined, (np.arange(len(pull))[:, None] * sum(counts) + move.sources(shapes)).ravel(), pull.ravel())
    parts = np.split(joined.reshape(len(pull), -1), np.cumsum(counts)[:-1], 1)
    return [part.reshape(len(pull), *fixed(shape)) for part, shape in zip(parts, shapes.args, strict=True)]


def _through_sum(dot: Dot, shapes: Shapes, pull: Floats, x: Ints, weights: Ints) -> list[Floats | None]:
    on_x = through_weights(dot, shapes, pull, weights.astype(pull.dtype, copy=False))
    if len(weights) != len(pull):
        return [on_x, None]
    patches = dot.taps.patches(x.astype(pull.dtype))
    rows = patches.reshape(len(x), -1, *patches.shape[-2:]).swapaxes(1, 2)
    pulls = np.moveaxis(pull, dot.taps.axis, -1).reshape(len(pull), rows.shape[2], dot.taps.groups, -1)
    return [on_x, (pulls.transpose(0, 2, 3, 1) @ rows).reshape(weights.shape)]


def through_weights(dot: Dot, shapes: Shapes, pull: Floats, weights: Floats) -> Floats:
    """The coefficients on the input of the sum of `pull` times the result."""
    taps, shape = dot.taps, (len(pull), *fixed(shapes.args[0]))
    pull = np.moveaxis(pull, taps.axis, -1)
    if dot.is_depthwise(shapes):
        pulled = np.zeros(fixed(taps.channels_last(shape)), pull.dtype)
        by_tap = weights.reshape(len(weights), *(1,) * (pull.ndim - 2), taps.groups, -1)
        for tap, writes, reads in taps.slices(fixed(taps.spatial(shape))):
            pulled[reads] += pull[writes] * by_tap[..., tap]
        return np.moveaxis(pulled, -1, taps.axis)
    columns = weights.reshape(len(weights), taps.groups, pull.shape[-1] // taps.groups, -1)
    rows = pull.reshape(len(weights), -1, *columns.shape[1:3]).swapaxes(1, 2)
    patches = (rows @ columns).swapaxes(1, 2).reshape(*pull.shape[:-1], taps.groups, -1)
    return taps.scatter(patches, shape)
