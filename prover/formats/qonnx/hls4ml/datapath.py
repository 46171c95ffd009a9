"""Fixed-point values, and the casts by which one layer holds them in its types.

If the configuration is provisional, each type is replaced here by one that its value cannot pass, and is noted as a
register. A proof may then narrow that further, which changes no value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from prover.formats.hls4ml.config import Config
from prover.formats.hls4ml.narrowing import Place
from prover.formats.hls4ml.precision import Precision
from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import Call
from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.algebra import Interval, contains
from prover_encodings.operators.fixed_types import FixedCast, FixedFunction
from prover_encodings.operators.fpga import Declaration, Typed

from ..signals import MOST, Signal, combined, constant, emit
from .layers import Design, HlsLayer

Site = tuple[int, str]

_NO_TYPE = Precision(1)
_FLOAT32_BITS = 24
_MOST_SIZED_BITS = 28  # so that the product of two sized values, and a bias, fit an int64


@dataclass(frozen=True, eq=False)
class Fixed:
    """Integers times `2**exponent`. Once a variable holds them, it has a `kind`, whose steps may be finer.

    Inference sees the `declared` type, which a later pass may have replaced.
    """

    signal: Signal
    exponent: int
    kind: Precision = _NO_TYPE
    declared: Precision | None = None

    @property
    def root(self) -> Value:
        return self.signal.root

    @property
    def limit(self) -> Interval:
        return self.signal.limit

    @property
    def levels(self) -> Array:
        """Of constants."""
        assert self.root.data is not None
        return self.root.data.astype(np.int64)

    @property
    def seen(self) -> Precision:
        return self.declared or self.kind

    def on(self, root: Value) -> "Fixed":
        """The same values, moved."""
        return replace(self, signal=replace(self.signal, root=root))


@dataclass(frozen=True)
class Register:
    """A type to write. With a `site`, by node and name, it need only hold the range that is proved there."""

    place: Place
    precision: Precision
    site: Site | None = None
    may_shrink: bool = True

    def sized(self, proved: Interval | None) -> Precision:
        kind = self.precision
        if proved and self.may_shrink:
            return Precision.narrowest(proved, kind.exponent, kind.rounding)
        return kind.widened(proved, kind.exponent) if proved else kind


@dataclass(frozen=True)
class Datapath:
    design: Design
    layer: HlsLayer
    call: Call
    registers: list[Register] = field(default_factory=list)

    @property
    def config(self) -> Config:
        return self.design.config

    def describe(self, variable: str, kind: Precision) -> str:
        return f"{self.layer.name}'s {variable}_t, {kind}"

    def note(self, variable: str, kind: Precision, site: Site | None = None, is_attribute: bool = False) -> Precision:
        self.registers.append(Register(self.layer.place(variable, is_attribute), kind, site))
        return kind

    def claim(self, site: str, values: Value, limit: Interval, rule: str) -> None:
        node = self.call.node
        self.call.scope.node(Typed((Declaration(site, limit, rule),)), [values], [], node.name, node.proto.op_type)

    def warn_of_rounding(self, variable: str, kind: Precision) -> None:
        text = f"{self.describe(variable, kind)}, rounds. That is no overflow, but QONNX's results may differ"
        self.call.draft.warn(text, topic="hls4ml rounds")

    def finer(self, x: Fixed, exponent: int) -> Fixed:
        """In steps that are at least that fine."""
        if x.exponent <= exponent:
            return x
        unknown_unless(x.exponent - exponent < MOST.bit_length(), "its integers have over 61 bits")
        return replace(
            x, signal=combined(self.call, [(x.signal, np.array(1 << x.exponent - exponent))]), exponent=exponent
        )

    def aligned(self, values: Sequence[Fixed]) -> list[Fixed]:
        return [self.finer(x, min(other.exponent for other in values)) for x in values]

    def apply(self, function: Literal["maximum", "minimum", "product"], a: Fixed, b: Fixed) -> Fixed:
        if function == "product":
            corners, exponent = [m * n for m in a.limit for n in b.limit], a.exponent + b.exponent
            limit = min(corners), max(corners)
            unknown_unless(max(map(abs, limit)) <= MOST, "its integers have over 61 bits")
        else:
            a, b = self.aligned([a, b])
            pick, exponent = max if function == "maximum" else min, a.exponent
            limit = pick(a.limit[0], b.limit[0]), pick(a.limit[1], b.limit[1])
        return Fixed(Signal(emit(self.call, FixedFunction(function), a.root, b.root), limit), exponent)

    def quotient(self, x: Fixed, divisors: Array) -> Fixed:
        """Cut towards 0."""
        extremes = int(divisors.min()), int(divisors.max())
        ends = [abs(end) // divisor * (1 if end > 0 else -1) for end in x.limit for divisor in extremes]
        root = emit(self.call, FixedFunction("quotient"), x.root, constant(divisors))
        return Fixed(Signal(root, (min(ends), max(ends))), x.exponent)

    def cast(self, x: Fixed, kind: Precision, variable: str = "") -> Fixed:
        """`x` as a type holds it. If that is a `variable`'s, then `x` is claimed to fit."""
        is_coarser = x.exponent > kind.exponent
        if is_coarser and not contains(kind.holds(x.exponent), x.limit) and not _wraps_in_steps(kind, x.exponent):
            x = self.finer(x, kind.exponent)
        exponent = max(x.exponent, kind.exponent)
        limit, reach = kind.holds(exponent), _rounded_limit(x, replace(kind, exponent=exponent))
        fits, dropped = contains(limit, reach), exponent - x.exponent
        if fits and not (dropped or variable):
            return Fixed(x.signal, exponent, kind)
        if dropped and variable:
            self.warn_of_rounding(variable, kind)
        rule = f"the {variable}, in steps of 2^{exponent}, must fit {self.describe(variable, kind)}"
        overflow = kind.overflow if not fits else None if variable else "SAT"
        limit = limit if variable or not fits else reach
        operator = FixedCast(limit, dropped, kind.rounding, overflow, variable, rule * bool(variable))
        return Fixed(Signal(emit(self.call, operator, x.root), _kept_limit(reach, limit, kind)), exponent, kind)

    def result(self, x: Fixed, inferred: Precision | None = None) -> Fixed:
        """The layer's result. A quantiser's type is meant to saturate, so nothing is claimed of that."""
        layer = self.layer
        if layer.quantiser:
            return self.cast(x, layer.quantiser)
        kind = layer.result or inferred or self.config.default
        return self.cast(x, self._sized_result(x, kind) if self.config.provisional else kind, "result")

    def _sized_result(self, x: Fixed, kind: Precision) -> Precision:
        layer, settings = self.layer, self.layer.typed_by or self.layer.settings
        needed = self._needed_by_readers(layer, x, kind)
        widened = (needed or kind).widened(x.limit, x.exponent)
        # To give these a type would undo a fusion, or change another layer's.
        stays_auto = layer.fused or layer.typed_by or (layer.has_siblings and layer.inherits("result"))
        if layer.result is None and stays_auto and widened == kind:
            return kind
        if needed:
            return self.note("result", widened)
        exponent = max(x.exponent, x.exponent + max(map(abs, x.limit)).bit_length() - _MOST_SIZED_BITS)
        steps = kind if settings.singles_out("result") and kind.exponent > exponent else Precision(1, exponent)
        sized = Precision.narrowest(_rounded_limit(x, steps), steps.exponent, steps.rounding)
        return self.note("result", sized, (len(self.call.draft.nodes), "result"))

    def _needed_by_readers(self, layer: HlsLayer, x: Fixed, kind: Precision) -> Precision | None:
        """A softmax and a threshold use their input's type for more than their input, so it may only grow."""
        needed = None
        for reader in self.design.readers(layer):
            if reader.kind == "Reshape":
                needed = self._needed_by_readers(reader, x, needed or kind) or needed
            elif reader.kind == "Softmax":
                span = (x.limit[1] - x.limit[0]) * (reader.settings.option("implementation", "stable") == "stable")
                needed = (needed or kind).widened((-span * kind.signed, span), x.exponent)
            elif reader.function == "threshold":
                levels = [Precision(1, kind.exponent).level(value) for value in thresholds(reader).ravel().tolist()]
                needed = (needed or kind).widened((min(levels), max(levels)), kind.exponent)
        return needed

    def constant(self, variable: str, finest: int | None = None) -> Fixed:
        """One of the layer's constants. If it is sized, it gets steps as fine as `finest`, or else as a float32's."""
        stored, settings = self.layer.constants[variable], self.layer.settings
        unknown_unless(np.isfinite(stored.data).all(), f"its {variable} is not finite")
        if kind := stored.quantiser:
            return in_steps(stored.quantised * 2.0**-kind.exponent, kind)
        kind = stored.precision or settings.precision(variable) or self.config.default
        if not stored.data.any():
            return replace(in_steps(stored.data, kind), exponent=0)
        if self.config.provisional and not stored.precision:
            if _vanishes(variable, stored.data, kind):
                kind = Precision(1, _faithful_exponent(stored.data))
            elif not settings.singles_out(variable):
                exponent = _faithful_exponent(stored.data) if finest is None else min(finest, kind.exponent)
                kind = Precision(1, exponent)
            kind = self.note(variable, _narrowest(stored.data, kind))
        return self.held(variable, stored.data, _printed_levels(stored.data, kind), kind)

    def held(self, variable: str, data: Array, levels: Array, kind: Precision) -> Fixed:
        """Constants, which round to `levels` of their type, and are claimed to fit it."""
        unknown_unless(np.abs(levels).max() <= MOST, "a constant has over 61 bits")
        levels = np.asarray(levels, np.int64)
        rule = f"the {variable}, in steps of 2^{kind.exponent}, must fit {self.describe(variable, kind)}"
        self.claim(variable, constant(levels), kind.limit, rule)
        if _vanishes(variable, data, kind):
            rule = f"the greatest {variable} must be a step or more of {self.describe(variable, kind)}"
            self.claim(f"{variable}.steps", constant(0), (1, MOST), rule)
        if (np.ldexp(levels, kind.exponent) != data).any():
            self.warn_of_rounding(variable, kind)
        return in_steps(np.reshape([*map(kind.fit, levels.ravel().tolist())], levels.shape), kind, coarsest=True)


