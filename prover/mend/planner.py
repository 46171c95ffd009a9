"""Runs the searches of many layers in step, with one reading of the file for each step."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from prover.clock import Deadline
from prover.editing.layer import Constants, NotEditable, Place
from prover.errors import InputError
from prover.mend.bench import Bench
from prover.mend.effect import Line
from prover.mend.mends import Search, Tried
from prover.mend.version import Version

T = TypeVar("T")


def search(
    bench: Bench,
    settled: Mapping[Place, Constants],
    places: Iterable[Place],
    strategy: Callable[[Tried], Search[T]],
    deadline: Deadline,
) -> dict[Place, T | NotEditable]:
    """What the strategy comes to for each layer, from its original constants, once the `settled` ones are changed."""
    results: dict[Place, T | NotEditable] = {}
    layers, searches = dict(settled), dict[Place, Search[T]]()
    for place in places:
        layers.pop(place, None)
        results[place] = NotEditable()
    version = bench.read(bench.files(layers)) if layers else bench.original
    for place in results:
        try:
            searches[place] = strategy(_tried(bench, version, place, bench.layer(place)))
        except NotEditable as refusal:
            results[place] = refusal
    answers: dict[Place, Tried | None] = dict.fromkeys(searches)
    while answers:
        asked = {}
        for place, answer in answers.items():
            deadline.check()
            try:
                asked[place] = searches[place].send(answer)
            except StopIteration as done:
                results[place] = done.value
            except NotEditable as refusal:
                results[place] = refusal
        layers |= asked
        answers = _answers(bench, layers, asked)
    return results


def _answers(
    bench: Bench, layers: Mapping[Place, Constants], asked: Mapping[Place, Constants]
) -> dict[Place, Tried | None]:
    answers: dict[Place, Tried | None] = dict.fromkeys(asked)
    try:
        version = bench.read(bench.files(layers)) if asked else None
    except InputError:
        return answers
    for place, layer in asked.items():
        assert version
        try:
            tried = _tried(bench, version, place, layer)
            tried.movements([])  # which raises unless the runtime still takes it for the same kind of layer
            answers[place] = tried
        except NotEditable:
            continue
    return answers


def _tried(bench: Bench, version: Version, place: Place, layer: Constants) -> Tried:
    views, count = bench.views(version), len(layer.weights)
    excesses = [excess for view in views for excess in view.excesses(place, count)]
    movements = partial(bench.movements, place, layer, version)
    if not all(view.mac(place) for view in views):
        return Tried(layer, excesses, movements, None, None)
    lines = [Line.of(views[0].requantiser(place), channel) for channel in range(count)]
    span = lines[0].clamp and max(abs(end - int(lines[0].offset)) for end in lines[0].clamp)
    return Tried(layer, excesses, movements, span, np.array([float(line.slope) for line in lines]))
