"""From a spectrum to features. Unsigned arithmetic that passes its type is a claim, though C defines the wrap."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.plugins.description import operator
from prover.plugins.op import Op
from prover.plugins.value import Value
from prover.runtimes.micro.signal.unchecked import shift_count, written

_MOST_WEIGHTS = 1 << 24
_STEPS = 1 << 10  # of the gain in one octave
_LOG_SEGMENTS = np.rint(65536 * np.log2(1 + np.arange(129) / 128)).astype(np.int64)
_LN_2 = 45426


def _constant(op: Op, table: Value) -> NDArray[Any]:
    op.need(table.data is not None, "one of its tables is no constant")
    return np.asarray(table.data)


def _leading_bits(op: Op, x: Value, count: int) -> tuple[Value, Value]:
    """The place of the leading one, and so many bits after it."""
    place = op.bit_length(op.maximum(x, 1)) - 1
    return place, (x << count >> place) & ((1 << count) - 1)


@operator("SignalEnergy")
def energy(op: Op, x: Value, *, end_index: int, start_index: int) -> Value:
    if end_index <= start_index:
        return op.unwritten(op.outputs[0].shape or (), "uint32")
    op.insist(start_index >= 0 and 2 * end_index <= x.size, f"its bins must lie among the {x.size // 2} of its input")
    parts = x[2 * start_index : 2 * end_index]
    squares = parts * parts
    total = op.register("sum", squares[::2] + squares[1::2], "int32", "a bin's two squares must add up within int32")
    stored = op.wrap(total, "uint32")
    return written(op, op.concatenate([op.unwritten(start_index, "uint32"), stored]) if start_index else stored)


@operator("SignalFilterBank")
def bank(op: Op, x: Value, *tables: Value, num_channels: int) -> Value:
    """Each band adds to its own channel with its weights, and to the next with its unweights. The first is dropped."""
    weights, unweights, *lists = (_constant(op, table) for table in tables)
    (channels,), bands = op.outputs[0].shape or (), num_channels + 1
    op.insist(channels <= num_channels, f"its output must have at most its {num_channels} channels")
    op.insist(min(map(len, lists)) >= bands, f"its tables must describe {bands} bands")
    op.need(bands * x.size <= _MOST_WEIGHTS, "it is too large")
    matrix = np.zeros((bands + 1, x.size), np.int64)
    for band, (start, offset, width) in enumerate(zip(*(each[:bands] for each in lists), strict=True)):
        if width > 0:
            op.insist(0 <= start <= x.size - width, f"band {band} must lie among the {x.size} bins of its input")
            op.insist(0 <= offset <= min(len(weights), len(unweights)) - width, f"band {band} must have its weights")
            matrix[band, start : start + width] += weights[offset : offset + width]
            matrix[band + 1, start : start + width] += unweights[offset : offset + width]
    return op.register("sum", op.dot(x, matrix[1 : channels + 1]), "uint64", "a channel's sum must fit uint64")


@operator("SignalFilterBankSquareRoot")
def square_root(op: Op, x: Value, shift: Value) -> Value:
    nearest = (op.sqrt(x * 4) + 1) >> 1
    root = op.minimum(nearest, op.select(x < 1 << 32, (1 << 16) - 1, (1 << 32) - 1))
    return written(op, root >> shift_count(op, "shift", shift, 32))


@operator("SignalFilterBankSpectralSubtraction")
def spectral_subtraction(
    op: Op, x: Value, *, alternate_one_minus_smoothing: int, alternate_smoothing: int, clamping: int,
    min_signal_remaining: int, num_channels: int, one_minus_smoothing: int, smoothing: int, smoothing_bits: int,
    spectral_subtraction_bits: int,
) -> tuple[Value, Value]:  # fmt: skip
    (shown,) = op.outputs[1].shape or ()
    op.insist(shown <= num_channels <= x.size, f"its input and its estimate must suit its {num_channels} channels")
    x = x[:num_channels]
    up = shift_count(op, "smoothing_bits", smoothing_bits, 32)
    down = shift_count(op, "subtraction_bits", spectral_subtraction_bits, 64)
    new = op.wrap(np.resize([smoothing, alternate_smoothing], num_channels), "uint32")
    old = op.wrap(np.resize([one_minus_smoothing, alternate_one_minus_smoothing], num_channels), "uint32")

    noise = op.state("noise", num_channels, "uint32")
    signal = op.register("signal", x << up, "uint32", "the signal, shifted up by smoothing_bits, must fit uint32")
    blend = op.register("blend", signal * new + noise * old, "uint64", "the smoothed sum must fit uint64")
    if clamping:
        estimate = op.register("estimate", blend >> down, "uint32", "the noise estimate must fit uint32")
        estimate = op.assign(noise, op.minimum(estimate, signal))
    else:
        estimate = op.assign(noise, blend >> down)
    least = x * op.wrap(min_signal_remaining, "uint32") >> down
    floor = op.register("floor", least, "uint32", "the least signal that remains must fit uint32")
    return written(op, op.maximum(op.maximum(signal - estimate, 0) >> up, floor)), estimate[:shown]


@operator("SignalPCAN")
def pcan(op: Op, x: Value, noise: Value, table: Value, *, snr_shift: int) -> Value:
    op.insist(op.outputs[0].shape == x.shape and noise.size >= x.size, f"its tensors must have {x.size} channels")
    noise, entries = noise[: x.size], _constant(op, table)
    octave, step = _leading_bits(op, noise, 10)
    is_loud = noise > 2
    last = op.select(is_loud, 4 * octave, op.minimum(noise, 2))
    op.require("entry", last, 0, len(entries) - 1, "the gain's table must reach the noise's octave")

    found = op.value(_gains(entries))[op.select(is_loud, octave * _STEPS + step, op.minimum(noise, 2))]
    gain = op.claim("gain", found, 0, 32767, "the gain must fit int16 and not be negative, since it is read as uint32")
    scaled = x * op.wrap(op.wrap(gain, "int16"), "uint32") >> shift_count(op, "shift", snr_shift, 64)
    snr = op.register("snr", scaled, "uint32", "the signal times its gain, shifted down, must fit uint32")
    low = op.minimum(snr, 8191)
    return op.select(snr < 8192, low * low >> 20, op.maximum(snr >> 6, 128) - 64)


def _gains(entries: NDArray[Any]) -> NDArray[Any]:
    """For each octave and each step in it: a parabola, whose terms cannot pass int32. The first three are for 0 to 2.

    A low octave has fewer steps than that. Its others repeat those, so that each gain here is one that some noise has.
    """
    entries = np.pad(entries, (0, max(125 - len(entries), 0)))
    octaves = np.arange(1, 32)[:, None]
    spacing = _STEPS >> np.minimum(octaves, 10)
    steps = np.arange(_STEPS) // spacing * spacing
    steps[0] = _STEPS // 2  # 2 has an entry of its own, which leaves 3
    c0, c1, c2 = (entries[4 * octaves - 2 + power] for power in range(3))
    gains = c0 + ((((c2 * steps >> 5) + 32 * c1) * steps + (1 << 14)) >> 15)
    return np.concatenate([entries[np.minimum(np.arange(_STEPS), 2)], gains.ravel()])


@operator("SignalFilterBankLog")
def log(op: Op, x: Value, *, input_correction_bits: int, output_scale: int) -> Value:
    """Its interpolation within a segment divides by 2^16 where 2^9 would be right, and so nearly drops the slope."""
    correction = shift_count(op, "correction", input_correction_bits, 32)
    value = op.register("corrected", x << correction, "uint32", "the input, shifted up, must fit uint32")
    place, fraction = _leading_bits(op, value, 16)
    segment, rest = fraction >> 9, fraction & 511
    start, bend = op.value(_LOG_SEGMENTS)[segment], op.value(np.diff(_LOG_SEGMENTS) - 512)[segment]
    log2 = (place << 16) + start + ((bend + (1 << 16)) * rest >> 16)
    ln = (_LN_2 * log2 + (1 << 15)) >> 16
    rule = "the logarithm times output_scale must fit uint32"
    scaled = op.register("scaled", ln * op.wrap(output_scale, "uint32") + (1 << 15), "uint32", rule)
    return written(op, op.minimum(scaled >> 16, 32767))
