"""Operators that give an image another height and width."""

import numpy as np

from prover.formats.tflite.call import MOVABLE, Call, Translation, need, translates, valid
from prover.formats.tflite.scaling import away
from prover_encodings.operators.bilinear import Bilinear
from prover_encodings.operators.movement import Pick

_LONGEST = 1 << 16


def _axes(call: Call) -> list[tuple[int, int, int]]:
    """For height and width: the input's length, the output's, and 1 if their corners are aligned."""
    image, size = call[0].shape, call[1].integers()
    valid(len(image) == 4 and len(size) == 2, "it needs an image of four axes and a size of two")
    valid(min(*size, *image) > 0 and max(size) <= _LONGEST, f"it cannot resize to {size}")
    return [(old, new, int(call.option("AlignCorners") and new > 1)) for old, new in zip(image[1:3], size, strict=True)]


@translates(RESIZE_NEAREST_NEIGHBOR="ResizeNearestNeighborOptions")
def nearest(call: Call) -> Translation:
    call.typed(call[0], among=MOVABLE)
    offset, rounded = call.option("HalfPixelCenters") / 2, away if call.option("AlignCorners") else np.floor

    def places(old: int, new: int, aligned: int) -> tuple[int, ...]:
        real = (np.arange(new, dtype=np.float32) + offset) * (np.float32(old - aligned) / np.float32(new - aligned))
        return tuple(np.minimum(rounded(real).astype(int), old - 1).tolist())

    return Translation(Pick((None, *(places(*axis) for axis in _axes(call)), None)), [call[0]])


@translates(RESIZE_BILINEAR="ResizeBilinearOptions")
def bilinear(call: Call) -> Translation:
    call.typed(call[0], among=("int8", "int16"))
    need(not (call.option("HalfPixelCenters") and call.option("AlignCorners")), "its options contradict each other")

    def places(old: int, new: int, aligned: int) -> tuple[int, ...]:
        step = (((old - aligned) << 10) + (new - aligned) // 2) // (new - aligned)
        first = step // 2 - 512 if call.option("HalfPixelCenters") else 0
        need(first + step * (new - 1) < old << 10 < 1 << 30, "its rounded step leads outside the input")
        return tuple(first + step * i for i in range(new))

    return Translation(Bilinear(*(places(*axis) for axis in _axes(call))), [call[0]])
