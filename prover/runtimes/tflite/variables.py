"""Resource variables, as states: the file is rewritten so that each tensor gets one value a call."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prover.errors import InputError, bad_input_unless, within
from prover.formats.models import ReadOptions
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.formats.reading.folding import fold
from prover.formats.tflite import File, FileOperator, FileState, FileTensor
from prover.runtimes.tflite.control import ROLES, subgraph_numbers, subgraphs
from prover.runtimes.tflite.translation import Translator
from prover.words import counted

if TYPE_CHECKING:
    from prover.runtimes.tflite.runtime import Runtime

ON_VARIABLES = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")

_DEEPEST = 8
_MOST_CALLS = 1 << 10
"""Not modelled past it: in TFLite, subgraphs that are followed for their variables."""

_Name = tuple[bytes, bytes]
"""A variable's container, and its name there."""

_Run = Callable[[File], list[NDArray[Any]]]
"""Gives the outputs of a subgraph that has no input."""


def with_resource_states(file: File, runtime: "Runtime", options: ReadOptions) -> File:
    try:
        return _Variables(file, partial(_constants, runtime, options)).lifted()
    except NotModelled as reason:  # and then nor is any operator on a variable
        return replace(file, warnings=(f"the resource variables are not modelled: {reason}",))


class _Variables:
    """Each assignment writes a new tensor, which later reads copy.

    A subgraph that the `outer` one runs gets that one's variables as further inputs, and `handles` for some of its own.
    """

    def __init__(
        self, file: File, run: _Run, outer: "_Variables | None" = None, handles: Mapping[int, _Name] = {}
    ) -> None:
        self.file, self.run = file, run
        self.depth: int = outer.depth + 1 if outer else 0
        self.tensors = list(file.tensors)
        self.handles = dict(handles)
        self.initial: dict[_Name, int] = {}
        self.current: dict[_Name, int] = {}
        self.versions: dict[_Name, list[int]] = {}
        self.followed: list[int] = outer.followed if outer else []
        """The subgraphs whose use of the variables is known, once for each call."""
        for name, index in outer.current.items() if outer else ():
            self._renew(name, (outer or self).tensors[index], _said(name))
        self.given = dict(self.current)
        self.operators = tuple(self._rewritten(number, operator) for number, operator in enumerate(file.operators))
        passed = {i for op in self.operators if op.name not in ON_VARIABLES for i in op.inputs}
        unknown_unless(passed.union(() if outer else file.outputs).isdisjoint(self.handles), "a handle is passed on")

    def lifted(self) -> File:
        if all(operator.name not in ON_VARIABLES for operator in self.operators):
            return self.file
        for number in set(range(1, self.file.subgraph_count)) - set(self.followed):
            shares = any(operator.name in ON_VARIABLES for operator in self.file.subgraph(number).operators)
            unknown_unless(not shares, f"subgraph {number} uses them too")
        read = {index for operator in self.operators for index in operator.inputs}
        states = []
        for name, index in self.initial.items():
            if index in read and self.current[name] != index:
                earlier = tuple(x for x in self.versions[name] if x < self.current[name])
                states.append(
                    FileState(index, np.asarray(self.tensors[index].data), self.current[name], False, earlier)
                )
                self.tensors[index] = replace(self.tensors[index], data=None)
        return self._file(states=tuple(states))

    def _file(self, **changes: Any) -> File:
        spent = frozenset(n for n, op in enumerate(self.operators) if op.name in ("CALL_ONCE", "VAR_HANDLE"))
        return replace(self.file, tensors=tuple(self.tensors), operators=self.operators, spent=spent, **changes)

    def _rewritten(self, number: int, operator: FileOperator) -> FileOperator:
        with within(f"operator {number} ({operator.name})"):
            if operator.name == "VAR_HANDLE":
                self._name(operator)
            elif operator.name == "CALL_ONCE":
                self._set_up(operator.options["InitSubgraphIndex"])
            elif operator.name == "READ_VARIABLE":
                name = self._variable(operator, 1, 1)
                unknown_unless(name in self.current, f"variable {_said(name)!r} is read before it has a value")
                return FileOperator(operator.name, (self.current[name],), operator.outputs, {"Resolved": True})
            elif operator.name == "ASSIGN_VARIABLE":
                name, value = self._variable(operator, 2, 0), operator.inputs[1]
                self._renew(name, self.tensors[self.current.get(name, value)], f"{_said(name)} (assigned)")
                return FileOperator(operator.name, (value,), (self.current[name],), {"Resolved": True})
            elif operator.name in ROLES and (self.current or self.handles):
                return self._through(operator)
        return operator

    def _through(self, operator: FileOperator) -> FileOperator:
        """An IF or a WHILE that takes each variable's value in place of any handles, and gives its next."""
        unknown_unless(self.depth < _DEEPEST and len(self.followed) < _MOST_CALLS, "too many subgraphs are run")
        loops, files = operator.name == "WHILE", subgraphs(self.file, operator)
        operands = operator.inputs if loops else operator.inputs[1:]
        handles = {place: self.handles[x] for place, x in enumerate(operands) if x in self.handles}
        self.followed += subgraph_numbers(operator)
        inners = [_Variables(f, self.run, self, {f.inputs[p]: n for p, n in handles.items()}) for f in files]
        if not handles and not any(op.name in ON_VARIABLES or op.subgraphs for i in inners for op in i.operators):
            return operator
        unknown_unless(
            all(list(inner.current) == list(self.current) for inner in inners), "a branch or a loop sets one up"
        )
        unknown_unless(not loops or inners[0].current == inners[0].given, "a loop's condition assigns one")
        returned = handles if loops else {}
        rewritten = inners[0]._as_body({}, gives_variables=not loops), inners[1]._as_body(returned)
        inputs = (*(x for x in operator.inputs if x not in self.handles), *self.current.values())
        outputs = [y for place, y in enumerate(operator.outputs) if place not in returned]
        self.handles.update({operator.outputs[place]: name for place, name in returned.items()})
        for name, before in list(self.current.items()):
            self._renew(name, self.tensors[before], f"{_said(name)} (after {operator.name})")
            outputs.append(self.current[name])
            if all(inner.current[name] == inner.given[name] for inner in inners):
                self.current[name] = before
        return replace(operator, inputs=inputs, outputs=tuple(outputs), subgraphs=rewritten)

    def _as_body(self, returned: Mapping[int, _Name], gives_variables: bool = True) -> File:
        """It must give back just the handles that are `returned`, each in its place."""
        found = {place: self.handles[y] for place, y in enumerate(self.file.outputs) if y in self.handles}
        unknown_unless(found == returned, "a handle is passed on")
        inputs, outputs = ([x for x in ends if x not in self.handles] for ends in (self.file.inputs, self.file.outputs))
        outputs += self.current.values() if gives_variables else ()
        return self._file(inputs=(*inputs, *self.given.values()), outputs=tuple(outputs))

    def _name(self, operator: FileOperator) -> None:
        bad_input_unless(len(operator.outputs) == 1, f"it has {len(operator.outputs)} outputs, not 1")
        container, name = (operator.options[field] or b"" for field in ("Container", "SharedName"))
        known = (*self.handles.values(), *self.current)
        # TFLite Micro takes a missing container to match any.
        unknown_unless(
            all((container and c) or c == container for c, n in known if n == name), "a name lacks its container"
        )
        self.handles[operator.outputs[0]] = container, name

    def _variable(self, operator: FileOperator, inputs: int, outputs: int) -> _Name:
        suits = len(operator.inputs) == inputs and min(operator.inputs) >= 0 and len(operator.outputs) == outputs
        bad_input_unless(suits, f"it must have {counted(inputs, 'input')} and {counted(outputs, 'output')}")
        unknown_unless(operator.inputs[0] in self.handles, "a handle does not come from VAR_HANDLE")
        return self.handles[operator.inputs[0]]

    def _renew(self, name: _Name, like: FileTensor, label: str, data: NDArray[Any] | None = None) -> None:
        self.current[name] = len(self.tensors)
        self.versions.setdefault(name, []).append(self.current[name])
        self.tensors.append(replace(like, name=label, data=data, free=(), obscure=False, variable=False))

    def _set_up(self, number: int) -> None:
        if not 0 < number < self.file.subgraph_count:
            raise InputError(f"it cannot call subgraph {number} of {self.file.subgraph_count}")
        unknown_unless(not self.depth, "CALL_ONCE is nested")
        unknown_unless(not self.current, "CALL_ONCE comes after a variable has a value")
        with within(f"subgraph {number}"):
            subgraph = self.file.subgraph(number)
            bad_input_unless(not subgraph.inputs, "it has an input")
            unknown_unless(all(operator.name != "CALL_ONCE" for operator in subgraph.operators), "CALL_ONCE is nested")
            inner = _Variables(subgraph, self.run)
            values = self.run(inner._file(outputs=tuple(inner.current.values())))
        self.followed.append(number)
        for (name, index), data in zip(inner.current.items(), values, strict=True):
            self._renew(name, inner.tensors[index], _said(name), data)
        self.initial = dict(self.current)


def _said(name: _Name) -> str:
    return "/".join(part.decode(errors="replace") for part in name if part)[:200]


def _constants(runtime: "Runtime", options: ReadOptions, file: File) -> list[NDArray[Any]]:
    if not file.outputs:
        unknown_unless(all(operator.name == "VAR_HANDLE" for operator in file.operators), "CALL_ONCE assigns nothing")
        return []
    graph = Translator(file, runtime, replace(options, shapes={})).graph()
    tensors = list(graph.tensors)
    for node in graph.nodes:
        unknown_unless(node.operator.modelled and node.outputs, f"CALL_ONCE runs {node.source_op}")
        results = [tensors[index] for index in node.outputs]
        operands, dtypes = [tensors[index] for index in node.inputs], [y.dtype for y in results]
        for index, data in zip(node.outputs, fold(node.operator, operands, dtypes, results[0].shape), strict=True):
            tensors[index] = replace(tensors[index], data=data)
    return [np.asarray(tensors[index].data) for index in graph.outputs]
