"""Applies `--then`: two graphs as one, in which the outputs of the first are the inputs of the second.

What a reader has taken for granted of such an input becomes a claim on what feeds it, as it does for `--state`.
"""

import math
from dataclasses import replace

import numpy as np

from prover.errors import InputError
from prover.graph.model import Assumption, Graph, Node, State, Tensor
from prover.graph.program import checked
from prover.sources import convertible
from prover.sources.feedback import may_be_anything, premise_for
from prover.sources.renumbering import free_inputs, moved_node, moved_state
from prover_encodings.operators.faults import Miscomputation
from prover_encodings.operators.feedback import Join
from prover_encodings.shapes import describe, fixed, is_fixed, size

_QUANTISED = "int8", "uint8"
_SAME_SCALE = 1e-6  # converters round a scale to float32 at different points


def unrestrained(a: Graph, b: Graph) -> frozenset[str]:
    """The names of the inputs of `b` of which its reader had better expect anything."""
    return frozenset(b.tensors[x].name for y, x in _pairs(a, b) if may_be_anything(b.tensors[x], a, y))


def chained(a: Graph, b: Graph, expected: frozenset[str] = frozenset()) -> Graph:
    """The reader of `b` has `expected` anything of the inputs of those names. Outputs that feed nothing are kept."""
    pairs, shift = _pairs(a, b), len(a.tensors)
    b = convertible.unassumed(b, *(x for _, x in pairs))
    chain = _Chain(a, b)
    for y, x in pairs:
        chain.join(y, x, b.tensors[x].name in expected)

    fed, spent = {b.labels[x] for _, x in pairs}, {y for y, _ in pairs}
    kept = [each for each in b.assumptions if not (each.subject in fed and each.kind in ("input-range", "conversion"))]
    graph = Graph(
        tuple(chain.tensors),
        (*a.nodes, *chain.nodes, *(moved_node(node, shift) for node in b.nodes)),
        (*a.inputs, *(x + shift for x in b.inputs if b.labels[x] not in fed)),
        (*(y + shift for y in b.outputs), *(y for y in a.outputs if y not in spent)),
        a.source,
        a.runtime,
        a.strict or b.strict,
        tuple(dict.fromkeys((*a.warnings, *b.warnings))),
        tuple(dict.fromkeys((*a.assumptions, *chain.assumptions, *kept))),
        (*a.states, *chain.states, *(moved_state(state, shift) for state in b.states)),
    )
    return checked(graph)


def _pairs(a: Graph, b: Graph) -> list[tuple[int, int]]:
    """Outputs and inputs: by name; or in order; or, for a single input, the one output that suits it."""
    outputs, inputs = {a.labels[y]: y for y in a.outputs}, free_inputs(b)
    if inputs and all(b.labels[x] in outputs for x in inputs):
        return [(outputs[b.labels[x]], x) for x in inputs]
    if len(a.outputs) == len(inputs):
        return list(zip(a.outputs, inputs, strict=True))
    if len(inputs) == 1 and len(suited := [y for y in a.outputs if not _misfit(a, y, b, inputs[0])]) == 1:
        return [(suited[0], inputs[0])]
    given, taken = (", ".join(map(repr, names)) or "nothing" for names in (outputs, (b.labels[x] for x in inputs)))
    raise InputError(f"it takes {taken}, and the model before it gives {given}; it is not clear which feeds which")


def _misfit(a: Graph, y: int, b: Graph, x: int) -> str:
    given, taken, names = a.tensors[y], b.tensors[x], (f"output {a.labels[y]!r}", f"input {b.labels[x]!r}")
    if given.dtype != taken.dtype:
        return f"its {names[1]} is {taken.dtype}, but {names[0]} of the model before it is {given.dtype}"
    for name, tensor in zip(names, (given, taken), strict=True):
        if not is_fixed(tensor.shape) or 0 in tensor.shape:
            return f"{name} has the shape {describe(tensor.shape)}; fix its free lengths with --shape"
    if size(taken.shape) % size(given.shape):
        shapes = f"{describe(taken.shape)}, which is no whole number of {names[0]}, of {describe(given.shape)}"
        return f"its {names[1]} has the shape {shapes}"
    return ""


class _Chain:
    """What stands between two graphs."""

    def __init__(self, a: Graph, b: Graph) -> None:
        self._a, self._b = a, b
        self.tensors = [*a.tensors, *b.tensors]
        self.nodes: list[Node] = []
        self.states: list[State] = []
        self.assumptions: list[Assumption] = []

    def join(self, y: int, x: int, is_expected: bool) -> None:
        a, b = self._a, self._b
        if complaint := _misfit(a, y, b, x):
            raise InputError(complaint)
        given, taken, made = a.tensors[y], b.tensors[x], x + len(a.tensors)
        name, output = b.labels[x], f"output {a.labels[y]!r}"
        self.tensors[made] = replace(taken, limit=None, grid=None)

        operands, results, count = [y], [made], size(taken.shape) // size(given.shape)
        if count > 1:
            self.states.append(self._window(taken, name, size(taken.shape) - size(given.shape)))
            operands.append(self.states[-1].tensor)
            results.append(self.states[-1].next)
            text = f"input {name!r} holds the last {count} of {output}, oldest first, and starts at zero"
            self.assumptions.append(Assumption("state", text))
        elif [n for n in given.shape if n != 1] != [n for n in taken.shape if n != 1]:
            self.assumptions.append(Assumption("pairing", f"input {name!r} has the values of {output} in their order"))

        checks = self._meaning(given, taken, f"{output} and input {name!r}")
        self.nodes.append(Node(Join(fixed(taken.shape)), tuple(operands), tuple(results), name, "THEN", None, checks))
        if premise := premise_for(b, taken, is_expected):
            self.nodes.append(Node(premise, (made,), (), name, "THEN"))

    def _window(self, taken: Tensor, name: str, length: int) -> State:
        earlier = Tensor("", taken.dtype, (length,), zero_point=taken.zero_point)
        zero = np.full(length, taken.zero_point * taken.is_integer, taken.numpy_type)
        self.tensors += [replace(earlier, name=f"{name} (earlier)"), replace(earlier, data=zero), earlier]
        return State(*range(len(self.tensors) - 3, len(self.tensors)))

    def _meaning(self, given: Tensor, taken: Tensor, both: str) -> tuple[Miscomputation, ...]:
        """The integers are handed on as they are, so they must stand for the same numbers."""
        if given.scale and taken.scale:
            if math.isclose(given.scale, taken.scale, rel_tol=_SAME_SCALE) and given.zero_point == taken.zero_point:
                return ()
            first, second = (f"{each.scale:.7g} at {each.zero_point}" for each in (given, taken))
            return (
                Miscomputation("join.scale", f"{both} must have one scale and zero point, not {first} and {second}"),
            )
        if given.is_integer and (given.scale or taken.scale or given.dtype in _QUANTISED):
            self.assumptions.append(Assumption("pairing", f"{both} have one scale, which the files do not both give"))
        return ()
