"""What a real runtime calls a graph's tensors."""

from collections import Counter
from collections.abc import Collection

from prover.formats.tflite import parse
from prover.graph.model import Graph
from prover.replay.drivers.tflite_file import Outline


def real_names(graph: Graph, model: bytes, fed: Collection[int] = ()) -> dict[int, str]:
    """For the inputs, the outputs, and each result of a node that stands in the file. `--state` feeds those `fed`."""
    inputs = sorted({*graph.inputs, *fed})
    counts = Counter(graph.tensors[index].name for index in (*inputs, *graph.producers))
    named = {index: name for index in graph.producers if (name := graph.tensors[index].name) and counts[name] == 1}
    if graph.source == "tflite":
        return _in_tflite(graph, model, inputs, named)
    return named | {index: graph.tensors[index].name for index in (*inputs, *graph.outputs)}


def _in_tflite(graph: Graph, model: bytes, inputs: list[int], named: dict[int, str]) -> dict[int, str]:
    """Names may be missing or repeated there, so places come first. Only the main subgraph is run."""
    file, outline = parse(model), Outline(model)
    written = {outline.names[index]: index for operator in file.operators for index in operator.outputs}
    numbers = {index: written[name] for index, name in named.items() if name in written}
    kept = {state.next for state in graph.states}
    for node in graph.nodes:
        if node.origin and node.origin[0] == 0:
            operator = file.operators[node.origin[1]]
            pairs = zip(node.outputs, operator.outputs, strict=False)
            numbers |= {ours: its for ours, its in pairs if graph.tensors[ours].name == file.tensors[its].name}
            updated = node.outputs[len(operator.outputs) :]
            variables = [index for index in operator.inputs if index >= 0 and file.tensors[index].variable]
            if len(updated) == len(variables):
                numbers |= {ours: its for ours, its in zip(updated, variables, strict=True) if ours in kept}
    numbers |= zip(graph.outputs, file.outputs, strict=False)
    numbers |= zip(inputs, dict.fromkeys(file.inputs), strict=False)
    return {index: outline.names[number] for index, number in numbers.items()}
