"""TFLite Micro's convolutions and matrix products."""

import numpy as np

from prover.runtimes.faults import MISCOMPUTES, refuted_outside
from prover.runtimes.tflite.call import Call, Kernel, Translation
from prover.runtimes.tflite.kernels.linear import LAYERS, WeightedLayer, batch_matmul, fixed_point
from prover_encodings.operators.accumulation import Accumulator


def check_depth_multiplier(call: Call) -> None:
    """It goes by the option, on floats too."""
    x, weights = call[0], call[1]
    if len(x.shape) == len(weights.shape) == 4 and x.shape[3]:
        multiplier, rule = weights.shape[3] // x.shape[3], "its depth multiplier must agree with its weights"
        refuted_outside("depth_multiplier", call.option("DepthMultiplier"), (multiplier, multiplier), rule, MISCOMPUTES)


def weighted_sum(call: Call) -> Translation:
    layer = WeightedLayer(call)
    layer.check_types()
    bits = layer.sum_bits(may_be_narrow=call.name in ("CONV_2D", "FULLY_CONNECTED"))
    if not _reads_bias_alike(layer, bits):
        layer.check_bias_type(bits)
    layer.check_scales(on_wrong_axis=MISCOMPUTES)
    return layer.summed(Accumulator(bits, 32), fixed_point(call, bits, layer.factors))


def _reads_bias_alike(layer: WeightedLayer, bits: int) -> bool:
    """It never checks a bias's type, so the bytes of another may happen to read right."""
    bias = layer.bias
    if not bias or (layer.call.name, bias.dtype, bits) == ("TRANSPOSE_CONV", "int16", 64):
        return True
    if (bias.dtype, bits) != ("int64", 32) or bias.data is None:
        return False
    values = np.ravel(bias.data)
    return np.array_equal(values.view(np.int32)[: len(values)], values)


KERNELS: dict[str, Kernel] = {**dict.fromkeys(LAYERS, weighted_sum), "BATCH_MATMUL": batch_matmul}
