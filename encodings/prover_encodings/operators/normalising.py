"""TFLite's L2 normalisation of 8-bit data, over the last axis."""

from ..errors import expect
from ..sites import Recorder, Role, type_limit
from ..stage import Stage, clamp, constant, maximum
from . import fixed_point
from .accumulation import Accumulator, axes_sum
from .base import Operator
from .requantisers import divide_away


class L2Normalise(Operator, frozen=True):
    """The output has 128 steps to the unit, about the middle of its type."""

    name = "l2_normalise"
    opcode = 0xAE

    input_zero: int

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(at.outputs[0].dtype in ("int8", "uint8"), "the output must have 8 bits")
        x, (lo, hi) = inputs[0] - self.input_zero, type_limit(at.outputs[0].dtype)
        total = axes_sum(at, "norm", abs(x) * abs(x), (-1,), Accumulator(32, 32))
        multiplier, shift = fixed_point.inverse_root(total)
        # The int8 kernel first cancels the factor of 128 against the right shift.
        left, right = (maximum(7 - shift, 0), maximum(shift - 7, 0)) if lo else (constant(7), shift)
        p = at.register("norm.p", at.register("norm.shifted", x << left, 32) * multiplier, 64, Role.PRODUCT)
        return clamp(at.register("norm.y", divide_away((p + (1 << 30)) >> 31, right) + (lo + 128), 32), lo, hi)
