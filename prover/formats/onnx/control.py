"""If, Loop and Scan."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import onnx

from prover.formats.reading.call import NotModelled, unknown_unless
from prover.formats.reading.flow import MOST_UNROLLED, Body
from prover_encodings.errors import expect
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.flow import NextTurn
from prover_encodings.operators.logic import Compare
from prover_encodings.operators.movement import Concat, Reshape, Slice
from prover_encodings.operators.rescaled import Extreme
from prover_encodings.shapes import Shape, fixed, is_fixed

from .catalogue import DEQUANTISE
from .protos import declared_shape
from .scope import Call, from_end
from .values import Origin, Value

Subgraph = Callable[[Call, onnx.GraphProto, list[Value]], list[Value]]
"""Translates a subgraph of a node, on some inputs."""

_MOST_STACKED = 16 * MOST_UNROLLED
"""Not modelled past it: in ONNX, turns and nodes of a Scan, or of a Loop that stacks its results."""


def translate(call: Call, subgraph: Subgraph) -> list[Value]:
    """Floats are first taken to be carried without a NaN, which stands if no turn or branch can make one."""
    flow = call.scope.flow
    try:
        with flow.operator(call.node.name, call.node.op):
            undo, control = flow.mark(), _Control(call, subgraph, carries_nan=False)
            results = _TRANSLATORS[call.node.op](control)
            if control.has_seen_nan:
                undo()
                results = _TRANSLATORS[call.node.op](_Control(call, subgraph, carries_nan=True))
    except NotModelled as reason:
        is_free = not all(is_fixed(call.draft.tensors[index].shape) for index in call.draft.inputs)
        raise NotModelled(f"{reason}; {call.scope.ask_for_shape()}" if is_free else str(reason)) from None
    expect(len(results) >= len(call.node.outputs), "it has more outputs than its subgraph")
    return results


class _Control:
    def __init__(self, call: Call, subgraph: Subgraph, carries_nan: bool) -> None:
        self.call, self.flow, self._subgraph = call, call.scope.flow, subgraph
        self._carries_nan, self.has_seen_nan = carries_nan, False
        self._sent: dict[int, Value] = {}

    def graph(self, name: str, inputs: int) -> onnx.GraphProto:
        found = [attribute.g for attribute in self.call.node.proto.attribute if attribute.name == name]
        expect(found, f"it has no {name}")
        unknown_unless(len(found[0].input) == inputs, f"its {name} has {len(found[0].input)} inputs, and gets {inputs}")
        return found[0]

    def send(self, value: Value) -> int:
        """The copy gets any node that the value still lacks, since that may be taken back."""
        index = self.call.scope.tensor(value := replace(value))
        is_nan = value.known is not None and not value.is_integer and np.isnan(value.known).any()
        self.has_seen_nan |= value.may_be_nan or bool(is_nan)
        self._sent[index] = replace(value, stored=None)
        return index

    def receive(self, index: int) -> Value:
        """It has a name, like any value that is handed on."""
        if index in self._sent:
            return replace(self._sent[index], name=self.call.node.name or "carried")
        tensor = self.call.draft.tensors[index]
        value = Value(tensor.dtype, tensor.shape, tensor.data, index, self.call.node.name or "carried", Origin.NETWORK)
        value.may_be_nan, value.unbounded = self._carries_nan and not tensor.is_integer, not tensor.is_integer
        return value

    def body(self, graph: onnx.GraphProto) -> Body:
        def body(operands: list[int]) -> list[int]:
            return [self.send(y) for y in self._subgraph(self.call, graph, [self.receive(x) for x in operands])]

        return body

    def apart(self, *sides: onnx.GraphProto) -> list[Value]:
        """For a branch whose values cannot be carried. Either side may run, on any values, and give any."""
        call, ends = self.call, []

        def body(graph: onnx.GraphProto) -> Body:
            def on_any_values(_: list[int]) -> list[int]:
                scope = copy(call.scope)
                scope.values = {name: self._blurred(x) for name, x in scope.values.items() if name in call.node.reads}
                ends.append(self._subgraph(replace(call, scope=scope), graph, []))
                return []

            return on_any_values

        self.flow.branch(call.scope.tensor(call.anything("bool", ())), [], *map(body, sides))
        results = []
        for a, b in zip(*ends, strict=True):
            unknown_unless(a.dtype == b.dtype, f"one branch gives {a.dtype} where the other gives {b.dtype}")
            origin = max(a.origin, b.origin, Origin.EITHER)
            results.append(replace(call.anything(a.dtype, _either(a.shape, b.shape)), origin=origin))
        return results

    def _blurred(self, x: Value) -> Value:
        """A constant stays one. Nothing else is read from outside."""
        if (x.stored.value if x.stored else x).known is not None:
            return replace(x, tensor=None)
        (blurred,) = self.call.scope.unknown([], [x], Foreign(harmless=True), self.call.node.name, self.call.node.op)
        return replace(blurred, name=x.name, origin=x.origin, dequantised=x.dequantised)

    def constant(self, value: int, dtype: str) -> int:
        return self.call.draft.constant(np.array(value, dtype))

    def stacked(self, turns: Sequence[list[int]], place: int, axis: int = 0) -> Value:
        unknown_unless(turns, "it stacks the results of no turn")
        parts = [self.receive(turn[place]) for turn in turns]
        shape = parts[0].dims
        unknown_unless(
            is_fixed(shape) and {part.dims for part in parts} == {shape}, "the turns' results differ in shape"
        )
        axis = from_end(axis, len(shape) + 1) + len(shape) + 1
        parts = [self.call.reshaped(part, (*shape[:axis], 1, *shape[axis:])) for part in parts]
        while len(parts) > 1:
            groups = (parts[start : start + Concat.arity[1]] for start in range(0, len(parts), Concat.arity[1]))
            parts = [self.call.move(Concat(axis), *group)[0] for group in groups]
        return replace(parts[0], origin=Origin.NETWORK)


def _either(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def _if(control: _Control) -> list[Value]:
    call = control.call
    then, otherwise = (control.graph(f"{side}_branch", 0) for side in ("then", "else"))
    expect(len(then.output) == len(otherwise.output), "its branches have different numbers of outputs")
    undo = control.flow.mark()
    try:
        read = (call.scope.values[name] for name in call.node.reads if name in call.scope.values)
        is_constant = control.flow.tracer.value(control.send(call[0])) is not None
        unknown_unless(is_constant or all(x.shape is not None and is_fixed(x.shape) for x in read), "a shape is free")
        results = control.flow.branch(control.send(call[0]), [], control.body(then), control.body(otherwise))
        values = list(map(control.receive, results))
    except NotModelled:
        undo()
        values = control.apart(then, otherwise)
    # The runtime inlines a branch whose condition it can work out, and may then fuse across its edge.
    inside = any(node.op_type in DEQUANTISE for graph in (then, otherwise) for node in graph.node)
    captured = any(call.scope.values[name].dequantised for name in call.node.reads if name in call.scope.values)
    for value in values:
        value.dequantised |= (inside or captured) and not value.is_integer
    return values


def _loop(control: _Control) -> list[Value]:
    """As onnxruntime has it, the body's condition counts even if the node has none."""
    call, flow = control.call, control.flow
    operands = [control.send(call[place]) for place in range(2, len(call.inputs))]
    graph, count = control.graph("body", 2 + len(operands)), 1 + len(operands)
    expect(len(graph.output) >= count, f"its body must have at least {count} outputs")
    most, condition = (control.send(value) if value else None for value in (call.optional(0), call.optional(1)))
    for index, dtype in (most, "int64"), (condition, "bool"):
        suits = index is None or (flow.tracer.is_single(index) and call.draft.tensors[index].dtype == dtype)
        unknown_unless(suits, "its count is not known to be one int64, or its condition one bool")
    own = control.constant(0, "int64"), control.constant(True, "bool") if condition is None else condition
    shapes = [() if declared_shape(info.type) == () else (1,) for info in graph.input[:2]]
    initial = [
        x if call.draft.tensors[x].shape == shape else flow.emit(Reshape(shape), x, dtype=call.draft.tensors[x].dtype)
        for x, shape in zip(own, shapes, strict=True)
    ] + operands

    def test(values: list[int]) -> list[int]:
        if most is None or flow.tracer.value(values[1]) == 0:
            return [values[1]]
        goes_on = flow.emit(Compare(">"), most, values[0], dtype="bool")
        if flow.tracer.value(goes_on) == 0 or flow.tracer.value(values[1]) == 1:
            return [goes_on]
        return [flow.emit(Extreme(least=True), goes_on, values[1], dtype="bool")]

    def body(values: list[int]) -> list[int]:
        return [flow.emit(NextTurn(), values[0], dtype="int64"), *control.body(graph)(values)]

    if len(graph.output) == count:
        return [control.receive(index) for index in flow.loop(initial, test, body)[2:]]
    turns = flow.unrolled(initial, test, body, _MOST_STACKED)
    unknown_unless(turns, "it stacks the results of its turns, and they are too many or their number varies")
    stacks = [control.stacked(turns[1:], place) for place in range(1 + count, 1 + len(graph.output))]
    return [*map(control.receive, turns[-1][2 : 1 + count]), *stacks]


