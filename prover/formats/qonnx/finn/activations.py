"""The nodes with weights or thresholds."""

import math
from dataclasses import replace

from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.algebra import signed
from prover_encodings.errors import expect
from prover_encodings.operators.fpga import Popcount
from prover_encodings.operators.linear import Conv, MatMul
from prover_encodings.operators.movement import Transpose
from prover_encodings.shapes import fixed

from ..accumulators import Accumulation
from ..context import QonnxNode, Translator
from ..datatypes import BIPOLAR
from ..operands import bipolar
from ..signals import MOST, Signal, constant
from .thresholds import thresholding
from .unit import Unit


def _counts_agreement(unit: Unit, x: Signal, weights: Signal) -> tuple[Signal, Signal] | None:
    """The operands as 1 and -1, if the unit counts where they agree."""
    kinds = unit.type("inputDataType"), unit.type("weightDataType")
    if not unit.call.get("binaryXnorMode", 0) and kinds != (BIPOLAR, BIPOLAR):
        return None
    a, b = (v if kind is BIPOLAR else bipolar(unit.call, v) for v, kind in zip((x, weights), kinds, strict=True))
    return a, b


def _rtl(unit: Unit, weights: Signal, is_matrix: bool) -> None:
    """The RTL unit multiplies in DSP slices, and has nothing behind its sums."""
    call, given, stored = unit.call, unit.type("inputDataType"), unit.type("weightDataType")
    unknown_unless(given is not BIPOLAR and not call.get("binaryXnorMode", 0), "the RTL unit takes a bit for a number")
    rule = f"the weights must fit INT{stored.bits}, since the RTL unit takes them to be signed"
    unit.claim_own("weights.sign", weights.root, signed(stored.bits), rule)
    unit.claim_own(
        "weights.bits", constant(stored.bits), (1, 8), "weightDataType must have at most 8 bits in the RTL unit"
    )
    rule = "inputDataType must have at most 8 bits in the RTL unit, or 9 with a sign"
    unit.claim_own("input.bits", constant(given.bits), (1, 8 + given.is_signed), rule)
    if not call.get("noActivation", 0):
        unit.claim_own("noActivation", constant(0), (1, 1), "noActivation must be 1, as the RTL unit has no thresholds")
    if is_matrix and given.bits == 9:
        call.draft.assume("unclaimed", f"{call.node.name!r} is built for a DSP58, which alone takes 9-bit inputs")
    if is_matrix and max(given.bits, stored.bits) <= 4:
        # On a DSP48 these get a core with 4-bit lanes, into which narrower operands are neither spread nor extended.
        is_alone = not given.is_signed and call.get("SIMD", 1) <= 1
        unknown_unless(
            stored.bits == 4 and (given.bits == 4 or is_alone), "on a DSP48 it misreads operands of under 4 bits"
        )
        if weights.root.data is None and call[1].data is not None and call[1].data.min() > -8:
            rule = "written weights must stay above -8, since FINN builds the unit for the stored ones"
            unit.claim_own("weights.narrow", weights.root, (-7, 7), rule)


def _accumulate(unit: Unit, total: Accumulation) -> Value:
    unit.state()
    acc = total.emit(unit.call, unit.type("accDataType", "INT32").budget("accDataType"))
    unknown_unless(max(map(abs, acc.limit)) <= MOST, "its sum has over 61 bits")
    if unit.call.get("noActivation", 0):
        return unit.give(acc, "outputDataType", "acc")
    unit.call.scope.change(acc.root, name=f"{unit.layer.output}.acc")
    result = unit.activation(acc, 2, "accDataType", "INT32")
    if isinstance(total.operator, Popcount):
        table = Signal.of(unit.call.constant(2)).root
        unit.claim_own("thresholds.sign", table, (0, MOST), "FINN takes no negative threshold for a count of bits")
    return unit.give(result, "outputDataType")


def _mvau(layer: QonnxNode) -> Value:
    unit, call = Unit(layer), layer.call
    x, weights = unit.operand(), unit.operand(1, "weightDataType", "weights")
    shape = call.get("MW", 0), call.get("MH", 0)
    expect(weights.root.dims[-2:] == shape, f"its weights are not MW x MH, {shape[0]} x {shape[1]}")
    if unit.is_rtl:
        _rtl(unit, weights, is_matrix=True)
    signs = _counts_agreement(unit, x, weights)
    return _accumulate(
        unit, Accumulation(MatMul(), *signs, -1).counting() if signs else Accumulation(MatMul(), x, weights, -1)
    )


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


def _vvau(layer: QonnxNode) -> Value:
    unit, call = Unit(layer), layer.call
    channels, taps = call.get("Channels", 0), math.prod(call.get("Kernel", ()))
    x, weights = unit.operand(), unit.operand(1, "weightDataType", "weights")
    x = replace(x, root=call.reshaped(_by_channel(unit, x, channels, taps).root, x.root.dims))
    weights = replace(weights, root=call.reshaped(weights.root, (channels, taps)))
    if unit.is_rtl:
        _rtl(unit, weights, is_matrix=False)
    signs = _counts_agreement(unit, x, weights)
    return _accumulate(unit, Accumulation((Popcount if signs else Conv)((), -1, channels), *signs or (x, weights), 0))


TRANSLATORS: dict[str, Translator] = {"MVAU": _mvau, "Thresholding": thresholding, "VVAU": _vvau}
