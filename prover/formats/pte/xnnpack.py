"""An XNNPACK delegate's graph. Each node becomes a step "xnnpack::Kind", with its schema's fields as arguments."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prover.errors import InputError
from prover.formats.aten import UNBOUNDED, Quantisation, Step, Value, array_of, unmodelled
from prover.formats.pte.flatbuffer import Damage, Table, item, part, unpacked
from prover.formats.pte.storage import Storage
from prover_encodings.shapes import describe

# A node's fields in order: a tensor that it reads (x) or writes (y), a number (n), a list, a float, or nothing new (-).
_UNARY, _BINARY, _CONV, _POOL, _CAT = "xyn", "xxyn", "n" * 15 + "xxxyn", "n" * 10 + "xyn", "nxxxxynx"
_NODES = [
    ("Add", _BINARY), ("FullyConnected", "xxxyn"), ("Softmax", _UNARY), ("Sigmoid", _UNARY),
    ("StaticTranspose", "-lxyn"), ("Clamp", _UNARY), ("Conv2d", _CONV), ("Div", _BINARY),
    ("StaticResizeBilinear2D", "nnxyn"), ("StaticConstantPad", "llfxyn"), ("AvgPooling2d", _POOL),
    ("Minimum", _BINARY), ("DepthwiseConv2d", _CONV), ("MaxPooling2d", _POOL), ("Multiply", _BINARY),
    ("Subtract", _BINARY), ("Floor", _UNARY), ("Convert", _UNARY), ("GlobalAvgPooling2d", _UNARY),
    ("StaticReshape", "-lxyn"), ("ArgMaxPooling2d", "nnnnnnxyyn"), ("SquareRoot", _UNARY), ("Ceiling", _UNARY),
    ("Hardswish", _UNARY), ("LeakyReLU", "fxyn"), ("Maximum", _BINARY), ("Negate", _UNARY), ("Square", _UNARY),
    ("ELU", "fxyn"), ("Abs", _UNARY), ("PReLU", _BINARY), ("Concatenate", "nxx--yn"), ("Concatenate", "nxxx-yn"),
    ("Concatenate", "nxxxxyn"), ("StaticSlice", "-llxyn"), ("ScaledDotProductAttention", "xxxxxyn"),
    ("BatchMatrixMultiply", _BINARY), ("Concatenate", _CAT), ("ConvTranspose2d", _CONV),
    ("ReciprocalSquareRoot", _UNARY), ("Log", _UNARY), ("Gelu", _UNARY), ("Tanh", _UNARY), ("Exp", _UNARY),
    ("Sin", _UNARY), ("Copy", _UNARY), ("Cos", _UNARY),
]  # fmt: skip

_TYPES = {1: "float32", 2: "float16", 3: "int8", 4: "uint8", 5: "int32", 6: "int8", 7: "int32", 8: "int4", 9: "int8"}
_TYPES |= {10: "int4", 12: "int32"}
_PER_CHANNEL, _PER_TENSOR, _DYNAMIC, _PER_BLOCK = range(1, 5)
_INPUT, _OUTPUT, _ABSENT = 1, 2, (1 << 32) - 1


class Subgraph:
    """Its tensors have the shapes that memory has, so those that go in and out are transposed by their order."""

    def __init__(self, blob: memoryview, storage: Storage, name: Callable[[str], str]) -> None:
        self._storage, self._name, self._constants = storage, name, None
        if bytes(blob[4:8]) == b"XH00":
            start, length, constants, size = unpacked(blob, 10, "IIIQ")
            blob, self._constants = part(blob, start, length), part(blob, constants, size)
        if bytes(blob[4:8]) not in (b"XN00", b"XN01"):
            raise InputError(f"its XNNPACK delegate is marked {bytes(blob[4:8])!r}, and not XN00 or XN01")
        self._graph = Table.root(blob)
        self._offsets = self._graph.tables(8)
        self._tables: dict[int, tuple[Table, Table]] = {}
        for kind, value in (each.union(0) for each in self._graph.tables(2)):
            tensor, quantised = (value.table(0), value) if kind == 2 else (value, Table(blob, None))
            self._tables.setdefault(tensor.number(6), (tensor, quantised))
        self._known: dict[int, Value] = {}
        self.inputs, self.outputs = self._external(_INPUT), self._external(_OUTPUT)

    def steps(self, operands: Sequence[Value], results: Sequence[Value]) -> list[Step]:
        inputs, outputs, nodes = self.inputs.values(), self.outputs.values(), self._graph.tables(1)
        if reason := self._doubt(nodes):
            return [unmodelled("XnnpackBackend", reason, operands, results, self._name("xnnpack"))]
        steps = []
        for x, number in zip(operands, inputs, strict=True):
            inner = self._known[number] = self._like(x, self._value(number, self._name("xnnpack input")))
            steps.append(Step("aten::permute", x.name, (x, list(x.layout)), (inner,)))
        steps += map(self._step, nodes)
        for y, number in zip(results, outputs, strict=True):
            inner = self._like(y, self._read(number))
            steps.append(Step("aten::permute", y.name, (inner, np.argsort(y.layout).tolist()), (y,)))
        return steps

    def _external(self, flag: int) -> dict[int, int]:
        """Values by their places among the delegate's arguments."""
        flagged = ((tensor.number(4), n) for n, (tensor, _) in self._tables.items() if tensor.number(5) & flag)
        return dict(sorted(flagged))

    def _doubt(self, nodes: list[Table]) -> str:
        if any(not 0 < node.number(0, "B") <= len(_NODES) for node in nodes):
            return "it has a kind of node that is newer than ExecuTorch 1.5"
        return "it quantises an input in an old way" * any(t.number(7, "h") for t, _ in self._tables.values())

    def _like(self, outer: Value, inner: Value) -> Value:
        """The runtime gives an input the caller's shape, whatever the delegate stores."""
        shape = tuple(outer.shape[axis] for axis in outer.layout)
        if outer.dtype != inner.dtype or outer.size != inner.size:
            found, wanted = f"{inner.dtype} {describe(inner.shape)}", f"{outer.dtype} {describe(shape)}"
            raise InputError(f"its XNNPACK delegate takes tensor {outer.name!r} for {found}, but it is {wanted}")
        return replace(inner, shape=shape)

    def _step(self, node: Table) -> Step:
        number, table = node.union(0)
        kind, fields = _NODES[number - 1]
        name, args, outputs = self._name(kind), list[Any](), []
        for slot, field in enumerate(fields):
            if field == "x":
                args.append(None if table.number(slot) == _ABSENT else self._read(table.number(slot)))
            elif field == "y":
                outputs.append(table.number(slot))
            elif field != "-":
                args.append(table.numbers(slot) if field == "l" else table.number(slot, "f" if field == "f" else "I"))
        for place, output in enumerate(outputs):
            self._known[output] = replace(self._value(output, f"{name}/{place}" if place else name), data=None)
        clamp = node.table(3)
        ends = (float(clamp.number(0, "f")), float(clamp.number(1, "f"))) if clamp else UNBOUNDED
        return Step(f"xnnpack::{kind}", name, tuple(args), tuple(self._known[each] for each in outputs), ends=ends)

    def _read(self, number: int) -> Value:
        if number not in self._known:
            self._known[number] = self._value(number, self._name("constant"))
            if not self._tables[number][0].number(3):
                cause = "it is damaged, or was lowered for XNNPACK after another back end's quantiser"
                raise InputError(f"its XNNPACK delegate reads value {number} before anything gives it one: {cause}")
        return self._known[number]

    def _value(self, number: int, name: str) -> Value:
        if number not in self._tables:
            raise Damage
        tensor, quantised = self._tables[number]
        dtype = _TYPES.get(tensor.number(0, "h"), f"xnnpack type {tensor.number(0, 'h')}")
        x = Value(name, dtype, tuple(tensor.numbers(2)))
        x = replace(x, quantisation=self._quantisation(x, *quantised.union(1)))
        if not tensor.number(3) or dtype not in _TYPES.values():
            return x
        raw = self._constant(tensor.number(3))
        if dtype != "int4":
            return replace(x, data=array_of(raw, dtype, x.shape, name))
        # Two to a byte, the first in the low half, with a zero point of 8. Each row starts a byte.
        row = item(x.shape, x.rank - 1)
        pairs = array_of(raw, "uint8", (*x.shape[:-1], (row + 1) // 2), name)
        halves = np.stack([pairs & 15, pairs >> 4], -1).reshape(*x.shape[:-1], row + row % 2)
        return replace(x, data=halves[..., :row].astype(np.int8) - 8)

    def _quantisation(self, x: Value, kind: int, table: Table) -> Quantisation | None:
        if kind == _PER_TENSOR:
            return Quantisation(np.array([float(table.number(0, "f"))]), np.array([table.number(1, "i")]))
        if kind == _DYNAMIC:
            return Quantisation(row_axes=table.number(0, "i"))
        if kind == _PER_CHANNEL:
            axis, index = table.number(1, "i"), table.number(2)
            raw = self._constant(index) if index else table.raw(0, 4)
            scales = array_of(raw, "float32", (item(x.shape, axis),), f"the scales of {x.name}")
            return Quantisation(scales.astype(float), np.zeros(len(scales), np.int64), axis)
        if kind == _PER_BLOCK and table.number(4) and table.number(2, "i") > 0:
            halves = array_of(self._constant(table.number(4)), "uint16", (table.number(5),), f"the scales of {x.name}")
            scales = (halves.astype(np.uint32) << 16).view(np.float32)  # from bfloat16
            return Quantisation(scales.astype(float), np.zeros(1, np.int64), block=table.number(2, "i"))
        return None

    def _constant(self, index: int) -> memoryview:
        if self._constants is None:
            return item(self._graph.tables(6), index).raw(0)
        entry = item(self._offsets, index)
        if entry.length(2):
            return self._storage.named(entry.text(2))
        return part(self._constants, entry.number(0, "Q"), entry.number(1, "Q"))
