"""A model as the user gave it: a file or a graph, and the options that it is read with."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from prover import runtimes
from prover.errors import InputError, within
from prover.formats.files import read_bytes
from prover.formats.folders import only_model
from prover.formats.hls4ml.config import Config, read_config
from prover.formats.models import ReadOptions, read_model
from prover.graph.model import Assumption, Graph
from prover.graph.program import lowered
from prover.plugins.loading import Plugin, load_plugin, operators_of
from prover.sources import chaining
from prover.sources.exported import ExportedProgram, saved
from prover.sources.feedback import unrestrained, with_feedback
from prover.sources.overrides import with_ranges, with_shapes
from prover.sources.parsing import ModelFile
from prover_encodings.shapes import is_fixed

Model = Graph | str | Path
AnyModel = Model | ExportedProgram
Runtimes = str | Iterable[str] | None
Paths = str | Path | Iterable[str | Path]


class Reading(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Shapes and ranges are by input name; the name "" stands for every input."""

    runtime: str | tuple[str, ...] | None = None
    shapes: Mapping[str, tuple[int, ...]] = {}
    input_ranges: Mapping[str, tuple[int | float, int | float]] = {}
    hls4ml: Config | None = None
    feedback: Mapping[str, str] = {}
    """For each input that is carried state, the output that it takes."""

    plugins: tuple[Plugin, ...] = ()
    then: tuple[str, ...] = ()
    """The paths of the models that follow, each on the outputs of the one before."""

    def __post_init__(self) -> None:
        for name in set(self.runtimes) - set(runtimes.FORMATS):
            raise InputError(f"there is no runtime {name!r}; choose from {', '.join(runtimes.FORMATS)}")

    @property
    def runtimes(self) -> tuple[str, ...]:
        return (self.runtime,) if isinstance(self.runtime, str) else tuple(dict.fromkeys(self.runtime or ()))


def reading_of(
    runtime: Runtimes = None, hls4ml: str | Path | None = None, plugins: Paths = (), then: Paths = (), **options: Any
) -> Reading:
    """From the options that a user gives."""
    names = runtime if isinstance(runtime, str) else tuple(runtime or ())
    given = {name: value for name, value in options.items() if value}
    given |= {"plugins": _loaded(plugins), "then": tuple(map(str, _listed(then)))}
    return Reading(names or None, hls4ml=read_config(hls4ml), **given)


def _listed(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))


def _loaded(plugins: Paths) -> tuple[Plugin, ...]:
    loaded = []
    for path in _listed(plugins):
        with within(path):
            source = read_bytes(path)
        loaded.append(load_plugin(path, source))
    operators_of(loaded)
    return tuple(loaded)


