"""What the kernels share: they check neither the size of an output, which is a flat buffer to them, nor a shift."""

import math

from prover.plugins.op import Op
from prover.plugins.value import Value
from prover.words import counted


def written(op: Op, values: Value, place: int = 0) -> Value:
    """An output that starts with these values. The rest of it is left as it was."""
    output = op.outputs[place]
    shape = output.shape or ()
    spare = math.prod(shape) - values.size
    op.insist(spare >= 0, f"its output must have room for {values.size} values")
    flat = values.reshape(-1)
    return (op.concatenate([flat, op.unwritten(spare, output.dtype)]) if spare else flat).reshape(shape)


def shift_count(op: Op, name: str, count: Value | int, width: int) -> Value | int:
    """Of a value so many bits wide. One that is too large is taken modulo the width, as on x86-64."""
    if isinstance(count, int) and 0 <= count < width:
        return count
    rule = f"the shift of a value of {width} bits must lie in 0..{width - 1}"
    return op.register(name, count, f"uint{width.bit_length() - 1}", rule)


def has_axes(op: Op, count: int) -> None:
    op.insist(len(op.outputs[0].shape or ()) == count, f"its output must have {counted(count, 'axis')}")
