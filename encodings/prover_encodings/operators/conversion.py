"""Between floats and integers, and operators that are not modelled."""

from collections.abc import Sequence

import numpy as np

from ..algebra import Ints
from ..errors import expect
from ..floats import Floats, Ties, from_bits, to_bits
from ..sites import Recorder, opaque, type_limit
from ..stage import Stage, along, clamp, ieee
from .base import Operator


class _Scaled(Operator, frozen=True):
    """One scale and zero point, or one of each for every index of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...] = (0,)
    axis: int = -1

    def __post_init__(self) -> None:
        most = float(np.finfo(np.float32).max)
        expect(all(0 < s <= most and np.float32(s) > 0 for s in self.scale), "a scale must be a positive float32")
        expect(all(abs(z) <= 1 << 31 for z in self.zero_point), "a zero point must fit 32 bits")

    def _constants(self, x: Stage) -> tuple[Floats, Ints]:
        return from_bits(along(to_bits(self.scale), self.axis, x.shape)), along(self.zero_point, self.axis, x.shape)

    @property
    def computes(self) -> bool:
        return False


class Quantise(_Scaled, frozen=True):
    """`round(x / scale) + zero_point` with a float32 division, saturated to the output's type."""

    name = "quantise"
    opcode = 0x96
    takes_floats = True

    ties: Ties = "even"

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,), (lo, hi) = inputs, type_limit(at.outputs[0].dtype)
        expect(at.inputs[0].dtype == "float32", "the input must be float32")
        scale, zero = self._constants(x)
        reach = max(lo - max(self.zero_point), -(1 << 40)), min(hi - min(self.zero_point), 1 << 40)
        y = ieee(x, ("divide", scale), rounding=self.ties, limit=reach) + zero
        return y if zero.size == 1 else clamp(y, lo, hi)


class Dequantise(_Scaled, frozen=True):
    """`float32(x - zero_point) * scale`, in float32."""

    name = "dequantise"
    opcode = 0x97

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        scale, zero = self._constants(inputs[0])
        return ieee(inputs[0] - zero, ("multiply", scale))


class Foreign(Operator, frozen=True):
    """A source operator that is not modelled: each output is any value of its type.

    It is `harmless` only if it is known to hold no integer arithmetic of the network's.
    """

    name = "foreign"
    opcode = 0x98
    arity = (0, 255)
    takes_floats = True

    harmless: bool = False

    @property
    def modelled(self) -> bool:
        return self.harmless

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        return [opaque(t.dtype, t.shape) for t in at.outputs]
