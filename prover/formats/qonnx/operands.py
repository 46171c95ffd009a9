"""Finds the integers that hardware would multiply or add, and what one unit of them is worth."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import Call
from prover.formats.onnx.values import HidesIntegers

from .curves import AFFINE, Curve, compressed, whole
from .signals import Signal, combined
from .steps import rounded

_MOST_LEVELS = 1 << 20
_WIDEST_RATIO = 1 << 32
"""Not modelled past it: in QONNX, the ratio of the scales within one sum."""


def scaled(call: Call, x: Signal) -> tuple[Signal, Array] | None:
    """Integers with no curve, and the positive scale that makes them `x`; None if there are none."""
    gain = x.curve.gain
    unit = np.where(gain == 0, 1, np.abs(gain))
    if x.curve.has_only(*AFFINE):
        zero = whole(x.curve.offset / unit)
        # Shifted by an odd number, bipolar values become 0 and 2, which hardware holds as 0 and 1.
        if zero is not None and (x.stride == 1 or ((zero + x.limit[0]) % x.stride).any()):
            return combined(call, [(x, np.sign(gain).astype(np.int64))], compressed(zero)), unit
    if (x.limit[1] - x.limit[0]) // x.stride * np.prod(x.curve.shape) > _MOST_LEVELS:
        return None
    roots = np.arange(x.limit[0], x.limit[1] + 1, x.stride).reshape(-1, *(1,) * len(x.curve.shape))
    for scale in unit * x.stride, unit, np.ones(()):
        if (levels := whole(x.at(roots) / scale)) is not None:
            return rounded(call, x.then("divide", scale), levels.min(), levels.max(), "even"), scale
    return None


def aligned(call: Call, x: Signal, axes: Sequence[int], what: str) -> tuple[Signal, Array]:
    """As `scaled`, with a scale that is the same along some axes. Those count from the end."""
    found = scaled(call, x)
    if found is None:
        raise HidesIntegers(f"{what} is quantised, but is not whole numbers times a scale")
    integers, scale = found
    unit = scale.min(tuple(axis for axis in axes if -axis <= scale.ndim), keepdims=True)
    ratios = whole(scale / unit)
    if ratios is None or ratios.max() > _WIDEST_RATIO:
        raise HidesIntegers(f"the scale of {what} changes within a sum")
    return combined(call, [(integers, compressed(ratios))]), compressed(unit)


def plain(call: Call, x: Signal, what: str) -> Signal:
    """For a node that takes the values themselves to be integers."""
    found = scaled(call, x) if x.is_quantised else None
    factors = whole(found[1]) if found else None
    if found is None or factors is None:
        raise HidesIntegers(f"{what} is not known to hold integers")
    return combined(call, [(found[0], compressed(factors))])


def bipolar(call: Call, x: Signal) -> Signal:
    """0 and 1 as -1 and 1."""
    if x.limit[0] < 0 or x.limit[1] > 1:
        raise HidesIntegers("an operand is not known to be 0 or 1")
    return combined(call, [(replace(x, limit=(0, 1)), np.array(2))], -1)


def worth(x: Signal, scale: Array) -> Signal:
    return replace(x, curve=Curve().then("multiply", scale))
