"""Lays out the page's charts, of bits and of streams. The template turns the numbers into SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from prover.explanation.story import Course
from prover_encodings.algebra import Interval, signed_bits

_LEFT, _TOP, _FOOT, _RIGHT = 30, 16, 22, 10
_WIDEST, _NARROWEST = 100, 1
_DIGIT = 8


@dataclass(frozen=True)
class Column:
    """Heights in bits, each of which may be missing. `mood` is a verdict, or "" for none."""

    label: str
    title: str
    mood: str
    reached: int | None = None
    proved: int | None = None
    claimed: int | None = None
    open_bits: int = 0
    """How many of the proved bits no input is known to need."""
    data: int | None = None

    @property
    def height(self) -> int:
        return max(self.reached or 0, self.proved or 0) or self.claimed or 0


def bits(limit: Interval | None) -> int | None:
    return limit and signed_bits(*limit)


class Chart:
    """Columns share the width until they would be too thin to see; then the chart grows."""

    def __init__(self, columns: Sequence[Column], width: int, height: int) -> None:
        self.columns, self.height, self.left, self.base = columns, height, _LEFT, height - _FOOT
        self.pitch = round(min(max((width - _LEFT - _RIGHT) / len(columns), _NARROWEST), _WIDEST), 3)
        self.width = max(width, math.ceil(_LEFT + _RIGHT + self.pitch * len(columns)))
        self.scrolls = self.width > width + 1
        self.bar = round(min(self.pitch * 0.8, _WIDEST / 2), 2)
        most = max(max(column.height, column.claimed or 0, 1) for column in columns)
        step = 1 << max((most * 40 // height).bit_length(), 1)
        self.ticks, self._most = range(0, most + 1, step), most
        self.numbered = self.pitch >= 2 * _DIGIT
        room = (max(len(column.label) for column in columns) + 0.6) * _DIGIT
        self.label_every = 1 << (math.ceil(room / self.pitch) - 1).bit_length()

    def x(self, place: float) -> float:
        return round(_LEFT + place * self.pitch, 2)

    def y(self, count: int) -> float:
        return round(self.base - count / self._most * (self.base - _TOP), 1)


class Band:
    """A range of values along the steps of a stream, with the ends of a claim that it comes to."""

    width, height, left = 500, 130, 84
    base = height - _FOOT

    def __init__(self, course: Course, limit: Interval | None) -> None:
        self.course, values = course, [value for value in (*course.lo, *course.hi) if math.isfinite(value)] or [0]
        self.claims = [end for end in limit or () if min(values) <= end <= max(values)]
        self.ticks = sorted({min(values), max(values)})

    def x(self, step: int) -> float:
        share = (step - 1) / max(self.course.step[-1] - 1, 1)
        return round(self.left + share * (self.width - self.left - _RIGHT), 1)

    def y(self, value: float) -> float:
        lo, hi = self.ticks[0], self.ticks[-1]
        share = (min(max(value, lo), hi) - lo) / (hi - lo) if hi > lo else 0.5
        return round(self.base - share * (self.base - _TOP), 1)

    @property
    def outline(self) -> str:
        """Along the greatest values, and back along the least."""
        course = self.course
        points = [*zip(course.step, course.hi, strict=True), *zip(course.step[::-1], course.lo[::-1], strict=True)]
        return "M" + "L".join(f"{self.x(step)} {self.y(value)}" for step, value in points) + "Z"
