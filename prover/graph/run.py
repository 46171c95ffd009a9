"""The exact interpreter.

Stages compute on unbounded integers. A value that breaks the format's own claim then wraps in its
register, as it does on common hardware.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prover.errors import InputError, Refusal
from prover.graph.model import Graph, Tensor
from prover.graph.program import Program, from_integers, to_integers
from prover_encodings.algebra import Ints, contains
from prover_encodings.floats import ORDINALS, from_ordinals
from prover_encodings.primitives.base import Extremes, Fidelity
from prover_encodings.shapes import describe
from prover_encodings.stage import Stage

Inputs = Mapping[int, Ints]
"""One run's graph inputs by tensor number, as stages hold them."""


class Run:
    """A batch of runs of a program with fixed shapes. Stages are computed when they are asked for.

    `changes` replaces the values of some stages, given their true ones.
    """

    def __init__(
        self, program: Program, batch: Inputs, changes: Mapping[Stage, Callable[[Ints], Ints]] | None = None
    ) -> None:
        self.program, self._changes = program, changes or {}
        self._extremes: dict[Stage, Extremes | None] = {}
        self._values = {program.inputs[tensor]: values for tensor, values in batch.items()}

    @staticmethod
    def single(
        program: Program, inputs: Inputs, changes: Mapping[Stage, Callable[[Ints], Ints]] | None = None
    ) -> "Run":
        return Run(program, {tensor: values[None] for tensor, values in inputs.items()}, changes)

    def given(self, values: Mapping[Stage, Ints]) -> "Run":
        """Starts from values of inner stages."""
        self._values.update(values)
        return self

    def value(self, stage: Stage) -> Ints:
        if stage not in self._values:
            for step in self.program.ancestors([stage], self._values.__contains__):
                if step not in self._values:
                    value = step.primitive.value(step.shapes, *(self._values[arg] for arg in step.args))
                    self._values[step] = self._changes[step](value) if step in self._changes else value
        return self._values[stage]

    def extremes(self, stage: Stage) -> Extremes | None:
        if stage not in self._extremes:
            if stage.primitive.stored:
                self._extremes[stage] = Extremes.of(self.value(stage))
            else:
                self._extremes[stage] = stage.primitive.extremes(stage.shapes, *map(self.value, stage.args))
        return self._extremes[stage]

    def keep_only(self, stages: Iterable[Stage]) -> None:
        """Frees the other values."""
        self._values = {s: self._values[s] for s in (*stages, *self.program.inputs.values()) if s in self._values}


def bind_inputs(graph: Graph, arrays: Mapping[str, ArrayLike]) -> dict[int, Ints]:
    """Checks arrays, named as the model names its inputs, against their types, shapes and ranges."""
    labels = [graph.labels[index] for index in graph.inputs]
    free = [graph.labels[index] for index in graph.inputs if graph.tensors[index].data is None]
    if len(free) == len(arrays) == 1 and not set(arrays) & set(labels):
        arrays = dict(zip(free, arrays.values(), strict=True))
    if missing := [label for label in free if label not in arrays]:
        raise InputError(f"there is no array for input {missing[0]!r}; found {', '.join(map(repr, arrays)) or 'none'}")
    bound = {}
    for index, label in zip(graph.inputs, labels, strict=True):
        if label in arrays:
            values = _checked(graph.tensors[index], f"input {label!r}", np.asarray(arrays[label]))
            if label in free:
                bound[index] = values
    return bound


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
        arrays[graph.labels[index]] = tensor.grid.rounded(values) if tensor.grid else values
    return arrays


def sized_for(program: Program, inputs: Inputs) -> Program:
    shapes = {tensor: values.shape for tensor, values in inputs.items()}
    return program if all(program.inputs[t].shape == shape for t, shape in shapes.items()) else program.resized(shapes)


def run_graph(graph: Graph, arrays: Mapping[str, ArrayLike], every_tensor: bool = False) -> dict[str, NDArray[Any]]:
    inputs = bind_inputs(graph, arrays)
    return run_program(Program(graph, {t: values.shape for t, values in inputs.items()}), inputs, every_tensor)


def run_program(program: Program, inputs: Inputs, every_tensor: bool) -> dict[str, NDArray[Any]]:
    """The outputs; with `every_tensor`, also each other named tensor that can be computed."""
    graph = program.graph
    runnable = {
        i for i, stage in program.tensors.items() if program.fidelity[stage.index] > Fidelity.NONE and stage.index >= 0
    }
    wanted = list(graph.outputs)
    if every_tensor:
        unnamed_too = not any(tensor.name for tensor in graph.tensors)
        inner = (*graph.inputs, *graph.producers)
        wanted = [
            i
            for i in dict.fromkeys((*wanted, *inner))
            if i in runnable and (i in wanted or unnamed_too or graph.tensors[i].name)
        ]
    if blocked := [i for i in wanted if i not in runnable]:
        needed = program.ancestors([program.tensors[blocked[0]]])
        culprit = next(program.owner[s.index] for s in needed if s.primitive.fidelity is Fidelity.NONE)
        raise InputError(
            f"{graph.node_place(culprit or 0)} is not modelled, so it cannot run; --all writes the tensors before it"
        )
    run, needed_until = Run.single(program, inputs), {}
    for place, index in enumerate(graph.order):
        needed_until.update(dict.fromkeys(graph.nodes[index].inputs, place))
    live: set[int] = set()
    for place, index in enumerate(graph.order):
        for tensor in runnable.intersection(graph.nodes[index].outputs):
            run.value(program.tensors[tensor])
            live.add(tensor)
        live = {t for t in live if needed_until.get(t, -1) > place or every_tensor or t in wanted}
        if not every_tensor or place % 16 == 0:
            run.keep_only(program.tensors[t] for t in live)
    return {graph.labels[i]: from_integers(graph.tensors[i], run.value(program.tensors[i])[0]) for i in wanted}
