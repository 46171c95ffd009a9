"""QONNX's quantisers."""

import numpy as np

from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import Call
from prover.formats.onnx.values import Value
from prover_encodings.algebra import contains
from prover_encodings.errors import InvalidOperator, expect
from prover_encodings.shapes import describe

from . import datatypes
from .context import QonnxNode, Translator
from .signals import Signal
from .steps import counted, rounded

_MODES = {
    "ROUND": "even",
    "HALF_EVEN": "even",
    "HALF_UP": "away",
    "HALF_DOWN": "half_inward",
    "UP": "outward",
    "DOWN": "truncate",
    "FLOOR": "floor",
    "CEIL": "ceil",
}
_MOST_BITS = 64
"""Refused past it: in QONNX, bits of a quantiser."""

_UNCLAMPED = 2.0**52  # past this a float64 has no fraction to round


def _parameter(call: Call, place: int, what: str) -> Array:
    data = call[place].data
    if data is None:
        raise InvalidOperator(f"its {what} must be a constant")
    data = data.reshape(()) if data.size == 1 else data
    dims = data.shape if call[0].shape is None else call[0].dims
    pairs = zip(reversed(data.shape), reversed(dims), strict=False)
    suits = data.size and data.ndim <= len(dims) and all(n in (1, m) for n, m in pairs)
    expect(suits, f"its {what} has shape {describe(data.shape)}, which does not suit its input")
    return data.astype(np.float64)


def _checked(values: Array, good: Array, what: str, kind: str) -> Array:
    if not good.all():
        raise InvalidOperator(f"its {what} must be {kind}, not {values[~good].flat[0]:g}")
    return values


def _scale(call: Call, place: int, what: str = "scale") -> Array:
    scale = _parameter(call, place, what)
    return _checked(scale, np.isfinite(scale) & (scale > 0), what, "positive and finite")


def _zero(call: Call, place: int) -> Array:
    zero = _parameter(call, place, "zero point")
    return _checked(zero, np.isfinite(zero), "zero point", "finite")


def _bits(call: Call, place: int, what: str = "bit width") -> Array:
    bits = _parameter(call, place, what)
    good = (bits == np.rint(bits)) & (bits >= 1) & (bits <= _MOST_BITS)
    return _checked(bits, good, what, f"a whole number from 1 to {_MOST_BITS}")


def _mode(call: Call, default: str) -> str:
    name = call.get("rounding_mode", default)
    expect(name.upper() in _MODES, f"there is no rounding mode {name[:40]!r}")
    return _MODES[name.upper()]


def _ends(bits: Array, signed: int, narrow: int) -> tuple[Array, Array]:
    if signed:
        return bool(narrow) - 2 ** (bits - 1), 2 ** (bits - 1) - 1
    return np.zeros(()), 2**bits - 1 - bool(narrow)


def _input(layer: QonnxNode) -> Signal:
    """A constant is quantised as the tools do it, in float32."""
    stored = layer.call[0].data
    return layer.signal(0) if stored is None else Signal(Value.of(stored.astype(np.float32)))


def _signs(call: Call, x: Signal) -> Signal:
    return counted(call, x, np.zeros(1), -1, 2)


def _quant(layer: QonnxNode) -> Value:
    call = layer.call
    scale, zero, bits, signed = _scale(call, 1), _zero(call, 2), _bits(call, 3), call.get("signed", 1)
    x, mode = _input(layer).then("divide", scale).then("add", zero), _mode(call, "ROUND")
    if signed and (bits == 1).all():
        levels = _signs(call, x)
    else:
        levels = rounded(call, x, *_ends(bits, signed, call.get("narrow", 1)), mode)
        levels = levels.typed(*map(float, _ends(bits.max(), signed, narrow=0)))
    return layer.give(levels.then("add", -zero).then("multiply", scale))


def _bipolar_quant(layer: QonnxNode) -> Value:
    scale = _scale(layer.call, 1)
    return layer.give(_signs(layer.call, _input(layer)).then("multiply", scale))


def _trunc(layer: QonnxNode) -> Value:
    call = layer.call
    scale, zero, bits, mode = _scale(call, 1), _zero(call, 2), _bits(call, 3, "input bit width"), _mode(call, "FLOOR")
    if len(call.inputs) < 6:
        divisor = 2 ** (bits - _bits(call, 4, "output bit width"))
        output_scale, output_zero = scale, zero
        ends = -np.floor(_UNCLAMPED / np.maximum(divisor, 1)), np.floor(_UNCLAMPED / np.maximum(divisor, 1))
    else:
        output_scale = _scale(call, 4, "output scale")
        divisor = 2 ** np.rint(np.log2(output_scale / scale))
        output_zero = zero / divisor
        ends = _ends(_bits(call, 5, "output bit width"), call.get("signed", 1), call.get("narrow", 0))
    x = rounded(call, _input(layer).then("divide", scale).then("add", zero), -_UNCLAMPED, _UNCLAMPED, "even")
    levels = rounded(call, x.then("divide", divisor), *ends, mode)
    return layer.give(levels.then("add", -output_zero).then("multiply", output_scale))


def thresholded(layer: QonnxNode, x: Signal, table: Array, axis: int, scale: float, bias: float) -> Signal:
    """`scale` times the count, plus `bias`. The table has one row, or one for each index of an axis from the end."""
    dims = x.root.dims
    expect(table.ndim == 2 and table.size, "its thresholds must be a matrix")
    suits = len(table) == 1 or (-len(dims) <= axis < 0 and dims[axis] == len(table))
    expect(suits, f"{len(table)} rows of thresholds do not suit an input of shape {describe(dims)}")
    expect(not np.isnan(table).any(), "a threshold is NaN")
    levels = table[0] if len(table) == 1 else table.T.reshape(*table.T.shape, *(1,) * (-1 - axis))
    if 0 < scale <= 2 and abs(bias) < 2**32 and scale == int(scale) and bias == int(bias):
        return counted(layer.call, x, levels, int(bias), int(scale))
    return counted(layer.call, x, levels).then("multiply", scale).then("add", bias)


def _multi_threshold(layer: QonnxNode) -> Value:
    call, x = layer.call, layer.signal(0)
    rank = len(x.root.dims)
    layout = call.get("data_layout", "") or ("NWC" if rank == 3 else "NC")
    place = layout.index("C") if "C" in layout else 1
    # Older files say NHWC of tensors that have since been flattened.
    axis = min(place - rank, -1)
    scale, bias = call.get("out_scale", 1.0), call.get("out_bias", 0.0)
    # Its out_dtype is no claim: FINN writes the type that the result will have once a later bias is absorbed.
    result, kind = (
        thresholded(layer, x, call.constant(1), axis, scale, bias),
        datatypes.parse(call.get("out_dtype", "")),
    )
    return layer.give(result.typed(*kind.limit) if kind and contains(kind.limit, result.limit) else result)


def _float_quant(layer: QonnxNode) -> Value:
    """Small floats hold no integer."""
    return layer.call.anything("float32", layer.call[0].shape)


TRANSLATORS: dict[str, Translator] = {
    "BipolarQuant": _bipolar_quant,
    "FloatQuant": _float_quant,
    "IntQuant": _quant,
    "MultiThreshold": _multi_threshold,
    "Quant": _quant,
    "Trunc": _trunc,
}
