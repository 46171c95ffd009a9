"""A node that a user's plug-in describes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx

from prover.formats.reading.call import NotModelled, unknown_unless
from prover.graph.draft import Output
from prover.plugins.description import why_not_described
from prover.plugins.loading import Plugged
from prover.plugins.op import Declined, Fault
from prover.plugins.value import Declared
from prover_encodings.errors import expect
from prover_encodings.operators.faults import KernelFault
from prover_encodings.shapes import fixed

from . import constants, inference
from .faults import Refused
from .protos import UNKNOWN_TYPE, text
from .scope import Call
from .values import HidesIntegers, Value

_PLAIN = "INT", "FLOAT", "INTS", "FLOATS"


def translate(call: Call) -> Sequence[Value] | None:
    """None unless a plug-in describes the operator."""
    plugged = call.scope.plugged(call.node)
    try:
        return _described(call, plugged) if plugged else None
    except (Declined, NotModelled) as reason:
        raise HidesIntegers(str(reason)) from None
    except Fault as fault:
        raise Refused(KernelFault("kernel.constants", 1, (0, 0), str(fault))) from None


def _described(call: Call, plugged: Plugged) -> Sequence[Value]:
    scope, node = call.scope, call.node
    expect(call.given, "it has no input")
    unknown_unless(all(x.shape is not None for x in call.given), "the shape of an operand is not known")
    inputs = [Declared(x.dtype, fixed(x.shape or ()), x.data) if x else None for x in call.inputs]
    outputs = [Declared(y.dtype, None) for y in inference.results(call)]
    unknown_unless(
        all(y.dtype != UNKNOWN_TYPE for y in outputs), "the file gives a result no type; add it to `value_info`"
    )
    if reason := why_not_described([*inputs, *outputs]):
        raise NotModelled(reason)

    call.draft.assume("plugin", plugged.assumption.text)
    traced = plugged.traced(inputs, outputs, _attributes(call))
    unknown_unless(not traced.states or scope.file.subgraph is None, "it has a state, and lies in a subgraph")
    numbers = [call.draft.state(replace(state, name=f"{node.name}/{state.name}")) for state in traced.states]
    states = [Value(state.dtype, state.shape, tensor=n) for state, n in zip(traced.states, numbers, strict=True)]
    results = [Output(y.dtype) for y in outputs] + [Output(state.dtype) for state in states]
    made = scope.node(traced.operator, [*call.given, *states], results, node.name, node.proto.op_type)
    for number, after in zip(numbers, made[len(outputs) :], strict=True):
        call.draft.assign(number, scope.tensor(after))
    return made[: len(outputs)]


def _attributes(call: Call) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for attribute in call.node.proto.attribute:
        name = text(attribute.name)
        if attribute.type == onnx.AttributeProto.STRING:
            found[name] = call.get(name, "")
        elif attribute.type == onnx.AttributeProto.TENSOR:
            found[name] = constants.stored_value(attribute.t, None, call.scope.file.folder).data
        elif onnx.AttributeProto.AttributeType.Name(attribute.type) in _PLAIN and not attribute.ref_attr_name:
            found[name] = onnx.helper.get_attribute_value(attribute)
    return found
