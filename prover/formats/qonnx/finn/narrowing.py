"""Writes proved widths into a FINN model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from prover.errors import InputError
from prover.formats.onnx.protos import Array
from prover_encodings.algebra import Interval, contains

from .. import datatypes
from ..context import Network
from .unit import kind_of

_ANY_INPUT_TYPE = "ChannelwiseOp", "LabelSelect", "Thresholding"


def _is_sizeable(node: onnx.NodeProto, network: Network) -> bool:
    """A unit has an attribute for its accumulator. Any other sum has only an annotation, which cannot hold a scale."""
    if kind := kind_of(node.domain, node.op_type):
        return kind in ("MVAU", "VVAU")
    signal = network.signals.get(node.output[0]) if node.output else None
    is_sum = node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul", "XnorPopcountMatMul")
    return is_sum and signal is not None and not signal.curve.operations


def narrowed(data: bytes, folder: Path, network: Network, proved: Mapping[str, Interval]) -> bytes:
    """`proved` has the sums' ranges, by their nodes' outputs."""
    model = onnx.load_from_string(data)
    onnx.load_external_data_for_model(model, str(folder))
    nodes = [node for node in model.graph.node if _is_sizeable(node, network) and node.output[0] in proved]
    if not nodes:
        raise InputError("no sum of this model has a type to write; convert it to FINN's hardware nodes first")
    for node in nodes:
        limit = proved[node.output[0]]
        if not kind_of(node.domain, node.op_type):
            _annotate(model.graph, node.output[0], datatypes.narrowest(limit).name)
        elif _get(node, "noActivation").i:
            _narrow_output(model.graph, node, limit, network)
        else:
            _set(
                node, "accDataType", _narrow_thresholds(model.graph, node, 2, limit, network.thresholds[node.output[0]])
            )
    return model.SerializeToString()


def _narrow_thresholds(graph: onnx.GraphProto, node: onnx.NodeProto, place: int, limit: Interval, table: Array) -> str:
    """Clips them into the type of what they are compared with, and names that.

    One that nothing reaches needs a value above all that, or it would fire.
    """
    kind = datatypes.narrowest((limit[0], limit[1] + bool(table.max() > limit[1])))
    clipped = np.clip(table.astype(np.float64), float(kind.limit[0]), float(kind.limit[1]))
    if (clipped == table).all():
        return kind.name
    name, stored = node.input[place], clipped.astype(table.dtype)
    # A wide type's top need not be a float32.
    stored = np.where(stored.astype(np.float64) > clipped, np.nextafter(stored, 0, dtype=stored.dtype), stored)
    initialiser = next((tensor for tensor in graph.initializer if tensor.name == name), None)
    if initialiser is None or sum(list(other.input).count(name) for other in graph.node) > 1:
        initialiser, name = graph.initializer.add(), f"{node.output[0]}_thresholds"
        graph.value_info.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(stored.dtype), stored.shape)
        )
        node.input[place] = name
    initialiser.CopyFrom(numpy_helper.from_array(stored, name))
    _annotate(graph, name, kind.name)
    return kind.name


def _narrow_output(graph: onnx.GraphProto, node: onnx.NodeProto, limit: Interval, network: Network) -> None:
    """With no thresholds the register has the output's type. That stays where it fixes the width of a stream."""
    kind, name = datatypes.narrowest(limit), node.output[0]
    _set(node, "accDataType", kind.name)
    readers = [other for other in graph.node if name in other.input and kind_of(other.domain, other.op_type)]
    is_free = all(kind_of(other.domain, other.op_type) in _ANY_INPUT_TYPE for other in readers)
    leaves_the_device = not readers or any(output.name == name for output in graph.output)
    present = datatypes.parse(_get(node, "outputDataType").s.decode())
    if present and contains(present.limit, limit) and (leaves_the_device or not is_free):
        return
    comparers = [reader for reader in readers if kind_of(reader.domain, reader.op_type) == "Thresholding"]
    # Thresholds that the host writes keep their type, and the RTL unit reads them with its input's sign.
    if any(
        _get(one, "weightDataType").s.startswith(b"INT") for one in comparers if one.output[0] not in network.thresholds
    ):
        kind = datatypes.narrowest((min(limit[0], -1), limit[1]))
    for reader in comparers:
        if (table := network.thresholds.get(reader.output[0])) is not None:
            _set(reader, "weightDataType", _narrow_thresholds(graph, reader, 1, (kind.limit[0], limit[1]), table))
    _set(node, "outputDataType", kind.name)
    _annotate(graph, name, kind.name)
    for reader in readers:
        if kind_of(reader.domain, reader.op_type) in _ANY_INPUT_TYPE:
            _set(reader, "inputDataType", kind.name)


def _get(node: onnx.NodeProto, name: str) -> onnx.AttributeProto:
    return next((attribute for attribute in node.attribute if attribute.name == name), onnx.AttributeProto())


def _set(node: onnx.NodeProto, name: str, text: str) -> None:
    attribute = _get(node, name)
    (attribute if attribute.name else node.attribute.add()).CopyFrom(helper.make_attribute(name, text))


def _annotate(graph: onnx.GraphProto, name: str, kind: str) -> None:
    annotation = next((a for a in graph.quantization_annotation if a.tensor_name == name), None)
    entries = (annotation or graph.quantization_annotation.add(tensor_name=name)).quant_parameter_tensor_names
    entry = next((entry for entry in entries if entry.key == "finn_datatype"), None)
    (entry or entries.add(key="finn_datatype")).value = kind
