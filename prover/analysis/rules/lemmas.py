"""Each range rule as a bit-vector lemma, made by running the shipped rule on symbols.

Z3 cannot compare several symbolic products at once. So a rule that multiplies, divides or shifts is
proved for any operation that obeys a few monotonicity laws, and each law is a lemma of its own
about the real operation.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from prover.analysis.rules.elementwise import rule
from prover.analysis.rules.sums import weighted_rule
from prover_checker.solver import Query
from prover_encodings.algebra import Bounds, StepFunction, signed, total, unsigned
from prover_encodings.bitvectors import Script, Term
from prover_encodings.primitives import elementwise as each
from prover_encodings.primitives.steps import Steps

TABLE_ENTRIES = 9
THRESHOLDS = 4
WEIGHTED_BITS = 64

Operation = Callable[[Term, Term], Term]
Law = tuple[list[str], str]
"""Premises, and what they rule out."""

_LEAST_SECOND = {"multiply": None, "divide": 1, "shift_right": 0}
_LAW_BITS = {"multiply": 64, "divide": 64, "shift_right": 128}


def _laws(script: Script, name: str, f: Operation, x: tuple[Term, Term], y: tuple[Term, Term]) -> dict[str, Law]:
    """How `f(x[0], y[0])` compares with `f(x[1], y[0])` and with `f(x[0], y[1])`."""

    def at_most(a: Term, b: Term) -> str:
        return f"(not {script.below(b, a)})"

    zero, base, more_x, more_y = script.constant(0), f(x[0], y[0]), f(x[1], y[0]), f(x[0], y[1])
    least = _LEAST_SECOND[name]
    if least is not None:
        defined = at_most(script.constant(least), y[0])
        return {
            "dividend": ([defined, at_most(*x)], script.below(more_x, base)),
            "positive": ([defined, at_most(*y), at_most(zero, x[0])], script.below(base, more_y)),
            "negative": ([defined, at_most(*y), script.below(x[0], zero)], script.below(more_y, base)),
        }
    return {
        "left_rises": ([at_most(*x), at_most(zero, y[0])], script.below(more_x, base)),
        "left_falls": ([at_most(*x), script.below(y[0], zero)], script.below(base, more_x)),
        "right_rises": ([at_most(*y), at_most(zero, x[0])], script.below(more_y, base)),
        "right_falls": ([at_most(*y), script.below(x[0], zero)], script.below(base, more_y)),
        "zero": ([at_most(zero, y[0]), at_most(y[0], zero)], script.outside(base, zero, zero)),
    }


def _law_lemmas() -> Iterator[tuple[str, Query]]:
    for name, bits in _LAW_BITS.items():
        for place in itertools.count():
            script = Script()
            x, y = ((script.symbol(bits), script.symbol(bits)) for _ in range(2))
            laws = list(_laws(script, name, getattr(script, name), x, y).items())
            if place == len(laws):
                break
            law, (premises, ruled_out) = laws[place]
            script.assume(*premises)
            yield f"{name}_law_{law}", script.query([ruled_out], as_integers=name != "shift_right")


class _Abstract(Script):
    """Multiplying, dividing and shifting give unknown results that obey the laws. A step function
    is the number of unknown thresholds that its argument has passed."""

    def __init__(self) -> None:
        super().__init__()
        self._results: dict[str, dict[tuple[Term, Term], Term]] = {}
        self._thresholds: list[Term] = []

    def _result(self, name: str, a: Term, b: Term) -> Term:
        assert max(a.needs, b.needs) <= _LAW_BITS[name]
        results = self._results.setdefault(name, {})
        if (a, b) not in results:
            results[a, b] = self.symbol(a.needs + b.needs if name == "multiply" else a.needs)
        return results[a, b]

    def multiply(self, a: Term, b: Term) -> Term:
        return self._result("multiply", a, b)

    def divide(self, a: Term, divisor: Term) -> Term:
        return self._result("divide", a, divisor)

    def shift_right(self, a: Term, amount: Term) -> Term:
        return self._result("shift_right", a, amount)

    def steps(self, function: StepFunction, x: Term, *constants: Term) -> Term:
        self._thresholds = self._thresholds or [self.symbol(x.bits) for _ in range(THRESHOLDS)]
        return total(self, [self.less(threshold, x) for threshold in self._thresholds])

    def within(self, value: Term, bounds: Bounds[Term], as_integers: bool) -> Query:
        instances = []
        for name, results in self._results.items():
            pairs = (itertools.permutations(dict.fromkeys(side), 2) for side in zip(*results, strict=True))
            for x, y in itertools.product(*pairs):
                laws = _laws(self, name, getattr(self, name), x, y).values()
                instances += [f"(not (and {' '.join(premises)} {ruled_out}))" for premises, ruled_out in laws]
        self.assume(*dict.fromkeys(instances))
        return self.query([self.outside(value, bounds.lo, bounds.hi)], as_integers)

    def bounded(self, bits: int) -> tuple[Term, Bounds[Term]]:
        x, lo, hi = (self.symbol(bits) for _ in range(3))
        self.assume_between(x, lo, hi)
        return x, Bounds(lo, hi)


@dataclass(frozen=True)
class RuleLemma:
    """If each argument is in its range, the value is in the rule's. `parameters` may use symbols."""

    primitive: type[each.Elementwise]
    arity: int
    as_integers: bool = False
    bits: int = 128
    parameters: Callable[[Script], tuple[Any, ...]] = lambda _: ()

    def query(self, rule: Any = rule) -> Query:
        script = _Abstract()
        primitive = self.primitive(*self.parameters(script))
        values, ranges = zip(*(script.bounded(self.bits) for _ in range(self.arity)), strict=True)
        return script.within(primitive.apply(script, *values), rule(primitive, script, *ranges), self.as_integers)


