"""Tells a network's integers from its shapes, indices and masks, to decide what may go unclaimed.

Arithmetic on shapes alone is no claim. Any other arithmetic is claimed, or else listed as an assumption.
"""

from collections.abc import Iterator
from enum import IntEnum

from .catalogue import CONTROL, DEQUANTISE, POSITIONS, PREDICATES, PRODUCTS
from .protos import TYPE_NAMES
from .scope import Call, Scope
from .values import NARROW, Origin, Value

_REPEATS = ("ConstantOfShape", "Expand", "Tile")
_ALL_INDICES = {"ConstantOfShape", "OneHot", "Range", "Shape", "Size", "com.microsoft.EmbedLayerNormalization"}
# Past their first operand, these take only indices or lengths.
_THEN_INDICES = {
    *("CumSum", "Expand", "Gather", "GatherElements", "GatherND", "Reshape", "Resize", "Slice", "Split"),
    *("Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze", "com.microsoft.Attention"),
}
_SCATTERS = {"Pad", "ScatterElements", "ScatterND"}
_TAKE_DATA = CONTROL | PRODUCTS | DEQUANTISE | {"ArgMax", "ArgMin", "TopK"}


class _Use(IntEnum):
    INDEX = 0
    MASK_OR_LENGTH = 1  # or data: nothing in the file tells them apart
    DATA = 2


def origin(call: Call, result: Value) -> Origin:
    op, found = call.node.op, _of_operands(call)
    if result.data is not None or op in ("Shape", "Size"):
        return Origin.SHAPE
    if result.dtype in NARROW:
        return Origin.NETWORK
    if op in POSITIONS and result.dtype == "int64":
        return Origin.PLACE
    if result.dtype == "bool" or (op.startswith("Cast") and result.is_integer and not call[0].is_integer):
        return min(found, Origin.EITHER)
    # A table or a filling may hold anything, wherever its indices or its shape come from.
    if op.startswith("Gather") and call[0].data is not None:
        return max(found, Origin.EITHER if result.is_integer else Origin.NETWORK)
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


def leave_unclaimed(call: Call) -> None:
    if _of_operands(call) is not Origin.SHAPE:
        call.scope.unclaimed.append(f"{call.node.op} {call.node.name!r}")


def assume_unclaimed(scope: Scope) -> None:
    if scope.unclaimed:
        places = ", ".join(dict.fromkeys(scope.unclaimed))
        scope.draft.assume("unclaimed", f"these compute indices, masks or lengths, which fit their types: {places}")


def _use(call: Call) -> _Use:
    return max(_uses(call), default=_Use.INDEX)


def _uses(call: Call) -> Iterator[_Use]:
    """What becomes of a node's results, and of the integers made from them.

    An int64 is ONNX's type for masks and lengths too, so it may become a float, and a list of them an output.
    """
    scope, is_list = call.scope, all(len(v.shape) < 2 for v in call.given if v.shape is not None)
    dtype = TYPE_NAMES.get(call.get("to", 0), "") if call.node.op == "Cast" else call[0].dtype
    may_steer = scope.has_control and not any(value.unbounded for value in call.given)
    pending, seen = [(name, dtype == "int64") for name in call.node.outputs], set(call.node.outputs)
    while pending:
        name, is_int64 = pending.pop()
        if name in scope.outputs:
            yield _Use.MASK_OR_LENGTH if is_int64 and is_list else _Use.DATA
        for reader in scope.readers[name]:
            places = {place for place, read in enumerate(reader.inputs) if read == name}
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
