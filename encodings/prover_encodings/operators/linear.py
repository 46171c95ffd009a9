"""Convolutions and matrix products."""

from typing import ClassVar

import msgspec

from ..errors import expect
from ..shapes import broadcast, describe, fixed, size
from ..sites import Mac, Recorder
from ..stage import Stage, along, broadcast_to, constant, reshape, roughly, transpose
from ..window import Slide, Taps
from .accumulation import Accumulator, multiply_accumulate
from .base import Operator
from .inner_registers import Pairs, RawSum
from .requantisers import Requantiser


class Linear(Operator, frozen=True, kw_only=True):
    """Operands: the input and the weights; then, if present, the bias, the input's zero point and
    the weights' zero point. Any may be variable. The last three have one value, or the bias and
    the weights' zero point one for each output channel.

    `weight_axes` orders the weights' axes as (outputs, *kernel, channels of a group).

    `pairs` and `raw_sum` are registers on the way to an int32 accumulator. A runtime that sums in floats may be off by
    up to `slack` units, for each output channel: a proof covers that, and a run takes the exact sum.

    Two fields tell profiles what onnxruntime makes of a QDQ layer, and change no result. It leaves one that is
    `in_floats` as it is. On x86, it never multiplies uint8 by int8 for one that is `exact_on_x86`.
    """

    prefix: ClassVar[str]
    arity = (2, 5)

    weight_axes: tuple[int, ...] = ()
    accumulator: Accumulator = Accumulator()
    requantiser: Requantiser | None = None
    in_floats: bool = False
    exact_on_x86: bool = False
    pairs: Pairs | None = None
    raw_sum: RawSum | None = None
    slack: tuple[int, ...] = ()

    def outline(self) -> Operator:
        return msgspec.structs.replace(self, requantiser=None)

    def _accumulate(self, at: Recorder, taps: Taps, x: Stage, weights: Stage, *rest: Stage) -> Stage:
        bias, x_zero, weight_zero = (*rest, *(constant(0),) * (3 - len(rest)))
        expect(
            len(weights.shape) == len(taps.window) + 2,
            f"weights of shape {describe(weights.shape)} have the wrong rank",
        )
        expect(size(x_zero.shape) == 1, "the input must have one zero point")
        expect(size(weight_zero.shape) in (1, weights.shape[0]), "the weights' zero points do not suit their channels")
        x_zero, weight_zero = reshape(x_zero, ()), reshape(weight_zero, (-1, *(1,) * (len(weights.shape) - 1)))
        mac = Mac(self.prefix, taps, x - x_zero, weights - weight_zero, x, weights, x_zero, reshape(bias, (-1,)))
        acc = multiply_accumulate(at, mac, self.accumulator)
        if self.pairs or self.raw_sum:
            expect(self.accumulator == Accumulator(32, 0, wraps=True), "its inner registers need a wrapping int32")
        acc = self.pairs.lower(at, mac) if self.pairs else acc
        return self.raw_sum.lower(at, mac, acc) if self.raw_sum else acc

    def _ordered(self, weights: Stage) -> Stage:
        return transpose(weights, self.weight_axes) if self.weight_axes else weights

    def _requantise(self, at: Recorder, acc: Stage, axis: int) -> Stage:
        acc = roughly(acc, along(self.slack, axis, acc.shape)) if self.slack else acc
        return self.requantiser.lower(at, acc, axis) if self.requantiser else acc


class Conv(Linear, frozen=True):
    """`axis` is the channel axis, counted from the end: -1 for NHWC, -3 for NCHW and for WHG."""

    name = prefix = "conv"
    opcode = 0x80
    transposed: ClassVar[bool] = False

    window: tuple[Slide, ...]
    axis: int = -3
    groups: int = 1

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        expect(all(s.transposed == self.transposed for s in self.window), f"the window does not suit a {self.name}")
        x, weights, *rest = inputs
        acc = self._accumulate(at, Taps(self.window, self.axis, self.groups), x, self._ordered(weights), *rest)
        return self._requantise(at, acc, self.axis)


class ConvTranspose(Conv, frozen=True):
    name, prefix = "conv_transpose", "convT"
    opcode = 0x81
    transposed = True


class Dense(Linear, frozen=True):
    """A matrix on one axis. With `rows`, the input is first cut into rows as long as the weights',
    and the result takes the output tensor's shape."""

    name = prefix = "dense"
    opcode = 0x82

    axis: int = -1
    rows: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, weights, *rest = inputs
        weights = self._ordered(weights)
        if self.rows:
            x = reshape(x, (-1, *weights.shape[-1:]))
        y = self._requantise(at, self._accumulate(at, Taps((), self.axis), x, weights, *rest), self.axis)
        return reshape(y, at.outputs[0].shape) if self.rows else y


class MatMul(Linear, frozen=True):
    """(..., M, K) times (..., K, N), with the leading axes broadcast. `swap_x` and `swap_weights`
    say that an operand is stored with its last two axes the other way round."""

    name = prefix = "matmul"
    opcode = 0x83

    swap_x: bool = False
    swap_weights: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, weights, *rest = inputs
        expect(min(len(x.shape), len(weights.shape)) >= 2, "a matrix has at least two axes")
        x, weights = _swapped(x) if self.swap_x else x, weights if self.swap_weights else _swapped(weights)
        if len(weights.shape) == 2:
            return self._requantise(at, self._accumulate(at, Taps(), x, weights, *rest), -1)
        # Each matrix of the batch becomes a group of channels.
        batch = fixed(broadcast([x.shape[:-2], weights.shape[:-2]]))
        (rows, length), (columns, depth), count = fixed(x.shape)[-2:], fixed(weights.shape)[-2:], size(batch)
        outer = range(len(batch))
        x = reshape(
            transpose(broadcast_to(x, (*batch, rows, length)), [len(batch), *outer, len(batch) + 1]), (rows, -1)
        )
        weights = reshape(broadcast_to(weights, (*batch, columns, depth)), (-1, depth))
        rest = [r if size(r.shape) == 1 else _tiled(r, count) for r in rest]
        acc = reshape(self._accumulate(at, Taps((), -1, count), x, weights, *rest), (rows, *batch, columns))
        return self._requantise(at, transpose(acc, [*(axis + 1 for axis in outer), 0, len(batch) + 1]), -1)


def _tiled(values: Stage, times: int) -> Stage:
    return reshape(broadcast_to(reshape(values, (-1,)), (times, size(values.shape))), (-1,))


def _swapped(matrix: Stage) -> Stage:
    rank = len(matrix.shape)
    return transpose(matrix, [*range(rank - 2), rank - 1, rank - 2])
