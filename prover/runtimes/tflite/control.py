"""IF and WHILE. Values cross into a subgraph and back as bytes, whatever their scales."""

import math
from collections.abc import Callable, Iterator

from prover.errors import InputError, bad_input_unless
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.formats.reading.flow import Body, Flow
from prover.formats.tflite import File, FileOperator, FileTensor
from prover.graph.draft import Output
from prover.runtimes.faults import doubted_unless
from prover.runtimes.tflite.call import Call, Operand
from prover.runtimes.tflite.kernels.meaning import unit_of, written_in
from prover.words import counted
from prover_encodings.operators.faults import FAILURES
from prover_encodings.operators.movement import Reshape
from prover_encodings.shapes import describe, fixed

ROLES = {"IF": ("Then", "Else"), "WHILE": ("Cond", "Body")}


def subgraph_numbers(operator: FileOperator) -> list[int]:
    return [operator.options[f"{role}SubgraphIndex"] for role in ROLES[operator.name]]


def subgraphs(file: File, operator: FileOperator) -> list[File]:
    """The two that it runs, which must suit it."""
    if operator.subgraphs:
        return list(operator.subgraphs)
    numbers = subgraph_numbers(operator)
    unknown_unless(all(numbers), "it runs the main subgraph")
    unknown_unless(min(operator.inputs, default=-1) >= 0, "an operand is left out")
    found = [file.subgraph(number) for number in numbers]
    inputs, outputs = len(operator.inputs) - (operator.name == "IF"), len(operator.outputs)
    bad_input_unless(
        operator.name == "IF" or inputs == outputs,
        f"it has {counted(inputs, 'input')} but {counted(outputs, 'output')}",
    )
    for role, number, subgraph in zip(ROLES[operator.name], numbers, found, strict=True):
        wanted = inputs, 1 if role == "Cond" else outputs
        suits = (len(subgraph.inputs), len(subgraph.outputs)) == wanted
        bad_input_unless(suits, "subgraph {} must have {} inputs and {} outputs".format(number, *wanted))
    return found


def check_scales(file: File) -> None:
    """No value may cross to a tensor in which it means more than a step more or less."""
    for caller in file.stored_subgraphs():
        for operator in (operator for operator in caller.operators if operator.name in ROLES):
            for x, y in _crossings(caller, operator):
                is_off = x.dtype == y.dtype and any(written_in(unit_of(x), y))
                doubted_unless(
                    not is_off, f"{operator.name} hands {x.name!r} to {y.name!r}, which has another scale, unscaled"
                )


def _crossings(file: File, operator: FileOperator) -> Iterator[tuple[FileTensor, FileTensor]]:
    def tensors(owner: File, indices: tuple[int, ...]) -> list[FileTensor]:
        return [owner.tensors[index] for index in indices]

    try:
        first, second = subgraphs(file, operator)
    except (InputError, NotModelled):  # which its own node says, if it runs
        return
    given, results = tensors(file, operator.inputs[operator.name == "IF" :]), tensors(file, operator.outputs)
    for subgraph in first, second:
        yield from zip(given, tensors(subgraph, subgraph.inputs), strict=True)
    for subgraph in (first, second) if operator.name == "IF" else (second,):
        yield from zip(tensors(subgraph, subgraph.outputs), results, strict=True)
    if operator.name == "WHILE":
        yield from zip(given, results, strict=True)


def translate_control(call: Call, flow: Flow, operands: list[int], bodies: list[Body]) -> list[int]:
    """The tensors of its results."""
    unread = dict(enumerate(bodies))

    def noted(place: int) -> Body:
        def body(values: list[int]) -> list[int]:
            unread.pop(place, None)
            return bodies[place](values)

        return body

    if call.name == "IF":
        bad_input_unless(call[0].dtype == "bool" and math.prod(call[0].shape) == 1, "its condition must be one bool")
        condition, *operands = operands
        results = flow.branch(condition, operands, noted(0), noted(1))
    else:
        results = flow.loop(operands, noted(0), noted(1))
    for body in unread.values():
        _unknown_unless_loadable(flow, lambda: body(operands))  # noqa: B023
    return [received(call, index, y) for index, y in zip(results, call.outputs, strict=True)]


def _unknown_unless_loadable(flow: Flow, translate: Callable[[], list[int]]) -> None:
    """A runtime prepares even a subgraph that never runs."""
    try:
        nodes, _ = flow.aside(translate)
    except InputError as error:
        raise NotModelled(f"a subgraph that never runs may keep the model from loading: {error}") from None
    for fault in (node.operator for node in nodes if isinstance(node.operator, FAILURES)):
        raise NotModelled(f"a subgraph that never runs may keep the model from loading: {fault.rule}")


def received(call: Call, index: int, x: Operand) -> int:
    """A value as tensor `x` gets it. A runtime that resizes nothing keeps the shape that the file gives."""
    value = call.draft.tensors[index]
    unknown_unless(value.dtype == x.dtype, f"tensor {x.name!r} is {x.dtype}, but gets {value.dtype}")
    if not call.keeps_shapes or value.shape == x.shape:
        return index
    fits = math.prod(fixed(value.shape)) == math.prod(x.shape) > 0
    shapes = f"tensor {x.name!r} is {describe(x.shape)} and gets {describe(value.shape)}"
    unknown_unless(fits, f"{shapes}; {call.runtime.title} resizes none")
    if value.data is not None:
        return call.draft.constant(value.data.reshape(x.shape), value.name, value.dtype)
    return call.draft.node(Reshape(x.shape), [index], Output(x.dtype), name=x.name, source_op=call.name)[0]
