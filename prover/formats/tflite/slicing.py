"""Operators that take parts of a tensor."""

from collections.abc import Iterator

from prover.formats.reading.call import need
from prover.formats.tflite.call import LONGEST_LIST, MOVABLE, Call, Translation, axis_of, translates, valid
from prover.formats.tflite.movement import moved, reshaped
from prover_encodings.operators.movement import Pick, Slice, Split

_Range = tuple[int | None, int | None, int]
_WHOLE = (None, None, 1)


@translates("SLICE")
def plain_slice(call: Call) -> Translation:
    x, starts, sizes = moved(call), call[1].integers(), call[2].integers()
    valid(len(starts) == len(sizes) == len(x.shape), "it needs a start and a size for each axis")
    ranges = [(i, n if size == -1 else i + size, 1) for i, size, n in zip(starts, sizes, x.shape, strict=True)]
    need(all(0 <= i < j <= n for (i, j, _), n in zip(ranges, x.shape, strict=True)), "its part is empty or outside")
    return Translation(Slice(tuple(ranges)), [x])


def _entries(call: Call, count: int) -> Iterator[int | None]:
    """For each axis of the input, and each new one, the entry that describes it; None takes it whole."""
    ellipsis, fresh = call.option("EllipsisMask") % (1 << count), call.option("NewAxisMask") % (1 << count)
    need(not call.micro or not (ellipsis or fresh), "TFLite Micro ignores its ellipsis and its new axes")
    need(ellipsis.bit_count() <= 1 and not ellipsis & fresh, "its masks contradict each other")
    rest = len(call[0].shape) - (count - ellipsis.bit_count() - fresh.bit_count())
    valid(rest >= 0, "it has more ranges than its input has axes")
    need(rest or not ellipsis, "LiteRT misreads an ellipsis that stands for no axis")
    for entry in range(count):
        yield from [None] * rest if ellipsis >> entry & 1 else [entry]
    yield from [] if ellipsis else [None] * rest


@translates(STRIDED_SLICE="StridedSliceOptions")
def strided_slice(call: Call) -> Translation:
    x, (starts, stops, steps) = moved(call), (call[place].integers() for place in (1, 2, 3))
    valid(len(starts) == len(stops) == len(steps) < 32 and all(steps), "its starts, stops and steps do not suit")
    need(not call.option("Offset"), "its stops are offsets")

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
            need(part.step > 0 and -length <= (part.start or 0) < length, "it drops an axis at no place inside it")
            part = slice((part.start or 0) % length, (part.start or 0) % length + 1, 1)
            drop.append(len(ranges))
        else:
            shape.append(len(range(length)[part]))
        ranges.append((part.start, part.stop, part.step))
    need(0 not in shape, "its result is empty")
    sliced = Translation(Slice(tuple(ranges), tuple(drop)), [x])
    return sliced if len(shape) == len(ranges) - len(drop) else reshaped(sliced, shape)


@translates(SPLIT="SplitOptions")
def split(call: Call) -> Translation:
    x, count = call[1], len(call.outputs)
    call.typed(x, among=MOVABLE)
    axis = axis_of(call[0].integer(), len(x.shape))
    return Translation(Split(axis, (x.shape[axis] // count,) * count), [x])


@translates(SPLIT_V="SplitVOptions")
def split_unevenly(call: Call) -> Translation:
    x, lengths = moved(call), call[1].integers()
    axis = axis_of(call[2].integer(), len(x.shape))
    lengths = [x.shape[axis] - sum(lengths) - 1 if n == -1 else n for n in lengths]
    need(0 not in lengths, "one of its parts is empty")
    return Translation(Split(axis, tuple(lengths)), [x])


@translates(UNPACK="UnpackOptions")
def unpack(call: Call) -> list[Translation]:
    x = moved(call)
    axis = axis_of(call.option("Axis"), len(x.shape))
    valid(x.shape[axis] == len(call.outputs), f"it needs {x.shape[axis]} outputs")
    return [
        Translation(Slice(tuple((i, i + 1, 1) if a == axis else _WHOLE for a in range(len(x.shape))), (axis,)), [x])
        for i in range(x.shape[axis])
    ]


@translates(GATHER="GatherOptions")
def gather(call: Call) -> Translation:
    x, places = moved(call), call[1].integers()
    axis = axis_of(call.option("Axis"), len(x.shape))
    need(max(x.shape) <= LONGEST_LIST, "an axis of its input is too long")
    need(call.option("BatchDims") == 0, "it has batch axes")
    need(places and min(places) >= 0 and max(places) < x.shape[axis], "an index lies outside its input")
    picked = Translation(Pick(tuple(tuple(places) if a == axis else None for a in range(len(x.shape)))), [x])
    return picked if len(call[1].shape) == 1 else reshaped(picked, x.shape[:axis] + call[1].shape + x.shape[axis + 1 :])


@translates("REVERSE_V2")
def reverse(call: Call) -> Translation:
    x = moved(call)
    axes = {axis_of(axis, len(x.shape)) for axis in call[1].integers()}
    return Translation(Slice(tuple((None, None, -1) if a in axes else _WHOLE for a in range(len(x.shape)))), [x])
