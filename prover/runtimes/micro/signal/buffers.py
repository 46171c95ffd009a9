"""The operators that keep samples from one call to the next."""

import numpy as np

from prover.plugins.description import operator
from prover.plugins.op import Op
from prover.plugins.value import Value
from prover.runtimes.micro.signal.unchecked import has_axes, written

_LONGEST = 1 << 20


def _rows(op: Op, x: Value) -> Value:
    op.insist(x.shape, "its input must have an axis")
    return x.reshape(-1, x.shape[-1])


def _after_earlier(op: Op, rows: Value, count: int) -> Value:
    """Each row, behind the samples that came before it. At first those are zeros."""
    op.need(count <= _LONGEST, f"it keeps more than {_LONGEST} samples")
    if not count:
        return rows
    earlier = op.state("samples", (rows.shape[0], count), "int16")
    joined = op.concatenate([earlier, rows])
    op.assign(earlier, joined[:, -count:])
    return joined


@operator("SignalDelay")
def delay(op: Op, x: Value, *, delay_length: int) -> Value:
    op.insist(delay_length >= 0, "its delay must not be negative")
    return written(op, _after_earlier(op, _rows(op, x), delay_length)[:, : x.shape[-1]])


@operator("SignalFramer")
def framer(op: Op, x: Value, *, frame_size: int, frame_step: int, prefill: int) -> tuple[Value, Value]:
    rows = _rows(op, x)
    has_axes(op, len(x.shape) + 1)
    op.insist(0 < frame_step <= frame_size, "its step must lie between 1 and its frame's size")
    op.insist(x.shape[-1] % frame_step == 0, f"a row of its input must be whole steps of {frame_step}")
    count, waits = x.shape[-1] // frame_step, 0 if prefill else (frame_size - 1) // frame_step
    samples = _after_earlier(op, rows, frame_size - frame_step if prefill else waits * frame_step)
    op.insist(
        rows.shape[0] * count * frame_size <= np.prod(op.outputs[0].shape or ()), "its frames must fit its output"
    )
    frames = samples[:, np.arange(count)[:, None] * frame_step + np.arange(frame_size)]
    if not waits:
        return written(op, frames), op.value(1)

    seen = op.state("steps", (), "int32")
    op.assign(seen, op.minimum(seen + count, waits))
    is_full = seen + np.arange(count)[:, None] >= waits
    return written(op, op.select(is_full, frames, op.unwritten(frames.shape, "int16"))), is_full[0, 0]


@operator("SignalStacker")
def stacker(
    op: Op, x: Value, *, num_channels: int, stacker_left_context: int, stacker_right_context: int, stacker_step: int
) -> tuple[Value, Value]:
    left, size = stacker_left_context, stacker_left_context + 1 + stacker_right_context
    op.insist(0 < num_channels <= x.size, f"its input must have its {num_channels} channels")
    op.insist(0 <= left < size, "its contexts must not be negative")
    op.insist(0 < stacker_step <= size, f"its step must lie between 1 and its {size} frames")
    op.need(size * num_channels <= _LONGEST, f"it keeps more than {_LONGEST} samples")
    frame = x[None, :num_channels]
    if size == 1:
        return written(op, frame), op.value(1)

    started, held = op.state("started", (), "bool"), op.state("held", (), "uint32")
    earlier = op.state("frames", (size - 1, num_channels), "int16")
    frames = op.concatenate([op.select(started, earlier, frame), frame], 0)
    count = op.minimum(op.select(started, held + 1, left + 1), size)
    is_full = count >= size
    op.assign(started, 1)
    op.assign(held, op.select(is_full, size - stacker_step, count))
    op.assign(earlier, frames[1:])
    if stacker_right_context == 0 and stacker_step == 1:  # then every call is
        return written(op, frames), op.value(1)
    return written(op, op.select(is_full, frames, op.unwritten(frames.shape, "int16"))), is_full


@operator("SignalOverlapAdd")
def overlap_add(op: Op, x: Value, *, T: int, frame_step: int) -> Value:
    op.insist(x.dtype == "int16" and len(x.shape) > 1, "its input must be frames of int16")
    has_axes(op, len(x.shape) - 1)
    frames, size = x.reshape(-1, *x.shape[-2:]), x.shape[-1]
    op.insist(0 <= frame_step <= size, "its step must lie within its frame")
    op.need(frame_step, "its step is 0")
    if frame_step == size:
        return written(op, x)

    kept = op.state("tail", (frames.shape[0], size - frame_step), "int16")
    tail, done, zeros = kept, [], np.zeros((frames.shape[0], frame_step), np.int8)
    for frame in frames.transpose(1, 0, 2):
        total = op.saturate(frame + op.concatenate([tail, zeros]), "int16")
        done.append(total[:, :frame_step])
        tail = total[:, frame_step:]
    op.assign(kept, tail)
    return written(op, op.concatenate(done))
