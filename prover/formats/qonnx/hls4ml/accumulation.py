"""A sum in `accum_t`. hls4ml casts the bias and each product to that type, and adds them one by one."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from msgspec.structs import replace as changed
from numpy.lib.stride_tricks import sliding_window_view

from prover.formats.hls4ml.precision import Precision
from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.algebra import Interval, contains
from prover_encodings.operators.fixed_types import FixedSum
from prover_encodings.operators.linear import Conv, MatMul
from prover_encodings.operators.movement import Pad, Pick, Transpose
from prover_encodings.shapes import fixed, size
from prover_encodings.sites import Budget, Sizing
from prover_encodings.window import Slide

from ..accumulators import Accumulation
from ..pools import summed
from ..signals import MOST, Signal, constant, emit
from .datapath import Datapath, Fixed

_MOST_PRODUCTS = 1 << 22
"""Not modelled past it: in QONNX, products of an hls4ml sum that rounds or may saturate."""

_MOST_SATURATING_TAPS = 1 << 12


@dataclass(frozen=True, eq=False)
class Products:
    """`x` under a window with its channels on `axis`, times weights that are (outputs, *kernel, channels of a group).

    `disorder` says why the order of the additions is not known, if it is not.
    """

    prefix: Literal["conv", "matmul", "pool", "softmax"]
    x: Fixed
    weights: Fixed
    window: tuple[Slide, ...] = ()
    axis: int = -1
    groups: int = 1
    disorder: str = ""

    @property
    def rows(self) -> Array:
        """Each output's weights, in the order in which they are used."""
        return self.weights.levels.reshape(len(self.weights.levels), -1)

    @property
    def counts_bits(self) -> bool:
        """Between two binary operands, the sum is the number of taps in which they agree."""
        return self.x.kind.is_binary and self.weights.kind.is_binary

    @property
    def exponent(self) -> int:
        return self.x.exponent + self.weights.exponent

    def reach(self, steps: Precision, bias: list[int]) -> tuple[Interval, Interval]:
        """Of the finished sum by the input's range alone, and of any part of it."""
        if self.counts_bits:
            return (0, self.rows.shape[1]), (0, self.rows.shape[1])
        lo, hi = self.x.limit
        if any(slide.pads for slide in self.window):
            lo, hi = min(lo, 0), max(hi, 0)
        weights, places = np.unique(self.rows, return_inverse=True)
        ends = [sorted(steps.cast(weight * end, self.exponent) for end in (lo, hi)) for weight in weights.tolist()]
        least, most = (np.array(side, object)[places.reshape(self.rows.shape)] for side in zip(*ends, strict=True))
        start = np.array(bias, object)
        down, up = (part(terms, 0).sum(1) + part(start, 0) for part, terms in ((np.minimum, least), (np.maximum, most)))
        return (min(least.sum(1) + start), max(most.sum(1) + start)), (min(down), max(up))


def accumulate(path: Datapath, products: Products, bias: Fixed | None, accum: Precision) -> Fixed:
    """The sum as the accumulator holds it. Its steps are the coarsest that lose nothing more than those of its type."""
    exponent = min(products.exponent, bias.exponent) if bias and any(bias.limit) else products.exponent
    is_sized = path.config.provisional and products.prefix != "softmax"
    steps = Precision(1, exponent) if is_sized else replace(accum, exponent=max(exponent, accum.exponent))
    reach, parts = products.reach(steps, _levels(bias, steps))
    kind = Precision.narrowest(reach, exponent) if is_sized else accum
    saturates = kind.overflow != "WRAP" and not contains(kind.holds(steps.exponent), parts)
    # Terms that are never negative reach a clamp's top in any order, and stay there.
    in_turn = saturates and (parts[0] < 0 or kind.overflow == "SAT_ZERO")
    if in_turn:
        unknown_unless(not products.disorder, f"accum_t, {accum}, may saturate, and {products.disorder}")
        steps = kind
        reach, parts = products.reach(steps, _levels(bias, steps))
    unknown_unless(max(map(abs, parts)) <= MOST, "its sum has over 61 bits")
    if steps.exponent > exponent:
        path.warn_of_rounding("accum", kind)

    start, unit = np.array(_levels(bias, steps), np.int64), f"in steps of 2^{steps.exponent}"
    budget = Budget(
        accum.holds(steps.exponent), accum.width, f"the sum, {unit}, must fit {path.describe('accum', accum)}"
    )
    if saturates and start.any():
        path.claim(
            "start", constant(start), budget.limit, f"the bias, {unit}, must fit {path.describe('accum', accum)}"
        )
    by_term = in_turn or steps.exponent > products.exponent or products.prefix == "softmax"
    if by_term:
        saturation = kind.overflow if in_turn and kind.overflow != "WRAP" else None
        operator = FixedSum(products.prefix, Sizing(reach, budget), 0, kind.rounding, saturation)
        root = _term_by_term(path, products, operator, start, steps.exponent)
    else:
        root = _at_once(path, products, budget, start, steps.exponent, kind.overflow != "WRAP")
    path.call.scope.change(root, name=f"{path.call.node.outputs[0]}.acc")
    if is_sized:
        site = len(path.call.draft.nodes) - 1, f"{'popcount' if products.counts_bits else products.prefix}.acc"
        path.note("accum", kind, site, path.layer.settings.has_attribute("accum"))
    total = Signal(_laid_out(path, products, root) if by_term else root, kind.limit if in_turn else reach)
    return path.cast(Fixed(total, steps.exponent), kind)


