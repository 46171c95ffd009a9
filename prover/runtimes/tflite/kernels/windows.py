"""The windows of convolutions and pools."""

from tflite import Padding

from prover.errors import bad_input_unless
from prover.formats.reading.padding import same_padded
from prover.runtimes.faults import MISCOMPUTES, refuted_outside
from prover.runtimes.tflite.call import Call
from prover_encodings.algebra import signed
from prover_encodings.window import Slide


def window(call: Call, image: tuple[int, ...], kernel: tuple[int, ...], dilated: bool = False) -> tuple[Slide, ...]:
    """As the reference kernels hold it."""
    slides = meant_window(call, image, kernel, dilated)
    for slide, length in zip(slides, image[1:3], strict=True):
        _check_int16(call, slide, length)
    return slides


def meant_window(call: Call, image: tuple[int, ...], kernel: tuple[int, ...], dilated: bool) -> tuple[Slide, ...]:
    """Over the height and width of an NHWC image."""
    bad_input_unless(len(image) == 4 and len(kernel) == 2, "its image and its weights need four axes")
    bad_input_unless(call.option("Padding") in (Padding.SAME, Padding.VALID), "its padding is neither SAME nor VALID")
    slides = tuple(
        Slide(taps, call.option(f"Stride{axis}"), call.option(f"Dilation{axis}Factor") if dilated else 1)
        for axis, taps in zip("HW", kernel, strict=True)
    )
    if call.option("Padding") == Padding.SAME:
        slides = tuple(map(same_padded, slides, image[1:3]))
    return slides


def _check_int16(call: Call, slide: Slide, length: int) -> None:
    """A stride or a dilation that is never taken does no harm."""
    strides = "POOL" not in call.name and slide.before + length + slide.after >= slide.span + slide.stride
    held = (
        ("stride", slide.stride, strides),
        ("dilation", slide.dilation, slide.kernel > 1),
        ("padding", slide.before, True),
    )
    for site, value, matters in held:
        if matters:
            refuted_outside(
                site, value, signed(16), f"its {site} must fit the int16 that the kernel holds it in", MISCOMPUTES
            )


def pool_window(call: Call, image: tuple[int, ...]) -> tuple[Slide, ...]:
    """Without the taps that never lie inside the image, so that a huge window costs nothing."""
    slides = window(call, image, (call.option("FilterHeight"), call.option("FilterWidth")))

    def trimmed(slide: Slide, length: int) -> Slide:
        before, after = min(slide.before, length), min(slide.after, length)
        return Slide(slide.kernel - (slide.before - before) - (slide.after - after), slide.stride, 1, before, after)

    return tuple(map(trimmed, slides, image[1:3]))


def transposed_window(
    call: Call, image: tuple[int, ...], kernel: tuple[int, ...], result: tuple[int, ...]
) -> tuple[Slide, ...]:
    """The padding is that of the convolution from the result back to the image."""
    bad_input_unless(len(image) == 4, "its image needs four axes")
    return tuple(
        Slide(s.kernel, s.stride, 1, s.before, (length - 1) * s.stride + s.kernel - s.before - wanted, transposed=True)
        for s, length, wanted in zip(window(call, result, kernel), image[1:3], result[1:3], strict=True)
    )
