"""A file's graph, with what no one operator shows: whether the file loads, and whether its free axis is a batch."""

from dataclasses import replace
from typing import TYPE_CHECKING

from prover.errors import InputError
from prover.formats.models import ReadOptions
from prover.formats.tflite import File
from prover.graph.model import Assumption, Graph, Node
from prover.runtimes.tflite import batch, loading
from prover.runtimes.tflite.translation import Translator
from prover_encodings.operators.conversion import Foreign

if TYPE_CHECKING:
    from prover.runtimes.tflite.runtime import Runtime


def translated(file: File, runtime: "Runtime", options: ReadOptions) -> Graph:
    return _with_loading(_with_batch(file, runtime, options), file, runtime)


def _with_loading(graph: Graph, file: File, runtime: "Runtime") -> Graph:
    """What no node has shown yet is a node of its own."""
    for failure in loading.failures(file, runtime):
        if not graph.missing_kernel and all(node.operator != failure for node in graph.nodes):
            reasons = [f"the file is not modelled: {failure.reason}"] if isinstance(failure, Foreign) else []
            node = Node(failure, (), (), "the file", "LOADING")
            graph = replace(graph, nodes=(*graph.nodes, node), warnings=(*graph.warnings, *reasons))
    return graph


def _with_batch(file: File, runtime: "Runtime", options: ReadOptions) -> Graph:
    graph = Translator(file, runtime, options).graph()
    has_batch = runtime.resizes and graph.assumes("batch") and not graph.missing_kernel
    mixing = _mixing_node(file, runtime, options, graph) if has_batch else None
    if mixing is None:
        return graph
    reason = f"{graph.node_place(mixing)} works along a free first axis, so that is no batch; fix it with --shape"
    assumed = (a for a in graph.assumptions if a.kind != "batch")
    stored = Assumption("shape", "each free first axis has the length that the file stores")
    other_lengths = Node(Foreign(reason=reason), (), (), "other lengths", "FREE_AXIS")
    return replace(
        graph, nodes=(*graph.nodes, other_lengths), warnings=(*graph.warnings, reason), assumptions=(*assumed, stored)
    )


def _mixing_node(file: File, runtime: "Runtime", options: ReadOptions, graph: Graph) -> int | None:
    """With more rows in all the inputs; or, if the model cannot take that, in each one alone."""
    free = [index for index in file.inputs if 0 in file.tensors[index].free]
    for grown in free, *([index] for index in free if len(free) > 1):
        try:
            many = Translator(file, runtime, options, grown).graph()
        except InputError:
            continue
        if (mixing := batch.mixing_node(graph, many)) is not None or grown is free:
            return mixing
    return None
