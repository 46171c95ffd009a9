"""Tensors that keep their value from one run to the next.

A file marks them as `variable`, in every block that uses them. To read or write one is to name it as an operand or a
result, as a rule of an IDENTITY.
"""

from dataclasses import replace

from prover.errors import InputError
from prover.formats.reading.call import unknown_unless
from prover.formats.tosa.document import Block, OperatorEntry, TensorEntry
from prover.formats.tosa.operation import Translation, error_if
from prover.formats.tosa.values import BITS, Value, unpack
from prover.graph.draft import Output
from prover.graph.model import Tensor
from prover_encodings.operators.conversion import Foreign

_OPERANDS = {"VARIABLE": (0, 1), "VARIABLE_READ": (1, 1), "VARIABLE_WRITE": (1, 1)}


def is_access(name: str, entry: OperatorEntry, variables: set[str]) -> bool:
    """Whether it is one of the operators for variables, and names its variable. Their tables have no field for that."""
    named = entry.inputs if name == "VARIABLE_READ" else entry.outputs
    return _OPERANDS.get(name) == (len(entry.inputs), len(entry.outputs)) and named[0] in variables


class Variables:
    def __init__(self, translation: Translation) -> None:
        self._translation, self._held = translation, translation.flow.variables
        self._declared: dict[str, Value] = {}
        self._states: dict[str, int] = {}
        self._unknown: dict[str, str] = {}
        """Why nothing is known of some."""
        document = translation.document
        blocks = {id(block): block for block in (document.main, *document.others.values())}.values()
        self.entries: dict[str, TensorEntry] = {}
        for entry in (entry for block in blocks for entry in block.tensors if entry.variable):
            first = self.entries.setdefault(entry.name, entry)
            agrees = (first.type, first.shape) == (entry.type, entry.shape)
            error_if(not agrees, f"variable {entry.name!r} is declared with two types or shapes")
            if entry.data and not first.data:
                self.entries[entry.name] = entry
        self.names = set(self.entries)
        self._written: set[str] = set()
        called = set(map(id, document.called()))
        for block in blocks:
            self._find_writes(block, id(block) in called)

    def _find_writes(self, block: Block, is_called: bool) -> None:
        document = self._translation.document
        for entry in block.operators if self.names else ():
            name = document.operator_name(entry.op)
            if name in _OPERANDS and not is_access(name, entry, self.names):
                self._unknown |= dict.fromkeys(self.names, f"a {name} does not say which variable it means")
            written = self.names.intersection(entry.outputs if name != "VARIABLE" else ())
            self._written |= written
            if not is_called:
                self._unknown |= dict.fromkeys(written, f"block {block.name!r}, which is not checked, writes it")

    def declare(self, value: Value) -> None:
        """One that is never written is a constant, and one with no initial value is needed only within a run."""
        name, entry, draft = value.name, self.entries[value.name], self._translation.draft
        self._declared[name] = value
        if value.type not in BITS or value.shape is None or None in value.shape:
            self._unknown[name] = "its type is not read, or its shape is open"
        elif name in self._written and not draft.inputs:
            self._unknown[name] = "the graph has no input, whose stream would count its runs"
        if name in self._unknown or not entry.data:
            return
        data = unpack(bytes(entry.data), value.type, value.dims)
        label = entry.variable_name if isinstance(entry.variable_name, str) and entry.variable_name else name
        if name in self._written:
            self._held[name] = self._states[name] = draft.state(Tensor(label, value.dtype, value.dims, data))
        else:
            self._held[name] = draft.constant(data, label, value.dtype)

    def read(self, name: str) -> Value:
        value = self._declared[name]
        if name in self._unknown:
            return replace(value, index=self._anything(name, self._unknown[name]))
        if name not in self._held:
            complaint = f"variable {name!r} is read before it has a value"
            unknown_unless(not self._translation.flow.is_nested, complaint)  # that block may never run
            raise InputError(complaint)
        return self._translation.value_at(self._held[name], value)

    def write(self, name: str, value: Value) -> None:
        if name not in self._unknown:
            self._held[name] = self._translation.remembered(value)

    def forget(self) -> None:
        """After blocks that are not modelled."""
        for name in sorted(self._written - self._unknown.keys()):
            self._held[name] = self._anything(name, "a block that is not modelled may write it")

    def _anything(self, name: str, reason: str) -> int:
        value, draft = self._declared[name], self._translation.draft
        draft.warn(f"variable {name!r} is not modelled: {reason}")
        output = Output(value.dtype, name, value.shape or ())
        return draft.node(Foreign(reason=reason), [], output, source_op="VARIABLE")[0]

    def finish(self) -> None:
        for name, state in self._states.items():
            self._translation.draft.assign(state, self._held[name])
