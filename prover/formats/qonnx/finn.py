"""FINN's hardware nodes. The types that they declare are claims."""

import math
import re
from dataclasses import replace

import numpy as np

from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Value
from prover.formats.reading.call import NotModelled, need
from prover_encodings.errors import expect
from prover_encodings.operators.fpga import CountReached, Declaration, Popcount
from prover_encodings.operators.linear import Conv, MatMul
from prover_encodings.operators.movement import Transpose
from prover_encodings.shapes import fixed
from prover_encodings.window import Slide

from . import datatypes
from .accumulators import Sum
from .context import Layer, Translator
from .datatypes import BIPOLAR, DataType
from .movement import concatenated, padded, patches, picked
from .operands import bipolar, plain
from .pointwise import added
from .pools import best_place, greatest, shifted, summed
from .quantisers import thresholded
from .signals import MOST, Signal, combined, constant, emit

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


class _Unit:
    """Collects what one node declares."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.call = layer, layer.call
        self._claims: list[tuple[Value, Declaration]] = []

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
            need(
                kind is not BIPOLAR or (x.stride == 2 and x.limit[0] % 2),
                f"its {attribute} is BIPOLAR, but its {site} may be 0",
            )
            self._claims.append((x.root, Declaration(site, kind.limit, rule)))
        return x

    def operand(self, place: int = 0, attribute: str = "inputDataType", site: str = "input") -> Signal:
        kind, writable = self.type(attribute), place and self.call.get("runtime_writeable_weights", 0)
        x = self.layer.writable(place, kind) if writable else self.layer.signal(place, kind)
        x = self.declare(site, plain(self.call, x, f"its {site}"), attribute)
        return x.typed(*kind.limit)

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
        return (2, -1) if self.type("outputDataType") is BIPOLAR else (1, self.call.get("ActVal", 0))

    def activation(self, x: Signal, place: int, attribute: str, default: str = "") -> Signal:
        self.layer.network.thresholds[self.layer.output] = self.call.constant(place)
        table = self.call.constant(place).astype(np.float64)
        result = thresholded(self.layer, x, table, -1, *self.steps())
        if (table != np.rint(table)).any() or np.abs(table).max() > MOST:
            raise NotModelled("its thresholds are not all integers")
        self.declare("thresholds", Signal.of(table), attribute, default)
        return result


def _counts_agreement(unit: _Unit, x: Signal, weights: Signal) -> tuple[Signal, Signal] | None:
    """The operands as 1 and -1, if the unit counts where they agree."""
    kinds = unit.type("inputDataType"), unit.type("weightDataType")
    if not unit.call.get("binaryXnorMode", 0) and kinds != (BIPOLAR, BIPOLAR):
        return None
    a, b = (v if kind is BIPOLAR else bipolar(unit.call, v) for v, kind in zip((x, weights), kinds, strict=True))
    return a, b


def _accumulate(unit: _Unit, total: Sum) -> Value:
    unit.state()
    acc = total.emit(unit.call, unit.type("accDataType", "INT32").budget("accDataType"))
    need(max(map(abs, acc.limit)) <= MOST, "its sum has over 61 bits")
    if unit.call.get("noActivation", 0):
        return unit.give(acc, "outputDataType", "acc")
    unit.call.scope.change(acc.root, name=f"{unit.layer.output}.acc")
    return unit.give(unit.activation(acc, 2, "accDataType", "INT32"), "outputDataType")


def _mvau(layer: Layer) -> Value:
    unit, call = _Unit(layer), layer.call
    x, weights = unit.operand(), unit.operand(1, "weightDataType", "weights")
    shape = call.get("MW", 0), call.get("MH", 0)
    expect(weights.root.dims[-2:] == shape, f"its weights are not MW x MH, {shape[0]} x {shape[1]}")
    signs = _counts_agreement(unit, x, weights)
    return _accumulate(unit, Sum(MatMul(), *signs, -1).counting() if signs else Sum(MatMul(), x, weights, -1))


def _by_channel(unit: _Unit, x: Signal, channels: int, taps: int) -> Signal:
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
    unit, call = _Unit(layer), layer.call
    channels, taps = call.get("Channels", 0), math.prod(call.get("Kernel", ()))
    x, weights = unit.operand(), unit.operand(1, "weightDataType", "weights")
    x = replace(x, root=call.reshaped(_by_channel(unit, x, channels, taps).root, x.root.dims))
    weights = replace(weights, root=call.reshaped(weights.root, (channels, taps)))
    signs = _counts_agreement(unit, x, weights)
    return _accumulate(unit, Sum((Popcount if signs else Conv)((), -1, channels), *signs or (x, weights), 0))


def _thresholding(layer: Layer) -> Value:
    unit, call = _Unit(layer), layer.call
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


def _pair(layer: Layer, attribute: str, default: int = 0) -> tuple[int, ...]:
    """Older files give one number for both axes."""
    found = next((a for a in layer.call.node.proto.attribute if a.name == attribute), None)
    values = (default,) * 2 if found is None else tuple(found.ints) or (found.i,) * 2
    expect(len(values) == 2 and min(values) > 0, f"its {attribute} must be two positive numbers")
    return values


def _image(x: Signal) -> tuple[int, ...]:
    expect(len(x.root.dims) == 4, "its input must have four axes")
    return fixed(x.root.dims)[1:3]


def _window_generator(layer: Layer) -> Value:
    unit = _Unit(layer)
    need(not layer.call.get("dynamic_mode", 0), "its image changes size at run time")
    window = _pair(layer, "ConvKernelDim"), _pair(layer, "Stride", 1), _pair(layer, "Dilation", 1)
    return unit.give(patches(layer.call, unit.operand(), *window), "outputDataType")


def _padding(layer: Layer) -> Value:
    unit = _Unit(layer)
    return unit.give(padded(layer.call, unit.operand(), layer.call.get("Padding", ())))


def _down_sampler(layer: Layer) -> Value:
    unit = _Unit(layer)
    x, stride = unit.operand(), _pair(layer, "Stride", 2)[0]
    return unit.give(picked(layer.call, x, *(np.arange(0, n, stride) for n in _image(x))))


def _up_sampler(layer: Layer) -> Value:
    unit, call = _Unit(layer), layer.call
    x, length = unit.operand(), call.get("OFMDim", 0)
    (height, width), places = _image(x), np.arange(min(length, 1 << 16))
    need(length == len(places) > 0 and length % height == 0, "its scale is not a whole number")
    rows = places * height // length
    return unit.give(picked(call, x, rows, np.arange(width) if call.get("DimMode", 0) else places * width // length))


def _streaming_max_pool(layer: Layer) -> Value:
    unit = _Unit(layer)
    x, kernel = unit.operand(attribute="dataType"), _pair(layer, "PoolDim")
    if 1 in _image(x):
        kernel = (1, math.prod(kernel)) if _image(x)[0] == 1 else (math.prod(kernel), 1)
    window = tuple(Slide(n, n, after=(n - 1) * layer.call.get("CeilMode", 0)) for n in kernel)
    return unit.give(greatest(layer.call, x, window, -1))


def _pool(layer: Layer) -> Value:
    unit, call = _Unit(layer), layer.call
    x, taps, channels = unit.operand(0, "InputDataType"), math.prod(_pair(layer, "KernelSize")), call.get("Channels", 0)
    outer, window = x.root.dims[:-1], (Slide(taps),)
    rows = replace(x, root=call.reshaped(x.root, (*outer, taps, channels)))
    if call.get("Function", "") == "MaxPool":
        result = greatest(call, rows, window, -1)
    else:
        need(call.get("Function", "") == "QuantAvgPool", "of its function")
        sign = "INT" if unit.type("InputDataType").limit[0] < 0 else "UINT"
        kind = datatypes.parse(f"{sign}{call.get('AccumBits', 0)}")
        assert kind is not None
        unit.state()
        total = summed(call, rows, window, -1, kind.budget("AccumBits"))
        result = shifted(call, total, call.get("Size", 1))
    return unit.give(replace(result, root=call.reshaped(result.root, (*outer, channels))), "OutputDataType")


def _global_acc_pool(layer: Layer) -> Value:
    unit = _Unit(layer)
    x, kind = unit.operand(), unit.type("inputDataType")
    image = _image(x)
    # FINN sizes the output by the input type's extreme.
    extreme = math.prod(image) * kind.limit[0 if kind.limit[0] < 0 else 1]
    output = datatypes.narrowest((extreme, extreme))
    unit.state()
    return unit.give(
        summed(layer.call, x, tuple(map(Slide, image)), -1, output.budget("its output type")), integers="acc"
    )


def _streams(layer: Layer) -> Value:
    unit, operation = _Unit(layer), layer.call.get("eltwiseOp", "Add")
    need(operation in ("Add", "Sub"), "of its operation")
    suffixes = ("0", "1") if layer.call.node.has("inputDataType0") else ("", "")
    a, b = (unit.operand(i, f"inputDataType{n}", ("input", "addend")[i]) for i, n in enumerate(suffixes))
    unit.state()
    return unit.give(added(layer, a, b.then("multiply", 1 if operation == "Add" else -1)), integers="acc")


def _channelwise(layer: Layer) -> Value:
    unit, call, function = _Unit(layer), layer.call, layer.call.get("Func", "cmp_le")
    need(function in ("add", "mul"), "of its function")
    x, parameters = unit.operand(), unit.operand(1, "paramDataType", "parameters").root.data
    if parameters is None:
        raise NotModelled("its parameters are not constants")
    values: Array = parameters.astype(np.int64).ravel()
    result = combined(call, [(x, values)]) if function == "mul" else combined(call, [(x, np.array(1))], values)
    return unit.give(result, "outputDataType")


def _label_select(layer: Layer) -> Value:
    unit, call = _Unit(layer), layer.call
    x = unit.operand()
    unit.state()
    count = call.get("K", 1)
    return best_place(call, x.root, -1) if count == 1 else call.anything("int64", (*x.root.dims[:-1], count))


def _concat(layer: Layer) -> Value:
    unit = _Unit(layer)
    parts = [unit.operand(place, site=f"input.{place}") for place in range(len(layer.call.inputs))]
    return unit.give(concatenated(layer.call, parts, -1))


def _stream(layer: Layer) -> list[Value]:
    """Buffers, copies and changes of a stream's width."""
    unit, call = _Unit(layer), layer.call
    attribute = next((name for name in ("dataType", "inputDataType") if call.node.has(name)), "")
    is_typed = attribute and datatypes.parse(call.get(attribute, ""))
    x = unit.operand(0, attribute) if is_typed else layer.signal(0)
    unit.state()
    for place in range(len(call.node.outputs)):
        layer.note(x, place)
    return [call[0]] * len(call.node.outputs)


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(("DuplicateStreams", "IODMA", "StreamingDataWidthConverter", "StreamingFIFO"), _stream),
    "AddStreams": _streams,
    "ChannelwiseOp": _channelwise,
    "ConvolutionInputGenerator": _window_generator,
    "DownSampler": _down_sampler,
    "FMPadding": _padding,
    "GlobalAccPool": _global_acc_pool,
    "LabelSelect": _label_select,
    "MVAU": _mvau,
    "Pool": _pool,
    "StreamingConcat": _concat,
    "StreamingEltwise": _streams,
    "StreamingMaxPool": _streaming_max_pool,
    "TLastMarker": _stream,
    "Thresholding": _thresholding,
    "UpsampleNearestNeighbour": _up_sampler,
    "VVAU": _vvau,
}