def weighted_lemma(rule: Any = weighted_rule) -> Query:
    """One product of a sum with constant weights. The `add` lemma carries it along the sum."""
    script = _Abstract()
    (x, bounds), weight = script.bounded(WEIGHTED_BITS), script.symbol(WEIGHTED_BITS)
    return script.within(script.multiply(x, weight), rule(script, script.multiply, weight, bounds), as_integers=True)


RULES: dict[str, RuleLemma] = {
    "add": RuleLemma(each.Add, 2, as_integers=True),
    "subtract": RuleLemma(each.Subtract, 2, as_integers=True),
    "multiply": RuleLemma(each.Multiply, 2, as_integers=True, bits=64),
    "divide": RuleLemma(each.Divide, 2, as_integers=True, bits=64),
    "shift_right": RuleLemma(each.ShiftRight, 2, as_integers=True),
    "minimum": RuleLemma(each.Minimum, 2, as_integers=True),
    "maximum": RuleLemma(each.Maximum, 2, as_integers=True),
    "absolute": RuleLemma(each.Absolute, 1),
    "less": RuleLemma(each.Less, 2),
    "select": RuleLemma(each.Select, 3, as_integers=True),
    "bit_and": RuleLemma(each.BitAnd, 2, bits=64),
    "wrap_signed": RuleLemma(each.Wrap, 1, parameters=lambda _: (signed(32),)),
    "wrap_unsigned": RuleLemma(each.Wrap, 1, parameters=lambda _: (unsigned(8),)),
    "lookup": RuleLemma(each.Lookup, 1, parameters=lambda script: ([script.symbol(4) for _ in range(TABLE_ENTRIES)],)),
    "steps": RuleLemma(Steps, 1, as_integers=True),
}


@cache
def lemmas() -> dict[str, Query]:
    rules = {name: lemma.query() for name, lemma in RULES.items()}
    return rules | {"weighted_sum": weighted_lemma()} | dict(_law_lemmas())
