"""Kernels that are described through the interface of plug-ins."""

import re
import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flatbuffers import flexbuffers

from prover.formats.reading.call import NotModelled, unknown_unless
from prover.plugins.description import Description, why_not_described
from prover.plugins.loading import Plugged
from prover.plugins.op import Declined, Fault
from prover.plugins.value import Declared
from prover.runtimes.faults import MISCOMPUTES, BrokenLimit, Doubt
from prover.runtimes.tflite.call import Call, Operand, Translation

_DAMAGE = (struct.error, IndexError, KeyError, TypeError, ValueError, AssertionError)


def described(call: Call, description: Description | Plugged, options: Mapping[str, Any]) -> Translation:
    inputs = [_declared(x) if x else None for x in call.inputs]
    outputs = [replace(_declared(y), shape=None) if call.resized else _declared(y) for y in call.outputs]
    if reason := why_not_described([*inputs, *outputs]):
        raise NotModelled(reason)
    try:
        traced = description.traced(inputs, outputs, options)
    except Declined as declined:
        raise Doubt(str(declined)) from None
    except Fault as fault:
        raise BrokenLimit("constants", 1, (0, 0), str(fault), MISCOMPUTES) from None
    return Translation(traced.operator, call.given, states=traced.states)


def plugged_in(plugged: Plugged, call: Call) -> Translation:
    """A built-in operator's options have their names in the schema. Custom ones that are no map are `options`."""
    call.draft.assume("plugin", plugged.assumption.text)
    options = {re.sub(r"(?<=.)(?=[A-Z])", "_", field).lower(): value for field, value in call.options.items()}
    stored = custom_options(call)
    return described(call, plugged, options | ({"options": call.custom_options} if stored is None else stored))


def custom_options(call: Call) -> dict[str, Any] | None:
    """In the order in which they are stored. None if they are no FlexBuffers map; any that nest are left out."""
    if not call.custom_options:
        return {}
    try:
        stored = flexbuffers.GetRoot(call.custom_options).AsMap
        entries = ((key.AsKey, stored[place]) for place, key in enumerate(stored.Keys))
        return {key: entry.Value for key, entry in entries if not _nests(entry)}
    except _DAMAGE:
        return None


def _nests(entry: Any) -> bool:
    """A damaged file could make that go on for ever."""
    return bool(entry.IsMap or (entry.IsVector and any(each.IsVector for each in entry.AsVector)))


def _declared(x: Operand) -> Declared:
    unknown_unless(not x.by_offset, f"tensor {x.name!r} is stored outside the flatbuffer")
    return Declared(x.dtype, x.shape, x.data, tuple(x.scales.tolist()), tuple(x.zero_points.tolist()))
