"""ExecuTorch's `cortex_m` operators, which have their multipliers and shifts in the file, and call CMSIS-NN.

They take memory as it lies. Those that end in `_nhwc` have its shapes too.
"""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial

import numpy as np

from prover.errors import bad_input_unless
from prover.formats.aten import Step, Value
from prover.formats.reading.call import unknown_unless
from prover.runtimes.executorch import moves, quantising
from prover.runtimes.executorch.call import CHANNELS_FIRST, CHANNELS_LAST, Call, Held, Kernel, Result, View, plain
from prover.runtimes.executorch.cmsis_nn import layers
from prover.runtimes.executorch.cmsis_nn.layers import scaling, unknown_unless_int8_zeros
from prover.runtimes.executorch.layers import TorchLayer, reordered, window
from prover.runtimes.faults import STOPS, refuted_outside, refuted_unless
from prover_encodings.algebra import Interval, contains, signed
from prover_encodings.operators.linear import MatMul
from prover_encodings.operators.pointwise import Table
from prover_encodings.operators.pooling import MaxPool
from prover_encodings.operators.rescaled import RescaledAdd, RescaledMultiply

_INT8 = signed(8)


class Build(StrEnum):
    """Those of the runtime that a file suits, as an assumption."""

    HELIUM = (
        "the runtime is built with Helium (MVE), as the file is lowered for; "
        "plain C and DSP builds ignore a linear layer's kernel_sum, and miscompute it without complaint"
    )
    PLAIN = "the runtime is built in plain C or with DSP, as the file is lowered for; a build with Helium (MVE) fails"
    EITHER = (
        "the runtime is built for the CPU that the file is lowered for; "
        "no linear layer tells which that is, so the limits of plain C, DSP and Helium (MVE) are all claimed"
    )


def build_of(steps: Sequence[Step]) -> Build:
    """For Helium, a linear layer's bias is folded into its `kernel_sum`."""
    linear = [step.args[2:4] for step in steps if step.op == "cortex_m::quantized_linear" and len(step.args) > 3]
    if any(kernel_sum and not bias for bias, kernel_sum in linear):
        return Build.HELIUM
    return Build.PLAIN if any(not kernel_sum for _, kernel_sum in linear) else Build.EITHER


def _int8(call: Call, *tensors: Value) -> None:
    refuted_unless("type", all(x.dtype == "int8" for x in (*tensors, call.y)), "its tensors must be int8", STOPS)


def _clamp(lo: int, hi: int) -> Interval:
    unknown_unless(lo <= hi and contains(_INT8, (lo, hi)), "its clamp is empty, or passes int8")
    return lo, hi


def _unknown_unless_plain_order(*tensors: Value) -> None:
    reason = "its tensors are not contiguous, and its kernel takes them to be"
    unknown_unless(all(x.lies_as(plain(x.rank)) for x in tensors), reason)


def _images(call: Call, x: Value) -> View | None:
    """The view that makes its operand and its result NCHW."""
    _int8(call, x)
    refuted_unless("axes", x.rank == call.y.rank == 4, "its images must have four axes", STOPS)
    if call.step.op.endswith("_nhwc"):
        _unknown_unless_plain_order(x, call.y)
        return CHANNELS_FIRST
    refuted_unless(
        "layout", x.lies_as(CHANNELS_LAST) and call.y.lies_as(CHANNELS_LAST), "its images must be channels-last", STOPS
    )
    return None


def _conv(
    build: Build,
    call: Call,
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    input_offset: int,
    output_offset: int,
    multipliers: Value,
    shifts: Value,
    least: int,
    most: int,
    scratch: object = None,
) -> Held:
    view, is_depthwise = _images(call, x), "depthwise" in call.step.op
    refuted_unless("bias_type", not bias or bias.dtype == "int32", "its bias must be int32", STOPS)
    _unknown_unless_plain_order(weights)
    weights = reordered(call, weights, (3, 1, 2, 0) if is_depthwise else (0, 1, 2, 3))
    layer = TorchLayer(
        call, x, weights, bias, window(call, x, weights.shape[1:3], stride, padding, dilation, view), view
    )
    factors = [call.constant(each, "int32").ravel().tolist() for each in (multipliers, shifts)]
    refuted_unless(
        "scales", {*map(len, factors)} == {layer.channels}, "it must have a multiplier for each channel", STOPS
    )
    if is_depthwise:
        refuted_outside("batch", x.shape[0], (1, 1), "a depthwise convolution must have one image", STOPS)
    requantiser = scaling(factors[0], factors[1], output_offset, _clamp(least, most))
    start = call.constant(bias) if bias else None
    return layers.summed(layer, -input_offset, start, requantiser, is_depthwise, build is not Build.PLAIN)


