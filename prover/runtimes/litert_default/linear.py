"""LiteRT's optimised convolutions and dense layers, for those that XNNPACK leaves."""

from dataclasses import replace
from typing import Any

from msgspec.structs import replace as changed

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import STOPS, refuted_unless
from prover.runtimes.litert import linear
from prover.runtimes.litert.hybrid import is_hybrid
from prover.runtimes.litert_default.vectors import check_zero_points, lanes
from prover.runtimes.multipliers import split_all
from prover.runtimes.tflite.call import Call, Kernel, Translation
from prover.runtimes.tflite.kernels.linear import LAYERS, WeightedLayer
from prover.runtimes.tflite.kernels.scaling import fused_range
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.hybrid import Hybrid
from prover_encodings.operators.lanes import Lanes
from prover_encodings.operators.requantisers import Double, Either, Requantiser, Single

WRAPPING = Accumulator(32, 0, wraps=True)
"""Only the finished sum must fit."""


class Sums:
    """The kernel of all the `LAYERS`."""

    def __call__(self, call: Call) -> Translation:
        layer = WeightedLayer(call)
        unknown_unless(not layer.weights.blocks, "XNNPACK does not take its blocks")
        if call.name == "DEPTHWISE_CONV_2D" and layer.x.dtype != "int16":
            refuted_unless("bias", layer.bias, "it must have a bias, which the optimised kernel reads anyway", STOPS)
        if is_hybrid(layer.x, layer.weights):
            unknown_unless(call.name == "DEPTHWISE_CONV_2D", "it is a hybrid kernel that XNNPACK does not take")
            return _reordered(linear.weighted_sum(call))
        if _falls_back(layer):
            return linear.weighted_sum(call)
        linear.check_options(call)
        linear.prepare(layer)
        check_zero_points(layer.x, layer.weights, call.output)
        scaling = Double(*split_all(layer.factors), zero_point=call.output.zero, clamp=fused_range(call))
        if call.name == "DEPTHWISE_CONV_2D":
            return self.depthwise(layer, scaling)
        if call.name == "TRANSPOSE_CONV":
            return self.product(layer, self._by_channel(layer, scaling))
        return self.product(layer, self.after_product(layer, scaling))

    def product(self, layer: WeightedLayer, requantiser: Requantiser) -> Translation:
        return layer.summed(WRAPPING, requantiser)

    def after_product(self, layer: WeightedLayer, scaling: Double) -> Requantiser:
        """The library ruy sends ties upwards. Without AVX2 it may round once, or leave uint8 to gemmlowp."""
        bare = Double(scaling.multiplier, scaling.exponent)
        single = Single(scaling.multiplier, scaling.exponent)
        others = (single, bare) if layer.x.dtype == "uint8" else (single,)
        return Either(changed(bare, upward=Lanes()), others, zero_point=scaling.zero_point, clamp=scaling.clamp)

    def depthwise(self, layer: WeightedLayer, scaling: Double) -> Translation:
        is_signed = layer.x.dtype == "int8"
        return layer.summed(WRAPPING, self._by_channel(layer, scaling) if is_signed else scaling)

    def _by_channel(self, layer: WeightedLayer, scaling: Double) -> Double:
        """Vectors send ties upwards. They take 8 channels at a time, or 16 uint8s of the whole result."""
        y = layer.call.output
        if y.dtype != "uint8":
            return changed(scaling, upward=lanes(8, (layer.channels,)))
        return changed(scaling, upward=lanes(16, (layer.x.shape[0], *layer.call[0].integers()[1:]), y))


def _falls_back(layer: WeightedLayer) -> bool:
    """Whether it calls the reference kernel."""
    call, x = layer.call, layer.x
    if call.name == "CONV_2D" and x.shape[3:] != layer.weights.shape[3:]:
        return True
    if x.dtype != "int16":
        return False
    if call.name == "DEPTHWISE_CONV_2D" or any(call.quantisation(each)[1] for each in (x, layer.weights, call.output)):
        return True
    if layer.is_dense and not layer.bias:
        return layer.named_bias_type == "int64"
    return layer.sum_bits() == 64


def _reordered(found: Any) -> Any:
    """The hybrid layer may lie under its activation."""
    if isinstance(found.operator, Hybrid):
        return replace(found, operator=changed(found.operator, reordered=True))
    return replace(found, operands=[_reordered(found.operands[0]), *found.operands[1:]])


KERNELS: dict[str, Kernel] = dict.fromkeys(LAYERS, Sums())