def in_steps(levels: Array, kind: Precision, coarsest: bool = False) -> Fixed:
    """Constants of a type. If `coarsest`, without the low bits that none of them uses."""
    unknown_unless(np.abs(levels).max() <= MOST, "a constant has over 61 bits")
    whole = np.asarray(levels).astype(np.int64)
    used = int(np.bitwise_or.reduce(whole, None))
    spare = (used & -used).bit_length() - 1 if coarsest and used else 0
    whole = np.asarray(whole >> spare)
    return Fixed(Signal(constant(whole), (int(whole.min()), int(whole.max()))), kind.exponent + spare, kind)


def thresholds(layer: HlsLayer) -> Array:
    """Where an affine layer's result is 0."""
    scale, bias = (layer.constants[name].quantised for name in ("scale", "bias"))
    unknown_unless(
        scale.all() and np.isfinite(scale).all() and np.isfinite(bias).all(), "hls4ml divides by a scale of 0"
    )
    return np.asarray(-bias / scale, np.float64)


def _rounded_limit(x: Fixed, steps: Precision) -> Interval:
    return steps.cast(x.limit[0], x.exponent), steps.cast(x.limit[1], x.exponent)


def _kept_limit(reach: Interval, limit: Interval, kind: Precision) -> Interval:
    """Of what a type keeps of the values in `reach`."""
    if not contains(limit, reach) and kind.overflow in ("WRAP", "SAT_ZERO"):
        unknown_unless(max(map(abs, limit)) <= MOST, "its integers have over 61 bits")
        return limit
    lo, hi = (min(max(end, limit[0]), limit[1]) for end in reach)
    return lo, hi


