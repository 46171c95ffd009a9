"""A model's bytes as graphs: one for each runtime, if its format leaves the arithmetic to one."""

from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from prover import runtimes
from prover.formats.models import ReadOptions, format_of
from prover.graph.likeness import are_alike
from prover.graph.model import Graph
from prover.graph.program import checked, lowered
from prover.sources.convertible import assume_convertible


class ModelFile:
    """Each format is a module, imported only when it is needed.

    If the format has runtimes, the module's `parse` gives what they all start from. Otherwise its `read` gives a graph.
    """

    def __init__(self, data: bytes, folder: Path | None) -> None:
        self.data, self.folder, self.format = data, folder, format_of(data)
        if self.format == "qonnx" and not import_module("prover.formats.qonnx").is_qonnx(data):
            self.format = "onnx"
        self._reader = import_module(f"prover.formats.{self.format}")
        self._finished: dict[Graph, Graph] = {}
        """Runtimes often make the same graph, which is then lowered once."""
        lowered.cache_clear()  # an earlier file's programs would keep its weights in memory

    @cached_property
    def _model(self) -> Any:
        return self._reader.parse(self.data, self.folder)

    def graph(self, options: ReadOptions, runtime: str = "") -> Graph:
        """By default for the first of the format's runtimes."""
        if not runtimes.are_needed(self.format):
            graph = self._reader.read(self.data, options)
            return graph if self.format == "whg" else assume_convertible(graph)
        graph = runtimes.called(runtime, self.format).graph(self._model, options)
        for earlier, finished in self._finished.items():
            if are_alike(earlier, graph) and earlier.source == graph.source:
                return replace(finished, runtime=graph.runtime)
        self._finished[graph] = assume_convertible(checked(graph))
        return self._finished[graph]
