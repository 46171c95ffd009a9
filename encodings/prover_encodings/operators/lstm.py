"""TFLite's integer LSTM. Its gates are int16: Q3.12 before their curves, and Q0.15 after them."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from ..algebra import Interval, contains, signed
from ..errors import expect
from ..loops import carried, finals
from ..shapes import describe, fixed, size
from ..sites import Mac, Recorder, Role, type_limit
from ..stage import Stage, clamp, constant, dot, gather, less, maximum, minimum, reshape, select, take, transpose
from ..window import Taps
from . import fixed_point, short_curves
from .accumulation import Accumulator, axes_sum, multiply_accumulate
from .base import Operator, Parameters
from .narrowing import Narrowing
from .requantisers import Double, Reduced, divide_away
from .sigmoid import Sigmoid16

GATES = ("input", "forget", "cell", "output")
_INT16 = signed(16)


class Gate(Parameters, frozen=True):
    """How each of a gate's sums is scaled to Q3.12 or, with a `norm`, to what that reads.

    A variance below 1 counts as `least_variance`. A norm `in_vectors` adds its squares four at a time in an int32.
    All its roundings send ties upwards where its last one does.
    """

    input: Double | Reduced
    recurrent: Double | Reduced
    peephole: Double | None = None
    norm: Double | None = None
    least_variance: int = 1
    in_vectors: bool = False


class _Lstm(Operator, frozen=True, kw_only=True):
    """The input is (batch, time, features), or has time first; or it is one step. Its operands follow:
    for each gate the input's weights,
    the bias and the recurrent weights; and last the hidden state and the cell. The outputs are the hidden
    state after each step, and the two states after the last.

    The cell's scale is `2^cell_exponent`. `hidden` scales the output gate's product.
    """

    arity = (12, 24)

    gates: tuple[Gate | None, Gate, Gate, Gate]
    hidden: Double
    cell_exponent: int
    input_zero: int = 0
    hidden_zero: int = 0
    cell_clip: int | None = None
    time_major: bool = False

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        x, *weights, h, c = inputs
        if len(x.shape) == 2:
            sequence = reshape(x, (1, *x.shape) if self.time_major else (x.shape[0], 1, -1))
            y, *states = self.lower(at, sequence, *inputs[1:])
            return reshape(y, (x.shape[0], -1)), *states
        expect(len(x.shape) == 3, f"its input has shape {describe(x.shape)}, not three axes")
        expect(all(w.data is not None for w in weights), "its weights and biases must be constants")
        expect(at.inputs[-1].dtype == "int16" and 0 <= (self.cell_clip or 0) <= _INT16[1], "its cell must be int16")
        hidden_limit = type_limit(at.inputs[-2].dtype)
        x = transpose(x, (1, 0, 2)) if self.time_major else x
        batch, steps, _ = fixed(x.shape)
        old_h, old_c = (reshape(state, (batch, -1)) for state in (h, c))

        def step(x: Stage, h: Stage, c: Stage) -> tuple[Stage, Stage]:
            operands = iter(weights)
            new_h, new_c = self._step(at, x, h, c, operands)
            expect(next(operands, None) is None, "it has more operands than its gates use")
            expect((new_h.shape, new_c.shape) == (h.shape, c.shape), "its states do not suit its weights")
            return clamp(new_h, *hidden_limit), new_c

        if steps == 1:
            new_h, new_c = step(reshape(x, (batch, -1)), old_h, old_c)
            y = reshape(new_h, (batch, 1, -1))
        else:
            y, new_h, new_c = _through_time(step, x, old_h, old_c, type_limit(at.inputs[0].dtype), hidden_limit)
        at.axis = None
        return transpose(y, (1, 0, 2)) if self.time_major else y, reshape(new_h, h.shape), reshape(new_c, c.shape)

    def _step(self, at: Recorder, x: Stage, h: Stage, c: Stage, operands: Iterator[Stage]) -> tuple[Stage, Stage]:
        raise NotImplementedError

    def _new_cell(self, at: Recorder, kept: Stage, added: Stage) -> Stage:
        c = clamp(at.register("cell.sum", kept + added, 32), *_INT16)
        return c if self.cell_clip is None else clamp(c, -self.cell_clip, self.cell_clip)


def _through_time(
    step: Callable[[Stage, Stage, Stage], tuple[Stage, Stage]], x: Stage, h: Stage, c: Stage, *limits: Interval
) -> Sequence[Stage]:
    """A loop, whose one step stands for all. `limits` are those of the input and of the hidden state."""
    steps, (input_limit, hidden_limit) = fixed(x.shape)[1], limits
    rows = carried(reshape(h, (h.shape[0], 1, -1)) + np.zeros((steps, 1), np.int8), hidden_limit)
    time, series = carried(constant(0), (0, steps)), carried(transpose(x, (0, 2, 1)), input_limit)
    h, c = carried(h, hidden_limit), carried(c, _INT16)
    new_h, new_c = step(take(series, reshape(time, (1, 1))), h, c)
    new_rows = select(abs(time - np.arange(steps)[:, None]), rows, reshape(new_h, (h.shape[0], 1, -1)))
    nexts = new_rows, new_h, new_c, minimum(time + 1, steps), series
    return finals(steps - time, (rows, h, c, time, series), nexts)[:3]


def _take(operands: Iterator[Stage], count: int) -> list[Stage]:
    taken = [operand for _, operand in zip(range(count), operands, strict=False)]
    expect(len(taken) == count, "it has fewer operands than its gates use")
    return taken


def _check_matrix(weights: Stage) -> None:
    expect(len(weights.shape) == 2, f"weights of shape {describe(weights.shape)} are no matrix")


def _product(at: Recorder, prefix: str, a: Stage, b: Stage) -> Stage:
    expect(a.shape[-1:] == b.shape[-1:], "its gates do not suit its cell")
    return at.register(f"{prefix}.p", a * b, 32)


class MicroLstm(_Lstm, frozen=True, kw_only=True):
    """TFLite Micro's. Sums have 64 bits if the input has 16. `added` scales the input gate's product."""

    name = "micro_lstm"
    opcode = 0xDB

    added: Double

    def _step(self, at: Recorder, x: Stage, h: Stage, c: Stage, operands: Iterator[Stage]) -> tuple[Stage, Stage]:
        i, f, g, o = (self._gate(at, name, x, h, operands) for name in GATES)
        kept = Double((1 << 30,), (-14,), clamp=_INT16).lower(at, _product(at, "kept", f, c), -1, "kept.rq")
        c = self._new_cell(at, kept, self.added.lower(at, _product(at, "added", i, g), -1, "added.rq"))
        left = self.cell_exponent + 12
        expect(-31 <= left <= 29, "the cell's exponent must lie between -43 and 17")
        squashed = _curve(at, "hidden", Sigmoid16(3 << max(left, 0), max(-left, 0), tanh=True), c)
        return self.hidden.lower(at, _product(at, "hidden", o, squashed), -1, "hidden.rq"), c

    def _gate(self, at: Recorder, name: str, x: Stage, h: Stage, operands: Iterator[Stage]) -> Stage:
        gate, prefix = self.gates[GATES.index(name)], f"{name}_gate"
        expect(gate and not gate.peephole and not gate.norm, "it needs four plain gates")
        assert gate
        weights, bias, recurrent = _take(operands, 3)
        u = clamp(self._scaled_sum(at, f"{prefix}.x", x, self.input_zero, weights, bias, gate.input), *_INT16)
        v = self._scaled_sum(at, f"{prefix}.h", h, self.hidden_zero, recurrent, constant([0]), gate.recurrent)
        a = clamp(at.register(f"{prefix}.sum", u + self._addend(v), 32), *_INT16)
        return _curve(at, prefix, Sigmoid16(3, 0, tanh=name == "cell"), a)

    def _scaled_sum(
        self, at: Recorder, prefix: str, x: Stage, zero: int, weights: Stage, bias: Stage, scaling: Double | Reduced
    ) -> Stage:
        _check_matrix(weights)
        mac = Mac(prefix, Taps(), x - zero, weights, x, weights, constant(zero), reshape(bias, (-1,)))
        accumulator = self._wide_accumulator() if at.inputs[0].dtype == "int16" else Accumulator(32, 32)
        return scaling.scale(at, multiply_accumulate(at, mac, accumulator), -1, f"{prefix}.rq")

    def _wide_accumulator(self) -> Accumulator:
        return Accumulator(64, 32)

    def _addend(self, recurrent: Stage) -> Stage:
        return clamp(recurrent, *_INT16)


class CmsisLstm(MicroLstm, frozen=True, kw_only=True):
    """CMSIS-NN's. Every call starts from a hidden state and a cell of real 0, and leaves the two states as they were.

    A gate's recurrent part is added without a clamp of its own.
    """

    name = "cmsis_lstm"

    def lower(self, at: Recorder, *inputs: Stage) -> Sequence[Stage]:
        *operands, h, c = inputs
        starts = constant(np.full(fixed(h.shape), self.hidden_zero)), constant(np.zeros(fixed(c.shape), np.int16))
        expect(contains(type_limit(at.inputs[-2].dtype), (self.hidden_zero,) * 2), "its hidden state cannot hold 0")
        return MicroLstm.lower(self, at, *operands, *starts)[0], h, c

    def _wide_accumulator(self) -> Accumulator:
        return Accumulator(64, 32, narrowing=Narrowing(first=512, from_bias=True))

    def _addend(self, recurrent: Stage) -> Stage:
        return recurrent


def _curve(at: Recorder, prefix: str, curve: Sigmoid16, x: Stage) -> Stage:
    inner = Recorder(strict=at.strict, axis=at.axis)
    y = curve.lower(inner, x)
    for site in inner.sites:
        at.record(replace(site, name=f"{prefix}.{site.name}"))
    return at.register(f"{prefix}.y", y, 16)


class LiteRtLstm(_Lstm, frozen=True, kw_only=True):
    """LiteRT's. With no input gate, what is not kept is added. A gate's operands go on with its peephole's weights and
    its norm's, if it has them. A `projection` has weights and a bias, which come before the states."""

    name = "litert_lstm"
    opcode = 0xDC

    projection: Double | None = None

    def _step(self, at: Recorder, x: Stage, h: Stage, c: Stage, operands: Iterator[Stage]) -> tuple[Stage, Stage]:
        expect(-15 <= self.cell_exponent <= -9, "the cell's exponent must lie between -15 and -9")
        first, forget, cell, output = self.gates
        i = first and self._gate(at, "input", first, x, h, c, operands)
        f = self._gate(at, "forget", forget, x, h, c, operands)
        g = self._gate(at, "cell", cell, x, h, c, operands)
        kept = at.register("kept.q", divide_away(_product(at, "kept", f, c), constant(15)), 16)
        added = _product(at, "added", i or short_curves.ONE - f, g)
        c = self._new_cell(at, kept, at.register("added.q", divide_away(added, constant(30 + self.cell_exponent)), 16))
        o = self._gate(at, "output", output, x, h, c, operands)
        product = _product(at, "hidden", o, short_curves.tanh(c, 15 + self.cell_exponent))
        h = self.hidden.lower(at, product, -1, "hidden.rq")
        if self.projection:
            acc = _sum_from_start(at, "projection", h, self.hidden.zero_point, *_take(operands, 2))
            h = self.projection.lower(at, acc, -1, "projection.rq")
        return h, c

    def _gate(
        self, at: Recorder, name: str, gate: Gate, x: Stage, h: Stage, c: Stage, operands: Iterator[Stage]
    ) -> Stage:
        prefix, none = f"{name}_gate", constant([0])
        weights, bias, recurrent = _take(operands, 3)
        acc = _sum_from_start(at, f"{prefix}.x", x, self.input_zero, weights, none if gate.norm else bias)
        a = clamp(gate.input.scale(at, acc, -1, f"{prefix}.x.rq"), *_INT16)
        acc = _sum_from_start(at, f"{prefix}.h", h, self.hidden_zero, recurrent, none)
        a = clamp(at.register(f"{prefix}.sum", a + gate.recurrent.scale(at, acc, -1, f"{prefix}.h.rq"), 32), *_INT16)
        if gate.peephole:
            seen = _product(at, f"{prefix}.peephole", c, *_take(operands, 1))
            seen = gate.peephole.scale(at, seen, -1, f"{prefix}.peephole.rq")
            a = clamp(at.register(f"{prefix}.peephole.sum", a + seen, 32), *_INT16)
        if gate.norm:
            a = _normalised(at, f"{prefix}.norm", a, _take(operands, 1)[0], bias, gate)
            a = clamp(gate.norm.scale(at, a, -1, f"{prefix}.norm.rq"), *_INT16)
        return at.mark(f"{prefix}.y", short_curves.tanh(a, 3) if name == "cell" else short_curves.logistic(a))


