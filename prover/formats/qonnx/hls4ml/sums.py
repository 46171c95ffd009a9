"""Dense layers, convolutions and pools."""

import math
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from prover.formats.hls4ml.precision import BINARY, Precision
from prover.formats.onnx.windows import pool_window, window
from prover.formats.reading.call import unknown_unless
from prover_encodings.operators.accumulation import window_counts
from prover_encodings.operators.movement import Transpose
from prover_encodings.shapes import fixed
from prover_encodings.window import Slide

from ..pools import greatest
from ..signals import combined, constant
from . import inference
from .accumulation import Products, accumulate
from .datapath import Datapath, Fixed, in_steps

_QUOTIENT_BITS = 16  # that a sized average keeps of a fraction that has no end


def dense(path: Datapath, x: Fixed) -> Fixed:
    layer = path.layer
    unknown_unless(
        len(x.root.dims) == layer.constants["weight"].data.ndim == 2, "hls4ml multiplies only a vector by a matrix"
    )
    weights = _weights(path)
    is_reordered = layer.function == "reordered" or path.design.is_converted
    disorder = "hls4ml reorders its inputs" if is_reordered else _disorder(path)
    return _weighted(path, Products("matmul", x, weights.on(constant(weights.levels.T)), disorder=disorder))


def convolution(path: Datapath, x: Fixed) -> Fixed:
    layer, call, dims = path.layer, path.call, fixed(x.root.dims)
    weights, groups = _weights(path), call.get("group", 1)
    levels = weights.levels if layer.axis == -1 else np.moveaxis(weights.levels, 1, -1)
    image = dims[1:-1] if layer.axis == -1 else dims[2:]
    slides = window(call, image, levels.shape[1:-1])
    unknown_unless(call.get("auto_pad", "NOTSET") == "NOTSET", "hls4ml does not read auto_pad")
    _unknown_unless_line_buffer(path)
    unknown_unless(all(slide.dilation == 1 for slide in slides), "hls4ml does not dilate")
    unknown_unless(
        groups == 1 or groups == dims[layer.axis] == len(levels), "hls4ml has one group, or one for each channel"
    )
    has_kernel = groups == 1 or layer.settings.strategy == "latency" or path.design.is_streamed
    unknown_unless(has_kernel, "hls4ml has only the latency strategy for a depthwise layer with io_parallel")
    unknown_unless(
        not (x.kind.is_binary and any(slide.pads for slide in slides)), "a bit that stands for 1 or -1 cannot be 0"
    )
    if any(other.is_by_element for other in layer.fused):
        # hls4ml multiplies the weights, with their outputs last, by an array that has the result's shape.
        lengths = [slide.outputs(n) for slide, n in zip(slides, image, strict=True)]
        suits = all(n in (1, m) for n, m in zip(lengths, levels.shape[2:], strict=True))
        unknown_unless(suits, "hls4ml cannot fuse it with the arithmetic behind it; give its result a type")
    products = Products("conv", x, weights.on(constant(levels)), slides, layer.axis, groups, _disorder(path))
    return _weighted(path, products)


def _unknown_unless_line_buffer(path: Datapath) -> None:
    method = path.layer.settings.common_option("conv_implementation", "linebuffer")
    unknown_unless(method == "linebuffer" or not path.design.is_streamed, f"of its ConvImplementation, {method}")


def _weights(path: Datapath) -> Fixed:
    """Those that have no quantiser keep the steps of their type, which stands for one."""
    settings = path.layer.settings
    unknown_unless(settings.strategy in ("latency", "resource"), f"the strategy {settings.strategy} is not known")
    unknown_unless(settings.common_option("compression", "0") in ("0", "false"), "it is compressed")
    weights = path.constant("weight", finest=0)
    is_ternary = (weights.kind.width, weights.kind.exponent) == (2, 0) and not path.layer.constants["weight"].quantiser
    unknown_unless(
        not is_ternary or weights.levels.min() << weights.exponent > -2, "hls4ml may take its weights for ternary ones"
    )
    return weights


