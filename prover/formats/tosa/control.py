"""The errors of control flow. What its blocks compute is not modelled."""

import math
from collections.abc import Sequence

from prover.formats.tosa.document import Block
from prover.formats.tosa.operation import Operation, error_if
from prover.formats.tosa.values import Value

Types = list[tuple[str, tuple[int, ...]]]


def _block(op: Operation, role: str) -> Block:
    name = str(op.entry.attribute.get(f"{role}_graph", op.entry.attribute.get(f"{role}_branch", "")))
    error_if(name not in op.translation.document.others, f"{role}_graph names {name!r}, which is no other block")
    return op.translation.document.others[name]


def _declared(op: Operation, block: Block, names: Sequence[str]) -> Types:
    tensors = {tensor.name: tensor for tensor in block.tensors}
    for name in names:
        error_if(name not in tensors, f"block {block.name!r} declares no tensor {name!r}")
    return [(op.translation.document.type_name(tensors[name].type), tensors[name].shape) for name in names]


def _types(values: Sequence[Value]) -> Types:
    return [(value.type, tuple(-1 if n is None else n for n in value.shape or ())) for value in values]


def _is_condition(types: Types) -> bool:
    return [(type, math.prod(shape)) for type, shape in types] == [("BOOL", 1)]


def _check_ends(op: Operation, role: str, inputs: Types, outputs: Types | None = None) -> None:
    block = _block(op, role)
    error_if(_declared(op, block, block.inputs) != inputs, f"the inputs of {role}_graph must match input_list")
    found = _declared(op, block, block.outputs)
    if outputs is None:
        error_if(not _is_condition(found), f"{role}_graph must give one BOOL of size 1")
    else:
        error_if(found != outputs, f"the outputs of {role}_graph must match output_list")


def cond_if(op: Operation) -> None:
    error_if(not _is_condition(_types(op.inputs[:1])), "the condition must be a BOOL of size 1")
    for role in ("then", "else"):
        _check_ends(op, role, _types(op.inputs[1:]), _types(op.outputs))


def while_loop(op: Operation) -> None:
    carried = _types(op.inputs)
    error_if(_types(op.outputs) != carried, "output_list must match input_list")
    _check_ends(op, "cond", carried)
    _check_ends(op, "body", carried, carried)


CHECKS = {"COND_IF": cond_if, "WHILE_LOOP": while_loop}
