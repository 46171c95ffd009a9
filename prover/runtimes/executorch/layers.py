"""A convolution or a matrix product in one form, whichever operator it came as."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.errors import bad_input_unless
from prover.formats.aten import Value
from prover.formats.reading.call import unknown_unless
from prover.runtimes.executorch.call import Call, Held, Kernel, View, plain
from prover.words import counted
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.faults import Check
from prover_encodings.operators.linear import Conv, ConvTranspose, Dense
from prover_encodings.operators.requantisers import Requantiser
from prover_encodings.window import Slide

Lengths = list[int] | None


def _each(lengths: Lengths, default: int, count: int) -> list[int]:
    found = lengths or [default]
    bad_input_unless(len(found) in (1, count), f"{found} does not have a length for each of {count} axes")
    return found * (count // len(found))


def window(
    call: Call,
    x: Value,
    kernel: Sequence[int],
    stride: Lengths,
    padding: Lengths,
    dilation: Lengths = None,
    view: View | None = None,
) -> tuple[Slide, ...]:
    """`view` makes the operand and the result NCHW. A last window may reach further, if the result's shape has one."""
    unknown_unless(x.rank == call.y.rank == len(kernel) + 2, "its operand has no batch, or does not suit its window")
    options = (_each(each, default, len(kernel)) for each, default in ((stride, 1), (dilation, 1), (padding, 0)))
    slides = []
    for axis, taps, step, gap, pad in zip((view or plain(x.rank))[2:], kernel, *options, strict=True):
        slide, length, count = Slide(taps, step, gap, pad, pad), x.shape[axis], call.y.shape[axis]
        reach = (count - 1) * step + slide.span - pad - length
        slides.append(Slide(taps, step, gap, pad, reach) if count == slide.outputs(length) + 1 else slide)
    return tuple(slides)


def reordered(call: Call, weights: Value, view: View) -> Value:
    """Constant weights, with their axes in another order."""
    bad_input_unless(weights.rank == len(view), f"its weights have {counted(weights.rank, 'axis')}, not {len(view)}")
    data, scaling = call.constant(weights).transpose(view), weights.quantisation
    scaling = scaling and replace(scaling, axis=view.index(scaling.axis % len(view)))
    return Value(weights.name, weights.dtype, data.shape, data, quantisation=scaling)


@dataclass(frozen=True)
class TorchLayer:
    """The `weights` are constant, and are (outputs, *kernel, channels of a group). A dense layer has no window.

    `view` puts the channels of the operand and the result second, where they are not.
    """

    call: Call
    x: Value
    weights: Value
    bias: Value | None
    window: tuple[Slide, ...] = ()
    view: View | None = None

    def __post_init__(self) -> None:
        bad_input_unless(
            self.x.rank == len(self.window) + 2 or (self.x.rank and not self.window), "its operand has the wrong rank"
        )
        bad_input_unless(self.inputs % self.weights.shape[-1] == 0, "its weights do not suit its operand's channels")
        bad_input_unless(
            not self.bias or self.bias.size == self.channels,
            f"its bias does not suit {counted(self.channels, 'channel')}",
        )

    @property
    def channels(self) -> int:
        return self.weights.shape[0]

    @property
    def inputs(self) -> int:
        return self.x.shape[(self.view or plain(self.x.rank))[1] if self.window else -1]

    @property
    def groups(self) -> int:
        return self.inputs // self.weights.shape[-1]

    @property
    def taps(self) -> int:
        return self.weights.size // self.channels

    def weight_scales(self) -> NDArray[np.float64]:
        """One, or one for each channel, of symmetric weights."""
        scaling = self.weights.quantisation
        unknown_unless(
            scaling and not scaling.zeros.any() and not scaling.block, "its weights are not plainly symmetric"
        )
        assert scaling
        count = scaling.scales.size
        unknown_unless(
            count == 1 or (count, scaling.axis) == (self.channels, 0), "its weights' scales are not by output channel"
        )
        return scaling.scales

    def operator(self, axis: int, **fields: Any) -> Conv | Dense:
        if not self.window:
            return Dense(**fields)
        return (ConvTranspose if self.window[0].transposed else Conv)(self.window, axis, self.groups, **fields)

    def stored_weights(self) -> int:
        return self.call.stored(self.call.constant(self.weights), self.weights.name, self.weights.dtype)

    def summed(
        self,
        zero: int,
        bias: NDArray[Any] | None,
        accumulator: Accumulator,
        requantiser: Requantiser,
        checks: Sequence[Check] = (),
    ) -> Held:
        """`zero` is the operand's zero point, and `bias` is in units of the sum."""
        call, operator = self.call, self.operator(1 - self.x.rank, accumulator=accumulator, requantiser=requantiser)
        start = call.stored(0 if bias is None else bias.ravel(), self.bias.name if self.bias else "")
        operands = call.read(self.x, self.view), self.stored_weights(), start, call.stored(zero), call.stored(0)
        return Held(call.emit(operator, *operands, zero=requantiser.zero_point, checks=checks), self.view)


