"""A `.pte` file names its back ends, so each step goes to the one that it names."""

from collections.abc import Sequence
from dataclasses import replace

from prover.errors import bad_input_unless
from prover.formats.aten import Method, Value
from prover.formats.models import ReadOptions
from prover.formats.reading.call import unknown_unless
from prover.graph.model import Graph
from prover.runtimes.executorch.call import Call, Held, Result
from prover.runtimes.executorch.cmsis_nn import cortex_m
from prover.runtimes.executorch.translation import Translator
from prover.runtimes.executorch.xnnpack import delegate
from prover.runtimes.executorch.xnnpack.merging import with_merged_clamps

_RUNTIMES = {"xnnpack": "xnnpack", "cortex_m": "cmsis-nn"}
"""By the namespace of their steps."""


def _tosa(call: Call, graph: Graph, operands: list[Value]) -> list[Result]:
    """The TOSA reader's graph goes in as it is. Its tensors have the shapes that memory has."""
    draft, results = call.draft, call.step.results
    unknown_unless(not graph.states, "its TOSA graph has variables")
    bad_input_unless(
        (len(operands), len(results)) == (len(graph.inputs), len(graph.outputs)),
        "it has other arguments than its graph",
    )
    for x, index in zip((*operands, *results), graph.inputs + graph.outputs, strict=True):
        inner, shape = graph.tensors[index], tuple(x.shape[axis] for axis in x.layout)
        unknown_unless(
            (inner.dtype, inner.shape) == (x.dtype, shape), f"its TOSA graph has another type or shape for {x.name!r}"
        )
    ids = {index: call.read(x, x.layout) for x, index in zip(operands, graph.inputs, strict=True)}
    for index, tensor in enumerate(graph.tensors):
        if index not in ids:
            ids[index] = len(draft.tensors)
            draft.tensors.append(tensor)
    for node in (graph.nodes[number] for number in graph.order):
        inputs, outputs = (tuple(ids[index] for index in each) for each in (node.inputs, node.outputs))
        draft.nodes.append(replace(node, inputs=inputs, outputs=outputs))
    for text in graph.warnings:
        draft.warn(text)
    for assumption in graph.assumptions:
        draft.assume(assumption.kind, assumption.text)
    return [Held(ids[index], y.layout) for y, index in zip(results, graph.outputs, strict=True)]


class Lowered:
    def graph(self, model: Sequence[Method], options: ReadOptions) -> Graph:
        steps = [step for method in model for step in method.steps]
        namespaces = {step.op.partition("::")[0] for step in steps}
        runtime = next((name for namespace, name in _RUNTIMES.items() if namespace in namespaces), "")
        build = cortex_m.build_of(steps)
        translator = Translator({**delegate.KERNELS, **cortex_m.kernels(build), "tosa::graph": _tosa}, "ExecuTorch")
        if "cortex_m" in namespaces:
            translator.draft.assume("runtime", build)
        return translator.graph(list(map(with_merged_clamps, model)), options, "pte", runtime)


RUNTIME = Lowered()
