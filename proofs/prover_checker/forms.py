"""The linear parts of a cone, as exact matrices.

A cone's *variables* are the elements of its leaves and of its ramps. Every other stage in it must be linear in its
arguments, and so is an offset plus matrices times those variables.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from . import moves
from .cones import Cone, Operand
from .errors import require
from .integers import Array, add, array, fits, matmul, multiply, span


class Form(NamedTuple):
    """Each row is its offset plus, for some stages, a row of that stage's matrix times its variables."""

    matrices: dict[int, Array]
    offset: Array

    def in_floats(self, rows: Array, signs: Array) -> "Form":
        """Some rows, each times its sign."""
        matrices = {index: matrix[rows].astype(float) * signs[:, None] for index, matrix in self.matrices.items()}
        return Form(matrices, self.offset[rows].astype(float) * signs)

    def magnitude(self, magnitudes: Mapping[int, Array]) -> Array:
        """For each row, a bound on the sum of its terms' absolute values, given one on those of the variables."""
        total = np.abs(self.offset)
        for index, matrix in self.matrices.items():
            total = total + np.abs(matrix) @ magnitudes[index]
        return total


def forms_of(cone: Cone, variables: Collection[int]) -> dict[int, Form]:
    """For each stage of the cone, a form with a row for each of its elements there."""
    forms: dict[int, Form] = {}
    for index in cone.order:
        count = len(cone.elements[index])
        if index in variables:
            forms[index] = Form({index: np.eye(count, dtype=np.int64)}, np.zeros(count, np.int64))
        else:
            forms[index] = _combined(count, _weighted_operands(cone, index), forms)
    return forms


def _weighted_operands(cone: Cone, index: int) -> list[tuple[Operand, Array]]:
    """The operands of a linear stage, each with the factor of all that an element reads of it."""
    stage, operands = cone.program[index], cone.steps[index]
    if stage.op == "dot" and operands[1].values is not None:
        return [(operands[0], operands[1].values)]
    if stage.op == "subtract":
        return [(operands[0], array([[1]])), (operands[1], array([[-1]]))]
    never_wraps = stage.op == "wrap" and fits(span(cone.bounds(stage.args[0])), stage.params["register"])
    is_linear = never_wraps or stage.op == "add" or stage.op in moves.MOVES
    require(is_linear, f"stage {index} is neither linear, nor a ramp, nor a leaf")
    return [(operand, array([[1]])) for operand in operands]


def _combined(count: int, weighted: list[tuple[Operand, Array]], forms: Mapping[int, Form]) -> Form:
    matrices: dict[int, Array] = {}
    offset = np.zeros(count, np.int64)
    for operand, factors in weighted:
        weights = multiply(operand.present.astype(np.int8), factors)  # padding counts for nothing
        if operand.values is not None:
            offset = add(offset, matmul(weights[:, None], operand.values[..., None]).ravel())
            continue
        source = forms[operand.source]
        # `step` takes the operand's elements to this stage's. No element reads one place twice.
        step = np.zeros((count, len(source.offset)), weights.dtype)
        np.add.at(step, (np.arange(count)[:, None], operand.places), weights)
        offset = add(offset, matmul(step, source.offset[:, None])[:, 0])
        for variable, matrix in source.matrices.items():
            product = matmul(step, matrix)
            matrices[variable] = add(matrices[variable], product) if variable in matrices else product
    return Form(matrices, offset)
