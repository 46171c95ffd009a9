"""onnxruntime's CPU kernels, where their products are exact: with VNNI, or with Arm's dot products."""

from prover.formats.models import ReadOptions
from prover.formats.onnx.reader import graph_of, translation
from prover.formats.onnx.scope import File
from prover.graph.model import Graph


class OnnxRuntime:
    def graph(self, model: File, options: ReadOptions) -> Graph:
        return graph_of(translation(model, options))


RUNTIME = OnnxRuntime()
