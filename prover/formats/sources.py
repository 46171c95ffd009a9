"""A model as the user gave it: a file or a graph, and the options that it is read with."""

import hashlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from prover.errors import InputError, within
from prover.formats.feedback import unrestrained, with_feedback
from prover.formats.folders import only_model
from prover.formats.hls4ml.config import Config, read_config
from prover.formats.models import RUNTIMES, ReadOptions, format_of, parse_model, read_model
from prover.formats.overrides import with_ranges, with_shapes
from prover.graph.model import Graph
from prover_encodings.shapes import is_fixed

Model = Graph | str | Path


class Reading(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Shapes and ranges are by input name; the name "" stands for every input."""

    runtime: str | None = None
    shapes: Mapping[str, tuple[int, ...]] = {}
    input_ranges: Mapping[str, tuple[int | float, int | float]] = {}
    hls4ml: Config | None = None
    feedback: Mapping[str, str] = {}
    """For each input that is carried state, the output that it takes."""


def reading_of(hls4ml: str | Path | None = None, **options: Any) -> Reading:
    """From the options that a user gives."""
    return Reading(hls4ml=read_config(hls4ml), **options)


@dataclass(frozen=True)
class Source:
    """`sha256` is of the file, or of a graph's WHG bytes, and only there if it was asked for."""

    name: str
    graph: Graph
    reading: Reading
    sha256: str = ""
    path: Path | None = None

    @property
    def folder(self) -> Path | None:
        return self.path and self.path.parent

    def contents(self) -> bytes:
        """The model's own bytes."""
        from prover.formats import whg

        return read_model(self.path) if self.path else whg.write(self.graph)


def read_options(folder: Path | None, reading: Reading, supplied: Collection[str] | None = None) -> ReadOptions:
    runtime, ranged = reading.runtime or RUNTIMES[0], frozenset(reading.input_ranges)
    return ReadOptions(runtime, reading.shapes, folder, supplied, ranged, reading.hls4ml)


def open_model(
    model: Model, reading: Reading = Reading(), hashed: bool = False, supplied: Collection[str] | None = None
) -> Source:
    if reading.runtime not in (None, *RUNTIMES):
        raise InputError(f"there is no runtime {reading.runtime!r}; choose {' or '.join(RUNTIMES)}")
    if isinstance(model, Graph):
        if reading.hls4ml:
            raise InputError("an hls4ml configuration needs a QONNX model's file; give it to `load`")
        from prover.formats import whg

        return Source("graph", _narrowed(model, reading), reading, sha256(whg.write(model)) if hashed else "")
    if os.path.isdir(model):
        model = only_model(Path(model))
    with within(model):
        data = read_model(Path(model))
        graph = graph_of(data, Path(model).parent, reading, supplied)
        return Source(str(model), graph, reading, sha256(data) if hashed else "", Path(model))


def graph_of(data: bytes, folder: Path | None, reading: Reading, supplied: Collection[str] | None = None) -> Graph:
    options = read_options(folder, reading, supplied)
    graph = parse_model(data, options)
    if reading.hls4ml and (graph.source != "qonnx" or format_of(data) == "whg"):
        raise InputError("--hls4ml needs a QONNX model")
    if format_of(data) != "whg" and (fed := unrestrained(graph, reading.feedback)):
        return _narrowed(parse_model(data, replace(options, fed=fed)), reading, fed)
    return _narrowed(graph, reading)


def _narrowed(graph: Graph, reading: Reading, fed: frozenset[str] = frozenset()) -> Graph:
    if graph.source == "tflite" and reading.runtime not in (None, graph.runtime):
        raise InputError(f"it was converted with --runtime {graph.runtime}; convert it again for {reading.runtime}")
    graph = with_feedback(with_shapes(graph, reading.shapes), reading.feedback, fed)
    return with_ranges(graph, reading.input_ranges)


def as_certified(source: Source, hashes: Collection[str]) -> Source:
    """With the hash that a certificate knows it by, which may date from before graphs held their assumptions."""
    from prover.formats import whg

    graph = source.graph
    if source.sha256 in hashes or not graph.assumptions or source.sha256 != sha256(whg.write(graph)):
        return source
    former = sha256(whg.write(replace(graph, assumptions=())))
    return replace(source, sha256=former) if former in hashes else source


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def open_for_inputs(model: Model, reading: Reading, arrays: Mapping[str, ArrayLike]) -> Source:
    """Reads the model with its free dimensions, a default batch too, as long as the arrays' own."""
    source = open_model(model, reading, supplied=arrays)
    graph = source.graph
    if isinstance(model, Graph) or not _may_take_other_shapes(graph):
        return source
    free = [index for index in graph.inputs if graph.tensors[index].data is None]
    names = [graph.labels[index] for index in free]
    given = dict(zip(names, arrays.values(), strict=True)) if len(names) == len(arrays) == 1 else arrays
    ranks = {graph.labels[index]: len(graph.tensors[index].shape) for index in free}
    shapes = {name: np.shape(given[name]) for name in names if name in given}
    if graph.states:  # a stream's first axis counts its steps
        shapes = {name: shape[len(shape) > ranks[name] :] for name, shape in shapes.items()}
    if all(graph.tensors[index].shape == shapes.get(graph.labels[index]) for index in free):
        return source
    try:
        return open_model(model, msgspec.structs.replace(reading, shapes=shapes), supplied=arrays)
    except InputError:
        return source  # binding the arrays to it names the one that does not fit


def _may_take_other_shapes(graph: Graph) -> bool:
    """Whether a reader filled in a free length, or could model more if it knew one."""
    has_free_length = not all(is_fixed(graph.tensors[index].shape) for index in graph.inputs)
    return graph.source != "whg" and (graph.assumes("batch") or graph.assumes("shape") or has_free_length)
