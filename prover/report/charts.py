"""Lays out the page's charts of bits. The template turns the numbers into SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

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
