"""The float operators between a network's integer parts. Nothing is claimed of them.

Only arithmetic with a constant has one result on every device. Of the rest, a run computes a likely result,
a proof takes any float or any within loose bounds, and a counterexample must hold for all within a tolerance.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..algebra import Bounds, Interval, Ints
from ..errors import GeometryMismatch, expect
from ..exact import integers
from ..floats import Floats, from_ordinals, to_ordinals
from ..primitives.base import aligned
from ..primitives.elementwise import Multiply
from ..primitives.sums import Dot
from ..shapes import Shape, Shapes, broadcast, describe, fixed
from ..sites import Recorder, opaque
from ..stage import Stage, elementwise, ieee, maximum, minimum
from ..tolerance import Enclosure, bilinear, erf
from ..window import Slide, Taps
from . import enclosures
from .base import Operator
from .conversion import Growth


class _Float(Operator, frozen=True, kw_only=True):
    """If it is `enclosed`, and has a rule for that, a proof knows loose bounds on its result."""

    takes_floats = True

    enclosed: bool = False

    @property
    def computes(self) -> bool:
        return False

    def compute(self, *args: Any) -> Any:
        """On batches of floats, or on their enclosures."""
        raise NotImplementedError

    def estimate(self, limit: Interval, *args: Ints) -> Ints:
        """A NaN becomes 0."""
        with np.errstate(all="ignore"):
            result = self.compute(*map(from_ordinals, args))
            return to_ordinals(np.where(np.isnan(result), 0, result))

    def enclose(self, limit: Interval, *args: Bounds[Ints]) -> Bounds[Ints]:
        return self._enclosure(*map(Enclosure.of_ordinals, args)).ordinals()

    def _enclosure(self, *args: Enclosure) -> Enclosure:
        return self.compute(*args)

    def _any_float(self, shape: Shape, *args: Stage) -> Stage:
        expect(all(x.is_float and 0 not in x.shape for x in args), "the operands must be floats, and not empty")
        return opaque("float32", shape, *args, estimator=self)


def _same_rank(batches: Sequence[Any]) -> Sequence[Any]:
    if isinstance(batches[0], Enclosure):  # a batch of one broadcasts as it is
        return batches
    return [aligned(batch, max(other.ndim for other in batches) - 1) for batch in batches]


def _checked_axes(axes: tuple[int, ...], shape: Shape) -> tuple[int, ...]:
    expect(set(axes) <= set(range(-len(shape), 0)), f"shape {describe(shape)} has no axes {list(axes)}")
    return tuple(set(axes))


Arithmetic = Literal["add", "subtract", "multiply", "divide"]


class FloatArithmetic(_Float, frozen=True):
    name = "float_arithmetic"
    opcode = 0xB8
    arity = (2, 2)

    kind: Arithmetic

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        x, other = inputs
        expect(x.is_float and other.is_float, "the operands must be floats")
        if x.data is not None and self.kind in ("add", "multiply"):
            x, other = other, x
        c = other.data
        if c is None or not self.is_exact(None, from_ordinals(c)):
            y = self._any_float(broadcast([x.shape, other.shape]), x, other)
            return (
                enclosures.enclose(y, enclosures.of_arithmetic(self.kind, x, other), x, other) if self.enclosed else y
            )
        if self.kind in ("multiply", "divide"):
            signed_x = elementwise(Multiply(), x, np.sign(c), is_float=True) if c.min() < 0 else x
            return ieee(signed_x, ("multiply" if self.kind == "multiply" else "divide", from_ordinals(np.abs(c))))
        return ieee(x, ("add", from_ordinals(c if self.kind == "add" else -c)))

    def is_exact(self, first: Floats | None, second: Floats | None) -> bool:
        """Given the operands that are constant. With a finite one there is no NaN, and the result is monotone."""
        c = second if first is None or self.kind in ("subtract", "divide") else first
        return c is not None and bool(np.isfinite(c).all() and (self.kind in ("add", "subtract") or c.all()))

    def compute(self, *args: Floats) -> Floats:
        return getattr(np, self.kind)(*_same_rank(args))


def _erf(x: Any) -> Any:
    return erf(x) if isinstance(x, Enclosure) else np.asarray(erf(x), x.dtype)


def _unit(x: Floats) -> Floats:
    return np.minimum(np.maximum(x, 0), 1)


def _certain(shift: Any) -> Any:
    """A shift that cancels out must not widen an enclosure."""
    return shift.hi if isinstance(shift, Enclosure) else shift


def _softmax(x: Floats, axes: tuple[int, ...]) -> Floats:
    powers = np.exp(x - _certain(x.max(axes, keepdims=True)))
    return powers / powers.sum(axes, keepdims=True)


def _log_softmax(x: Floats, axes: tuple[int, ...]) -> Floats:
    lowered = x - _certain(x.max(axes, keepdims=True))
    return lowered - np.log(np.exp(lowered).sum(axes, keepdims=True))


def _normalised(x: Floats, epsilon: Floats, axes: tuple[int, ...]) -> Floats:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


_FUNCTIONS: dict[str, tuple[int, Callable[..., Floats]]] = {
    **{name: (1, getattr(np, name)) for name in ("abs", "ceil", "cos", "exp", "floor", "log", "negative")},
    **{name: (1, getattr(np, name)) for name in ("reciprocal", "rint", "sin", "sqrt", "square", "tanh")},
    **{name: (2, getattr(np, name)) for name in ("maximum", "minimum", "power")},
    "affine": (3, lambda x, a, b: x * a + b),
    "elu": (1, lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0))),
    "erf": (1, _erf),
    "gelu": (1, lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2),
    "hard_sigmoid": (3, lambda x, a, b: _unit(x * a + b)),
    "hard_swish": (1, lambda x: x * _unit(x * (1 / 6) + 0.5)),
    "leaky_relu": (2, lambda x, a: np.maximum(x, 0) + np.minimum(x, 0) * a),
    "rsqrt": (1, lambda x: 1 / np.sqrt(x)),
    "sigmoid": (1, lambda x: 1 / (1 + np.exp(-x))),
}
_ALONG_AXES: dict[str, tuple[int, Callable[..., Floats]]] = {
    "log_softmax": (1, _log_softmax),
    "normalise": (2, _normalised),
    "softmax": (1, _softmax),
}
_BETWEEN: dict[str, tuple[Callable[[Floats], Any], ...]] = {
    **dict.fromkeys(("cos", "erf", "sin", "tanh"), (lambda _: -1, lambda _: 1)),
    **dict.fromkeys(("sigmoid", "softmax"), (lambda _: 0, lambda _: 1)),
    **dict.fromkeys(("elu", "gelu"), (lambda _: -1, lambda x: np.maximum(x, 1))),
    "hard_swish": (lambda _: -1, lambda x: np.maximum(6 * x, 1)),  # a kernel may divide by 6 last
    "log": (lambda x: np.log(x) - 1, lambda x: np.log(x) + 1),
}
"""Curves that enclose a function that turns back, or whose error is not a share of its value."""


class FloatFunction(_Float, frozen=True):
    """A function that keeps the shape. Its parameters are operands, and `axes` count from the end."""

    name = "float_function"
    opcode = 0xB9
    arity = (1, 3)

    kind: str
    axes: tuple[int, ...] = ()

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        count, _ = (_FUNCTIONS | _ALONG_AXES).get(self.kind, (0, None))
        expect(len(inputs) == count, f"there is no function {self.kind!r} of {len(inputs)} operands")
        if self.kind in _ALONG_AXES:
            _checked_axes(self.axes, inputs[0].shape)
        y = self._any_float(broadcast([x.shape for x in inputs]), *inputs)
        return self._enclosed(y, *inputs) if self.enclosed else y

    def _enclosed(self, y: Stage, x: Stage, *rest: Stage) -> Stage:
        if self.kind in ("maximum", "minimum"):
            return enclosures.enclose(y, ((maximum if self.kind == "maximum" else minimum)(x, *rest),) * 2, x, *rest)
        if self.kind == "softmax":  # one infinity spoils a whole row
            return enclosures.enclose(y, (0, to_ordinals(1.125)), *enclosures.span(x))
        if self.kind in _ALONG_AXES or self.kind == "power" or any(p.data is None or p.data.size > 1 for p in rest):
            return y
        parameters = [from_ordinals(p.known).item() for p in rest]
        curves = _BETWEEN.get(self.kind, [lambda values: _FUNCTIONS[self.kind][1](values, *parameters)])
        return enclosures.enclose(y, enclosures.of_curves(x, *curves), x)

    def compute(self, *args: Any) -> Any:
        if self.kind in _ALONG_AXES:
            return _ALONG_AXES[self.kind][1](*_same_rank(args), tuple(set(self.axes)))
        return _FUNCTIONS[self.kind][1](*_same_rank(args))

    def _enclosure(self, *args: Enclosure) -> Enclosure:
        if self.kind == "sigmoid":  # kernels work it out as a curve, with no exponential that could overflow
            return np.tanh(args[0] / 2) / 2 + 0.5
        return self.compute(*args)


Reduction = Literal["sum", "mean", "max", "min"]


class FloatReduce(_Float, frozen=True):
    """`axes` count from the end. With `keep` they stay, with length 1."""

    name = "float_reduce"
    opcode = 0xBA

    kind: Reduction
    axes: tuple[int, ...]
    keep: bool = True

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,) = inputs
        axes, lengths = _checked_axes(self.axes, x.shape), enumerate(x.shape, -len(x.shape))
        shape = tuple(1 if axis in axes else n for axis, n in lengths if self.keep or axis not in axes)
        y = self._any_float(shape, x)
        if not self.enclosed:
            return y
        ends, count = enclosures.span(x), math.prod(fixed(x.shape)[axis] for axis in axes)
        total = enclosures.doubled(ends, count.bit_length() + 1)
        # However many small terms a float sum drops, it keeps their sign.
        lo, hi = total if self.kind == "sum" else enclosures.doubled(ends)
        return enclosures.enclose(y, (minimum(lo, 0), maximum(hi, 0)), *total)

    def compute(self, *args: Floats) -> Floats:
        return getattr(args[0], self.kind)(tuple(set(self.axes)), keepdims=self.keep)


def pooled(x: Floats, taps: Taps, counted: tuple[Slide, ...]) -> Floats:
    """A batch's averages under a window, added in tap order. `counted` pads the image for the divisor."""
    x, rank = np.moveaxis(x, taps.axis, -1), len(taps.window)
    image = x.shape[-1 - rank : -1]
    outputs = [slide.outputs(n) for slide, n in zip(taps.window, image, strict=True)]
    sums, counts = np.zeros((*x.shape[: -1 - rank], *outputs, x.shape[-1]), x.dtype), np.ones((), x.dtype)
    for _, writes, reads in taps.slices(image):
        sums[writes] += x[reads]
    for slide, padded, n, count in zip(taps.window, counted or [Slide(1)] * rank, image, outputs, strict=False):
        places = np.arange(count)[:, None] * slide.stride + np.arange(slide.kernel) * slide.dilation - slide.before
        inside = (places >= -padded.before) & (places < n + padded.after)
        counts = counts[..., None] * inside.sum(1).astype(x.dtype)
    return np.moveaxis(sums / counts[..., None], -1, taps.axis)


