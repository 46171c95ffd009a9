"""Translates a model node by node."""

import graphlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from prover import limits
from prover.errors import InputError, within
from prover.formats.models import ReadOptions
from prover.formats.reading.call import NotModelled, need
from prover.graph.model import Graph
from prover_encodings.errors import InvalidOperator, NeedsShape, expect
from prover_encodings.operators.unclaimed import Unclaimed
from prover_encodings.shapes import describe, is_fixed

from . import constants, floats, inference, integers, movement, protos, qoperators
from .catalogue import DEQUANTISE, MOVE
from .foreign import is_harmless, may_be_fused
from .fusion import fuse
from .inputs import input_tensors
from .scope import Call, Handler, Scope, Source
from .values import HidesIntegers, Origin, Value

_HANDLERS: dict[str, Handler] = {
    **constants.HANDLERS,
    **movement.HANDLERS,
    **qoperators.HANDLERS,
    **dict.fromkeys(("ArgMax", "ArgMin"), integers.place_of_extreme),
    **dict.fromkeys(("Cast", "CastLike"), integers.cast),
}

Dialect = Callable[[Call], Value | Sequence[Value] | None]
"""Sees each node first, and gives None for one that it leaves to this reader."""


def read(data: bytes, options: ReadOptions, dialect: Dialect = lambda call: None) -> Graph:
    model, initialisers = protos.parse(data)
    if len(model.graph.node) > limits.MOST_NODES:
        raise InputError(f"a graph may have {limits.MOST_NODES} nodes")
    scope = Scope(model, options.folder)
    if not scope.opsets or not scope.outputs:
        raise InputError(f"the ONNX file has no {'output' if scope.opsets else 'operator set'}; it may be cut short")
    for tensor, raw in initialisers:
        with within(f"initialiser {tensor.name!r}"):
            _define(scope, protos.text(tensor.name), constants.stored_value(scope, tensor, raw))
    if model.graph.sparse_initializer:
        raise InputError("sparse initialisers are not read; store them densely")
    infos = [info for info in model.graph.input if info.name not in scope.values]
    if model.ir_version >= 4 and (kept := [info.name for info in model.graph.input if info.name in scope.values]):
        scope.draft.warn(f"inputs that have a default value, such as {kept[0]!r}, are taken to keep it")
    for source in input_tensors(scope.draft, infos, options.shapes):
        value = Value(source.dtype, source.shape, tensor=scope.draft.input(source), origin=Origin.EITHER)
        with within(f"input {source.name!r}"):
            _define(scope, source.name, value)
    for node in _ordered(scope):
        try:
            _translate(scope.call(node, tuple(scope.values[name] if name else None for name in node.inputs)), dialect)
        except (InvalidOperator, InputError) as error:
            raise InputError(f"node {node.name!r} ({node.op!r}): {error}") from None
    if missing := [name for name in scope.outputs if name not in scope.values]:
        raise InputError(f"nothing defines the output {missing[0]!r}")
    outputs = [scope.tensor(scope.values[name]) for name in scope.outputs]
    _unclaim(scope)
    return scope.draft.finish(outputs, source="onnx", runtime="onnxruntime")


def _define(scope: Scope, name: str, value: Value) -> None:
    if name in scope.values:
        raise InputError(f"{name!r} gets its value in more than one place")
    value.name, scope.values[name] = name, value


def _ordered(scope: Scope) -> list[Source]:
    """The nodes that read only constants first, so that a fusion can look ahead; otherwise the file's order."""
    nodes, defined = scope.nodes, set(scope.values)
    for node in nodes:
        if missing := [n for n in node.inputs if n and n not in scope.values and n not in scope.writers]:
            raise InputError(f"node {node.name!r} reads {missing[0]!r}, which nothing defines")
    for node in nodes:
        if not defined.issuperset(filter(None, node.inputs)):
            needs = {n: [scope.writers[name] for name in n.inputs if name in scope.writers] for n in nodes}
            try:
                nodes = list(graphlib.TopologicalSorter(needs).static_order())
            except graphlib.CycleError as error:
                raise InputError(f"there is a cycle through node {error.args[1][0].name!r}") from None
            break
        defined.update(node.outputs)
    static = {name for name, value in scope.values.items() if value.tensor is None}
    for node in nodes:
        if static.issuperset(node.reads):
            static.update(node.outputs)
    return sorted(nodes, key=lambda node: not static.issuperset(node.reads))


