"""Turns a curve into a node: a staircase of thresholds where it ends in integers, and otherwise floats."""

import math
from typing import Any

import numpy as np

from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import Call
from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.floats import to_bits
from prover_encodings.operators.fpga import Affine, Staircase

from .curves import AFFINE, CLAMPS, ROUNDINGS
from .signals import MOST, Signal, constant, emit

_FEW_THRESHOLDS = 1 << 18
_MOST_THRESHOLDS = 1 << 24
"""Not modelled past it: in QONNX, thresholds of one step function, over all its channels."""


def counted(call: Call, x: Signal, levels: Array, first: int = 0, stride: int = 1) -> Signal:
    """`first`, plus `stride` for each of `levels` that `x` has reached.

    They lie along the first axis of `levels`, and its other axes broadcast against `x`.
    """
    shape = np.broadcast_shapes(x.curve.shape, levels.shape[1:])
    limit = first, first + stride * len(levels)
    if x.root.data is not None:
        values = x.curve(x.root.data.astype(np.float64) if x.root.is_integer else x.root.data)
        return Signal.of(np.asarray(first + stride * sum((values >= level).astype(np.int64) for level in levels)))
    unknown_unless(0 < len(levels) * math.prod(shape) <= _MOST_THRESHOLDS, "it has no thresholds, or too many")
    levels = levels.reshape(len(levels), *(1,) * (len(shape) + 1 - levels.ndim), *levels.shape[1:])
    table = np.sort(_first_reaching(x, np.broadcast_to(levels, (len(levels), *shape))).reshape(len(levels), -1).T)
    rows = np.arange(len(table)).reshape(shape)
    parameters = constant(table), constant(rows), constant(x.curve.signs)
    return Signal(emit(call, Staircase(first, stride), x.root, *parameters), limit, stride=stride)


def _first_reaching(x: Signal, levels: Array) -> Array:
    """By bisection, the least `sign * root` at which the curve reaches each level; past the last if there is none."""
    signs, (lo, hi) = x.curve.signs.astype(np.int64), x.limit
    below = np.broadcast_to(np.where(signs > 0, lo, -hi) - 1, levels.shape)
    above = below + (hi - lo + 2)
    for _ in range((hi - lo + 2).bit_length()):
        middle = (below + above) >> 1
        reached = (middle > below) & (x.at(np.clip(middle * signs, lo, hi)) >= levels)
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
    return above


def rounded(call: Call, x: Signal, lo: Array | float, hi: Array | float, mode: str) -> Signal:
    """The integers that `x` gives when it is clamped and rounded."""
    y = x.then("maximum", lo).then("minimum", hi).then(mode)
    if x.root.data is not None:
        return Signal.of(y.curve(x.root.data.astype(np.float64) if x.root.is_integer else x.root.data))
    least, most = y.span
    unknown_unless(max(-least.min(), most.max()) <= MOST, "its integers have over 61 bits")
    first, last = int(least.min()), max(int(most.max()), int(least.min()) + 1)
    if (last - first) * math.prod(y.curve.shape) > _FEW_THRESHOLDS and x.curve.has_only(*AFFINE, *CLAMPS):
        # Clamps can be moved to the end of a monotone function.
        ends = constant(least.astype(np.int64)), constant(most.astype(np.int64))
        return Signal(_affine(call, x, mode, *ends), (first, last))
    unknown_unless(last - first <= _MOST_THRESHOLDS, "it has too many thresholds")
    return counted(call, y, np.arange(first + 1, last + 1), first)


def as_floats(call: Call, x: Signal) -> Value:
    """The tensor as the file has it, from an affine curve."""
    assert x.curve.has_only(*AFFINE)
    if x.root.data is not None:
        with np.errstate(over="ignore"):
            return Value.of(x.curve(x.root.data.astype(np.float64)).astype(np.float32))
    return _affine(call, x, None)


def _affine(call: Call, x: Signal, mode: Any, *ends: Value) -> Value:
    """Negation is exact, so every change of sign can come first."""
    assert mode is None or mode in ROUNDINGS
    kinds: list[Any] = []
    constants: list[Value] = []
    later_signs = np.ones(())
    for kind, value in reversed([operation for operation in x.curve.operations if operation[0] in AFFINE]):
        if kind == "add":
            value = value * later_signs
        else:
            later_signs = later_signs * np.where(value < 0, -1, 1)
            # With ends, those hold a result that is multiplied by 0.
            value = np.where((value == 0) & bool(ends), 1, np.abs(value))
        kinds.insert(0, kind)
        constants.insert(0, Value.of(to_bits(value)))
    operands = x.root, constant(x.curve.signs), *constants, *ends
    return emit(call, Affine(tuple(kinds), mode), *operands, dtype="int64" if mode else "float32")
