"""An operator whose arithmetic is data: a list of steps, each on the operands or on earlier steps."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from ..algebra import Ints
from ..errors import InvalidOperator, expect
from ..shapes import MOST_AXES, describe, fixed, size
from ..sites import INTEGER_TYPES, Recorder, Role, hold
from ..stage import (
    Stage,
    any_between,
    bit_length,
    concatenate,
    constant,
    dot,
    gather,
    largest,
    less,
    lookup,
    maximum,
    minimum,
    reshape,
    select,
    square_root,
    take,
    wrap,
)
from ..window import Taps
from .base import Operator, Parameters

_ELEMENTWISE: dict[tuple[str, int], Callable[..., Stage]] = {
    ("absolute", 1): abs,
    ("bit_length", 1): bit_length,
    ("square_root", 1): square_root,
    ("add", 2): operator.add,
    ("subtract", 2): operator.sub,
    ("multiply", 2): operator.mul,
    ("divide", 2): operator.floordiv,
    ("shift_left", 2): operator.lshift,
    ("shift_right", 2): operator.rshift,
    ("bit_and", 2): operator.and_,
    ("less", 2): less,
    ("minimum", 2): minimum,
    ("maximum", 2): maximum,
    ("select", 3): select,
}
"""By name and number of operands."""


class Table(Parameters, frozen=True, tag="table", tag_field="kind"):
    """Constants, in little-endian order."""

    dtype: Literal["int8", "int16", "int32", "int64", "uint64"]
    shape: tuple[int, ...]
    data: bytes

    @staticmethod
    def of(values: Ints) -> "Table":
        lo, hi = (int(values.min()), int(values.max())) if values.size else (0, 0)
        for dtype in "int8", "int16", "int32", "int64", "uint64":
            if np.iinfo(dtype).min <= lo and hi <= np.iinfo(dtype).max:
                return Table(dtype, values.shape, values.astype(np.dtype(dtype).newbyteorder("<")).tobytes())
        raise InvalidOperator("a constant does not fit 64 bits")

    def lower(self, at: Recorder, earlier: Sequence[Stage]) -> Stage:
        stored = np.dtype(self.dtype).newbyteorder("<")
        expect(len(self.shape) <= MOST_AXES and min(self.shape, default=1) > 0, "a constant is empty")
        expect(len(self.data) == math.prod(self.shape) * stored.itemsize, "a constant's data do not suit its shape")
        return constant(np.frombuffer(self.data, stored).astype(self.dtype).reshape(self.shape))


class Apply(Parameters, frozen=True, tag="apply", tag_field="kind"):
    """`args` count the operands first, and then the steps. `numbers` are a shape, an axis or a register's ends."""

    function: str
    args: tuple[int, ...]
    numbers: tuple[int, ...] = ()

    def lower(self, at: Recorder, earlier: Sequence[Stage]) -> Stage:
        match self.function, _picked(earlier, self.args), self.numbers:
            case name, args, () if (name, len(args)) in _ELEMENTWISE:
                return _ELEMENTWISE[name, len(args)](*args)
            case "wrap", [x], (lo, hi):
                return wrap(x, _register(lo, hi))
            case "unwritten", [usual], (lo, hi) if lo <= hi:
                return any_between(constant(lo), constant(hi), usual)
            case "reshape", [x], shape if len(shape) <= MOST_AXES:
                return reshape(x, shape)
            case "concatenate", [first, *others], (axis,) if 0 <= axis < len(first.shape):
                return concatenate([first, *others], axis)
            case "pick", [x, places], ():
                return _pick(reshape(x, (size(x.shape),)), places)
            case "largest", [x], () if x.shape:
                return reshape(largest(x, Taps()), x.shape[:-1])
            case "dot", [x, weights], () if len(weights.shape) in (2, 3):
                return at.mark(_next_sum(at), _dot(x, weights), Role.ACC)
        raise InvalidOperator(f"there is no step {self.function[:40]!r} on such operands")


class Limit(Parameters, frozen=True, tag="limit", tag_field="kind"):
    """Claims that a value lies in a range. If it does not, a "claim" goes on with it as it is, a "register" holds
    anything, and after a "requirement" the rest of the run means nothing."""

    strength: Literal["claim", "register", "requirement"]
    site: str
    arg: int
    ends: tuple[int, int]
    rule: str

    def lower(self, at: Recorder, earlier: Sequence[Stage]) -> Stage:
        (x,) = _picked(earlier, [self.arg])
        expect(self.ends[0] <= self.ends[1], f"the range {self.ends[0]}..{self.ends[1]} is empty")
        expect(self.site.partition(".")[0] not in ("", "in", "out"), f"a claim cannot be called {self.site!r}")
        expect(all(site.name != self.site for site in at.sites), f"two claims are called {self.site!r}")
        if self.strength == "requirement":
            return at.require(self.site, x, self.ends, self.rule)
        is_stored = self.strength == "register" or self.ends in INTEGER_TYPES.values()
        at.mark(self.site, x, Role.VALUE if is_stored else Role.CONDITION, self.ends, self.rule)
        return hold(x, _register(*self.ends)) if self.strength == "register" else x


Step = Table | Apply | Limit


class Described(Operator, frozen=True):
    """What a plug-in, or a runtime's own description, has made of one node. `results` are numbered as `args` are."""

    name = "described"
    arity = (1, 255)

    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        stages = list(inputs)
        for x in inputs:
            fixed(x.shape)
        for step in self.steps:
            stages.append(step.lower(at, stages))
        return _picked(stages, self.results)


def _picked(stages: Sequence[Stage], numbers: Sequence[int]) -> list[Stage]:
    expect(all(0 <= number < len(stages) for number in numbers), "a step reads one that is not before it")
    return [stages[number] for number in numbers]


def _register(lo: int, hi: int) -> tuple[int, int]:
    expect(lo in (0, -hi - 1) and hi >= 0 and (hi + 1).bit_count() == 1, f"{lo}..{hi} is no register")
    return lo, hi


def _pick(flat: Stage, places: Stage) -> Stage:
    """A variable place outside the elements reads their nearest end."""
    if places.data is not None:
        return reshape(gather(flat, {0: places.data.ravel()}), places.shape)
    if flat.data is not None:
        return lookup(flat.data, places)
    return take(reshape(flat, (1,) * len(places.shape) + flat.shape), places)


def _next_sum(at: Recorder) -> str:
    """A sum has no limit of its own, but `--bits` and profiles ask of it."""
    names, taken = (f"dot{number or ''}.acc" for number in itertools.count()), {site.name for site in at.sites}
    return next(name for name in names if name not in taken)


def _dot(x: Stage, weights: Stage) -> Stage:
    """A matrix times the last axis of `x`; or one matrix for each index of its last axis but one."""
    *groups, outputs, inputs = fixed(weights.shape)
    suits = x.shape[-1 - len(groups) :] == (*groups, inputs)
    expect(suits, f"weights of shape {describe(weights.shape)} do not suit a value of shape {describe(x.shape)}")
    count = math.prod(groups)
    sums = dot(reshape(x, (-1, count * inputs)), reshape(weights, (-1, inputs)), Taps((), -1, count))
    return reshape(sums, (*x.shape[:-1], outputs))
