"""The types and shapes of the outputs of a node that is not modelled.

A length or a rank may always be left unknown, but one that is given must be right. ONNX's own
inference is not used, since a damaged node can make it abort the process.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import onnx

from prover import limits
from prover.formats.reading.call import NotModelled, unknown_unless
from prover_encodings.errors import InvalidOperator
from prover_encodings.shapes import Shape, filled, fixed, is_fixed
from prover_encodings.window import Taps

from . import catalogue
from .protos import TYPE_NAMES, UNKNOWN_TYPE, declared_shape
from .scope import Call, from_end
from .values import Value
from .windows import layout, pool_window, window


def results(call: Call) -> list[Value]:
    found = []
    for place, name in enumerate(call.node.outputs):
        dtype, shape = UNKNOWN_TYPE, None
        with suppress(NotModelled, InvalidOperator):
            dtype = _type(call, place)
        with suppress(NotModelled, InvalidOperator):
            if call.node.op in _SHAPES and (not place or call.node.op in ("MaxPool", "Split", "TopK")):
                shape = _SHAPES[call.node.op](call)
        found.append(_completed(dtype, shape, call.scope.declared.get(name)))
    return found


def _completed(dtype: str, shape: Shape | None, declared: onnx.TypeProto | None) -> Value:
    """The lengths that a file declares go stale when its inputs are resized, but not the types and ranks."""
    if declared and dtype == UNKNOWN_TYPE:
        dtype = TYPE_NAMES.get(declared.tensor_type.elem_type, dtype)
    if declared and shape is None and (stale := declared_shape(declared)) is not None:
        shape = (None,) * len(stale)
    lengths = filled(shape or (), 1)
    sane = len(lengths) <= limits.MOST_AXES and min(lengths, default=0) >= 0
    return Value(dtype, shape if sane and math.prod(n or 1 for n in lengths) <= limits.MOST_ELEMENTS else None)


def _type(call: Call, place: int) -> str:
    op = call.node.proto.op_type
    if call.node.op not in catalogue.KNOWN:
        return UNKNOWN_TYPE
    if op == "DynamicQuantizeLinear":
        return call[0].dtype if place == 1 else "uint8"
    if op == "Split" or (not place and op not in _OTHER_TYPES and op not in _TYPE_OF_OPERAND):
        return call[0].dtype
    if place:
        return {"Dropout": "bool", "MaxPool": "int64", "TopK": "int64", "Unique": "int64"}.get(op, UNKNOWN_TYPE)
    if code := call.get("to" if op == "Cast" else "output_dtype", 0):
        return TYPE_NAMES.get(code, UNKNOWN_TYPE)
    operand = call.optional(_TYPE_OF_OPERAND[op]) if op in _TYPE_OF_OPERAND else None
    return operand.dtype if operand else _OTHER_TYPES.get(op, UNKNOWN_TYPE)


# Where a first output does not have the first operand's type: whose it has, and its type failing that.
_TYPE_OF_OPERAND = {
    **dict.fromkeys(("CastLike", "DequantizeLinear", "QLinearWhere", "Where"), 1),
    **dict.fromkeys(("EmbedLayerNormalization", "OneHot", "QLinearConcat", "QuantizeLinear"), 2),
    **dict.fromkeys(("GatherBlockQuantized", "QAttention"), 2),
    "QGemm": 8,
    "QLinearConv": 7,
    "QLinearMatMul": 7,
}
_OTHER_TYPES = {
    **dict.fromkeys(catalogue.PREDICATES, "bool"),
    **dict.fromkeys(catalogue.POSITIONS - {"TopK"}, "int64"),
    **dict.fromkeys(("Cast", "Constant", "ConstantOfShape", "EyeLike"), UNKNOWN_TYPE),
    **dict.fromkeys(("MatMulIntegerToFloat", "QGemm"), "float32"),
    **dict.fromkeys(("ConvInteger", "MatMulInteger", "MatMulInteger16"), "int32"),
    "QuantizeLinear": "uint8",
}


def broadcast(shapes: Iterable[Shape]) -> Shape:
    """A free length beside a known one is that one, unless it is 1."""
    shapes = list(shapes)
    rank = max(map(len, shapes), default=0)
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((n for n in c if n not in (None, 1)), None if None in c else 1) for c in columns)


def _freed(call: Call, axes: Iterable[int] | None = None) -> Shape:
    """The first operand's shape, with some axes, or all, of any length."""
    dims = call[0].dims
    free = range(-len(dims), 0) if axes is None else [from_end(axis, len(dims)) for axis in axes]
    return tuple(None if axis in free else n for axis, n in enumerate(dims, -len(dims)))


