"""Arithmetic on shapes and indices, which is worked out while reading and is no claim."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from prover.formats.reading.call import NotModelled
from prover.formats.reading.folding import fold
from prover.graph.model import Tensor
from prover.runtimes.tflite.call import Operand, Translation

_MOST_ELEMENTS = 1 << 12
"""Given up past it: in TFLite, elements of a constant that is worked out from shapes while reading."""


def _constant(operand: Operand | NDArray[Any] | Translation, dtype: str) -> Tensor:
    if isinstance(operand, Translation):
        operand = fold_indices(operand, [operand.dtype or dtype])[0]
    data = operand.data if isinstance(operand, Operand) else operand
    if data is None or data.dtype.kind not in "ib" or not 0 < data.size <= _MOST_ELEMENTS:
        raise NotModelled("it works on plain integers that are not short constants")
    return Tensor("", data.dtype.name, data.shape, data)


def fold_indices(translation: Translation, dtypes: Sequence[str]) -> list[NDArray[Any]]:
    constants = [_constant(operand, dtypes[0]) for operand in translation.operands]
    return fold(translation.operator, constants, dtypes, translation.shape or ())