def _levels(bias: Fixed | None, steps: Precision) -> list[int]:
    return [0] if bias is None else [steps.cast(level, bias.exponent) for level in bias.levels.ravel().tolist()]


def _at_once(path: Datapath, products: Products, budget: Budget, start: Array, exponent: int, saturates: bool) -> Value:
    if products.prefix == "pool":
        return summed(path.call, products.x.signal, products.window, products.axis, budget).root
    weights = path.finer(products.weights, exponent - products.x.exponent).signal
    bias = start if start.any() else None
    if products.prefix == "matmul":
        total = Accumulation(MatMul(swap_weights=True), products.x.signal, weights, -2, bias, saturates)
    else:
        total = Accumulation(
            Conv(products.window, products.axis, products.groups), products.x.signal, weights, 0, bias, saturates
        )
    return (total.counting() if products.counts_bits else total).emit(path.call, budget).root


def _term_by_term(path: Datapath, products: Products, operator: FixedSum, start: Array, exponent: int) -> Value:
    """As (positions, outputs)."""
    call, rows = path.call, products.rows
    unknown_unless(not products.counts_bits, "its accumulator cannot count")
    weights = path.finer(products.weights, exponent - products.x.exponent)
    places = _places(products)
    is_small = len(places) * rows.size <= _MOST_PRODUCTS and (
        not operator.saturation or rows.shape[1] <= _MOST_SATURATING_TAPS
    )
    unknown_unless(
        is_small, "its accumulator rounds or may saturate, and it has too many products to follow one by one"
    )
    # Padding reads a 0 that is put behind the input.
    (padded,) = call.move(Pad(((0, 1),)), call.reshaped(products.x.root, (size(products.x.root.dims),)))
    (picked,) = call.move(Pick((tuple(places.ravel().tolist()),)), padded)
    operands = call.reshaped(picked, places.shape), call.reshaped(weights.root, rows.shape)
    operator = changed(operator, dropped=exponent - products.x.exponent - weights.exponent)
    return emit(call, operator, *operands, constant(np.broadcast_to(start, len(rows))))


def _places(products: Products) -> Array:
    """The element of the input that each product reads, as (positions, groups, taps)."""
    dims, window = fixed(products.x.root.dims), products.window
    count = math.prod(dims)
    unknown_unless(
        count * math.prod(slide.kernel for slide in window) <= _MOST_PRODUCTS, "it has too many products to follow"
    )
    places = np.moveaxis(np.arange(count).reshape(dims), products.axis, -1)
    places = np.pad(places, [(0, 0), *((slide.before, slide.after) for slide in window), (0, 0)], constant_values=count)
    image = tuple(range(1, 1 + len(window)))
    windows = sliding_window_view(places, tuple(slide.kernel for slide in window), image)  # type: ignore[call-overload]
    windows = windows[(slice(None), *(slice(None, None, slide.stride) for slide in window))]
    grouped = windows.reshape(
        -1, products.groups, dims[products.axis] // products.groups, math.prod(windows.shape[len(dims) :])
    )
    return np.swapaxes(grouped, 2, 3).reshape(len(grouped), products.groups, -1)


def _laid_out(path: Datapath, products: Products, root: Value) -> Value:
    batch, *rest = fixed(products.x.root.dims)
    image = rest[:-1] if products.axis == -1 else rest[1:]
    lengths = [slide.outputs(length) for slide, length in zip(products.window, image, strict=True)]
    root = path.call.reshaped(root, (batch, *lengths, len(products.rows)))
    return root if products.axis == -1 else path.call.move(Transpose((0, len(rest), *range(1, len(rest)))), root)[0]
