"""The int16 lanes of Arm's NEON kernels, in which two products of -128 by -128 overflow."""

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prover_encodings.algebra import Interval
from prover_encodings.operators.inner_registers import Pairs
from prover_encodings.operators.linear import Conv, Linear, MatMul

_REMEDY = "keep the weights above the least value of their type"

IN_PRODUCTS = Pairs(
    "pair",
    "on an Arm core without dot products, two products at a time are added in an int16",
    _REMEDY,
    distance=8,
    restart=True,
    elsewhere=True,
)


def in_depthwise(height: int, width: int) -> Pairs:
    """Every core pairs the taps of a window, column by column."""
    order = np.arange(height * width).reshape(height, width).T.ravel().tolist()
    rule = "on Arm, a depthwise kernel adds two products at a time in an int16"
    return Pairs("pair", rule, _REMEDY, taps=tuple(zip(order[::2], order[1::2], strict=False)))


def with_pairs(layer: Linear, pairs: Pairs, x: Interval, weights: NDArray[Any] | None) -> Linear:
    """Unless the weights are constants that cannot overflow one."""
    if weights is not None:
        if isinstance(layer, MatMul):
            weights = weights if layer.swap_weights else weights.swapaxes(-1, -2)
            weights = weights.reshape(-1, weights.shape[-1])
        if isinstance(layer, Conv) and layer.weight_axes:
            weights = weights.transpose(layer.weight_axes)
        if not pairs.can_overflow(x, weights):
            return layer
    return replace(layer, pairs=pairs)
