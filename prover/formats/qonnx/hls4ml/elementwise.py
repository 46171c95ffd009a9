"""The layers that work on single elements, or only move them."""

from dataclasses import replace

import numpy as np

from prover.formats.hls4ml.precision import BINARY, Precision
from prover.formats.onnx.movement import HANDLERS
from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import from_end
from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.fpga import Staircase
from prover_encodings.operators.movement import Concat
from prover_encodings.shapes import fixed

from ..movement import picked
from ..signals import Signal, combined, constant, emit
from . import inference, tables
from .datapath import Datapath, Fixed, in_steps, thresholds

_BIT_AS_NUMBER = "hls4ml takes a bit that stands for -1 to be 0"


def _zero(x: Fixed) -> Fixed:
    return in_steps(np.array(0), Precision(1, x.exponent))


def _sum(path: Datapath, a: Fixed, b: Fixed, sign: int = 1) -> Fixed:
    a, b = path.aligned([a, b])
    return Fixed(combined(path.call, [(a.signal, np.array(1)), (b.signal, np.array(sign))]), a.exponent)


def affine(path: Datapath, x: Fixed) -> Fixed:
    scale = path.constant("scale")
    bias = path.constant("bias")
    exponent = x.exponent + scale.exponent
    if any(bias.limit):
        exponent = min(exponent, bias.exponent)
        bias = path.finer(bias, exponent)
    total = combined(path.call, [(x.signal, path.finer(scale, exponent - x.exponent).levels)], bias.levels)
    unknown_unless(total.root.dims == x.root.dims, "a constant widens it")
    if _shares_result_t(path):
        unknown_unless(not x.kind.is_binary, "hls4ml gives the scaled result the type of its bit")
        rule = f"the last quantiser must fuse with the layer before it, or hls4ml gives the output {x.kind}"
        path.claim("result_t", constant(0), (1, 1), rule)
        return path.cast(Fixed(total, exponent), x.kind)
    return path.result(Fixed(total, exponent), inference.of_sum(path.config, x.seen, scale.kind, bias.kind))


def _shares_result_t(path: Datapath) -> bool:
    """hls4ml names the only output's type `result_t`. A quantiser keeps that name when its scale is put behind it."""
    layer, before = path.layer, path.layer.inputs[0]
    is_last = tuple(path.design.outputs) == layer.node.outputs
    return is_last and before.node is layer.node and before.function in ("linear", "sign")


def activation(path: Datapath, x: Fixed) -> Fixed:
    function = path.layer.function
    unknown_unless(not x.kind.is_binary, _BIT_AS_NUMBER)
    if function == "sign":
        return _reached(path, x, np.zeros((), np.int64))
    if function == "threshold":
        return _threshold(path, x)
    if function == "Softmax":
        return tables.softmax(path, x)
    if function in ("Sigmoid", "Tanh"):
        return tables.curve(path, x)
    if function == "LeakyRelu":
        return _leaky_relu(path, x)
    return path.result(path.apply("maximum", x, _zero(x)) if function == "Relu" else x)


def _reached(path: Datapath, x: Fixed, levels: Array) -> Fixed:
    rows = np.arange(levels.size).reshape(levels.shape)
    root = emit(path.call, Staircase(-1, 2), x.root, constant(levels.reshape(-1, 1)), constant(rows), constant(1))
    return Fixed(Signal(root, (-1, 1), stride=2), 0, BINARY)


def _threshold(path: Datapath, x: Fixed) -> Fixed:
    """An affine layer and its sign. The thresholds have the input's type, and are rounded down to it."""
    scale, exact = path.layer.constants["scale"].quantised, thresholds(path.layer)
    is_streamed_image = path.design.is_streamed and len(x.root.dims) > 2
    unknown_unless(
        not (is_streamed_image and path.layer.is_by_element), "hls4ml streams only thresholds that are by channel"
    )
    if (scale < 0).any():
        rule = "each scale's sign must be 1, since hls4ml compares with a threshold as if the result rose"
        path.claim("direction", constant(np.sign(scale).astype(np.int64)), (1, 1), rule)
    unknown_unless(x.seen.exponent <= x.kind.exponent, "its thresholds have another type than its input")
    held = path.held("threshold", exact, np.floor(np.ldexp(exact, -x.kind.exponent)), x.kind)
    x, held = path.aligned([x, held])
    return _reached(path, x, held.levels)


def _leaky_relu(path: Datapath, x: Fixed) -> Fixed:
    settings, slope = path.layer.settings, np.array(path.call.get("alpha", 0.01))
    unknown_unless(0 < slope < np.inf, "its slope is not positive")
    kind = settings.precision("param") or inference.of_slope(slope.item())
    if path.config.provisional:
        steps = kind if settings.singles_out("param") else inference.of_slope(slope.item(), most_bits=24)
        kind = path.note("param", Precision.narrowest((0, steps.level(slope.item())), steps.exponent, steps.rounding))
    factor = path.held("param", slope, np.array(kind.level(slope.item())), kind)
    below = path.apply("product", path.apply("minimum", x, _zero(x)), factor)
    return path.result(_sum(path, path.apply("maximum", x, _zero(x)), below))


