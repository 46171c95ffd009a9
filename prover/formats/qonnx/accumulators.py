"""An integer sum, and the width that its types alone would give it."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec.structs import replace as changed

from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import Call
from prover.formats.reading.call import unknown_unless
from prover_encodings.algebra import Interval
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.fpga import Popcount
from prover_encodings.operators.linear import Conv, MatMul
from prover_encodings.shapes import fixed, size
from prover_encodings.sites import Budget, Sizing

from .signals import Signal, constant, emit


@dataclass(frozen=True, eq=False)
class Accumulation:
    """Integer operands with no curves. The weights have their outputs on `output_axis`.

    A register that `saturates` must hold each product and running sum too.
    """

    operator: Conv | MatMul
    x: Signal
    weights: Signal
    output_axis: int
    bias: Array | None = None
    saturates: bool = False

    @property
    def taps(self) -> int:
        dims = fixed(self.weights.root.dims)
        return size(dims[1:]) if self.output_axis == 0 else dims[-3 - self.output_axis]

    @property
    def by_type(self) -> Interval:
        """Each weight against the ends of the input's type, as FINN sizes a sum."""
        if isinstance(self.operator, Popcount):
            return 0, self.taps
        (lo, hi), weights = self.x.limit, self.weights.root.data
        if isinstance(self.operator, Conv) and any(slide.pads for slide in self.operator.window):
            lo, hi = min(lo, 0), max(hi, 0)
        bias = 0 if self.bias is None else self.bias.astype(object)
        if weights is None or (self.output_axis and weights.ndim > 2):
            products = [a * b for a in (lo, hi) for b in self.weights.limit]
            return int(np.min(self.taps * min(products) + bias)), int(np.max(self.taps * max(products) + bias))
        rows = np.moveaxis(weights, self.output_axis, 0).reshape(-1, self.taps)
        dtype = object if weights.itemsize == 8 else np.int64
        up, down = (part(rows, 0).sum(1, dtype).astype(object) for part in (np.maximum, np.minimum))
        return int(np.min(up * lo + down * hi + bias)), int(np.max(up * hi + down * lo + bias))

    def emit(self, call: Call, declared: Budget | None = None) -> Signal:
        by_type = self.by_type
        sizing = Sizing(by_type, declared)
        accumulator = Accumulator(64, 64 * self.saturates, not self.saturates, True, sizing)
        bias = () if self.bias is None else (constant(self.bias),)
        root = emit(call, changed(self.operator, accumulator=accumulator), self.x.root, self.weights.root, *bias)
        return Signal(root, by_type)

    def counting(self) -> "Accumulation":
        """Of operands that are 1 or -1: in how many taps they agree."""
        operator = self.operator
        if isinstance(operator, Conv):
            return replace(
                self,
                operator=Popcount(operator.window, operator.axis, operator.groups, weight_axes=operator.weight_axes),
            )
        unknown_unless(len(self.weights.root.dims) == 2 and not operator.swap_x, "its weights are not one matrix")
        return replace(self, operator=Popcount((), -1, weight_axes=() if operator.swap_weights else (1, 0)))
