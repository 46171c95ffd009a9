"""CMSIS-NN's kernels as ExecuTorch calls them, whether a `.pte` file holds the calls or a `.pt2` is lowered to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from prover.formats.aten import Value
from prover.formats.reading.call import unknown_unless
from prover.runtimes.cmsis_nn import sizes
from prover.runtimes.executorch.call import Call, Held, View, plain
from prover.runtimes.executorch.layers import TorchLayer
from prover.runtimes.faults import MISCOMPUTES, refuted_outside
from prover_encodings.algebra import Interval, contains, signed
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.averages import InsideAveragePool
from prover_encodings.operators.faults import Check
from prover_encodings.operators.requantisers import Double
from prover_encodings.operators.softmax import UNSAFE_CLASSES, Softmax8
from prover_encodings.window import Slide

ADD_SHIFTS = {"int8": 20, "int16": 15}
ACCUMULATOR = Accumulator(32, 32)


@dataclass(frozen=True)
class Sizes:
    """A convolution as `sizes` asks about it: in two dimensions, with channels last."""

    x: Value
    weights: Value
    bias: object
    window: tuple[Slide, ...]
    channels: int
    taps: int

    @staticmethod
    def of(layer: TorchLayer, has_bias: bool) -> "Sizes":
        unknown_unless(
            len(layer.window) <= 2 and not layer.window[0].transposed, "it is transposed, or has three dimensions"
        )
        batch, channels, *image = (layer.x.shape[axis] for axis in layer.view or plain(layer.x.rank))
        row, (outputs, *rest) = (1,) * (2 - len(image)), layer.weights.shape
        x = Value("", layer.x.dtype, (batch, *row, *image, channels))
        weights = Value("", layer.weights.dtype, (outputs, *row, *rest))
        return Sizes(x, weights, has_bias, (*[Slide(1)] * len(row), *layer.window), layer.channels, layer.taps)


def scaling(multipliers: Sequence[int], shifts: Sequence[int], zero: int = 0, clamp: Interval | None = None) -> Double:
    for shift in min(shifts), max(shifts):
        refuted_outside("exponent", shift, (-31, 30), "its shift must be one that C defines for an int32", MISCOMPUTES)
    unknown_unless(max(map(abs, multipliers)) < 1 << 31, "a multiplier passes int32")
    unknown_unless(
        not clamp or (contains(signed(16), clamp) and clamp[0] <= clamp[1]), "its clamp is empty, or too wide"
    )
    return Double(tuple(multipliers), tuple(shifts), zero_point=zero, clamp=clamp)


def unknown_unless_int8_zeros(*zeros: int) -> None:
    unknown_unless(
        contains(signed(8), (min(zeros), max(zeros))), "a zero point lies outside int8, where the builds differ"
    )


def summed(
    layer: TorchLayer,
    zero: int,
    bias: NDArray[Any] | None,
    requantiser: Double,
    is_depthwise: bool,
    with_mve: bool,
    checks: Sequence[Check] = (),
) -> Held:
    """On int8. The sizes that only a build `with_mve` gets wrong are checks."""
    unknown_unless(layer.x.dtype == layer.weights.dtype == layer.call.y.dtype == "int8", "its tensors are not all int8")
    unknown_unless_int8_zeros(zero, requantiser.zero_point)
    of_mve: list[Check] = []
    if layer.window:
        shape = Sizes.of(layer, bias is not None)
        unknown_unless(not (is_depthwise and sizes.loses_position(shape)), "a window's position passes int16")
        of_mve = sizes.of_depthwise(shape) if is_depthwise else sizes.of_int8_conv(shape)
    return layer.summed(zero, bias, ACCUMULATOR, requantiser, [*checks, *of_mve * with_mve])


def average_pool(call: Call, image: int, window: tuple[Slide, ...], limit: Interval, view: View | None) -> Held:
    """`image` has its channels last, which is that view of the result."""
    return Held(call.emit(InsideAveragePool(window, limit), image), view)


def softmax(call: Call, x: Value, multiplier: int, shift: int) -> Held:
    unknown_unless(x.dtype == call.y.dtype == "int8" and x.rank, "it is not on int8")
    unknown_unless(0 <= multiplier < 1 << 31 and 0 <= shift <= 31, "its multiplier or its shift is out of range")
    return Held(
        call.emit(Softmax8(multiplier, shift, unchecked=x.shape[-1] >= UNSAFE_CLASSES), call.read(x), zero=-128)
    )
