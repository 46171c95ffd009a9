"""Plain operators on integers. Those on the network's values are claims, and those on indices are not."""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from prover.formats.reading.call import need
from prover.graph.draft import Output
from prover_encodings.algebra import contains
from prover_encodings.errors import expect
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Dequantise
from prover_encodings.operators.linear import MatMul
from prover_encodings.operators.logic import Cast
from prover_encodings.operators.pointwise import Add, Multiply, Subtract
from prover_encodings.operators.ranking import PlaceOfExtreme
from prover_encodings.sites import INTEGER_TYPES

from .catalogue import DEQUANTISE, MOVE, POSITIONS, PREDICATES, PRODUCTS
from .protos import TYPE_NAMES
from .scope import Call, Handler, from_end
from .values import BYTES, Origin, Value

_ARITHMETIC: dict[str, Operator] = {"Add": Add(), "Sub": Subtract(), "Mul": Multiply()}
_NARROW = (*BYTES, "int16", "uint16")
_NUMPY_TYPES = {*INTEGER_TYPES, "float16", "float32", "float64"} - {"int4", "uint4", "int48"}

_ALL_INDICES = {"ConstantOfShape", "OneHot", "Range", "Shape", "Size", "com.microsoft.EmbedLayerNormalization"}
# Past their first operand, these take only indices or lengths.
_THEN_INDICES = {
    *("CumSum", "Expand", "Gather", "GatherElements", "GatherND", "Reshape", "Resize", "Slice", "Split"),
    *("Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze", "com.microsoft.Attention"),
}
_SCATTERS = {"Pad", "ScatterElements", "ScatterND"}
_TAKE_DATA = PRODUCTS | DEQUANTISE | {"ArgMax", "ArgMin", "TopK"}


def origin(call: Call, result: Value) -> Origin:
    if result.dtype in _NARROW:
        return Origin.NETWORK
    if not result.is_integer or result.known is not None or (call.node.op in POSITIONS and result.dtype == "int64"):
        return Origin.POSITION
    # A table may hold anything, wherever its indices come from.
    looks_up = call.node.op.startswith("Gather") and call[0].data is not None
    return (
        Origin.EITHER
        if result.dtype == "bool"
        else max(_of_operands(call), Origin.EITHER if looks_up else Origin.POSITION)
    )


def _of_operands(call: Call) -> Origin:
    if call.node.op in PRODUCTS or any(value.dtype in _NARROW for value in call.given):
        return Origin.NETWORK
    return max((v.origin if v.is_integer else Origin.EITHER for v in call.given), default=Origin.POSITION)


class _Use(IntEnum):
    INDEX = 0
    MASK_OR_LENGTH = 1  # or data: nothing in the file tells them apart
    DATA = 2


def is_index_arithmetic(call: Call) -> bool:
    """Whether an operator on integers computes only shapes, indices or masks. A guess gets a warning."""
    found, node = _of_operands(call), call.node
    if found is not Origin.EITHER:
        return found is Origin.POSITION
    use = max(_uses(call), default=_Use.INDEX)
    if use is _Use.MASK_OR_LENGTH and node.op not in MOVE:
        warning = f"{call.place} is taken to compute a mask or a length, so nothing is claimed of it"
        call.draft.warn(warning, topic=(node.op, use))
    return use is not _Use.DATA


def _uses(call: Call) -> Iterator[_Use]:
    """What becomes of a node's results, and of the integers made from them.

    An int64 is ONNX's type for masks and lengths too, so it may become a float, and a list of them an output.
    """
    scope, is_list = call.scope, all(len(v.shape) < 2 for v in call.given if v.shape is not None)
    pending, seen = [(name, call[0].dtype == "int64") for name in call.node.outputs], set(call.node.outputs)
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
                yield _Use.MASK_OR_LENGTH if set(reader.outputs).isdisjoint(scope.outputs) else _Use.DATA
            elif is_int64 and target.startswith("float"):
                yield _Use.MASK_OR_LENGTH
            elif target in _NARROW or reader.op in _TAKE_DATA:
                yield _Use.DATA
            else:
                fresh = set(filter(None, reader.outputs)) - seen
                seen |= fresh
                pending += [(output, is_int64 and target in ("", "int64")) for output in fresh]


def _arithmetic(call: Call) -> Value:
    need(not is_index_arithmetic(call), "it is index arithmetic")
    a, b = call[0], call[1]
    need(a.dtype == b.dtype and a.shape is not None and b.shape is not None and call.opset >= 7, "of its operands")
    return call.emit(_ARITHMETIC[call.node.op], a, b, zero=0)


def _matmul(call: Call) -> Value:
    a, b = call[0], call[1]
    need(a.dtype == b.dtype and a.dtype in ("int32", "int64"), f"it multiplies {a.dtype}")
    need(min(len(a.dims), len(b.dims)) >= 2, "an operand is a vector")
    call.check_depth(b, b.dims[-2])
    return call.emit(MatMul(accumulator=Accumulator(int(a.dtype[3:]), 0, wraps=True)), a, b, zero=0)


def cast(call: Call) -> Value:
    x = call[0]
    dtype = call[1].dtype if call.node.op == "CastLike" else TYPE_NAMES.get(call.get("to", 0), "")
    expect(dtype, "there is no such type")
    if dtype == x.dtype:
        return x
    need(dtype in _NUMPY_TYPES and x.dtype in _NUMPY_TYPES, "of its types")
    if x.data is not None:
        with np.errstate(all="ignore"):
            return Value.of(x.data.astype(dtype))
    need(x.is_integer, "only a cast from an integer is replayed")
    if dtype not in INTEGER_TYPES:
        need(dtype == "float32", "of its types")
        return call.emit(Dequantise((1.0,)), x, dtype=dtype)
    widens = dtype == "bool" or contains(INTEGER_TYPES[dtype], INTEGER_TYPES[x.dtype])
    need(widens or not is_index_arithmetic(call), "it is index arithmetic")
    return call.emit(Cast(), x, dtype=dtype)


def place_of_extreme(call: Call) -> Value:
    x, node = call[0], call.node
    axis, keep = from_end(call.get("axis", 0), len(x.dims)), call.get("keepdims", 1)
    need(
        not call.get("select_last_index", 0) and (x.is_integer or x.dtype == "float32") and all(x.dims),
        "of its options",
    )
    shape = tuple(1 if a == axis else n for a, n in enumerate(x.dims, -len(x.dims)) if keep or a != axis)
    operator = PlaceOfExtreme(axis, least=node.op == "ArgMin")
    return call.scope.node(operator, [x], [Output("int64", shape=shape)], node.name, node.op)[0]


HANDLERS: dict[str, Handler] = {**dict.fromkeys(_ARITHMETIC, _arithmetic), "MatMul": _matmul}
"""For nodes whose first operand is an integer."""
