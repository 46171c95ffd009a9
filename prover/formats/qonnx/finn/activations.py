"""The nodes with weights or thresholds."""

import math
from dataclasses import replace

import numpy as np

from prover.formats.onnx.values import Value
from prover.formats.reading.call import need
from prover_encodings.errors import expect
from prover_encodings.operators.fpga import CountReached, Popcount
from prover_encodings.operators.linear import Conv, MatMul
from prover_encodings.operators.movement import Transpose
from prover_encodings.shapes import fixed

from ..accumulators import Sum
from ..context import Layer, Translator
from ..datatypes import BIPOLAR
from ..operands import bipolar
from ..quantisers import thresholded
from ..signals import MOST, Signal, combined, emit
from .unit import Unit


def _counts_agreement(unit: Unit, x: Signal, weights: Signal) -> tuple[Signal, Signal] | None:
    """The operands as 1 and -1, if the unit counts where they agree."""
    kinds = unit.type("inputDataType"), unit.type("weightDataType")
    if not unit.call.get("binaryXnorMode", 0) and kinds != (BIPOLAR, BIPOLAR):
        return None
    a, b = (v if kind is BIPOLAR else bipolar(unit.call, v) for v, kind in zip((x, weights), kinds, strict=True))
    return a, b


def _accumulate(unit: Unit, total: Sum) -> Value:
    unit.state()
    acc = total.emit(unit.call, unit.type("accDataType", "INT32").budget("accDataType"))
    need(max(map(abs, acc.limit)) <= MOST, "its sum has over 61 bits")
    if unit.call.get("noActivation", 0):
        return unit.give(acc, "outputDataType", "acc")
    unit.call.scope.change(acc.root, name=f"{unit.layer.output}.acc")
    return unit.give(unit.activation(acc, 2, "accDataType", "INT32"), "outputDataType")


def _mvau(layer: Layer) -> Value:
    unit, call = Unit(layer), layer.call
    x, weights = unit.operand(), unit.operand(1, "weightDataType", "weights")
    shape = call.get("MW", 0), call.get("MH", 0)
    expect(weights.root.dims[-2:] == shape, f"its weights are not MW x MH, {shape[0]} x {shape[1]}")
    signs = _counts_agreement(unit, x, weights)
    return _accumulate(unit, Sum(MatMul(), *signs, -1).counting() if signs else Sum(MatMul(), x, weights, -1))


def _by_channel(unit: Unit, x: Signal, channels: int, taps: int) -> Signal:
    """A window's values as (..., channels, taps).

    A window generator and its reader agree on an order. An input of the graph has `PE` channels side by side.
    """
    *outer, length = fixed(x.root.dims)
    side_by_side = channels if unit.call.node.inputs[0] in unit.call.scope.writers else unit.call.get("PE", 0)
    suits = min(channels, taps, side_by_side) > 0 and length == channels * taps and channels % side_by_side == 0
    expect(suits, "its input does not suit its channels, kernel and PE")
    split = unit.call.reshaped(x.root, (math.prod(outer), channels // side_by_side, taps, side_by_side))
    (ordered,) = unit.call.move(Transpose((0, 1, 3, 2)), split)
    return replace(x, root=unit.call.reshaped(ordered, (*outer, channels, taps)))


def _vvau(layer: Layer) -> Value:
    unit, call = Unit(layer), layer.call
    channels, taps = call.get("Channels", 0), math.prod(call.get("Kernel", ()))
    x, weights = unit.operand(), unit.operand(1, "weightDataType", "weights")
    x = replace(x, root=call.reshaped(_by_channel(unit, x, channels, taps).root, x.root.dims))
    weights = replace(weights, root=call.reshaped(weights.root, (channels, taps)))
    signs = _counts_agreement(unit, x, weights)
    return _accumulate(unit, Sum((Popcount if signs else Conv)((), -1, channels), *signs or (x, weights), 0))


def _thresholding(layer: Layer) -> Value:
    unit, call = Unit(layer), layer.call
    if call.get("inputDataType", "") == "FLOAT32" and not call.get("runtime_writeable_weights", 0):
        return unit.give(thresholded(layer, layer.signal(0), call.constant(1), -1, *unit.steps()), "outputDataType")
    x = unit.operand()
    if layer.op.endswith(("_hls", "_Batch")):  # HLS compares in the thresholds' type
        unit.declare("comparand", x, "weightDataType")
    if not call.get("runtime_writeable_weights", 0):
        return unit.give(unit.activation(x, 1, "weightDataType"), "outputDataType")
    table = unit.operand(1, "weightDataType", "thresholds")
    expect(len(table.root.dims) == 2, "its thresholds must be a matrix")
    counts = emit(call, CountReached(), call.reshaped(x.root, (*x.root.dims, 1)), table.root)
    count, (scale, bias) = Signal(call.reshaped(counts, x.root.dims), (0, fixed(table.root.dims)[1])), unit.steps()
    return unit.give(combined(call, [(count, np.array(scale))], bias), "outputDataType")


TRANSLATORS: dict[str, Translator] = {"MVAU": _mvau, "Thresholding": _thresholding, "VVAU": _vvau}
