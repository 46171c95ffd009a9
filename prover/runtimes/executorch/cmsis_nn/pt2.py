"""What ExecuTorch 1.5.1's Cortex-M passes make of a `.pt2` program, in any build of CMSIS-NN.

They lower no layer with 16-bit activations, and no sum along an axis. Those get the kernels that TFLite Micro calls.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.aten import Step, Value
from prover.formats.reading.call import axis_of, unknown_unless
from prover.runtimes.cmsis_nn import sizes
from prover.runtimes.executorch.call import CHANNELS_LAST, Call, Held, Kernel
from prover.runtimes.executorch.cmsis_nn import cortex_m, layers
from prover.runtimes.executorch.fusion import BackEnd, are_alike
from prover.runtimes.executorch.layers import Lengths, TorchLayer, aten_layers, window
from prover.runtimes.executorch.moves import CLAMPS, clamped, max_pool
from prover.runtimes.faults import off_by, unsupported_unless
from prover.runtimes.multipliers import away, split_all
from prover_encodings.algebra import Interval, contains
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.averages import RescaledSum
from prover_encodings.operators.faults import Check
from prover_encodings.operators.linear import MatMul
from prover_encodings.operators.movement import Pad
from prover_encodings.operators.pointwise import Table
from prover_encodings.operators.requantisers import Double, Reduced
from prover_encodings.operators.rescaled import RescaledAdd, RescaledMultiply
from prover_encodings.sites import type_limit
from prover_encodings.tolerance import erf
from prover_encodings.window import Slide

_INT16 = (
    "16-bit layers run on CMSIS-NN's int16 kernels with int64 sums, which ExecuTorch does not call; "
    "for Ethos-U, lower the model to TOSA and prove its .pte"
)
_CURVES: dict[str, Callable[[Any], Any]] = {
    "gelu": lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x * (1 / (1 + np.exp(-x))),
    "tanh": np.tanh,
}


def _unit(x: Value) -> tuple[float, int]:
    scaling = x.quantisation
    unsupported_unless(not (scaling and scaling.row_axes), "dynamic quantisation")
    unknown_unless(x.dtype in layers.ADD_SHIFTS, f"tensor {x.name!r} is {x.dtype}")
    unknown_unless(scaling and scaling.scales.size == 1, f"tensor {x.name!r} does not have one scale")
    assert scaling
    zero = int(scaling.zeros[0])
    unknown_unless(
        -128 <= zero <= 127 if x.dtype == "int8" else not zero, f"the zero point of tensor {x.name!r} is {zero}"
    )
    return float(scaling.scales[0]), zero


def _units(call: Call, *operands: Value) -> list[tuple[float, int]]:
    """Of some operands, and then of the result."""
    units = [_unit(x) for x in (*operands, call.y)]
    unknown_unless(all(x.dtype == call.y.dtype for x in operands), "its tensors differ in type")
    if call.y.dtype == "int16":
        call.draft.assume("runtime", _INT16)
    return units


def _limit(call: Call) -> Interval:
    """Of the result, behind its activation."""
    (scale, zero), whole = _unit(call.y), type_limit(call.y.dtype)
    limit = (call.y.quantisation and call.y.quantisation.limit) or whole
    unknown_unless(contains(whole, limit), "its ends pass its type")
    lo, hi = np.clip(np.rint((np.array(call.step.ends, float) / scale + zero).astype(np.float32)), *limit)
    return int(lo), int(hi)


def _scaling(factors: list[float], call: Call | None = None) -> Double:
    """A bare factor; or, given a call, the whole requantisation to its result. Lowering sends ties to even."""
    fractions, exponents = np.frexp(factors)
    multipliers = np.rint(fractions * 2.0**31).astype(np.int64)
    carry = multipliers == 1 << 31
    split = (multipliers >> carry).tolist(), (exponents + carry).tolist()
    return layers.scaling(*split, _unit(call.y)[1], _limit(call)) if call else layers.scaling(*split)


def _summed(layer: TorchLayer) -> Held:
    call, bias = layer.call, layer.bias
    (scale, zero), (result_scale, _) = _units(call, layer.x)
    unsupported_unless(not bias or bias.dtype != "float32", "a float bias")
    units = scale * layer.weight_scales()
    start = call.constant(bias, "int32").ravel() if bias else None
    checks = list(_of_bias(call, bias, units, result_scale)) if bias else []
    factors = (units / result_scale).tolist()
    is_depthwise = bool(layer.window) and layer.groups == layer.inputs and layer.x.shape[0] == 1
    if layer.x.dtype == "int16":
        return _wide_sum(layer, start, factors, is_depthwise, checks)
    if layer.window:
        factors *= layer.channels // len(factors)
        start = np.zeros(layer.channels, np.int32) if start is None and layer.groups > 1 else start
    return layers.summed(layer, zero, start, _scaling(factors, call), is_depthwise, True, checks)


def _of_bias(call: Call, bias: Value, units: NDArray[np.float64], result_scale: float) -> Iterator[Check]:
    """The kernels take a bias to be in steps of `sx * sw`, with no zero point."""
    stored, scaling = call.constant(bias).ravel().astype(float), bias.quantisation
    unknown_unless(
        scaling and scaling.scales.size in (1, stored.size), "its bias does not have a scale for each channel"
    )
    assert scaling
    if stored.min() == -(2**31):
        call.draft.warn(f"a bias of {call.step.name!r} is -2^31, which is how PyTorch stores any that passes int32")
    meant = (stored - scaling.zeros) * scaling.scales / result_scale
    errors = np.abs(meant - stored * units / result_scale) - np.abs(meant) * 2.0**-22  # its scale is a float32
    cause = "the kernel takes its bias to have scale sx * sw and no zero point, and the file gives it others"
    yield from off_by(errors.max(), "bias_scale", cause)


def _wide_sum(
    layer: TorchLayer, bias: NDArray[Any] | None, factors: list[float], is_depthwise: bool, checks: list[Check]
) -> Held:
    unknown_unless(layer.weights.dtype == "int8", f"its weights are {layer.weights.dtype}")
    shape = layers.Sizes.of(layer, bias is not None) if layer.window else None
    if not shape:
        narrowing = sizes.narrowing_of_dense(layer.taps)
    elif is_depthwise:
        unknown_unless(not sizes.loses_position(shape), "a window's position passes int16")
        narrowing, checks = None, checks + sizes.of_depthwise(shape)
    else:
        unknown_unless(layer.groups == 1, "CMSIS-NN's int16 convolution has no groups")
        narrowing, checks = sizes.narrowing_of_conv(shape), checks + sizes.of_int16_conv(shape, is_wide=True)
    requantiser = Reduced(*split_all(factors, 14), halves=True, clamp=_limit(layer.call))
    return layer.summed(0, bias, Accumulator(64, 32, narrowing=narrowing), requantiser, checks)


def _matmul(call: Call, a: Value, b: Value) -> Held:
    (a_scale, a_zero), (b_scale, b_zero), (scale, _) = _units(call, a, b)
    unknown_unless(a.dtype == "int8" and min(a.rank, b.rank) >= 2, "it is not a product of int8 matrices")
    operator = MatMul(accumulator=layers.ACCUMULATOR, requantiser=_scaling([a_scale * b_scale / scale], call))
    return Held(call.emit(operator, call.read(a), call.read(b), *map(call.stored, (0, a_zero, b_zero))))


def _add(sign: int, call: Call, a: Value, b: Value, alpha: int = 1) -> Held:
    (a_scale, a_zero), (b_scale, b_zero), (scale, _) = _units(call, a, b)
    common, shift = 2 * max(a_scale, abs(alpha) * b_scale), layers.ADD_SHIFTS[a.dtype]
    factors = _scaling([a_scale / common]), _scaling([sign * alpha * b_scale / common])
    requantiser = _scaling([common / (scale * (1 << shift))], call)
    return call.elementwise(RescaledAdd((a_zero, b_zero), shift, factors, requantiser), a, b)


def _multiply(call: Call, a: Value, b: Value) -> Held:
    (a_scale, a_zero), (b_scale, b_zero), (scale, _) = _units(call, a, b)
    return call.elementwise(RescaledMultiply((a_zero, b_zero), _scaling([a_scale * b_scale / scale], call)), a, b)


def _sum(call: Call, x: Value, dim: Lengths = None, keepdim: bool = False, dtype: None = None) -> Held:
    (x_scale, zero), (scale, _) = _units(call, x)
    axes = tuple(sorted({axis_of(axis, x.rank) for axis in dim or range(x.rank)}))
    return Held(call.emit(RescaledSum(axes, zero, _scaling([x_scale / scale], call)), call.read(x), shape=call.y.shape))


def _unknown_unless_one_unit(call: Call, x: Value) -> None:
    _units(call, x)
    unknown_unless(are_alike(x.quantisation, call.y.quantisation), "its kernel does not rescale, and its scales differ")


def _average_pool(
    call: Call,
    x: Value,
    kernel_size: list[int],
    stride: Lengths = None,
    padding: Lengths = None,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: None = None,
) -> Held:
    """Padding that counts is put in beforehand."""
    _unknown_unless_one_unit(call, x)
    slides, image = window(call, x, (kernel_size * 2)[:2], stride or kernel_size, padding), call.read(x, CHANNELS_LAST)
    if count_include_pad and any(slide.before for slide in slides):
        widths = (0, 0), *((slide.before, slide.before) for slide in slides), (0, 0)
        image = call.emit(Pad(widths), image, call.stored(np.array(_unit(x)[1], x.dtype)))
        slides = tuple(Slide(slide.kernel, slide.stride, after=slide.after - slide.before) for slide in slides)
    return layers.average_pool(call, image, slides, type_limit(x.dtype), CHANNELS_LAST)


def _adaptive_average(call: Call, x: Value, output_size: list[int]) -> Held:
    unknown_unless(math.prod(output_size) == 1, "it has more than one window")
    return _average_pool(call, x, list(x.shape[-2:]))


def _clamp(call: Call, x: Value, *ends: object, **keywords: object) -> Held:
    _unknown_unless_one_unit(call, x)
    return clamped(call, Held(call.read(x, call.view(x)), call.view(x)), _limit(call))


def _max_pool(call: Call, x: Value, *options: object, **keywords: object) -> Held:
    """With an activation."""
    _unknown_unless_one_unit(call, x)
    (pooled,) = call.made_by(max_pool)
    assert isinstance(pooled, Held)
    return clamped(call, pooled, _limit(call))


def _curve(name: str, call: Call, x: Value, approximate: str = "none") -> Held:
    (x_scale, x_zero), (scale, zero) = _units(call, x)
    unknown_unless(x.dtype == "int8" and approximate == "none", "it is not an exact curve on int8")
    entries = away(_CURVES[name]((np.arange(-128, 128) - x_zero) * x_scale) / scale + zero)
    return call.elementwise(Table(tuple(np.clip(entries, *_limit(call)).astype(int).tolist()), -128), x)


def _softmax(call: Call, x: Value, dim: int, widened: object = None) -> Held:
    (scale, _), unit = _units(call, x)
    unknown_unless(
        unit == (1 / 256, -128) and dim in (-1, x.rank - 1), "it is not CMSIS-NN's, in 256ths along the last axis"
    )
    factor = _scaling([min(scale * (1 << 26), (1 << 30) - 1)])
    unknown_unless(scale < 16, "its operand's scale is 16 or more")
    return layers.softmax(call, x, factor.multiplier[0], factor.exponent[0])


def _takes(group: Step) -> bool:
    """With no marks to go by, only what every quantiser leaves fit for a kernel."""
    if group.is_marked is not None:
        return group.is_marked
    is_pool = group.op in ("fused::adaptive_avg_pool2d", "fused::avg_pool2d")
    is_pool = is_pool and are_alike(group.operands[0].quantisation, group.results[0].quantisation)
    return is_pool or (group.op in ("fused::add", "fused::mul", "fused::sub") and len(group.operands) == 2)


_KERNELS: dict[str, Kernel] = {
    **aten_layers("fused", _summed),
    **dict.fromkeys((op.replace("aten::", "fused::") for op in CLAMPS), _clamp),
    **{f"fused::{name}": partial(_curve, name) for name in _CURVES},
    **dict.fromkeys(("fused::_softmax", "fused::softmax"), _softmax),
    **dict.fromkeys(("fused::bmm", "fused::matmul"), _matmul),
    "fused::adaptive_avg_pool2d": _adaptive_average,
    "fused::add": partial(_add, 1),
    "fused::avg_pool2d": _average_pool,
    "fused::max_pool2d": _max_pool,
    "fused::mul": _multiply,
    "fused::sub": partial(_add, -1),
    "fused::sum": _sum,
    "quantized_decomposed::quantize_per_tensor": partial(cortex_m.quantise, True),
}

RUNTIME = BackEnd("cmsis-nn", "CMSIS-NN", _KERNELS, _takes)
