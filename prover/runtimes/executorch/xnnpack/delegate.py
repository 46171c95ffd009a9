"""The nodes of ExecuTorch's XNNPACK delegate. Images are NHWC, and each node's last argument is its flags."""

from collections.abc import Callable
from functools import partial

import numpy as np

from prover.errors import bad_input_unless
from prover.formats.aten import Value
from prover.formats.reading.call import unknown_unless
from prover.runtimes.executorch import floats, moves
from prover.runtimes.executorch.call import CHANNELS_FIRST, Call, Held, Kernel, Result
from prover.runtimes.executorch.layers import TorchLayer, reordered
from prover.runtimes.executorch.xnnpack import layers
from prover.runtimes.executorch.xnnpack.layers import XNNPACK, is_dynamic, refusing, value
from prover.runtimes.xnnpack.values import check_alike
from prover_encodings.operators.floating import Arithmetic
from prover_encodings.operators.pooling import MaxPool
from prover_encodings.window import Slide

_TRANSPOSE_WEIGHTS, _KEEP_DIMS = 0x1, 0x40


def _is_float(call: Call) -> bool:
    return all(x.quantisation is None for x in (*call.step.operands, call.y))


def _check_flags(flags: int, known: int = 0) -> None:
    unknown_unless(not flags & ~known, f"it has the flags {flags:#x}")


def _summed(layer: TorchLayer) -> Held:
    call, x = layer.call, layer.x
    if _is_float(call):
        return moves.clamped(call, floats.layer(layer), call.step.ends)
    if x.quantisation and is_dynamic(x):
        unknown_unless(
            x.quantisation.row_axes == 1 + len(layer.window), "its dynamic scales are not by row or by image"
        )
        return layers.dynamic_sum(layer)
    return layers.weighted_sum(layer, call.constant(layer.bias, "int32") if layer.bias else None)


def _fully_connected(call: Call, x: Value, weights: Value, bias: Value | None, flags: int) -> Held:
    _check_flags(flags, _TRANSPOSE_WEIGHTS)
    return _summed(TorchLayer(call, x, reordered(call, weights, (1, 0) if flags else (0, 1)), bias))


def _window(numbers: tuple[int, ...], extra: tuple[int, ...] | None = None) -> tuple[Slide, ...]:
    """From the paddings, clockwise from the top; and then the kernel, the stride and the dilation, each down and along.

    A transposed window has `extra` outputs.
    """
    top, right, bottom, left, *rest = numbers[:10]
    more, is_transposed = extra or (0, 0), extra is not None
    down, along = (rest[0::2], top, bottom - more[0]), (rest[1::2], left, right - more[1])
    return tuple(
        Slide(taps, step, gap, before, after, is_transposed) for (taps, step, gap), before, after in (down, along)
    )


def _convolution(call: Call, *arguments: int | Value | None) -> Held:
    *_, x, weights, bias = arguments[:-1]
    numbers = tuple(each for each in arguments if isinstance(each, int))
    bad_input_unless(isinstance(x, Value) and isinstance(weights, Value), "it lacks an operand")
    assert isinstance(x, Value) and isinstance(weights, Value) and not isinstance(bias, int)
    _check_flags(numbers[-1])
    slides = _window(numbers, numbers[13:15] if call.step.op.endswith("Transpose2d") else None)
    weights = reordered(call, weights, (3, 1, 2, 0) if "Depthwise" in call.step.op else (0, 1, 2, 3))
    layer, (inputs, outputs, groups) = TorchLayer(call, x, weights, bias, slides, CHANNELS_FIRST), numbers[10:13]
    bad_input_unless(
        (layer.inputs, layer.channels, layer.groups) == (inputs * groups, outputs * groups, groups),
        "its groups do not suit it",
    )
    return _summed(layer)


def _binary(kind: Arithmetic, call: Call, a: Value, b: Value, flags: int) -> Held:
    _check_flags(flags)
    if _is_float(call):
        return moves.clamped(call, floats.arithmetic(kind, call, a, b), call.step.ends)
    unknown_unless(kind != "divide", "it divides integers")
    return layers.multiply(call, a, b) if kind == "multiply" else layers.add(call, a, b, kind == "subtract")


def _convert(call: Call, x: Value, flags: int) -> Result:
    y = call.y
    if x.dtype == "float32" and is_dynamic(y):
        return call.result(x)  # the layer that reads it quantises it
    if x.dtype == "float32":
        return call.elementwise(XNNPACK.quantise(value(y)), x)
    if y.dtype == "float32":
        return call.elementwise(XNNPACK.dequantise(value(x)), x)
    stored, wanted = value(x), value(y)
    unknown_unless(2**-8 <= stored.scale / wanted.scale <= 2**7, "its scales are further apart than XNNPACK asserts")
    return call.elementwise(XNNPACK.requantise(stored, wanted), x)


def _clamp(call: Call, x: Value, flags: int) -> Held:
    if _is_float(call):
        return moves.clamped(call, Held(call.read(x, call.view(x)), call.view(x)), call.step.ends)
    return layers.clamp(call, x)


