"""Assembles a graph node by node. File readers and the builder both use it."""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from prover.errors import InputError
from prover.graph.model import Assumption, AssumptionKind, Graph, Node, State, Tensor, tensor_fault
from prover.graph.program import apply_operator, source_stage
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators.base import Operator
from prover_encodings.shapes import Shape, describe
from prover_encodings.sites import Declared, Recorder


@dataclass(frozen=True)
class Output:
    """A node's result. The shape is worked out; if one is given as well, the two must agree."""

    dtype: str
    name: str = ""
    shape: Shape | None = None
    zero_point: int = 0


_outlined: dict[Hashable, list[Shape]] = {}
"""A model's runtimes have mostly the same outlines."""
_MOST_OUTLINED = 1 << 12


def _result_shapes(operator: Operator, operands: Sequence[Tensor], outputs: Sequence[Declared]) -> list[Shape]:
    at = Recorder([Declared(t.dtype, t.shape) for t in operands], outputs)
    return [result.shape for result in apply_operator(operator, at, [source_stage(t, t.shape) for t in operands])]


def _outlined_shapes(operator: Operator, operands: Sequence[Tensor], outputs: Sequence[Declared]) -> list[Shape]:
    """A checksum can stand for a constant, since the shapes are checked again when the graph is lowered."""
    outline = operator.outline()
    key = outline, *outputs, *[(t.dtype, t.shape, t.limit, _checksum(t.data)) for t in operands]
    if (shapes := _outlined.get(key)) is None:
        if len(_outlined) >= _MOST_OUTLINED:
            _outlined.clear()
        shapes = _outlined[key] = _result_shapes(outline, operands, outputs)
    return shapes


def _checksum(data: NDArray[Any] | None) -> int | None:
    return None if data is None else zlib.crc32(data.tobytes())


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # which numpy works out anew each time


class Draft:
    """Methods return tensor numbers. With `outlines`, operators are checked only as far as their shapes go, which
    is quicker; so the finished graph must be lowered before it is handed on."""

    def __init__(self, outlines: bool = False) -> None:
        self._outlines = outlines
        self.tensors: list[Tensor] = []
        self.nodes: list[Node] = []
        self.inputs: list[int] = []
        self.states: dict[int, State] = {}
        self.assumptions: list[Assumption] = []
        self._warnings: dict[object, str] = {}

    def assume(self, kind: AssumptionKind, text: str, subject: str = "") -> None:
        if (assumption := Assumption(kind, text, subject)) not in self.assumptions:
            self.assumptions.append(assumption)

    def warn(self, text: str, topic: object = None) -> None:
        """Of the warnings on one topic, only the first is kept."""
        self._warnings.setdefault(topic or text, text)

    def input(self, tensor: Tensor) -> int:
        self.inputs.append(self._add(tensor))
        return self.inputs[-1]

    def constant(self, data: NDArray[Any], name: str = "", dtype: str | None = None) -> int:
        return self._add(Tensor(name, dtype or _name_of(data.dtype), data.shape, np.asarray(data)))

    def placeholder(self, like: int) -> int:
        """A number for a tensor that is still to come. No finished graph may read it."""
        return self._add(replace(self.tensors[like], name="", data=None, limit=None, grid=None))

    def state(self, tensor: Tensor, starts_anywhere: bool = False) -> int:
        """The tensor's data is its initial value. It keeps its value from step to step, unless it is assigned."""
        initial, index = self._add(replace(tensor, name="")), self._add(replace(tensor, data=None))
        self.states[index] = State(index, initial, index, starts_anywhere)
        return index

    def assign(self, state: int, value: int) -> None:
        """Names what a state holds in the next step."""
        self.states[state] = msgspec.structs.replace(self.states[state], next=value)

    def node(
        self, operator: Operator, inputs: Sequence[int], *outputs: Output, name: str = "", source_op: str = ""
    ) -> list[int]:
        operands = [self.tensors[index] for index in inputs]
        label = name or next((o.name for o in outputs), "")
        place = f"{source_op or operator.name}{f' {label!r}' if label else ''}"
        declared = tuple(Declared(o.dtype, o.shape or ()) for o in outputs)
        try:
            shapes = (_outlined_shapes if self._outlines else _result_shapes)(operator, operands, declared)
        except InvalidOperator as error:
            raise InputError(f"{place}: {error}") from None
        for output, shape in zip(outputs, shapes, strict=True):
            if output.shape not in (None, shape):
                raise InputError(f"{place}: its output has shape {describe(shape)}, not {describe(output.shape or ())}")
        ids = [
            self._add(Tensor(o.name, o.dtype, shape, zero_point=o.zero_point))
            for o, shape in zip(outputs, shapes, strict=True)
        ]
        self.nodes.append(Node(operator, tuple(inputs), tuple(ids), name, source_op))
        return ids

    def finish(self, outputs: Sequence[int], **facts: Any) -> Graph:
        """Numbers the constants last and drops those that nothing reads. `facts` are `Graph`'s."""
        computed = {*self.inputs, *self.states, *(index for node in self.nodes for index in node.outputs)}
        read = {*outputs, *(index for node in self.nodes for index in node.inputs)}
        read |= {index for state in self.states.values() for index in (state.initial, state.next)}
        kept = sorted(computed) + sorted(read - computed)
        number = {old: new for new, old in enumerate(kept)}

        def renumbered(ids: Sequence[int]) -> tuple[int, ...]:
            return tuple(number[index] for index in ids)

        nodes = tuple(replace(n, inputs=renumbered(n.inputs), outputs=renumbered(n.outputs)) for n in self.nodes)
        states = (
            State(number[s.tensor], number[s.initial], number[s.next], s.starts_anywhere) for s in self.states.values()
        )
        facts |= {
            "states": tuple(states),
            "warnings": tuple(self._warnings.values()),
            "assumptions": tuple(self.assumptions),
        }
        return Graph(tuple(self.tensors[i] for i in kept), nodes, renumbered(self.inputs), renumbered(outputs), **facts)

    def _add(self, tensor: Tensor) -> int:
        if complaint := tensor_fault(tensor):
            raise InputError(f"tensor {tensor.name or len(self.tensors)}: {complaint}")
        self.tensors.append(tensor)
        return len(self.tensors) - 1
