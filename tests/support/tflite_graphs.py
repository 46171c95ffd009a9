"""Random graphs of several layers. Some have a free batch, and some a stored shape that is stale."""

import math

import numpy as np

from tests.support.tflite_cases import CASES, Draw, like
from tests.support.tflite_files import Op, T, constant


def _convolution(d, x, earlier):
    kernel, channels = d.numbers(1, 3, 2), d.number(1, 9)
    options, size = d.window(x.shape[1:3], kernel, dilated=True)
    shape, result = (channels, *kernel, x.shape[3]), (x.shape[0], *size, channels)
    rest, y, named = d.layer(x, shape, 0, result, may_lack_bias=False)
    return [Op("CONV_2D", [x, *rest], [y], "Conv2D", options | named)]


def _depthwise(d, x, earlier):
    kernel, multiplier = d.numbers(1, 3, 2), d.pick(1, 1, 2)
    (options, size), channels = d.window(x.shape[1:3], kernel, dilated=True), multiplier * x.shape[3]
    result = x.shape[0], *size, channels
    rest, y, _ = d.layer(x, (1, *kernel, channels), 3, result, narrow=False, may_lack_bias=False)
    return [Op("DEPTHWISE_CONV_2D", [x, *rest], [y], "DepthwiseConv2D", options | {"depthMultiplier": multiplier})]


def _pool(d, x, earlier):
    kernel = d.numbers(1, 3, 2)
    options, size = d.window(x.shape[1:3], kernel)
    options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
    y = like(x, (x.shape[0], *size, x.shape[3]))
    return [Op(d.pick("AVERAGE_POOL_2D", "MAX_POOL_2D"), [x], [y], "Pool2D", options)]


def _arithmetic(d, x, earlier):
    name, skips = d.pick("ADD", "SUB", "MUL"), [t for t in earlier if t.shape == x.shape]
    other = d.pick(*skips, d.filled(d.tensor(x.shape[3:])))
    return [Op(name, [x, other], [d.tensor(x.shape, 12)], name.title(), d.activation())]


def _activation(d, x, earlier):
    name = d.pick("RELU", "LEAKY_RELU", "QUANTIZE", "HARD_SWISH")
    return [Op(name, [x], [d.tensor(x.shape)], *(("LeakyRelu", {"alpha": 0.2}) if "LEAKY" in name else ()))]


def _moved(d, x, earlier):
    n, h, w, c = x.shape
    widths = constant([(0, 0), (1, 0), (0, 2), (0, 0)])
    joined = Op("CONCATENATION", [x, x], [like(x, (n, h, w, 2 * c))], "Concatenation", {"axis": 3})
    swapped = Op("TRANSPOSE", [x, constant([0, 2, 1, 3])], [like(x, (n, w, h, c))])
    return [d.pick(Op("PAD", [x, widths], [like(x, (n, h + 1, w + 2, c))]), joined, swapped)]


def _in_batches(d, x, earlier):
    """As the converter writes a dilated layer."""
    n, h, w, c = x.shape
    lists, spread = [constant([1, w]), constant([(0, 0), (0, 0)])], like(x, (n * w, h, 1, c))
    (inner,) = _activation(d, spread, ())
    back = Op("BATCH_TO_SPACE_ND", [inner.outputs[0], *lists], [like(inner.outputs[0], x.shape)])
    return [Op("SPACE_TO_BATCH_ND", [x, *lists], [spread]), inner, back]


def _in_floats(d, x, earlier):
    real = T("float32", x.shape)
    (inner,) = d.pick(_pool(d, real, ()), [Op(d.pick("RELU", "TANH", "GELU"), [real], [T("float32", x.shape)])])
    (result,) = inner.outputs
    return [Op("DEQUANTIZE", [x], [real]), inner, Op("QUANTIZE", [result], [d.tensor(result.shape)])]


def _head(d, x):
    n, features, classes = x.shape[0], math.prod(x.shape[1:]), d.number(2, 20)
    flat = Op("RESHAPE", [x, constant([-1, features])], [like(x, (n, features))])
    first = d.pick(flat, Op("MEAN", [x, constant([1, 2])], [d.tensor((n, x.shape[3]), 4)], "Reducer"))
    (row,) = first.outputs
    rest, y, named = d.layer(row, (classes, row.shape[1]), 0, (n, classes), may_lack_bias=False)
    scale, zero = (2**-15, 0) if d.wide else (2**-8, np.iinfo(d.dtype).min)
    softmax = Op("SOFTMAX", [y], [T(d.dtype, y.shape, scale, int(zero))], "Softmax", {"beta": 1})
    return [first, Op("FULLY_CONNECTED", [row, *rest], [y], "FullyConnected", named), softmax][: d.number(0, 3)]


_LAYERS = _convolution, _convolution, _depthwise, _pool, _arithmetic, _arithmetic, _activation, _moved


def layered_model(seed):
    """Its operators, and how many rows its input is given."""
    d = Draw("layers", ("int8", "int8", "int16", "int8", "uint8")[seed % 5], "", seed)
    images, ops = [d.tensor((d.pick(1, 1, 2), *d.numbers(3, 7, 2), d.number(1, 5)))], []
    for _ in range(d.number(2, 5)):
        ops += d.pick(*_LAYERS, *_LAYERS, _in_batches, _in_floats)(d, images[-1], images)
        images += ops[-1].outputs
    ops += _head(d, images[-1])
    results, rows = [op.outputs[0] for op in ops], images[0].shape[0]
    if rows == 1 and d.flag():
        rows = d.pick(1, 3)
        for x in images[0], *results:
            x.fields = {"shapeSignature": [-1, *map(int, x.shape[1:])]}
    if d.pick(False, False, True):
        y = d.pick(*results)
        y.shape = d.pick((1, *y.shape[1:]), (3, *y.shape[1:]), (1,) * len(y.shape), y.shape[::-1], y.shape[1:], ())
    return ops, rows


def behind_a_stale_shape(name, seed):
    """One operator, one of whose operands comes from another and is stored with the wrong shape."""
    generator, types = CASES[name]
    kinds = [kind for kind in types["litert"] if kind in ("int8", "uint8")]
    d = Draw(name, kinds[seed % len(kinds)], "litert", seed)
    ops = generator(d)
    x = d.pick(*(x for x in ops[0].inputs if x and x.data is None))
    true, source = x.shape, T(x.dtype, x.shape, x.scale, x.zero)
    taken = Op("RESHAPE", [source, constant(true)], [x])
    first = d.pick(taken, Op("MAXIMUM", [source, source], [x])) if x.dtype == d.dtype else taken
    longer = tuple(n * d.pick(1, 2) for n in true)
    x.shape = d.pick((), (1,) * len(true), true[::-1], true[1:], (1, *true), longer, (*true[:-1], 0))
    return [first, *ops]
