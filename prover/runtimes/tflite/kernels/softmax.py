"""SOFTMAX, and the tables of its int16 kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from prover.formats.reading.call import unknown_unless
from prover.runtimes.faults import STOPS, refuted_unless
from prover.runtimes.multipliers import away, split
from prover.runtimes.tflite.call import QUANTISED, Call, Kernel, Translation
from prover.runtimes.tflite.kernels.curves import assume_interpolated
from prover.runtimes.tflite.kernels.meaning import written_in
from prover.runtimes.tflite.kernels.preparation import check_output
from prover.runtimes.tflite.kernels.scaling import below_one, double
from prover_encodings.operators.softmax import UNSAFE_CLASSES, LogSoftmax8, Softmax8, Softmax16

NEARLY = 0.001
"""How far the kernels let an output's scale be from the one that they write."""


def _table(real: type[np.floating[Any]], function: Callable[[Any], Any], width: float, zero: int) -> tuple[int, ...]:
    """513 samples in Q0.15, worked out in the type `real`. Each moves by half of what the line to the
    next one misses at its middle."""
    scale, unit = real(width / 65535), real(2 / 65535)
    first, last = scale * (-32768 - zero), scale * (32767 - zero)
    step, gain = (last - first) / 512, 65536 / (unit * 32767 - unit * -32768)
    places = first + np.arange(513, dtype=real) * step

    def sample(x: Any) -> Any:
        return real(function(x)) * gain

    ends, middles = sample(places), sample(places[:-1] + step / 2)
    missed = away((ends[1:] + away(ends[:-1])) / 2) - away(middles)
    entries = [*(away(ends[:-1]) - away(missed / 2)), away(sample(last))]
    return tuple(min(int(entry), 32767) for entry in entries)


def softmax(call: Call, real: type[np.floating[Any]]) -> Translation:
    """The tables for int16 are worked out in the type `real`."""
    x, y, beta = call[0], call.output, call.option("Beta")
    unknown_unless(x.dtype in QUANTISED and y.dtype in (x.dtype, "int16"), f"it goes from {x.dtype} to {y.dtype}")
    if x.dtype != "int16":
        factor = min(beta * x.scale * (1 << 26), (1 << 31) - 1)
        refuted_unless("multiplier", factor > 1, "beta times its input's scale must be above 2^-26", STOPS)
        unit = 1 / (y.limit[1] - y.limit[0] + 1), y.limit[0]
        return Translation(Softmax8(*split(factor)), [x]).checking(*written_in(unit, y))
    check_output(call, 1 << 15, 0, NEARLY)
    unknown_unless(beta >= 0, "its beta is negative")
    assume_interpolated(call)
    exponentials = _table(real, lambda v: np.exp(np.float64(v)), 10, 32767)
    reciprocals = _table(real, lambda v: 1 / (1 + v), 1, -32768)
    return Translation(Softmax16(double(x.scale * beta / (10 / 65535)), exponentials, reciprocals), [x])


def with_unchecked_shift(call: Call, found: Translation) -> Translation:
    """For an 8-bit kernel that does not abort at a last shift past 31."""
    return found.changed(unchecked=True) if max(call[0].shape[-1:], default=1) >= UNSAFE_CLASSES else found


def log_softmax(call: Call) -> Translation:
    x, y = call[0], call.output
    call.typed(x, among=("int8", "uint8"))
    check_output(call, 16, y.limit[1])
    factor = min(x.scale * (1 << 26), (1 << 31) - 1)
    refuted_unless("multiplier", factor > 1, "its input's scale must be above 2^-26", STOPS)
    multiplier, exponent = split(factor)
    below_one((1 << 31 - exponent) / multiplier)
    unknown_unless(x.scale < 16, "its input's scale is so large that the kernel's cut-off decides the result")
    return Translation(LogSoftmax8(multiplier, exponent), [x])


KERNELS: dict[str, Kernel] = {
    "LOG_SOFTMAX": log_softmax,
}
