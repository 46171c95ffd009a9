"""SOFTMAX, and the tables of its int16 kernel."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from prover.formats.reading.call import need
from prover.formats.tflite.call import QUANTISED, Call, Translation, translates
from prover.formats.tflite.scaling import away, double, split
from prover_encodings.operators.softmax import Softmax8, Softmax16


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


@translates(SOFTMAX="SoftmaxOptions")
def softmax(call: Call) -> Translation:
    x, y, beta = call[0], call.output, call.option("Beta")
    need(x.dtype in QUANTISED and y.dtype in (x.dtype, "int16"), f"it goes from {x.dtype} to {y.dtype}")
    need(0 < beta < math.inf, "its beta is not positive")
    if x.dtype != "int16":
        factor = min(beta * x.scale * (1 << 26), (1 << 31) - 1)
        need(factor > 1, "its input's scale is so small that the runtime aborts")
        return Translation(Softmax8(*split(factor)), [x])
    real = np.float32 if call.micro else np.float64
    exponentials = _table(real, lambda v: np.exp(np.float64(v)), 10, 32767)
    reciprocals = _table(real, lambda v: 1 / (1 + v), 1, -32768)
    return Translation(Softmax16(double(x.scale * beta / (10 / 65535)), exponentials, reciprocals), [x])
