"""The inputs of a replay: the user's own, or extreme and random ones."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.data import Named, data_for
from prover.errors import InputError
from prover.graph.inputs import named_inputs
from prover.graph.model import Graph, Tensor
from prover.graph.program import Program, lowered, to_integers
from prover_encodings.floats import FINITE_ORDINALS, from_ordinals
from prover_encodings.shapes import filled, fixed, is_fixed

_KINDS = "random", "quiet", "mixed extremes", "lowest", "highest"
_FEWEST_STEPS, _MOST_STEPS = 3, 24
_STAGES_OF_A_STREAM = 30_000  # a model that goes through a sequence in each step gets fewer steps
_USUAL_TURNS = 16
_FREE_LENGTHS = 8, 32, 128, 1
_LARGE_FLOAT = 1e4  # past what calibration sees, and short of turning every float sum into a NaN


def own_trials(graph: Graph, file: Named, warnings: list[str]) -> list[Named]:
    """One input, or a stack of them."""
    data = data_for(graph, [file])
    if not data.inputs:
        raise InputError(data.warnings[-1].partition("; ")[2])
    warnings += data.warnings
    return data.inputs


def made_trials(graph: Graph, seed: int) -> list[Named]:
    random, shapes = np.random.default_rng(seed), _shapes(graph)
    steps = (_steps(graph),) if graph.states else ()
    trials = []
    for kind in _KINDS if shapes else _KINDS[:1]:
        values = {i: _values(graph, graph.tensors[i], (*steps, *shape), kind, random) for i, shape in shapes.items()}
        trials.append(Named(kind, named_inputs(graph, values)))
    return trials


def _steps(graph: Graph) -> int:
    program = lowered(graph)
    work = len(program.stages) + _USUAL_TURNS * len(program.loops.around)
    return min(max(_STAGES_OF_A_STREAM // work, _FEWEST_STEPS), _MOST_STEPS)


def _shapes(graph: Graph) -> dict[int, tuple[int, ...]]:
    """Free lengths are all the same: the first that suits the model."""
    free = {index: graph.tensors[index].shape for index in graph.inputs if graph.tensors[index].data is None}
    if all(map(is_fixed, free.values())):
        return {index: fixed(shape) for index, shape in free.items()}
    for length in _FREE_LENGTHS:
        shapes = {index: filled(shape, length) for index, shape in free.items()}
        with suppress(InputError):
            Program(graph, shapes)
            return shapes
    raise InputError("its inputs have free lengths; give an input, or fix them with --shape")


def _values(graph: Graph, tensor: Tensor, shape: tuple[int, ...], kind: str, random: np.random.Generator) -> Any:
    """As stages hold them."""
    lo, hi = _range(graph, tensor)
    ends = np.array([lo, hi], tensor.numpy_type if tensor.is_integer else np.float32)
    values: NDArray[Any]
    if kind in ("lowest", "highest"):
        values = np.full(shape, ends[int(kind == "highest")])
    elif kind == "mixed extremes":
        values = random.choice(ends, shape)
    elif tensor.is_integer:
        if kind == "quiet":
            middle, reach = min(max(tensor.zero_point, lo), hi), min((hi - lo) // 16 + 1, 1 << 11)
            lo, hi = max(lo, middle - reach), min(hi, middle + reach)
        values = random.integers(int(lo), int(hi), shape, tensor.numpy_type, endpoint=True)
    elif graph.assumes("input-range", tensor.name) and kind == "random":
        values = random.uniform(lo, hi, shape)
    else:
        values = np.clip(random.normal(0, 3 if kind == "random" else 0.3, shape), lo, hi)
    return to_integers(tensor, np.asarray(values, ends.dtype))


def _range(graph: Graph, tensor: Tensor) -> tuple[Any, Any]:
    if not tensor.is_integer:
        lo, hi = from_ordinals(np.array(tensor.input_range)).tolist()
        is_free = tensor.input_range == FINITE_ORDINALS or graph.assumes("conversion", tensor.name)
        return (max(lo, -_LARGE_FLOAT), min(hi, _LARGE_FLOAT)) if is_free else (lo, hi)
    may_be_a_mask = tensor.limit is None and tensor.numpy_type.itemsize >= 4 and graph.assumes("unclaimed")
    return (0, 1) if may_be_a_mask else tensor.input_range
