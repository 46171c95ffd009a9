"""What FINN's hardware nodes share: their names, and the types that they declare."""

import re

import numpy as np

from prover.formats.onnx.protos import text
from prover.formats.onnx.values import Value
from prover.formats.reading.call import NotModelled, unknown_unless
from prover_encodings.algebra import Interval
from prover_encodings.errors import expect
from prover_encodings.operators.fpga import Declaration

from .. import datatypes
from ..context import QonnxNode
from ..datatypes import BIPOLAR, DataType
from ..operands import plain
from ..quantisers import thresholded
from ..signals import MOST, Signal, constant

_FORMER_NAMES = {
    "MatrixVectorActivation": "MVAU",
    "StreamingFCLayer": "MVAU",
    "VectorVectorActivation": "VVAU",
    "Vector_Vector_Activate": "VVAU",
    "ConvolutionInputGenerator1D": "ConvolutionInputGenerator",
}


def kind_of(domain: str, op: str) -> str:
    """A hardware node's present name, without its back end; "" for any other node."""
    name = re.sub(r"(_Batch)?(_hls|_rtl)?$", "", op, count=1)
    return _FORMER_NAMES.get(name, name) if domain.startswith("finn.custom_op.fpgadataflow") else ""


class Unit:
    """Collects what one node declares."""

    def __init__(self, layer: QonnxNode) -> None:
        self.layer, self.call = layer, layer.call
        self._claims: list[tuple[Value, Declaration]] = []

    @property
    def is_rtl(self) -> bool:
        return self.layer.op.endswith("_rtl")

    def type(self, attribute: str, default: str = "") -> DataType:
        name = self.call.get(attribute, default)
        expect(name, f"it has no {attribute}")
        kind = datatypes.parse(name)
        if kind is None or kind.unit != 1:
            raise NotModelled(f"its {attribute} is {name}, not an integer type")
        return kind

    def declare(self, site: str, x: Signal, attribute: str, default: str = "") -> Signal:
        kind = self.type(attribute, default)
        rule = f"the {site} must fit {attribute}, {kind.name}"
        if kind is BIPOLAR and x.root.data is not None:
            self._claims.append((constant(np.abs(x.root.data.astype(np.int64))), Declaration(site, (1, 1), rule)))
        else:
            unknown_unless(
                kind is not BIPOLAR or (x.stride == 2 and x.limit[0] % 2),
                f"its {attribute} is BIPOLAR, but its {site} may be 0",
            )
            self._claims.append((x.root, Declaration(site, kind.limit, rule)))
        return x

    def claim_own(self, site: str, values: Value, limit: Interval, rule: str) -> None:
        """A limit of the unit's own, which no attribute states."""
        self._claims.append((values, Declaration(site, limit, rule)))

    def number(self, place: int = 0, attribute: str = "inputDataType", site: str = "input") -> Signal:
        """An operand of a unit that does not decode the bit for -1 or 1."""
        unknown_unless(
            self.type(attribute) is not BIPOLAR, f"its {attribute} is BIPOLAR, whose bit it takes for a number"
        )
        return self.operand(place, attribute, site)

    def operand(self, place: int = 0, attribute: str = "inputDataType", site: str = "input") -> Signal:
        kind, writable = self.type(attribute), place and self.call.get("runtime_writeable_weights", 0)
        x = self.layer.writable(place, kind) if writable else self.layer.signal(place, kind)
        x = self.declare(site, plain(self.call, x, f"its {site}"), attribute)
        self._assume_same_width(place, attribute)
        return x.typed(*kind.limit)

    def _assume_same_width(self, place: int, attribute: str) -> None:
        """A stream carries only bits. FINN's InferDataTypes gives a reader the type of the node before it."""
        writer = self.call.scope.writers.get(self.call.node.inputs[place])
        sent = writer and kind_of(writer.op, text(writer.proto.op_type)) and writer.get("outputDataType", "")
        if sent and (kind := datatypes.parse(sent)) and kind.bits != self.type(attribute).bits:
            words = f"FINN sets the {attribute} of {self.call.node.name!r} to {sent}, the type of its stream"
            self.call.draft.assume("unclaimed", words)

    def state(self) -> None:
        """Claims come in the order in which a run would meet them."""
        self.layer.claim(self._claims)
        self._claims = []

    def give(self, result: Signal, attribute: str = "", integers: str = "levels") -> Value:
        if attribute:
            self.declare("output", result, attribute)
        self.state()
        return self.layer.give(result, integers)

    def steps(self) -> tuple[int, int]:
        """What a count of thresholds is multiplied by, and what is then added."""
        if self.type("outputDataType") is not BIPOLAR:
            return 1, self.call.get("ActVal", 0)
        if self.call.get("ActVal", 0) % 2:
            self.claim_own(
                "ActVal", constant(1), (0, 0), "ActVal must be even, or it turns a BIPOLAR result's bit over"
            )
        return 2, -1

    def activation(self, x: Signal, place: int, attribute: str, default: str = "") -> Signal:
        self.layer.network.thresholds[self.layer.output] = self.call.constant(place)
        table = self.call.constant(place).astype(np.float64)
        result = thresholded(self.layer, x, table, -1, *self.steps())
        if (table != np.rint(table)).any() or np.abs(table).max() > MOST:
            raise NotModelled("its thresholds are not all integers")
        self.declare("thresholds", Signal.of(table), attribute, default)
        return result
