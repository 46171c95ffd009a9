"""The window, and the shift that brings a frame up to full scale."""

import numpy as np

from prover.plugins.description import operator
from prover.plugins.op import Op
from prover.plugins.value import Value
from prover.runtimes.micro.signal.unchecked import has_axes, shift_count, written

_LOUDEST = 32767


@operator("SignalWindow")
def window(op: Op, x: Value, weights: Value, *, shift: int) -> Value:
    op.insist(x.shape, "its input must have an axis")
    has_axes(op, len(x.shape))
    op.insist(x.size % weights.size == 0, f"its {x.size} samples must be whole windows of {weights.size}")
    count = shift_count(op, "shift", shift, 32)
    return written(op, op.saturate(x.reshape(-1, weights.size) * weights >> count, "int16"))


@operator("SignalFftAutoScale")
def auto_scale(op: Op, x: Value) -> tuple[Value, Value]:
    (length,) = op.outputs[0].shape or ()
    op.insist(length <= x.size, f"its input must have the {length} samples of its output")
    x = x[:length]
    sizes = abs(x)
    held = op.register("peak", sizes, "int16", "a sample's size must fit the int16 that holds the peak")

    # -32768 makes the running peak negative, which erases all before it. Negative samples that rise from there are
    # each taken for a new peak as they are, so counting starts again only with the first that does not.
    places = np.arange(1, length + 1)
    erased = op.max((held < 0) * places)
    rises = (x < 0) * (x > op.concatenate([[0], x])[:-1])
    counted = op.max((places > erased) * (1 - rises) * places[::-1])
    peak = op.max(op.select(erased, sizes * (places[::-1] <= counted), sizes))

    shift = op.select(peak, op.maximum(15 - op.bit_length(op.maximum(peak, 1)), 0), 0)
    scaled = x << shift
    # Under the true peak, a sample has at most 15 - shift bits. So this clamp cuts nothing, but ranges can see it.
    in_scale = op.minimum(op.maximum(scaled, -op.maximum(peak, _LOUDEST)), _LOUDEST)
    return op.select(erased, op.wrap(scaled, "int16"), in_scale), shift
