"""CIRCULAR_BUFFER, whose output is its state.

It lets only every so many calls go on. So in the rewritten file, an IF holds all that follows it.
"""

import struct
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from prover.formats.reading.call import unknown_unless
from prover.formats.tflite import File, FileOperator, FileState, FileTensor
from prover.runtimes.faults import STOPS
from prover.runtimes.tflite.call import Call, Translation
from prover.runtimes.tflite.kernels.meaning import unit_of, written_in
from prover.runtimes.tflite.kernels.recurrent import check_type
from prover.runtimes.tflite.variable_tensors import initial_value
from prover_encodings.operators.memories import CircularBuffer

NAME = "CUSTOM:CIRCULAR_BUFFER"

_UNPAUSED_SLOTS = (5, 13, 25)
_LEGACY_SLOT = (2, 96)
"""With no option, the period of a buffer of these depends on how many others the process has prepared."""


def kernel(call: Call) -> Translation:
    x, y = call[0], call.outputs[0]
    for tensor in x, y:
        check_type(tensor, "int8", STOPS)
    unknown_unless(len(y.shape) == 4, "it does not have four axes")
    unknown_unless(y.shape[0] == 1, "it has a batch, of which its kernel keeps only the first row")
    unknown_unless("Period" in call.options and call.option("Period"), "it is not known which calls it lets go on")
    return Translation(CircularBuffer(call.option("Period")), call.given).checking(*written_in(unit_of(x), y))


def rewritten(file: File) -> File:
    return _with_pauses(_with_states(file))


def _with_states(file: File) -> File:
    """Each buffer gets its contents of the call before as one more operand. Nothing sets them, unless variable."""
    tensors, operators, states = list(file.tensors), list(file.operators), list(file.states)
    for number, operator in enumerate(file.operators):
        if (
            operator.name == NAME
            and len(operator.inputs) == 1
            and [tensors[y].dtype for y in operator.outputs] == ["int8"]
        ):
            (index,), before = operator.outputs, len(tensors)
            y = tensors[index] = replace(tensors[index], obscure=False)
            tensors.append(replace(y, name=f"{y.name or index} (before)"))
            states.append(FileState(before, initial_value(y), index, starts_anywhere=not y.variable))
            operators[number] = replace(operator, inputs=(*operator.inputs, before))
    return replace(file, tensors=tuple(tensors), operators=tuple(operators), states=tuple(states))


def _with_pauses(file: File) -> File:
    """From the last buffer to the first, so that each IF holds those after it."""
    buffers = [n for n, op in enumerate(file.operators) if op.name == NAME and len(op.inputs) == len(op.outputs) + 1]
    held: set[int] = set()
    for number in reversed(buffers):
        operator, after = file.operators[number], file.operators[number + 1 :]
        period = _period(operator, file.tensors[operator.outputs[0]].shape) if operator.outputs else 0
        if period > 1:
            fresh = _written(after).intersection(file.outputs) - held - {state.next for state in file.states}
            file = _paused(_holding(file, sorted(fresh)), number, period)
            held |= fresh
        else:
            operator = replace(operator, options={"Period": period})
            file = replace(file, operators=(*file.operators[:number], operator, *after))
    return file


def _period(operator: FileOperator, shape: tuple[int, ...]) -> int:
    """0 if it is not known."""
    period = 0
    if operator.custom_options:
        try:
            period = flexbuffers.GetRoot(operator.custom_options).AsVector[0].AsInt
        except (IndexError, KeyError, TypeError, ValueError, struct.error):
            return 0
    if period > 0:
        return period if period < 1 << 31 else 0
    if len(shape) == 4 and shape[1] in _UNPAUSED_SLOTS:
        return 1
    return 0 if shape[2:] == _LEGACY_SLOT else 2


def _written(operators: tuple[FileOperator, ...]) -> set[int]:
    return {index for operator in operators for index in operator.outputs}


def _holding(file: File, outputs: list[int]) -> File:
    """An output that a call does not get to stays as it was."""
    tensors, states = list(file.tensors), list(file.states)
    for index in outputs:
        y = tensors[index]
        if not y.obscure and y.dtype != "resource":
            states.append(FileState(len(tensors), np.zeros(y.shape, y.dtype), index))
            tensors.append(replace(y, name=f"{y.name or index} (before)"))
    return replace(file, tensors=tuple(tensors), states=tuple(states))


def _plain(name: str, dtype: str) -> FileTensor:
    return FileTensor(name, dtype, (), (), None, False, np.zeros(0, np.float32), np.zeros(0, np.int64), 0)


def _paused(file: File, number: int, period: int) -> File:
    operator, after = file.operators[number], file.operators[number + 1 :]
    name = file.tensors[operator.outputs[0]].name or str(operator.outputs[0])
    count, goes_on, next_count = range(len(file.tensors), len(file.tensors) + 3)
    added = _plain(f"{name} (calls to go)", "int32"), _plain(f"{name} (goes on)", "bool"), _plain("", "int32")
    buffer = FileOperator(NAME, (*operator.inputs, count), (*operator.outputs, goes_on, next_count), {"Period": period})
    states = (*file.states, FileState(count, np.array(period, np.int32), next_count))
    file = replace(file, tensors=(*file.tensors, *added))

    written = _written(after)
    kept = {s.next: [x for x in (s.tensor, *s.earlier) if x not in written][-1] for s in states if s.next in written}
    read = [x for op in after for x in op.inputs if x >= 0 and x not in written and file.tensors[x].data is None]
    operands = tuple(dict.fromkeys((*(x for x in read if not file.tensors[x].obscure), *kept.values())))
    spent = file.spent | frozenset(range(number + 1))
    rest = replace(file, inputs=operands, outputs=tuple(kept), spent=spent)
    nothing = replace(file, inputs=operands, outputs=tuple(kept.values()), operators=())
    branch = FileOperator("IF", (goes_on, *operands), tuple(kept), {}, subgraphs=(rest, nothing))
    operators = (*file.operators[:number], buffer, branch)
    return replace(file, operators=operators, states=states, spent=frozenset(n for n in file.spent if n < number))
