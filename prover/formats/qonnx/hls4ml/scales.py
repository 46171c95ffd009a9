"""hls4ml's first passes. Arithmetic with a constant becomes an affine layer, and scales move behind the sums."""

import operator

import numpy as np

from prover.formats.hls4ml.precision import Precision
from prover.formats.onnx.protos import Array
from prover.formats.reading.call import unknown_unless

from ..curves import compressed
from .layers import Constant, Design, HlsLayer

_ARITHMETIC = {
    "Add": operator.add,
    "Div": operator.truediv,
    "Mul": operator.mul,
    "Sub": operator.sub,
    "Sum": operator.add,
}
_BIT = Precision(1, signed=False)
_ONE, _MINUS_ONE = Constant(np.array(1), precision=_BIT), Constant(np.array(-1), precision=Precision(2))
_ZERO = Constant(np.array(0), precision=_BIT)


def move_scales(design: Design) -> None:
    design.rewrite(_fold, _past_addition, _past_matmul, _past_convolution, _to_affine, _to_dense, _to_convolution)


def _value(layer: HlsLayer) -> Constant | None:
    return layer.constants["value"] if layer.kind == "Constant" else None


def _scale(layer: HlsLayer) -> Array:
    return compressed(layer.constants["scale"].data)


def _only_scales(layer: HlsLayer) -> bool:
    return layer.constants["bias"].is_all(0)


def _move(
    design: Design, affines: list[HlsLayer], survivor: HlsLayer, behind: HlsLayer, scale: Array, bias: Array
) -> None:
    """One layer behind another takes the place of some before it."""
    unknown_unless(
        all(design.uses(affine) == 1 for affine in affines), "hls4ml takes a scale from a tensor that others read too"
    )
    design.unknown_unless_one_reader(behind)
    unknown_unless(affines[0].has_siblings, "hls4ml fails to move arithmetic with a constant past it")
    for affine in affines:
        design.remove(affine)
    survivor.constants = {"scale": Constant(scale), "bias": Constant(bias)}
    design.insert(survivor, behind)


def _fold(design: Design, layer: HlsLayer) -> bool:
    """Of two constants, hls4ml takes the values from before their quantisers."""
    if layer.kind != "Merge" or layer.function not in _ARITHMETIC or len(layer.inputs) != 2:
        return False
    a, b = map(_value, layer.inputs)
    if not (a and b):
        return False
    unknown_unless(not (a.is_clipped or b.is_clipped), "hls4ml drops the quantiser of its constant")
    layer.inputs[0].constants["value"] = Constant(_ARITHMETIC[layer.function](a.data, b.data))
    design.remove(layer)
    return True


def _past_addition(design: Design, layer: HlsLayer) -> bool:
    if layer.kind != "Merge" or layer.function not in ("Add", "Sum") or len(layer.inputs) != 2:
        return False
    a, b = layer.inputs
    if a.kind != b.kind or a.kind != "ApplyAlpha":
        unknown_unless(
            all(one.kind != "ApplyAlpha" or _scale(one).any() for one in (a, b)), "an operand is multiplied by 0"
        )
        return False
    if (_scale(a) != _scale(b)).any():
        return False
    is_last = tuple(design.outputs) == layer.node.outputs
    unknown_unless(not (is_last and layer.result), "hls4ml gives its scaled result the type of its sum")
    _move(design, [a, b], a, layer, a.constants["scale"].data, a.constants["bias"].data + b.constants["bias"].data)
    return True


def _past_matmul(design: Design, layer: HlsLayer) -> bool:
    if layer.kind != "MatMul":
        return False
    x, weights = layer.inputs
    affine = weights if weights.kind == "ApplyAlpha" else x
    if affine.kind != "ApplyAlpha" or not _only_scales(affine):
        return False
    scale = _scale(affine)
    if scale.ndim:
        stored = _value(weights)
        unknown_unless(
            stored is None or stored.data.shape[-1] != scale.size, "hls4ml applies its inputs' scales to its outputs"
        )
        return False
    _move(design, [affine], affine, layer, scale, np.zeros(()))
    return True


