"""Settles whether a model has a batch and how its dialect rewrites it, and makes a graph of its translation."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from prover import limits
from prover.errors import InputError, within
from prover.formats.models import ReadOptions
from prover.graph.model import Graph, Node
from prover_encodings.operators.unclaimed import Held, Unclaimed

from . import conditions, constants, origins, protos
from .batch import mixes_rows
from .scope import Dialect, File, FileNode, Scope
from .translation import translated, with_inputs
from .values import NARROW, Origin, Value

_SCALE_PLACES = {
    "QuantizeLinear": 1,
    **dict.fromkeys(("QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid"), 3),
    "QGemm": 7,
    "QLinearConcat": 0,
    "QLinearSoftmax": 3,
}
"""Which input of an operator is the scale of its result."""


def translation(file: File, options: ReadOptions, dialect: Callable[[], Dialect]) -> Scope:
    """A model may be translated several times, each with a dialect of its own."""
    scope = _with_batch_or_free(replace(file, dialect=dialect, operators=options.operators), options)
    while changed := scope.dialect.rewritten(scope):
        scope = translated(changed, options, 1 if scope.has_batch else None)
    return scope


def graph_of(scope: Scope, runtime: str = "") -> Graph:
    if missing := [name for name in scope.outputs if name not in scope.values]:
        raise InputError(f"nothing defines the output {missing[0]!r}")
    outputs = [scope.tensor(scope.values[name]) for name in scope.outputs]
    _scale_outputs(scope)
    _unclaim(scope)
    _drop_repeated_holds(scope)
    origins.assume_unclaimed(scope)
    return scope.draft.finish(outputs, source="onnx", runtime=runtime)


def parse(data: bytes, folder: Path | None) -> File:
    if folder:
        protos.keep_data_files(data, folder)
    model, initialisers = protos.parse(data)
    if len(model.graph.node) > limits.MOST_NODES:
        raise InputError(f"a graph may have {limits.MOST_NODES} nodes")
    if not model.opset_import or not model.graph.output:
        lacking = "output" if model.opset_import else "operator set"
        raise InputError(f"the ONNX file has no {lacking}; it may be cut short")
    values: dict[str, Value] = {}
    for tensor, raw in initialisers:
        with within(f"initialiser {tensor.name!r}"):
            name = protos.text(tensor.name)
            if name in values:
                raise InputError(f"{name!r} gets its value in more than one place")
            values[name] = replace(constants.stored_value(tensor, raw, folder), name=name)
    if model.graph.sparse_initializer:
        raise InputError("sparse initialisers are not read; store them densely")
    return File(model, folder, [FileNode.of(proto) for proto in model.graph.node], values)


def _with_batch_or_free(file: File, options: ReadOptions) -> Scope:
    if not with_inputs(file, options, 1).has_batch:
        return translated(file, options, 1)
    try:
        scope = translated(file, options, 1)
    except InputError:
        return translated(file, options, None)  # one element may be too few for a window
    return translated(file, options, None) if mixes_rows(scope, options) else scope


def _scale_outputs(scope: Scope) -> None:
    for name in scope.outputs:
        writer = scope.writers.get(name)
        place = _SCALE_PLACES.get(writer.proto.op_type) if writer else None
        scale = (
            scope.values.get(writer.inputs[place])
            if writer and place is not None and place < len(writer.inputs)
            else None
        )
        if scale and scale.data is not None and scale.data.size == 1 and 0 < scale.data.item() < math.inf:
            scope.change(scope.values[name], scale=float(scale.data.item()))


def _unclaim(scope: Scope) -> None:
    """Moving indices is no claim, and nor is moving any integers in a model that computes with none."""
    nodes, tensors = scope.draft.nodes, scope.draft.tensors
    wrapped = {
        index: None if conditions.is_arithmetic(scope, node.source_op) else Unclaimed.around(node.operator)
        for index, node in enumerate(nodes)
        if node.operator.computes and tensors[node.outputs[0]].is_integer
    }
    computes = None in wrapped.values()
    indices = {
        value.tensor for value in scope.values.values() if value.origin < Origin.NETWORK and value.dtype not in NARROW
    }
    for index, unclaimed in wrapped.items():
        result = nodes[index].outputs[0]
        if unclaimed and (not computes or result in indices or tensors[result].dtype in ("int64", "bool")):
            nodes[index] = replace(nodes[index], operator=unclaimed)


def _drop_repeated_holds(scope: Scope) -> None:
    """A node that computes has sites of its own: for its results, and for the operands that no node computes."""
    nodes = scope.draft.nodes
    results = {index for node in nodes for index in node.outputs}
    claimed = {index for node in nodes if node.operator.computes for index in node.outputs}
    given = {(node.name, i) for node in nodes if node.operator.computes for i in node.inputs if i not in results}

    def is_repeated(node: Node) -> bool:
        return node.inputs[0] in claimed or (node.name, node.inputs[0]) in given

    nodes[:] = [node for node in nodes if not (isinstance(node.operator, Held) and is_repeated(node))]