def _disorder(path: Datapath) -> str:
    settings = path.layer.settings
    is_in_order = settings.strategy == "latency" or settings.common_option("reuse_factor", "1") == "1"
    return "" if is_in_order else "the order in which it reuses its multipliers is not known"


def _weighted(path: Datapath, products: Products) -> Fixed:
    layer, x, weights, taps = path.layer, products.x, products.weights, products.rows.shape[1]
    bias = path.constant("bias", finest=products.exponent)
    unknown_unless(not (products.counts_bits and any(bias.limit)), "hls4ml adds its bias to a count of bits")
    inferred = inference.of_sum(path.config, x.seen, weights.kind, bias.kind, taps)
    is_copied = path.design.is_streamed and path.design.uses(layer.inputs[0]) > 1
    if layer.kind == "Dense" and weights.kind.is_binary and layer.inputs[0].function == "threshold" and not is_copied:
        return _binary_dense(path, products, layer.result or inferred)
    total = accumulate(path, products, bias, layer.settings.precision("accum") or inferred)
    return path.result(_from_count(path, products, total) if products.counts_bits else total, inferred)


def _binary_dense(path: Datapath, products: Products, declared: Precision) -> Fixed:
    """Behind a threshold, hls4ml gives it integer types of its own, and takes the sign of its weights' bits."""
    if (products.rows < 0).any():
        rule = "each weight must be 1, since hls4ml makes it so behind a normalisation and a sign"
        path.claim("weight", products.weights.root, (1, 1), rule)
        products = replace(products, weights=in_steps(np.ones(products.rows.shape), BINARY))
    unknown_unless(path.layer.quantiser is None, "hls4ml replaces its type, and so drops the next quantiser")
    path = replace(path, design=replace(path.design, config=changed(path.config, provisional=False)))
    kind = Precision((products.rows.shape[1] - 1).bit_length() + 2)
    total = _from_count(path, products, accumulate(path, products, None, kind))
    return replace(path.cast(total, kind, "result"), declared=declared)


def _from_count(path: Datapath, products: Products, count: Fixed) -> Fixed:
    """Twice the taps that agree, less all of them. For a depthwise layer, hls4ml takes off those of every channel."""
    taps = products.rows.shape[1]
    taken = taps * products.groups
    if taken != taps:
        rule = f"{taps} must be taken from twice the count of agreeing bits, but hls4ml takes all channels' taps"
        path.claim("taps", constant(taken), (taps, taps), rule)
    count = path.finer(count, 0)
    total = combined(path.call, [(count.signal, np.array(2))], -taken << -count.exponent)
    return path.cast(Fixed(total, count.exponent), Precision((taken - 1).bit_length() + 2, rounding="TRN_ZERO"))


def pool(path: Datapath, x: Fixed) -> Fixed:
    layer, call, dims = path.layer, path.call, fixed(x.root.dims)
    unknown_unless(len(dims) == 4, "hls4ml reads only pools in two dimensions")
    unknown_unless(
        layer.function == "MaxPool" or layer.axis == -1, "hls4ml needs it in the domain qonnx.custom_op.channels_last"
    )
    unknown_unless(
        not call.get("ceil_mode", 0) and call.get("auto_pad", "NOTSET") == "NOTSET", "hls4ml does not read its options"
    )
    slides = pool_window(call, dims[1:-1] if layer.axis == -1 else dims[2:])
    unknown_unless(all(slide.dilation == 1 for slide in slides), "hls4ml does not dilate")
    pads = any(slide.pads for slide in slides)
    is_tiled = not pads and all(slide.kernel == slide.stride for slide in slides)
    unknown_unless(is_tiled or not path.design.is_streamed, "hls4ml pools a stream only in windows that tile it")
    _unknown_unless_line_buffer(path)
    if layer.function == "MaxPool":
        unknown_unless(
            x.kind.signed or not pads, "hls4ml pads a maximum with the sign bit, which its input does not have"
        )
        return _maximum(path, x, slides, layer.axis, x.seen, x.seen)
    unknown_unless(not (pads and call.get("count_include_pad", 0)), "hls4ml leaves padding out of the count")
    inferred = inference.of_average(x.seen, math.prod(slide.kernel for slide in slides))
    return path.result(_average(path, x, slides, inferred), x.seen)