class Second(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The second side of a comparison, and the tensors at which that is made."""

    sha256: str
    reading: Reading
    at: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    """One graph of a model. `sha256` is of the file, or of a graph's WHG bytes, and only there if it was asked for."""

    name: str
    graph: Graph
    reading: Reading
    sha256: str = ""
    path: Path | None = None
    second: Second | None = None
    """If the graph joins the model to another."""

    @property
    def folder(self) -> Path | None:
        return self.path and self.path.parent

    def contents(self) -> bytes:
        """The model's own bytes."""
        from prover.formats import whg

        return read_model(self.path) if self.path else whg.write(self.graph)


@dataclass(frozen=True)
class Opened:
    """A model, before one of its runtimes is chosen. A format that fixes its own arithmetic has the one runtime "".

    `read` gives the graph for any of the `possible` ones. `chosen` are those that the user has named, or else those
    that the plain command covers.
    """

    name: str
    reading: Reading
    read: Callable[[str], Graph]
    possible: tuple[str, ...]
    chosen: tuple[str, ...]
    are_named: bool
    sha256: str = ""
    path: Path | None = None
    usual: tuple[str, ...] = ()
    """Those that the plain command covers, whichever are named."""

    def source(self, runtime: str) -> Source:
        with within(self.name) if self.path else nullcontext():
            graph = self.read(runtime)
        reading = msgspec.structs.replace(self.reading, runtime=runtime or None)
        return Source(self.name, graph, reading, self.sha256, self.path)

    def first(self) -> Source:
        """For the first runtime that has all the model's kernels, if any has."""
        sources = map(self.source, self.chosen)
        return next((source for source in sources if not source.graph.missing_kernel), self.source(self.chosen[0]))


_LOADED: "WeakKeyDictionary[Graph, Opened]" = WeakKeyDictionary()
"""What each graph that a user holds was read from, so that a proof of it can cover its model's other runtimes."""


def load_graph(model: Model, reading: Reading) -> Graph:
    return _held(open_runtimes(model, reading))


def _held(opened: Opened) -> Graph:
    graph = replace(opened.first().graph)  # not the one that `opened` keeps, or it would never be freed
    if len(opened.possible) > 1:
        _LOADED[graph] = opened
    return graph


def as_model(model: AnyModel) -> Model:
    """An exported program becomes a graph, which stands for all its runtimes."""
    if (data := saved(model)) is None:
        return cast(Model, model)
    return _held(of_bytes(data, None, Reading()))


def open_model(
    model: Model, reading: Reading = Reading(), hashed: bool = False, supplied: Collection[str] | None = None
) -> Source:
    """For what needs one arithmetic."""
    return open_runtimes(model, reading, hashed, supplied).first()


def open_runtimes(
    model: Model, reading: Reading, hashed: bool = False, supplied: Collection[str] | None = None
) -> Opened:
    if reading.then:
        return _of_chain([model, *reading.then], reading, hashed, supplied)
    if isinstance(model, Graph):
        lowered.cache_clear()  # its owner may have written to its arrays since it was last lowered
        return _of_graph(model, reading, hashed)
    path = only_model(Path(model)) if os.path.isdir(model) else Path(model)
    name = str(path if os.path.isdir(model) else model)
    with within(name):
        data = read_model(path)
        return replace(
            of_bytes(data, path.parent, reading, supplied), name=name, sha256=sha256(data) if hashed else "", path=path
        )


def of_bytes(data: bytes, folder: Path | None, reading: Reading, supplied: Collection[str] | None = None) -> Opened:
    file = ModelFile(data, folder)
    read = cache(partial(_graph_of, file, reading, read_options(folder, reading, supplied)))
    if file.format not in runtimes.USUAL:
        return _of_one(read(""), reading)
    usual = runtimes.USUAL[file.format]
    others = (name for name, formats in runtimes.FORMATS.items() if file.format in formats)
    possible = tuple(dict.fromkeys((*usual, *others)))
    return _choosing(Opened("graph", reading, read, possible, usual, are_named=False, usual=usual))


def _of_chain(models: list[Model], reading: Reading, hashed: bool, supplied: Collection[str] | None) -> Opened:
    """It covers the runtimes of the first model that has a choice. One of another format keeps to its first."""
    parts = [open_runtimes(*pair, hashed, supplied) for pair in zip(models, _shares(models, reading), strict=True)]
    lead = next((part for part in parts if len(part.possible) > 1), parts[0])

    def read(runtime: str) -> Graph:
        sources = [part.source(runtime) if runtime in part.possible else part.first() for part in parts]
        graph = sources[0].graph
        for source in sources[1:]:
            with within(source.name):
                graph = chaining.chained(graph, *_expecting(source, chaining.unrestrained(graph, source.graph)))
        others = [source for source in sources if source.graph.runtime not in ("", runtime)]
        fixed = (Assumption("runtime", f"{Path(each.name).name} runs on {each.graph.runtime}") for each in others)
        format = sources[parts.index(lead)].graph.source
        return replace(graph, source=format, runtime=runtime, assumptions=(*graph.assumptions, *fixed))

    name = " then ".join(part.name for part in parts)
    digest = sha256("".join(part.sha256 for part in parts).encode()) if hashed else ""
    return replace(lead, name=name, reading=reading, read=cache(read), sha256=digest, path=None)


def _shares(models: list[Model], reading: Reading) -> list[Reading]:
    """An option that names an input goes to the first model of a chain that has one of that name."""
    plain = Reading(reading.runtime, plugins=reading.plugins)
    owners: dict[str, int] = {}
    if any((*reading.shapes, *reading.input_ranges, *reading.feedback)):
        for place, model in enumerate(models):
            graph = open_model(model, plain).graph
            owners = {graph.labels[index]: place for index in graph.inputs} | owners

    def share(place: int) -> Reading:
        options = {field: getattr(reading, field).items() for field in ("shapes", "input_ranges", "feedback")}
        own = {field: {n: v for n, v in items if owners.get(n, 0) == place} for field, items in options.items()}
        return msgspec.structs.replace(plain, hls4ml=None if place else reading.hls4ml, **own)

    return [share(place) for place in range(len(models))]


def _expecting(source: Source, fed: frozenset[str]) -> tuple[Graph, frozenset[str]]:
    """Read again, so that anything may come in at some inputs; with those. A WHG graph stays as it was made."""
    file = ModelFile(source.contents(), source.folder) if fed else None
    if not file or file.format == "whg":
        return source.graph, frozenset()
    options = replace(read_options(source.folder, source.reading), fed=fed)
    return _graph_of(file, source.reading, options, source.graph.runtime), fed


def _of_graph(graph: Graph, reading: Reading, hashed: bool) -> Opened:
    if reading.hls4ml:
        raise InputError("an hls4ml configuration needs a QONNX model's file; give it to `load`")
    if reading.plugins:
        raise InputError("a plug-in needs the model's own file; give it to `load`")
    from prover.formats import whg

    digest = sha256(whg.write(graph)) if hashed else ""
    if graph not in _LOADED:
        return replace(_of_one(_narrowed(graph, reading), reading), sha256=digest)
    origin = _LOADED[graph]
    read = cache(lambda runtime: _narrowed(origin.read(runtime), reading))
    return _choosing(replace(origin, name="graph", reading=reading, read=read, sha256=digest, path=None))


def _choosing(opened: Opened) -> Opened:
    """A runtime of another format may be meant for another model of the same run."""
    named = tuple(name for name in opened.reading.runtimes if name in opened.possible)
    return replace(opened, chosen=named, are_named=True) if named else opened


def _of_one(graph: Graph, reading: Reading) -> Opened:
    """A graph that has been made for one runtime, or needs none."""
    for name in reading.runtimes:
        if graph.source in runtimes.FORMATS[name] and name != graph.runtime:
            if graph.source not in runtimes.USUAL:
                raise InputError(f"it is lowered for {graph.runtime or 'another back end'}, so {name} does not run it")
            raise InputError(f"it was converted with --runtime {graph.runtime}; convert it again for {name}")
    only = (graph.runtime,)
    return Opened("graph", reading, lambda _: graph, only, only, are_named=True)


def read_options(folder: Path | None, reading: Reading, supplied: Collection[str] | None = None) -> ReadOptions:
    ranged, operators = frozenset(reading.input_ranges), operators_of(reading.plugins)
    return ReadOptions(reading.shapes, folder, supplied, ranged, reading.hls4ml, operators=operators)


def _graph_of(file: ModelFile, reading: Reading, options: ReadOptions, runtime: str) -> Graph:
    graph = file.graph(options, runtime)
    if reading.hls4ml and (graph.source != "qonnx" or file.format == "whg"):
        raise InputError("--hls4ml needs a QONNX model")
    if file.format != "whg" and (fed := unrestrained(graph, reading.feedback)):
        return _narrowed(file.graph(replace(options, fed=fed | options.fed), runtime), reading, fed)
    return _narrowed(graph, reading)


def _narrowed(graph: Graph, reading: Reading, fed: frozenset[str] = frozenset()) -> Graph:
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


def open_for_inputs(model: Model, reading: Reading, arrays: Mapping[str, ArrayLike]) -> Opened:
    """Reads the model with its free dimensions, a default batch too, as long as the arrays' own."""
    opened = open_runtimes(model, reading, supplied=arrays)
    graph = opened.first().graph
    if isinstance(model, Graph) or not _may_take_other_shapes(graph):
        return opened
    free = [index for index in graph.inputs if graph.tensors[index].data is None]
    names = [graph.labels[index] for index in free]
    given = dict(zip(names, arrays.values(), strict=True)) if len(names) == len(arrays) == 1 else arrays
    ranks = {graph.labels[index]: len(graph.tensors[index].shape) for index in free}
    shapes = {name: np.shape(given[name]) for name in names if name in given}
    shapes = {name: shape[len(shape) > ranks[name] :] for name, shape in shapes.items()}  # that axis counts calls
    if all(graph.tensors[index].shape == shapes.get(graph.labels[index]) for index in free):
        return opened
    try:
        resized = open_runtimes(model, msgspec.structs.replace(reading, shapes=shapes), supplied=arrays)
        resized.first()
    except InputError:
        return opened  # binding the arrays to it names the one that does not fit
    return resized


def _may_take_other_shapes(graph: Graph) -> bool:
    """Whether a reader filled in a free length, or could model more if it knew one."""
    has_free_length = not all(is_fixed(graph.tensors[index].shape) for index in graph.inputs)
    return graph.source != "whg" and (graph.assumes("batch") or graph.assumes("shape") or has_free_length)
