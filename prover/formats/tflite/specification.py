"""Where a file breaks TFLite's quantisation specification. A kernel may run it, and mean something else by it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from prover.formats.tflite.call import QUANTISED, Call, Operand
from prover_encodings.floats import Floats

_LAYERS = {
    "CONV_2D": (0, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 2, 3),
    "FULLY_CONNECTED": (0, 2, 0),
    "TRANSPOSE_CONV": (2, 3, 0),
}
"""The places of the data and of the bias, and the weights' axis of output channels."""

_KEEP_SCALES = frozenset(
    """AVERAGE_POOL_2D BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND MAX_POOL_2D MAXIMUM
    MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2
    SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK
    """.split()  # noqa: SIM905
)

_FIXED_OUTPUTS = {
    **{(name, "int8"): (256, -128) for name in ("LOGISTIC", "SOFTMAX")},
    **{(name, "uint8"): (256, 0) for name in ("LOGISTIC", "SOFTMAX")},
    **{(name, "int8"): (128, 0) for name in ("L2_NORMALIZATION", "TANH")},
    **{(name, "uint8"): (128, 128) for name in ("L2_NORMALIZATION", "TANH")},
}
"""Steps to the unit, and the zero point."""

_TINY = float(np.finfo(np.float32).tiny)
_TOLERANCE = 0.01
"""Converters round scales, and published files are this far out to no effect."""


def breaches(call: Call) -> Iterator[tuple[str, str]]:
    """A topic, and the breach in words."""
    data, results = (_quantised(tensors) for tensors in (call.given, list(call.outputs)))
    for x in (*data, *results):
        zero = int(x.zero_points[0])
        if not x.limit[0] <= zero <= x.limit[1]:
            yield "zero point", f"the zero point of tensor {x.name!r} is {zero}, outside {x.dtype}"
        elif zero and x.dtype == "int16" and call.name not in ("DEQUANTIZE", "QUANTIZE", "SOFTMAX"):
            yield "zero point", f"the zero point of int16 tensor {x.name!r} is {zero}, not 0"
    rescales = call.name == "CONCATENATION" and all(y.dtype == "uint8" for y in results)
    if (call.name in _KEEP_SCALES and not rescales) or (call.name == "RELU6" and call.micro):
        for x, y in ((x, y) for x in data for y in results):
            if not _near(x.scales[0], y.scales[0]) or x.zero_points[0] != y.zero_points[0]:
                yield (
                    "rescaling",
                    f"it does not rescale tensor {x.name!r} from {_said(x)} to {_said(y)}",
                )
    for y in results:
        steps, zero = _FIXED_OUTPUTS.get((call.name, y.dtype), (0, 0))
        if (call.name, y.dtype) == ("SOFTMAX", "int16") and call[0].dtype != "int16":
            steps, zero = 1 << 16, y.limit[0]
        if steps and not (_near(y.scales[0], 1 / steps) and y.zero_points[0] == zero):
            yield "output", f"its output has {_said(y)}, not scale 1/{steps} and zero point {zero}"
    if call.name in _LAYERS:
        yield from _of_layer(call, *_LAYERS[call.name])


def _of_layer(call: Call, data_place: int, bias_place: int, axis: int) -> Iterator[tuple[str, str]]:
    x, weights, bias = map(call.optional, (data_place, 1, bias_place))
    if not (x and weights and len(weights.scales)):
        return
    if len(weights.scales) > 1 and weights.quantised_axis != axis:
        yield "axis", f"its weights' scales lie along axis {weights.quantised_axis}, not {axis}, the output channels"
    if weights.dtype != "uint8" and weights.zero_points.any():
        yield "weights", "its signed weights have a zero point other than 0"
    if bias and len(x.scales) and len(bias.scales):
        if bias.zero_points.any():
            yield "bias", "its bias has a zero point other than 0"
        count = max(len(bias.scales), len(weights.scales))
        found, wanted = np.resize(bias.scales, count), np.resize(weights.scales, count).astype(float) * x.scales[0]
        for channel in np.flatnonzero(~_near(found, wanted))[:1]:
            scales = f"{found[channel]:.6g}, not sx * sw = {wanted[channel]:.6g}"
            yield (
                "bias",
                f"its bias's scale in channel {channel} is {scales}",
            )


def _quantised(tensors: list[Operand]) -> list[Operand]:
    return [x for x in tensors if x.dtype in QUANTISED and len(x.scales) and len(x.zero_points)]


def _near(found: Floats | float, wanted: Floats | float) -> NDArray[np.bool_]:
    return np.asarray((found == wanted) | (np.abs(found - wanted) <= _TOLERANCE * np.abs(wanted) + _TINY))


def _said(x: Operand) -> str:
    return f"scale {x.scales[0]:.6g} and zero point {x.zero_points[0]}"
