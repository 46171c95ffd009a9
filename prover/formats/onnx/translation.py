"""Translates a model node by node."""

import graphlib
from collections.abc import Sequence
from dataclasses import replace

import onnx

from prover.errors import InputError, within
from prover.formats.models import ReadOptions
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.graph.model import Tensor
from prover_encodings.errors import InvalidOperator, NeedsShape, expect
from prover_encodings.operators.conversion import Foreign

from . import (
    conditions,
    constants,
    control,
    floats,
    indexed,
    inference,
    integers,
    movement,
    origins,
    plugged,
    quantised,
    sums,
)
from .catalogue import AFFINE, CONTROL, DEQUANTISE, MOVE
from .faults import Refused
from .foreign import is_harmless, may_be_fused
from .inputs import input_tensors
from .protos import text
from .scope import Call, File, FileNode, Handler, Scope
from .values import NARROW, HidesIntegers, Origin, Value

HANDLERS: dict[str, Handler] = {
    **constants.HANDLERS,
    **movement.HANDLERS,
    **indexed.HANDLERS,
    **quantised.HANDLERS,
    **sums.HANDLERS,
    **dict.fromkeys(("ArgMax", "ArgMin"), integers.place_of_extreme),
    **dict.fromkeys(("Cast", "CastLike"), integers.cast),
}


def translated(file: File, options: ReadOptions, batch: int | None) -> Scope:
    scope = with_inputs(file, options, batch)
    for node in ordered(scope):
        translate(scope, node)
    return scope


def with_inputs(file: File, options: ReadOptions, batch: int | None) -> Scope:
    """`batch` is the length of each first axis that could be one, or None to leave them free."""
    scope, graph = Scope(file), file.model.graph
    scope.values.update((name, replace(value)) for name, value in file.constants.items())
    if file.model.ir_version >= 4 and (kept := [info.name for info in graph.input if info.name in scope.values]):
        scope.draft.assume("default", f"inputs that have a default value, such as {kept[0]!r}, keep it")
    infos = [info for info in graph.input if info.name not in scope.values]
    for source in input_tensors(scope.draft, infos, options.shapes, batch):
        value = Value(source.dtype, source.shape, tensor=scope.draft.input(source), origin=_origin(source, options))
        if source.name in options.fed:
            value.origin, value.may_be_nan = Origin.NETWORK, not source.is_integer
            value.unbounded = value.may_be_nan
        elif not {"", source.name} & options.ranged:
            scope.unranged.add(value.tensor)
        with within(f"input {source.name!r}"):
            define(scope, source.name, value)
    return scope


def translate(scope: Scope, node: FileNode) -> None:
    try:
        _translate_call(scope.call_of(node))
    except (InvalidOperator, InputError) as error:
        raise InputError(f"node {node.name!r} ({node.op!r}): {error}") from None


def _subgraph(call: Call, graph: onnx.GraphProto, inputs: list[Value]) -> list[Value]:
    """Its outputs. It is rewritten as the main graph is."""
    outer = call.scope
    unknown_unless(not graph.sparse_initializer, "a subgraph has a sparse initialiser")
    stored = {text(t.name): constants.stored_value(t, None, outer.file.folder) for t in graph.initializer}
    file: File | None = replace(outer.file, nodes=list(map(FileNode.of, graph.node)), constants=stored, subgraph=graph)
    undo = outer.flow.mark()
    while file:
        undo()
        scope = Scope(file, outer)
        given = {text(info.name): value for info, value in zip(graph.input, inputs, strict=True)}
        captured = {name: outer.values[name] for name in call.node.reads if name in outer.values}
        for name, value in {**captured, **file.constants, **given}.items():
            if name not in scope.writers:
                # No group is fused across the edge, and a node that the value gets here stays here.
                scope.values[name] = replace(
                    value, name=name, stored=value.stored and replace(value.stored, fuses=False)
                )
        for node in ordered(scope):
            translate(scope, node)
        file = scope.dialect.rewritten(scope)
    if missing := [name for name in scope.outputs if name not in scope.values]:
        raise InputError(f"nothing defines the output {missing[0]!r} of its subgraph")
    return [scope.values[name] for name in scope.outputs]


