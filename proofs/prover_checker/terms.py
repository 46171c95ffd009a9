"""Integers as signed bit-vectors in SMT-LIB, each so wide that it cannot wrap."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from . import elementwise
from .errors import require
from .evidence import Stage
from .integers import Interval
from .solver import Query


class Term(NamedTuple):
    name: str
    bits: int
    value: int | None = None  # a number has this, and no name


def width(*values: int) -> int:
    return max(max(values), ~min(values)).bit_length() + 1


@lru_cache(maxsize=4096, typed=True)
def number(value: int) -> Term:
    return Term("", width(value), value)


def text(term: Term, bits: int) -> str:
    """The term at a width that is no less than its own."""
    assert bits >= term.bits
    if term.value is not None:
        return f"(_ bv{term.value % (1 << bits)} {bits})"
    return term.name if bits == term.bits else f"((_ sign_extend {bits - term.bits}) {term.name})"


def below(a: Term, b: Term) -> str:
    bits = max(a.bits, b.bits)
    return f"(bvslt {text(a, bits)} {text(b, bits)})"


def outside(x: Term, lo: Term, hi: Term) -> str:
    return f"(or {below(x, lo)} {below(hi, x)})"


class Script:
    """Collects definitions and assumptions. It `is_exact` until a step function is stated loosely."""

    constant = staticmethod(number)

    def __init__(self, most_pieces: int) -> None:
        self._lines: list[str] = []
        self._names: dict[str, Term] = {}
        self._most_pieces, self.is_exact = most_pieces, True

    def query(self, violations: Sequence[str], as_integers: bool = False) -> Query:
        return Query("".join(self._lines), f"(or false {' '.join(violations)})", as_integers)

    def define(self, expression: str, bits: int) -> Term:
        if expression not in self._names:
            self._names[expression] = Term(f"t{len(self._lines)}", bits)
            self._lines.append(f"(define-fun t{len(self._lines)} () (_ BitVec {bits}) {expression})\n")
        return self._names[expression]

    def between(self, lo: Term, hi: Term) -> Term:
        """Any value from one term to another."""
        if lo == hi:
            return lo
        x = Term(f"v{len(self._lines)}", max(lo.bits, hi.bits))
        self._lines.append(f"(declare-const {x.name} (_ BitVec {x.bits}))\n(assert (not {outside(x, lo, hi)}))\n")
        return x

    def variable(self, limit: Interval) -> Term:
        return self.between(number(limit[0]), number(limit[1]))

    def narrowed(self, x: Term, known: Interval) -> Term:
        """Assumes that `x` is in a range, and drops the bits that this makes redundant."""
        if x.value is not None:
            return x
        self._lines.append(f"(assert (not {outside(x, number(known[0]), number(known[1]))}))\n")
        return self._low_bits(x, width(*known))

    def _low_bits(self, x: Term, bits: int) -> Term:
        return x if x.bits <= bits else self.define(f"((_ extract {bits - 1} 0) {text(x, x.bits)})", bits)

    def _binary(self, template: str, a: Term, b: Term, bits: int = 1) -> Term:
        bits = max(a.bits, b.bits, bits)
        return self.define(template.format(a=text(a, bits), b=text(b, bits), zero=f"(_ bv0 {bits})"), bits)

    def choose(self, condition: str, a: Term, b: Term) -> Term:
        return a if a == b else self._binary(f"(ite {condition} {{a}} {{b}})", a, b)

    def add(self, a: Term, b: Term) -> Term:
        return self._binary("(bvadd {a} {b})", a, b, max(a.bits, b.bits) + 1)

    def subtract(self, a: Term, b: Term) -> Term:
        return self._binary("(bvsub {a} {b})", a, b, max(a.bits, b.bits) + 1)

    def multiply(self, a: Term, b: Term) -> Term:
        return self._binary("(bvmul {a} {b})", a, b, a.bits + b.bits)

    def minimum(self, a: Term, b: Term) -> Term:
        return self.choose(below(a, b), a, b)

    def maximum(self, a: Term, b: Term) -> Term:
        if a.value is not None and b.value is not None:
            return number(max(a.value, b.value))
        return self.choose(below(a, b), b, a)

    def total(self, terms: Sequence[Term]) -> Term:
        """Adds in a balanced tree, which keeps the widths small."""
        if len(terms) <= 1:
            return terms[0] if terms else number(0)
        return self.add(self.total(terms[: len(terms) // 2]), self.total(terms[len(terms) // 2 :]))

    def piecewise(self, x: Term, starts: Sequence[int], values: Sequence[Term]) -> Term:
        """The value of the last piece that starts at or before `x`, or else of the first."""
        if len(values) == 1:
            return values[0]
        half = len(values) // 2
        before, after = self.piecewise(x, starts[:half], values[:half]), self.piecewise(x, starts[half:], values[half:])
        return self.choose(below(x, number(starts[half])), before, after)

    def _stairs(self, stage: Stage, args: Sequence[Term], domain: Interval) -> Term:
        constants = [arg.value for arg in args[1:] if arg.value is not None]
        starts, y = elementwise.staircase(stage, domain, constants, self._most_pieces)
        lo, hi = (self.piecewise(args[0], starts.tolist(), [*map(number, end.tolist())]) for end in y)
        self.is_exact &= lo == hi
        return self.between(lo, hi)

    def _wrap(self, x: Term, register: Interval) -> Term:
        lo, hi = register
        require((hi - lo + 1).bit_count() == 1, f"{lo}..{hi} is no register")
        if lo == -hi - 1:
            return self._low_bits(x, width(lo, hi))
        low_bits = self._binary("(bvand {a} {b})", self.subtract(x, number(lo)), number(hi - lo))
        return self.add(self._low_bits(low_bits, width(hi - lo)), number(lo))

    def elementwise(self, stage: Stage, args: Sequence[Term], domain: Interval) -> Term:
        """One element of a stage. `domain` is a range that its first argument keeps to."""
        a, b, zero = args[0], args[-1], number(0)
        match stage.op:
            case "add" | "subtract" | "multiply" | "minimum" | "maximum":
                return getattr(self, stage.op)(a, b)
            case "shift_right":
                shifted = self._binary("(bvashr {a} {b})", a, self.maximum(b, zero))
                return self._low_bits(shifted, max(a.bits - max(b.value or 0, 0), 1))
            case "divide":
                floored = "(ite (bvslt {a} {zero}) (bvnot (bvudiv (bvnot {a}) {b})) (bvudiv {a} {b}))"
                return self._binary(floored, a, self.maximum(b, number(1)))
            case "absolute":
                return self.maximum(a, self.subtract(zero, a))
            case "less":
                return self.choose(below(a, b), number(1), zero)
            case "select":
                return self.choose(below(zero, a), args[1], args[2])
            case "bit_and":
                return self._binary("(bvand {a} {b})", a, b)
            case "wrap":
                return self._wrap(a, stage.params["register"])
        return self._stairs(stage, args, domain)
