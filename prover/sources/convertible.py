"""Keeps a float input that has no range of its own to where its conversions to integers are defined.

That is an assumption. Any other float that is converted is claimed to fit.
"""

from dataclasses import replace

import numpy as np

from prover.graph.model import Assumption, Graph
from prover.graph.program import lowered
from prover_encodings.algebra import Interval
from prover_encodings.floats import FINITE_ORDINALS, from_ordinals
from prover_encodings.operators.conversion import Conversion
from prover_encodings.primitives.elementwise import Maximum, Minimum
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.picks import Largest
from prover_encodings.stage import Stage


def assume_convertible(graph: Graph) -> Graph:
    for index, (lo, hi) in _defined_ranges(graph).items():
        least, most = from_ordinals(np.array([lo, hi]))
        label = graph.labels[index]
        text = f"input {label!r} lies in {least!s}..{most!s}, where its conversion to integers is defined"
        assumptions = (*graph.assumptions, Assumption("conversion", text, label))
        graph = replace(graph.with_tensor(index, limit=(lo, hi)), assumptions=assumptions)
    return graph


def unassumed(graph: Graph, *inputs: int) -> Graph:
    """Takes that assumption back, for some inputs or else for all."""
    for index in inputs or graph.inputs:
        if graph.assumes("conversion", graph.labels[index]):
            graph = graph.with_tensor(index, limit=None).without("conversion", graph.labels[index])
    return graph


def _defined_ranges(graph: Graph) -> dict[int, Interval]:
    free = [i for i in graph.inputs if graph.tensors[i].dtype == "float32" and graph.tensors[i].limit is None]
    domains = [
        (node.inputs[0], node.operator.defined(graph.tensors[node.outputs[0]].dtype))
        for node in graph.nodes
        if free and isinstance(node.operator, Conversion)
    ]
    domains = [(tensor, domain) for tensor, domain in domains if domain != FINITE_ORDINALS]
    if not domains:
        return {}
    program, ranges = lowered(graph), dict[int, Interval]()
    for tensor, (lo, hi) in domains:
        sources = program.ancestors([program.tensors[tensor]], stop=lambda stage: not keeps_values(stage))
        for index in (i for i in free if program.inputs.get(i) in sources):
            least, most = ranges.get(index, FINITE_ORDINALS)
            ranges[index] = max(lo, least), min(hi, most)
    return ranges


def keeps_values(stage: Stage) -> bool:
    return isinstance(stage.primitive, Move | Largest | Maximum | Minimum)
