"""Pools. The greatest of a curve's values is the curve of the greatest, or least, integer; a mean is a scaled sum."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from prover.formats.onnx.scope import Call, from_end
from prover.formats.onnx.values import Value
from prover.formats.onnx.windows import pool_window
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.graph.draft import Output
from prover_encodings.errors import expect
from prover_encodings.operators.fpga import SumPool
from prover_encodings.operators.pooling import MaxPool
from prover_encodings.operators.ranking import PlaceOfExtreme
from prover_encodings.shapes import Shape, fixed
from prover_encodings.sites import Budget, Sizing
from prover_encodings.window import Slide

from .context import QonnxNode, Translator
from .curves import Curve
from .operands import aligned, plain, worth
from .signals import MOST, Signal, combined, emit
from .steps import rounded

Window = tuple[Slide, ...]


def _layout(layer: QonnxNode) -> tuple[int, Shape]:
    """The channel axis, counted from the end, and the image's lengths."""
    dims = layer.call[0].dims
    expect(len(dims) >= 3, "the input must have a batch, channels and an image")
    return (-1, dims[1:-1]) if layer.is_channels_last else (1 - len(dims), dims[2:])


def _window(layer: QonnxNode, image: Shape) -> Window:
    return tuple(map(Slide, fixed(image))) if layer.op.startswith("Global") else pool_window(layer.call, image)


def _image_axes(window: Window, axis: int) -> list[int]:
    return [a for a in range(-1 - len(window), 0) if a != axis]


def greatest(call: Call, x: Signal, window: Window, axis: int) -> Signal:
    shape, signs = x.curve.shape, x.curve.signs
    unknown_unless(
        all(-a > len(shape) or shape[a] == 1 for a in _image_axes(window, axis)), "its curve changes within a window"
    )
    unknown_unless(x.root.is_integer or (signs == 1).all(), "it falls")
    rising = combined(call, [(x, signs)])
    root = emit(call, MaxPool(window, axis), rising.root, dtype=rising.root.dtype)
    return replace(rising, root=root, curve=Curve().then("multiply", signs) + x.curve, in_hardware=x.in_hardware)


def _max_pool(layer: QonnxNode) -> Value | None:
    call, (axis, image) = layer.call, _layout(layer)
    unknown_unless(not any(call.node.outputs[1:]), "its indices are used")
    window = _window(layer, image)
    floats = call.emit(MaxPool(window, axis), call[0]) if layer.is_channels_last else None
    with suppress(NotModelled):
        layer.note(greatest(call, layer.signal(0), window, axis))
    return floats


def summed(call: Call, x: Signal, window: Window, axis: int, declared: Budget | None = None) -> Signal:
    """Of integers with no curve."""
    count, (lo, hi) = math.prod(slide.kernel for slide in window), x.limit
    if any(slide.pads for slide in window):
        lo, hi = min(lo, 0), max(hi, 0)
    limit = count * lo, count * hi
    unknown_unless(max(map(abs, limit)) <= MOST, "its sum has over 61 bits")
    return Signal(emit(call, SumPool(window, axis, Sizing(limit, declared)), x.root), limit)


def _mean(layer: QonnxNode, window: Window, axis: int, divisor: int) -> Signal:
    x = layer.signal(0)
    unknown_unless(x.is_quantised, "its input is not quantised")
    x, scale = aligned(layer.call, x, _image_axes(window, axis), "its input")
    return worth(summed(layer.call, x, window, axis), scale).then("divide", divisor)


def _average_pool(layer: QonnxNode) -> None:
    call, (axis, image) = layer.call, _layout(layer)
    window = _window(layer, image)
    counts_all = call.get("count_include_pad", 0) and not call.get("ceil_mode", 0)
    unknown_unless(counts_all or not any(slide.pads for slide in window), "its divisor changes at the border")
    layer.note(_mean(layer, window, axis, math.prod(slide.kernel for slide in window)))


def _reduce(layer: QonnxNode) -> None:
    """Over the whole image, in either layout."""
    call, dims = layer.call, fixed(layer.call[0].dims)
    axes = sorted(from_end(axis, len(dims)) for axis in call.integers(1, "axes"))
    others = [axis for axis in range(1 - len(dims), 0) if axis not in axes]
    unknown_unless(axes and len(others) == 1 and len(axes) == len(dims) - 2, "it is not over an image")
    window = tuple(Slide(dims[axis]) for axis in axes)
    mean = _mean(layer, window, others[0], math.prod(dims[a] for a in axes) if layer.op == "ReduceMean" else 1)
    if not call.get("keepdims", 1):
        shape = dims[0], dims[others[0]]
        curve = mean.curve.moved(lambda c: np.broadcast_to(c, fixed(mean.root.dims)).reshape(shape))
        mean = replace(mean, root=call.reshaped(mean.root, shape), curve=curve)
    layer.note(mean)


def shifted(call: Call, total: Signal, shift: int) -> Signal:
    expect(0 <= shift <= 64, "its shift must lie between 0 and 64")
    lo, hi = total.limit
    return rounded(call, total.then("divide", 2.0**shift), lo >> shift, hi >> shift, "floor") if shift else total


def _quant_avg_pool(layer: QonnxNode) -> Value:
    call = layer.call
    slide, bits = Slide(call.get("kernel", 0), call.get("stride", 0)), call.get("ibits", 0)
    expect(1 <= bits <= 64 and len(call[0].dims) == 4, "it needs four axes, and 1 to 64 input bits")
    axis = -1 if call.get("data_layout", "NCHW") == "NHWC" else -3
    total = summed(call, plain(call, layer.signal(0), "its input"), (slide, slide), axis)
    shift = (((1 << bits) - 1) * slide.kernel**2).bit_length() - call.get("obits", 0)
    return layer.give(shifted(call, total, max(shift, 0)))


def best_place(call: Call, x: Value, axis: int, least: bool = False) -> Value:
    """Of the first greatest element along an axis from the end, which stays with length 1."""
    shape = tuple(1 if a == axis else n for a, n in enumerate(x.dims, -len(x.dims)))
    operator, outputs = PlaceOfExtreme(axis, least), [Output("int64", shape=shape)]
    return call.scope.node(operator, [x], outputs, call.node.name, call.node.proto.op_type)[0]


def _top(layer: QonnxNode) -> list[Value]:
    """FINN ends a classifier with the place of its best class."""
    call = layer.call
    unknown_unless(call.integers(1) == (1,) and call[0].data is None, "it picks more than one")
    place = best_place(call, call[0], from_end(call.get("axis", -1), len(call[0].dims)), not call.get("largest", 1))
    return [call.anything("float32", place.shape), place]


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), _average_pool),
    **dict.fromkeys(("GlobalMaxPool", "MaxPool", "MaxPoolNHWC"), _max_pool),
    **dict.fromkeys(("ReduceMean", "ReduceSum"), _reduce),
    "QuantAvgPool2d": _quant_avg_pool,
    "TopK": _top,
}
