"""Applies `--state`: an input takes an output of the step before.

A reader takes things for granted of an input: that it keeps to its range or its annotated type, that a float is
finite, that a wide integer is an index. None of that may be assumed of a value that the model itself computes. So
either the reader is told to expect anything, or what it took for granted becomes a claim on the value that is fed.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from prover.errors import InputError
from prover.graph.model import Assumption, Graph, Node, State, Tensor
from prover.graph.program import lowered
from prover.sources import convertible
from prover.sources.overrides import inputs_called
from prover_encodings.floats import FINITE_ORDINALS
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.feedback import Fed
from prover_encodings.primitives.sources import Constant, Input
from prover_encodings.primitives.steps import Ieee
from prover_encodings.shapes import describe, fixed, is_fixed
from prover_encodings.sites import INTEGER_TYPES
from prover_encodings.stage import Stage

Feedback = Mapping[str, str]
"""For each input that is state, the output that it takes."""

_WIDE = "int32", "uint32", "int64", "uint64"


def unrestrained(graph: Graph, feedback: Feedback) -> frozenset[str]:
    """The names of the fed inputs of which a reader had better expect anything, as no claim would be proved."""
    ties = _ties(graph, feedback).items()
    return frozenset(graph.tensors[x].name for x, fed in ties if may_be_anything(graph.tensors[x], graph, fed))


def may_be_anything(tensor: Tensor, feeder: Graph, output: int) -> bool:
    """Of an input that takes an output."""
    return tensor.dtype in _WIDE or not (tensor.is_integer or _is_dequantised(feeder, output))


def with_feedback(graph: Graph, feedback: Feedback, expected: frozenset[str] = frozenset()) -> Graph:
    """Each state starts at zero. The reader has `expected` anything of the inputs of those names."""
    for index, fed in _ties(graph, feedback).items():
        name, output = graph.labels[index], graph.labels[fed]
        graph = convertible.unassumed(graph, index)
        tensor, initial = graph.tensors[index], len(graph.tensors)
        if not is_fixed(tensor.shape):
            shape = describe(tensor.shape)
            raise InputError(f"--state: input {name!r} has the free shape {shape}; fix it with --shape")

        state = replace(tensor, limit=None, grid=None)
        zero = np.full(fixed(tensor.shape), tensor.zero_point * tensor.is_integer, tensor.numpy_type)
        premise = premise_for(graph, tensor, tensor.name in expected)
        claims = [Node(premise, (initial, fed), (), name, "STATE")] if premise else []
        kept = [a for a in graph.assumptions if not (a.subject == name and a.kind in ("input-range", "conversion"))]
        text = f"input {name!r} starts at zero, and then takes output {output!r} of the step before"
        graph = replace(
            graph,
            tensors=(*graph.tensors[:index], state, *graph.tensors[index + 1 :], replace(state, name="", data=zero)),
            nodes=(*graph.nodes, *claims),
            inputs=tuple(other for other in graph.inputs if other != index),
            assumptions=(*kept, Assumption("state", text, name)),
            states=(*graph.states, State(index, initial, fed)),
        )
    return graph


def _ties(graph: Graph, feedback: Feedback) -> dict[int, int]:
    outputs = {graph.labels[index]: index for index in graph.outputs}
    ties = {}
    for name, output in sorted(feedback.items()):
        (index,) = inputs_called(graph, name, "--state")
        if output not in outputs:
            raise InputError(f"--state: there is no output {output!r}; the outputs are {', '.join(map(repr, outputs))}")
        ties[index] = outputs[output]
    return ties


def premise_for(graph: Graph, tensor: Tensor, is_expected: bool) -> Operator | None:
    """The node that answers for what the graph takes for granted of an input."""
    if tensor.dtype in _WIDE and not is_expected and graph.assumes("unclaimed"):
        return Foreign(reason="the graph may take what it is fed for an index; give the model's own file")
    if tensor.grid:
        return Fed(tensor.input_range, tensor.grid.step, tensor.grid.origin)
    if tensor.limit not in (None, INTEGER_TYPES.get(tensor.dtype, FINITE_ORDINALS)):
        return Fed(tensor.input_range)
    return None if tensor.is_integer or is_expected else Fed(FINITE_ORDINALS)


def _is_dequantised(graph: Graph, index: int) -> bool:
    """Whether a float tensor only holds scaled integers, or values of inputs."""
    program = lowered(graph)
    sources = program.ancestors([program.tensors[index]], stop=lambda stage: not convertible.keeps_values(stage))
    return all(convertible.keeps_values(stage) or _is_plain(stage) for stage in sources)


def _is_plain(stage: Stage) -> bool:
    return isinstance(stage.primitive, Constant | Input) or (
        isinstance(stage.primitive, Ieee) and not stage.args[0].is_float
    )
