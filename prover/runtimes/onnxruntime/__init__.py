"""onnxruntime 1.32.0's CPU kernels, where their products are exact: with VNNI, or with Arm's dot products."""

from typing import ClassVar

from prover.formats.models import ReadOptions
from prover.formats.onnx.reader import graph_of, translation
from prover.formats.onnx.scope import File
from prover.graph.model import Graph

from .session import Session


class OnnxRuntime:
    name: ClassVar[str] = "onnxruntime"

    def graph(self, model: File, options: ReadOptions) -> Graph:
        return graph_of(translation(model, options, lambda: Session(self)), self.name)


RUNTIME = OnnxRuntime()
