"""COND_IF and WHILE_LOOP."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from prover.formats.reading.call import unknown_unless
from prover.formats.reading.flow import Body
from prover.formats.tosa.document import Block
from prover.formats.tosa.operation import Operation, error_if
from prover.formats.tosa.values import Value
from prover_encodings.operators.movement import Reshape
from prover_encodings.shapes import Shape, filled, is_fixed

Types = list[tuple[str, Shape | None]]


def _block(op: Operation, role: str) -> Block:
    name = op.entry.blocks.get(role, "")
    error_if(name not in op.translation.document.others, f"{role}_graph names {name!r}, which is no other block")
    return op.translation.document.others[name]


def _declared(op: Operation, block: Block, names: Sequence[str]) -> Types:
    tensors = block.entries()
    for name in names:
        error_if(name not in tensors, f"block {block.name!r} declares no tensor {name!r}")
    return [(op.translation.document.type_name(tensors[name].type), tensors[name].dims) for name in names]


def _types(values: Sequence[Value]) -> Types:
    return [(value.type, value.shape) for value in values]


def _match(these: Types, those: Types) -> bool:
    """A length that either leaves open matches any."""
    return len(these) == len(those) and all(
        a == b and (s is None or t is None or (len(s) == len(t) and all(map(_may_be_equal, s, t))))
        for (a, s), (b, t) in zip(these, those, strict=True)
    )


def _may_be_equal(m: int | None, n: int | None) -> bool:
    return m == n or None in (m, n)


def _is_condition(types: Types) -> bool:
    return [(type, math.prod(filled(shape or (), 1))) for type, shape in types] == [("BOOL", 1)]


def _check_ends(op: Operation, role: str, inputs: Types, outputs: Types | None = None) -> None:
    block = _block(op, role)
    error_if(
        not _match(_declared(op, block, block.inputs), inputs), f"the inputs of {role}_graph must match input_list"
    )
    found = _declared(op, block, block.outputs)
    if outputs is None:
        error_if(not _is_condition(found), f"{role}_graph must give one BOOL of size 1")
    else:
        error_if(not _match(found, outputs), f"the outputs of {role}_graph must match output_list")


def _cond_if(op: Operation, body_of: Callable[[Block], Body]) -> list[int]:
    error_if(not _is_condition(_types(op.inputs[:1])), "the condition must be a BOOL of size 1")
    for role in ("then", "else"):
        _check_ends(op, role, _types(op.inputs[1:]), _types(op.outputs))
    condition, *operands = _operands(op)
    return op.translation.flow.branch(condition, operands, body_of(_block(op, "then")), body_of(_block(op, "else")))


def _while_loop(op: Operation, body_of: Callable[[Block], Body]) -> list[int]:
    carried = _types(op.inputs)
    error_if(not _match(_types(op.outputs), carried), "output_list must match input_list")
    _check_ends(op, "cond", carried)
    _check_ends(op, "body", carried, carried)
    return op.translation.flow.loop(_operands(op), body_of(_block(op, "cond")), body_of(_block(op, "body")))


def _operands(op: Operation) -> list[int]:
    unknown_unless(op.has_shapes, "the shape of an operand is not known")
    return [op.translation.remembered(replace(value)) for value in op.inputs]


TRANSLATORS = {"COND_IF": _cond_if, "WHILE_LOOP": _while_loop}


def translate_control(op: Operation, body_of: Callable[[Block], Body]) -> None:
    translation = op.translation
    with translation.flow.operator(op.output.name if op.outputs else op.name, op.name):
        results = TRANSLATORS[op.name](op, body_of)
        unknown_unless(
            all(is_fixed(op.draft.tensors[index].shape) for index in results), "the shape of a result is not known"
        )
    for output, index in zip(op.outputs, results, strict=True):
        found = translation.value_at(index, output)
        output.floating, output.data = found.floating, found.data
        if found.data is None:
            replace(op, outputs=[output]).emit(Reshape(found.dims), [found], found.dims)
