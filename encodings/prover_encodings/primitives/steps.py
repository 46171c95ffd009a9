"""Step functions, which never decrease in their first argument. Any other arguments are constants."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..algebra import Algebra, Interval, Ints, T
from ..floats import Rounding, from_bits, from_ordinals, nearest_float, round_to_integers, to_ordinals
from .elementwise import Elementwise

Operation = Literal["add", "multiply", "divide", "narrow"]


class Steps(Elementwise):
    def apply(self, ops: Algebra[T], *args: T) -> T:
        return ops.steps(self.function, *args)

    def function(self, x: Ints, *constants: Ints) -> Ints:
        raise NotImplementedError


@dataclass(eq=False)
class Thresholds(Steps):
    """How many thresholds the first argument has reached, in the row of `table` that the second names.

    Each row is sorted.
    """

    table: Ints

    def function(self, x: Ints, *constants: Ints) -> Ints:
        (row,), length = constants, self.table.shape[1]
        count = np.zeros(np.broadcast_shapes(x.shape, row.shape), np.int32)
        for bit in reversed(range(length.bit_length())):
            more = np.minimum(count + (1 << bit), length)
            count = np.where(self.table[row, more - 1] <= x, more, count)
        return count


class SquareRoot(Steps):
    """Rounded down, and 0 for negative values."""

    def function(self, x: Ints, *constants: Ints) -> Ints:
        return np.asarray(np.frompyfunc(lambda n: math.isqrt(max(n, 0)), 1, 1)(x), object)


@dataclass(eq=False)
class Ieee(Steps):
    """IEEE 754 operations with constants, each rounded to nearest even.

    The argument is a float32 ordinal, or an integer that is converted to the type that `source` names.
    Each arithmetic operation takes the next argument, which holds float64 bit patterns, and "narrow"
    rounds to float32. The result is an ordinal, or is rounded to an integer and saturated at `limit`.
    """

    source: Literal["ordinal", "float32", "float64"]
    operations: tuple[Operation, ...]
    rounding: Rounding | None = None
    limit: Interval = (0, 0)

    def function(self, x: Ints, *constants: Ints) -> Ints:
        value = from_ordinals(x) if self.source == "ordinal" else nearest_float(x, np.dtype(self.source).type)
        operands = map(from_bits, constants)
        with np.errstate(over="ignore"):
            for operation in self.operations:
                if operation == "narrow":
                    value = value.astype(np.float32)
                else:
                    value = getattr(np, operation)(value, next(operands).astype(value.dtype))
            return round_to_integers(value, self.rounding, self.limit) if self.rounding else to_ordinals(value)

    def is_monotone(self, *constants: Ints) -> bool:
        """Whether the constants are finite, and scale by nothing negative. An infinite ordinal times 0 is NaN."""
        dtype: Any = np.float64 if self.source == "float64" else np.float32
        operands = map(from_bits, constants)
        for operation in self.operations:
            if operation == "narrow":
                dtype = np.float32
                continue
            with np.errstate(over="ignore"):
                operand = next(operands).astype(dtype)
            takes_zero = operation == "multiply" and self.source != "ordinal"
            rises = operation == "add" or (operand >= 0 if takes_zero else operand > 0).all()
            if not (rises and np.isfinite(operand).all()):
                return False
        return True
