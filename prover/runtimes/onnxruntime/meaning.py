"""Where a fused kernel runs, but does not compute what the file's scales mean. A result may be one step from that."""

from dataclasses import replace

import numpy as np

from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Quantised
from prover.formats.reading.scaling import Scaling
from prover_encodings.operators.faults import Miscomputation
from prover_encodings.sites import INTEGER_TYPES

from .call import Call
from .floats import by_output
from .sums import KernelOperands

_FLOAT_PRECISION = 1e-3
"""A float result has no steps. It may be off by one unit of the sum, or by this share of the bias."""


def miscomputes(call: Call, site: str, rule: str) -> None:
    """Of the node that has just been emitted for the call."""
    nodes = call.draft.nodes
    place = next(place for place in reversed(range(len(nodes))) if nodes[place].operator.computes)
    nodes[place] = replace(nodes[place], checks=(*nodes[place].checks, Miscomputation(site, rule)))


def check_bias(call: Call, operands: KernelOperands, factor: Array, y: Scaling | None, error: Array) -> None:
    """The kernel adds the bias as if it had the scale sx * sw and the zero point 0, and so is `error` units off."""
    if not operands.bias or (np.abs(error) <= 1).all():
        return
    bias = np.zeros(1) if operands.bias.data is None else operands.bias.data.astype(np.float64).ravel()
    if y is None:
        steps = np.abs(error) / np.maximum(np.abs(bias) * _FLOAT_PRECISION, 1)
    else:
        steps = _steps(_reach(call, operands), bias, factor.astype(np.float64), y, error)
    if steps.max() > 1:
        rule = "its bias does not have the scale sx * sw and the zero point 0, but the kernel adds it as if it had"
        miscomputes(call, "bias.scale", f"{rule}, which moves its result by more than a step")


def _reach(call: Call, operands: KernelOperands) -> tuple[Array, Array]:
    """The least and the greatest sum of each channel's products."""
    data, x_zero, zero = (v.data if v else None for v in (operands.weights, operands.x_zero, operands.weight_zero))
    if data is None or x_zero is None or zero is None or (operands.bias and operands.bias.data is None):
        return np.full(1, -(2.0**31)), np.full(1, 2.0**31)
    rows = by_output(call, data)
    rows = rows.reshape(len(rows), -1) - zero.astype(np.float64).reshape(-1, 1)
    ends = [rows * (end - x_zero.item()) for end in INTEGER_TYPES[operands.x.dtype]]
    return np.minimum(*ends).sum(1), np.maximum(*ends).sum(1)


def _steps(reach: tuple[Array, Array], bias: Array, factor: Array, y: Scaling, error: Array) -> Array:
    """Saturation may hide an error. It shows most where one of the two results is at an end of the type."""
    lo, hi = (end - y.zero.item() for end in y.limit)
    error = np.clip(error, -1e30, 1e30)
    with np.errstate(all="ignore"):
        turns = np.nan_to_num(np.broadcast_arrays(*(end / factor + shift for end in (lo, hi) for shift in (0, error))))
    sums = np.clip(turns, reach[0] + bias, reach[1] + bias)
    return np.abs(np.clip(sums * factor, lo, hi) - np.clip((sums - error) * factor, lo, hi))


def check_axis(call: Call, x: Quantised, weights: Quantised, y: Scaling | None) -> None:
    """The kernel gives the weights' scales and zero points to the output channels, whatever their axis is."""
    found, data = weights.scaling, weights.value.data
    steps = np.inf if np.ptp(found.scale) or np.ptp(found.zero.astype(int)) else 0
    if steps and y and data is not None:
        scale, zero = (a.astype(np.float64) for a in (found.scale, found.zero))
        along = (-1, *(1,) * (-1 - found.axis))
        meant = by_output(call, (data - zero.reshape(along)) * scale.reshape(along))
        rows = by_output(call, data).reshape(len(meant), -1)
        errors = np.abs((rows - zero[:, None]) * scale[:, None] - meant.reshape(rows.shape)).sum(1)
        steps = errors.max() * max(abs(end - x.scaling.zero.item()) for end in x.scaling.limit)
        steps *= x.scaling.scale.item() / y.scale.item()
    if steps > 1:
        rule = "its weights' scales lie along another axis than the output channels, to which the kernel gives them"
        miscomputes(call, "scales.axis", rule)
