"""Tensors that kernels update in place, as states. In the rewritten file, each new value is one more output."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.tflite import File, FileOperator, FileState, FileTensor

_STATE_PLACES = {"LSTM": (18, 19), "SVDF": (4,), "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19)}


def with_tensor_states(file: File, known: Container[str]) -> File:
    tensors, operators, states = list(file.tensors), [], list(file.states)
    followed = _followed(file, known)
    current: dict[int, int] = {}
    earlier: dict[int, list[int]] = defaultdict(list)

    def renewed(index: int) -> int:
        earlier[index].append(current.get(index, index))
        current[index] = len(tensors)
        tensors.append(replace(tensors[index], name=f"{tensors[index].name or index} (updated)"))
        return current[index]

    for index in followed:
        tensors[index] = replace(tensors[index], obscure=False)
    for operator in file.operators:
        inputs = tuple(current.get(index, index) for index in operator.inputs)
        updated = [index for index in _updated(operator) if index in followed]
        outputs = (*operator.outputs, *map(renewed, updated))
        operators.append(replace(operator, inputs=inputs, outputs=outputs))
    states += [FileState(i, initial_value(tensors[i]), last, earlier=tuple(earlier[i])) for i, last in current.items()]
    outputs = tuple(current.get(index, index) for index in file.outputs)
    return replace(file, tensors=tuple(tensors), operators=tuple(operators), outputs=outputs, states=tuple(states))


def _updated(operator: FileOperator) -> list[int]:
    return [operator.inputs[place] for place in _STATE_PLACES.get(operator.name, ()) if place < len(operator.inputs)]


def _followed(file: File, known: Container[str]) -> set[int]:
    """The integer variable tensors that only known kernels touch. Any other operator might write to one."""
    users = defaultdict(list)
    for operator in file.operators:
        for index in operator.inputs:
            users[index].append(operator)
    written = {*file.inputs, *(index for operator in file.operators for index in operator.outputs)}
    updated = {index for operator in file.operators for index in _updated(operator) if index >= 0} - written
    return {
        index
        for index in updated
        if file.tensors[index].variable
        and file.tensors[index].dtype in ("int8", "int16")
        and all(user.name in known and user.inputs.count(index) == 1 for user in users[index])
    }


def initial_value(x: FileTensor) -> NDArray[Any]:
    """Each byte of an int8 variable is set to its zero point, and all else to 0."""
    filled = x.variable and x.dtype == "int8" and len(x.zero_points)
    return np.full(x.shape, x.zero_points[0] if filled else 0).astype(x.dtype)
