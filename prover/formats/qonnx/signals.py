"""What is known of a float tensor: that it is a curve of some integers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import Call
from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover.graph.draft import Output
from prover_encodings.algebra import Interval, signed_bits
from prover_encodings.floats import ORDINALS, from_ordinals
from prover_encodings.operators.base import Operator
from prover_encodings.operators.fpga import Combine

from .curves import Curve

MOST = 1 << 61
"""Not modelled past it: in QONNX, the magnitude of any integer."""


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor's values are `curve(root)`.

    The root is every `stride`th integer of `limit`, or else a float32, whose limit is in ordinals.
    It is `in_hardware` if a device would hold those very integers.
    """

    root: Value
    limit: Interval = ORDINALS
    curve: Curve = Curve()
    stride: int = 1
    in_hardware: bool = True

    @staticmethod
    def of(levels: Array, curve: Curve = Curve()) -> Signal:
        """Of constant whole numbers."""
        unknown_unless(levels.size and np.abs(levels).max() <= MOST, "a constant is empty, or has over 61 bits")
        limit = int(levels.min()), int(levels.max())
        stride = 2 if (np.abs(levels) == 1).all() else 1
        return Signal(constant(levels.astype(np.int64)), (-1, 1) if stride == 2 else limit, curve, stride)

    @property
    def is_quantised(self) -> bool:
        return self.root.is_integer and self.in_hardware

    @property
    def is_bipolar(self) -> bool:
        return (self.limit, self.stride) == ((-1, 1), 2)

    def then(self, kind: str, operand: ArrayLike = 0) -> Signal:
        return replace(self, curve=self.curve.then(kind, operand))

    def typed(self, lo: float, hi: float) -> Signal:
        """The tools size what follows by the root's type, whether or not all of it is used."""
        limit = min(int(lo), self.limit[0]), max(int(hi), self.limit[1])
        return replace(self, limit=limit) if self.stride == 1 and max(map(abs, limit)) <= MOST else self

    def at(self, points: Array) -> Array:
        """The tensor's values at some values of the root."""
        return self.curve(points.astype(np.float64) if self.root.is_integer else from_ordinals(points))

    @property
    def span(self) -> tuple[Array, Array]:
        """Each element's least and greatest value, or what broadcasts to them."""
        first, last = (self.at(np.array(end)) for end in self.limit)
        return np.minimum(first, last), np.maximum(first, last)


def constant(integers: ArrayLike) -> Value:
    """In the least type that holds them, since weights are many."""
    data = np.asarray(integers)
    bits = signed_bits(int(data.min()), int(data.max()))
    return Value.of(data.astype(f"int{next(n for n in (8, 16, 32, 64) if n >= bits)}"))


def emit(call: Call, operator: Operator, *operands: Value, dtype: str = "int64") -> Value:
    unknown_unless(all(value.shape is not None for value in operands), "the shape of an operand is not known")
    return call.scope.node(operator, operands, [Output(dtype)], call.node.name, call.node.proto.op_type)[0]


def combined(call: Call, terms: Sequence[tuple[Signal, Array]], offset: ArrayLike = 0) -> Signal:
    """The sum of some roots, each times whole factors, and an offset. It has no curve."""
    offset = np.asarray(offset)
    if len(terms) == 1 and (terms[0][1] == 1).all() and not offset.any():
        return replace(terms[0][0], curve=Curve())
    lo = hi = offset.astype(object)
    for signal, factors in terms:
        first, last = (np.asarray(factors.astype(object) * end, object) for end in signal.limit)
        lo, hi = lo + np.where(first < last, first, last), hi + np.where(first < last, last, first)
    limit = int(np.min(lo)), int(np.max(hi))
    unknown_unless(max(map(abs, limit)) <= MOST, "its integers have over 61 bits")
    known = [signal.root.data.astype(np.int64) * factors for signal, factors in terms if signal.root.data is not None]
    if len(known) == len(terms):
        return Signal.of(np.asarray(sum(known, offset)))
    operands = [value for signal, factors in terms for value in (signal.root, constant(factors))]
    (first_signal, factors), *others = terms
    stride = abs(int(factors.item())) * first_signal.stride if not others and factors.size == offset.size == 1 else 1
    return Signal(emit(call, Combine(), *operands, constant(offset)), limit, stride=stride or 1)
