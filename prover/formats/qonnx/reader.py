"""Follows the integers through a model while the ONNX reader translates it."""

from collections.abc import Sequence
from typing import cast

from prover.formats.models import ReadOptions
from prover.formats.onnx import protos
from prover.formats.onnx.catalogue import CONTROL, DEQUANTISE, MOVE
from prover.formats.onnx.reader import graph_of, parse, translation
from prover.formats.onnx.scope import Call, Dialect, FileNode
from prover.formats.onnx.values import HidesIntegers, Value
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.graph.model import Graph
from prover_encodings.errors import NeedsShape, expect

from . import finn, hls4ml, movement, pointwise, pools, quantisers, sums
from .context import Network, QonnxNode, Translator, with_types
from .curves import AFFINE
from .folding import fold
from .pruning import pruned

_TRANSLATORS: dict[str, Translator] = {
    **movement.TRANSLATORS,
    **pointwise.TRANSLATORS,
    **pools.TRANSLATORS,
    **quantisers.TRANSLATORS,
    **sums.TRANSLATORS,
}
_MOVING = MOVE | {"Resize", "Upsample"}
_DOMAINS = "onnx.brevitas.", "qonnx.custom_op.", "finn.custom_op."


def _is_own(node: FileNode) -> bool:
    """Early exporters gave the quantisers no domain."""
    return node.op.startswith(_DOMAINS) or node.op in quantisers.TRANSLATORS


class _Dialect(Dialect):
    def __init__(self, options: ReadOptions) -> None:
        self.network = Network(options)
        self.applies: bool | None = None

    def __call__(self, call: Call) -> Value | Sequence[Value] | None:
        if self.applies is None:
            self.network.annotate(call.scope.model.graph)
            self.applies = bool(self.network.types) or any(map(_is_own, call.scope.nodes))
        if not (self.applies and call.node.outputs):
            return None
        unknown_unless(call.node.op not in CONTROL, "a QONNX model's integers are not followed into a subgraph")
        layer = QonnxNode(call, self.network)
        if _is_own(call.node):
            return _own(layer)
        made = fold(call) or _standard(layer)
        if made is None and self.network.options.fed:
            made = _from_integers(layer)
        if call.node.op in _MOVING and layer.output not in self.network.signals:
            self.network.lose_track(call.node)
        return made


def _own(layer: QonnxNode) -> Value | Sequence[Value] | None:
    is_known = layer.op in ("BipolarQuant", "IntQuant", "Quant") or "channels_last" in layer.call.node.op
    expect(is_known or not layer.network.options.hls4ml, "hls4ml does not read this operator")
    hardware = finn.kind_of(layer.call.node.op, layer.op)
    translator = finn.TRANSLATORS.get(hardware) if hardware else _TRANSLATORS.get(layer.op)
    return translator(layer) if translator else None


def _standard(layer: QonnxNode) -> Value | Sequence[Value] | None:
    """Where the integers cannot be followed through a float operator, its result is just a float."""
    call = layer.call
    if call.node.op not in _TRANSLATORS or not call.given or not (call[0].dtype == "float32" or layer.op == "Cast"):
        return None
    try:
        return _TRANSLATORS[layer.op](layer)
    except (NotModelled, NeedsShape) as error:
        if layer.op in sums.TRANSLATORS:
            raise HidesIntegers(str(error)) from None
        return None


def _from_integers(layer: QonnxNode) -> Value | None:
    """What is fed back is claimed as floats, and a float sum of two variables would be known only roughly."""
    signal = layer.network.signals.get(layer.output)
    if layer.op in ("Add", "Sub") and signal and signal.root.is_integer and signal.curve.has_only(*AFFINE):
        return layer.give(signal) if signal.in_hardware else None
    return None


def is_qonnx(data: bytes) -> bool:
    """For an ONNX file with QONNX's words in it. Annotations alone do not make QONNX of a QDQ or QOperator model."""
    graph = protos.parse(data)[0].graph
    nodes = [FileNode.of(proto) for proto in graph.node]
    keys = (entry.key for each in graph.quantization_annotation for entry in each.quant_parameter_tensor_names)
    is_quantised = any(node.op in DEQUANTISE or "QLinear" in node.op for node in nodes)
    return any(map(_is_own, nodes)) or ("finn_datatype" in keys and not is_quantised)


def read(data: bytes, options: ReadOptions) -> Graph:
    return follow(data, options)[0]


def follow(data: bytes, options: ReadOptions) -> tuple[Graph, Network, list[hls4ml.Register]]:
    """With a configuration, the graph is hls4ml's design, and the exact network only gives that its constants."""
    scope = translation(parse(data, options.folder), options, lambda: _Dialect(options))
    graph, dialect = graph_of(scope), cast(_Dialect, scope.dialect)
    network = dialect.network
    if not dialect.applies:
        return graph, network, []
    if options.hls4ml:
        design, registers = hls4ml.build(scope, network, options.hls4ml)
        return design, network, registers
    return with_types(pruned(graph, network.layers), network.input_types), network, []