def _handed_on(call: Call) -> None:
    for x in () if _is_float(call) else call.step.operands:
        check_alike(value(x), value(call.y))


def _transpose(call: Call, order: list[int], x: Value, flags: int) -> Result:
    _handed_on(call)
    return moves.permute(call, x, order)


def _reshape(call: Call, shape: list[int], x: Value, flags: int) -> Result:
    _handed_on(call)
    return moves.reshape(call, x)


def _copy(call: Call, x: Value, flags: int) -> Result:
    _handed_on(call)
    return moves.same(call, x)


def _slice(call: Call, starts: list[int], lengths: list[int], x: Value, flags: int) -> Held:
    _handed_on(call)
    bad_input_unless(len(starts) == len(lengths) == x.rank, "it needs a start and a length for each axis")
    return moves.sliced(call, x, [(start, start + length, 1) for start, length in zip(starts, lengths, strict=True)])


def _concatenate(call: Call, axis: int, *rest: int | Value | None) -> Held:
    _handed_on(call)
    return moves.concatenate(call, call.step.operands, axis)


def _pad(call: Call, before: list[int], after: list[int], fill: float, x: Value, flags: int) -> Held:
    _handed_on(call)
    stored = fill if _is_float(call) else value(x).clamp((fill, fill))[0]
    return moves.padded(call, x, list(zip(before, after, strict=False)), stored)


def _pool(call: Call, *arguments: int | Value | None) -> Held:
    numbers = tuple(each for each in arguments if isinstance(each, int))
    bad_input_unless(call.step.operands, "it lacks an operand")
    _check_flags(numbers[-1], _KEEP_DIMS)
    x, ends = call.step.operands[0], call.step.ends
    if "Avg" in call.step.op:
        return moves.clamped(call, floats.averaged(call, x, _window((*numbers[:8], 1, 1)), (), CHANNELS_FIRST), ends)
    _handed_on(call)
    y = Held(call.emit(MaxPool(_window(numbers)), call.read(x, CHANNELS_FIRST)), CHANNELS_FIRST)
    return moves.clamped(call, y, ends if _is_float(call) or np.isinf(ends).all() else value(call.y).clamp(ends))


def _global_average(call: Call, x: Value, flags: int) -> Held:
    _check_flags(flags, _KEEP_DIMS)
    if _is_float(call):
        return moves.clamped(call, floats.reduce("mean", call, x, [-3, -2]), call.step.ends)
    return layers.mean(call, x, CHANNELS_FIRST)


def _function(kind: str, call: Call, x: Value, flags: int) -> Held:
    return floats.function(kind, call, x)


def _leaky_relu(call: Call, slope: float, x: Value, flags: int) -> Held:
    return floats.function("leaky_relu", call, x, slope)


def _elu(call: Call, alpha: float, x: Value, flags: int) -> Held:
    unknown_unless(alpha == 1, "its alpha is not 1")
    if _is_float(call):
        return floats.function("elu", call, x)
    return call.elementwise(XNNPACK.table("elu", value(x), value(call.y)), x)


def _softmax(call: Call, x: Value, flags: int) -> Held:
    return floats.softmax("softmax", call, x, -1)


def _in_floats(kernel: Callable[[Call, Value, Value], Held], call: Call, a: Value, b: Value, flags: int) -> Held:
    _check_flags(flags)
    unknown_unless(_is_float(call), "it works on integers")
    return kernel(call, a, b)


_FUNCTIONS = {name: name.lower() for name in ("Abs", "Cos", "Exp", "Floor", "Gelu", "Log", "Sigmoid", "Sin", "Square")}
_FUNCTIONS |= {"Ceiling": "ceil", "Hardswish": "hard_swish", "Negate": "negative", "Tanh": "tanh"}
_FUNCTIONS |= {"ReciprocalSquareRoot": "rsqrt", "SquareRoot": "sqrt"}

_NODES: dict[str, Kernel] = {
    **{name: partial(_function, kind) for name, kind in _FUNCTIONS.items()},
    **dict.fromkeys(("AvgPooling2d", "MaxPooling2d"), _pool),
    **dict.fromkeys(("Conv2d", "ConvTranspose2d", "DepthwiseConv2d"), _convolution),
    **dict.fromkeys(("Maximum", "Minimum"), partial(_in_floats, moves.extreme)),
    "Add": partial(_binary, "add"),
    "BatchMatrixMultiply": partial(_in_floats, floats.matmul),
    "Clamp": _clamp,
    "Concatenate": _concatenate,
    "Convert": _convert,
    "Copy": _copy,
    "Div": partial(_binary, "divide"),
    "ELU": _elu,
    "FullyConnected": _fully_connected,
    "GlobalAvgPooling2d": _global_average,
    "LeakyReLU": _leaky_relu,
    "Multiply": partial(_binary, "multiply"),
    "Softmax": _softmax,
    "StaticConstantPad": _pad,
    "StaticReshape": _reshape,
    "StaticSlice": _slice,
    "StaticTranspose": _transpose,
    "Subtract": partial(_binary, "subtract"),
}
KERNELS: dict[str, Kernel] = {f"xnnpack::{name}": refusing(kernel) for name, kernel in _NODES.items()}
