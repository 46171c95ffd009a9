"""Float operators that a run computes just as TFLite's reference kernels do, so that a counterexample can pass them.

A proof knows no more of them than of any float operator: their loose bounds, which hold on every device.
"""

import math

import numpy as np

from ..errors import expect
from ..floats import FINITE_ORDINALS, ORDINALS
from ..loops import carried, finals
from ..primitives.sources import Choice
from ..shapes import Shape, fixed
from ..sites import Recorder
from ..stage import (
    Stage,
    apply,
    clamp,
    concatenate,
    constant,
    float32,
    gather,
    minimum,
    reshape,
    select,
    take,
    transpose,
)
from ..window import Slide, Taps
from .base import Operator
from .conversion import Growth
from .floating import FloatArithmetic, FloatFunction

_NAN = ORDINALS[1]


def _any_but_usually(usual: Stage) -> Stage:
    return clamp(apply(Choice(), [usual], usual.shape, is_float=True), *ORDINALS)


def _finite(x: Stage) -> Stage:
    """With no activation, the kernels still clamp."""
    return clamp(x, *FINITE_ORDINALS)


class ReplayedArithmetic(FloatArithmetic, frozen=True):
    name = "replayed_arithmetic"
    opcode = 0x99

    def _any_float(self, shape: Shape, *args: Stage) -> Stage:
        a, b = args
        return _any_but_usually(_finite(float32(self.kind, a, b, _NAN)))


class ReplayedLeakyRelu(FloatFunction, frozen=True):
    name = "replayed_leaky_relu"
    opcode = 0x9A

    def _any_float(self, shape: Shape, *args: Stage) -> Stage:
        expect(self.kind == "leaky_relu" and all(x.is_float for x in args), "it must be a leaky_relu of floats")
        x, slope = args
        return _any_but_usually(select(x, x, float32("multiply", x, slope, _NAN)))


class ReplayedConv(Operator, frozen=True):
    """On an NHWC image, with constant weights and a bias. A run adds the products in tap order, and then the bias.

    `weight_axes` orders the weights' axes as (outputs, *kernel, channels of a group).
    """

    name = "replayed_conv"
    opcode = 0x9B
    arity = (3, 3)
    takes_floats = True

    window: tuple[Slide, ...]
    growth: Growth
    groups: int = 1
    weight_axes: tuple[int, ...] = (0, 1, 2, 3)

    @property
    def computes(self) -> bool:
        return False

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, weights, bias = inputs
        expect(all(y.is_float for y in inputs) and weights.data is not None, "it needs floats, and constant weights")
        weights, taps = transpose(weights, self.weight_axes), Taps(self.window, -1, self.groups)
        outputs, count = fixed(weights.shape)[0], math.prod(fixed(x.shape))
        suits = weights.shape[1:] == (*taps.kernel, taps.channels(x.shape) // self.groups) and bias.shape == (outputs,)
        expect(suits and outputs % self.groups == 0, "its weights and its bias do not suit its input")
        shape = taps.result(x.shape, outputs)
        places = taps.patches(np.arange(count).reshape(fixed(x.shape)), fill=count)
        padded = concatenate([reshape(x, (-1,)), constant([0], is_float=True)], 0)
        patches = reshape(gather(padded, {0: places.ravel()}), (-1, self.groups, 1, places.shape[-1]))
        total = sum_in_order(patches, reshape(weights, (1, self.groups, -1, places.shape[-1])))
        usual = _finite(float32("add", reshape(total, shape), bias, _NAN))
        return self.growth.enclose(_any_but_usually(usual), [x])


def sum_in_order(a: Stage, b: Stage) -> Stage:
    """Of the products along the last axis. `b` is a constant."""
    *lengths, count = np.broadcast_shapes(fixed(a.shape), fixed(b.shape))
    total = carried(constant(np.zeros(lengths, np.int8), is_float=True), ORDINALS)
    tap, a = carried(constant(0), (0, count)), carried(a, ORDINALS)
    index = reshape(tap, (1,) * len(lengths))
    added = float32("add", total, float32("multiply", take(a, index), take(b, index), _NAN), _NAN)
    return finals(count - tap, (total, tap, a), (added, minimum(tap + 1, count), a))[0]
