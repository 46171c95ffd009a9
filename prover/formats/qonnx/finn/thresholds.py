"""The Thresholding node, as FINN's HLS unit or its RTL unit treats its types."""

import numpy as np

from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Value
from prover_encodings.algebra import Interval, signed, unsigned
from prover_encodings.errors import expect
from prover_encodings.operators.fpga import CountReached
from prover_encodings.shapes import fixed

from ..context import QonnxNode
from ..quantisers import thresholded
from ..signals import MOST, Signal, combined, constant, emit
from .unit import Unit


def thresholding(layer: QonnxNode) -> Value:
    unit, call = Unit(layer), layer.call
    is_writable = call.get("runtime_writeable_weights", 0)
    if call.get("inputDataType", "") == "FLOAT32" and not is_writable:
        result = thresholded(layer, layer.signal(0), call.constant(1), -1, *unit.steps())
        if _is_rtl(unit):
            _searched(unit, call.constant(1))
        return unit.give(result, "outputDataType")
    x = unit.number()
    if is_writable:
        table = unit.operand(1, "weightDataType", "thresholds")
        expect(len(table.root.dims) == 2, "its thresholds must be a matrix")
        counts = emit(call, CountReached(), call.reshaped(x.root, (*x.root.dims, 1)), table.root)
        count, (scale, bias) = Signal(call.reshaped(counts, x.root.dims), (0, fixed(table.root.dims)[1])), unit.steps()
        result = combined(call, [(count, np.array(scale))], bias)
    else:
        result, table = unit.activation(x, 1, "weightDataType"), Signal.of(call.constant(1))
    if _is_rtl(unit):
        _rtl(unit, x, table)
    else:
        unit.declare("comparand", x, "weightDataType")  # HLS compares in the thresholds' type
        if not unit.type("inputDataType").is_signed and not is_writable:
            unit.claim_own(
                "thresholds.sign", table.root, (0, MOST), "FINN takes no negative threshold for an unsigned input"
            )
    return unit.give(result, "outputDataType")


def _is_rtl(unit: Unit) -> bool:
    """FINN gives a node with no back end the RTL unit, unless it asks for the other."""
    return unit.is_rtl or (unit.layer.op == "Thresholding" and unit.call.get("preferred_impl_style", "") != "hls")


def _rtl(unit: Unit, x: Signal, table: Signal) -> None:
    """It compares in a register that has the thresholds' width, and the input's sign or lack of one."""
    call, given, stored = unit.call, unit.type("inputDataType"), unit.type("weightDataType")
    register: Interval = (signed if given.is_signed else unsigned)(stored.bits)
    name = (
        f"{'' if given.is_signed else 'U'}INT{stored.bits}, as weightDataType's width and inputDataType's sign make it"
    )
    if given.is_signed != stored.is_signed:
        unit.claim_own("thresholds.sign", table.root, register, f"the thresholds must fit {name}")
    if given.is_signed and given.bits > stored.bits:  # an unsigned input saturates, which changes no comparison
        unit.claim_own("comparand", x.root, register, f"the input must fit {name}")
    if call[1].data is not None:
        _searched(unit, call[1].data)
    if table.root.data is None:
        call.draft.assume("unclaimed", f"the host writes each row of thresholds of {call.node.name!r} in rising order")

    steps, levels = fixed(table.root.dims)[1], 1 << unit.type("outputDataType").bits
    rule = "the number of thresholds must be one or two less than outputDataType has values"
    unit.claim_own("steps", constant(steps), (levels - 2, levels - 1), rule)
    is_short = steps == levels - 2
    if is_short:
        # FINN puts the least value of the thresholds' type in front of each row, which every input must reach.
        first = stored.limit[0] if given.is_signed else stored.limit[0] % (1 << stored.bits)
        rule = f"the input must reach {first}, which FINN puts in front of the thresholds"
        unit.claim_own("padding", x.root, (first, max(first, *x.limit)), rule)
    bias = call.get("ActVal", 0) - is_short
    if call.get("PE", 1) > 1:
        half = levels // 2
        bits = (
            (levels + bias - 1).bit_length()
            if bias >= 0
            else 1 + (-bias - 1 if -bias >= half else levels + bias - 1).bit_length()
        )
        wanted = unit.type("outputDataType").bits
        unit.claim_own(
            "lanes", constant(bits), (wanted, wanted), "ActVal must leave each PE's result as wide as outputDataType"
        )


def _searched(unit: Unit, table: Array) -> None:
    if table.shape[1] > 1:
        falls = (table[:, 1:] < table[:, :-1]).astype(np.int8)
        unit.claim_own(
            "order", constant(falls), (0, 0), "no threshold may be below the one before it, as the unit bisects them"
        )