def aten_layers(namespace: str, translate: Callable[[TorchLayer], Held]) -> dict[str, Kernel]:
    """The kernels that hand PyTorch's own layers on."""

    def linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Held:
        return translate(TorchLayer(call, x, reordered(call, weight, (0, 1)), bias))

    def addmm(call: Call, bias: Value | None, x: Value, weight: Value, beta: float = 1, alpha: float = 1) -> Held:
        unknown_unless(beta == alpha == 1, "it scales its terms")
        unknown_unless(
            not bias or bias.shape[-1:] == weight.shape[1:] == (bias.size,), "its bias is not by output channel"
        )
        return translate(TorchLayer(call, x, reordered(call, weight, (1, 0)), bias))

    def mm(call: Call, x: Value, weight: Value) -> Held:
        return addmm(call, None, x, weight)

    def conv(
        call: Call,
        x: Value,
        weight: Value,
        bias: Value | None = None,
        stride: Lengths = None,
        padding: Lengths | str = None,
        dilation: Lengths = None,
        groups: int = 1,
    ) -> Held:
        kernel = weight.shape[2:]
        bad_input_unless(kernel, "its weights have no window")
        if isinstance(padding, str):  # an odd share goes to the end, which the result's shape shows
            gaps = _each(dilation, 1, len(kernel))
            padding = [(taps - 1) * gap // 2 * (padding == "same") for taps, gap in zip(kernel, gaps, strict=True)]
        weights = reordered(call, weight, (0, *range(2, weight.rank), 1))
        return translate(TorchLayer(call, x, weights, bias, window(call, x, kernel, stride, padding, dilation)))

    def transposed(
        call: Call,
        x: Value,
        weight: Value,
        bias: Value | None = None,
        stride: Lengths = None,
        padding: Lengths = None,
        output_padding: Lengths = None,
        groups: int = 1,
        dilation: Lengths = None,
    ) -> Held:
        kernel = weight.shape[2:]
        unknown_unless(groups == 1 and kernel and x.rank == weight.rank, "it is transposed and has groups, or no batch")
        given = (stride, 1), (dilation, 1), (padding, 0), (output_padding, 0)
        options = zip(kernel, *(_each(each, default, len(kernel)) for each, default in given), strict=True)
        slides = tuple(Slide(taps, step, gap, pad, pad - more, True) for taps, step, gap, pad, more in options)
        return translate(TorchLayer(call, x, reordered(call, weight, (*range(1, weight.rank), 0)), bias, slides))

    def convolution(
        call: Call,
        x: Value,
        weight: Value,
        bias: Value | None,
        stride: Lengths,
        padding: Lengths,
        dilation: Lengths,
        is_transposed: bool,
        output_padding: Lengths,
        groups: int,
    ) -> Held:
        if is_transposed:
            return transposed(call, x, weight, bias, stride, padding, output_padding, groups, dilation)
        return conv(call, x, weight, bias, stride, padding, dilation, groups)

    kernels: dict[str, Kernel] = {"addmm": addmm, "convolution": convolution, "linear": linear, "mm": mm}
    kernels |= {"conv1d": conv, "conv2d": conv, "conv_transpose1d": transposed, "conv_transpose2d": transposed}
    return {f"{namespace}::{name}": kernel for name, kernel in kernels.items()}
