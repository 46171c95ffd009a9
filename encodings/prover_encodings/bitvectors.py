"""Bit-vector terms as SMT-LIB text, each wide enough that it cannot wrap."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from prover_checker.solver import Query

from .algebra import Interval, Ints, StepFunction, contains, signed, signed_bits
from .exact import EXACT, integers, thresholds


@dataclass(frozen=True)
class Term:
    """A signed bit-vector. `known` is a range that the script's assumptions keep it in."""

    name: str
    bits: int
    known: Interval

    @property
    def is_literal(self) -> bool:
        return not self.name

    @property
    def needs(self) -> int:
        return signed_bits(*self.known)


def literal(value: int, bits: int) -> str:
    """The one place that writes a number, because SMT-LIB would wrap one that does not fit."""
    if signed_bits(value) > bits:
        raise OverflowError(f"{value} does not fit {bits} bits")
    return f"(_ bv{value % (1 << bits)} {bits})"


def _at(term: Term, bits: int) -> str:
    if term.is_literal:
        return literal(term.known[0], bits)
    return term.name if bits == term.bits else f"((_ sign_extend {bits - term.bits}) {term.name})"


class Script:
    """The `Algebra` of terms; it collects their definitions and assumptions.

    A step function is stated exactly if it has at most `most_steps` steps, and loosely otherwise.
    With a `width`, no term is narrower: as integers, Z3 solves products with constants faster so.
    """

    def __init__(self, width: int = 1, most_steps: int = 1024) -> None:
        self._width, self._most_steps = width, most_steps
        self._lines: list[str] = []
        self._defined: dict[str, Term] = {}

    def query(self, violations: Sequence[str], as_integers: bool = False) -> Query:
        return Query("".join(self._lines), f"(or false {' '.join(violations)})", as_integers)

    def symbol(self, bits: int) -> Term:
        """Any signed value of that width."""
        return self.variable(signed(bits))

    def variable(self, limit: Interval) -> Term:
        bits = max(signed_bits(*limit), self._width)
        term = Term(f"v{len(self._lines)}", bits, signed(bits))
        self._lines.append(f"(declare-const {term.name} (_ BitVec {bits}))\n")
        if limit != term.known:
            self.assume_between(term, *map(self.constant, limit))
        return Term(term.name, bits, limit)

    def assume_between(self, x: Term, lo: Term, hi: Term) -> None:
        self.assume(f"(not {self.outside(x, lo, hi)})")

    def assume(self, *formulas: str) -> None:
        self._lines += (f"(assert {formula})\n" for formula in formulas)

    def outside(self, x: Term, lo: Term, hi: Term) -> str:
        return f"(or {self.below(x, lo)} {self.below(hi, x)})"

    def below(self, a: Term, b: Term) -> str:
        bits = max(a.bits, b.bits)
        return f"(bvslt {_at(a, bits)} {_at(b, bits)})"

    def narrowed(self, x: Term, proved: Interval) -> Term:
        """`x` without the bits that a range already proved for it makes redundant."""
        if x.is_literal:
            return x
        self.assume_between(x, *map(self.constant, proved))
        bits = min(max(signed_bits(*proved), self._width), x.bits)
        if bits < x.bits:
            x = self._define(f"((_ extract {bits - 1} 0) {x.name})", bits)
        return Term(x.name, bits, proved)

    def constant(self, value: int) -> Term:
        return Term("", signed_bits(value), (value, value))

    def add(self, a: Term, b: Term) -> Term:
        if a.known == (0, 0) or b.known == (0, 0):
            return b if a.known == (0, 0) else a
        return self._binary(EXACT.add, "(bvadd {a} {b})", a, b, max(a.needs, b.needs) + 1)

    def subtract(self, a: Term, b: Term) -> Term:
        return self._binary(EXACT.subtract, "(bvsub {a} {b})", a, b, max(a.needs, b.needs) + 1)

    def multiply(self, a: Term, b: Term) -> Term:
        if (0, 0) in (a.known, b.known):
            return self.constant(0)
        return self._binary(EXACT.multiply, "(bvmul {a} {b})", a, b, a.needs + b.needs)

    def minimum(self, a: Term, b: Term) -> Term:
        return self._binary(EXACT.minimum, "(ite (bvslt {a} {b}) {a} {b})", a, b)

    def maximum(self, a: Term, b: Term) -> Term:
        return self._binary(EXACT.maximum, "(ite (bvslt {a} {b}) {b} {a})", a, b)

    def bit_and(self, a: Term, b: Term) -> Term:
        return self._binary(EXACT.bit_and, "(bvand {a} {b})", a, b)

    def shift_right(self, a: Term, amount: Term) -> Term:
        return self._binary(EXACT.shift_right, "(bvashr {a} {b})", a, amount)

    def divide(self, a: Term, divisor: Term) -> Term:
        floor = "(ite (bvslt {a} {zero}) (bvnot (bvudiv (bvnot {a}) {b})) (bvudiv {a} {b}))"
        return self._binary(EXACT.divide, floor, a, divisor)

    def less(self, a: Term, b: Term) -> Term:
        if a.is_literal and b.is_literal:
            return self.constant(int(a.known[0] < b.known[0]))
        return self._choose(self.below(a, b), self.constant(1), self.constant(0))

    def select(self, condition: Term, a: Term, b: Term) -> Term:
        if condition.is_literal:
            return a if condition.known[0] else b
        return self._choose(f"(= {condition.name} {literal(0, condition.bits)})", b, a)

    def wrap(self, a: Term, register: Interval) -> Term:
        if contains(register, a.known):
            return a
        lo, hi = register
        low_bits = self.bit_and(self.subtract(a, self.constant(lo)), self.constant(hi - lo))
        return self.add(low_bits, self.constant(lo))

    def lookup(self, table: Sequence[Any] | Ints, index: Term) -> Term:
        starts = range(max(index.known[0], 0), min(index.known[1], len(table) - 1) + 1)
        entries = [table[i] if isinstance(table[i], Term) else self.constant(int(table[i])) for i in starts]
        return self._piecewise(index, starts, entries)

    def steps(self, function: StepFunction, x: Term, *constants: Term) -> Term:
        def at(points: Any) -> Ints:
            return EXACT.steps(function, integers(points), *(integers(c.known[0]) for c in constants))

        lo, hi = x.known
        least, most = at([lo, hi]).tolist()
        if self._most_steps == 1:
            return self.constant(least) if least == most else self.variable((least, most))
        if hi - lo < self._most_steps:
            starts = list(range(lo, hi + 1))
        elif most - least < self._most_steps:
            starts = sorted(set(thresholds(at, x.known, integers(list(range(least, most + 1)))).tolist()))
        else:
            starts = [lo + (hi - lo) * i // self._most_steps for i in range(self._most_steps)]
        lows, highs = at(starts), at([end - 1 for _, end in pairwise([*starts, hi + 1])])
        floor, ceiling = (
            self._piecewise(x, starts, [self.constant(v) for v in values.tolist()]) for values in (lows, highs)
        )
        if np.array_equal(lows, highs):
            return floor
        result = self.variable((least, most))
        self.assume_between(result, floor, ceiling)
        return result

    def _piecewise(self, x: Term, starts: Sequence[int], values: Sequence[Term]) -> Term:
        """The value of the last piece that starts at or before `x`."""
        if len(values) == 1:
            return values[0]
        half = len(values) // 2
        return self._choose(
            self.below(x, self.constant(starts[half])),
            self._piecewise(x, starts[:half], values[:half]),
            self._piecewise(x, starts[half:], values[half:]),
        )

    def _choose(self, condition: str, a: Term, b: Term) -> Term:
        if a == b:
            return a
        bits = max(a.bits, b.bits, self._width)
        chosen = self._define(f"(ite {condition} {_at(a, bits)} {_at(b, bits)})", bits)
        return Term(chosen.name, bits, (min(a.known[0], b.known[0]), max(a.known[1], b.known[1])))

    def _binary(self, on_numbers: Any, template: str, a: Term, b: Term, needed: int = 1) -> Term:
        if a.is_literal and b.is_literal:
            return self.constant(int(on_numbers(integers(a.known[0]), integers(b.known[0]))))
        needed = max(needed, a.needs, b.needs)
        bits = max(needed, a.bits, b.bits, self._width)
        result = self._define(template.format(a=_at(a, bits), b=_at(b, bits), zero=literal(0, bits)), bits)
        return Term(result.name, bits, signed(needed))

    def _define(self, expression: str, bits: int) -> Term:
        if expression not in self._defined:
            term = self._defined[expression] = Term(f"t{len(self._lines)}", bits, signed(bits))
            self._lines.append(f"(define-fun {term.name} () (_ BitVec {bits}) {expression})\n")
        return self._defined[expression]
