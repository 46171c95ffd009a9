"""Which elements an optimised kernel takes in vectors."""

import math

from prover.formats.reading.call import unknown_unless
from prover.runtimes.tflite.call import Call, Operand, broadcast_shape
from prover_encodings.algebra import contains
from prover_encodings.operators.lanes import Lanes


def lanes(width: int, run: tuple[int, ...], whole: Operand | None = None) -> Lanes | None:
    """For runs over some last axes; None if they are too short. `whole` is the tensor, if one run may be all of it."""
    is_free = whole is not None and 0 in whole.free and len(run) == len(whole.shape)
    if is_free and math.prod(run[1:]) % width:
        return Lanes(width, len(run), movable=True)
    if math.prod(run) % width == 0:
        return Lanes()
    return Lanes(width, len(run)) if math.prod(run) > width else None


def broadcast_run(call: Call) -> tuple[tuple[int, ...], bool]:
    """The last axes that a kernel of two operands takes in one run, and whether one operand is a single value there.

    It knows five kinds of axes in turn, and leaves any other broadcast to scalar code. The run is then `(1,)`.
    """
    shape = broadcast_shape(call[0], call[1])
    a, b = ((1,) * (len(shape) - len(x.shape)) + x.shape for x in (call[0], call[1]))
    if a == b:
        return shape, False
    if next(n != 1 for n, m in zip(a[::-1], b[::-1], strict=True) if n != m):
        a, b = b, a
    alike, first, second = [n == m for n, m in zip(a, b, strict=True)], [n == 1 for n in a], [m == 1 for m in b]
    starts, axis = [], len(shape)
    for kind in alike, first, alike, second, alike:
        while axis and kind[axis - 1]:
            axis -= 1
        starts.append(axis)
    if axis:
        return (1,), False
    is_single = math.prod(shape[starts[0] :]) == 1
    return shape[starts[is_single] :], is_single


def check_zero_points(*tensors: Operand) -> None:
    """The kernels hold them in narrow types."""
    for x in tensors:
        ends = int(x.zero_points.min(initial=0)), int(x.zero_points.max(initial=0))
        unknown_unless(contains(x.limit, ends), f"the zero point of tensor {x.name!r} lies outside its type")
