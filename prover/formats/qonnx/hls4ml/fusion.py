"""hls4ml's later passes, by which a layer whose result has no type takes in the next one."""

from dataclasses import replace

from prover.formats.reading.call import unknown_unless

from ..curves import compressed
from .layers import ACTIVATIONS, AFFINE, SUMS, Constant, Design, HlsLayer


def fuse(design: Design) -> None:
    design.rewrite(_transpose_into_dense, _affine_into_affine, _affine_into_sum, _quantiser_into_result)
    design.rewrite(_drop_identity)
    design.rewrite(_affine_into_sign)
    design.rewrite(_skip_softmax)


def _is_open(design: Design, layer: HlsLayer) -> bool:
    return layer.result is None and len(design.readers(layer)) == 1


def _unknown_if_output(design: Design, layer: HlsLayer) -> None:
    unknown_unless(design.uses(layer) == 1, "hls4ml fuses it with a layer whose result is used elsewhere too")


def _unknown_unless_channels(layer: HlsLayer, axis: int) -> None:
    is_by_channel = all(constant.is_by_channel(axis) for constant in layer.constants.values())
    unknown_unless(is_by_channel, "hls4ml takes constants that change within a channel for those of channels")


def _transpose_into_dense(design: Design, layer: HlsLayer) -> bool:
    """hls4ml reorders the weights instead, and takes for granted that the channels were being put first."""
    if layer.kind != "Dense" or layer.inputs[0].kind != "Reshape" or design.is_streamed:
        return False
    transpose = layer.inputs[0].inputs[0]
    order: tuple[int, ...] = transpose.node.get("perm", ()) if transpose.function == "Transpose" else ()
    if len(order) not in (3, 4) or len(design.readers(layer.inputs[0])) > 1:
        return False
    unknown_unless(order in ((0, 2, 1), (0, 3, 1, 2)) and design.uses(transpose) == 1, "hls4ml misplaces its weights")
    transpose.function = layer.function = "reordered"
    return True


def _affine_into_affine(design: Design, layer: HlsLayer) -> bool:
    """The later one stays. It is worked out from the constants as they were before any quantiser."""
    if layer.kind not in AFFINE or layer.inputs[0].kind not in AFFINE or not _is_open(design, layer.inputs[0]):
        return False
    before = layer.inputs[0]
    s0, b0, s1, b1 = (one.constants[name] for one in (before, layer) for name in ("scale", "bias"))
    if s0.quantiser and s1.quantiser and not (s0.is_all(1) or s1.is_all(1)):
        return False
    if b0.quantiser and b1.quantiser and not (b0.is_all(0) or b1.is_all(0)):
        return False
    _unknown_if_output(design, before)
    unknown_unless(
        not (b0.is_all(1) and b1.quantiser) and not (b1.is_all(1) and b0.quantiser), "hls4ml quantises its bias anew"
    )
    unknown_unless(
        not any(constant.is_clipped for constant in (s0, b0, s1, b1)), "hls4ml drops the quantiser of a constant"
    )
    scale = Constant(s0.data * s1.data, s1.quantiser if s0.is_all(1) else s0.quantiser if s1.is_all(1) else None)
    if layer.kind == "BatchNormalization":
        _unknown_unless_channels(before, layer.axis)
    layer.is_widened = layer.is_widened or before.is_by_element
    layer.constants = {"scale": scale, "bias": Constant(s1.data * b0.data + b1.data)}
    design.remove(before)
    return True


def _affine_into_sum(design: Design, layer: HlsLayer) -> bool:
    if layer.kind not in AFFINE or layer.inputs[0].kind not in SUMS or not _is_open(design, layer.inputs[0]):
        return False
    total = layer.inputs[0]
    weights, b0, s1, b1 = (
        *(total.constants[name] for name in ("weight", "bias")),
        layer.constants["scale"],
        layer.constants["bias"],
    )
    if weights.quantiser and weights.quantiser.is_binary:
        return False
    if design.config.provisional and _fuses_badly(total, layer):
        return False  # and so its result is given a type
    if total.kind.startswith("Depthwise"):  # whose quantiser hls4ml overlooks here
        weights = Constant(weights.quantised)
    if not (_combine(weights, s1, 1) and _combine(b0, b1, 0)):
        return False
    _unknown_if_output(design, total)
    unknown_unless(not b0.quantiser or s1.is_all(1), "hls4ml quantises its bias anew")
    _unknown_unless_channels(layer, total.axis)
    factors = compressed(s1.quantised).reshape(-1, *(1,) * (weights.data.ndim - 1) * (total.kind != "Dense"))
    total.constants = {
        "weight": Constant(factors * weights.quantised, s1.quantiser or weights.quantiser),
        "bias": Constant(compressed(s1.quantised * b0.quantised + b1.quantised), b1.quantiser or b0.quantiser),
    }
    design.absorb(layer)
    return True


def _fuses_badly(total: HlsLayer, affine: HlsLayer) -> bool:
    """hls4ml may fail on the constants' shape, or would round quantised weights anew."""
    is_requantised = total.kind.startswith("Depthwise") and total.constants["weight"].quantiser is not None
    return total.kind != "Dense" and (affine.is_by_element or is_requantised)


def _combine(a: Constant, b: Constant, neutral: int) -> bool:
    """Whether a quantiser of one can stay that of both."""
    plain = [constant for constant in (a, b) if constant.quantiser is None]
    return len(plain) == 2 or any(constant.is_all(neutral) for constant in plain)


def _quantiser_into_result(design: Design, layer: HlsLayer) -> bool:
    before = layer.inputs[0] if layer.function == "linear" else None
    if before is None or before.kind not in (*SUMS, *AFFINE, *ACTIVATIONS) or before.result is not None:
        return False
    _unknown_if_output(design, before)
    before.quantiser = layer.quantiser
    design.absorb(layer)
    return True


def _drop_identity(design: Design, layer: HlsLayer) -> bool:
    if layer.kind not in AFFINE or not (layer.constants["scale"].is_all(1) and layer.constants["bias"].is_all(0)):
        return False
    return _drop(design, layer)


def _skip_softmax(design: Design, layer: HlsLayer) -> bool:
    return layer.kind == "Softmax" and layer.settings.option("skip") in ("true", "1") and _drop(design, layer)


def _drop(design: Design, layer: HlsLayer) -> bool:
    unknown_unless(layer.quantiser is None, "hls4ml removes it, and the next quantiser with it")
    design.remove(layer)
    return True


def _affine_into_sign(design: Design, layer: HlsLayer) -> bool:
    """The two become a comparison with thresholds."""
    if layer.function != "sign" or layer.inputs[0].kind not in AFFINE:
        return False
    before = layer.inputs[0]
    _unknown_if_output(design, before)
    _drop(design, before)
    layer.function, layer.constants, layer.axis = "threshold", before.constants, before.axis
    layer.is_widened = before.is_by_element
    layer.settings = replace(layer.settings, name=f"bnbt_{before.name}")
    return True
