"""SAME padding, which gives an axis one output for each stride that starts inside it."""

from msgspec.structs import replace

from prover_encodings.shapes import fixed
from prover_encodings.window import Slide


def overhang(slide: Slide, length: int | None) -> int:
    """How far the last window would reach past an unpadded axis. Only a stride makes that depend on the length."""
    past_last_start = 0 if slide.stride == 1 else (fixed((length,))[0] - 1) % slide.stride
    return slide.span - 1 - past_last_start


def same_padded(slide: Slide, length: int | None, larger_first: bool = False) -> Slide:
    """Of an odd padding, the larger half comes after, unless `larger_first`."""
    total = max(overhang(slide, length), 0)
    before = (total + larger_first) // 2
    return replace(slide, before=before, after=total - before)
