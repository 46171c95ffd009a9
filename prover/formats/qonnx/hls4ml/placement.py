"""A sum as hls4ml builds it from a node, and the types that a configuration gives it.

hls4ml keeps a scale that is one power of two in a tensor's type, and moves any other behind the sum. So the
accumulator holds the integer sum times a power of two, plus a bias that need not be whole at that scale.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prover.formats.hls4ml.config import Config
from prover.formats.hls4ml.precision import Precision
from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import Scope, Source
from prover.formats.reading.call import NotModelled, need
from prover_encodings.operators.linear import Conv

from ..accumulators import Sum
from ..context import Layer
from ..curves import compressed
from .names import layer_names

_QUANTS = "Quant", "IntQuant"
_KEEP_THE_TYPE = "Flatten", "Identity", "MaxPool", "Pad", "Relu", "Reshape", "Resize", "Transpose", "Dropout"
_RESCALING = "Add", "BatchNormalization", "Div", "Mul", "Sub"
_FLOAT_EXPONENT = -200  # every float32 is a multiple of this power of two


@dataclass(frozen=True)
class Operand:
    """`moved` says that its scale goes behind the sum, and `binary` that it is held as one bit for 1 or -1."""

    precision: Precision
    moved: bool = False
    binary: bool = False


def _op(node: Source | None) -> str:
    return node.proto.op_type if node else ""


def _parameter(scope: Scope, node: Source, place: int) -> Array:
    value = scope.values.get(node.inputs[place]) if place < len(node.inputs) else None
    if value is None or value.data is None:
        raise NotModelled(f"input {place} of {node.name!r} is not a constant")
    return value.data


def _quantised(scope: Scope, node: Source) -> Operand:
    scale = compressed(_parameter(scope, node, 1))
    if _op(node) == "BipolarQuant":
        return Operand(Precision(1, signed=False), moved=bool((scale != 1).any()), binary=True)
    bits, signed = compressed(_parameter(scope, node, 3)), bool(node.get("signed", 1))
    need(bits.size == 1 and (bits > 1 or not signed), "hls4ml has no such bit width")
    need(not _parameter(scope, node, 2).any(), "hls4ml takes a zero point off in fixed point")
    mantissa, exponent = math.frexp(scale.flat[0])
    moved = scale.size > 1 or mantissa != 0.5
    return Operand(Precision(int(bits), 0 if moved else exponent - 1, signed), moved)


class Placement:
    def __init__(self, layer: Layer, config: Config, total: Sum) -> None:
        self.layer, self.scope, self.config, self.total = layer, layer.call.scope, config, total
        self.names = layer_names(self.scope, config, layer.call.node)
        operator = total.operator
        if isinstance(operator, Conv):
            self.op, self.kind = "Conv", f"{'Depthwise' * (operator.groups > 1)}Conv{len(operator.window)}D"
        else:
            self.op, self.kind = "MatMul", "Dense"

    def given(self, variable: str) -> Precision | None:
        return self.config.precision(variable, self.names[0], self.op, self.kind)

    def _operand(self, place: int) -> Operand:
        name = self.layer.call.node.inputs[place]
        crossed: list[str] = []
        while _op(source := self.scope.writers.get(name)) in _KEEP_THE_TYPE and source:
            name, crossed = source.inputs[0], [*crossed, _op(source)]
        if source is None and place == 0:
            need(name not in self.layer.network.types, "hls4ml does not read the input's annotation")
            return Operand(self.config.of_input(name))
        if source is None or _op(source) not in (*_QUANTS, "BipolarQuant"):
            raise NotModelled("an operand has no quantiser of its own, so hls4ml rounds it")
        operand = _quantised(self.scope, source)
        need(not (operand.moved and crossed and place == 0), f"hls4ml cannot move a scale past {''.join(crossed[:1])}")
        need(not (operand.binary and {"Pad", "Relu"} & {*crossed}), "a bit that stands for 1 or -1 cannot be 0")
        return operand

    @cached_property
    def operands(self) -> tuple[Operand, Operand]:
        need(self.layer.op != "ConvTranspose" and self.total.weights.root.data is not None, "hls4ml has no such layer")
        need(self.layer.call.get("alpha", 1.0) == self.layer.call.get("beta", 1.0) == 1, "it has factors of its own")
        x, weights = self._operand(0), self._operand(1)
        # Taking a common factor out of the weights would leave other integers than hls4ml's.
        need(self.total.weights.root is self.layer.signal(1).root, "its weights' scale changes within a sum")
        need(not x.moved or self.total.x.root is self.layer.signal(0).root, "its input's scale changes within a sum")
        pads = isinstance(self.total.operator, Conv) and any(slide.pads for slide in self.total.operator.window)
        need(not (x.binary and pads), "a bit that stands for 1 or -1 cannot be 0")
        return x, weights

    def _reader(self, node: Source) -> Source | None:
        readers = self.scope.followers(node.outputs[0])
        return readers[0] if len(readers) == 1 and readers[0].outputs else None

    def _rescales(self, node: Source | None) -> bool:
        if node and _op(node) in (*_QUANTS, "BipolarQuant"):
            return _op(node) in _QUANTS and (
                bool(_parameter(self.scope, node, 2).any()) or _quantised(self.scope, node).moved
            )
        return _op(node) in _RESCALING

    @cached_property
    def bias(self) -> tuple[str, int, Source]:
        """The tensor that the accumulator starts from, or ""; its sign; and the last node that the layer takes in."""
        node = self.layer.call.node
        own = node.inputs[2] if len(node.inputs) > 2 else ""
        if own and self.op == "Conv":
            need(_op(self._reader(node)) not in ("Add", "Sub") or self.given("result"), "it has two biases")
            return own, 1, node
        # A constant that is added next is taken in if nothing else stands between, and nothing else takes it.
        adder = node if own else self._reader(node)
        x, weights = self.operands
        if adder is None or self.given("result") or x.moved or weights.moved or weights.binary:
            return "", 1, node
        others = [own] if own else [name for name in adder.inputs if name != node.outputs[0]]
        adds = own or _op(adder) == "Add" or (_op(adder) == "Sub" and adder.inputs[0] == node.outputs[0])
        addend = self.scope.values.get(others[0]) if adds and len(others) == 1 else None
        if addend is None or addend.data is None:
            return "", 1, node
        follower = self._reader(adder)
        if self._rescales(follower) and not self.config.precision("result", adder.name, "Merge", "bn"):
            need(_op(follower) not in ("Add", "Sub"), "it has two biases")
            return "", 1, node
        return others[0], -1 if _op(adder) == "Sub" else 1, adder

    @cached_property
    def bias_levels(self) -> tuple[list[int], Precision]:
        """The bias in its own type."""
        name, sign, _ = self.bias
        own_type = self.given("bias") or self.config.default
        if not name:
            return [0], own_type
        values, source = compressed(np.asarray(self.scope.values[name].data, float)), self.scope.writers.get(name)
        is_last = self.op == "MatMul" or self.layer.is_channels_last or self.bias[2] is self.layer.call.node
        need(np.isfinite(values).all() and values.ndim <= is_last, "its bias is not one number for each channel")
        if source and _op(source) in _QUANTS:
            quantised = _quantised(self.scope, source)
            need(not quantised.moved or self.op == "Conv", "its bias has a scale that is no power of two")
            levels = np.rint(values / _parameter(self.scope, source, 1).ravel())
            kind = quantised.precision
            if sign < 0 and not kind.signed:
                kind = Precision(kind.width + 1, kind.exponent)
            return [sign * int(n) for n in levels.ravel().tolist()], kind
        exact = (int(math.ldexp(sign * value, -_FLOAT_EXPONENT)) for value in values.ravel().tolist())
        return [own_type.cast(value, _FLOAT_EXPONENT) for value in exact], own_type

    @cached_property
    def inferred(self) -> Precision:
        """What `auto` gives: enough for any values of the types, but the default if an operand is binary."""
        (x, weights), bias = self.operands, self.bias_levels[1]
        if x.binary or weights.binary:
            return self.config.default
        signed = x.precision.signed or weights.precision.signed
        whole_bits = x.precision.whole_bits + weights.precision.whole_bits + (self.total.taps - 1).bit_length()
        whole_bits = max(whole_bits + (bias.signed > signed), bias.whole_bits + (signed > bias.signed)) + 1
        width = whole_bits - min(x.precision.exponent + weights.precision.exponent, bias.exponent)
        if most := self.config.of_model("maximum"):
            width, whole_bits = min(width, most.width), min(whole_bits, most.whole_bits)
        return Precision(width, whole_bits - width, signed or bias.signed)

    @property
    def result(self) -> Precision | None:
        """None if the next quantiser's type takes its place."""
        follower = self._reader(self.bias[2])
        is_merged = _op(follower) in _QUANTS and not self._rescales(follower)
        is_merged &= not any(operand.moved for operand in self.operands)
        return self.given("result") or (None if is_merged else self.inferred)
