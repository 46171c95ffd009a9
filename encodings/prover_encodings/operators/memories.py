"""Operators that keep their last few inputs. Each takes its memory as an operand, and gives the new one."""

from collections.abc import Sequence

import numpy as np

from ..algebra import signed_bits
from ..errors import expect
from ..shapes import describe, fixed, size
from ..sites import Mac, Recorder, Role, type_limit
from ..stage import Stage, broadcast_to, clamp, concatenate, constant, gather, less, maximum, reshape, select
from ..window import Taps
from .accumulation import Accumulator, axes_sum, multiply_accumulate
from .base import Operator
from .requantisers import Double

_INT32 = Accumulator(32, 32)


def _pushed(memory: Stage, newest: Stage, axis: int) -> Stage:
    length = fixed(memory.shape)[axis]
    return concatenate([gather(memory, {axis: np.arange(1, length)}), newest], axis) if length > 1 else newest


class Svdf(Operator, frozen=True):
    """TFLite's filter of low rank. Operands: the input (batch, features), the feature weights (filters, features), the
    bias (units), the time weights (filters, taps) and the memory (batch, filters * taps).

    A unit adds up neighbouring filters. `state_zero` is added to a value that is already clamped to the memory's type,
    or to `clamp` if there is one.
    """

    name = "svdf"
    opcode = 0xDD
    arity = (5, 5)

    feature: Double
    output: Double
    input_zero: int = 0
    state_zero: int = 0
    bias_first: bool = False
    clamp: tuple[int, int] | None = None

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        x, features, bias, times, state = inputs
        expect(len(x.shape) == len(features.shape) == len(times.shape) == 2, "its input and weights need two axes")
        batch, (filters, taps), units = fixed(x.shape)[0], fixed(times.shape), size(fixed(bias.shape))
        expect(features.shape[0] == filters and filters % units == 0, "its weights and its bias do not agree")
        expect(state.shape == (batch, filters * taps), f"its state cannot have shape {describe(state.shape)}")
        limit, none = type_limit(at.inputs[-1].dtype), constant([0])

        mac = Mac("feature", Taps(), x - self.input_zero, features, x, features, constant(self.input_zero), none)
        scaled = self.feature.scale(at, multiply_accumulate(at, mac, _INT32), -1, "feature.rq")
        newest = clamp(scaled, *(self.clamp or limit))
        cause = "which is clamped to a wider range" if self.clamp else "with its zero point"
        rule = f"the newest value, {cause}, must fit the state"
        newest = at.register("feature.stored", newest + self.state_zero, signed_bits(*limit), Role.VALUE, rule)
        memory = _pushed(reshape(state, (batch, filters, taps)), reshape(newest, (batch, filters, 1)), 2)
        memory = reshape(memory, state.shape)

        zero = constant(self.state_zero)
        mac = Mac("time", Taps((), -1, filters), memory - zero, times, memory, times, zero, none)
        filtered = reshape(multiply_accumulate(at, mac, _INT32), (batch, units, -1))
        bias = broadcast_to(reshape(bias, (units, 1)), (batch, units, 1))
        terms = concatenate([bias, filtered] if self.bias_first else [filtered, bias], 2)
        total = reshape(axes_sum(at, "unit", terms, (-1,), _INT32), (batch, units))
        at.axis = -1
        return self.output.lower(at, total, -1), memory


class CircularBuffer(Operator, frozen=True):
    """The memory's slots lie along its second axis. The first is dropped, and the input becomes the last.

    With a `period` above 1, a third operand counts the calls down. Two more outputs then say whether this call goes
    on, and give the next count.
    """

    name = "circular_buffer"
    opcode = 0xDE
    arity = (2, 3)

    period: int = 1

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        x, memory, *counts = inputs
        expect(self.period > 0 and len(counts) == (self.period > 1), "it needs a count just if its period is above 1")
        suits = len(memory.shape) > 1 and x.shape == (memory.shape[0], 1, *memory.shape[2:])
        expect(suits, f"an input of shape {describe(x.shape)} is no slot of {describe(memory.shape)}")
        results = [_pushed(memory, x, 1)]
        for count in counts:
            results += [less(count, 2), select(count - 1, maximum(count - 1, 1), self.period)]
        return results
