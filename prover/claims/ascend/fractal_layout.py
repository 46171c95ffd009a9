"""Ascend's FRACTAL_NZ layout, which cuts a matrix into blocks of 16 rows and C0 columns."""

from collections.abc import Sequence

from prover_checker.solver import Query
from prover_encodings.algebra import Algebra, T
from prover_encodings.bitvectors import Script, Term
from prover_encodings.shapes import Shape

ROWS = 16
FORMATS = {"FRACTAL_NZ": None, "FRACTAL_NZ_C0_16": 16, "FRACTAL_NZ_C0_32": 32}
"""Those that ND converts to, each with its C0 if that is fixed."""

_LONGEST = 1 << 32


def block_columns(layout: str, bits: int) -> int:
    """C0, which by default spans 32 bytes."""
    return FORMATS[layout] or 256 // bits


def padded_shape(shape: Shape, columns: int) -> Shape:
    """A vector is one row."""
    *batch, m, n = (1, 1, *shape)[-max(len(shape), 2) :]
    return *batch, n and -(-n // columns), m and -(-m // ROWS), ROWS, columns


def place(ops: Algebra[T], row: T, column: T, columns: int) -> tuple[T, ...]:
    """Where an element goes, on the last four axes of the padded shape."""
    (i, r), (j, c) = (
        (ops.shift_right(index, ops.constant(length.bit_length() - 1)), ops.bit_and(index, ops.constant(length - 1)))
        for index, length in ((row, ROWS), (column, columns))
    )
    return j, i, r, c


def one_to_one(columns: int) -> Query:
    """For a matrix of any size, no two elements share a place, and none lies outside the padded shape."""
    script = Script()
    m, n = (script.variable((1, _LONGEST)) for _ in range(2))
    first, second = ([script.variable((0, _LONGEST)) for _ in range(2)] for _ in range(2))
    script.assume(*map(script.below, first + second, [m, n, m, n]))

    def differ(a: Sequence[Term], b: Sequence[Term]) -> str:
        return f"(or {' '.join(map(script.outside, a, b, b))})"

    def blocks(length: Term, block: int) -> Term:
        return script.divide(script.add(length, script.constant(block - 1)), script.constant(block))

    here, there = (place(script, row, column, columns) for row, column in (first, second))
    padded = blocks(n, columns), blocks(m, ROWS), script.constant(ROWS), script.constant(columns)
    zero, one = script.constant(0), script.constant(1)
    outside = [script.outside(i, zero, script.subtract(end, one)) for i, end in zip(here, padded, strict=True)]
    return script.query([f"(and {differ(first, second)} (not {differ(here, there)}))", *outside])
