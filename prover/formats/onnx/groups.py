"""How the runtime finds the DequantizeLinear and QuantizeLinear nodes around a float operator."""

from dataclasses import dataclass, replace

import numpy as np

from . import movement
from .catalogue import ACTIVATIONS, CROSSED, QUANTISE
from .qoperators import is_widened, quantised_type, scaling
from .scope import Call, Scope, Source
from .values import BYTES, Quantised, Scaling, Value


@dataclass(frozen=True)
class Ending:
    """The one QuantizeLinear behind a node. It `fuses` if nothing on the way to it is needed as a float."""

    scaling: Scaling
    fuses: bool


def ending(scope: Scope, node: Source) -> Ending | None:
    """The runtime carries a QuantizeLinear back across moves, and finds it behind activations."""
    path = [node]
    while len(path) <= len(scope.nodes) and (reader := only_reader(scope, path[-1])):
        if reader.op in QUANTISE:
            return _ending(scope, path, reader)
        moved = any(step.op in CROSSED for step in path)
        if reader.op not in CROSSED and (moved or reader.op not in ACTIVATIONS):
            return None
        path.append(reader)
    return None


def only_reader(scope: Scope, node: Source) -> Source | None:
    """The one node that reads a node's one result, as its first operand."""
    name = node.outputs[0] if node.outputs else ""
    readers = scope.readers[name]
    return readers[0] if len(readers) == 1 and readers[0].inputs[:1] == (name,) and not any(node.outputs[1:]) else None


def _ending(scope: Scope, path: list[Source], quantiser: Source) -> Ending | None:
    call = scope.call_of(quantiser)
    y, moved = scaling(call, 1, quantised_type(call)), any(step.op in CROSSED for step in path)
    exposed = [step.outputs[0] in scope.outputs for step in path]
    group = [step for step in path if step.op not in CROSSED]
    if moved and (not y.is_single or any(exposed[len(group) - 1 :])):
        return None
    fuses = y.dtype in BYTES and not any(exposed) and all(_is_redundant(scope.call_of(step), y) for step in group[1:])
    # After a move, the group ends in a pair that the runtime puts in.
    widened = bool(call.optional(2)) if moved else is_widened(scope, quantiser.outputs[0])
    return Ending(replace(y, widened=widened and y.dtype == "int8" and y.is_single), fuses)


def _is_redundant(activation: Call, y: Scaling) -> bool:
    """Whether quantising saturates wherever the activation clamps."""
    ends = (0, np.inf) if activation.node.op == "Relu" else movement.clip_ends(activation)
    return y.is_single and y.is_positive and tuple(y.quantise(np.array(ends, np.float32)).tolist()) == y.limit


def dequantised(stored: Quantised) -> Value:
    return Value("float32", stored.value.shape, stored=stored)


def moved(call: Call, x: Quantised) -> list[Quantised] | None:
    """Moving the integers is moving the floats. None where the scales would not keep to one axis."""
    op, found = call.node.op, x.scaling
    if op not in movement.OF_ONE_TENSOR or (op.endswith("MaxPool") and not found.is_positive):
        return None
    if found.dtype == "int32" and found.zero.any() and x.value.data is None:  # which may wrap as it is dequantised
        return None
    if not found.is_single and op not in ("Identity", "Transpose"):
        return None
    values = movement.HANDLERS[op](call.on(x.value))
    if not found.is_single and op == "Transpose":
        rank = len(x.value.dims)
        order = call.get("perm", tuple(reversed(range(rank))))
        found = replace(found, axis=[axis % rank for axis in order].index(found.axis + rank) - rank)
    elif op in CROSSED and not x.early and x.value.data is None:
        # The runtime puts in a new pair.
        uses = sum(len(call.scope.readers[name]) + (name in call.scope.outputs) for name in call.node.outputs)
        found = replace(found, widened=found.dtype == "int8" and found.has_zero and uses == 1)
    x = replace(x, scaling=found, fuses=x.fuses and op in CROSSED)
    return [replace(x, value=value) for value in ([values] if isinstance(values, Value) else values)]
