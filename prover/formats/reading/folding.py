"""Works out an operator on constants while reading, so that it is neither a node nor a claim."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.reading.call import NotModelled, unknown_unless
from prover.graph.model import Tensor
from prover.graph.program import apply_operator, from_integers, source_stage
from prover_encodings.algebra import contains
from prover_encodings.operators.base import Operator
from prover_encodings.shapes import Shape
from prover_encodings.sites import Declared, Recorder, Role


def fold(
    operator: Operator, constants: Sequence[Tensor], dtypes: Sequence[str], shape: Shape = ()
) -> list[NDArray[Any]]:
    """A result for each of `dtypes`. One that would wrap is not modelled, since no claim would show it.

    `shape` is for an operator that takes its result's shape from its output tensor.
    """
    at = Recorder([Declared(t.dtype, t.shape) for t in constants], [Declared(dtype, shape) for dtype in dtypes])
    stages = apply_operator(operator, at, [source_stage(t, t.shape) for t in constants])
    for site in (site for site in at.sites if site.limit and site.role is not Role.WRAP):
        ends = site.stage.data if site.stage.primitive.stored else np.zeros(0)
        keeps = ends is None or not ends.size or contains(site.limit or (0, 0), (int(ends.min()), int(ends.max())))
        unknown_unless(keeps, f"it breaks the claim at {site.name}")
    results = []
    for dtype, stage in zip(dtypes, stages, strict=True):
        if stage.data is None:
            raise NotModelled("its result is not a constant")
        result, data = Tensor("", dtype, ()), np.asarray(stage.data)
        if result.is_integer and data.size:
            unknown_unless(
                contains(result.input_range, (int(data.min()), int(data.max()))), "its result does not fit its type"
            )
        results.append(from_integers(result, data))
    return results