def _sum_from_start(at: Recorder, prefix: str, x: Stage, zero: int, weights: Stage, bias: Stage) -> Stage:
    """The zero point's share is worked out once, and the sum of the stored values starts from that and the bias."""
    _check_matrix(weights)
    expect(size(bias.shape) in (1, weights.shape[0]), "a bias does not suit its weights")
    at.axis = -1
    share = at.register(f"{prefix}.zeros", dot(constant(np.full(fixed(weights.shape)[1], -zero)), weights, Taps()), 32)
    start = at.register(f"{prefix}.start", share + reshape(bias, (-1,)), 32)
    mac = Mac(prefix, Taps(), x, weights, x, weights, constant(0), start)
    return multiply_accumulate(at, mac, Accumulator(32, 32, bias_first=True))


def _towards_zero(x: Stage, divisor: int) -> Stage:
    return (x + less(x, 0) * (divisor - 1)) // divisor


def _most_normalised(count: int) -> int:
    """None of `n` values is further than `sqrt(n)` deviations from their mean, which the kernel holds in 1024ths.

    Its variance is at least 1. It falls short of the true one by less than 1, and by at most 1024 for each unit that
    the division of 2^20 by `n` leaves over. An eighth more covers the roundings.
    """
    return 1152 * (math.isqrt(count * (2 + 1024 * ((1 << 20) % count))) + 1)


