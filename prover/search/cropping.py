"""An element of an early layer reads only a patch of a large image, so a search for it need not compute the rest."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import NamedTuple

import numpy as np

from prover.graph.program import Program
from prover_encodings.primitives.base import Primitive
from prover_encodings.primitives.elementwise import Elementwise
from prover_encodings.primitives.moves import Concatenate, Gather, Move, Pad, Reshape, Slice, Transpose
from prover_encodings.primitives.picks import Largest
from prover_encodings.primitives.sources import Choice, Float32
from prover_encodings.primitives.subsums import Subsums, Terms
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed, is_fixed, size
from prover_encodings.stage import Stage
from prover_encodings.window import Taps

Patch = tuple[slice, ...]

_LEAST_ELEMENTS = 1 << 10
_WORTHWHILE = 0.5  # the share of the image that a patch may have


class _Field(NamedTuple):
    """Along one of its axes, a stage's place `p` reads the image's from `p * stride + first` to `p * stride + last`."""

    axis: int
    stride: int = 1
    first: int = 0
    last: int = 0


@dataclass(frozen=True)
class _Cut:
    """So many places are cut off one axis of the image. That, and where a patch starts, are multiples of `period`."""

    axis: int
    places: int
    period: int
    fields: Mapping[Stage, _Field]


class Crop:
    """`program` has the stages from `image` to `top` at the size of a patch, in their old places.

    Its windows are padded as they were, which spoils the values along a cut, but none that the element reads.
    """

    def __init__(self, program: Program, stages: Sequence[Stage], cuts: Sequence[_Cut]) -> None:
        self._image, self._top, self._cuts = stages[0], stages[-1], cuts
        self.program = copy.copy(program)
        self.program.stages = smaller = list(program.stages)
        for stage in stages:
            shape = list(fixed(stage.shape))
            for cut in cuts:
                shape[cut.fields[stage].axis] -= cut.places // cut.fields[stage].stride
            args = () if stage is self._image else tuple(smaller[arg.index] for arg in stage.args)
            smaller[stage.index] = Stage(_afresh(stage), args, tuple(shape), stage.is_float, index=stage.index)

    @staticmethod
    def of(program: Program, image: Stage, top: Stage) -> "Crop | None":
        """None if the top's elements read most of the image, or are not known to read only a patch."""
        stages = [stage for stage in program.ancestors([top], lambda stage: stage is image) if stage.data is None]
        if stages[:1] != [image] or not all(is_fixed(s.shape) for s in stages) or size(image.shape) < _LEAST_ELEMENTS:
            return None
        cuts = [cut for axis in range(len(image.shape)) if (cut := _cut(stages, axis))]
        share = math.prod(1 - cut.places / fixed(image.shape)[cut.axis] for cut in cuts)
        return Crop(program, stages, cuts) if share <= _WORTHWHILE else None

    def around(self, element: int) -> tuple[Patch, int]:
        """The patch that an element of the top reads, and which element it is in the smaller program."""
        index = list(np.unravel_index(element, fixed(self._top.shape)))
        patch = [slice(None)] * len(self._image.shape)
        for cut in self._cuts:
            field = cut.fields[self._top]
            first = int(index[field.axis]) * field.stride + min(field.first, 0)
            start = min(max(first // cut.period * cut.period, 0), cut.places)
            patch[cut.axis] = slice(start, start + fixed(self._image.shape)[cut.axis] - cut.places)
            index[field.axis] -= start // field.stride
        return tuple(patch), int(np.ravel_multi_index(index, fixed(self.program.stages[self._top.index].shape)))


def _afresh(stage: Stage) -> Primitive:
    """A move remembers where each element goes."""
    if not isinstance(stage.primitive, Move):
        return stage.primitive
    return replace(stage.primitive) if is_dataclass(stage.primitive) else type(stage.primitive)()


def _cut(stages: Sequence[Stage], axis: int) -> _Cut | None:
    fields = {stages[0]: _Field(axis)}
    for stage in stages[1:]:
        if (field := _field(stage, fields)) is None:
            return None
        fields[stage] = field
    top, length = fields[stages[-1]], fixed(stages[0].shape)[axis]
    period = math.lcm(*(field.stride for field in fields.values()))
    # Starting at a multiple of the period may take that many places more.
    needed = max(top.last, top.stride) - min(top.first, 0) + period
    places = (length - needed) // period * period
    is_possible = all(places // field.stride < fixed(stage.shape)[field.axis] for stage, field in fields.items())
    return _Cut(axis, places, period, fields) if places > 0 and is_possible else None


def _field(stage: Stage, fields: Mapping[Stage, _Field]) -> _Field | None:
    primitive = stage.primitive
    if isinstance(primitive, Elementwise | Float32 | Choice | Concatenate):
        return _side_by_side(stage, fields)
    if not stage.args or any(arg.data is None for arg in stage.args[1:]) or stage.args[0] not in fields:
        return None
    field, old = fields[stage.args[0]], fixed(stage.args[0].shape)
    match primitive:
        case Dot() | Largest() | Terms() | Subsums():
            return _under_window(primitive.taps, len(old), field)
        case Transpose():
            return field._replace(axis=primitive.axes.index(field.axis))
        case Pad(mode="constant"):
            shift = primitive.widths[field.axis][0] * field.stride
            return field._replace(first=field.first - shift, last=field.last - shift)
        case Gather() if primitive.places[field.axis] is None:
            return field
        case Slice(drop=()) if stage.shape[field.axis] == old[field.axis] and primitive.ranges[field.axis][2] == 1:
            return field if not primitive.ranges[field.axis][0] else None
        case Reshape():
            before, length = size(old[: field.axis]), old[field.axis]
            same = (axis for axis, n in enumerate(stage.shape) if n == length and size(stage.shape[:axis]) == before)
            return next((field._replace(axis=axis) for axis in same), None)
    return None


def _side_by_side(stage: Stage, fields: Mapping[Stage, _Field]) -> _Field | None:
    """The arguments that vary must have the axis alike, and no constant may vary along it."""
    varying = [arg for arg in stage.args if arg.data is None]
    found = [fields[arg] for arg in varying]
    if len({(field.axis, field.stride) for field in found}) != 1:
        return None
    axis = found[0].axis
    if any(len(arg.shape) != len(stage.shape) or arg.shape[axis] != stage.shape[axis] for arg in varying):
        return None
    constants = [arg.shape for arg in stage.args if arg.data is not None]
    if isinstance(stage.primitive, Concatenate) and (constants or stage.primitive.axis == axis):
        return None
    if any(shape[axis - len(stage.shape)] != 1 for shape in constants if len(shape) >= len(stage.shape) - axis):
        return None
    return found[0]._replace(first=min(field.first for field in found), last=max(field.last for field in found))


def _under_window(taps: Taps, rank: int, field: _Field) -> _Field | None:
    others = [axis for axis in range(rank) if axis != rank + taps.axis]
    slides = dict(zip(reversed(others), reversed(taps.window), strict=False))
    slide = slides.get(field.axis)
    if field.axis not in others or (slide and (slide.transposed or min(slide.before, slide.after) < 0)):
        return None
    if slide is None:
        return field
    first = field.first - slide.before * field.stride
    last = field.last + (slide.span - 1 - slide.before) * field.stride
    return _Field(field.axis, field.stride * slide.stride, first, last)
