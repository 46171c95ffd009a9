"""The stages of a sum, shared by every operator that has one."""

import math
from functools import reduce

import numpy as np

from ..algebra import Interval, Ints, signed
from ..errors import expect
from ..primitives.subsums import Family, Prefixes, Subsums, Terms
from ..shapes import Shape, fixed, size
from ..sites import Mac, Recorder, Role, Site, Sizing
from ..stage import Stage, apply, constant, dot, reshape, transpose
from ..window import Slide, Taps
from .base import Parameters
from .narrowing import Narrowing


class Accumulator(Parameters, frozen=True):
    """What the format says of a sum's registers.

    If the register `wraps`, only the finished sum must fit it; otherwise each running sum must, in
    tap order. The bias comes last unless `bias_first`. Products have `term_bits`, if that is not 0.
    A `sizing` takes the place of `bits`.
    """

    bits: int = 64
    term_bits: int = 64
    wraps: bool = False
    bias_first: bool = False
    sizing: Sizing | None = None
    narrowing: Narrowing | None = None

    def __post_init__(self) -> None:
        expect(1 <= self.bits <= 64 and 0 <= self.term_bits <= 64, "a register has at most 64 bits")

    def limit(self, bits: int) -> Interval:
        return self.sizing.budget.limit if self.sizing else signed(bits)


def subsums(x: Stage, weights: Stage, taps: Taps, family: Family, start: Stage | None = None, fill: int = 0) -> Stage:
    outputs, *rest = fixed(weights.shape)
    shape = (*taps.result(x.shape, outputs), family.count(math.prod(rest)))
    return apply(Subsums(taps, family, fill), [x, weights, start or constant([0])], shape)


def _inner_site(at: Recorder, name: str, stage: Stage, role: Role, limit: Interval | None, rule: str) -> Site:
    """Sites inside a sum have one more axis than it has."""
    site = Site(name, role, stage, limit, at.strict and bool(limit), rule, at.axis and at.axis - 1)
    at.record(site)
    return site


def _running(at: Recorder, prefix: str, sums: Stage, accumulator: Accumulator) -> Site:
    limit = None if accumulator.wraps else accumulator.limit(accumulator.bits)
    return _inner_site(at, f"{prefix}.partial", sums, Role.PARTIAL, limit, "every running sum must fit the accumulator")


def _finished(at: Recorder, prefix: str, acc: Stage, accumulator: Accumulator, *after: Site) -> Stage:
    if accumulator.sizing:
        return at.sized(f"{prefix}.acc", acc, accumulator.sizing)
    return at.register(f"{prefix}.acc", acc, accumulator.bits, Role.ACC, "the sum must fit the accumulator", after)


def multiply_accumulate(at: Recorder, mac: Mac, accumulator: Accumulator) -> Stage:
    """The finished sum, as its register holds it."""
    prefix, taps, x, weights = mac.prefix, mac.taps, mac.x, mac.weights
    if mac.x_zero.data is None:
        # One zero point is taken from every tap; written like this, intervals know that.
        products = dot(mac.stored_x, weights, taps) - mac.x_zero * dot(mac.stored_x * 0 + 1, weights, taps)
    else:
        products = dot(x, weights, taps)
    outputs = fixed(weights.shape)[0]
    expect(size(mac.bias.shape) in (1, outputs), f"{size(mac.bias.shape)} biases do not suit {outputs} channels")
    at.sums.append(mac)
    at.axis = taps.axis
    at.mark(f"{prefix}.x", x, Role.ACTIVATION)
    at.record(Site(f"{prefix}.w", Role.WEIGHT, weights, axis=-len(weights.shape)))
    at.record(Site(f"{prefix}.bias", Role.BIAS, mac.bias, axis=-1))
    terms = apply(Terms(taps), [x, weights], (*products.shape, size(weights.shape) // outputs))
    term_limit = accumulator.limit(accumulator.term_bits) if accumulator.term_bits else None
    term = _inner_site(at, f"{prefix}.term", terms, Role.TERM, term_limit, "each product must fit")
    running = subsums(x, weights, taps, Prefixes(), mac.bias if accumulator.bias_first else None)
    partial = _running(at, prefix, running, accumulator)
    if accumulator.narrowing:
        products = accumulator.narrowing.lower(at, mac, products)
    acc = products + reshape(mac.bias, (-1, *(1,) * (-1 - taps.axis)))
    return _finished(at, prefix, acc, accumulator, term, partial)


def _plain_sum(at: Recorder, prefix: str, x: Stage, taps: Taps, accumulator: Accumulator) -> Stage:
    shape = (taps.groups, *taps.kernel, taps.channels(x.shape) // taps.groups)
    expect(math.prod(shape) <= 1 << 28, "the window is too large")
    ones = constant(np.ones(shape, np.int8))
    at.sums.append(Mac(prefix, taps, x, ones, x, ones, constant(0), constant([0]), weighted=False))
    partial = _running(at, prefix, subsums(x, ones, taps, Prefixes()), accumulator)
    return _finished(at, prefix, dot(x, ones, taps), accumulator, partial)


def window_sum(
    at: Recorder, prefix: str, x: Stage, window: tuple[Slide, ...], axis: int, accumulator: Accumulator
) -> Stage:
    """Each channel's sum under a window, in row-major order. Padding adds nothing."""
    at.axis = axis
    return _plain_sum(at, prefix, x, Taps.depthwise(window, axis, x.shape), accumulator)


def _taps_inside(slide: Slide, length: int) -> Ints:
    return np.array([(slide.sources(length, output) >= 0).sum() for output in range(slide.outputs(length))])


def window_counts(shape: Shape, window: tuple[Slide, ...], axis: int) -> Stage:
    """How many taps lie inside the input, at each position of a `window_sum` over that shape.

    The checker takes a constant as given, so this one is worked out in two ways.
    """
    taps = Taps(window, axis)
    if not taps.pads():
        assert all(max(slide.before, slide.after) <= 0 for slide in window), "the window's padding was overlooked"
        return constant(math.prod(taps.kernel))
    lengths = [*fixed(taps.spatial(shape))]
    along = [_taps_inside(slide, length) for slide, length in zip(window, lengths, strict=True)]
    lengths.insert(max(len(lengths) + 1 + axis, 0), 1)
    inside = Taps(window, max(axis, -len(lengths)))
    counts = dot(constant(np.ones(lengths, np.int8)), constant(np.ones((1, *taps.kernel, 1), np.int8)), inside)
    assert counts.data is not None and np.array_equal(counts.data.ravel(), reduce(np.kron, along)), "two counts differ"
    return counts


def gather_axes(x: Stage, axes: tuple[int, ...]) -> tuple[Stage, tuple[int, ...]]:
    """For a reduction: `x` with those axes merged into a last one, and its shape with them set to 1."""
    shape = fixed(x.shape)
    expect(all(-len(shape) <= axis < len(shape) for axis in axes), f"there are no axes {list(axes)}")
    chosen = sorted({axis % len(shape) for axis in axes})
    kept = [axis for axis in range(len(shape)) if axis not in chosen]
    rows = reshape(transpose(x, kept + chosen), (*(shape[a] for a in kept), math.prod(shape[a] for a in chosen)))
    return rows, tuple(1 if axis in chosen else n for axis, n in enumerate(shape))


def axes_sum(at: Recorder, prefix: str, x: Stage, axes: tuple[int, ...], accumulator: Accumulator) -> Stage:
    """The sum over some axes, in row-major order. They stay, with length 1."""
    rows, shape = gather_axes(x, axes)
    at.axis = None
    return reshape(_plain_sum(at, prefix, rows, Taps(), accumulator), shape)
