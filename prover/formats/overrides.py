"""Applies a user's `--shape` and `--input-range` to a graph's inputs."""

import math
from collections.abc import Mapping

import numpy as np

from prover.errors import InputError
from prover.graph.model import Graph
from prover_encodings.floats import FINITE_ORDINALS, to_ordinals
from prover_encodings.shapes import describe

Bounds = tuple[int | float, int | float]


def _inputs_called(graph: Graph, name: str, option: str) -> list[int]:
    """The name "" stands for all."""
    free = [index for index in graph.inputs if graph.tensors[index].data is None]
    found = [index for index in free if name in ("", graph.labels[index])]
    if not found:
        raise InputError(
            f"{option}: there is no input {name!r}; the inputs are {', '.join(repr(graph.labels[i]) for i in free)}"
        )
    return found


def with_shapes(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    for name, shape in shapes.items():
        for index in _inputs_called(graph, name, "--shape"):
            own = graph.tensors[index].shape
            if (
                len(own) != len(shape)
                or 0 in shape
                or any(n not in (None, given) for n, given in zip(own, shape, strict=True))
            ):
                raise InputError(
                    f"--shape: input {graph.labels[index]!r} is {describe(own)}, which cannot be {describe(shape)}"
                )
            graph = graph.with_tensor(index, shape=tuple(shape))
    return graph


def with_ranges(graph: Graph, ranges: Mapping[str, Bounds]) -> Graph:
    for name, (lo, hi) in sorted(ranges.items()):
        if not lo <= hi:
            raise InputError(f"--input-range: lo {lo} is above hi {hi}")
        for index in _inputs_called(graph, name, "--input-range"):
            if not graph.tensors[index].is_integer:
                with np.errstate(over="ignore"):
                    least, most = np.clip(to_ordinals([float(lo), float(hi)]), *FINITE_ORDINALS).tolist()
            elif all(isinstance(end, int) or (math.isfinite(end) and end == int(end)) for end in (lo, hi)):
                least, most = int(lo), int(hi)
            else:
                raise InputError(
                    f"--input-range: input {graph.labels[index]!r} holds integers, so {lo}:{hi} does not suit it"
                )
            graph = graph.with_tensor(index, limit=(least, most))
    return graph
