"""How the runtime finds the DequantizeLinear and QuantizeLinear nodes around a float operator."""

from dataclasses import dataclass, replace

import numpy as np

from prover.formats.onnx import movement, quantised
from prover.formats.onnx.catalogue import CROSSED, QUANTISE
from prover.formats.onnx.quantised import quantised_type, scaling
from prover.formats.onnx.values import BYTES, Quantised, Value
from prover.formats.reading.scaling import Scaling
from prover_encodings.operators.faults import KernelFault

from .call import Call


@dataclass(frozen=True)
class Ending:
    """The one QuantizeLinear behind a node. It `fuses` if nothing on the way to it is needed as a float."""

    scaling: Scaling
    fuses: bool


def ending(call: Call) -> Ending | None:
    """The runtime carries a QuantizeLinear back across moves, and finds it behind activations."""
    way = call.groups.ending(call.node)
    if not way:
        return None
    quantiser = call.at(way.quantiser)
    y = scaling(quantiser, 1, quantised_type(quantiser))
    if way.moves and not y.is_single:
        return None
    clamps = ((0, np.inf) if node.op == "Relu" else movement.clip_ends(call.at(node)) for node in way.clamps)
    fuses = y.dtype in BYTES and not way.is_exposed and all(y.saturates_within(*ends) for ends in clamps)
    # After a move, the group ends in a pair that the runtime puts in.
    is_link = y.has_zero if way.moves else _is_link(call, way.quantiser.outputs[0])
    return Ending(replace(y, is_link=is_link and y.is_single), fuses)


def _is_link(call: Call, name: str) -> bool:
    """To the runtime, it is one only if both its ends give one and the same zero point."""
    zeros = [zero.data if (zero := call.at(node).optional(2)) else None for node in call.groups.link(name) or ()]
    return bool(zeros) and all(zero is not None and zero.size == 1 and zero == zeros[0] for zero in zeros)


def dequantise(call: Call) -> Value:
    result = quantised.dequantise(call)
    if result.stored and call[0].data is None and _is_link(call, call.node.inputs[0]):
        result.stored = replace(result.stored, scaling=replace(result.stored.scaling, is_link=True))
    return result


def _is_carried(call: Call) -> bool:
    """Whether the runtime puts a pair behind a move, whose QuantizeLinear names its type, as it does from set 21.

    It stops at a move that a QuantizeLinear reads. That may be the file's own, which it has first carried back.
    """
    scope, way, node = call.scope, call.groups.ending(call.node), call.node
    source = call.groups.dequantiser(node.inputs[0])
    if not source or source.op != "DequantizeLinear" or call.opset < 21 or (way and not way.clamps):
        return False
    while node is not source:
        if any(reader.op in QUANTISE for reader in scope.readers[node.outputs[0]]):
            return False
        node = scope.writers[node.inputs[0]]
    return True


def check_quantiser(call: Call) -> None:
    if call.node.has("output_dtype") and call.optional(2) and _is_link(call, call.node.outputs[0]):
        _check_retyping(call, replace(scaling(call, 1, quantised_type(call)), is_link=True))


def _check_retyping(call: Call, found: Scaling) -> None:
    """For a QuantizeLinear that names its type. The fault is a node of its own, so that the rest is still read."""
    if any(optimiser.held(found) != found.dtype for optimiser in call.runtime.optimisers):
        rule = "on x86, the runtime makes uint8 of an int8 QuantizeLinear but not of its output_dtype, and refuses that"
        fault = KernelFault("quantiser.type", 0, (1, 1), rule)
        call.scope.unknown([], [Value("int32", ())], fault, call.node.name, call.node.proto.op_type)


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
        found = replace(found, is_link=found.has_zero and call.groups.uses(call.node) == 1)
        if x.fuses and _is_carried(call):
            _check_retyping(call, found)
    is_kept = op == "Identity" and call.node.outputs[0] in call.scope.outputs
    x = replace(x, scaling=found, fuses=x.fuses and op in CROSSED and not is_kept)
    return [replace(x, value=value) for value in ([values] if isinstance(values, Value) else values)]
