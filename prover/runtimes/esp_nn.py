"""Espressif's TFLite Micro with ESP-NN d45b843: in ANSI C, optimised for any chip, for the ESP32-S3 or for the P4.

All four compute what TFLite Micro does, but for these faults. A run gives what ANSI C does.
"""

import math
from collections.abc import Iterator, Mapping
from typing import ClassVar

import msgspec
import numpy as np

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless
from prover.runtimes.micro import Micro, portable
from prover.runtimes.tflite.call import Call, Kernel, Translation
from prover.runtimes.tflite.kernels.linear import WeightedLayer, fixed_point
from prover.runtimes.tflite.kernels.preparation import unknown_unless_zero_points_fit
from prover.runtimes.tflite.kernels.softmax import with_unchecked_shift
from prover_encodings.algebra import signed, unsigned
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.faults import Miscomputation
from prover_encodings.operators.requantisers import Double
from prover_encodings.window import Slide

_KIB = 1024


def _check_sizes(*sizes: int) -> None:
    refuted_outside(
        "size", max(sizes), unsigned(16), "its sizes must fit the uint16 that the kernels hold them in", MISCOMPUTES
    )


def weighted_sum(call: Call) -> Translation:
    layer = WeightedLayer(call)
    layer.check_types()
    if layer.x.dtype == "int16":
        return _on_int16(layer)
    found = portable(call)
    if layer.weights.dtype == "int4":
        return found
    if layer.is_dense:
        _check_sizes(layer.taps, layer.channels)
        return _adding_half(layer, found)
    refuted_unless("bias", layer.bias, "with int8 weights it must have a bias", STOPS)
    if any(slide.dilation > 1 for slide in layer.window):  # the reference kernel takes it
        return found
    _check_sizes(*layer.x.shape[1:], *layer.weights.shape)
    for slide, length in zip(layer.window, layer.x.shape[1:3], strict=True):
        last = (slide.outputs(length) - 1) * slide.stride - slide.before
        refuted_outside(
            "position", last, signed(16), "a window's position must fit the int16 that ANSI C holds it in", MISCOMPUTES
        )
    faults = _of_conv(layer) if call.name == "CONV_2D" else _of_depthwise(layer)
    return _adding_half(layer, found).checking(*(Miscomputation(f"kernel.{site}", rule) for site, rule in faults))


def _on_int16(layer: WeightedLayer) -> Translation:
    """These are the reference kernels, but chosen by other rules."""
    is_narrow = layer.call.name == "CONV_2D" and (not layer.bias or layer.bias.dtype == "int32")
    bits = 32 if is_narrow else 64
    layer.check_bias_type(bits)
    layer.check_scales(on_wrong_axis=MISCOMPUTES)
    rule = "on int16 it must have one scale, since the kernel's multiplier is otherwise never set"
    refuted_unless("scales", not layer.is_dense or len(layer.factors) == 1, rule, MISCOMPUTES)
    return layer.summed(Accumulator(bits, 32), fixed_point(layer.call, bits, layer.factors))


def _adding_half(layer: WeightedLayer, found: Translation) -> Translation:
    """The S3 and the P4 add the last rounding's half in int32. That is claimed where the sums may leave it no room."""
    requantiser, bias = fixed_point(layer.call, 32, layer.factors), layer.bias
    assert isinstance(requantiser, Double)
    most_bias = 0 if not bias else 1 << 31 if bias.data is None else np.abs(bias.data.astype(float)).max()
    largest = min(layer.taps * 255 * 255 + most_bias, 1 << 31)
    pairs = zip(requantiser.multiplier, requantiser.exponent, strict=True)
    if all(e >= 0 or largest * m / (1 << 31) + (1 << -e - 1) + 1 < 1 << 31 for m, e in pairs):
        return found
    return found.changed(requantiser=msgspec.structs.replace(requantiser, adds_half=True))


