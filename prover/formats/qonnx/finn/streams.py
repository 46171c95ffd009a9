"""The nodes that move, pool and join streams."""

import math
from dataclasses import replace

import numpy as np

from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Value
from prover.formats.reading.call import NotModelled, unknown_unless
from prover_encodings.errors import expect
from prover_encodings.operators.fpga import SizedSum
from prover_encodings.shapes import fixed
from prover_encodings.sites import Sizing
from prover_encodings.window import Slide

from .. import datatypes
from ..context import QonnxNode, Translator
from ..movement import concatenated, padded, patches, picked
from ..pools import best_place, greatest, shifted, summed
from ..signals import Signal, combined, constant, emit
from .unit import Unit


def _pair(layer: QonnxNode, attribute: str, default: int = 0) -> tuple[int, ...]:
    """Older files give one number for both axes."""
    found = next((a for a in layer.call.node.proto.attribute if a.name == attribute), None)
    values = (default,) * 2 if found is None else tuple(found.ints) or (found.i,) * 2
    expect(len(values) == 2 and min(values) > 0, f"its {attribute} must be two positive numbers")
    return values


def _image(x: Signal) -> tuple[int, ...]:
    expect(len(x.root.dims) == 4, "its input must have four axes")
    return fixed(x.root.dims)[1:3]


def _window_generator(layer: QonnxNode) -> Value:
    unit = Unit(layer)
    unknown_unless(not layer.call.get("dynamic_mode", 0), "its image changes size at run time")
    window = _pair(layer, "ConvKernelDim"), _pair(layer, "Stride", 1), _pair(layer, "Dilation", 1)
    return unit.give(patches(layer.call, unit.operand(), *window), "outputDataType")


def _padding(layer: QonnxNode) -> Value:
    unit = Unit(layer)
    return unit.give(padded(layer.call, unit.number(), layer.call.get("Padding", ())))


def _down_sampler(layer: QonnxNode) -> Value:
    unit = Unit(layer)
    x, stride = unit.operand(), _pair(layer, "Stride", 2)[0]
    return unit.give(picked(layer.call, x, *(np.arange(0, n, stride) for n in _image(x))))


