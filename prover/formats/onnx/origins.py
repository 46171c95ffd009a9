"""Tells a network's integers from its shapes, indices and masks, to decide what may go unclaimed.

Arithmetic on shapes alone is no claim. Any other arithmetic is claimed, or else listed as an assumption.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum

from prover_encodings.operators.unclaimed import Held

from .catalogue import CONTROL, DEQUANTISE, HOLD_ALL, HOLD_FIRST, POSITIONS, PREDICATES, PRODUCTS
from .protos import TYPE_NAMES
from .scope import Call, Scope
from .values import BYTES, NARROW, NIBBLES, Origin, Value

_REPEATS = ("ConstantOfShape", "Expand", "Tile")
_ALL_INDICES = {"ConstantOfShape", "OneHot", "Range", "Shape", "Size", "com.microsoft.EmbedLayerNormalization"}
# Past their first operand, these take only indices or lengths.
_THEN_INDICES = {
    *("CumProd", "CumSum", "Expand", "Gather", "GatherElements", "GatherND", "Reshape", "Resize", "Slice", "Split"),
    *("Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze", "com.microsoft.Attention", "com.microsoft.GatherND"),
}
_SCATTERS = {"Pad", "ScatterElements", "ScatterND"}
_TAKE_DATA = CONTROL | PRODUCTS | DEQUANTISE | {"ArgMax", "ArgMin", "TopK"}


class _Use(IntEnum):
    INDEX = 0
    MASK_OR_LENGTH = 1  # or data: nothing in the file tells them apart
    LIST = 2  # an output of the graph, which may be lengths
    DATA = 3


def origin(call: Call, result: Value) -> Origin:
    op, found = call.node.op, _of_operands(call)
    if result.data is not None or op in ("Shape", "Size"):
        return Origin.SHAPE
    if result.dtype in NARROW or call.scope.plugged(call.node):
        return Origin.NETWORK
    if op in POSITIONS and result.dtype == "int64":
        return Origin.PLACE
    if result.dtype == "bool" or (op.startswith("Cast") and result.is_integer and not call[0].is_integer):
        return min(found, Origin.EITHER)
    # A table or a filling may hold anything, wherever its indices or its shape come from.
    if "Gather" in op and call[0].data is not None:
        return Origin.EITHER if result.is_integer and found < Origin.NETWORK else Origin.NETWORK
    return max(found, Origin.EITHER) if op in _REPEATS else found


def _of_operands(call: Call) -> Origin:
    if call.node.op in PRODUCTS | DEQUANTISE or any(value.dtype in NARROW for value in call.given):
        return Origin.NETWORK
    if all(value.data is not None for value in call.given):
        return Origin.EITHER  # constants that were not folded
    return max(value.origin for value in call.given)


def may_go_unclaimed(call: Call) -> bool:
    """Whether a node computes only shapes, indices, masks or lengths."""
    found = _of_operands(call)
    return found <= Origin.PLACE or (found < Origin.NETWORK and _use(call) is not _Use.DATA)


def is_claimed(call: Call) -> bool:
    """Indices are claimed too, unless that could only fail for want of a range."""
    found = _of_operands(call)
    if not may_go_unclaimed(call):
        return True
    if found is Origin.SHAPE or any(v.unbounded or v.known is not v.data for v in call.given):
        return False
    return found < Origin.WIDE_INPUT or (call[0].dtype == "int32" and _use(call) is _Use.INDEX)


def has_range(value: Value) -> bool:
    """Whether a proof knows more of an integer than a wide type."""
    return value.origin is not Origin.WIDE_INPUT and not value.unbounded and value.known is value.data


def is_data(value: Value) -> bool:
    """Whether it is known to be no shape, index or mask."""
    if not value.is_integer or value.dtype == "bool":
        return False
    return value.data is not None or value.origin in (Origin.EITHER, Origin.NETWORK)


def hold_operands(call: Call) -> None:
    """Gives profiles a site for each integer that a back end must hold, even if the node only narrows it."""
    op = call.node.op
    operands = call.inputs[: None if op in HOLD_ALL or op == "Clip" else int(op in HOLD_FIRST)]
    integers = {place: v for place, v in enumerate(operands) if v and v.is_integer and 0 not in (v.shape or ())}
    held = {place: v for place, v in integers.items() if v.known is None and _is_held(call, v)}
    if held and op != "Clip":  # whose constant ends a back end brings within its own type
        held |= {place: v for place, v in integers.items() if v.data is not None and v.dtype != "bool"}
    for place, value in sorted(held.items()):
        call.emit(Held(place), value)


def _is_held(call: Call, value: Value) -> bool:
    if value.dtype == "bool" or value.origin <= Origin.PLACE:
        return False
    if value.dtype in (*BYTES, *NIBBLES):  # which any register holds; a quantised model would be full of such sites
        return value.tensor in call.draft.inputs and not call.node.op.startswith("Cast")
    if has_range(value) or value.origin is Origin.NETWORK or value.dtype != "int64":
        return True
    if max(_uses_of(call, [value.name], value.dtype), default=_Use.INDEX) >= _Use.LIST:
        return True
    leave_unclaimed(call)
    return False


def leave_unclaimed(call: Call) -> None:
    if _of_operands(call) is not Origin.SHAPE:
        call.scope.unclaimed.append(f"{call.node.op} {call.node.name!r}")


def assume_unclaimed(scope: Scope) -> None:
    if scope.unclaimed:
        places = ", ".join(dict.fromkeys(scope.unclaimed))
        scope.draft.assume("unclaimed", f"these compute indices, masks or lengths, which fit their types: {places}")


def _use(call: Call) -> _Use:
    dtype = TYPE_NAMES.get(call.get("to", 0), "") if call.node.op == "Cast" else call[0].dtype
    return max(_uses_of(call, call.node.outputs, dtype), default=_Use.INDEX)


def _uses_of(call: Call, names: Sequence[str], dtype: str) -> Iterator[_Use]:
    """What becomes of some of a node's tensors, and of the integers made from them.

    An int64 is ONNX's type for masks and lengths too, so it may become a float, and a list of them an output.
    """
    scope, is_list = call.scope, all(len(v.shape) < 2 for v in call.given if v.shape is not None)
    may_steer = scope.has_control and not any(value.unbounded for value in call.given)
    pending, seen = [(name, dtype == "int64") for name in names], set(names)
    while pending:
        name, is_int64 = pending.pop()
        if name in scope.outputs:
            yield _Use.LIST if is_int64 and is_list else _Use.DATA
        for reader in scope.readers[name]:
            places = {place for place, read in enumerate(reader.inputs) if read == name}
            if scope.plugged(reader):
                yield _Use.DATA
            indexes = (reader.op in _THEN_INDICES and 0 not in places) or (reader.op in _SCATTERS and places == {1})
            if indexes or reader.op in _ALL_INDICES:
                continue
            target = TYPE_NAMES.get(reader.get("to", 0), "") if reader.op == "Cast" else ""
            if reader.op in PREDICATES or target == "bool":
                is_mask = set(reader.outputs).isdisjoint(scope.outputs) and not may_steer
                yield _Use.MASK_OR_LENGTH if is_mask else _Use.DATA
            elif is_int64 and target.startswith("float"):
                yield _Use.MASK_OR_LENGTH
            elif target in NARROW or reader.op in _TAKE_DATA:
                yield _Use.DATA
            else:
                fresh = set(filter(None, reader.outputs)) - seen
                seen |= fresh
                pending += [(output, is_int64 and target in ("", "int64")) for output in fresh]
