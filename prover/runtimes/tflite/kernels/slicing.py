"""Operators that take parts of a tensor."""

from collections.abc import Iterator

from prover.errors import bad_input_unless
from prover.formats.reading.call import axis_of, unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless
from prover.runtimes.tflite.call import MOVABLE, Call, Kernel, Translation
from prover.runtimes.tflite.kernels.movement import moved, reshaped
from prover_encodings.operators.movement import Slice, Split

_Range = tuple[int | None, int | None, int]
_WHOLE = (None, None, 1)


def plain_slice(call: Call) -> Translation:
    x, starts, sizes = moved(call), call[1].integers(), call[2].integers()
    bad_input_unless(len(starts) == len(sizes) == len(x.shape), "it needs a start and a size for each axis")
    ranges = [(i, n if size == -1 else i + size, 1) for i, size, n in zip(starts, sizes, x.shape, strict=True)]
    for (start, stop, _), length in zip(ranges, x.shape, strict=True):
        for place in start, stop:
            refuted_outside("place", place, (0, length), "its part must lie inside its input", MISCOMPUTES)
        unknown_unless(start < stop, "its part is empty")
    return Translation(Slice(tuple(ranges)), [x])


def _entries(call: Call, count: int) -> Iterator[int | None]:
    """For each axis of the input, and each new one, the entry that describes it; None takes it whole."""
    ellipsis, fresh = call.option("EllipsisMask") % (1 << count), call.option("NewAxisMask") % (1 << count)
    unknown_unless(ellipsis.bit_count() <= 1 and not ellipsis & fresh, "its masks contradict each other")
    rest = len(call[0].shape) - (count - ellipsis.bit_count() - fresh.bit_count())
    bad_input_unless(rest >= 0, "it has more ranges than its input has axes")
    misread = ellipsis and not rest and ellipsis.bit_length() < count
    refuted_unless("options", not misread, "an ellipsis before another range must stand for an axis", MISCOMPUTES)
    for entry in range(count):
        yield from [None] * rest if ellipsis >> entry & 1 else [entry]
    yield from [] if ellipsis else [None] * rest


def strided_slice(call: Call) -> Translation:
    x, (starts, stops, steps) = moved(call), (call[place].integers() for place in (1, 2, 3))
    bad_input_unless(
        len(starts) == len(stops) == len(steps) < 32 and all(steps), "its starts, stops and steps do not suit"
    )
    if call.option("Offset") and any(starts):
        unknown_unless(min(*starts, *stops, *steps) >= 0, "its stops are offsets, and count from the end")
        stops = [start + stop for start, stop in zip(starts, stops, strict=True)]

    def masked(mask: str, entry: int | None) -> bool:
        return entry is not None and bool(call.option(f"{mask}Mask") >> entry & 1)

    ranges: list[_Range] = []
    shape, drop = [], []
    for entry in _entries(call, len(starts)):
        if masked("NewAxis", entry):
            shape.append(1)
            continue
        length, part = x.shape[len(ranges)], slice(*_WHOLE)
        if entry is not None:
            start, stop = (
                None if masked("Begin", entry) else starts[entry],
                None if masked("End", entry) else stops[entry],
            )
            part = slice(start, stop, steps[entry])
        if masked("ShrinkAxis", entry):
            inside = part.step > 0 and -length <= (part.start or 0) < length
            refuted_unless(
                "place", inside, "it must drop an axis at a place inside it, with a positive step", MISCOMPUTES
            )
            part = slice((part.start or 0) % length, (part.start or 0) % length + 1, 1)
            drop.append(len(ranges))
        else:
            shape.append(len(range(length)[part]))
        ranges.append((part.start, part.stop, part.step))
    unknown_unless(0 not in shape, "its result is empty")
    sliced = Translation(Slice(tuple(ranges), tuple(drop)), [x])
    return sliced if len(shape) == len(ranges) - len(drop) else reshaped(sliced, shape)


def split(call: Call) -> Translation:
    x, count = call[1], len(call.outputs)
    call.typed(x, among=MOVABLE)
    axis = axis_of(call[0].integer(), len(x.shape))
    return Translation(Split(axis, (x.shape[axis] // count,) * count), [x])


def split_unevenly(call: Call) -> Translation:
    x, lengths = moved(call), call[1].integers()
    axis = axis_of(call[2].integer(), len(x.shape))
    lengths = [x.shape[axis] - sum(lengths) - 1 if n == -1 else n for n in lengths]
    unknown_unless(0 not in lengths, "one of its parts is empty")
    return Translation(Split(axis, tuple(lengths)), [x])


def unpack(call: Call) -> list[Translation]:
    x = moved(call)
    axis = axis_of(call.option("Axis"), len(x.shape))
    bad_input_unless(x.shape[axis] == len(call.outputs), f"it needs {x.shape[axis]} outputs")
    return [
        Translation(Slice(tuple((i, i + 1, 1) if a == axis else _WHOLE for a in range(len(x.shape))), (axis,)), [x])
        for i in range(x.shape[axis])
    ]


def reverse(call: Call) -> Translation:
    x = moved(call)
    axes = {axis_of(axis, len(x.shape)) for axis in call[1].integers()}
    refuted_unless("axis", not axes or max(axes) - min(axes) < len(axes), "its axes must be neighbours", STOPS)
    return Translation(Slice(tuple((None, None, -1) if a in axes else _WHOLE for a in range(len(x.shape)))), [x])


KERNELS: dict[str, Kernel] = {
    "REVERSE_V2": reverse,
    "SLICE": plain_slice,
    "SPLIT": split,
    "SPLIT_V": split_unevenly,
    "STRIDED_SLICE": strided_slice,
    "UNPACK": unpack,
}
