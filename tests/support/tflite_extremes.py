"""One-operator models whose scales, zero points, biases and options are pushed to extremes."""

import numpy as np

from tests.support.tflite_cases import CASES, Draw
from tests.support.tflite_files import constant

_BIAS_PLACES = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}


def _quantised(op):
    return [t for t in (*op.inputs, *op.outputs) if t and t.scale is not None and t is not _bias(op)]


def _bias(op):
    place = _BIAS_PLACES.get(op.name, len(op.inputs))
    return op.inputs[place] if place < len(op.inputs) else None


def _factor(d):
    exponent = d.random.uniform(-1, 1) * d.pick(8, 20, 40, 40, 130)
    return 2.0 ** d.pick(exponent, round(exponent))


def _rescale(tensor, factor):
    with np.errstate(over="ignore", invalid="ignore"):
        tensor.scale = np.minimum(np.ravel(tensor.scale).astype(float) * factor, 3e38).astype(np.float32)


def one_scale(d, op):
    tensor = d.pick(*_quantised(op))
    _rescale(tensor, d.pick(*[_factor(d)] * 12, 0, 1.0001))


def all_scales(d, op):
    factor = _factor(d)
    for tensor in _quantised(op):
        _rescale(tensor, factor)


def powers_of_two(d, op):
    for tensor in _quantised(op):
        tensor.scale = np.full(np.size(tensor.scale), 2.0 ** d.number(-28, 6))


def _zero_point(d, tensor):
    info = np.iinfo(tensor.dtype.replace("int4", "int8"))
    inside = info.min, info.max, 0, 1, d.number(info.min, info.max)
    return d.pick(*inside, *inside, info.min - 1, info.max + 1, d.number(-70000, 70000), (1 << 31) - 1)


def one_zero_point(d, op):
    tensor = d.pick(*_quantised(op))
    tensor.zero = _zero_point(d, tensor)


def all_zero_points(d, op):
    zero = _zero_point(d, _quantised(op)[0])
    for tensor in _quantised(op):
        tensor.zero = zero


def no_quantisation(d, op):
    d.pick(*_quantised(op)).scale = None


def other_axis(d, op):
    tensor = d.pick(*_quantised(op), _bias(op) or op.outputs[0])
    tensor.axis = d.number(0, 3)
    if tensor.scale is not None and tensor.axis < len(tensor.shape) and d.flag():
        tensor.scale = np.resize(tensor.scale, tensor.shape[tensor.axis])


def odd_bias(d, op):
    if old := _bias(op):
        dtype = d.pick(old.dtype, old.dtype, old.dtype, "int16", "int32", "int64")
        most = min(np.iinfo(dtype).max, d.pick(1 << 62, 1 << 47, 1 << 40, 1 << 31))
        values = [d.pick(1, -1) * (most - d.pick(0, d.number(0, most >> d.number(0, 14)))) for _ in old.data]
        op.inputs[_BIAS_PLACES[op.name]] = constant(values, dtype, old.scale, d.pick(*[0] * 9, 1))


def narrow_weights(d, op):
    if op.name in _BIAS_PLACES and (weights := op.inputs[1]).dtype == "int8":
        op.inputs[1] = constant(weights.data >> 4, "int4", weights.scale, weights.zero, weights.axis)


def other_type(d, op):
    tensor = d.pick(*_quantised(op))
    tensor.dtype = d.pick("int8", "uint8", "int16")
    tensor.data = None if tensor.data is None else tensor.data.astype(tensor.dtype)


def more_axes(d, op):
    """For operators that have no operand or option about axes."""
    about_axes = {"axis", "padding", "newShape", "squeezeDims", "blockSize", "keepNumDims"} & set(op.options)
    if all(t and t.scale is not None for t in op.inputs) and not about_axes:
        rank = d.number(5, 9)
        for tensor in (*op.inputs, *op.outputs):
            tensor.shape = (1,) * (rank - len(tensor.shape)) + tuple(tensor.shape)


def odd_option(d, op):
    choices = {
        "alpha": [_factor(d), -_factor(d)],
        "beta": [_factor(d), _factor(d), 0, -1],
        "fusedActivationFunction": range(6),
        "quantizedBiasType": [0, 2, 4],
        "depthMultiplier": [0, 1, 2],
        "alignCorners": [True],
        "halfPixelCenters": [True],
    }
    if names := [name for name in op.options if name in choices]:
        name = d.pick(*names)
        op.options[name] = d.pick(*choices[name])


_TWISTS = (
    *[one_scale] * 4,
    *[all_scales, one_zero_point, odd_bias, odd_option] * 2,
    powers_of_two,
    all_zero_points,
    no_quantisation,
    other_axis,
    narrow_weights,
    other_type,
    more_axes,
)


def _match_bias_scale(op):
    """As a converter would, since some kernels refuse any other."""
    if (bias := _bias(op)) and bias.scale is not None:
        x, weights = op.inputs[2 * (op.name == "TRANSPOSE_CONV")], op.inputs[1]
        if x.scale is not None and weights.scale is not None and np.size(weights.scale) in (1, bias.data.size):
            bias.scale = np.ravel(weights.scale)
            _rescale(bias, float(np.ravel(x.scale)[0]))


def extreme_model(name, runtime, seed):
    """An operator on any type for which the runtime has a kernel, twisted once or a few times."""
    generator, types = CASES[name]
    d = Draw(name, types[runtime][seed % len(types[runtime])], runtime, seed)
    (op,) = generator(d)
    for _ in range(d.pick(1, 1, 2, 3)):
        if _quantised(op):
            d.pick(*_TWISTS)(d, op)
    if d.pick(*[True] * 7, False):
        _match_bias_scale(op)
    return op
