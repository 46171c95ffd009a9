"""Reads .tflite files, with the arithmetic of TFLite Micro or of LiteRT's reference kernels."""

from prover.formats.models import ReadOptions
from prover.formats.tflite import (
    curves,
    gathering,
    integers,
    linear,
    lstm,
    memories,
    movement,
    pointwise,
    reductions,
    resizing,
    slicing,
    softmax,
    totals,
)
from prover.formats.tflite.pauses import with_pauses
from prover.formats.tflite.reader import read_file
from prover.formats.tflite.schema import parse
from prover.formats.tflite.signatures import with_signatures
from prover.formats.tflite.variable_tensors import with_tensor_states
from prover.formats.tflite.variables import with_resource_states
from prover.graph.model import Graph
from prover.graph.program import checked

# Importing a module of translators registers them.
__all__ = [
    "curves",
    "gathering",
    "integers",
    "linear",
    "lstm",
    "memories",
    "movement",
    "pointwise",
    "read",
    "reductions",
    "resizing",
    "slicing",
    "softmax",
    "totals",
]


def read(data: bytes, options: ReadOptions) -> Graph:
    file = with_tensor_states(with_resource_states(parse(data), options))
    return checked(read_file(with_signatures(with_pauses(file)), options))
