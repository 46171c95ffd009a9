"""The sizes that CMSIS-NN's convolutions get wrong.

Where plain C does, no value is known. Where only a build with DSP or MVE does, the layer gets a check.
"""

import math
from typing import Protocol

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import MISCOMPUTES, refuted_outside, refuted_unless
from prover_encodings.algebra import signed, unsigned
from prover_encodings.operators.faults import Check, Miscomputation
from prover_encodings.operators.narrowing import Narrowing
from prover_encodings.window import Slide

FAST_TAPS = 512
"""How many taps of an int64 sum the int16 kernels first add up in int32."""

_MVE_BLOCK = 124
"""The channels that the optimised depthwise kernel takes at a time."""

_UINT16 = unsigned(16)


class Tensor(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str: ...


class Convolution(Protocol):
    """A convolution of any format, with channels last."""

    @property
    def x(self) -> Tensor: ...

    @property
    def weights(self) -> Tensor: ...

    @property
    def bias(self) -> object: ...

    @property
    def window(self) -> tuple[Slide, ...]: ...

    @property
    def channels(self) -> int: ...

    @property
    def taps(self) -> int: ...


def groups(layer: Convolution) -> int:
    return layer.x.shape[3] // layer.weights.shape[3]


def output_lengths(layer: Convolution) -> list[int]:
    return [slide.outputs(length) for slide, length in zip(layer.window, layer.x.shape[1:3], strict=True)]


def _is_dilated(layer: Convolution) -> bool:
    return any(slide.dilation > 1 for slide in layer.window)


def _unknown_unless_short_counts(layer: Convolution) -> None:
    counts = layer.taps, layer.x.shape[0], layer.x.shape[3], layer.channels
    unknown_unless(
        max(counts) <= _UINT16[1], "some of CMSIS-NN's convolutions count taps, images and channels in uint16"
    )
    for slide, count in zip(layer.window, output_lengths(layer), strict=True):
        held = slide.stride * (count > 1), slide.dilation * (slide.kernel > 1), slide.before
        unknown_unless(
            max(held) <= _UINT16[1], "some of CMSIS-NN's convolutions hold their strides and padding in uint16"
        )


def of_int8_conv(layer: Convolution) -> list[Check]:
    if groups(layer) > 1:
        refuted_unless("groups", layer.weights.dtype == "int8", "with int4 weights it must have one group", MISCOMPUTES)
        rule = "with several groups it must have a bias, since the second reads one from just past address 0"
        refuted_unless("bias", layer.bias, rule, MISCOMPUTES)
    is_pointwise = layer.weights.shape[1:3] == (1, 1) and groups(layer) == 1 and not _is_dilated(layer)
    if not is_pointwise:
        rule = "its sizes must fit the uint16 that the kernel holds them in"
        refuted_outside("size", max(*layer.x.shape[1:], layer.channels), _UINT16, rule, MISCOMPUTES)
    _unknown_unless_short_counts(layer)
    return _of_one_row(layer) if groups(layer) == 1 and not is_pointwise else []


def of_int16_conv(layer: Convolution, is_wide: bool) -> list[Check]:
    _unknown_unless_short_counts(layer)
    has_pairs = math.prod(output_lengths(layer)) > 1
    if is_wide and has_pairs and layer.taps > FAST_TAPS and layer.taps % 4 and layer.channels % 2:
        rule = "with DSP and over 512 taps that are no multiple of 4, an odd last output channel reads past its weights"
        return [Miscomputation("kernel.odd_channel", rule)]
    return []


def narrowing_of_conv(layer: Convolution) -> Narrowing | None:
    """For an int64 sum."""
    taps, is_odd = layer.taps * groups(layer), math.prod(output_lengths(layer)) % 2 == 1
    return Narrowing(FAST_TAPS, first_wraps=True, last_pixel=is_odd and taps > FAST_TAPS) if taps >= FAST_TAPS else None


def narrowing_of_dense(taps: int) -> Narrowing | None:
    """Fewer taps cannot pass int32. Plain C has none of them in int32."""
    return Narrowing(FAST_TAPS) if taps >= FAST_TAPS else None


def _of_one_row(layer: Convolution) -> list[Check]:
    """With MVE, an image of one row has kernels of its own. They treat its two ends apart from its middle."""
    (_, height, width, channels), (vertical, slide) = layer.x.shape, layer.window
    if not (height == vertical.kernel == slide.dilation == 1 and slide.stride * channels % 4 == 0):
        return []
    count = slide.outputs(width)
    reach = (count - 1) * slide.stride + slide.kernel
    ends_overlap = _padded_windows(slide) > count
    if layer.weights.dtype == "int4":
        is_right = reach >= width - 1 and not ends_overlap
        if is_right:
            unsure = "with MVE and an odd count of channels, CMSIS-NN's int4 convolution of one row can lose its place"
            unknown_unless(channels % 2 == 0 or reach == width, unsure)
        rule = "with MVE, the int4 convolution of one row fails on such padding, or on input that no window reaches"
    else:
        is_symmetric = slide.before == slide.after and (slide.after - 1) % slide.stride == 0
        pads_right = slide.stride == 1 or slide.after == 1 or is_symmetric or ends_overlap
        is_right = reach == width or (slide.after > 0 and pads_right)
        rule = "with MVE, a strided convolution of one row pads the row's end wrongly"
    return [] if is_right else [Miscomputation("kernel.row_end", rule)]


def _padded_windows(slide: Slide) -> int:
    """How many the kernel counts at the two ends together."""
    return math.ceil(slide.before / slide.stride) + math.ceil(slide.after / slide.stride)


def loses_position(layer: Convolution) -> bool:
    """Whether a depthwise kernel that holds a window's position in int16 comes to one that is further along."""
    (batch, *lengths, _), multiplier = layer.x.shape, layer.channels // layer.x.shape[3]
    is_3x3 = multiplier == 1 and layer.weights.shape[1:3] == (3, 3)
    is_plain = layer.x.dtype == layer.weights.dtype and batch == 1 and not _is_dilated(layer)
    if is_plain and (is_3x3 or multiplier % 4 == 0):
        return False
    loses = False
    rule = "a window's position must fit the int16 that the kernel holds it in"
    for slide, length in zip(layer.window, lengths, strict=True):
        last = (slide.outputs(length) - 1) * slide.stride - slide.before
        refuted_outside("position", -slide.before, signed(16), rule, MISCOMPUTES)
        if last + slide.span > 1 << 16 or layer.weights.dtype == "int4":  # the window then lands on other input
            refuted_outside("position", last, signed(16), rule, MISCOMPUTES)
        loses |= last > signed(16)[1]
    return loses


def of_depthwise(layer: Convolution) -> list[Check]:
    (batch, height, width, channels), checks = layer.x.shape, list[Check]()
    if layer.weights.dtype == "int4" and channels % 2:
        rule = "with a depth multiplier and int4 weights, it must have an even count of input channels"
        refuted_unless("nibbles", layer.channels == channels or layer.taps == 1, rule, MISCOMPUTES)
        is_general = batch > 1 or _is_dilated(layer)
        unsure = "with an odd count of channels, CMSIS-NN's general int4 depthwise kernel can lose its place at padding"
        unknown_unless(not (is_general and any(slide.pads for slide in layer.window)), unsure)
    unknown_unless(
        max(height, width) <= _UINT16[1], "some of CMSIS-NN's depthwise kernels hold an image's size in uint16"
    )
    _unknown_unless_short_counts(layer)
    if layer.x.dtype == "int16":
        return checks
    is_optimised = layer.channels == channels and batch == 1 and not _is_dilated(layer)
    if is_optimised and not layer.bias and channels > _MVE_BLOCK and math.prod(output_lengths(layer)) >= 4:
        rule = "with MVE and no bias, the channels after the 124th read one from just past address 0"
        checks.append(Miscomputation("kernel.bias", rule))
    is_pointwise = layer.taps == 1 and not _is_dilated(layer)
    if layer.weights.dtype == "int8" and channels == 1 < layer.channels and not is_pointwise:
        checks += _of_one_row(layer)  # with MVE it becomes a plain convolution
    return checks


def check_transposed(layer: Convolution) -> None:
    """With many channels and short strides it is a convolution of the spread input. Otherwise it has a ring of rows."""
    (_, height, width, channels), (down, along) = layer.x.shape, layer.window
    if channels > 16 and max(down.stride, along.stride) <= 2:
        rule = "its input's sizes, times its strides, must fit the uint16 that the kernel holds them in"
        refuted_outside("size", max(height * down.stride, width * along.stride), _UINT16, rule, MISCOMPUTES)
    else:
        bottom, right = down.before + down.outputs(height), along.before + along.outputs(width)
        fits_buffer = along.stride <= max(along.kernel, down.stride)
        fits_rows = height * down.stride <= bottom <= (height - 1) * down.stride + max(down.kernel, down.stride)
        fits_columns = right <= (width - 1) * along.stride + max(along.kernel, along.stride)
        rule = "its strides and the size of its result must suit the kernel's ring of rows"
        refuted_unless("ring", fits_buffer and fits_rows and fits_columns, rule, MISCOMPUTES)
    _unknown_unless_short_counts(layer)
