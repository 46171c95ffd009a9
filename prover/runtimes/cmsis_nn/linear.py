"""CMSIS-NN's convolutions and matrix products. On int8 their arithmetic is TFLite Micro's."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from prover.runtimes.cmsis_nn import scratch, sizes
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless
from prover.runtimes.multipliers import split_all
from prover.runtimes.tflite.call import Call, Kernel, Operand, Translation
from prover.runtimes.tflite.kernels import linear
from prover.runtimes.tflite.kernels.scaling import fused_range, ratio
from prover.runtimes.tflite.kernels.windows import meant_window
from prover_encodings.algebra import Interval
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.faults import Miscomputation, Misreading
from prover_encodings.operators.linear import MatMul
from prover_encodings.operators.narrowing import Narrowing
from prover_encodings.operators.requantisers import Double, Reduced
from prover_encodings.window import Slide

_WEIGHTS, _BIAS = 1, 2


@dataclass(frozen=True)
class CmsisLayer(linear.WeightedLayer):
    @cached_property
    def window(self) -> tuple[Slide, ...]:
        """Its strides and its padding go to the kernels in int32."""
        if self.call.name == "TRANSPOSE_CONV":
            return super().window
        return meant_window(self.call, self.x.shape, self.weights.shape[1:3], dilated=True)


def conv(call: Call) -> Translation:
    layer = _checked(call)
    if layer.x.dtype == "int8":
        return _summed(layer, 32).checking(*sizes.of_int8_conv(layer))
    bias_type = layer.bias.dtype if layer.bias else "int32"
    refuted_unless(
        "bias_type", bias_type in ("int32", "int64"), f"its bias must be int32 or int64, not {bias_type}", STOPS
    )
    checks = sizes.of_int16_conv(layer, is_wide=bias_type == "int64")
    if bias_type == "int32":
        return _ungrouped(layer, _summed(layer, 32)).checking(*checks)
    return _ungrouped(layer, _summed(layer, 64, sizes.narrowing_of_conv(layer))).checking(*checks)


def depthwise(call: Call) -> Translation:
    layer = _checked(call)
    narrowing = Narrowing(position_bits=16) if sizes.loses_position(layer) else None
    checks = sizes.of_depthwise(layer)
    return _summed(layer, 32 if layer.x.dtype == "int8" else 64, narrowing).checking(*checks)


def dense(call: Call) -> Translation:
    layer = _checked(call)
    rule = "it may have a scale for each channel only if its input and its weights are int8"
    refuted_unless("scales", len(layer.weights.scales) == 1 or layer.x.dtype == layer.weights.dtype, rule, STOPS)
    refuted_outside(
        "zero_point", call.quantisation(layer.weights)[1], (0, 0), "its weights' zero point must be 0", STOPS
    )
    if layer.x.dtype == "int8":
        return _summed(layer, 32).checking(*scratch.of_dense(layer))
    return _summed(layer, 64, sizes.narrowing_of_dense(layer.taps))


def transposed_conv(call: Call) -> Translation:
    """On int16 it is the reference kernel."""
    layer, y = _checked(call), call.output
    if layer.x.dtype == "int8":
        sizes.check_transposed(layer)
        found = _summed(layer, 32, clamp=y.limit)
    else:
        refuted_unless(
            "bias", layer.bias, "on int16 it must have a bias, since the kernel looks at one anyway", MISCOMPUTES
        )
        requantiser = msgspec.structs.replace(linear.fixed_point(call, 64, layer.factors), clamp=y.limit)
        found = layer.summed(Accumulator(64, 32), requantiser)
        found = found if layer.bias and layer.bias.dtype == "int16" else _reading_bias(layer, found, 64)
    rule = "a transposed convolution drops its fused activation, which may move its result by 1 step"
    dropped = Misreading(rule, clamp=fused_range(call))
    return found.checking(dropped) if dropped.can_fail(y.limit) else found


def batch_matmul(call: Call) -> Translation:
    a, b, y = call[0], call[1], call.output
    if a.dtype == "int8":
        return linear.batch_matmul(call)
    call.typed(a, b)
    swaps = bool(call.option("AdjX")), bool(call.option("AdjY"))
    requantiser = _requantiser(call, 64, [ratio(a.scale * b.scale, y.scale)], y.limit)
    operator = MatMul(*swaps, accumulator=Accumulator(64, 64), requantiser=requantiser)
    return Translation(operator, [a, b, *[np.array(0, np.int32)] * 3])


def _checked(call: Call) -> CmsisLayer:
    layer = CmsisLayer(call)
    layer.check_types()
    layer.check_scales(on_wrong_axis=MISCOMPUTES)
    return layer


def _requantiser(call: Call, bits: int, factors: Iterable[float], clamp: Interval) -> Double | Reduced:
    if bits == 64:
        return Reduced(*split_all(factors, 14), halves=True, clamp=clamp)
    return Double(*split_all(factors), zero_point=call.output.zero, clamp=clamp)


def _summed(
    layer: CmsisLayer, bits: int, narrowing: Narrowing | None = None, clamp: Interval | None = None
) -> Translation:
    requantiser = _requantiser(layer.call, bits, layer.factors, clamp or fused_range(layer.call))
    return _reading_bias(layer, layer.summed(Accumulator(bits, 32, narrowing=narrowing), requantiser), bits)


def _reading_bias(layer: CmsisLayer, found: Translation, bits: int) -> Translation:
    """No kernel checks its bias's type."""
    bias, dtype = layer.bias, f"int{bits}"
    if not bias or bias.dtype == dtype:
        return found
    rule = f"its bias must be the {dtype} that the kernel reads it as, not {bias.dtype}"
    read = _read(bias, dtype, (layer.channels,), "bias_type", rule)
    is_inside = bias.data is not None and read.nbytes <= bias.data.nbytes
    if is_inside and np.array_equal(read, np.ravel(np.asarray(bias.data))):
        return found
    return _with_operand(found, _BIAS, read).checking(Miscomputation("kernel.bias_type", rule))


def _ungrouped(layer: CmsisLayer, found: Translation) -> Translation:
    """The int16 convolution takes each filter to span all the input's channels."""
    if sizes.groups(layer) == 1:
        return found
    rule = "the convolution for int16 input ignores groups, and reads past its weights"
    weights = _read(layer.weights, "int8", (*layer.weights.shape[:3], layer.x.shape[3]), "groups", rule)
    return _with_operand(found.changed(groups=1), _WEIGHTS, weights).checking(Miscomputation("kernel.groups", rule))


def _read(x: Operand, dtype: str, shape: tuple[int, ...], site: str, rule: str) -> NDArray[Any]:
    """What a kernel finds that takes a constant for another type or shape. Past the file's end, that is not known."""
    count = math.prod(shape) * np.dtype(dtype).itemsize
    refuted_unless(site, x.data is not None and x.onwards is not None and count <= len(x.onwards), rule, MISCOMPUTES)
    assert x.onwards is not None
    return x.onwards[:count].copy().view(dtype).reshape(shape)


def _with_operand(found: Translation, place: int, values: NDArray[Any]) -> Translation:
    return replace(found, operands=[*found.operands[:place], values, *found.operands[place + 1 :]])


KERNELS: dict[str, Kernel] = {
    "BATCH_MATMUL": batch_matmul,
    "CONV_2D": conv,
    "DEPTHWISE_CONV_2D": depthwise,
    "FULLY_CONNECTED": dense,
    "TRANSPOSE_CONV": transposed_conv,
}