def _wraps_in_steps(kind: Precision, exponent: int) -> bool:
    """Whether multiples of a coarser step than the type's stay so when they overflow."""
    return kind.overflow == "WRAP" and exponent < kind.whole_bits


def _vanishes(variable: str, data: Array, kind: Precision) -> bool:
    """Whether these are factors of which not even the greatest is a whole step."""
    return variable in ("param", "scale", "weight") and math.frexp(np.abs(data).max())[1] <= kind.exponent


def _printed_levels(data: Array, kind: Precision) -> Array:
    """hls4ml prints a constant with a decimal for each fractional bit, and the compiler casts that."""
    values, places = np.unique(data, return_inverse=True)
    levels = [kind.level(float(f"{value:.{max(-kind.exponent, 0)}f}")) for value in values.tolist()]
    unknown_unless(max(map(abs, levels)) <= MOST, "a constant has over 61 bits")
    return np.array(levels, np.int64)[places].reshape(data.shape)


def _narrowest(data: Array, kind: Precision) -> Precision:
    """For constants that are to round as in `kind`. Only those that it holds exactly may have coarser steps."""
    levels = _printed_levels(data, kind)
    held = in_steps(levels, kind, coarsest=bool((np.ldexp(levels, kind.exponent) == data).all()))
    return Precision.narrowest(held.limit, held.exponent, kind.rounding)


def _faithful_exponent(data: Array) -> int:
    """Steps in which each constant keeps a float32's bits, as far as their spread allows."""
    sizes = np.abs(data[data != 0])
    least, most = (math.frexp(size)[1] for size in (sizes.min(), sizes.max()))
    return max(least - _FLOAT32_BITS, most - _MOST_SIZED_BITS)