def _translate(call: Call, dialect: Dialect) -> None:
    scope, node = call.scope, call.node
    try:
        made = dialect(call) or fuse(call) or constants.fold(call) or _handler(call)(call)
        results: Sequence[Value] = [made] if isinstance(made, Value) else made
        need(not any(node.outputs[len(results) :]), "its optional outputs are used")
    except (NotModelled, NeedsShape) as error:
        harmless = is_harmless(call) and not isinstance(error, HidesIntegers)
        if not harmless and error.args:
            reason = _ask_for_shape(scope) if isinstance(error, NeedsShape) else error
            call.warn_not_modelled(reason, topic=(node.op, str(reason)))
        results = scope.unknown(call.given, inference.results(call), harmless, node.name, node.proto.op_type)
    expect(node.outputs, "it has no output")
    for name, result in zip(node.outputs, results, strict=False):
        if name:
            _bind(call, name, result)


def _handler(call: Call) -> Handler:
    op, given = call.node.op, call.given
    need(not may_be_fused(call), "the runtime may run it with an integer sum")
    if op in _HANDLERS:
        return _HANDLERS[op]
    if op in integers.HANDLERS and call[0].is_integer:
        return integers.HANDLERS[op]
    data = given[:1] if op.startswith("Reduce") else given
    if op in floats.HANDLERS and data and all(v.dtype == "float32" and v.shape is not None for v in data):
        return floats.HANDLERS[op]
    raise NotModelled


def _ask_for_shape(scope: Scope) -> str:
    tensors = [scope.draft.tensors[index] for index in scope.draft.inputs]
    if free := [f"--shape {t.name}={describe(t.shape)}" for t in tensors if not is_fixed(t.shape)]:
        return f"it depends on a free dimension; fill in {' '.join(free)}"
    return "the shape of an operand is not known"


def _bind(call: Call, name: str, value: Value) -> None:
    """Gives a result its name. One that has a name already is an operand that was handed on."""
    scope, op = call.scope, call.node.op
    if value.name and value.tensor is not None and value.known is None and not value.stored:
        computed = value.shape is not None and (value.is_integer or value.dtype == "float32")
        value = call.reshaped(value, value.dims) if computed else call.anything(value.dtype, value.shape)
    elif value.name:
        value = replace(value, tensor=None)
    if value.tensor is not None:
        scope.change(value, name=name)
    value.origin = integers.origin(call, value)
    if not value.is_integer:
        moved = op in MOVE or op == "Resize"
        value.dequantised = op in DEQUANTISE or (moved and any(v.dequantised for v in call.given))
    _define(scope, name, value)


def _unclaim(scope: Scope) -> None:
    """Moving indices is no claim, and nor is moving any integers in a model that computes with none."""
    nodes, tensors = scope.draft.nodes, scope.draft.tensors
    wrapped = {
        index: Unclaimed.around(node.operator)
        for index, node in enumerate(nodes)
        if node.operator.computes and tensors[node.outputs[0]].is_integer
    }
    computes = None in wrapped.values()
    indices = {value.tensor for value in scope.values.values() if value.origin < Origin.NETWORK}
    for index, unclaimed in wrapped.items():
        result = nodes[index].outputs[0]
        if unclaimed and (not computes or result in indices or tensors[result].dtype in ("int64", "bool")):
            nodes[index] = replace(nodes[index], operator=unclaimed)