def _origin(source: Tensor, options: ReadOptions) -> Origin:
    if not source.is_integer or source.dtype in NARROW:
        return Origin.NETWORK
    return Origin.EITHER if source.dtype == "bool" or {"", source.name} & options.ranged else Origin.WIDE_INPUT


def define(scope: Scope, name: str, value: Value) -> None:
    if name in scope.values:
        raise InputError(f"{name!r} gets its value in more than one place")
    value.name, scope.values[name] = name, value


def ordered(scope: Scope) -> list[FileNode]:
    """The nodes that read only constants first, so that a fusion can look ahead; otherwise the file's order."""
    nodes, defined = scope.nodes, set(scope.values)
    for node in nodes:
        if missing := [n for n in node.inputs if n and n not in scope.values and n not in scope.writers]:
            raise InputError(f"node {node.name!r} reads {missing[0]!r}, which nothing defines")
    for node in nodes:
        if not defined.issuperset(filter(None, node.inputs)):
            needs = {n: [scope.writers[name] for name in n.reads if name in scope.writers] for n in nodes}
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


def _translate_call(call: Call) -> None:
    scope, node = call.scope, call.node
    try:
        made = plugged.translate(call) or scope.dialect(call) or constants.fold(call) or _handler(call)(call)
        results: Sequence[Value] = [made] if isinstance(made, Value) else made
        unknown_unless(not any(node.outputs[len(results) :]), "its optional outputs are used")
    except Refused as error:
        results = scope.unknown(call.given, inference.results(call), error.fault, node.name, node.proto.op_type)
    except (NotModelled, NeedsShape) as error:
        inferred = inference.results(call)
        harmless = not isinstance(error, HidesIntegers) and is_harmless(call, inferred)
        reason = ""
        if not harmless and error.args:
            reason = scope.ask_for_shape() if isinstance(error, NeedsShape) else str(error)
            call.warn_not_modelled(reason, topic=(node.op, reason))
        results = scope.unknown(call.given, inferred, Foreign(harmless, reason=reason), node.name, node.proto.op_type)
    expect(node.outputs, "it has no output")
    origins.hold_operands(call)
    for name, result in zip(node.outputs, results, strict=False):
        if name:
            _bind(call, name, result)


def _handler(call: Call) -> Handler:
    op, given = call.node.op, call.given
    unknown_unless(not may_be_fused(call), "the runtime may run it with an integer sum")
    if op in CONTROL:
        return lambda call: control.translate(call, _subgraph)
    if conditions.is_exact(call):
        return conditions.HANDLERS[op]
    if op in HANDLERS:
        return HANDLERS[op]
    if op in integers.HANDLERS and call[0].is_integer:
        return integers.HANDLERS[op]
    data = given[:1] if op.startswith("Reduce") else given
    if op in floats.HANDLERS and data and all(v.dtype == "float32" and v.shape is not None for v in data):
        return floats.HANDLERS[op]
    raise NotModelled


def _bind(call: Call, name: str, value: Value) -> None:
    """Gives a result its name. One that has a name already is an operand that was handed on."""
    scope, op, given = call.scope, call.node.op, replace(value)
    if value.name and value.tensor is not None and value.known is None and not value.stored:
        computed = value.shape is not None and (value.is_integer or value.dtype == "float32")
        value = call.reshaped(value, value.dims) if computed else call.anything(value.dtype, value.shape)
    elif value.name:
        value = replace(value, tensor=None)
    if value.tensor is not None:
        scope.change(value, name=name)
    value.origin = origins.origin(call, value)
    if not value.is_integer:
        variable = [v for v in call.given if v.data is None]
        follows = op in MOVE or op == "Resize" or (op in AFFINE and len(variable) == 1)
        value.dequantised = op in DEQUANTISE or (follows and any(v.dequantised for v in variable))
    if op in CONTROL:  # whose results do not follow from its inputs alone
        value.origin, value.dequantised = max(value.origin, given.origin), given.dequantised
    define(scope, name, value)