def global_pool(path: Datapath, x: Fixed) -> Fixed:
    """hls4ml takes its shape to have the channels first, as ONNX has it, but its elements to have them last."""
    batch, channels, *image = fixed(x.root.dims)
    unknown_unless(len(image) in (1, 2) and not path.design.is_streamed, "hls4ml has no such pool")
    if channels > 1 < math.prod(image):
        rule = "there must be one channel, since hls4ml pools them as if they came last"
        path.claim("channels", constant(channels), (1, 1), rule)
    x, slides = x.on(path.call.reshaped(x.root, (batch, *image, channels))), tuple(map(Slide, image))
    if path.layer.function == "GlobalMaxPool":
        result = _maximum(path, x, slides, -1, path.config.default, None)
    else:
        result = path.result(_average(path, x, slides, path.config.default))
    return result.on(path.call.move(Transpose((0, len(image) + 1, *range(1, len(image) + 1))), result.root)[0])


def _maximum(
    path: Datapath, x: Fixed, slides: tuple[Slide, ...], axis: int, accum: Precision, inferred: Precision | None
) -> Fixed:
    settings = path.layer.settings
    accum = settings.precision("accum") or accum
    if x.kind.is_binary:
        unknown_unless(accum.exponent <= 0 and accum.limit[1] >> -accum.exponent, "its accumulator cannot hold a bit")
        return Fixed(greatest(path.call, x.signal, slides, axis), 0, BINARY, path.layer.result or inferred or accum)
    if path.config.provisional and accum != x.seen:
        accum = path.note("accum", Precision.narrowest(x.limit, x.exponent), None, settings.has_attribute("accum"))
    if path.design.is_streamed:  # where every element is cast, and not only the greatest
        x = path.cast(x, accum, "accum")
    best = replace(x, signal=greatest(path.call, x.signal, slides, axis))
    return path.result(best if path.design.is_streamed else path.cast(best, accum, "accum"), inferred)


def _average(path: Datapath, x: Fixed, slides: tuple[Slide, ...], inferred: Precision) -> Fixed:
    """The sum is divided in the accumulator's own steps."""
    unknown_unless(not x.kind.is_binary, "hls4ml takes a bit that stands for -1 to be 0")
    dims, accum = fixed(x.root.dims), path.layer.settings.precision("accum") or inferred
    counts = window_counts(dims, slides, -1).known.astype(np.int64)
    is_exact = not (counts & counts - 1).any()
    exponent = accum.exponent
    if path.config.provisional:
        exponent = x.exponent - (int(counts.max()).bit_length() - 1 if is_exact else _QUOTIENT_BITS)
    else:
        # Each running sum is cast, and not each term, which is the same only if the sign of neither matters.
        is_alike = accum.rounding in ("TRN", "RND", "RND_MIN_INF") or path.design.is_streamed
        unknown_unless(is_alike or exponent <= x.exponent, f"accum_t, {accum}, rounds its running sums")
    ones = in_steps(np.ones((dims[-1], *(slide.kernel for slide in slides), 1)), Precision(1, signed=False))
    lo, hi = accum.holds(x.exponent)
    is_in_order = not path.design.is_streamed and lo <= x.limit[0] and x.limit[1] <= hi
    disorder = "" if is_in_order else "it does not add as a dense layer does"
    total = accumulate(
        path, Products("pool", path.finer(x, exponent), ones, slides, -1, dims[-1], disorder), None, accum
    )
    if not is_exact:
        path.warn_of_rounding("accum", accum)
    return path.quotient(total, counts)