class FloatAveragePool(_Float, frozen=True):
    """The divisor counts the taps inside the image, and inside the padding of `counted`."""

    name = "float_average_pool"
    opcode = 0xBB

    window: tuple[Slide, ...]
    axis: int = -3
    counted: tuple[Slide, ...] = ()

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x,) = inputs
        expect(len(self.counted) in (0, len(self.window)), "the two windows differ in rank")
        taps = Taps.depthwise(self.window, self.axis, x.shape)
        return self._any_float(taps.result(x.shape, taps.groups), x)

    def compute(self, *args: Floats) -> Floats:
        return pooled(args[0], Taps(self.window, self.axis), self.counted)

    def _enclosure(self, *args: Enclosure) -> Enclosure:
        return args[0].blended(self.compute, math.prod(slide.kernel for slide in self.window))


def _weighted(y: Stage, x: Stage, weights: Stage, axes: tuple[int, ...]) -> Stage:
    """A sum is no larger than its largest operand times its weights' magnitudes, if those are constant."""
    gain = math.inf if weights.data is None else np.abs(from_ordinals(weights.data)).sum(axes, np.float64).max()
    return Growth(2 * float(gain)).enclose(y, [x]) if gain < 2.0**100 else y


class FloatConv(_Float, frozen=True):
    """The input is (batch, channels, *image), and the weights (outputs, channels of a group, *kernel)."""

    name = "float_conv"
    opcode = 0xBC
    arity = (2, 2)

    window: tuple[Slide, ...]
    groups: int = 1

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (x, weights), taps = inputs, Taps(self.window, -1 - len(self.window), self.groups)
        wanted = (taps.channels(x.shape) // self.groups, *taps.kernel)
        suits = weights.shape[1:] == wanted and fixed(weights.shape)[0] % self.groups == 0
        expect(suits, f"weights of shape {describe(weights.shape)} do not suit an input of shape {describe(x.shape)}")
        y = self._any_float(taps.result(x.shape, fixed(weights.shape)[0]), x, weights)
        return _weighted(y, x, weights, tuple(range(1, len(weights.shape)))) if self.enclosed else y

    def compute(self, *args: Floats) -> Floats:
        x, weights, taps = args[0], np.moveaxis(args[1], 2, -1), Taps(self.window, -1 - len(self.window), self.groups)
        shapes = Shapes(taps.result(x.shape[1:], weights.shape[1]), (x.shape[1:], weights.shape[1:]))
        return Dot(taps).convolve(shapes, x, weights, np.matmul)

    def _enclosure(self, *args: Enclosure) -> Enclosure:
        return bilinear(self.compute, args[0], args[1], math.prod(args[1].lo.shape[2:]))


class FloatMatMul(_Float, frozen=True):
    name = "float_matmul"
    opcode = 0xBD
    arity = (2, 2)

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        a, b = (x.shape for x in inputs)
        expect(min(len(a), len(b)) >= 2, "a matrix has at least two axes")
        if a[-1] != b[-2] and None not in (a[-1], b[-2]):
            raise GeometryMismatch(f"shapes {describe(a)} and {describe(b)} do not multiply")
        shape = (*broadcast([a[:-2], b[:-2]]), a[-2], b[-1])
        y = self._any_float(shape, *inputs)
        return _weighted(y, inputs[0], inputs[1], (-2,)) if self.enclosed else y

    def compute(self, *args: Floats) -> Floats:
        return np.matmul(*_same_rank(args))

    def _enclosure(self, *args: Enclosure) -> Enclosure:
        return bilinear(self.compute, args[0], args[1], args[0].lo.shape[-1])


class Gather(_Float, frozen=True):
    """Entries of a table of any type, along `axis`, at variable indices that may count from the end.

    A runtime refuses an index outside the table. A run reads the nearest end there, and its enclosure is anything.
    """

    name = "gather"
    opcode = 0xBE
    arity = (2, 2)

    axis: int = 0

    def lower(self, at: Recorder, *inputs: Stage) -> Stage:
        (table, index), axis = inputs, self.axis
        expect(0 <= axis < len(table.shape), f"shape {describe(table.shape)} has no axis {axis}")
        expect(not index.is_float, "the indices must be integers")
        shape = (*table.shape[:axis], *index.shape, *table.shape[axis + 1 :])
        return opaque(at.inputs[0].dtype, shape, table, index, estimator=self)

    def estimate(self, limit: Interval, *args: Ints) -> Ints:
        tables, indices = args
        length, runs = tables.shape[self.axis + 1], range(max(len(tables), len(indices)))
        places = np.clip(indices.astype(np.int64), -length, length - 1)
        return np.stack([tables[i % len(tables)].take(places[i % len(places)], self.axis) for i in runs])

    def enclose(self, limit: Interval, *args: Bounds[Ints]) -> Bounds[Ints]:
        table, index = args
        lo, hi = self.estimate(limit, table.lo, index.lo), self.estimate(limit, table.hi, index.lo)
        length = table.lo.shape[self.axis + 1]
        if np.array_equal(index.lo, index.hi) and -length <= int(index.lo.min()) <= int(index.lo.max()) < length:
            return Bounds(lo, hi)
        return Bounds(*(np.broadcast_to(integers(end), lo.shape) for end in limit))
