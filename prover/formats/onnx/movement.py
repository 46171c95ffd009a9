"""Operators that only move or compare values, of integer and float tensors alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from prover.formats.reading.call import NotModelled, unknown_unless
from prover.formats.reading.regrouping import depth_to_space, space_to_depth
from prover_encodings.errors import expect
from prover_encodings.operators.floating import FloatFunction
from prover_encodings.operators.movement import Concat, Pad, Pick, Slice, Split, Transpose
from prover_encodings.operators.pointwise import Clamp, Relu
from prover_encodings.operators.pooling import MaxPool
from prover_encodings.operators.rescaled import Extreme
from prover_encodings.shapes import MOST_ELEMENTS, Shape, describe, filled, fixed, is_fixed, size

from . import indexed
from .protos import Array
from .scope import Call, Handler, from_end
from .values import FREE, Origin, Value
from .windows import layout, pool_window

_MOST_PLACES = 1 << 16
"""Not modelled past it: in ONNX, an axis of a Resize; an Expand, or a Gather at constants, is no longer exact."""


def lengths(value: Value) -> Shape:
    """The elements of a tensor that holds a shape."""
    unknown_unless(
        value.known is not None or value.shape in [(n,) for n in range(1, 9)], "a shape's length is not known"
    )
    if value.known is None:
        return (None,) * size(value.dims)
    expect(value.known.dtype.kind == "i" and value.known.size <= 64, "a shape must be a short list of integers")
    return tuple(None if n == FREE else n for n in value.known.ravel().tolist())


def _product(shape: Shape) -> int | None:
    return size(shape) if is_fixed(shape) else None


def _identity(call: Call) -> Value:
    unknown_unless(not call.optional(2) or not call.constant(2).any(), "it is in training mode")
    unknown_unless(not any(call.node.outputs[1:]), "its mask is used")
    return call[0]


def _reshape(call: Call) -> Value:
    x, shape = call[0], list(lengths(call[1]) if call.optional(1) else call.get("shape", ()))
    expect(shape.count(-1) <= 1 and min(filled(tuple(shape), 0), default=0) >= -1, f"{shape} is not a shape")
    computed = None in shape
    if 0 in shape and not call.get("allowzero", 0):
        expect(0 not in shape[len(x.dims) :], f"{shape} copies an axis that the input lacks")
        shape = [x.dims[axis] if n == 0 else n for axis, n in enumerate(shape)]
    if x.shape is not None and is_fixed(x.shape) and shape.count(None) + shape.count(-1) == 1:
        rest = math.prod(n for n in shape if n not in (None, -1)) or 1
        shape = [size(x.shape) // rest if n in (None, -1) else n for n in shape]
    result = tuple(None if n == -1 else n for n in shape)
    # Two free lengths that were computed need not be the input's own.
    return call.anything(x.dtype, result) if computed and result.count(None) > 1 else call.reshaped(x, result)


def _flatten(call: Call) -> Value:
    dims, axis = call[0].dims, call.get("axis", 1)
    expect(-len(dims) <= axis <= len(dims), f"shape {describe(dims)} has no axis {axis}")
    return call.reshaped(call[0], (_product(dims[:axis]), _product(dims[axis:])))


def _squeeze(call: Call) -> Value:
    dims, given = call[0].dims, call.integers(1, "axes")
    axes = {from_end(axis, len(dims)) for axis in given} or {a for a in range(-len(dims), 0) if fixed(dims)[a] == 1}
    expect(all(dims[axis] in (1, None) for axis in axes), f"shape {describe(dims)} cannot lose axes {list(given)}")
    return call.reshaped(call[0], tuple(n for axis, n in enumerate(dims, -len(dims)) if axis not in axes))


def _unsqueeze(call: Call) -> Value:
    dims, given = list(call[0].dims), call.integers(1, "axes")
    rank = len(dims) + len(given)
    axes = {from_end(axis, rank) for axis in given}
    expect(len(axes) == len(given), "it names an axis twice")
    return call.reshaped(call[0], tuple(1 if axis in axes else dims.pop(0) for axis in range(-rank, 0)))


def _transpose(call: Call) -> list[Value]:
    return call.move(Transpose(call.get("perm", tuple(reversed(range(len(call[0].dims)))))), call[0])


def _concat(call: Call) -> list[Value]:
    parts = [value for value in call.given if 0 not in value.dims] or [call[0]]
    unknown_unless(
        len({value.dtype for value in parts}) == 1 and len(parts) <= Concat.arity[1], "its operands are not alike"
    )
    axis = from_end(call.get("axis", 1), len(parts[0].dims))
    unknown_unless(
        len({tuple(n is None for n in v.dims[:axis] + v.dims[axis:][1:]) for v in parts}) == 1, "a length is free"
    )
    if parts[0].dtype == "int64" and all(
        v.shape == (1,) and v.origin < Origin.NETWORK for v in parts if v.known is None
    ):
        # One unknown length should not hide the others of a shape.
        parts = [Value.of(np.array([FREE])) if v.known is None else v for v in parts]
    return call.move(Concat(axis), *parts)


def _split(call: Call) -> list[Value]:
    x, count = call[0], len(call.node.outputs)
    axis, given = from_end(call.get("axis", 0), len(x.dims)), call.integers(1, "split")
    if not given:
        (length,) = fixed((x.dims[axis],))
        each = -(-length // max(count, 1))
        given = (*(each,) * (count - 1), length - each * (count - 1))
    unknown_unless(0 not in given, "a part is empty")
    return call.move(Split(axis, given), x, count=count)


def _slice(call: Call) -> list[Value]:
    dims, starts, ends = call[0].dims, call.integers(1, "starts"), call.integers(2, "ends")
    axes, steps = call.integers(3, "axes") or range(len(starts)), call.integers(4) or (1,) * len(starts)
    expect(len(starts) == len(ends) == len(axes) == len(steps) and all(steps), "its starts, ends and steps differ")
    ranges: list[tuple[int | None, int | None, int]] = [(None, None, 1)] * len(dims)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = from_end(axis, len(dims))
        if (start, step) != (0, 1) or end < MOST_ELEMENTS:
            (n,) = fixed((dims[axis],))
            # Unlike Python, ONNX moves a start before the beginning onto the first element; and the
            # runtime takes the largest integer to mean the far end in either direction.
            far = step < 0 and end in (2**31 - 1, 2**63 - 1)
            found = range(n)[max(start, -n) : None if far else end : step]
            if not found:
                return [_empty(call, axis)]
            ranges[axis] = (found.start, found.stop if 0 <= found.stop <= n else None, max(-n, min(step, n)))
    return call.move(Slice(tuple(ranges)), call[0])


def _empty(call: Call, axis: int) -> Value:
    x = call[0]
    unknown_unless(x.known is not None, "its result is empty")
    return Value.of(np.take(x.known, np.zeros(0, np.intp), axis))  # type: ignore[arg-type]


def pads_with_zero(call: Call) -> bool:
    fill = call[2].data if call.optional(2) else np.array(call.get("value", 0.0))
    return fill is not None and not fill.any()


def pad(call: Call) -> list[Value]:
    x, pads = call[0], call.integers(1, "pads")
    axes = [from_end(axis, len(x.dims)) for axis in call.integers(3) or range(len(x.dims))]
    expect(len(pads) == 2 * len(axes), f"{len(pads)} pads do not suit {len(axes)} axes")
    by_axis = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    widths = [by_axis.get(axis, (0, 0)) for axis in range(-len(x.dims), 0)]
    mode = call.get("mode", "constant")
    unknown_unless(x.dims and (x.is_integer or x.dtype == "float32"), "only integers and float32 are computed")
    if min(pads) < 0:
        unknown_unless(mode == "constant", "runtimes disagree on cropping in this mode")
        crop = tuple((max(-before, 0) or None, min(after, 0) or None, 1) for before, after in widths)
        (x,) = call.move(Slice(crop), x)
    fill = call.optional(2) or Value.of(np.array(call.get("value", 0.0) if not x.is_integer else 0, x.dtype))
    expect(fill.dtype == x.dtype, "its constant has another type than its input")
    _unknown_unless_number(fill)
    return call.move(Pad(tuple((max(before, 0), max(after, 0)) for before, after in widths), mode), x, fill)


def _unknown_unless_number(value: Value) -> None:
    unknown_unless(value.data is None or not np.isnan(value.data).any(), "a constant is NaN")


def _pick(call: Call, x: Value, places: Sequence[Array | None]) -> Value:
    """Along each axis, the elements at some places, or all."""
    counts = [n if p is None else len(p) for p, n in zip(places, fixed(x.dims), strict=True)]
    unknown_unless(all(counts) and math.prod(counts) <= (MOST_ELEMENTS if x.known is None else 1 << 22), "of its size")
    return call.move(Pick(tuple(None if p is None else tuple(p.tolist()) for p in places)), x)[0]


def _gather(call: Call) -> Value:
    x, index = call[0], call[1]
    axis = from_end(call.get("axis", 0), len(x.dims)) + len(x.dims)
    expect(index.dtype in ("int32", "int64") or index.shape is None, "its indices must be int32 or int64")
    if index.data is None or index.data.size > _MOST_PLACES or not is_fixed(x.dims):
        return indexed.along(call, axis)
    length, places = fixed(x.dims)[axis], index.data.ravel()
    expect(((-length <= places) & (places < length)).all(), f"an index lies outside 0..{length - 1}")
    picked = _pick(call, x, [places % max(length, 1) if a == axis else None for a in range(len(x.dims))])
    return _reshaped(call, picked, (*x.dims[:axis], *index.dims, *x.dims[axis + 1 :]))


def _reshaped(call: Call, x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else call.reshaped(x, shape)


def _repeated(call: Call, x: Value, shape: Shape) -> Value:
    """`x` tiled to a shape."""
    expect(min(filled(shape, 0), default=0) >= 0, f"{describe(shape)} is not a shape")
    if not (is_fixed(shape) and is_fixed(x.dims) and all(shape) and max(fixed(shape), default=0) <= _MOST_PLACES):
        return call.anything(x.dtype, shape)
    pairs = zip(fixed(shape), fixed(x.dims), strict=True)
    return _pick(call, x, [None if m == n else np.arange(m) % n for m, n in pairs]) if shape != x.shape else x


def _expand(call: Call) -> Value:
    x, wanted = call[0], lengths(call[1])
    rank = max(len(wanted), len(x.dims))
    dims, wanted = ((1,) * (rank - len(shape)) + shape for shape in (x.dims, wanted))
    expect(all(m == n or {m, n} & {1, None} for m, n in zip(dims, wanted, strict=True)), "its shapes do not broadcast")
    shape = tuple(n if m == 1 or (m is None and n != 1) else m for m, n in zip(dims, wanted, strict=True))
    return _repeated(call, _reshaped(call, x, dims), shape)


def _tile(call: Call) -> Value:
    x, repeats = call[0], lengths(call[1])
    expect(len(repeats) == len(x.dims), "it needs one repeat for each axis")
    return _repeated(call, x, tuple(m and n and m * n for m, n in zip(x.dims, repeats, strict=True)))


def _depth_to_space(call: Call) -> Value:
    expect(len(call[0].dims) == 4 and call.get("blocksize", 0) > 0, "it needs four axes and a block size")
    shape, block = fixed(call[0].dims), call.get("blocksize", 0)
    if call.node.op == "SpaceToDepth":
        steps = space_to_depth("NCHW", shape, block)
    else:
        steps = depth_to_space("NCHW", shape, block, channel_first=call.get("mode", "DCR") == "CRD")
    (ordered,) = call.move(Transpose(steps.order), call.reshaped(call[0], steps.split))
    return call.reshaped(ordered, steps.shape)


# From an output's place, the scale and the two lengths to an input's place, in float32.
_COORDINATES: dict[str, Callable[..., Array]] = {
    "asymmetric": lambda x, scale, m, n: x / scale,
    "half_pixel": lambda x, scale, m, n: (x + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda x, scale, m, n: (x + 0.5) / scale - 0.5 if m > 1 else x * 0,
    "tf_half_pixel_for_nn": lambda x, scale, m, n: (x + 0.5) / scale,
    "align_corners": lambda x, scale, m, n: x * (n - 1) / (m - 1) if m > 1 else x * 0,
}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x.astype(float) - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x.astype(float) + 0.5),
}


def _resize(call: Call) -> Value:
    unknown_unless(call.get("mode", "nearest") == "nearest", "it interpolates")
    x, dims = call[0], fixed(call[0].dims)
    transform = _COORDINATES.get(call.get("coordinate_transformation_mode", "half_pixel"))
    nearest = _NEAREST.get(call.get("nearest_mode", "round_prefer_floor"))
    stretches = call.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if not (transform and nearest and stretches and call.opset >= 11 and all(dims)):
        raise NotModelled("of its options")
    axes = [from_end(axis, len(dims)) for axis in call.get("axes", ()) or range(len(dims))]
    by_size = bool(call.optional(3) and call.constant(3).size)
    given = call.constant(3 if by_size else 2).astype(np.float32).ravel()
    expect(len(given) == len(axes) and (given > 0).all(), "it needs a positive scale or size for each axis")
    places: list[Array | None] = [None] * len(dims)
    for axis, value in zip(axes, given, strict=True):
        n = dims[axis]
        unknown_unless(float(value) * (1 if by_size else n) <= _MOST_PLACES, "of its size")
        m, scale = (int(value), value / np.float32(n)) if by_size else (int(value * np.float32(n)), value)
        if scale != 1:
            found = nearest(transform(np.arange(m, dtype=np.float32), scale, m, n))
            places[axis] = np.clip(found, 0, n - 1).astype(int)
    # Whatever the scales are, the runtime copies a tensor whose shape stays.
    return x if all(p is None or len(p) == n for p, n in zip(places, dims, strict=True)) else _pick(call, x, places)


def _max_pool(call: Call) -> Value:
    unknown_unless(not any(call.node.outputs[1:]), "its indices are used")
    nhwc, dims = call.node.op.endswith("NhwcMaxPool"), call[0].dims
    axis, image = (-1, dims[1:-1]) if nhwc else layout(call, dims)
    return call.emit(MaxPool(pool_window(call, image), axis), call[0])


def clip_ends(call: Call) -> tuple[float, float]:
    ends = [call.get("min", -math.inf), call.get("max", math.inf)]
    for place in 1, 2:
        if call.optional(place):
            expect(call.constant(place).size == 1, "each end must be one value")
            ends[place - 1] = call.constant(place).item()
    unknown_unless(not any(map(math.isnan, ends)), "a constant is NaN")
    return min(ends), ends[1] if ends[0] > ends[1] else max(ends)


def _clip_between(call: Call) -> Value:
    """For integers with an end that varies."""
    x = call[0]
    unknown_unless(x.origin is not Origin.SHAPE and is_fixed(x.dims), "a length is free")
    for place in 1, 2:
        if end := call.optional(place):
            expect(end.dtype == x.dtype and size(fixed(end.dims)) == 1, "each end must be one value of its type")
            x = call.emit(Extreme(least=place == 2), x, _reshaped(call, end, ()))
    return x


def _clip(call: Call) -> list[Value]:
    if call[0].is_integer and any(end.data is None for end in call.given[1:]):
        return [_clip_between(call)]
    x, (lo, hi) = call[0], clip_ends(call)
    unknown_unless(
        x.dtype not in ("bool", "int4", "uint4") and (x.known is None or x.data is not None), "a length is free"
    )
    if x.is_integer:
        info = np.iinfo(x.dtype)
        lo, hi = (int(min(max(end, info.min), info.max)) for end in (lo, hi))
    return _clamp_roughly(call, lo, hi) if x.may_be_nan else call.move(Clamp(lo, hi), x)


def _clamp_roughly(call: Call, lo: float, hi: float) -> list[Value]:
    """A NaN passes a clamp and is then quantised to an end of the type, so the clamp must bound nothing."""
    x = call[0]
    for kind, end in ("maximum", lo), ("minimum", hi):
        x = call.emit(FloatFunction(kind), x, Value.of(np.array(end, np.float32)))
    return [x]


def _relu(call: Call) -> list[Value]:
    if call[0].may_be_nan:
        return _clamp_roughly(call, 0, math.inf)
    return call.move(Relu(), replace(call[0], known=None) if call[0].data is not call[0].known else call[0])


HANDLERS: dict[str, Handler] = {
    "Clip": _clip,
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Dropout": _identity,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Identity": _identity,
    "MaxPool": _max_pool,
    "Pad": pad,
    "Relu": _relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "SpaceToDepth": _depth_to_space,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
    "com.microsoft.NhwcMaxPool": _max_pool,
}

OF_ONE_TENSOR = HANDLERS.keys() - {"Clip", "Concat", "Pad", "Relu"}
"""Every element of their results is an element of their first operand."""
