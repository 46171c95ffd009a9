"""One method's instructions as steps. Its tensors have no names, and share their addresses, so both are given here."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prover import limits
from prover.errors import InputError, within
from prover.formats import tosa
from prover.formats.aten import DTYPES, Computed, Method, Step, Value, array_of, dtype_of, unmodelled
from prover.formats.models import ReadOptions
from prover.formats.pte.flatbuffer import Damage, Table, item
from prover.formats.pte.storage import Storage
from prover.formats.pte.xnnpack import Subgraph

_NULL, _INT, _BOOL, _DOUBLE, _TENSOR, _STRING, _INTS, _DOUBLES, _BOOLS, _TENSORS, _OPTIONAL_TENSORS = range(1, 12)
_KERNEL, _DELEGATE, _MOVE, _JUMP, _FREE = range(1, 6)

_ETHOS_U = (
    "the Ethos-U delegate holds Vela's output, whose arithmetic is inside the compiled code; "
    "keep its TOSA with the compile spec's dump_intermediate_artifacts_to, and prove that"
)

Address = tuple[int, int]
"""An arena, and an offset in it."""


def name_of(plan: Table) -> str:
    return plan.text(0)


def _bytes(x: Value) -> int:
    return x.size * (np.dtype(x.dtype).itemsize if x.dtype in DTYPES.values() else 1)


class MethodReader:
    def __init__(self, plan: Table, storage: Storage, is_alone: bool) -> None:
        self._plan, self._storage, self._prefix = plan, storage, "" if is_alone else f"{name_of(plan)}."
        self._values = [value.union(0) for value in plan.tables(2)]
        self._operators, self._delegates = plan.tables(6), plan.tables(7)
        self._steps: list[Step] = []
        self._counts: Counter[str] = Counter()
        self._written: dict[int, Value | Computed] = {}
        self._memory: dict[Address, Value] = {}
        """What was last written at each address, unless something else has since overlapped it."""

    def method(self) -> Method:
        inputs, outputs = self._plan.numbers(3, "i"), self._plan.numbers(4, "i")
        self._written |= {index: Computed() for index in inputs}
        tensors = self._tensors_among(inputs)
        given = [self._write(index, self.name("input")) for index in tensors]
        resizable = frozenset(x.name for x, i in zip(given, tensors, strict=True) if self._values[i][1].number(8, "b"))
        instructions = [each.union(0) for chain in self._plan.tables(5) for each in chain.tables(2)]
        if len(instructions) > limits.MOST_NODES:
            raise InputError(f"a method may have {limits.MOST_NODES} instructions")
        if any(kind in (_MOVE, _JUMP) for kind, _ in instructions):
            self._opaque("control flow", "the method has a branch or a loop", given, self._tensors_among(outputs))
            instructions = []
        for number, (kind, call) in enumerate(instructions):
            with within(f"instruction {number}"):
                if kind == _KERNEL:
                    self._kernel(item(self._operators, call.number(0, "i")).text(0), call.numbers(1, "i"))
                elif kind == _DELEGATE:
                    self._delegate(item(self._delegates, call.number(0, "i")), call.numbers(1, "i"))
                elif kind != _FREE:
                    raise Damage
        results = [self._read(index) for index in self._tensors_among(outputs)]
        return Method(name_of(self._plan), tuple(given), tuple(self._steps), tuple(results), resizable)

    def name(self, op: str) -> str:
        """As in "conv2d_0"."""
        word = (
            re.sub("(?<=[a-z])(?=[A-Z])", "_", op.rpartition("::")[2].removesuffix("Backend"))
            .lower()
            .strip("_")
            .replace(" ", "_")
        )
        self._counts[word] += 1
        return f"{self._prefix}{word}_{self._counts[word] - 1}"

    def _tensors_among(self, indices: Sequence[int]) -> list[int]:
        return [index for index in indices if item(self._values, index)[0] == _TENSOR]

    def _kernel(self, op: str, args: list[int]) -> None:
        """The arguments end with the outputs, and then with what is returned: the one output again, or their list."""
        kind, returned = item(self._values, item(args, len(args) - 1))
        outputs = returned.numbers(0, "i") if kind == _TENSORS else args[-1:]
        operands = args[:-1]
        if operands[-len(outputs) :] == outputs:
            operands = operands[: -len(outputs)]
        elif kind == _TENSORS and operands and item(self._values, operands[-1])[0] == _TENSORS:
            operands = operands[:-1]
        arguments, name = tuple(map(self._argument, operands)), self.name(op)
        self._written |= {index: Computed() for index in outputs}
        if results := self._results(self._tensors_among(outputs), name):
            self._steps.append(Step(op, name, arguments, results))

    def _delegate(self, delegate: Table, args: list[int]) -> None:
        """Only a delegate's own graph tells its inputs from its outputs, which follow them."""
        backend, blob = delegate.text(0), self._storage.blob(delegate.table(1))
        if backend == "XnnpackBackend":
            subgraph = Subgraph(blob, self._storage, self.name)
            operands = [self._read(item(args, place)) for place in subgraph.inputs]
            results = self._results([item(args, place) for place in subgraph.outputs], self.name("xnnpack"))
            self._steps += subgraph.steps(operands, results)
        elif backend == "TOSABackend":
            with within("its TOSA delegate"):
                graph, name = tosa.read(bytes(blob), ReadOptions()), self.name("tosa")
            operands = [self._read(index) for index in args[: len(graph.inputs)]]
            self._steps.append(Step("tosa::graph", name, (graph, operands), self._results(args[len(operands) :], name)))
        else:
            tensors = self._tensors_among(args)
            outputs = [i for i in tensors if i not in self._written and self._tensor(i, "").data is None]
            reason = _ETHOS_U if backend == "EthosUBackend" else "its arithmetic is inside the delegate"
            self._opaque(backend, reason, [self._read(i) for i in tensors if i not in outputs], outputs)

    def _opaque(self, what: str, reason: str, operands: list[Value], outputs: list[int]) -> None:
        name = self.name(what)
        self._steps.append(unmodelled(what, reason, operands, self._results(outputs, name), name))

    def _results(self, indices: Sequence[int], name: str) -> tuple[Value, ...]:
        return tuple(self._write(index, f"{name}.{place}" if place else name) for place, index in enumerate(indices))

    def _argument(self, index: int) -> Any:
        kind, value = item(self._values, index)
        if kind == _TENSOR:
            return self._read(index)
        if kind == _INTS:
            return [self._scalar(entry) for entry in value.numbers(0, "q")]
        if kind in (_TENSORS, _OPTIONAL_TENSORS):
            return [self._read(i) if i >= 0 and self._tensors_among([i]) else None for i in value.numbers(0, "i")]
        if kind in (_DOUBLES, _BOOLS):
            return value.numbers(0, "d" if kind == _DOUBLES else "?")
        return self._scalar(index)

    def _scalar(self, index: int) -> Any:
        kind, value = item(self._values, index)
        if index in self._written:
            return Computed()
        if kind in (_INT, _BOOL, _DOUBLE):
            letter, python_type = {_INT: ("q", int), _BOOL: ("?", bool), _DOUBLE: ("d", float)}[kind]
            return python_type(value.number(0, letter))
        return None if kind == _NULL else value.text(0) if kind == _STRING else Computed()

    def _tensor(self, index: int, name: str) -> Value:
        kind, table = item(self._values, index)
        if kind != _TENSOR:
            raise Damage
        shape, order = tuple(table.numbers(2, "i")), tuple(table.numbers(3, "B"))
        extra = table.table(9)
        x = Value(extra.text(1) or name, dtype_of(table.number(0, "b")), shape, order=order)
        is_external = extra.number(2, "b") == 1
        if table.table(6) or not (is_external or table.number(5)) or x.dtype not in DTYPES.values():
            return replace(x, name=name)
        raw = self._storage.named(extra.text(1)) if is_external else self._storage.constant(table.number(5))
        stored = array_of(raw, x.dtype, tuple(shape[axis] for axis in x.layout), x.name)
        return replace(x, data=stored.transpose(np.argsort(x.layout)))

    def _address(self, index: int) -> Address | None:
        place = self._values[index][1].table(6)
        return (place.number(0), place.number(1) + (place.number(2) << 32)) if place else None

    def _write(self, index: int, name: str) -> Value:
        y = self._written[index] = replace(self._tensor(index, name), name=name, data=None)
        if (address := self._address(index)) and y.size:
            arena, start = address
            self._memory = {
                (other, offset): x
                for (other, offset), x in self._memory.items()
                if other != arena or offset >= start + _bytes(y) or offset + _bytes(x) <= start
            }
            self._memory[address] = y
        return y

    def _read(self, index: int) -> Value:
        """A reshape leaves no instruction: its result only shares its operand's address.

        What nothing has written, such as a state or scratch space, is a value that no step defines.
        """
        x, written = self._tensor(index, f"{self._prefix}value_{index}"), self._written.get(index)
        if (address := self._address(index)) is None:
            return written if isinstance(written, Value) else x
        held = self._memory.get(address)
        if held is None or (held.dtype, held.size) != (x.dtype, x.size):
            return x
        if (held.shape, held.layout) == (x.shape, x.layout):
            return held
        view = replace(x, name=self.name("view"))
        self._steps.append(Step("memory::view", view.name, (held,), (view,)))
        return view