def _past_convolution(design: Design, layer: HlsLayer) -> bool:
    affines = [source for source in layer.inputs if source.kind == "ApplyAlpha"] if layer.kind == "Conv" else []
    if not affines:
        return False
    x, weights = layer.inputs[:2]
    bias = layer.inputs[2] if layer.inputs[2:] else None
    factors = [affine for affine in affines if affine is not bias]
    if not all(map(_only_scales, factors)):
        return False
    scales = [_scale(affine) for affine in factors]
    scale = scales[0] * scales[1] if scales[1:] else scales[0] if scales else np.ones(())
    survivor = weights if weights in affines and bias not in affines else affines[0]
    if bias and bias in affines:
        if scale.ndim or _scale(bias).ndim or _scale(bias) != scale:
            return False
        _move(design, affines, survivor, layer, scale, _by_channel(bias.constants["bias"].data, layer))
        return True
    # The bias stays in the sum unscaled, and what is too much is taken off behind it.
    stored = bias and _value(bias)
    if stored and not stored.is_all(0):
        if scale.ndim:
            return False
        unknown_unless(not stored.is_clipped, "hls4ml drops the quantiser of its bias")
        _move(design, affines, survivor, layer, scale, _by_channel(stored.data * (1 - scale), layer))
        return True
    if scale.ndim and x in affines:
        is_own = affines == [x] and layer.node.get("group", 1) == scale.size == scale.shape[layer.axis]
        unknown_unless(is_own, "hls4ml cannot move these scales past it")
    elif scale.ndim:
        stored = _value(weights.inputs[0])
        if not (stored and scale.ndim == stored.data.ndim and scale.size == len(scale)):
            return False
        scale = _by_channel(scale, layer)
    _move(design, affines, survivor, layer, scale, np.zeros(()))
    return True


def _by_channel(data: Array, layer: HlsLayer) -> Array:
    return data.reshape(-1, *(1,) * (-1 - layer.axis))


def _to_affine(design: Design, layer: HlsLayer) -> bool:
    if layer.kind != "Merge" or layer.function not in _ARITHMETIC or len(layer.inputs) != 2:
        return False
    first, second = map(_value, layer.inputs)
    constant = second or first
    if constant is None or (layer.function == "Div" and first):
        return False
    unknown_unless(not (constant.quantiser and constant.quantiser.is_binary), "its constant is a bit")
    scale, bias = _ONE, constant
    if layer.function == "Mul":
        scale, bias = constant, _ZERO
    elif layer.function == "Div":
        unknown_unless(not constant.quantiser and constant.data.all(), "its divisor is quantised, or 0")
        scale, bias = Constant(1 / constant.data), _ZERO
    elif layer.function == "Sub":
        scale, bias = (_MINUS_ONE, constant) if first else (_ONE, _negated(constant))
    layer.inputs, layer.constants = [layer.inputs[bool(first)]], {"scale": scale, "bias": bias}
    layer.become("ApplyAlpha", "bn")
    return True


def _negated(constant: Constant) -> Constant:
    kind = constant.quantiser
    if kind and not kind.signed:
        kind = Precision(kind.width + 1, kind.exponent, True, kind.rounding, kind.overflow)
    negated = Constant(-constant.data, kind)
    unknown_unless(
        (negated.quantised == -constant.quantised).all(), "hls4ml negates its constant before it quantises it"
    )
    return negated


def _to_dense(design: Design, layer: HlsLayer) -> bool:
    if layer.kind != "MatMul":
        return False
    weights = _weights(layer)
    layer.inputs, layer.constants = layer.inputs[:1], {"weight": weights, "bias": Constant(np.zeros(()))}
    layer.become("Dense", "Dense")
    return True


def _to_convolution(design: Design, layer: HlsLayer) -> bool:
    if layer.kind != "Conv":
        return False
    weights = _weights(layer)
    bias = _value(layer.inputs[2]) if layer.inputs[2:] else Constant(np.zeros(1))
    unknown_unless(bias, "hls4ml cannot move the scale of its bias")
    assert bias is not None
    unknown_unless(weights.data.ndim in (3, 4), "hls4ml has convolutions in one and two dimensions")
    layer.inputs = layer.inputs[:1]
    layer.constants = {"weight": weights, "bias": Constant(_by_channel(bias.data, layer), bias.quantiser)}
    kind = f"{'Depthwise' * (layer.node.get('group', 1) > 1)}Conv{weights.data.ndim - 2}D"
    layer.become(kind, kind)
    return True


def _weights(layer: HlsLayer) -> Constant:
    source = layer.inputs[1]
    unknown_unless(
        source.kind != "ApplyAlpha", "hls4ml cannot move the scales or the zero point of its weights past it"
    )
    unknown_unless(source.kind == "Constant", "its weights are not a constant")
    return source.constants["value"]
