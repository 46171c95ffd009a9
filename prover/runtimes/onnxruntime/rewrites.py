"""What the runtime's optimiser does to a QDQ file before it fuses, where that changes the integers or their sums.

Each rule reads the shapes, types and constants of a finished translation, and gives the nodes that it replaces.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from prover.formats.onnx import movement
from prover.formats.onnx.catalogue import ACTIVATIONS, CROSSED, DEQUANTISE, QUANTISE
from prover.formats.onnx.protos import declared_shape
from prover.formats.onnx.quantised import quantised_type, scaling
from prover.formats.onnx.scope import File, FileNode, Scope
from prover.formats.onnx.values import NARROW, Value
from prover.formats.reading.call import NotModelled
from prover.formats.reading.scaling import Scaling
from prover_encodings.errors import InvalidOperator
from prover_encodings.shapes import fixed

from .call import Call
from .layers import transpose_after
from .optimisers import X86


@dataclass(frozen=True)
class _Edit:
    """`new` takes the place of the `old` nodes. Readers of a name in `aliases` get its value instead."""

    old: tuple[FileNode, ...]
    new: tuple[FileNode, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    constants: Mapping[str, Value] = field(default_factory=dict)


def rewritten(scope: Scope, calls: Sequence[Call]) -> File | None:
    """The file after the first rule that applies to it; None if none does."""
    if not any(node.op in DEQUANTISE for node in scope.nodes):
        return None
    for rule in _no_operation, _swapped_gemm, _added_bias, _folded_pad, _second_pair, _like_quantiser:
        if edits := list(_edits(calls, rule)):
            return _edited(scope.file, edits)
    return None


def _edits(calls: Sequence[Call], rule: Callable[[Call], _Edit | None]) -> Iterator[_Edit]:
    taken: set[FileNode] = set()
    for call in calls:
        try:
            edit = rule(call) if call.node.outputs and call.node.inputs else None
        except (NotModelled, InvalidOperator):
            continue
        if edit and taken.isdisjoint(edit.old) and all(_is_inner(call.scope, name) for name in edit.aliases):
            taken.update(edit.old)
            yield edit


def _is_inner(scope: Scope, name: str) -> bool:
    """Neither an output, nor read by a subgraph."""
    return name not in scope.outputs and all(
        reader.reads.count(name) == reader.inputs.count(name) for reader in scope.readers[name]
    )


def _edited(file: File, edits: list[_Edit]) -> File:
    replaced = {node: edit.new if node is edit.old[-1] else () for edit in edits for node in edit.old}
    aliases = {name: other for edit in edits for name, other in edit.aliases.items()}

    def resolved(name: str) -> str:
        while name in aliases:
            name = aliases[name]
        return name

    nodes = [
        replace(node, inputs=tuple(map(resolved, node.inputs)), reads=tuple(map(resolved, node.reads)))
        for old in file.nodes
        for node in replaced.get(old, (old,))
    ]
    constants = {name: value for edit in edits for name, value in edit.constants.items()}
    return replace(file, nodes=nodes, constants={**file.constants, **constants})


def _changed(node: FileNode, inputs: tuple[str, ...], outputs: tuple[str, ...], **attributes: Any) -> FileNode:
    proto = onnx.NodeProto(op_type=node.proto.op_type)
    proto.attribute.extend(attribute for attribute in node.proto.attribute if attribute.name not in attributes)
    proto.attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
    return replace(node, proto=proto, inputs=inputs, outputs=outputs, reads=tuple(filter(None, inputs)))


def _follower(scope: Scope, node: FileNode) -> FileNode | None:
    readers = scope.followers(node.outputs[0])
    return readers[0] if len(readers) == 1 and readers[0].outputs else None


_RESHAPE = onnx.NodeProto(op_type="Reshape")

_NEUTRAL = {"Add": (0, (0, 1)), "Mul": (1, (0, 1)), "Sub": (0, (1,)), "Div": (1, (1,))}
"""The constant that changes nothing, and the operands that it may be."""


def _no_operation(call: Call) -> _Edit | None:
    node, op, kept = call.node, call.node.op, 0
    if op in _NEUTRAL and len(call.given) == 2:
        neutral, places = _NEUTRAL[op]
        found = [p for p in places if (data := call[p].data) is not None and data.size == 1 and data == neutral]
        if not found or call[0].dtype != "float32":
            return None
        kept = 1 - found[0]
    elif op == "Expand":
        call.constant(1)
    elif op == "Dropout":
        movement.HANDLERS[op](call)
    elif op not in ("Cast", "Identity"):
        return None
    x, result = call[kept], call.scope.values[node.outputs[0]]
    if (x.dtype, x.shape) != (result.dtype, result.shape) or x.shape is None or x.known is not None:
        return None
    return _Edit((node,), aliases={node.outputs[0]: node.inputs[kept]}) if x.dtype in (*NARROW, "float32") else None


def _like_quantiser(call: Call) -> _Edit | None:
    """Of nodes that quantise one tensor alike, the first does for all."""
    node, scope = call.node, call.scope

    def key(other: FileNode) -> object:
        operands = zip(other.inputs, scope.call_of(other).inputs, strict=True)
        return other.op, [_identity(name, value) for name, value in operands], list(other.proto.attribute)

    if node.op not in QUANTISE or call[0].known is not None:
        return None
    readers = scope.readers[node.inputs[0]]
    first = next(r for r in readers if r is node or (key(r) == key(node) and r.outputs[0] not in scope.outputs))
    return None if first is node else _Edit((node,), aliases={node.outputs[0]: first.outputs[0]})


def _identity(name: str, value: Value | None) -> object:
    """The runtime makes one constant of single floats that are equal."""
    if value and value.data is not None and value.data.size == 1 and value.dtype == "float32":
        return value.shape, value.data.item()
    return name


def _second_pair(call: Call) -> _Edit | None:
    """Two pairs of QuantizeLinear and DequantizeLinear in a row become one, over the range that they share."""
    scope, chain = call.scope, [call.node]
    for _ in range(2):
        chain += filter(None, [_follower(scope, chain[-1])])
    chain += scope.followers(chain[2].outputs[0]) if len(chain) == 3 else []
    kinds = [QUANTISE if place in (0, 2) else DEQUANTISE for place in range(len(chain))]
    if len(chain) < 4 or any(node.op not in ops for node, ops in zip(chain, kinds, strict=True)):
        return None
    calls = [scope.call_of(node) for node in chain]
    first, back, second, *rest = (scaling(c, 1, quantised_type(calls[0])) for c in calls)
    paired = first.same(back) and all(map(second.same, rest)) and first.dtype == second.dtype in NARROW
    if not paired or not all(c.optional(2) for c in calls):
        return None
    if first.same(second):
        return None  # merging them changes nothing
    alike = abs(first.scale - second.scale) < 1e-20 and first.zero == second.zero
    shared = (first.scale.reshape(()), first.zero.reshape(())) if alike else _shared(first, second)
    names = _fresh(scope, f"{chain[0].outputs[0]}#scale"), _fresh(scope, f"{chain[0].outputs[0]}#zero_point")
    constants = {name: replace(Value.of(a), name=name) for name, a in zip(names, shared, strict=True)}
    quantiser = _changed(chain[0], (chain[0].inputs[0], *names), chain[0].outputs)
    ends = [_changed(node, (chain[0].outputs[0], *names), node.outputs) for node in chain[3:]]
    return _Edit(tuple(chain), (quantiser, *ends), constants=constants)


def _shared(first: Scaling, second: Scaling) -> tuple[Any, Any]:
    (lo, hi), pairs = first.limit, (first, second)
    with np.errstate(all="ignore"):
        least = max(np.float32(lo - s.zero.item()) * s.scale[0] for s in pairs)
        most = min(np.float32(hi - s.zero.item()) * s.scale[0] for s in pairs)
        scale = (most - least) / np.float32(hi - lo)
        zero = float(np.float32(lo) - least / scale)
        return np.array(scale), np.array(np.trunc(zero + np.copysign(0.5, zero))).astype(first.dtype)


def _fresh(scope: Scope, name: str) -> str:
    while name in scope.values:
        name += "#"
    return name


def _folded_pad(call: Call) -> _Edit | None:
    """Zeros around an image become the padding of the window that reads it."""
    node, reader = call.node, _follower(call.scope, call.node)
    if node.op != "Pad" or not reader or reader.op not in ("AveragePool", "Conv") or not call[0].dequantised:
        return None
    pads, rank = call.integers(1, "pads"), len(call[0].dims)
    own = reader.get("pads", ()) or (0,) * 2 * (rank - 2)
    image = pads[2:rank] + pads[rank + 2 :]
    plain = call.get("mode", "constant") == "constant" and movement.pads_with_zero(call) and not call.optional(3)
    if not plain or len(image) != len(own) or min(pads) < 0 or sum(image) != sum(pads):
        return None
    if reader.inputs[0] != node.outputs[0] or reader.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    counts = {"count_include_pad": 1} if reader.op == "AveragePool" else {}
    if counts and any(own) and not reader.get("count_include_pad", 0):
        return None
    inputs, total = (node.inputs[0], *reader.inputs[1:]), [a + b for a, b in zip(image, own, strict=True)]
    return _Edit((node, reader), (_changed(reader, inputs, reader.outputs, pads=total, **counts),))


def _swapped_gemm(call: Call) -> _Edit | None:
    """The transpose of a product is the other product of the transposes. It is left alone if no kernel takes that."""
    node, reader = call.node, transpose_after(call)
    a, b = (call[0].stored, call[1].stored) if reader else (None, None)
    if not (reader and a and b):
        return None
    again = any(other.op == "Transpose" for other in call.scope.readers[reader.outputs[0]])
    may_fuse = b.scaling.is_single and (X86.held(b.scaling) == "uint8" or a.scaling.dtype == "int8")
    if not (again or may_fuse):
        return None
    swaps = {"transA": int(not call.get("transB", 0)), "transB": int(not call.get("transA", 0))}
    return _Edit((node, reader), (_changed(node, node.inputs[::-1], reader.outputs, **swaps),))


def _added_bias(call: Call) -> _Edit | None:
    """An Add after a MatMul, or a Sum after a Gemm, becomes the bias of a Gemm."""
    node, scope, reader = call.node, call.scope, _follower(call.scope, call.node)
    if not reader or (node.op, reader.op) not in (("MatMul", "Add"), ("Gemm", "Sum")) or call.optional(2):
        return None
    quantised = call[1].dequantised or (call[1].data is not None and scope.is_quantised(reader, CROSSED | ACTIVATIONS))
    if len(reader.inputs) != 2 or not (call[0].stored and quantised) or len(call[1].dims) != 2:
        return None
    (name,) = (name for name in reader.inputs if name != node.outputs[0])
    shape, (*rows, columns) = scope.values[name].dims, scope.values[node.outputs[0]].dims
    if len(rows) == 1 and shape in ((columns,), (1, columns), (*rows, 1), (*rows, columns)):
        return _Edit((node, reader), (_gemm(node, node.inputs[0], name, reader.outputs[0]),))
    if shape != (columns,) or not _has_fixed_inputs(scope):
        return None
    # The runtime reshapes the operand to a matrix, and the result back.
    x, y, flat, whole = (_fresh(scope, f"{node.outputs[0]}#{part}") for part in ("rows", "product", "flat", "whole"))
    shapes = {flat: (-1, fixed(call[0].dims)[-1]), whole: fixed((*rows, columns))}
    before = replace(_changed(node, (node.inputs[0], flat), (x,)), op="Reshape", proto=_RESHAPE)
    after = replace(_changed(reader, (y, whole), reader.outputs), op="Reshape", proto=_RESHAPE)
    constants = {key: replace(Value.of(np.array(lengths, np.int64)), name=key) for key, lengths in shapes.items()}
    return _Edit((node, reader), (before, _gemm(node, x, name, y), after), constants=constants)


def _gemm(node: FileNode, x: str, bias: str, result: str) -> FileNode:
    return replace(_changed(node, (x, node.inputs[1], bias), (result,), beta=1.0), op="Gemm")


def _has_fixed_inputs(scope: Scope) -> bool:
    return all(None not in (declared_shape(info.type) or ()) for info in scope.model.graph.input)
