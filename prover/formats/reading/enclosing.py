"""Makes a loop of nodes that were written as if there were none. All that they read from outside it is carried."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from prover.formats.reading.call import unknown_unless
from prover.formats.reading.tracing import Below, Tracer
from prover.graph.draft import Draft, Output
from prover.graph.model import Node
from prover_encodings.operators.base import Operator
from prover_encodings.operators.flow import Guarded
from prover_encodings.operators.loops import LoopBegin, LoopEnd
from prover_encodings.shapes import describe, is_fixed

_MOST_CARRIED = (LoopEnd.arity[1] - 1) // 2
"""Not modelled past it: tensors that a branch or loop carries or reads, constants aside."""


@dataclass(frozen=True)
class Carried:
    """The body's nodes read the value under the number `placeholder`, if they do."""

    initial: int
    next: int
    placeholder: int | None = None


@dataclass(frozen=True)
class Origin:
    """The file's operator, after which new nodes are called."""

    draft: Draft
    name: str
    source_op: str

    def add(self, operator: Operator, operands: Sequence[int], like: Sequence[int]) -> list[int]:
        outputs = [Output(y.dtype, zero_point=y.zero_point) for y in (self.draft.tensors[index] for index in like)]
        return self.draft.node(operator, operands, *outputs, name=self.name, source_op=self.source_op)


def enclose(
    origin: Origin, tracer: Tracer, body: Sequence[Node], carried: Sequence[Carried], facts: Sequence[Below]
) -> list[int]:
    """The final values. The first that is carried is the condition, and `facts` hold whenever that does."""
    draft = origin.draft
    captured = _captured(draft, body, carried, facts)
    initials = [*(value.initial for value in carried), *captured]
    unknown_unless(len(initials) <= _MOST_CARRIED, f"it would have to carry {len(initials)} tensors")
    for tensor in (draft.tensors[index] for index in initials):
        unknown_unless(
            is_fixed(tensor.shape), f"it would have to carry a tensor of the free shape {describe(tensor.shape)}"
        )
    begun = origin.add(LoopBegin(), initials, initials)
    read_as = [*(value.placeholder for value in carried), *captured]
    inside = {old: new for old, new in zip(read_as, begun, strict=True) if old is not None}
    guarded = _guarded(origin, tracer, inside, facts)
    for x in dict.fromkeys(x for node in body for x in node.inputs):
        constant = draft.tensors[x]
        if constant.data is not None:  # a claim on a constant of its own counts only if the body runs
            guarded[x] = draft.constant(constant.data, constant.name, constant.dtype)
    draft.nodes += [replace(node, inputs=tuple(guarded.get(x, x) for x in node.inputs)) for node in body]
    nexts = [*(guarded.get(value.next, value.next) for value in carried), *begun[len(carried) :]]
    return origin.add(LoopEnd(), [begun[0], *begun, *nexts], initials)[: len(carried)]


def _captured(draft: Draft, body: Sequence[Node], carried: Sequence[Carried], facts: Sequence[Below]) -> list[int]:
    own = {*(y for node in body for y in node.outputs), *(value.placeholder for value in carried)}
    read = [
        *(x for node in body for x in node.inputs),
        *(value.next for value in carried),
        *(x for fact in facts for x in (fact.low, fact.high)),
    ]
    return [x for x in dict.fromkeys(read) if x not in own and draft.tensors[x].data is None]


def _guarded(origin: Origin, tracer: Tracer, inside: dict[int, int], facts: Sequence[Below]) -> dict[int, int]:
    guarded = dict(inside)
    for fact in facts:
        sides = (
            (fact.low, fact.high, Guarded("<" if fact.strictly else "<=")),
            (fact.high, fact.low, Guarded(">" if fact.strictly else ">=")),
        )
        for subject, bound, guard in sides:
            for x in [x for x in guarded if tracer.same(x, subject)]:
                (guarded[x],) = origin.add(guard, [guarded[x], inside.get(bound, bound)], [x])
    return guarded