def _normalised(at: Recorder, prefix: str, x: Stage, weights: Stage, bias: Stage, gate: Gate) -> Stage:
    """A layer normalisation, which keeps 10 more bits on the way."""
    count, wide = fixed(x.shape)[-1], Accumulator(64, 32)
    expect(weights.shape == bias.shape == (count,), "a norm's weights do not suit its gate")
    mean = at.register(f"{prefix}.mean", _towards_zero(axes_sum(at, prefix, x, (-1,), wide) << 10, count), 32)
    if gate.in_vectors and count >= 8:
        some = reshape(abs(gather(x, {-1: np.arange(count // 8 * 8)})), (-1, 4))
        fours = dot(some * some, constant(np.ones((1, 4), np.int8)), Taps())
        at.mark(f"{prefix}.fours", fours, limit=signed(32), rule="four squares at a time are added in an int32")
    away = 1 - gate.norm.upward.mask(x.shape) if gate.norm and gate.norm.upward else 1
    squares = axes_sum(at, f"{prefix}.squares", abs(x) * abs(x), (-1,), wide)
    spread = at.register(f"{prefix}.spread", squares * ((1 << 20) // count) - abs(mean) * abs(mean), 64, Role.PRODUCT)
    variance = at.register(f"{prefix}.variance", _towards_zero(spread, 1 << 20), 32)
    multiplier, shift = fixed_point.inverse_root(select(variance, maximum(variance, 1), gate.least_variance))
    at.axis = -1
    centred = at.register(f"{prefix}.centred", (x << 10) - mean, 32)
    p = at.register(f"{prefix}.p", centred * multiplier, 64, Role.PRODUCT)
    most = _most_normalised(count)  # the clamp changes no value; it tells the intervals what they cannot see
    normal = clamp(divide_away((p + (1 << 30)) >> 31, shift, away), -most, most)
    weighted = at.register(f"{prefix}.weighted", normal * weights, 32)
    return divide_away(at.register(f"{prefix}.biased", weighted + bias, 32), constant(10), away)
