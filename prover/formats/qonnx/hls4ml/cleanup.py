"""The model that hls4ml would be given. qonnx's clean-up folds constants, and numbers each operator's nodes from 0."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from prover.errors import InputError
from prover.formats.hls4ml.config import Config
from prover.formats.onnx.protos import Array, text
from prover.formats.onnx.scope import FileNode, Scope
from prover.formats.onnx.translation import ordered

QUANTISERS = "BipolarQuant", "IntQuant", "Quant"
_NEED_CHANNELS_LAST = "BatchNormalization", "Conv", "MaxPool"


@dataclass(frozen=True)
class Cleaned:
    """`names` are by node and by input. `transposes` are those that go into a quantiser's constant.

    A model that `is_converted` has its channels first, and is read as if qonnx had put them last.
    """

    nodes: Sequence[FileNode]
    constants: dict[str, Array]
    transposes: Sequence[FileNode]
    names: dict[FileNode | str, str]
    is_converted: bool


def op_of(node: FileNode) -> str:
    return text(node.proto.op_type)


def is_channels_last(node: FileNode) -> bool:
    return "channels_last" in node.op


def cleaned(scope: Scope, config: Config) -> Cleaned:
    """`scope` has the exact network, which gives the constants and the shapes."""
    inputs = [scope.draft.tensors[index].name for index in scope.draft.inputs]
    unfolded, constants = _fold(scope, _sorted(ordered(scope), file_order=scope.nodes))
    parts = _sorted([part for node in _sorted(unfolded) for part in _parts(node, constants)])
    quantised = {node.outputs[0] for node in parts if op_of(node) in QUANTISERS and node.inputs[0] in constants}
    transposes = [node for node in parts if node.op == "Transpose" and node.inputs[0] in quantised]
    nodes = _sorted([node for node in parts if node not in transposes], through=transposes)
    is_converted = any(node.op in _NEED_CHANNELS_LAST and rank_of(scope, node.inputs[0]) > 2 for node in nodes)
    if is_converted:  # which puts a Transpose first
        nodes = _sorted(nodes, through=transposes, late=inputs)

    own: dict[FileNode | str, str] = {node: node.name for node in nodes}
    own |= {name: name.replace(".", "_") for name in inputs}
    given = _numbered(nodes, inputs)
    _expect_layers(config, {*own.values(), *given.values()})
    has_shapes = all(name in scope.declared or name in inputs for node in nodes for name in node.reads)
    is_readable = (
        has_shapes and {*nodes} == {*scope.nodes} and not is_converted and all(map(str.isidentifier, own.values()))
    )
    own_hits, given_hits = (len(config.names.keys() & names.values()) for names in (own, given))
    names = own if own_hits > given_hits or (own_hits == given_hits and is_readable) else given
    return Cleaned(nodes, constants, transposes, names, is_converted)


def rank_of(scope: Scope, name: str) -> int:
    return len(scope.values[name].shape or ()) if name in scope.values else 0


def _sorted(
    nodes: Sequence[FileNode],
    through: Sequence[FileNode] = (),
    late: Sequence[str] = (),
    file_order: Sequence[FileNode] = (),
) -> list[FileNode]:
    """By depth, and then as they stand. They come in running order."""
    depths = dict.fromkeys(late, 1) | {node.outputs[0]: 1 for node in through}
    depth = {}
    for node in nodes:
        depth[node] = max((depths.get(name, 0) for name in node.reads), default=0)
        depths |= dict.fromkeys(node.outputs, depth[node] + 1)
    return sorted(file_order or nodes, key=depth.__getitem__)


def _fold(scope: Scope, nodes: Sequence[FileNode]) -> tuple[list[FileNode], dict[str, Array]]:
    """The nodes that stay, and the constants. What a quantiser gives is not folded."""
    known = {name: value.known for name, value in scope.values.items() if value.known is not None}
    quantised: set[str] = set()
    kept = []
    for node in nodes:
        if op_of(node) in QUANTISERS or (node.op != "Shape" and quantised.intersection(node.reads)):
            quantised.update(node.outputs)
        if quantised.intersection(node.outputs) or node.outputs[0] not in known:
            kept.append(node)
    return kept, {name: data for name, data in known.items() if name not in quantised}


def _parts(node: FileNode, constants: dict[str, Array]) -> list[FileNode]:
    """qonnx makes a Gemm a product and whatever arithmetic changes that. Its new constants are added to `constants`."""
    if node.op != "Gemm" or node.get("transA", 0):
        return [node]
    parts: list[FileNode] = []

    def apply(op: str, *inputs: str) -> str:
        proto = helper.make_node(op, inputs, [f"{node.outputs[0]}.{len(parts)}"])
        parts.append(replace(FileNode.of(proto), name=node.name))
        return parts[-1].outputs[0]

    def store(label: str, data: Array) -> str:
        constants[f"{node.outputs[0]}.{label}"] = data
        return f"{node.outputs[0]}.{label}"

    def scaled(name: str, attribute: str) -> str:
        factor = np.array(node.get(attribute, 1.0), np.float32)
        if name in constants:
            return store(attribute, constants[name] * factor)
        return name if factor == 1 else apply("Mul", name, store(attribute, factor))

    x, weights, bias = (*node.inputs, "")[:3]
    if node.get("transB", 0):
        weights = store("weights", constants[weights].T) if weights in constants else apply("Transpose", weights)
    product = scaled(apply("MatMul", x, weights), "alpha")
    if bias and (bias not in constants or constants[bias].any()):
        apply("Add", product, scaled(bias, "beta"))
    return [*parts[:-1], replace(parts[-1], outputs=node.outputs)]


def _numbered(nodes: Sequence[FileNode], inputs: Sequence[str]) -> dict[FileNode | str, str]:
    names: dict[FileNode | str, str] = {name: f"global_in_{n}" if n else "global_in" for n, name in enumerate(inputs)}
    counts: Counter[str] = Counter()
    for node in nodes:
        names[node] = f"{op_of(node)}_{counts[op_of(node)]}"
        counts[op_of(node)] += 1
    return names


def _expect_layers(config: Config, known: set[str]) -> None:
    for name, section in config.names.items():
        is_sum = name.partition("_")[0] in ("Conv", "MatMul") and "accum" in {
            **section.precisions,
            **section.attributes,
        }
        if is_sum and name not in known:
            raise InputError(f"the hls4ml configuration has a layer {name!r}; give the model that it was made for")
