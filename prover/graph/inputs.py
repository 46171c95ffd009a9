"""A graph's inputs as users give them, and as stages hold them.

For a graph with state they are a *stream*: each array has one more leading axis, for the steps.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prover.errors import InputError, Refusal
from prover.graph.model import Graph, Tensor
from prover.graph.program import from_integers, to_integers
from prover.words import counted
from prover_encodings.algebra import Ints, contains
from prover_encodings.floats import ORDINALS, from_ordinals
from prover_encodings.shapes import describe

Inputs = Mapping[int, Ints]
"""One run's graph inputs by tensor number, as stages hold them."""


def step_shapes(graph: Graph, inputs: Inputs) -> dict[int, tuple[int, ...]]:
    return {tensor: values.shape[bool(graph.states) :] for tensor, values in inputs.items()}


def steps_of(stream: Inputs) -> int:
    return len(next(iter(stream.values())))


def cut(stream: Inputs, steps: slice) -> Inputs:
    return {tensor: values[steps] for tensor, values in stream.items()}


def stacked_calls(graph: Graph, arrays: Mapping[str, ArrayLike]) -> list[Mapping[str, ArrayLike]]:
    """Without state, arrays with one more leading axis are so many calls. There are none if they are just one input."""
    ranks = {graph.labels[i]: len(graph.tensors[i].shape) for i in graph.inputs}
    free = [graph.labels[index] for index in graph.inputs if graph.tensors[index].data is None]
    if len(free) == len(arrays) == 1 and ranks.keys().isdisjoint(arrays):
        arrays = dict(zip(free, arrays.values(), strict=True))
    stacks = {label: np.asarray(array) for label, array in arrays.items() if label in ranks}
    if graph.states or not stacks or any(stack.ndim != ranks[label] + 1 for label, stack in stacks.items()):
        return []
    if len(counts := set(map(len, stacks.values()))) > 1:
        raise Refusal(
            f"the inputs are stacks of {min(counts)} and of {counted(max(counts), 'call')}", "geometry_mismatch"
        )
    return [{label: stack[call, ...] for label, stack in stacks.items()} for call in range(min(counts))]


def _in_order(names: list[str], arrays: Mapping[str, ArrayLike]) -> Mapping[str, ArrayLike]:
    """A single array may have any name. Others go by number, as `np.savez` names them or as a `.pte` file's are."""
    if len(names) == len(arrays) == 1:
        return dict(zip(names, arrays.values(), strict=True))
    for word in "arr", "input":
        if names and all(f"{word}_{place}" in arrays for place in range(len(names))):
            return {name: arrays[f"{word}_{place}"] for place, name in enumerate(names)}
    return arrays


def bind_inputs(graph: Graph, arrays: Mapping[str, ArrayLike]) -> dict[int, Ints]:
    """Checks arrays, named as the model names its inputs, against their types, shapes and ranges."""
    labels = [graph.labels[index] for index in graph.inputs]
    free = [graph.labels[index] for index in graph.inputs if graph.tensors[index].data is None]
    arrays = arrays if set(arrays) & set(labels) else _in_order(free, arrays)
    if missing := [label for label in free if label not in arrays]:
        raise InputError(f"there is no array for input {missing[0]!r}; found {', '.join(map(repr, arrays)) or 'none'}")
    bound = {}
    for index, label in zip(graph.inputs, labels, strict=True):
        if label in arrays:
            values = (_stream if graph.states else _checked)(
                graph.tensors[index], f"input {label!r}", np.asarray(arrays[label])
            )
            if label in free:
                bound[index] = values
    if graph.states and len(lengths := {len(values) for values in bound.values()}) > 1:
        raise Refusal(
            f"the inputs are streams of {min(lengths)} and of {counted(max(lengths), 'step')}", "geometry_mismatch"
        )
    return bound


def _stream(tensor: Tensor, what: str, array: NDArray[Any]) -> Ints:
    """An array of the input's own rank is a stream of one step."""
    steps = array[None] if array.ndim == len(tensor.shape) else array
    if not (steps.ndim and len(steps)):
        raise Refusal(f"{what} has no step", "geometry_mismatch")
    _checked(tensor, f"a step of {what}", steps[0, ...])
    data = None if tensor.data is None else np.broadcast_to(tensor.data, steps.shape)
    return _checked(replace(tensor, shape=steps.shape, data=data), what, steps)


def _checked(tensor: Tensor, what: str, array: NDArray[Any]) -> Ints:
    suits = len(array.shape) == len(tensor.shape) and all(
        n in (None, found) for n, found in zip(tensor.shape, array.shape, strict=True)
    )
    if not suits or array.size == 0:
        raise Refusal(f"{what} has shape {describe(array.shape)}, not {describe(tensor.shape)}", "geometry_mismatch")
    whole_numbers = array.dtype.kind in "iub" or (array.dtype == object and all(isinstance(v, int) for v in array.flat))
    if not (whole_numbers or (array.dtype.kind == "f" and not tensor.is_integer)):
        raise InputError(f"{what} has dtype {array.dtype}, not {tensor.dtype}")
    if tensor.is_integer:
        found, allowed = (int(array.min()), int(array.max())), tensor.input_range
        if not contains(allowed, found):
            raise Refusal(
                f"{what} spans {found[0]}..{found[1]}, outside its range {allowed[0]}..{allowed[1]}", "out_of_range"
            )
    elif np.isnan(array.astype(float)).any():
        raise InputError(f"{what} holds a NaN, for which runtimes do not agree on a result")
    with np.errstate(over="ignore"):
        values = to_integers(tensor, array.astype(tensor.numpy_type))
    if not tensor.is_integer and not contains(tensor.limit or ORDINALS, (int(values.min()), int(values.max()))):
        lo, hi = from_ordinals(np.array(tensor.input_range))
        raise Refusal(f"{what} is outside its range {lo}..{hi}", "out_of_range")
    # Fixed-point inputs are cast from any float, but integers must be given as they are.
    if tensor.grid and tensor.grid.step >= 1 and (stray := array[array != tensor.grid.rounded(array)]).size:
        raise Refusal(f"{what} holds {stray.flat[0]:g}, which is not a value of its type", "out_of_range")
    if tensor.data is not None and not np.array_equal(array, tensor.data):
        raise InputError(f"{what} must be {tensor.data.tolist()}")
    return values


def named_inputs(graph: Graph, inputs: Inputs) -> dict[str, NDArray[Any]]:
    """Inputs under the model's own names and dtypes, those with only one possible value included."""
    arrays = {}
    for index in graph.inputs:
        tensor = graph.tensors[index]
        values = from_integers(tensor, inputs[index]) if tensor.data is None else tensor.data
        if graph.states and tensor.data is not None:
            values = np.stack([values] * len(next(iter(inputs.values()))))
        arrays[graph.labels[index]] = tensor.grid.rounded(values) if tensor.grid else values
    return arrays
