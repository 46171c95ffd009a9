"""Operators that give an image another height and width."""

import numpy as np
from numpy.typing import NDArray

from prover.errors import bad_input_unless
from prover.formats.reading.call import LONGEST_LIST, unknown_unless
from prover.runtimes.faults import MISCOMPUTES, refuted_outside
from prover.runtimes.multipliers import away
from prover.runtimes.tflite.call import MOVABLE, Call, Kernel, Translation
from prover.runtimes.tflite.kernels.meaning import may_be_off_by
from prover_encodings.operators.bilinear import Bilinear, FloatBilinear
from prover_encodings.operators.movement import Pick


def axes(call: Call) -> list[tuple[int, int, int]]:
    """For height and width: the input's length, the output's, and 1 if their corners are aligned."""
    image, size = call[0].shape, call[1].integers()
    bad_input_unless(len(image) == 4 and len(size) == 2, "it needs an image of four axes and a size of two")
    bad_input_unless(min(*size, *image) > 0, f"it cannot resize to {size}")
    unknown_unless(max(*size, *image) <= LONGEST_LIST, "an axis is too long")
    return [(old, new, int(call.option("AlignCorners") and new > 1)) for old, new in zip(image[1:3], size, strict=True)]


def _centres(call: Call, old: int, new: int, aligned: int) -> NDArray[np.float32]:
    """Where each output lies in the input."""
    offset = np.float32(call.option("HalfPixelCenters") / 2)
    return (np.arange(new, dtype=np.float32) + offset) * (np.float32(old - aligned) / np.float32(new - aligned))


def nearest(call: Call) -> Translation:
    call.typed(call[0], among=MOVABLE)
    rounded = away if call.option("AlignCorners") else np.floor
    places = (np.minimum(rounded(_centres(call, *axis)).astype(int), axis[0] - 1) for axis in axes(call))
    return Translation(Pick((None, *(tuple(p.tolist()) for p in places), None)), [call[0]])


def bilinear(call: Call) -> Translation:
    centred = call.option("HalfPixelCenters")
    if call.typed(call[0]) == "uint8":
        reals = (tuple((_centres(call, *axis) - centred / 2).tolist()) for axis in axes(call))
        return Translation(FloatBilinear(*reals), [call[0]])

    def places(old: int, new: int, aligned: int) -> tuple[int, ...]:
        step = (((old - aligned) << 10) + (new - aligned) // 2) // (new - aligned)
        first = step // 2 - 512 if centred else 0
        rule = "its step, rounded to 1024ths, must not lead outside the input"
        refuted_outside("place", first + step * (new - 1), (first, (old << 10) - 1), rule, MISCOMPUTES)
        return tuple(first + step * i for i in range(new))

    rows, columns = (places(*axis) for axis in axes(call))
    drift = sum(_drift(call, found, *axis) for found, axis in zip((rows, columns), axes(call), strict=True))
    doubts = may_be_off_by(drift * (call[0].limit[1] - call[0].limit[0]), "the kernel rounds its step to 1024ths")
    return Translation(Bilinear(rows, columns), [call[0]]).doubting(*doubts)


def _drift(call: Call, places: tuple[int, ...], old: int, new: int, aligned: int) -> float:
    """How far one of those places, in 1024ths of a pixel, is from the true one."""
    true = _centres(call, old, new, aligned) - call.option("HalfPixelCenters") / 2
    return float(np.abs(np.clip(np.array(places) / 1024, 0, old - 1) - np.clip(true, 0, old - 1)).max())


KERNELS: dict[str, Kernel] = {
    "RESIZE_BILINEAR": bilinear,
    "RESIZE_NEAREST_NEIGHBOR": nearest,
}
