"""A LiteRT interpreter with no options, as of ai-edge-litert 2.4.1 on AArch64."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import replace as changed

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import off_by
from prover.runtimes.litert_default import LiteRtDefault, optimised
from prover.runtimes.litert_default.linear import WRAPPING, Sums
from prover.runtimes.litert_default.partition import BYTES
from prover.runtimes.litert_default.vectors import lanes
from prover.runtimes.tflite.call import INDICES, Call, Kernel, Operand, Translation
from prover.runtimes.tflite.kernels.linear import LAYERS, WeightedLayer
from prover.runtimes.tflite.kernels.lstm import CELL, HIDDEN
from prover.runtimes.xnnpack.arithmetic import ArmXnnpack
from prover.runtimes.xnnpack.pairs import IN_PRODUCTS, with_pairs
from prover_encodings.operators.averages import RescaledSum
from prover_encodings.operators.conversion import NarrowedTable, Quantise, Truncate
from prover_encodings.operators.lanes import Lanes
from prover_encodings.operators.linear import Dense, Linear
from prover_encodings.operators.lstm import LiteRtLstm
from prover_encodings.operators.pointwise import Table
from prover_encodings.operators.requantisers import Double, Float64, FloatLine, Requantiser, Single
from prover_encodings.operators.table_softmax import ShortSoftmax


class ArmSums(Sums):
    def product(self, layer: WeightedLayer, requantiser: Requantiser) -> Translation:
        """The library ruy takes a uint8 less 128, and pairs taps across a whole window."""
        found, x, weights = super().product(layer, requantiser), layer.x, layer.weights
        if x.dtype == "int16" or weights.dtype == "int4" or _is_one_row(layer):
            return found
        unknown_unless(
            (x.zero, layer.weight_zero) != (x.limit[0],) * 2, "both its zero points are the least of their type"
        )
        assert isinstance(found.operator, Linear)
        offset, restart = -128 * (x.dtype == "uint8"), layer.call.name == "TRANSPOSE_CONV"
        pairs = changed(IN_PRODUCTS, x_offset=offset, weight_offset=offset, restart=restart)
        return replace(found, operator=with_pairs(found.operator, pairs, x.limit, weights.data))

    def after_product(self, layer: WeightedLayer, scaling: Double) -> Requantiser:
        """The library ruy rounds once. LiteRT has a kernel of its own for one row, which sends ties upwards."""
        single = partial(
            Single, scaling.multiplier, scaling.exponent, zero_point=scaling.zero_point, clamp=scaling.clamp
        )
        if layer.x.dtype == "int16":
            return single("cast")
        if _is_one_row(layer):
            return changed(scaling, upward=Lanes())
        return single("shift")

    def depthwise(self, layer: WeightedLayer, scaling: Double) -> Translation:
        if not _is_3x3(layer) or (layer.x.dtype == "uint8" and scaling.exponent[0] > 0):
            return super().depthwise(layer, scaling)
        coarse = changed(scaling, upward=Lanes(), coarse=max(scaling.exponent) > 0 or None)
        cause = "the kernel for 3 x 3 windows rounds before it applies a factor above 1"
        found = layer.summed(WRAPPING, coarse)
        return found.checking(*off_by(2.0 ** (max(scaling.exponent) - 1), "factor", cause))


def _check_no_pair(weights: Operand) -> None:
    """For a kernel whose int16 lanes are not modelled. Only two weights of -128 can overflow one."""
    if weights.dtype == "int8" and weights.data is not None and weights.data.ndim > 1:
        most = np.count_nonzero(weights.data.reshape(len(weights.data), -1) == -128, 1).max()
        unknown_unless(
            most < 2, f"tensor {weights.name!r} has two weights of -128 in a row, which may overflow an int16"
        )


def _is_one_row(layer: WeightedLayer) -> bool:
    """Whether LiteRT's own kernel for a matrix times a vector takes it."""
    if layer.call.name == "TRANSPOSE_CONV" or layer.channels < 4 or layer.taps < 8:
        return False
    if layer.is_dense:
        return math.prod(layer.x.shape) == layer.taps
    return layer.x.shape[0] == 1 and all(
        s.outputs(n) == 1 for s, n in zip(layer.window, layer.x.shape[1:3], strict=True)
    )


