"""Which operators on quantised tensors XNNPACK's delegate takes. It may take one that XNNPACK then refuses."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tflite import ActivationFunctionType as Fused
from tflite import Padding

from prover.formats.tflite import File, FileTensor
from prover.runtimes.faults import STOPS, Doubt, refuted_unless
from prover.runtimes.tflite.call import INDICES, Call, Operand
from prover.runtimes.tflite.kernels.linear import WeightedLayer
from prover.runtimes.xnnpack.values import are_normal
from prover_encodings.shapes import describe

BYTES = "int8", "uint8"
MOST_AXES = 6
ON_VARIABLES = "ASSIGN_VARIABLE", "READ_VARIABLE"


def is_delegated(call: Call) -> bool:
    """An operator on floats alone has the same bounds either way, so it does not count."""
    if call.name not in _RULES or not call.outputs:
        return False
    counts, rule = _RULES[call.name]
    is_whole = len(call.inputs) in counts and None not in call.inputs[: min(counts)]
    is_clamp = call.options.get("FusedActivationFunction", 0) in range(Fused.RELU6 + 1) or call.name == "CONCATENATION"
    return is_whole and is_clamp and (call.name == "SPLIT" or len(call.outputs) == 1) and bool(rule(_as_stored(call)))


def _as_stored(call: Call) -> Call:
    """The delegate chooses before any kernel has worked out a shape."""
    if all(x.shape == x.file_shape for x in call.given):
        return call
    return replace(call, inputs=[x and replace(x, shape=x.file_shape) for x in call.inputs])


def check_stored_shapes(call: Call) -> None:
    """XNNPACK works out shapes again, but the delegate has built a few operators from the stored ones by then."""
    for x in call.given:
        if x.shape != x.file_shape and _misleads(call, x) and (call.data_type == "float32" or is_delegated(call)):
            stored, true = describe(x.file_shape), describe(x.shape)
            raise Doubt(f"XNNPACK may go by the shape {stored} that the file stores for {x.name!r}, which is {true}")


def _misleads(call: Call, x: Operand) -> bool:
    stored = x.file_shape
    match call.name:
        case "CONV_2D":  # its count of groups; with none it is declined
            return len(stored) == 4 and stored[3:] != x.shape[3:] and stored[3:] >= call[1].shape[3:]
        case "TRANSPOSE_CONV":  # its padding
            return len(stored) == 4 and stored[1:3] != x.shape[1:3]
        case "BATCH_MATMUL":  # the axes that it swaps
            return 2 <= len(stored) != len(x.shape)
        case "FULLY_CONNECTED":  # the rows that it quantises
            return not stored and _is_dynamic(x, call[1], call.output)
    return False


def check_variables(file: File) -> None:
    """In each subgraph, XNNPACK copies a variable to and from tensors that must all be like the first."""
    firsts: dict[int, FileTensor] = {}
    for operator in file.operators:
        values = (*operator.inputs[1:], *operator.outputs) if operator.name in ON_VARIABLES else ()
        for x in (file.tensors[index] for index in values[:1] if index >= 0):
            if _are_bytes(x) and (x.shape or operator.name == "ASSIGN_VARIABLE"):
                first = firsts.setdefault(operator.inputs[0], x)
                rule = f"XNNPACK needs tensors {first.name!r} and {x.name!r} to have one scale and zero point"
                refuted_unless(
                    "scale", (first.dtype, first.shape) != (x.dtype, x.shape) or _are_alike(first, x), rule, STOPS
                )


def _is_static(*tensors: Operand) -> bool:
    return all(x.data is not None and x.data.size and not x.computed for x in tensors)


def _are_bytes(*tensors: FileTensor) -> bool:
    return all(x.dtype in BYTES and len(x.scales) == len(x.zero_points) == 1 and x.quantised_axis == 0 for x in tensors)


def _has_axes(x: Operand, least: int = 0, most: int = MOST_AXES) -> bool:
    return least <= len(x.shape) <= most and 0 not in x.shape


def _are_lists(*tensors: Operand, types: tuple[str, ...] = ("int32",)) -> bool:
    return _is_static(*tensors) and all(x.dtype in types and len(x.shape) == 1 for x in tensors)


def check_inspection(call: Call) -> None:
    """Of two operators, the delegate reports a tensor's bad scale or zero point to a log that it does not have."""
    inspected: list[Operand] = []
    if call.name == "QUANTIZE" and len(call.given) == len(call.outputs) == 1 and _has_axes(_as_stored(call)[0]):
        ends = call[0], call.output
        inspected += ends if all(x.dtype == "float32" or _are_bytes(x) for x in ends) else ()
    if call.name == "BATCH_MATMUL" and (call[0].dtype == "float32" or _are_bytes(call[0])):
        inspected.append(call[0])
    for x in inspected:
        rule = f"tensor {x.name!r} must have a positive, normal scale, and a zero point that fits its type"
        refuted_unless("scale", x.dtype == "float32" or _is_valid(x), rule, STOPS)


