"""Why a layer differs, in words."""

import numpy as np

from prover.comparison.aligning import Twins
from prover.comparison.hunting import Found
from prover.graph.model import Graph, Node
from prover.graph.program import Program
from prover.graph.run import Run
from prover_encodings.operators.linear import Linear
from prover_encodings.shapes import size
from prover_encodings.sites import Role

_ROUNDINGS = {"double": "two roundings", "shift": "one rounding", "reduced": "a 16-bit multiplier"}


def why(program: Program, twins: Twins, found: Found | None) -> str:
    """Such as "two roundings against float32; sum 44871 gives 12 and 13". `found` is an input that shows it."""
    graph = program.graph
    numbers = [graph.producers[tensor] for tensor in twins.tensors]
    cause = _cause(graph, *(graph.nodes[number] for number in numbers))
    if not (found and found.steps):
        return cause

    run, stages = Run.single(program, found.inputs), [program.stages[twins.a], program.stages[twins.b]]
    a, b = (run.value(stage)[0].ravel().astype(object) for stage in stages)
    partners = np.arange(len(b)) if twins.elements is None else twins.elements
    place = int(np.abs(b - a[partners] - twins.offset).argmax())
    places = int(partners[place]), place
    results = f"{a[places[0]]} and {b[place]}"

    sums = []
    for number, stage, at in zip(numbers, stages, places, strict=True):
        sites = [s for s in program.nodes[number].sites if s.role is Role.ACC and s.stage not in program.loops.around]
        sums += [int(run.value(s.stage)[0].flat[at]) for s in sites[:1] if size(s.stage.shape) == size(stage.shape)]
    if len(sums) < 2:
        return f"{cause}; one element is {results}"
    return (
        f"{cause}; sum {sums[0]} gives {results}"
        if sums[0] == sums[1]
        else f"{cause}; sums {sums[0]} and {sums[1]} give {results}"
    )


def _cause(graph: Graph, a: Node, b: Node) -> str:
    if not (a.operator.modelled and b.operator.modelled):
        return "it is not modelled"
    if _method(a) != _method(b):
        return f"{_method(a)} against {_method(b)}"
    for place, (x, y) in enumerate(zip(a.inputs, b.inputs, strict=False)):
        one, other = graph.tensors[x].data, graph.tensors[y].data
        if one is not None and other is not None and one.shape == other.shape and (one != other).any():
            what = {1: "weights", 2: "biases"}.get(place) if isinstance(a.operator, Linear) else None
            first = np.argwhere(one != other)[0].tolist()
            return (
                f"the {what or 'constants'} differ, in {np.count_nonzero(one != other)} of {one.size}, first at {first}"
            )
    if a.operator == b.operator:
        return "its result is not one that we can pin down on both sides"
    return "the scales differ" if getattr(a.operator, "requantiser", None) else "the kernels' constants differ"


def _method(node: Node) -> str:
    requantiser = getattr(node.operator, "requantiser", None)
    name = requantiser.__struct_config__.tag if requantiser else node.operator.name
    return _ROUNDINGS.get(name, name.replace("_", " "))