def merge(path: Datapath, *operands: Fixed) -> Fixed:
    function = path.layer.function
    unknown_unless(len(operands) == 2 and function != "Div", "hls4ml has no such merge")
    a, b = operands
    unknown_unless(not (a.kind.is_binary or b.kind.is_binary), _BIT_AS_NUMBER)
    unknown_unless(a.root.dims == b.root.dims, "its operands' shapes differ")
    if function in ("Max", "Min", "Mul"):
        exact = path.apply("product" if function == "Mul" else "maximum" if function == "Max" else "minimum", a, b)
    else:
        exact = _sum(path, a, b, -1 if function == "Sub" else 1)
    return path.result(exact, inference.of_merge(path.config, function, a.seen, b.seen))


def concatenation(path: Datapath, *operands: Fixed) -> Fixed:
    unknown_unless(len(operands) == 2, "hls4ml joins two tensors at a time")
    a, b = path.aligned(operands)
    axis = from_end(path.call.get("axis", 1), len(a.root.dims))
    unknown_unless(axis == -1 or path.call.get("axis", 1) > 0, "hls4ml does not read its axis")
    (root,) = path.call.move(Concat(axis), a.root, b.root, dtype="int64")
    joined = Signal(root, (min(a.limit[0], b.limit[0]), max(a.limit[1], b.limit[1])))
    inferred = inference.of_concatenation(path.config, a.seen, b.seen)
    if a.kind.is_binary or b.kind.is_binary:
        unknown_unless(a.kind == b.kind == (path.layer.result or inferred), _BIT_AS_NUMBER)
        return a.on(root)
    return path.result(Fixed(joined, a.exponent), inferred)


def _moved(path: Datapath, x: Fixed, *options: Value | None) -> Fixed:
    call = replace(path.call, inputs=(x.root, *(options or path.call.inputs[1:])))
    made = HANDLERS[path.layer.node.op](call)
    root = made if isinstance(made, Value) else made[0]
    unknown_unless(not isinstance(call.draft.nodes[-1].operator, Foreign), "its result's shape is not known")
    return x.on(root)


def copy(path: Datapath, x: Fixed) -> Fixed:
    """Of the same values, in the layer's own type."""
    if x.kind.is_binary:
        unknown_unless(path.layer.result is None and x.seen.is_binary, _BIT_AS_NUMBER)
        return x
    return path.result(x, x.seen)


def reshape(path: Datapath, x: Fixed) -> Fixed:
    """It shares its input's variable, so that its own type matters only to inference."""
    moved = _moved(path, x)
    unknown_unless(moved.root.dims[0] == x.root.dims[0], "it changes the batch")
    is_for_dense = [reader.kind for reader in path.design.readers(path.layer)] == ["Dense"]
    unknown_unless(is_for_dense or not path.design.is_streamed, "hls4ml reshapes a stream only for a dense layer")
    return replace(moved, declared=path.layer.result or x.seen)


def transpose(path: Datapath, x: Fixed) -> Fixed:
    layer, dims = path.layer, x.root.dims
    if layer.function == "cast":
        return copy(path, x)
    order: tuple[int, ...] = path.call.get("perm", ())
    unknown_unless(order[:1] == (0,), "it moves the batch")
    is_dropped = layer.inputs[0].kind == "Input" and dims[1] == 1 and not path.design.is_streamed
    unknown_unless(not is_dropped or order == (0, *range(2, len(dims)), 1), "hls4ml takes it to put one channel last")
    moved = _moved(path, x)
    return moved if is_dropped or len(dims) == 2 or layer.function == "reordered" else copy(path, moved)


def padding(path: Datapath, x: Fixed) -> Fixed:
    call, rank = path.call, len(x.root.dims)
    pads = call.integers(1, "pads")
    is_zero = call.get("mode", "constant") == "constant" and not (call.optional(2) and call.constant(2).any())
    unknown_unless(
        is_zero and rank in (3, 4) and len(pads) == 2 * rank and min(pads) >= 0, "hls4ml pads only an image, with zeros"
    )
    unknown_unless(
        not any(pads[axis] for axis in (0, rank - 1, rank, -1)), "hls4ml pads an image with its channels last"
    )
    unknown_unless(
        any("channels_last" in node.op for node in call.scope.nodes), "hls4ml pads an image with its channels last"
    )
    unknown_unless(not x.kind.is_binary, "a bit that stands for 1 or -1 cannot be 0")
    root = _moved(path, x, Value.of(np.array(pads))).root
    return copy(path, replace(x, signal=Signal(root, (min(x.limit[0], 0), max(x.limit[1], 0)))))


def resize(path: Datapath, x: Fixed) -> Fixed:
    """hls4ml has one type for its input and its result."""
    call, dims = path.call, fixed(x.root.dims)
    unknown_unless(
        call.get("mode", "nearest") == "nearest" and len(call.inputs) == 3, "hls4ml takes only scales, and the nearest"
    )
    scales = call.constant(2).tolist()
    is_whole = len(dims) == 4 and scales == [1, *[int(scales[1])] * 2, 1] and dims[1] == dims[2]
    unknown_unless(
        is_whole and (path.layer.result or x.seen) == x.kind,
        "it does not enlarge a square by a whole number, in one type",
    )
    step = (1 << 16) // int(scales[1]) + 1
    places = np.arange(dims[1] * int(scales[1])) * step >> 16
    return replace(x, signal=picked(call, x.signal, places, places))
