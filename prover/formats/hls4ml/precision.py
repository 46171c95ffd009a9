"""Fixed-point types, as hls4ml spells them."""

import re
from dataclasses import dataclass, replace
from typing import Any, get_args

from prover.errors import InputError
from prover_encodings.algebra import Interval, contains, signed, unsigned
from prover_encodings.operators.fixed_types import Overflow, Quantisation
from prover_encodings.sites import register_bits

_MOST_BITS = 1024
"""Refused past it: in QONNX, bits of an hls4ml type."""

_FLOATS = "float", "double", "half", "bfloat16", "ap_float", "ac_float", "ac_std_float", "std_float"
_SPELLING = re.compile(r"(ap_|ac_|)(u?)(fixed|int)<(-?\d{1,5})(?:,(-?\d{1,5}))?((?:,\w+)*)>")


@dataclass(frozen=True)
class Precision:
    """An integer of `width` bits, times `2**exponent`. One that `is_binary` is a bit that stands for -1 or 1."""

    width: int
    exponent: int = 0
    signed: bool = True
    rounding: Quantisation = "TRN"
    overflow: Overflow = "WRAP"
    is_binary: bool = False

    @staticmethod
    def narrowest(limit: Interval, exponent: int, rounding: Quantisation = "TRN") -> "Precision":
        return Precision(register_bits(limit), exponent, limit[0] < 0, rounding)

    def __str__(self) -> str:
        modes = "" if (self.rounding, self.overflow) == ("TRN", "WRAP") else f",{self.rounding},{self.overflow}"
        return f"{'' if self.signed else 'u'}fixed<{self.width},{self.whole_bits}{modes}>"

    @property
    def whole_bits(self) -> int:
        return self.width + self.exponent

    @property
    def limit(self) -> Interval:
        lo, hi = signed(self.width) if self.signed else unsigned(self.width)
        return lo + (self.signed and self.overflow == "SAT_SYM"), hi

    def cast(self, value: int, exponent: int) -> int:
        """`value * 2**exponent`, rounded to this type's steps but not yet made to fit."""
        dropped = self.exponent - exponent
        if dropped <= 0:
            return value << -dropped
        kept, rest = divmod(value, 1 << dropped)
        half = 1 << dropped - 1
        if self.rounding.startswith("TRN"):
            return kept + (self.rounding == "TRN_ZERO" and value < 0 and rest > 0)
        ties_up = {"RND": True, "RND_ZERO": value < 0, "RND_INF": value > 0, "RND_CONV": kept % 2 == 1}
        return kept + (rest > half or (rest == half and ties_up.get(self.rounding, False)))

    def fit(self, level: int) -> int:
        """What is kept of a number of steps."""
        lo, hi = self.limit
        if self.overflow == "WRAP":
            return (level - lo) % (hi - lo + 1) + lo
        return 0 if self.overflow == "SAT_ZERO" and not lo <= level <= hi else min(max(level, lo), hi)

    def level(self, value: float) -> int:
        """A float, rounded to this type's steps but not yet made to fit."""
        numerator, denominator = value.as_integer_ratio()
        return self.cast(numerator, 1 - denominator.bit_length())

    def holds(self, exponent: int) -> Interval:
        """The multiples of `2**exponent` that lie between its ends."""
        (lo, hi), spare = self.limit, exponent - self.exponent
        return (-(-lo >> spare), hi >> spare) if spare >= 0 else (lo << -spare, hi << -spare)

    def widened(self, limit: Interval, exponent: int) -> "Precision":
        """With the same steps, and enough bits for a range of multiples of `2**exponent` too."""
        lo, hi = (self.cast(end, exponent) for end in limit)
        if contains(self.limit, (lo, hi)):
            return self
        lo, hi = min(lo - (lo < 0 and self.overflow == "SAT_SYM"), self.limit[0]), max(hi, self.limit[1])
        return replace(self, width=register_bits((lo, hi)), signed=lo < 0)


BINARY = Precision(1, signed=False, is_binary=True)


def parse(text: str) -> Precision | None:
    """None for `auto`."""
    compact = "".join(text.split())
    if compact.lower() == "auto":
        return None
    if compact.startswith(_FLOATS):
        raise InputError(f"the precision {text[:40]!r} is not a fixed-point type")
    found = _SPELLING.fullmatch(compact)
    if not found:
        raise InputError(f"{text[:40]!r} is not a precision such as fixed<16,6>")
    family, is_unsigned, kind, width, second, rest = found.groups()
    options = rest.split(",")[1:]
    if kind == "int" and second is not None:
        options.insert(0, second)
    whole = width if kind == "int" else second
    if whole is None or not 1 <= int(width) <= _MOST_BITS or abs(int(whole)) > _MOST_BITS:
        raise InputError(f"the precision {text[:40]!r} needs 1 to {_MOST_BITS} bits, and a number of integer bits")
    if family == "ac_" and options:
        is_unsigned = options.pop(0).lower() in ("false", "0")
    if kind == "int":  # which hls4ml gives no modes
        options = []
    return _with_modes(Precision(int(width), int(whole) - int(width), not is_unsigned), options, text)


def _with_modes(precision: Precision, options: list[str], text: str) -> Precision:
    modes: list[Any] = [re.sub("^A[PC]_", "", option.upper()) for option in options]
    rounding, overflow, *saturated_bits = modes + ["TRN", "WRAP"][len(modes) :]
    if (
        rounding not in get_args(Quantisation)
        or overflow not in get_args(Overflow)
        or saturated_bits not in ([], ["0"])
    ):
        raise InputError(f"the precision {text[:60]!r} has a rounding or overflow mode that is not known")
    return replace(precision, rounding=rounding, overflow=overflow)
