"""What XNNPACK computes on x86-64, and what differs on AArch64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.runtimes.xnnpack.pairs import IN_PRODUCTS, in_depthwise, with_pairs
from prover.runtimes.xnnpack.values import Ends, Refused, Stored, Value
from prover_encodings.algebra import Interval, signed
from prover_encodings.floats import Floats
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.averages import RescaledSum
from prover_encodings.operators.bilinear import Bilinear
from prover_encodings.operators.conversion import Dequantise, Quantise
from prover_encodings.operators.lanes import Lanes
from prover_encodings.operators.linear import Conv, Linear
from prover_encodings.operators.pointwise import Requantise, Table
from prover_encodings.operators.requantisers import (
    Double,
    Either,
    Float32,
    FloatLine,
    Requantiser,
    Shift,
    Short,
    Single,
)
from prover_encodings.operators.rescaled import RescaledLeakyRelu, RescaledMultiply, WeightedAdd
from prover_encodings.stage import constant

LOST_IN_FLOATS = "the kernel takes the zero point off its sum in float32"

_MOST_DEPTHWISE_TAPS = 25

CURVES: dict[str, Callable[[Any], Any]] = {
    "elu": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "identity": lambda x: x,
    "sigmoid": lambda x: np.where(x < -100, 0, 1 / (1 + np.exp(-x))),
    "square": np.square,
    "tanh": np.tanh,
}
"""On float64s. Each result is then rounded to a float32."""


def factors(x: Value, weight_scales: NDArray[np.float32], y: Value) -> NDArray[np.float32]:
    return x.scale * weight_scales / y.scale


def check_factors(found: NDArray[np.float32]) -> None:
    if found.max() >= 256:
        exponent = math.frexp(min(float(found.max()), 2.0**128))[1]
        raise Refused("factor", "XNNPACK needs its scales to give a factor below 2^8", exponent, (-149, 8))


def lost_in_floats(operator: RescaledSum, factor: float, count: int, x: Stored, y: Stored) -> float:
    """The most steps that a sum's result moves by, because its zero point's share is taken off in float32."""
    if not (factor and x.zero):
        return 0
    least, most = ((end - x.zero) * count for end in x.limit)
    centred = np.clip(np.rint((np.linspace(*y.limit, 256) - y.zero) / factor), least, most)
    line = operator.requantiser
    assert isinstance(line, FloatLine)
    found = line.rounded(constant(centred.astype(np.int64) + count * x.zero), -1).known + line.zero_point
    return np.abs(np.clip(found, *y.limit) - np.clip(np.rint(centred * factor) + y.zero, *y.limit)).max()


def _in_256ths(factor: np.float32) -> Double:
    """With one rounding, ties upwards."""
    return Double((int(np.rint(factor * 256)) << 15,), (8,))


class Xnnpack:
    fuses = False
    """Whether its plain C multiplies and adds with one rounding."""

    def accumulator(self, weights: str) -> Accumulator:
        """It wraps, so only the finished sum must fit. A weight of 4 bits is held as the top half of an int8."""
        return Accumulator(28 if weights == "int4" else 32, 0, wraps=True)

    def requantiser(self, found: NDArray[np.float32], y: Value, ends: Ends) -> Requantiser:
        """For a convolution or a matrix product, from its `factors`."""
        return Float32(tuple(found.tolist()), zero_point=y.zero, clamp=y.clamp(ends))

    def with_lanes(self, layer: Linear, weights_type: str, weights: NDArray[Any] | None) -> Linear:
        """With any narrower registers on the way to its accumulator. `weights` is None if they are variable."""
        return layer

    def add(self, a: Value, b: Value, y: Value, ends: Ends, subtract: bool = False) -> WeightedAdd:
        """The larger multiplier has 21 bits."""
        ratios = float(a.scale / y.scale), float(b.scale / y.scale) * (-1 if subtract else 1)
        shift = 21 - math.frexp(max(map(abs, ratios)))[1]
        first, second = (round(math.ldexp(ratio, shift)) for ratio in ratios)
        rounding = Shift(shift=(shift,), offset=(1 << shift - 1,), zero_point=y.zero, clamp=y.clamp(ends))
        return WeightedAdd((a.zero, b.zero), (first, second), rounding)

    def multiply(self, a: Value, b: Value, y: Value, ends: Ends) -> RescaledMultiply:
        return RescaledMultiply((a.zero, b.zero), self._product(float(a.scale * b.scale / y.scale), y, y.clamp(ends)))

    def _product(self, factor: float, y: Value, clamp: Interval) -> Float32 | Single:
        """It converts to int32 before it clamps, which matters only if a product of bytes can pass that."""
        return Float32((factor,), casts=factor * 255**2 >= 2**31 - 2**8, zero_point=y.zero, clamp=clamp)

    def requantise(self, x: Value, y: Value) -> Requantise:
        factor = _in_256ths(x.scale / y.scale)
        return Requantise(Double(factor.multiplier, factor.exponent, zero_point=y.zero, clamp=y.limit), -1, x.zero)

    def leaky_relu(self, x: Value, y: Value, slope: float) -> RescaledLeakyRelu:
        above = x.scale / y.scale
        return RescaledLeakyRelu((x.zero, 0), _in_256ths(above), _in_256ths(above * np.float32(slope)), y.zero, y.limit)

    def quantise(self, y: Value) -> Quantise:
        return Quantise((float(y.scale),), (y.zero,), ties="away", reciprocal=Lanes())

    def dequantise(self, x: Value) -> Dequantise:
        return Dequantise((float(x.scale),), (x.zero,))

    def table(self, curve: str, x: Value, y: Value, clamp: Interval | None = None, ulps: int = 0) -> Table:
        """One of the `CURVES`, from a C library whose results are so many `ulps` too high."""
        reals = (np.arange(x.limit[0], x.limit[1] + 1, dtype=np.float32) - x.zero) * x.scale
        results = CURVES[curve](reals.astype(float)).astype(np.float32)
        is_exact = (reals >= 0) & (curve == "elu") | (reals == 0) | np.isinf(results)
        results = np.where(is_exact, results, results + ulps * np.abs(np.spacing(results)))
        entries = np.rint(self._line(results, 1 / y.scale, np.float32(y.zero)))
        return Table(tuple(np.clip(entries, *(clamp or y.limit)).astype(int).tolist()), x.limit[0])

    def total(self, x: Value, y: Value, axes: tuple[int, ...], count: int, mean: bool) -> RescaledSum:
        """Of `count` stored values. Their zero point is taken off in floats."""
        factor = x.scale / y.scale * (1 / np.float32(count) if mean else 1)
        offset = self._line(np.float32(-count * x.zero), factor, np.float32(y.zero))
        return RescaledSum(axes, 0, FloatLine((float(factor),), float(offset), self.fuses, clamp=y.limit))

    def bilinear(self, old: tuple[int, ...], new: tuple[int, ...], aligned: bool, centred: bool) -> Bilinear:
        """From one height and width to another."""

        def places(before: int, after: int) -> tuple[int, ...]:
            corner = aligned and after > 1
            step = np.float32(before - corner) / np.float32(after - corner)
            first = step / 2 - np.float32(0.5) if centred and not aligned else np.float32(0)
            reals = np.clip(self._line(np.arange(after, dtype=np.float32), step, first), 0, before - 1)
            return tuple(np.rint(reals.astype(float) * 2048).astype(int).tolist())

        rows, columns = map(places, old, new)
        return Bilinear(rows, columns, bits=11, upwards=True)

    def block_scales(self, scales: NDArray[np.float16]) -> Floats:
        """They are rounded to the 8 bits of a bfloat16."""
        fractions, exponents = np.frexp(scales.astype(np.float32))
        return np.ldexp(np.rint(fractions * 256), exponents - 8)

    def _line(self, x: Any, factor: np.float32, offset: np.float32) -> Any:
        return (
            (x.astype(float) * float(factor) + float(offset)).astype(np.float32) if self.fuses else x * factor + offset
        )


class ArmXnnpack(Xnnpack):
    fuses = True

    def requantiser(self, found: NDArray[np.float32], y: Value, ends: Ends) -> Requantiser:
        """It scales uint8 in fixed point; and in 16 bits on small cores, such as the Cortex-A53."""
        if y.dtype != "uint8":
            return super().requantiser(found, y, ends)
        (factor,) = found.tolist()
        usual, short = Single(*_split(factor, 31), "saturate"), Short(*_split(factor, 15))
        return Either(usual, (short,), zero_point=y.zero, clamp=y.clamp(ends))

    def with_lanes(self, layer: Linear, weights_type: str, weights: NDArray[Any] | None) -> Linear:
        if weights_type != "int8":
            return layer
        pairs = IN_PRODUCTS
        if isinstance(layer, Conv) and not layer.transposed and weights is not None:
            height, width = (slide.kernel for slide in layer.window)
            if weights.size == layer.groups * height * width and 1 < height * width <= _MOST_DEPTHWISE_TAPS:
                pairs = in_depthwise(height, width)
        return with_pairs(layer, pairs, signed(8), weights)

    def _product(self, factor: float, y: Value, clamp: Interval) -> Float32 | Single:
        return Single(*_split(factor, 31), "saturate", zero_point=y.zero, clamp=clamp)


def _split(factor: float, bits: int) -> tuple[tuple[int], tuple[int]]:
    """`m` and `e` such that the factor is nearest to `m * 2^(e - bits)`."""
    fraction, exponent = math.frexp(factor)
    multiplier = math.floor(math.ldexp(fraction, bits) + 0.5)
    carry = multiplier >> bits
    return ((multiplier >> carry,), (exponent + carry,)) if exponent >= -31 else ((0,), (0,))
