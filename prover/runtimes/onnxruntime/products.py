"""A sum of bytes, as far as the choice of its kernel goes."""

import math
from dataclasses import dataclass

import numpy as np

from prover.formats.onnx.protos import Array
from prover_encodings.sites import INTEGER_TYPES


@dataclass(frozen=True)
class Product:
    """`types` are those of the input and the weights in the kernel, and `stored_types` in the file.

    `shape` is that of the `weights`, as (outputs, *kernel, channels of a group). They and the zero points are None
    unless they are constants.
    """

    op: str
    opset: int
    types: tuple[str, str]
    stored_types: tuple[str, str]
    shape: tuple[int, ...]
    groups: int
    weights: Array | None
    x_zero: Array | None
    weight_zero: Array | None

    @property
    def positions(self) -> int:
        return math.prod(self.shape[1:-1])

    @property
    def is_depthwise(self) -> bool:
        return len(self.shape) > 2 and (self.shape[0], self.shape[-1]) == (self.groups, 1)

    @property
    def is_symmetric(self) -> bool:
        """Convolutions like this have kernels of their own."""
        is_centred = self.weight_zero is not None and not np.any(self.weight_zero)
        is_constant = self.weights is not None and self.x_zero is not None
        return len(self.shape) > 2 and self.types[1] == "int8" and is_centred and is_constant

    def offsets(self, x: str, weights: str) -> tuple[int, int]:
        """What turns the stored values into those of some types."""
        first, second = (
            INTEGER_TYPES[a][0] - INTEGER_TYPES[b][0] for a, b in zip((x, weights), self.stored_types, strict=True)
        )
        return first, second