def _is_valid(x: Operand) -> bool:
    """Whether XNNPACK could take its scales and zero points."""
    lo, hi = x.limit if len(x.scales) == 1 and x.dtype in BYTES else (0, 0)
    return bool(len(x.scales) and len(x.zero_points) and are_normal(x.scales) and lo <= x.zero_points[0] <= hi)


def _ratio(x: Operand, y: Operand) -> np.float32:
    return x.scales[0] / y.scales[0]


def _suits_filter(weights: Operand, axis: int) -> bool:
    if weights.dtype == "int8":
        return _is_valid(weights) and (len(weights.scales) == 1 or weights.quantised_axis == axis)
    return _are_bytes(weights) and _is_valid(weights)


def _suits_bias(bias: Operand) -> bool:
    if bias.dtype != "int32":
        return bias.dtype in ("float16", "float32") and _is_static(bias)
    is_valid = _is_valid(bias) or (len(bias.scales) > 1 and are_normal(bias.scales))
    return is_valid and bias.quantised_axis == 0 and _is_static(bias)


def _is_dynamic(x: Operand, weights: Operand, y: Operand) -> bool:
    return x.dtype == y.dtype == "float32" and weights.dtype == "int8"


def _convolution(call: Call) -> bool:
    layer = WeightedLayer(call)
    x, weights, bias, y = layer.x, layer.weights, layer.bias, call.output
    if not (all(_has_axes(each, 4, 4) for each in (x, weights, y)) and _is_static(weights)):
        return False
    if not _suits_filter(weights, layer.axis) or (bias and not (_suits_bias(bias) and _has_axes(bias, 1, 1))):
        return False
    if call.name == "CONV_2D" and x.shape[3] < weights.shape[3]:
        return False
    if call.name == "TRANSPOSE_CONV":
        return (_are_bytes(x, y) or _is_dynamic(x, weights, y)) and _suits_transposed(call)
    if _are_bytes(x, y) and x.dtype == y.dtype == weights.dtype:
        multiplier = call.options.get("DepthMultiplier", 1)
        return multiplier > 0 and layer.channels % multiplier == 0
    return call.name == "CONV_2D" and _is_dynamic(x, weights, y)