def _depthwise(build: Build, call: Call, *arguments: object) -> list[Result]:
    """Its seventh argument is the depth multiplier, which its shapes tell too."""
    return call.made_by(partial(_conv, build), (*arguments[:6], *arguments[7:]))


def _linear(
    call: Call,
    x: Value,
    weights: Value,
    bias: Value | None,
    kernel_sum: Value | None,
    input_offset: int,
    filter_offset: int,
    output_offset: int,
    multipliers: list[int],
    shifts: list[int],
    most: int,
    least: int,
) -> Held:
    """A `kernel_sum` is the bias plus the input's offset times the sum of the weights, in int32."""
    _unknown_unless_plain_order(x, weights, call.y)
    unknown_unless(
        not filter_offset and multipliers and shifts, "its weights have a zero point, or it has no multiplier"
    )
    unknown_unless_int8_zeros(-input_offset)
    layer = TorchLayer(call, x, reordered(call, weights, (0, 1)), bias)
    start = call.constant(bias, "int32").ravel() if bias else None
    if kernel_sum:
        bad_input_unless(kernel_sum.size == layer.channels, f"its kernel_sum does not suit {layer.channels} channels")
        share = input_offset * call.constant(layer.weights, "int8").sum(1, np.int64)
        folded = (call.constant(kernel_sum, "int32").ravel() - share).astype(np.int32)
        unknown_unless(
            start is None or np.array_equal(start, folded), "its kernel_sum and its bias disagree, so the builds do"
        )
        start = folded
    requantiser = scaling(multipliers[:1], shifts[:1], output_offset, _clamp(least, most))
    return layers.summed(layer, -input_offset, start, requantiser, is_depthwise=False, with_mve=False)


def _batch_matmul(
    call: Call,
    a: Value,
    a_offset: int,
    b: Value,
    b_offset: int,
    zero: int,
    multiplier: int,
    shift: int,
    scratch: object,
) -> Held:
    _int8(call, a, b)
    _unknown_unless_plain_order(a, b, call.y)
    unknown_unless_int8_zeros(-a_offset, -b_offset, zero)
    refuted_unless(
        "axes", a.rank == b.rank == 3 and a.shape[0] == b.shape[0], "it must have two batches of matrices", STOPS
    )
    requantiser = scaling([multiplier], [shift], zero, _INT8)
    operator = MatMul(swap_weights=True, accumulator=layers.ACCUMULATOR, requantiser=requantiser)
    return Held(
        call.emit(operator, call.read(a), call.read(b), *map(call.stored, (0, -a_offset, -b_offset)), zero=zero)
    )


def _check_pair(call: Call, a: Value, b: Value, *shifts: int) -> None:
    """One operand may have a single value for each channel, which the kernel takes to come last."""
    _int8(call, a, b)
    for shift in shifts:
        refuted_outside("exponent", shift, (-31, 31), "its shifts must lie between -31 and 31", STOPS)
    small, large = sorted((a, b), key=lambda x: x.size)
    by_channel = a.rank == b.rank == 4 and small.size == small.shape[1] == large.shape[1]
    unknown_unless(a.shape == b.shape or by_channel, "it broadcasts, and not by channel")
    order = large.layout if a.shape == b.shape else CHANNELS_LAST
    unknown_unless(
        all(x.rank == len(order) and x.lies_as(order) for x in (a, b, call.y)), "its tensors lie differently in memory"
    )


def _add(
    call: Call,
    a: Value,
    a_zero: int,
    a_multiplier: int,
    a_shift: int,
    b: Value,
    b_zero: int,
    b_multiplier: int,
    b_shift: int,
    zero: int,
    multiplier: int,
    shift: int,
    least: int = _INT8[0],
    most: int = _INT8[1],
) -> Held:
    _check_pair(call, a, b, a_shift, b_shift, shift)
    unknown_unless_int8_zeros(a_zero, b_zero, zero)
    factors = scaling([a_multiplier], [a_shift]), scaling([b_multiplier], [b_shift])
    requantiser = scaling([multiplier], [shift], zero, _clamp(least, most))
    return call.elementwise(
        RescaledAdd((a_zero, b_zero), layers.ADD_SHIFTS["int8"], factors, requantiser), a, b, zero=zero
    )


def _multiply(call: Call, a: Value, a_zero: int, b: Value, b_zero: int, zero: int, multiplier: int, shift: int) -> Held:
    _check_pair(call, a, b, shift)
    unknown_unless_int8_zeros(a_zero, b_zero, zero)
    operator = RescaledMultiply((a_zero, b_zero), scaling([multiplier], [shift], zero, _INT8))
    return call.elementwise(operator, a, b, zero=zero)


