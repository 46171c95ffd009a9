"""The attributes of convolutions and pools, as windows."""

from msgspec.structs import replace

from prover.formats.reading.call import unknown_unless
from prover.formats.reading.padding import overhang, same_padded
from prover_encodings.errors import expect
from prover_encodings.shapes import Shape, fixed
from prover_encodings.window import Slide

from .scope import Call


def layout(call: Call, shape: Shape) -> tuple[int, Shape]:
    """The channel axis, counted from the end, and the image's lengths."""
    expect(len(shape) >= 3, "the input must have a batch, channels and an image")
    return (-1, shape[1:-1]) if call.get("channels_last", 0) else (1 - len(shape), shape[2:])


def window(call: Call, image: Shape, kernel: tuple[int, ...], pads_only: bool = False) -> tuple[Slide, ...]:
    rank, padding = len(kernel), call.get("auto_pad", "NOTSET") or "NOTSET"
    strides, dilations = (call.get(name, ()) or (1,) * rank for name in ("strides", "dilations"))
    pads = (padding == "NOTSET" and call.get("pads", ())) or (0,) * 2 * rank
    agree = 0 < len(image) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    expect(agree and call.get("kernel_shape", kernel) == kernel, "its kernel, strides, dilations and pads do not agree")
    expect(min(pads) >= 0, "a padding is negative")
    expect(padding in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"there is no auto_pad {padding!r}")
    slides = map(Slide, kernel, strides, dilations, pads[:rank], pads[rank:])
    if padding.startswith("SAME") and not pads_only:
        return tuple(_same(slide, n, padding == "SAME_LOWER") for slide, n in zip(slides, image, strict=True))
    return tuple(slides)


def _same(slide: Slide, length: int | None, lower: bool) -> Slide:
    unknown_unless(slide.dilation == 1 or slide.kernel == 1, "runtimes disagree on auto_pad with a dilation")
    unknown_unless(overhang(slide, length) >= -1, "runtimes disagree on auto_pad with a stride well past the kernel")
    return same_padded(slide, length, larger_first=lower)


def transposed_window(call: Call, image: Shape, kernel: tuple[int, ...]) -> tuple[Slide, ...]:
    """Its padding crops the output, and is worked out if the output's shape is given."""
    rank, padding = len(kernel), call.get("auto_pad", "NOTSET")
    slides = window(call, image, kernel, pads_only=True)
    extra, wanted = call.get("output_padding", ()) or (0,) * rank, call.get("output_shape", ())[-rank:]
    expect(len(extra) == rank and len(wanted) in (0, rank), "its output's padding or shape does not suit its kernel")
    result = []
    for axis, slide in enumerate(slides):
        before, after = slide.before, slide.after
        if wanted or padding.startswith("SAME"):
            total = slide.span + extra[axis] - slide.stride
            total += fixed(image)[axis] * slide.stride - wanted[axis] if wanted else 0
            unknown_unless(total >= 0, "runtimes disagree on an output that is larger than its windows")
            before = (total + (padding != "SAME_UPPER")) // 2
            after = total - before
        result.append(replace(slide, before=before, after=after - extra[axis], transposed=True))
    return tuple(result)


def pool_window(call: Call, image: Shape) -> tuple[Slide, ...]:
    slides = window(call, image, call.get("kernel_shape", ()))
    if not call.get("ceil_mode", 0) or call.get("auto_pad", "").startswith("SAME"):
        return slides
    # Rounding up is more padding, but no window may start in it.
    return tuple(replace(s, after=min(s.after + s.stride - 1, max(s.span - 1, s.after))) for s in slides)


def counted_window(call: Call, image: Shape) -> tuple[Slide, ...]:
    """The padding that an average divides by."""
    return window(call, image, call.get("kernel_shape", ())) if call.get("count_include_pad", 0) else ()