def _suits_transposed(call: Call) -> bool:
    if not (_are_lists(call[0]) and call[0].shape == (4,)):
        return False
    (_, *result, channels), (outputs, *kernel, depth), image = call[0].integers(), call[1].shape, call[2].shape[1:3]
    strides = call.option("StrideH"), call.option("StrideW")
    if (channels, depth) != (outputs, call[2].shape[3]) or min(strides) < 1:
        return False
    axes = zip(image, result, kernel, strides, strict=True)
    if call.option("Padding") == Padding.VALID:
        return all(taps <= new for _, new, taps, _ in axes)
    return all(old == -(-new // stride) and stride <= taps for old, new, taps, stride in axes)


def _dense(call: Call) -> bool:
    x, weights, bias, y = call[0], call[1], call.optional(2), call.output
    if call.version == 8 or call.option("WeightsFormat") or not (_has_axes(weights, 2, 2) and _is_static(weights)):
        return False
    if bias and not (_suits_bias(bias) or bias.dtype == "float32"):
        return False
    if bias and bias.dtype != "float32" and math.prod(bias.shape) != weights.shape[0]:
        return False
    if x.dtype != y.dtype or not (x.dtype == "float32" or _are_bytes(x, y)):
        return False
    if x.dtype == "uint8":
        return weights.dtype == "uint8" and _are_bytes(weights)
    if weights.dtype not in ("int4", "int8") or (weights.dtype == "int4" and weights.shape[1] % 2):
        return False
    if weights.blocks:
        return weights.blocks.size % 32 == 0
    if len(weights.scales) > 1:
        return weights.quantised_axis == 0
    return x.dtype == "float32" or weights.dtype == "int4" or not weights.zero_points.any()


def _batch_matmul(call: Call) -> bool:
    a, b, y = call[0], call[1], call.output
    axis = len(b.shape) - (2 if call.option("AdjY") else 1)
    if min(len(a.shape), len(b.shape)) < 2 or not _suits_filter(b, axis):
        return False
    if _is_dynamic(a, b, y):
        return True
    is_symmetric = b.dtype == "uint8" or not b.zero_points.any()
    return _are_bytes(a, y) and _is_valid(a) and a.dtype == b.dtype and len(b.scales) == 1 and is_symmetric


def _binary(call: Call) -> bool:
    a, b, y = call[0], call[1], call.output
    if not (_are_bytes(a, b, y) and a.dtype == b.dtype == y.dtype and _has_axes(a) and _has_axes(b)):
        return False
    if call.name == "MUL":
        least, ratios = 2**-16, [a.scales[0] * b.scales[0] / y.scales[0]]
    else:
        least, ratios = 2**-10, [_ratio(a, y), _ratio(b, y)]
    return not any(ratio < least or ratio >= 256 for ratio in ratios)


def _curve(call: Call) -> bool:
    x, y = call[0], call.output
    return _are_bytes(x, y) and _has_axes(x) and (call.name != "ELU" or x.dtype == y.dtype == "int8")


def _leaky_relu(call: Call) -> bool:
    x, y, slope = call[0], call.output, np.float32(call.option("Alpha"))
    if not (_curve(call) and are_normal(abs(slope))):
        return False
    if not are_normal([x.scales[0], y.scales[0]]):
        return True
    above, below = _ratio(x, y), _ratio(x, y) * slope
    return bool(2**-8 <= above <= 128 and -32767 / 256 <= below <= 128 and abs(below) >= 2**-8)


def _quantise(call: Call) -> bool:
    x, y = call[0], call.output
    if not (_are_bytes(y) and _has_axes(x)):
        return False
    is_alike = _are_bytes(x) and x.dtype == y.dtype and _is_valid(x) and _is_valid(y)
    return x.dtype == "float32" or (is_alike and 2**-8 <= float(_ratio(x, y)) <= 128)


def _dequantise(call: Call) -> bool:
    return _are_bytes(call[0]) and _has_axes(call[0]) and call.output.dtype == "float32"


def _max_pool(call: Call) -> bool:
    window = [(call.option(f"Stride{axis[0]}"), call.option(f"Filter{axis}")) for axis in ("Height", "Width")]
    return _are_bytes(call[0], call.output) and all(0 < stride <= taps for stride, taps in window)


def _reduction(call: Call) -> bool:
    x, axes = call[0], call[1]
    is_list = axes.dtype == "int32" and _is_static(axes) and len(axes.shape) <= 1 and math.prod(axes.shape) <= MOST_AXES
    return _are_bytes(x, call.output) and is_list and bool(x.shape or axes.integers() != [0])


def _are_alike(x: FileTensor, y: FileTensor) -> bool:
    return (x.scales[0], x.zero_points[0]) == (y.scales[0], y.zero_points[0])


def _concatenation(call: Call) -> bool:
    parts, y = call.given, call.output
    has_axis = all(call.option("Axis") < len(x.shape) for x in parts)
    return has_axis and _are_bytes(*parts, y) and (y.dtype == "int8" or all(_are_alike(x, y) for x in parts))


def _pad(call: Call) -> bool:
    x, widths = call[0], call[1]
    is_table = widths.dtype == "int32" and _is_static(widths) and widths.shape == (len(x.shape), 2)
    return _are_bytes(x, call.output) and _has_axes(x, 1) and is_table and min(widths.integers()) >= 0


def _reshape(call: Call) -> bool:
    x, y, given = call[0], call.output, call.optional(1)
    if given and not (given.dtype == "int32" and _is_static(given) and math.prod(given.shape[:-1]) == 1):
        return False
    shape = given.integers() if given else call.listed("NewShape")
    return _are_bytes(x, y) and _has_axes(x) and _has_axes(y) and _are_alike(x, y) and shape not in ([-1], [0])


def _resize(call: Call) -> bool:
    x, y = call[0], call.output
    return _are_bytes(x, y) and _has_axes(x, 4, 4) and _has_axes(y, 4, 4) and _are_lists(call[1])


def _slice(call: Call) -> bool:
    is_constant = _are_bytes(call[0], call.output) and _are_lists(call[1], call[2], types=INDICES)
    return is_constant and all(size > 0 or size == -1 for size in call[2].integers())


def _strided_slice(call: Call) -> bool:
    x, *lists = call.given
    if any(call.option(f"{mask}Mask") for mask in ("Ellipsis", "NewAxis", "ShrinkAxis")) or not _are_lists(*lists):
        return False
    is_whole = all(each.shape == (len(x.shape),) for each in lists)
    return _are_bytes(x, call.output) and is_whole and set(lists[2].integers()) == {1}


def _split(call: Call) -> bool:
    is_even = 2 <= len(call.outputs) == call.option("NumSplits") <= 4
    return is_even and call[0].dtype == "int32" and _is_static(call[0]) and _are_bytes(call[1], *call.outputs)


def _transpose(call: Call) -> bool:
    return _are_bytes(call[0], call.output) and _has_axes(call[0], 1) and _is_static(call[1])


def _regrouping(call: Call) -> bool:
    block, image = call.option("BlockSize"), call[0].shape[1:3] if call.name == "SPACE_TO_DEPTH" else ()
    return _are_bytes(call[0], call.output) and block > 1 and not any(length % block for length in image)


_RULES: dict[str, tuple[tuple[int, ...], Callable[[Call], object]]] = {
    **dict.fromkeys(("ADD", "MUL", "SUB"), ((2,), _binary)),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), ((3,), _convolution)),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), ((1,), _regrouping)),
    **dict.fromkeys(("ELU", "LOGISTIC", "TANH"), ((1,), _curve)),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), ((2,), _reduction)),
    "BATCH_MATMUL": ((2,), _batch_matmul),
    "CONCATENATION": ((2, 3, 4, 5), _concatenation),
    "DEQUANTIZE": ((1,), _dequantise),
    "FULLY_CONNECTED": ((2, 3), _dense),
    "LEAKY_RELU": ((1,), _leaky_relu),
    "MAX_POOL_2D": ((1,), _max_pool),
    "PAD": ((2,), _pad),
    "QUANTIZE": ((1,), _quantise),
    "RESHAPE": ((1, 2), _reshape),
    "RESIZE_BILINEAR": ((2,), _resize),
    "SLICE": ((3,), _slice),
    "SPLIT": ((2,), _split),
    "STRIDED_SLICE": ((4,), _strided_slice),
    "TRANSPOSE": ((2,), _transpose),
    "TRANSPOSE_CONV": ((3, 4), _convolution),
}
"""By operator: how many inputs it may have, and what else the delegate asks."""
