"""Carries a gradient back through the operators that have no one exact result."""

from collections.abc import Callable, Sequence

import numpy as np

from prover_encodings.floats import Floats
from prover_encodings.operators.floating import FloatArithmetic, FloatFunction, FloatMatMul, FloatReduce
from prover_encodings.primitives.base import aligned
from prover_encodings.primitives.sources import Estimator

_NUDGE = 1e-4


def float_slopes(operator: Estimator, pull: Floats, *args: Floats) -> Sequence[Floats | None]:
    """For each operand, in the shape that it is broadcast to."""
    match operator:
        case FloatMatMul():
            a, b = (aligned(arg, pull.ndim - 1) for arg in args)
            return pull @ b.swapaxes(-1, -2), a.swapaxes(-1, -2) @ pull
        case FloatReduce(kind=kind, axes=axes):
            (x,), result = args, getattr(args[0], kind)(tuple(set(axes)), keepdims=True)
            shares = {"sum": 1, "mean": result.size / x.size}.get(kind, x == result)
            return [np.broadcast_to(pull.reshape(len(pull), *result.shape[1:]) * shares, (len(pull), *x.shape[1:]))]
        case FloatArithmetic() | FloatFunction():
            operands = [aligned(arg, pull.ndim - 1).astype(np.float64) for arg in args]
            varying = (len(arg) == len(pull) for arg in args)
            return [_along(operator.compute, operands, i, pull) if varies else None for i, varies in enumerate(varying)]
    return [None] * len(args)


def _along(function: Callable[..., Floats], operands: list[Floats], place: int, pull: Floats) -> Floats:
    """The change as one operand moves along the pull. That is the gradient where the Jacobian is symmetric, as that of
    a softmax, a normalisation or any elementwise function is."""
    x, rest = operands[place], tuple(range(1, pull.ndim))
    step = _NUDGE * (np.abs(x).mean(rest, keepdims=True) + 1e-20) / (np.abs(pull).max(rest, keepdims=True) + 1e-30)
    after, before = (function(*operands[:place], x + s * pull, *operands[place + 1 :]) for s in (step, -step))
    return np.nan_to_num((after - before) / (2 * step), posinf=0, neginf=0)
