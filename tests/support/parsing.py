"""A model's bytes as one runtime's graph."""

from prover.formats.models import ReadOptions
from prover.graph.model import Graph
from prover.sources.parsing import ModelFile


def parse_model(data: bytes, options: ReadOptions, runtime: str = "") -> Graph:
    return ModelFile(data, options.folder).graph(options, runtime)