def _extreme(call: Call, a: Value, b: Value) -> Held:
    unknown_unless(a.shape == b.shape, "it broadcasts")
    _check_pair(call, a, b)
    return moves.extreme(call, a, b)


def _activation(call: Call, x: Value, table: Value) -> Held:
    _check_pair(call, x, x)
    refuted_outside("table", table.size, (256, 256), "its table must have 256 entries", STOPS)
    return call.elementwise(Table(tuple(call.constant(table, "int8").ravel().tolist()), _INT8[0]), x)


def _average_pool(
    call: Call, x: Value, kernel: list[int], stride: list[int], padding: list[int], *unused: object
) -> Held:
    view = _images(call, x)
    last = None if view else CHANNELS_LAST
    return layers.average_pool(
        call, call.read(x, last), window(call, x, kernel, stride, padding, None, view), _INT8, last
    )


def _max_pool(
    call: Call,
    x: Value,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
    input_zero: int,
    output_zero: int,
    least: int,
    most: int,
) -> Held:
    view = _images(call, x)
    is_plain = dilation == [1, 1] and not ceil_mode and input_zero == output_zero
    refuted_unless("options", is_plain, "it must have one zero point, no dilation and no ceil_mode", STOPS)
    clamp = None if (least, most) == _INT8 else _clamp(least, most)
    return Held(
        call.emit(MaxPool(window(call, x, kernel, stride, padding, None, view), -3, clamp), call.read(x, view)), view
    )


def _softmax(
    call: Call, x: Value, dim: int, input_zero: int, zero: int, multiplier: int, shift: int, diff_min: int
) -> Held:
    _int8(call, x)
    _unknown_unless_plain_order(x, call.y)
    refuted_unless("axis", dim in (-1, x.rank - 1), "it must work along the last axis", STOPS)
    refuted_outside("zero_point", zero, (-128, -128), "its result's zero point must be -128", STOPS)
    unknown_unless(
        0 <= shift <= 31 and diff_min == -((31 << 26) >> shift), "its diff_min is not the one that its shift gives"
    )
    return layers.softmax(call, x, multiplier, shift)


def _transpose(call: Call, x: Value, order: list[int]) -> Result:
    _int8(call, x)
    _unknown_unless_plain_order(x, call.y)
    refuted_outside("axes", x.rank, (1, 4), "it must have 1 to 4 axes", STOPS)
    if x.rank == 2 or (x.rank == 4 and order[:2] == [0, 1]):
        unknown_unless(
            order != sorted(order) and x.size < 1 << 16, "it swaps its last two axes in a kernel that has limits"
        )
    return moves.permute(call, x, order)


def _pad(call: Call, x: Value, before: list[int], after: list[int], fill: int) -> Held:
    """Its paddings are for four axes, as memory has them."""
    _int8(call, x)
    refuted_outside("axes", x.rank, (1, 4), "it must have 1 to 4 axes", STOPS)
    bad_input_unless(len(before) == len(after) == 4, "it must have paddings for four axes")
    order = CHANNELS_LAST if x.rank == 4 and x.lies_as(CHANNELS_LAST) else plain(x.rank)
    unknown_unless(
        x.lies_as(order) and call.y.rank == x.rank and call.y.lies_as(order), "its tensors lie differently in memory"
    )
    widths = list(zip(before, after, strict=True))[-x.rank :]
    return moves.padded(call, x, [widths[order.index(axis)] for axis in range(x.rank)], fill)


def quantise(with_mve: bool, call: Call, x: Value, *options: object) -> Result:
    """With MVE, int8 goes by way of an int16."""
    return quantising.quantise(call, x, cast_bits=16 if with_mve and call.y.dtype == "int8" else 32)


def kernels(build: Build) -> dict[str, Kernel]:
    images: dict[str, Kernel] = {
        "quantized_avg_pool2d": _average_pool,
        "quantized_conv2d": partial(_conv, build),
        "quantized_depthwise_conv2d": partial(_depthwise, build),
        "quantized_max_pool2d": _max_pool,
    }
    table: dict[str, Kernel] = {
        **images,
        **{f"{name}_nhwc": kernel for name, kernel in images.items()},
        "dequantize_per_tensor": quantising.dequantise,
        "maximum": _extreme,
        "minimum": _extreme,
        "pad": _pad,
        "quantize_per_tensor": partial(quantise, build is not Build.PLAIN),
        "quantized_activation": _activation,
        "quantized_add": _add,
        "quantized_batch_matmul": _batch_matmul,
        "quantized_linear": _linear,
        "quantized_mul": _multiply,
        "softmax": _softmax,
        "transpose": _transpose,
    }
    return {f"cortex_m::{name}": kernel for name, kernel in table.items()}