def _up_sampler(layer: QonnxNode) -> Value:
    unit, call = Unit(layer), layer.call
    x, length = unit.operand(), call.get("OFMDim", 0)
    (height, width), places = _image(x), np.arange(min(length, 1 << 16))
    unknown_unless(length == len(places) > 0 and length % height == 0, "its scale is not a whole number")
    rows = places * height // length
    return unit.give(picked(call, x, rows, np.arange(width) if call.get("DimMode", 0) else places * width // length))


def _streaming_max_pool(layer: QonnxNode) -> Value:
    unit = Unit(layer)
    x, kernel = unit.operand(attribute="dataType"), _pair(layer, "PoolDim")
    if 1 in _image(x):
        kernel = (1, math.prod(kernel)) if _image(x)[0] == 1 else (math.prod(kernel), 1)
    window = tuple(Slide(n, n, after=(n - 1) * layer.call.get("CeilMode", 0)) for n in kernel)
    return unit.give(greatest(layer.call, x, window, -1))


def _pool(layer: QonnxNode) -> Value:
    unit, call = Unit(layer), layer.call
    x, taps, channels = unit.number(0, "InputDataType"), math.prod(_pair(layer, "KernelSize")), call.get("Channels", 0)
    outer, window = x.root.dims[:-1], (Slide(taps),)
    rows = replace(x, root=call.reshaped(x.root, (*outer, taps, channels)))
    given, sent = unit.type("InputDataType"), unit.type("OutputDataType")
    is_maximum = call.get("Function", "") == "MaxPool"
    if given.is_signed != sent.is_signed or (is_maximum and given.limit != sent.limit):
        rule = "InputDataType and OutputDataType must have one sign, and for a maximum one width"
        unit.claim_own("types", constant(0), (1, 1), rule)
    if is_maximum:
        result = greatest(call, rows, window, -1)
    else:
        unknown_unless(call.get("Function", "") == "QuantAvgPool", "of its function")
        sign = "INT" if given.is_signed else "UINT"
        kind = datatypes.parse(f"{sign}{call.get('AccumBits', 0)}")
        assert kind is not None
        unit.state()
        total = summed(call, rows, window, -1, kind.budget("AccumBits"))
        result = shifted(call, total, call.get("Size", 1))
    return unit.give(replace(result, root=call.reshaped(result.root, (*outer, channels))), "OutputDataType")


def _global_acc_pool(layer: QonnxNode) -> Value:
    unit = Unit(layer)
    x, kind = unit.number(), unit.type("inputDataType")
    image = _image(x)
    # FINN sizes the output by the input type's extreme.
    extreme = math.prod(image) * kind.limit[0 if kind.limit[0] < 0 else 1]
    output = datatypes.narrowest((extreme, extreme))
    unit.state()
    return unit.give(
        summed(layer.call, x, tuple(map(Slide, image)), -1, output.budget("its output type")), integers="acc"
    )


def _streams(layer: QonnxNode) -> Value:
    unit, operation = Unit(layer), layer.call.get("eltwiseOp", "Add")
    unknown_unless(operation in ("Add", "Sub"), "of its operation")
    suffixes = ("0", "1") if layer.call.node.has("inputDataType0") else ("", "")
    a, b = (unit.number(i, f"inputDataType{n}", ("input", "addend")[i]) for i, n in enumerate(suffixes))
    (a_lo, a_hi), (b_lo, b_hi) = (unit.type(f"inputDataType{n}").limit for n in suffixes)
    if (a_lo < 0) != (b_lo < 0):
        unit.claim_own("types", constant(0), (1, 1), "its two input types must have one sign")
    # FINN sizes the output by one extreme of the input types.
    extreme = -max(a_hi - b_lo, b_hi - a_lo) if operation == "Sub" else a_lo + b_lo or a_hi + b_hi
    unit.state()
    total = combined(layer.call, [(a, np.array(1)), (b, np.array(1 if operation == "Add" else -1))])
    sizing = Sizing(total.limit, datatypes.narrowest((extreme, extreme)).budget("its output type"))
    total = replace(total, root=emit(layer.call, SizedSum(sizing), total.root))
    return unit.give(total, "outputDataType" * bool(layer.call.get("outputDataType", "")), "acc")


def _channelwise(layer: QonnxNode) -> Value:
    unit, call, function = Unit(layer), layer.call, layer.call.get("Func", "cmp_le")
    unknown_unless(function in ("add", "mul"), "of its function")
    x, parameters = unit.number(), unit.number(1, "paramDataType", "parameters").root.data
    if parameters is None:
        raise NotModelled("its parameters are not constants")
    values: Array = parameters.astype(np.int64).ravel()
    result = combined(call, [(x, values)]) if function == "mul" else combined(call, [(x, np.array(1))], values)
    return unit.give(result, "outputDataType")


def _label_select(layer: QonnxNode) -> Value:
    unit, call = Unit(layer), layer.call
    x = unit.number()
    if call.get("outputDataType", ""):  # or else FINN picks one that is wide enough
        kind = unit.type("outputDataType")
        last = constant(fixed(x.root.dims)[-1] - 1)
        unit.claim_own("output", last, kind.limit, f"the last label must fit outputDataType, {kind.name}")
    unit.state()
    count = call.get("K", 1)
    return best_place(call, x.root, -1) if count == 1 else call.anything("int64", (*x.root.dims[:-1], count))


def _concat(layer: QonnxNode) -> Value:
    unit = Unit(layer)
    parts = [unit.operand(place, site=f"input.{place}") for place in range(len(layer.call.inputs))]
    return unit.give(concatenated(layer.call, parts, -1))


def _stream(layer: QonnxNode) -> list[Value]:
    """Buffers, copies and changes of a stream's width."""
    unit, call = Unit(layer), layer.call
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
    "Pool": _pool,
    "StreamingConcat": _concat,
    "StreamingEltwise": _streams,
    "StreamingMaxPool": _streaming_max_pool,
    "TLastMarker": _stream,
    "UpsampleNearestNeighbour": _up_sampler,
}
