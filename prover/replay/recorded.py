"""Outputs that a user has recorded on their own device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.data import Named
from prover.errors import InputError, within
from prover.graph.program import Program
from prover.replay.judging import Shown, can_compare
from prover_encodings.algebra import contains
from prover_encodings.shapes import describe, fixed
from prover_encodings.sites import INTEGER_TYPES


def recorded_tensors(program: Program, file: Named, count: int, steps: int) -> Sequence[Shown]:
    """For each of `count` inputs. An array has the name of any tensor, or is `arr_0` and so on for the outputs."""
    graph = program.graph
    numbers = {f"arr_{place}": index for place, index in enumerate(graph.outputs)}
    numbers |= {"": graph.outputs[0]} if len(graph.outputs) == 1 else {}
    numbers |= {graph.labels[index]: index for index in (*graph.producers, *graph.outputs)}
    stacks = {}
    with within(file.name):
        if not numbers.keys() & file.arrays.keys():
            found, outputs = ", ".join(map(repr, file.arrays)), ", ".join(repr(graph.labels[i]) for i in graph.outputs)
            raise InputError(f"it holds {found or 'no array'}, but the outputs are {outputs}, or arr_0 and so on")
        for name, array in file.arrays.items():
            if name not in numbers and name not in (graph.labels[index] for index in graph.inputs):
                raise InputError(f"the model has no output or other tensor {name!r}")
            if name in numbers and can_compare(program, index := numbers[name]):
                shape = count, steps, *fixed(program.tensors[index].shape)
                with within(f"the array for {graph.labels[index]!r}"):
                    stacks[index] = _typed(_shaped(array, shape), graph.tensors[index].dtype)
    return [{index: stack[place] for index, stack in stacks.items()} for place in range(count)]


def _shaped(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """A board's buffers are flat, so the last axes may be one. Axes of length 1 change no element's place."""
    *leading, _ = [n for n in array.shape if n != 1] or [1]
    if array.size != np.prod(shape) or leading != [n for n in shape if n != 1][: len(leading)]:
        wanted = (*(n for n in shape[:2] if n != 1), *shape[2:])
        raise InputError(f"it has shape {describe(array.shape)}, not {describe(wanted)}")
    return array.reshape(shape)


def _typed(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    if array.dtype.kind not in "iubf":
        raise InputError(f"it holds {array.dtype}, not numbers")
    if dtype in INTEGER_TYPES and array.size:
        if array.dtype.kind == "f" and not np.all(np.isfinite(array) & (array == np.rint(array))):
            raise InputError(f"it holds fractions; record the {dtype} values themselves")
        if not contains(INTEGER_TYPES[dtype], ends := (int(array.min()), int(array.max()))):
            raise InputError(f"it spans {ends[0]}..{ends[1]}, which does not fit {dtype}")
    with np.errstate(over="ignore"):
        return array.astype(dtype)
