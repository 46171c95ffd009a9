"""How far a sum that the runtime forms in floats can be from the integer sum that it stands for."""

import numpy as np

from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Quantised, Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.shapes import fixed, size

from .call import Call

_ROUNDING = 2.0**-24
_OTHER_ROUNDINGS = 12
"""Of the operands and the scales, on the way there and back, and in the integer kernel's own rescaling."""

_LEAST_SCALE = 1e-30
"""Above it, no product is a subnormal float."""


def float_error(terms: int) -> float:
    """As a share of the terms' magnitudes, in any order."""
    share = (terms + _OTHER_ROUNDINGS) * _ROUNDING
    unknown_unless(share < 0.5, "its float sum is too long")
    return share / (1 - share)


def by_output(call: Call, weights: Array) -> Array:
    """A convolution's or a matrix product's, as (outputs, ...)."""
    return np.moveaxis(weights, 0 if call.node.op == "Conv" or call.get("transB", 0) else -1, 0)


def slack(call: Call, x: Quantised, weights: Quantised, bias: Value | None, bias_error: Array) -> tuple[int, ...]:
    """For each output channel or for all, in units of the sum. The floats' bias differs from `bias` by `bias_error`."""
    scales = np.concatenate([x.scaling.scale, weights.scaling.scale, x.scaling.scale * weights.scaling.scale])
    unknown_unless(
        ((scales == 0) | (np.abs(scales) > _LEAST_SCALE)).all(), "the terms of its float sum may be subnormal"
    )
    dims, data = weights.value.dims, weights.value.data
    depth = dims[1:] if call.node.op == "Conv" else (dims[-1 if call.get("transB", 0) or len(dims) == 1 else -2],)
    terms = size(fixed(depth))
    total = np.array([255.0 * terms])
    if data is not None and (call.node.op == "Conv" or data.ndim == 2):
        rows = by_output(call, data).reshape(-1, terms).astype(np.int16)
        total = np.abs(rows - weights.scaling.zero.reshape(-1, 1)).sum(1, dtype=np.float64)
    start = 0.0 if not bias else 2.0**31 if bias.data is None else np.abs(bias.data.astype(np.float64)).ravel()
    error = float_error(terms) * (255 * total + start + bias_error) + bias_error
    unknown_unless((error < 2.0**31).all(), "its bias is another one in floats")
    return tuple(np.ceil(error).astype(np.int64).tolist())