def _scan(control: _Control) -> list[Value]:
    call, flow = control.call, control.flow
    unknown_unless(call.opset >= 9, "it has the batch axis of operator set 8")
    scanned, graph = call.get("num_scan_inputs", 0), control.graph("body", len(call.inputs))
    count = len(call.inputs) - scanned
    expect(scanned > 0 and 0 <= count <= len(graph.output), "num_scan_inputs does not suit its inputs and its body")
    sources = [call[place] for place in range(count, len(call.inputs))]
    ways = _ways(call, "input", scanned)
    unknown_unless(all(is_fixed(x.dims) for x in sources), "it scans a tensor of a free shape")
    lengths = {fixed(x.dims)[from_end(axis, len(x.dims))] for x, (axis, _) in zip(sources, ways, strict=True)}
    expect(len(lengths) == 1, "the tensors that it scans differ in length")
    length, sent = control.constant(lengths.pop(), "int64"), list(map(control.send, sources))

    def element(source: int, axis: int, backwards: int, turn: int) -> int:
        x = control.receive(source)
        axis %= len(x.dims)
        start = fixed(x.dims)[axis] - 1 - turn if backwards else turn
        ranges = tuple((start, start + 1, 1) if a == axis else (None, None, 1) for a in range(len(x.dims)))
        return control.send(replace(call.move(Slice(ranges, (axis,)), x)[0], origin=Origin.NETWORK))

    def body(values: list[int]) -> list[int]:
        turn = int(np.asarray(flow.tracer.value(values[0])))
        elements = [element(source, *way, turn) for source, way in zip(sent, ways, strict=True)]
        return [control.constant(turn + 1, "int64"), *control.body(graph)([*values[1:], *elements])]

    initial = [control.constant(0, "int64"), *(control.send(call[place]) for place in range(count))]
    turns = flow.unrolled(
        initial, lambda now: [flow.emit(Compare(">"), length, now[0], dtype="bool")], body, _MOST_STACKED
    )
    unknown_unless(turns, "it has too many turns")
    stacks = [
        control.stacked(turns[:0:-1] if backwards else turns[1:], place, axis)
        for place, (axis, backwards) in enumerate(_ways(call, "output", len(graph.output) - count), 1 + count)
    ]
    return [*map(control.receive, turns[-1][1 : 1 + count]), *stacks]


def _ways(call: Call, end: str, count: int) -> list[tuple[int, int]]:
    """For each tensor that is scanned, or stacked: its axis, and whether it is taken backwards."""
    axes, directions = (call.get(f"scan_{end}_{field}", (0,) * count) for field in ("axes", "directions"))
    expect(len(axes) == len(directions) == count, f"each scan {end} needs one axis and one direction")
    return list(zip(axes, directions, strict=True))


_TRANSLATORS = {"If": _if, "Loop": _loop, "Scan": _scan}
