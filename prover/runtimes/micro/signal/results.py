"""A kernel writes to its output as a flat buffer, whose size it does not check."""

import math

from prover.plugins.op import Op
from prover.plugins.value import Value


def written(op: Op, values: Value, place: int = 0) -> Value:
    """An output that starts with these values. The rest of it is left as it was."""
    output = op.outputs[place]
    shape = output.shape or ()
    spare = math.prod(shape) - values.size
    op.insist(spare >= 0, f"its output must have room for {values.size} values")
    flat = values.reshape(-1)
    return (op.concatenate([flat, op.unwritten(spare, output.dtype)]) if spare else flat).reshape(shape)


def has_axes(op: Op, count: int) -> None:
    op.insist(len(op.outputs[0].shape or ()) == count, f"its output must have {count} axes")