def _of_conv(layer: WeightedLayer) -> Iterator[tuple[str, str]]:
    (_, height, width, channels), (down, along) = layer.x.shape, layer.window
    refuted_unless("groups", channels == layer.weights.shape[3], "with no dilation it must have one group", STOPS)
    is_short_row, is_padded = along.kernel * channels < 16, down.before or along.before
    if is_short_row and layer.taps >= 16:
        is_small = height < down.kernel or width < along.kernel
        if is_small and _seems_inside(down, height) and _seems_inside(along, width):
            yield "padding", "the ESP32-S3 takes a strided window that is larger than the image to lie inside it"
    elif is_padded:
        # A window that runs past a row finds the padding that starts the next, if there is any.
        is_last = (down.outputs(height) - 1) * down.stride + down.kernel == height + 2 * down.before
        if down.after > down.before or (along.after > along.before and (is_last or not along.before)):
            yield "padding", "the ESP32-S3 pads the end of an axis no more than its start"
    if not is_padded and not is_short_row and down.after and down.kernel != 3:
        yield "padding", "the ESP32-P4 takes a last row of windows that is padded below to cover two rows"
    if is_padded and layer.taps < 16:
        size = (height + 2 * down.before) * (width + 2 * along.before) * channels
        unknown_unless(
            size <= 16 * _KIB, "the ESP32-P4 cuts such a convolution into tiles, which may not fit its scratch buffer"
        )
        yield "scratch", "the ESP32-P4 widens a padded window of under 16 taps, and writes past its scratch buffer"


def _seems_inside(slide: Slide, length: int) -> bool:
    """Whether the S3 finds a window that needs no padding. Its division rounds towards 0."""
    return math.ceil(slide.before / slide.stride) <= math.trunc((length - slide.kernel + slide.before) / slide.stride)


def _of_depthwise(layer: WeightedLayer) -> Iterator[tuple[str, str]]:
    (_, height, width, channels), (down, along), bias = layer.x.shape, layer.window, layer.bias
    if layer.channels != channels:
        return
    assert bias
    if bias.data is not None and layer.weights.data is not None:
        starts = np.ravel(bias.data) - layer.x.zero * layer.weights.data.astype(np.int64).sum((0, 1, 2))
        unknown_unless(
            np.abs(starts).max() < 1 << 31, "the ESP32-S3 may saturate where it adds the zero point's share to a bias"
        )
    if channels > 256 and (layer.x.zero or bias.data is None or bias.data.any()):
        yield "channels", "with over 256 channels, the ESP32-P4 leaves out the bias and the input's zero point"
    if (down.kernel, along.kernel) != (3, 3):
        is_tiled = channels % 8 == 0 and 2 * (layer.taps + height * width) * channels > 48 * _KIB
        if is_tiled and down.pads and layer.x.zero:
            yield "padding", "the ESP32-S3 cuts a large image into rows, and pads those with the wrong value"
    elif channels % 16 == 0:
        rows, columns = (s.outputs(n) * s.stride + 2 for s, n in ((down, height), (along, width)))
        is_copied = not down.before and (rows, columns) != (height, width)
        if down.before != along.before or (is_copied and rows * columns * channels > 40 * _KIB):
            yield "scratch", "the ESP32-S3 pads this 3 by 3 kernel's input in a scratch buffer that is too small"


def pool(call: Call) -> Translation:
    found = portable(call)
    if call.data_type == "int8":
        _check_sizes(*call[0].shape[1:], *map(call.option, ("FilterHeight", "FilterWidth", "StrideH", "StrideW")))
    return found


def softmax(call: Call) -> Translation:
    found, shape = portable(call), call[0].shape
    if call.output.dtype != "int8":
        return found
    unknown_unless(len(shape) > 1, "ESP-NN sizes its scratch buffer by a second axis that it does not have")
    found = with_unchecked_shift(call, found)
    rule = "the optimised softmax sizes its scratch buffer by the second axis, and writes the last one past it"
    is_short = math.ceil(shape[1] / 4) * 4 < shape[-1]  # a buffer has a multiple of 16 bytes
    return found.checking(Miscomputation("kernel.scratch", rule)) if is_short else found


class EspNn(Micro):
    name = "esp-nn"
    title = "ESP-NN"
    asserts = True
    kernels: ClassVar[Mapping[str, Kernel]] = {
        **Micro.kernels,
        **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), weighted_sum),
        **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), pool),
        "SOFTMAX": softmax,
    }

    def kernel(self, call: Call) -> Kernel | None:
        if call.name in ("ADD", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MUL"):
            unknown_unless_zero_points_fit(call)
        return super().kernel(call)


RUNTIME = EspNn()
