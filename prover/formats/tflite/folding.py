"""Arithmetic on shapes and indices, which is worked out while reading and is no claim."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.tflite.call import Operand, Translation, Unmodelled, need
from prover.graph.program import apply_operator
from prover_encodings.algebra import contains
from prover_encodings.sites import Declared, Recorder, type_limit
from prover_encodings.stage import constant

_MOST_ELEMENTS = 1 << 12


def _value(operand: Operand | NDArray[Any] | Translation, dtype: str) -> NDArray[Any]:
    if isinstance(operand, Translation):
        return fold(operand, [dtype])[0]
    data = operand.data if isinstance(operand, Operand) else operand
    if data is None or data.dtype.kind != "i" or not 0 < data.size <= _MOST_ELEMENTS:
        raise Unmodelled("it works on plain integers that are not short constants")
    return data


def fold(translation: Translation, dtypes: Sequence[str]) -> list[NDArray[Any]]:
    values = [_value(operand, dtypes[0]) for operand in translation.operands]
    at = Recorder([Declared(v.dtype.name, v.shape) for v in values], [Declared(dtype, ()) for dtype in dtypes])
    results = []
    for dtype, result in zip(
        dtypes, apply_operator(translation.operator, at, list(map(constant, values))), strict=True
    ):
        data = np.asarray(result.data)
        need(contains(type_limit(dtype), (int(data.min()), int(data.max()))), "its result does not fit its type")
        results.append(data.astype(dtype))
    return results
