"""Operators that only move values. They move a signal's integers, and its curve's constants with them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prover.formats.onnx.movement import HANDLERS
from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import Call, from_end
from prover.formats.onnx.values import Value
from prover.formats.reading.call import NotModelled, unknown_unless
from prover_encodings.errors import expect
from prover_encodings.operators.movement import Concat, Pad, Pick, Transpose
from prover_encodings.shapes import fixed
from prover_encodings.window import Slide

from .context import QonnxNode, Translator
from .curves import compressed, whole
from .operands import scaled, worth
from .signals import Signal

_REARRANGING = "DepthToSpace Dropout Expand Flatten Gather Identity Reshape Resize Slice SpaceToDepth Split Squeeze"
_MOST_PLACES = 1 << 22
"""Not modelled past it: in QONNX, pixels times the kernel's positions of an Im2Col or one of FINN's windows."""


def _results(call: Call, op: str, x: Value) -> Sequence[Value]:
    made = HANDLERS[op](call.on(x))
    return [made] if isinstance(made, Value) else made


def _rearrange(layer: QonnxNode) -> None:
    call, x = layer.call, layer.signal(0)
    unknown_unless(x.root.is_integer or x.curve.operations, "nothing is known of it")
    unknown_unless(all(value.data is not None for value in call.given[1:]) or layer.op == "Reshape", "its places vary")
    for place, root in enumerate(_results(call, layer.op, x.root)[: len(call.node.outputs)]):

        def move(constant: Array, place: int = place) -> Array:
            indices = np.broadcast_to(np.arange(constant.size).reshape(constant.shape), fixed(x.root.dims))
            moved = _results(call, layer.op, Value.of(np.ascontiguousarray(indices)))[place].data
            if moved is None:
                raise NotModelled("its constants cannot be moved")
            return constant.ravel()[moved]

        layer.note(replace(x, root=root, curve=x.curve.moved(move)), place)


def integers_of(call: Call, x: Signal) -> tuple[Signal, Array]:
    found = scaled(call, x) if x.is_quantised else None
    if found is None:
        raise NotModelled("an operand is not quantised")
    return found


def _including(x: Signal, root: Value, fill: int) -> Signal:
    stride = x.stride if (fill - x.limit[0]) % x.stride == 0 else 1
    return Signal(root, (min(x.limit[0], fill), max(x.limit[1], fill)), stride=stride)


def _fill(scale: Array, value: float) -> int:
    levels = whole(compressed(np.asarray(value / scale)))
    if levels is None or levels.size != 1:
        raise NotModelled("its padding is no whole number of steps")
    return int(levels.item())


def _pad(layer: QonnxNode) -> None:
    call = layer.call
    x, scale = integers_of(call, layer.signal(0))
    unknown_unless(x.root.dtype == "int64" and (not call.optional(2) or call.constant(2).size == 1), "of its operands")
    fill = _fill(scale, call.constant(2).item() if call.optional(2) else call.get("value", 0.0))
    inputs = (x.root, call.optional(1), Value.of(np.array(fill)), call.optional(3))
    (root,) = _results(replace(call, inputs=inputs), "Pad", x.root)
    pads = call.integers(1, "pads")
    varying = [axis for axis in range(-scale.ndim, 0) if scale.shape[axis] > 1]
    unknown_unless(
        not varying or not (call.optional(3) or any(pads[a] or pads[a - len(pads) // 2] for a in varying)), "of axes"
    )
    layer.note(worth(_including(x, root, fill), scale))


def concatenated(call: Call, parts: Sequence[Signal], axis: int) -> Signal:
    found = [integers_of(call, part) for part in parts]
    unknown_unless(len(found) <= Concat.arity[1], "it has too many operands")
    (root,) = call.move(Concat(axis), *(x.root for x, _ in found), dtype="int64")
    scale = np.concatenate([np.broadcast_to(scale, fixed(x.root.dims)) for x, scale in found], axis)
    limit = min(x.limit[0] for x, _ in found), max(x.limit[1] for x, _ in found)
    return worth(Signal(root, limit, stride=2 if all(x.is_bipolar for x, _ in found) else 1), scale)


def _concat(layer: QonnxNode) -> None:
    call = layer.call
    unknown_unless(call[0].dtype == "float32", "it joins indices")
    parts = [layer.signal(place) for place in range(len(call.inputs))]
    layer.note(concatenated(call, parts, from_end(call.get("axis", 1), len(call[0].dims))))


def padded(call: Call, x: Signal, pads: Sequence[int], fill: int = 0) -> Signal:
    """A root in NHWC, with pads at the top, left, bottom and right."""
    expect(len(x.root.dims) == len(pads) == 4 and min(pads) >= 0, "it needs four axes and four pads")
    if not any(pads):
        return x
    widths = (0, 0), (pads[0], pads[2]), (pads[1], pads[3]), (0, 0)
    dtype = "int64" if x.root.is_integer else "float32"
    return _including(x, call.move(Pad(widths), x.root, Value.of(np.array(fill, dtype)), dtype=dtype)[0], fill)


def picked(call: Call, x: Signal, rows: Array, columns: Array) -> Signal:
    """Some rows and columns of a root in NHWC."""
    unknown_unless(0 < rows.size * columns.size <= _MOST_PLACES, "its image is empty, or too large")
    places = None, tuple(rows.ravel().tolist()), tuple(columns.ravel().tolist()), None
    return replace(x, root=call.move(Pick(places), x.root)[0])


def patches(call: Call, x: Signal, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Signal:
    """Each window of a root in NHWC as one pixel, ordered by row, column and channel."""
    agree = len(x.root.dims) == 4 and len(kernel) == len(strides) == len(dilations) == 2
    expect(agree, "it needs four axes, and a kernel, strides and dilations for two")
    batch, *image, channels = fixed(x.root.dims)
    slides = list(map(Slide, kernel, strides, dilations))
    height, width = (slide.outputs(n) for slide, n in zip(slides, image, strict=True))
    expect(min(height, width) > 0, "its input is too small for its window")
    unknown_unless(height * width * kernel[0] * kernel[1] <= _MOST_PLACES, "its image is too large")
    places = (s.sources(n, np.arange(s.outputs(n))[:, None]) for s, n in zip(slides, image, strict=True))
    split = call.reshaped(picked(call, x, *places).root, (batch, height, kernel[0], width, kernel[1], channels))
    (ordered,) = call.move(Transpose((0, 1, 3, 2, 4, 5)), split)
    return replace(x, root=call.reshaped(ordered, (batch, height, width, kernel[0] * kernel[1] * channels)))


def _im2col(layer: QonnxNode) -> Value:
    call, x = layer.call, layer.signal(0)
    window = call.get("kernel_size", ()), call.get("stride", ()), call.get("dilations", (1, 1))
    pads, fill = call.get("pad_amount", (0, 0, 0, 0)), call.get("pad_value", 0)
    if not x.is_quantised:
        return patches(call, padded(call, Signal(call[0]), pads, fill), *window).root
    x, scale = integers_of(call, x)
    unknown_unless(compressed(scale).ndim <= 1, "its scale changes from pixel to pixel")
    result = patches(call, padded(call, x, pads, _fill(scale, fill)), *window)
    scale = compressed(scale)
    return layer.give(worth(result, np.tile(scale, math.prod(window[0])) if scale.ndim else scale))


def _marker(layer: QonnxNode) -> Value:
    layer.note(layer.signal(0))
    return layer.call[0]


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys((*_REARRANGING.split(), "Tile", "Transpose", "Unsqueeze"), _rearrange),
    "Concat": _concat,
    "DebugMarker": _marker,
    "Im2Col": _im2col,
    "Pad": _pad,
}
