"""LiteRT's and XNNPACK's hybrid kernels, which quantise a float input afresh on each run and sum it in int32."""

import numpy as np

from ..algebra import signed
from ..errors import expect
from ..floats import to_ordinals
from ..primitives.elementwise import Multiply
from ..shapes import fixed
from ..sites import Declared, Recorder
from ..stage import (
    Stage,
    clamp,
    concatenate,
    constant,
    dot,
    elementwise,
    float32,
    ieee,
    largest,
    less,
    maximum,
    reshape,
    select,
    transpose,
)
from ..window import Taps
from .base import Operator
from .floating import FloatFunction, FloatReduce
from .linear import Conv, Dense, MatMul
from .scattering import ScatteredConvTranspose


def _floats(values: object) -> Stage:
    return constant(to_ordinals(np.asarray(values, np.float32)), is_float=True)


def _negated(x: Stage) -> Stage:
    return elementwise(Multiply(), x, -1, is_float=True)


def _reach(rows: Stage) -> tuple[Stage, Stage]:
    """How far each row goes below 0, and above it."""
    return maximum(largest(_negated(rows), Taps()), 0), maximum(largest(rows, Taps()), 0)


def _by_gain(rows: Stage) -> tuple[Stage, Stage, Stage]:
    """The int8s, and each row's zero point and scale."""
    below, above = _reach(rows)
    span = float32("add", below, above)
    gain = select(span, float32("divide", _floats(255), span), _floats(1))
    low, high = (float32("multiply", end, gain) for end in (below, above))
    from_low = less(ieee(low, ("add", 128)), ieee(high, ("add", 127)))
    nudged = select(from_low, ieee(low, ("add", -128)), ieee(_negated(high), ("add", 127)))
    zero = ieee(nudged, rounding="even", limit=signed(8))
    steps = ieee(float32("multiply", rows, gain), rounding="even", limit=(-255, 255))
    return clamp(steps + zero, *signed(8)), zero, float32("divide", _floats(1), gain)


def _affine(at: Recorder, x: Stage, factor: Stage, bias: Stage | None = None) -> Stage:
    return FloatFunction("affine").lower(at, x, factor, _floats(0) if bias is None else reshape(bias, (-1,)))


class Hybrid(Operator, frozen=True):
    """Each `row` elements of the input get their own scale. The one layer that is set sums them with the
    weights, and the sums are scaled back to floats; `scales` are the weights'. Then comes the bias, if there is one.

    XNNPACK works out a row's `gain`, the reciprocal of its scale. Where the last steps are `reordered`, CPUs differ in
    how they round them. With `blocks`, each row of a dense layer's weights has that many scales, for as many sums.
    """

    name = "hybrid"
    opcode = 0xE5
    arity = (2, 3)
    takes_floats = True

    row: int
    scales: tuple[float, ...]
    asymmetric: bool = False
    dense: Dense | None = None
    conv: Conv | None = None
    matmul: MatMul | None = None
    transposed: ScatteredConvTranspose | None = None
    gain: bool = False
    reordered: bool = False
    blocks: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, weights, *bias = inputs
        layers = [layer for layer in (self.dense, self.conv, self.matmul, self.transposed) if layer]
        expect(len(layers) == 1 and self.row > 0, "it must hold one layer, and have rows")
        expect(x.is_float and not weights.is_float and all(b.is_float for b in bias), "only its weights are integers")
        at.outputs = [Declared("int32", y.shape) for y in at.outputs]
        if self.blocks:
            return self._by_blocks(at, reshape(x, (-1, self.row)), weights, *bias)
        if self.gain:
            stored, zero, scale = _by_gain(reshape(x, (-1, self.row)))
            centred = stored - zero
        else:
            centred, scale = self._quantised(reshape(x, (-1, self.row)))
        sums = layers[0].lower(at, reshape(centred, x.shape), weights)
        assert isinstance(sums, Stage)
        rows, channels = fixed(scale.shape)[0], fixed(sums.shape)[-1]
        expect(len(self.scales) in (1, channels), "its scales do not suit its channels")
        reals, scale = ieee(reshape(sums, (rows, -1, channels))), reshape(scale, (rows, 1, 1))
        if self.reordered:
            return reshape(_affine(at, float32("multiply", reals, scale), _floats(self.scales), *bias), sums.shape)
        y = self._scaled(reals, scale)
        return reshape(float32("add", y, reshape(bias[0], (-1,))) if bias else y, sums.shape)

    def _by_blocks(self, at: Recorder, rows: Stage, weights: Stage, *bias: Stage) -> Stage:
        """The zero point's share of each block is taken off in floats."""
        expect(self.dense and self.gain and weights.shape[1:] == (self.row,), "only a dense layer has blocks")
        assert self.dense
        channels, length = fixed(weights.shape)[0], self.row // self.blocks
        suits = self.blocks * length == self.row and len(self.scales) == channels * self.blocks
        expect(suits, "its scales do not suit its blocks")
        stored, zero, scale = _by_gain(rows)
        x, weights = (transpose(reshape(each, (-1, self.blocks, length)), (1, 0, 2)) for each in (stored, weights))
        sums = MatMul(swap_weights=True, accumulator=self.dense.accumulator).lower(at, x, weights)
        shares = transpose(dot(weights, constant(np.ones((1, length), np.int8)), Taps()), (0, 2, 1)) * -zero
        scales = _floats(np.reshape(self.scales, (channels, 1, self.blocks)).T)
        terms = concatenate([float32("multiply", ieee(each), scales) for each in (sums, shares)], 0)
        total = FloatReduce("sum", (-3,), keep=False).lower(at, terms)
        return reshape(_affine(at, total, scale, *bias), at.outputs[0].shape)

    def _quantised(self, rows: Stage) -> tuple[Stage, Stage]:
        """With the zero point taken off; and each row's scale."""
        below, above = _reach(rows)
        if not self.asymmetric:
            reach = maximum(below, above)
            gain = float32("divide", _floats(127), reach)
            steps = ieee(float32("multiply", rows, gain), rounding="away", limit=(-127, 127))
            return steps, select(reach, ieee(reach, ("divide", 127)), _floats(1))
        span = float32("add", below, above)
        scale = select(span, ieee(span, ("divide", 255)), _floats(1))
        low, high = (float32("divide", end, scale) for end in (below, above))
        from_low = less(ieee(low, ("add", 128)), ieee(high, ("add", 127)))  # which the kernel takes to err less
        nudged = select(from_low, ieee(low, ("add", -128)), ieee(_negated(high), ("add", 127)))
        zero = ieee(nudged, rounding="away", limit=signed(8))
        real = float32("add", ieee(zero), float32("multiply", rows, float32("divide", _floats(1), scale)))
        return ieee(real, rounding="away", limit=signed(8)) - zero, scale

    def _scaled(self, sums: Stage, scale: Stage) -> Stage:
        """In the kernel's own order."""
        weights = _floats(self.scales)
        if self.conv and self.asymmetric and not self.conv.weight_axes:
            return float32("multiply", float32("multiply", sums, weights), scale)
        return float32("multiply", sums, float32("multiply", scale, weights))