def _is_3x3(layer: WeightedLayer) -> bool:
    """Whether the kernel for 3 x 3 windows takes a depthwise layer."""
    (_, height, width, channels), (rows, columns) = layer.x.shape, layer.window
    if (rows.stride, rows.before) != (columns.stride, columns.before) or rows.stride > 2:
        return False
    if channels % 8 or channels != layer.channels or any((s.kernel, s.dilation) != (3, 1) for s in layer.window):
        return False
    if rows.before:
        return (height == 1) == (width == 1)
    return all((s.outputs(n) - 1) * s.stride + 3 <= n for s, n in ((rows, height), (columns, width)))


def _saturating(call: Call, found: Any) -> Any:
    """Where C leaves the cast of a float to an int32 undefined, Arm saturates. Only a zero point can then overflow."""
    if not isinstance(found, Translation):
        return found
    y, operator = call.outputs[0], found.operator
    has_zero = y.zero_points.any()
    match operator:
        case Quantise() if not has_zero:
            operator = changed(operator, through_int32=False)
        case Truncate() if y.dtype in INDICES:
            operator = Truncate(saturates=True)
        case NarrowedTable(from_floats=True) if not (has_zero and call.name == "CONCATENATION"):
            operator = Table(tuple(np.clip(operator.entries, *y.limit).tolist()), operator.first)
        case Dense(requantiser=Float64() as scaling) | RescaledSum(requantiser=FloatLine() as scaling) if not has_zero:
            operator = changed(operator, requantiser=changed(scaling, saturates=True))
    steps = {id(x): _saturating(call, x) for x in found.operands}  # a step that is used twice stays one
    return replace(found, operator=operator, operands=[steps[id(x)] for x in found.operands])


def softmax(call: Call) -> Translation:
    """From 8 bits to 8 bits, its table holds uint16s."""
    x, y = call[0], call.output
    if y.dtype not in BYTES or x.dtype not in BYTES:
        return optimised.softmax(call)
    table = (optimised.exponentials(call) * np.float32(0xFFFF)).astype(float) + 0.5
    unknown_unless(y.scale >= 2**-15, "its output's scale is far from the usual one")
    if x.shape[-1] > 0x20000 * y.scale:
        call.draft.assume(
            "unclaimed", "on Arm, a long SOFTMAX is meant to be its 16-bit table, which may lose over a step"
        )
    return Translation(
        ShortSoftmax(exponentials=tuple(table.astype(int).tolist()), scale=y.scale, zero_point=y.zero), [x]
    )


def lstm(call: Call) -> Translation:
    """Vectors of 16 send ties upwards, in a peephole, a norm and the projection."""
    found = optimised.reference(call)
    operator = found.operator
    assert isinstance(operator, LiteRtLstm)
    for weights in call.given:
        _check_no_pair(weights)
    batch = call[0].shape[operator.time_major and len(call[0].shape) > 2]
    cells, outputs = (math.prod(call[state].shape) // batch for state in (CELL, HIDDEN))

    projected = (batch, outputs) if operator.time_major else (outputs,)  # or it takes one sequence at a time

    def upward(scaling: Double | None, *run: int) -> Double | None:
        return scaling and changed(scaling, upward=lanes(16, run))

    gates = tuple(
        gate
        and changed(
            gate, peephole=upward(gate.peephole, cells), norm=upward(gate.norm, cells), in_vectors=bool(gate.norm)
        )
        for gate in operator.gates
    )
    return replace(found, operator=changed(operator, gates=gates, projection=upward(operator.projection, *projected)))


class LiteRtArm(LiteRtDefault):
    name = "litert-arm"
    title = "LiteRT's default interpreter on Arm"
    xnnpack = ArmXnnpack()
    kernels: ClassVar[Mapping[str, Kernel]] = {
        **LiteRtDefault.kernels,
        **dict.fromkeys(LAYERS, ArmSums()),
        "SOFTMAX": softmax,
        "SUM": partial(optimised.total, fused=True),
        **{name: lstm for name in LiteRtDefault.kernels if name.endswith("LSTM")},
    }

    def kernel(self, call: Call) -> Kernel | None:
        kernel = super().kernel(call)
        if call.name in (*LAYERS, "BATCH_MATMUL") and call.data_type == "float32":
            _check_no_pair(call[1])
        return (lambda call: _saturating(call, kernel(call))) if kernel else None


RUNTIME = LiteRtArm()
