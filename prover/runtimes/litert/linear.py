"""LiteRT's convolutions and matrix products."""

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless, unsupported_unless
from prover.runtimes.litert.hybrid import hybrid, is_hybrid
from prover.runtimes.tflite.call import Call, Kernel, Translation
from prover.runtimes.tflite.kernels import linear
from prover.runtimes.tflite.kernels.linear import LAYERS, WeightedLayer, fixed_point
from prover.runtimes.tflite.kernels.scaling import fused_range
from prover_encodings.algebra import signed
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.requantisers import Float64

_INT16_OPTIONS = {
    "DEPTHWISE_CONV_2D": {"stride": ("StrideH", "StrideW"), "dilation": ("DilationHFactor", "DilationWFactor")},
    "TRANSPOSE_CONV": {"stride": ("StrideH", "StrideW")},
}
"""Those that it checks, even where they make no difference."""


def weighted_sum(call: Call) -> Translation:
    """A dense layer scales its sum in float64."""
    layer = WeightedLayer(call)
    unsupported_unless(not layer.weights.blocks, "weights with a scale for each block")
    check_options(call)
    if is_hybrid(layer.x, layer.weights) and call.name != "TRANSPOSE_CONV":
        return hybrid(call, layer.x, layer.weights, layer.bias)
    bits = prepare(layer)
    if layer.is_dense:
        requantiser = Float64(tuple(layer.factors), zero_point=call.output.zero, clamp=fused_range(call))
        return layer.summed(Accumulator(bits, 32), requantiser)
    return layer.summed(Accumulator(bits, 32), fixed_point(call, bits, layer.factors))


def check_options(call: Call) -> None:
    for site, options in _INT16_OPTIONS.get(call.name, {}).items():
        rule = f"its {site} must fit the int16 that the kernel holds it in"
        refuted_outside(site, max(map(call.option, options)), signed(16), rule, MISCOMPUTES)


def prepare(layer: WeightedLayer) -> int:
    """What it checks of a layer on integers, whichever kernel then runs. It gives the bits of the sum."""
    call, x, weights, bias = layer.call, layer.x, layer.weights, layer.bias
    if layer.is_dense:
        unknown_unless(x.dtype == call.output.dtype, f"it goes from {x.dtype} to {call.output.dtype}")
        unknown_unless(not call.option("WeightsFormat") or x.dtype != "uint8", "its weights are shuffled")
    layer.check_types()
    if call.name == "CONV_2D" or (layer.is_dense and weights.dtype == "int4"):
        symmetric = weights.dtype == "uint8" or not weights.zero_points.any()
        refuted_unless("zero_point", symmetric, "its signed weights' zero points must be 0", STOPS)

    bits = layer.sum_bits(may_be_narrow=call.name != "DEPTHWISE_CONV_2D")
    if x.dtype == "int16" and (named := layer.named_bias_type):
        agrees = named in ("int32", "int64") and (not bias or bias.dtype == named)
        refuted_unless("bias_type", agrees, "its option quantized_bias_type must name the bias's type", STOPS)
    layer.check_bias_type(bits)

    layer.check_scales(on_wrong_axis=STOPS)
    if layer.is_dense and len(weights.scales) > 1:
        refuted_unless("axis", weights.quantised_axis == 0, "its weights' scales must lie along axis 0", STOPS)
    if bias and not layer.is_dense and (call.name, x.dtype) != ("TRANSPOSE_CONV", "uint8"):
        refuted_outside("zero_point", call.quantisation(bias)[1], (0, 0), "its bias's zero point must be 0", STOPS)
    return bits


def batch_matmul(call: Call) -> Translation:
    a, b = call[0], call[1]
    if is_hybrid(a, b):
        return hybrid(call, a, b, None)
    unknown_unless(a.dtype == call.output.dtype, f"it goes from {a.dtype} to {call.output.dtype}")
    return linear.batch_matmul(call)


KERNELS: dict[str, Kernel] = {**dict.fromkeys(LAYERS, weighted_sum), "BATCH_MATMUL": batch_matmul}
