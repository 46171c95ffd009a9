"""Small models with random options and scales, one generator for each family of operators.

Shapes come from numpy and from the padding rules, never from the reader.
"""

import math

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from tests.support.tflite_files import Op, T, constant

CASES = {}
"""By operator: its generator, and for each runtime the types for which that has a kernel."""

SIGNED = ("int8", "int16")
ALL = (*SIGNED, "uint8")
FLOAT = ("float32",)
SAME, VALID = 0, 1


def case(*names, micro=SIGNED, litert=ALL):
    def register(generator):
        CASES.update(dict.fromkeys(names, (generator, {"micro": micro, "litert": litert})))
        return generator

    return register


class Draw:
    """Random choices for one model."""

    def __init__(self, name, dtype, runtime, seed):
        self.name, self.dtype, self.micro = name, dtype, runtime == "micro"
        self.random = np.random.default_rng([seed, *name.encode()])
        self.wide = dtype == "int16"

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def flag(self):
        return self.pick(False, True)

    def number(self, lo, hi):
        return int(self.random.integers(lo, hi + 1))

    def numbers(self, lo, hi, count):
        return tuple(self.number(lo, hi) for _ in range(count))

    def scale(self, around):
        return float(np.float32(around * 2 ** self.random.uniform(-1.5, 1.5)))

    def tensor(self, shape, reach=6.0, dtype=None):
        """Its real values go to about `reach`."""
        dtype = dtype or self.dtype
        if dtype == "float32":
            return T(dtype, shape)
        info = np.iinfo(dtype)
        zero = self.number(info.min, info.max) if info.bits == 8 else 0
        return T(dtype, shape, self.scale(reach / 2 ** (info.bits - 1)), zero)

    def filled(self, tensor):
        lo, hi = (-8, 7) if tensor.dtype == "int4" else (np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max)
        return constant(self.random.integers(lo, hi + 1, tensor.shape), tensor.dtype, tensor.scale, tensor.zero)

    def sweep(self):
        """Long enough to hold most values of the type."""
        return (1, 20000 if self.wide else 1500)

    def broadcast(self):
        shape = (*self.numbers(1, 4, self.number(0, 3)), 300 if self.wide else 40)
        some = [tuple(self.pick(n, n, 1) for n in shape[self.number(0, len(shape)) :]), shape]
        a, b = self.pick(some, some[::-1], [shape, shape], [(60, 1), (1, 1, 50)])
        return a, b, np.broadcast_shapes(a, b)

    def activation(self):
        return {"fusedActivationFunction": self.pick(0, 0, 1, 2, 3)}

    def window(self, image, kernel, dilated=False):
        """Options, and the result's height and width."""
        strides, dilations = self.numbers(1, 3, 2), self.numbers(1, 2 if dilated else 1, 2)
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        padding = self.pick(SAME, VALID) if all(np.less_equal(spans, image)) else SAME
        covered = image if padding == SAME else np.subtract(image, spans) + 1
        options = {"padding": padding, "strideH": strides[0], "strideW": strides[1], **self.activation()}
        if dilated:
            options |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        return options, tuple(math.ceil(n / s) for n, s in zip(covered, strides, strict=True))

    def layer(self, x, shape, axis, result, narrow=True, nibbles=False, may_lack_bias=True):
        """Weights, a bias or none, the output, and the option that names the sum's type."""
        channels, unsigned = shape[axis], self.dtype == "uint8"
        dtype = "uint8" if unsigned else self.pick("int8", "int8", "int4") if nibbles and not self.wide else "int8"
        scales = np.array([self.scale(0.1 if dtype == "int4" else 0.01) for _ in range(channels)])
        if unsigned or self.flag() or (dtype == "int4" and len(shape) == 2):
            scales = scales[:1]
        weights = self.filled(T(dtype, shape, scales, self.number(100, 156) if unsigned else 0))
        weights.axis = axis
        kind = "int64" if self.wide and not (narrow and self.flag()) else "int32"
        biases = self.random.integers(-3000, 3000, channels) * (256 if self.wide else 1)
        bias = [] if may_lack_bias and self.pick(0, 0, 1) else [constant(biases, kind, scales * x.scale)]
        named = {"quantizedBiasType": getattr(TensorType, kind.upper())} if self.wide and narrow else {}
        return [weights, *bias], self.tensor(result, 6 * math.sqrt(math.prod(shape) / channels)), named