def _reduced(call: Call, axes: Iterable[int]) -> Shape:
    dims, keep = call[0].dims, call.get("keepdims", 1)
    gone = [from_end(axis, len(dims)) for axis in axes]
    return tuple(1 if axis in gone else n for axis, n in enumerate(dims, -len(dims)) if keep or axis not in gone)


def _reduction(call: Call) -> Shape:
    every = () if call.get("noop_with_empty_axes", 0) else range(len(call[0].dims))
    return _reduced(call, call.integers(1, "axes") or every)


def _slice(call: Call) -> Shape:
    return _freed(call, call.integers(3, "axes") or range(fixed(call[1].dims)[0] if call[1].dims else 0) or None)


def _concat(call: Call) -> Shape:
    shapes = [value.dims for value in call.given]
    unknown_unless(len(set(map(len, shapes))) == 1, "")
    axis, columns = from_end(call.get("axis", 0), len(shapes[0])), list(zip(*shapes, strict=True))
    shape = [next((n for n in column if n is not None), None) for column in columns]
    shape[axis] = sum(columns[axis]) if is_fixed(columns[axis]) else None
    return tuple(shape)


def _gather(call: Call) -> Shape:
    dims = call[0].dims
    axis = from_end(call.get("axis", 0), len(dims)) + len(dims)
    return (*dims[:axis], *call[1].dims, *dims[axis + 1 :])


def _resize(call: Call) -> Shape:
    dims, sizes = call[0].dims, call.optional(3)
    given = sizes if sizes and sizes.shape != (0,) else call.optional(2) or call.optional(1)
    plain = call.get("keep_aspect_ratio_policy", "stretch") == "stretch" and not call.node.has("axes")
    plain &= call.get("coordinate_transformation_mode", "") != "tf_crop_and_resize"
    if not (plain and given and given.data is not None and given.shape == (len(dims),)):
        return _freed(call)
    unknown_unless((np.abs(given.data.astype(float)) < limits.MOST_ELEMENTS).all(), "")
    if given is sizes:
        return tuple(map(int, given.data))
    return tuple(n and int(np.float32(n) * np.float32(scale)) for n, scale in zip(dims, given.data, strict=True))


def _conv(call: Call) -> Shape:
    dims, weights = call[0].dims, fixed(call[3 if "QLinear" in call.node.op else 1].dims)
    axis, image = layout(call, dims)
    return Taps(window(call, image, weights[2:]), axis).result(dims, weights[0])


def _conv_transpose(call: Call) -> Shape:
    dims, weights = call[0].dims, fixed(call[1].dims)
    slides = window(call, layout(call, dims)[1], weights[2:])
    extra = call.get("output_padding", (0,) * len(slides))
    plain = (
        call.get("auto_pad", "NOTSET") == "NOTSET" and not call.node.has("output_shape") and len(extra) == len(slides)
    )
    image = (
        (n - 1) * s.stride + s.span - s.before - s.after + more if plain and n else None
        for n, s, more in zip(dims[2:], slides, extra if plain else [0] * len(slides), strict=True)
    )
    return (dims[0], weights[1] * call.get("group", 1), *image)


def _pool(call: Call) -> Shape:
    dims = call[0].dims
    axis, image = layout(call, dims)
    with suppress(NotModelled, InvalidOperator):
        return Taps(pool_window(call, image), axis).result(dims, fixed((dims[axis],))[0])
    return _freed(call, range(2, len(dims)) if axis != -1 else None)


def _matmul(call: Call) -> Shape:
    a, b = call[0].dims, call[1].dims
    unknown_unless(min(len(a), len(b)) >= 2, "")
    return (
        *broadcast([a[:-2], b[:-2]]),
        a[-1 if call.get("transA", 0) else -2],
        b[-2 if call.get("transB", 0) else -1],
    )


_SHAPES: dict[str, Callable[[Call], Shape]] = {
    **dict.fromkeys(catalogue.KEEP_SHAPE, lambda call: call[0].dims),
    **dict.fromkeys(catalogue.BROADCAST, lambda call: broadcast(value.dims for value in call.given)),
    **dict.fromkeys(catalogue.REDUCTIONS, _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda call: _reduced(call, [call.get("axis", 0)])),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), _conv),
    **dict.fromkeys(("DepthToSpace", "Pad", "SpaceToDepth", "Tile", "Transpose"), _freed),
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger"), _matmul),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(
        ("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), lambda call: _reduced(call, range(2, len(call[0].dims)))
    ),
    "Concat": _concat,
    "ConvTranspose": _conv_transpose,
    "Gather": _gather,
    "GatherElements": lambda call: call[1].dims,
    "Range": lambda call: (None,),
    "Shape": lambda call: (None,),
    "Size": lambda call: (),
    "Slice": _slice,
    "Split": lambda call: _freed(call, [call.get("axis", 0)]),
    "TopK": lambda call: _freed(call, [call.get("axis", -1)]),
}
