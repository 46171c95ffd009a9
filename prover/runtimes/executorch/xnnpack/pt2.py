"""What ExecuTorch 1.5.1's XnnpackPartitioner makes of a `.pt2` program, on x86-64."""

from dataclasses import replace
from functools import partial

import numpy as np

from prover.formats.aten import UNBOUNDED, Quantisation, Step, Value
from prover.formats.reading.call import unknown_unless
from prover.runtimes.executorch import quantising
from prover.runtimes.executorch.call import Call, Held, Kernel, Result
from prover.runtimes.executorch.fusion import BackEnd
from prover.runtimes.executorch.layers import TorchLayer, aten_layers
from prover.runtimes.executorch.moves import CLAMPS, COPIES, MOVES
from prover.runtimes.executorch.xnnpack import layers
from prover.runtimes.executorch.xnnpack.layers import XNNPACK, is_dynamic, refusing, value
from prover.runtimes.executorch.xnnpack.merging import with_merged_clamps
from prover.runtimes.faults import off_by, unsupported_unless


def _check_types(call: Call) -> None:
    for x in (*call.step.operands, call.y):
        unsupported_unless(x.dtype != "int16", "int16 data")


def _summed(layer: TorchLayer) -> Held:
    call, weights, scaling = layer.call, layer.weights, layer.weights.quantisation
    _check_types(call)
    unsupported_unless(not (layer.bias and layer.bias.quantisation), "a bias that is quantised before lowering")
    unsupported_unless(len(layer.window) <= 2, "a convolution in three dimensions")
    by_channel = bool(scaling and scaling.scales.size == layer.channels)
    if scaling and by_channel and scaling.limit == (-8, 7) and not layer.window:
        unknown_unless(np.abs(call.constant(weights) + 0.5).max() < 8, "its weights pass the 4 bits that it gives them")
        layer = replace(layer, weights=replace(weights, dtype="int4"))
    if is_dynamic(layer.x):
        unknown_unless(by_channel and layer.groups == 1, "it is dynamic, and XNNPACK may leave it in floats")
        return layers.dynamic_sum(layer)
    if not layer.bias:
        return layers.weighted_sum(layer, None)
    real, scales = call.constant(layer.bias, "float32").ravel(), layer.weight_scales()
    units = scales * float(value(layer.x).scale)
    units = units.astype(np.float32).astype(float) if by_channel else units
    unknown_unless(np.isfinite(real).all() and units.all(), "its bias is not finite in units of its sum")
    bias = quantising.quantised_by_torch(real, Quantisation(units, np.zeros(1, np.int64)), "int32")
    lost = np.where(np.abs(real / units) < 2**31 - 2**8, 0, np.abs(real - bias * units) / value(call.y).scale)
    cause = "its bias passes int32 in units of its sum, so lowering stores it as -2^31"
    return layers.weighted_sum(layer, bias, list(off_by(lost.max(), "bias", cause)))


def _add(subtract: bool, call: Call, a: Value, b: Value, alpha: float = 1) -> Held:
    _check_types(call)
    return layers.add(call, a, b, subtract)


def _multiply(call: Call, a: Value, b: Value) -> Held:
    _check_types(call)
    return layers.multiply(call, a, b)


def _clamp(call: Call, x: Value, *ends: object, **keywords: object) -> Held:
    _check_types(call)
    return layers.clamp(call, x)


def _mean(call: Call, x: Value, *options: object, **keywords: object) -> Held:
    _check_types(call)
    return layers.mean(call, x, None)


def _elu(call: Call, x: Value, alpha: float = 1) -> Held:
    _check_types(call)
    unknown_unless(alpha == 1 and call.step.ends == UNBOUNDED, "its alpha is not 1, or an activation follows it")
    return call.elementwise(XNNPACK.table("elu", value(x), value(call.y)), x)


def _quantise(call: Call, x: Value, *options: object) -> Result:
    """The delegate takes it even with no integer layer beside it, and then clamps to the whole type."""
    scaling = quantising.quantisation_of(call.step)
    unsupported_unless(call.y.dtype != "int16", "int16 data")
    if (x.dtype, call.y.dtype) != ("float32", "int8") or not scaling or call.data(x) is not None:
        return quantising.quantise(call, x)
    y = value(replace(call.y, quantisation=scaling))
    return call.elementwise(XNNPACK.quantise(y), x, zero=y.zero)


def _takes(group: Step) -> bool:
    op, x, y = group.op.replace("fused::", "aten::"), group.operands[0], group.results[0]
    if op in ("aten::add", "aten::mul", "aten::sub"):
        return len(group.operands) == 2 and group.keywords.get("alpha", 1) == 1
    if op in ("aten::adaptive_avg_pool2d", "aten::mean"):
        return x.rank == 4 and y.shape == (*x.shape[:2], 1, 1)
    return op in (*CLAMPS, *MOVES, "aten::elu") and op not in COPIES


_KERNELS: dict[str, Kernel] = {
    **aten_layers("fused", _summed),
    **dict.fromkeys((op.replace("aten::", "fused::") for op in CLAMPS), _clamp),
    **dict.fromkeys(("fused::adaptive_avg_pool2d", "fused::mean"), _mean),
    "fused::add": partial(_add, False),
    "fused::elu": _elu,
    "fused::mul": _multiply,
    "fused::sub": partial(_add, True),
    "quantized_decomposed::quantize_per_tensor": _quantise,
}

RUNTIME = BackEnd(
    "xnnpack", "XNNPACK", {op: refusing(kernel) for op, kernel in _KERNELS.items()}, _takes, with_merged_clamps
)