def declined(ops):
    """XNNPACK's delegate leaves a tensor whose one scale names an axis past the first. No kernel cares."""
    for tensor in (t for op in ops for t in (*op.inputs, *op.outputs)):
        if tensor and tensor.data is None and np.size(tensor.scale) == 1 and len(tensor.shape) > 1:
            tensor.axis = 1
    return ops


def like(x, shape):
    return T(x.dtype, tuple(shape), x.scale, x.zero)


@case("CONV_2D")
def conv(d):
    groups, image, kernel = d.pick(1, 1, 2), d.numbers(3, 9, 2), d.numbers(1, 4, 2)
    x, outputs = d.tensor((d.number(1, 2), *image, groups * d.number(1, 4))), groups * d.number(1, 4)
    options, size = d.window(image, kernel, dilated=True)
    shape, result = (outputs, *kernel, x.shape[3] // groups), (x.shape[0], *size, outputs)
    rest, y, named = d.layer(x, shape, 0, result, nibbles=True, may_lack_bias=d.micro)
    return [Op(d.name, [x, *rest], [y], "Conv2D", options | named)]


@case("DEPTHWISE_CONV_2D")
def depthwise(d):
    multiplier, image, kernel = d.number(1, 3), d.numbers(3, 9, 2), d.numbers(1, 4, 2)
    x = d.tensor((d.number(1, 2), *image, d.number(1, 4)))
    options, size = d.window(image, kernel, dilated=True)
    outputs = multiplier * x.shape[3]
    rest, y, _ = d.layer(x, (1, *kernel, outputs), 3, (x.shape[0], *size, outputs), narrow=False, nibbles=True)
    return [Op(d.name, [x, *rest], [y], "DepthwiseConv2D", options | {"depthMultiplier": multiplier})]


@case("TRANSPOSE_CONV")
def transpose_conv(d):
    image, kernel, outputs = d.numbers(3, 10, 2), d.numbers(1, 4, 2), d.number(1, 4)
    options, size = d.window(image, kernel)
    x = d.tensor((d.number(1, 2), *size, d.number(1, 4)))
    result = (x.shape[0], *image, outputs)
    (weights, *bias), y, named = d.layer(x, (outputs, *kernel, x.shape[3]), 0, result, narrow=not d.micro)
    shape = d.pick(constant(result), T("int32", (4,)))
    return [Op(d.name, [shape, weights, x, *bias], [y], "TransposeConv", options | named)]


@case("FULLY_CONNECTED")
def fully_connected(d):
    rows, depth, outputs, keep = d.numbers(2, 9, d.number(1, 2)), d.number(1, 20), d.number(1, 20), d.flag()
    x = d.tensor((*rows, depth) if keep or d.flag() else (math.prod(rows) * depth,))
    result = (*rows, outputs) if keep else (math.prod(rows), outputs)
    (weights, *bias), y, named = d.layer(x, (outputs, depth), 0, result, nibbles=True)
    options = {"keepNumDims": keep, **d.activation(), **named}
    return [Op(d.name, [x, weights, *(bias or [None])], [y], "FullyConnected", options)]


@case("BATCH_MATMUL", litert=SIGNED)
def batch_matmul(d):
    batch, (m, k, n), adjoint = d.numbers(2, 3, d.number(0, 3)), d.numbers(1, 12, 3), (d.flag(), d.flag())
    left, right = (tuple(d.pick(b, b, 1) for b in batch[d.pick(0, 0, 1, 3) :]) for _ in range(2))
    a = d.tensor((*left, *((k, m) if adjoint[0] else (m, k))))
    b = d.tensor((*right, *((n, k) if adjoint[1] else (k, n))), dtype=d.dtype if d.micro else d.pick(d.dtype, "int8"))
    b.zero = 0 if d.wide else b.zero
    y = d.tensor((*np.broadcast_shapes(left, right), m, n), 40 * math.sqrt(k))
    return [Op(d.name, [a, d.pick(b, d.filled(b))], [y], "BatchMatMul", {"adjX": adjoint[0], "adjY": adjoint[1]})]


@case("ADD", "SUB", "MUL")
def arithmetic(d):
    a, b, y = map(d.tensor, d.broadcast(), (6, 6, 12))
    options = d.activation()
    if d.name != "MUL":
        options["potScaleInt16"] = d.flag()
    if d.wide and d.flag() and (d.micro or d.name != "ADD" or a.shape == b.shape):
        y.scale = 2.0**-12
        a.scale, b.scale = d.random.permutation([y.scale, y.scale / 2 ** d.number(0, 5)])
    return [Op(d.name, [a, d.pick(b, b, d.filled(b))], [y], d.name.title(), options)]


@case("SQUARED_DIFFERENCE", litert=("int8",))
def squared_difference(d):
    a, b, y = map(d.tensor, d.broadcast(), (6, 6, 100))
    return [Op(d.name, [a, b], [y])]


@case("MAXIMUM", "MINIMUM", micro=SIGNED + FLOAT, litert=ALL + FLOAT)
def extreme(d):
    a, b, y = d.broadcast()
    x = d.tensor(a)
    return [Op(d.name, [x, like(x, b)], [like(x, y)])]


@case("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(d):
    image, kernel = d.numbers(2, 9, 2), (d.number(1, 5), d.pick(1, 2, 3, 4, 40))
    x, (options, size) = d.tensor((d.number(1, 2), *image, 5)), d.window(image, kernel)
    options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
    return [Op(d.name, [x], [like(x, (x.shape[0], *size, 5))], "Pool2D", options)]


@case("MEAN", "SUM")
@case("REDUCE_MAX", "REDUCE_MIN", micro=("int8",))
def reduction(d):
    x, keep = d.tensor(d.numbers(2, 7, d.number(1, 4))), d.flag()
    axes = d.numbers(-len(x.shape), len(x.shape) - 1, d.number(1, 3))
    shape = np.zeros(x.shape).sum(tuple({axis % len(x.shape) for axis in axes}), keepdims=keep).shape
    y = d.tensor(shape, 30 if d.name == "SUM" else 4) if "REDUCE" not in d.name and d.pick(0, 1, 1) else like(x, shape)
    return [Op(d.name, [x, constant(axes)], [y], "Reducer", {"keepDims": keep})]


@case("ARG_MAX", "ARG_MIN", micro=("int8", "float32"), litert=("int8", "uint8", "float32"))
def place_of_extreme(d):
    x, axis = d.tensor(d.numbers(2, 7, 3)), d.number(-3, 2)
    y = T("int32", np.zeros(x.shape).sum(axis).shape)
    return [Op(d.name, [x, constant([axis])], [y], d.name.title().replace("_", ""), {"outputType": TensorType.INT32})]


@case("RELU", "RELU6", micro=SIGNED + FLOAT, litert=ALL + FLOAT)
@case("RELU_N1_TO_1", "RELU_0_TO_1", micro=(), litert=("int8", "uint8", "float32"))
@case("HARD_SWISH", micro=("int8",), litert=("int8", "uint8"))
def activation(d):
    return [Op(d.name, [d.tensor(d.sweep(), d.pick(0.5, 6, 20))], [d.tensor(d.sweep(), 1 if "1" in d.name else 6)])]


@case("ELU", micro=("int8",), litert=("int8",))
@case("EXP", micro=(), litert=("int8",))
@case("GELU", micro=(), litert=("int8", "uint8"))
def curve(d):
    options = ("Gelu", {"approximate": d.flag()}) if d.name == "GELU" else ()
    return [Op(d.name, [d.tensor(d.sweep(), 2)], [d.tensor(d.sweep())], *options)]


@case("L2_NORMALIZATION", micro=("int8",), litert=("int8", "uint8"))
def l2_normalise(d):
    x = d.tensor(d.pick((2000, 1), (900, 2), (9, 5, 20), (2, 20000)))
    return [Op(d.name, [x], [T(d.dtype, x.shape, 2**-7, 128 * (d.dtype == "uint8"))], "L2Norm")]


@case("LEAKY_RELU")
def leaky_relu(d):
    alpha = d.pick(0, 0.01, 0.2, 0.3, 1.7, -0.5)
    return [Op(d.name, [d.tensor(d.sweep())], [d.tensor(d.sweep())], "LeakyRelu", {"alpha": alpha})]


@case("PRELU")
def prelu(d):
    x = d.tensor((1, 9, 40, 30))
    alpha = d.tensor(d.pick((30,), (1, 1, 30), x.shape), 0.5, d.dtype.replace("16", "8"))
    alpha.zero = 0 if d.wide else alpha.zero
    return [Op(d.name, [x, d.filled(alpha)], [d.tensor(x.shape)])]


@case("LOGISTIC", "TANH")
def sigmoid(d):
    x = d.tensor(d.sweep(), d.pick(0.1, 2, 8, 50))
    if d.pick(0, 0, 1):
        x.scale = 2.0 ** (d.number(-5, -2) - 8 * d.wide)
    scale, zero = (2**-15, 0) if d.wide else (2**-7, 0) if d.name == "TANH" else (2**-8, -128)
    return [Op(d.name, [x], [T(d.dtype, x.shape, scale, zero + 128 * (d.dtype == "uint8"))])]


@case("SOFTMAX")
def softmax(d):
    x = d.tensor((*d.numbers(5, 20, d.number(0, 2)), d.pick(1, 2, 3, 10, 200)), d.pick(0.5, 4, 20, 5000))
    dtype = d.pick(d.dtype, d.dtype, "int16")
    info = np.iinfo(dtype)
    y = T(dtype, x.shape, 2**-15, 0) if d.wide else T(dtype, x.shape, 2.0**-info.bits, info.min)
    return [Op(d.name, [x], [y], "Softmax", {"beta": d.pick(1.0, 1.0, 0.3, 2.5)})]


@case("QUANTIZE", micro=ALL + FLOAT, litert=ALL + FLOAT)
def quantise(d):
    targets = {"int8": ALL, "int16": (*SIGNED, "int32"), "uint8": ("int8",), "float32": SIGNED}[d.dtype]
    x = d.tensor(d.sweep())
    y = d.tensor(x.shape, dtype=d.pick(*(ALL if not d.micro and not d.wide else targets)))
    if x.scale and d.pick(0, 0, 1):
        y.scale = x.scale
    return [Op(d.name, [x], [y])]


@case("DEQUANTIZE", micro=ALL)
def dequantise(d):
    return [Op(d.name, [d.tensor(d.sweep())], [T("float32", d.sweep())])]


def moving(*names, micro=SIGNED + FLOAT, litert=ALL + FLOAT):
    return case(*names, micro=micro, litert=litert)


@moving("CONCATENATION")
def concatenation(d):
    shape = d.numbers(2, 6, d.number(1, 4))
    axis, y = d.number(-len(shape), len(shape) - 1), d.tensor(shape)
    shapes = [tuple(d.number(1, 9) if a == axis % len(shape) else n for a, n in enumerate(shape)) for _ in range(3)]
    parts = [d.tensor(s) if d.dtype == "uint8" and d.flag() else like(y, s) for s in shapes]
    y.shape = np.concatenate([np.zeros(s) for s in shapes], axis).shape
    return [Op(d.name, parts, [y], "Concatenation", {"axis": axis})]


@moving("PAD", "PADV2")
@moving("MIRROR_PAD", micro=("int8", "float32"))
def pad(d):
    x = d.tensor(d.numbers(3, 5, d.number(1, 4)))
    widths = [d.numbers(0, 2, 2) for _ in x.shape]
    y = like(x, np.pad(np.zeros(x.shape), widths).shape)
    if d.name == "MIRROR_PAD":
        return [Op(d.name, [x, constant(widths)], [y], "MirrorPad", {"mode": d.number(0, 1)})]
    fill = [constant([d.number(1, 100)], d.dtype, x.scale, x.zero)] if d.name == "PADV2" else []
    return [Op(d.name, [x, constant(widths)] + fill, [y])]  # noqa: RUF005


@moving("RESHAPE")
def reshape(d):
    x, shape = d.tensor((2, 3, 4)), d.pick((6, -1), (24,), (4, 1, -1, 2))
    y = like(x, np.zeros(24).reshape(shape).shape)
    by_option = Op(d.name, [x], [y], "Reshape", {"newShape": list(shape)})
    return [d.pick(by_option, Op(d.name, [x, constant(shape)], [y]), Op(d.name, [x, T("int32", (len(shape),))], [y]))]


@moving("SQUEEZE")
def squeeze(d):
    x, axes = d.tensor((1, 3, 1, 4, 1)), d.pick((), (0,), (-1, 2))
    y = like(x, np.zeros(x.shape).squeeze(axes or None).shape)
    return [Op(d.name, [x], [y], "Squeeze", {"squeezeDims": list(axes)})]


@moving("EXPAND_DIMS")
def expand_dims(d):
    x, axis = d.tensor((3, 4)), d.number(-3, 2)
    return [Op(d.name, [x, constant(d.pick(axis, [axis]))], [like(x, np.expand_dims(np.zeros((3, 4)), axis).shape)])]


@moving("TRANSPOSE")
def transpose(d):
    x = d.tensor(d.numbers(2, 5, d.number(1, 5)))
    order = d.random.permutation(len(x.shape))
    return [Op(d.name, [x, constant(order)], [like(x, np.take(x.shape, order))])]


@moving("STRIDED_SLICE")
def strided_slice(d):
    x, shape = d.tensor(d.numbers(4, 6, d.number(1, 4))), (0,)
    while 0 in shape or len(shape) > 5:
        index = [
            d.pick(d.number(-4, 3), *[slice(*(d.pick(None, d.number(-8, 8)) for _ in "ab"), d.pick(1, 2, -1, -2))] * 3)
            for _ in x.shape
        ]
        if not d.micro:
            index = index[d.number(0, len(index) - 1) :]
            for extra in [None] * d.flag() + [...] * (d.flag() and len(index) < len(x.shape)):
                index.insert(d.number(0, len(index)), extra)
        shape = np.zeros(x.shape)[tuple(index)].shape
    parts = [i if isinstance(i, slice) else slice(i, i + 1, 1) if isinstance(i, int) else slice(0, 0, 1) for i in index]
    masks = {
        "beginMask": [part.start is None for part in parts],
        "endMask": [part.stop is None for part in parts],
        "shrinkAxisMask": [isinstance(i, int) for i in index],
        "newAxisMask": [i is None for i in index],
        "ellipsisMask": [i is ... for i in index],
    }
    options = {name: sum(bit << place for place, bit in enumerate(bits)) for name, bits in masks.items()}
    lists = [constant([getattr(part, end) or 0 for part in parts]) for end in ("start", "stop", "step")]
    return [Op(d.name, [x, *lists], [like(x, shape)], "StridedSlice", options)]


@moving("SLICE")
def plain_slice(d):
    x = d.tensor((5,) * d.number(1, 4))
    starts, sizes = d.numbers(0, 2, len(x.shape)), [d.pick(-1, 1, 2, 3) for _ in x.shape]
    y = like(x, [5 - start if size < 0 else size for start, size in zip(starts, sizes, strict=True)])
    return [Op(d.name, [x, constant(starts), constant(sizes)], [y])]


@moving("SPLIT", "SPLIT_V")
def split(d):
    x, axis = d.tensor((6, 6, 6)), d.number(-3, 2)
    cuts = d.pick(2, 3) if d.name == "SPLIT" else [1, 4]
    parts = [like(x, part.shape) for part in np.split(np.zeros(x.shape), cuts, axis)]
    inputs = [constant(axis), x] if d.name == "SPLIT" else [x, constant([1, d.pick(3, -1), 2]), constant(axis)]
    return [Op(d.name, inputs, parts, d.name.title().replace("_", ""), {"numSplits": len(parts)})]


@moving("PACK", "UNPACK")
def pack(d):
    x, axis = d.tensor((2, 3, 4)), d.number(-3, 2)
    parts = [like(x, np.zeros(x.shape).sum(axis).shape) for _ in range(x.shape[axis])]
    if d.name == "PACK":
        return [Op(d.name, parts, [x], "Pack", {"valuesCount": len(parts), "axis": axis})]
    return [Op(d.name, [x], parts, "Unpack", {"num": len(parts), "axis": axis})]


@moving("GATHER", micro=("int8", "float32"))
def gather(d):
    x, axis, places = d.tensor((4, 5, 6)), d.number(-3, 2), d.random.integers(4, size=d.pick((), (5,), (2, 3)))
    y = like(x, np.zeros(x.shape).take(places, axis).shape)
    return [Op(d.name, [x, constant(places)], [y], "Gather", {"axis": axis})]


@moving("REVERSE_V2")
def reverse(d):
    x = d.tensor((2, 3, 4))
    return [Op(d.name, [x, constant(d.pick([0], [-1], [1, 2]))], [like(x, x.shape)])]


@moving("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", micro=("int8", "float32"), litert=("int8", "uint8", "float32"))
def blocks_and_depth(d):
    r, (n, h, w, c) = d.number(1, 3), d.numbers(1, 3, 4)
    x = d.tensor((n, h * r, w * r, c))
    a, b = [x, like(x, (n, h, w, c * r * r))][:: 1 if d.name == "SPACE_TO_DEPTH" else -1]
    return [Op(d.name, [a], [b], d.name.title().replace("_", ""), {"blockSize": r})]


@moving("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", micro=("int8", "float32"))
def blocks_and_batch(d):
    (r, s, n, c), (h, w), margins = d.numbers(1, 3, 4), d.numbers(5, 6, 2), [d.numbers(0, 2, 2) for _ in "hw"]
    if d.micro and d.name == "SPACE_TO_BATCH_ND":  # it pads with a value that it never sets
        margins = [(0, 0), (0, 0)]
    x = d.tensor((n, h * r - sum(margins[0]), w * s - sum(margins[1]), c))
    a, b = [x, like(x, (n * r * s, h, w, c))][:: 1 if d.name == "SPACE_TO_BATCH_ND" else -1]
    return [Op(d.name, [a, constant([r, s]), constant(margins)], [b])]


@moving("RESIZE_NEAREST_NEIGHBOR")
@case("RESIZE_BILINEAR", micro=("int8",))
def resize(d):
    x, size = d.tensor((d.number(1, 2), *d.numbers(1, 14, 2), 2)), d.numbers(1, 30, 2)
    options = {"alignCorners": d.flag(), "halfPixelCenters": d.flag()}
    if d.micro or d.name == "RESIZE_BILINEAR":  # these refuse both at once
        options["alignCorners"] &= not options["halfPixelCenters"]
    y = like(x, (x.shape[0], *size, 2))
    return [Op(d.name, [x, constant(size)], [y], d.name.title().replace("_", ""), options)]


@case("DIV", micro=("int8",))
def divide(d):
    a, b, y = map(d.tensor, d.broadcast(), (6, 6, 6))
    b = d.filled(b)
    b.data[b.data == b.zero] ^= 1
    y.scale = a.scale / b.scale / d.scale(1 << 17 if d.wide else 400)  # with any larger, its last shift passes 31
    return [Op(d.name, [a, b], [y], "Div", d.activation())]


@case("ABS", litert=SIGNED)
def absolute(d):
    x = d.tensor(d.sweep())
    return [Op(d.name, [x], [d.pick(d.tensor(x.shape), like(x, x.shape))])]


@case("RSQRT", micro=("int8",), litert=("int8",))
def inverse_root(d):
    x = d.tensor(d.sweep())
    x.zero = -128
    return [Op(d.name, [x], [d.tensor(x.shape, d.pick(1, 3, 10))])]


@case("REDUCE_PROD", micro=(), litert=SIGNED)
def product(d):
    x, keep = d.tensor((40, 2, 2), 2), d.flag()
    axes = d.pick((1,), (-1,), *[(1, 2)] * (not d.wide))
    y = d.tensor(np.zeros(x.shape).sum(axes, keepdims=keep).shape, 8)
    return [Op(d.name, [x, constant(axes)], [y], "Reducer", {"keepDims": keep})]


@case("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", micro=("int8",))
def comparison(d):
    a, b, y = d.broadcast()
    return [Op(d.name, [d.tensor(a), d.tensor(b)], [T("bool", y)])]


@case("ADD_N", "CUMSUM", micro=("int8",), litert=())
def totals(d):
    x, y = d.tensor((3, 4, 5)), d.tensor((3, 4, 5), 20)
    if d.name == "ADD_N":
        return [Op(d.name, [x, *(like(x, x.shape) for _ in range(d.number(1, 4)))], [y])]
    return [Op(d.name, [x, constant(d.number(-3, 2))], [y], "Cumsum", {"exclusive": d.flag(), "reverse": d.flag()})]


@case("LOG_SOFTMAX", micro=("int8",), litert=("int8", "uint8"))
def log_softmax(d):
    x = d.tensor((50, d.pick(1, 2, 3, 10, 200)), d.pick(0.5, 4, 20, 200))
    return [Op(d.name, [x], [T(d.dtype, x.shape, 1 / 16, np.iinfo(d.dtype).max)])]


@case("SELECT_V2")
@case("SELECT", micro=())
def select(d):
    a, b, y = d.broadcast() if d.name == "SELECT_V2" else (d.pick((4,), (4, 5)), (4, 5), (4, 5))
    x = d.tensor(b)
    return [Op(d.name, [T("bool", a), x, like(x, b)], [like(x, y)])]


@moving("GATHER_ND", micro=("int8", "float32"))
def gather_nd(d):
    x, depth = d.tensor((4, 5, 6)), d.number(1, 3)
    places = d.random.integers(4, size=(*d.pick((), (5,), (2, 3)), depth))
    return [Op(d.name, [x, constant(places)], [like(x, places.shape[:-1] + x.shape[depth:])])]


@moving("BROADCAST_TO", micro=ALL + FLOAT)
@moving("TILE", micro=())
def spread(d):
    x = d.tensor((2, 1, 3))
    operand, shape = ((3, 2, 1), (6, 2, 3)) if d.name == "TILE" else ((2, 2, 4, 3),) * 2
    return [Op(d.name, [x, constant(operand)], [like(x, shape)])]
