"""Pairs that differ in one constant, most of them on few inputs. The tests' naive interpreters show that they do."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from false_claims import Question, counted_loop

import prover
from tests.support import reference
from tests.support.machines import Machine, streams_differ
from tests.support.networks import Network

_INPUT = (1, 1, 3), -3, 4
_ENTRIES = [(7 * n * n + 3 * n) % 23 - 9 for n in range(16)]

Change = tuple[int, str, int, int]
"""A node, an argument, its element, and what that gains."""

_CHANGES: list[Change] = [
    (0, "weights", 3, 1), (0, "bias", 1, -1), (0, "multiplier", 0, 1), (0, "offset", 0, 2), (1, "hi", 0, -1),
    (1, "lo", 0, 1), (2, "entries", 12, 1), (2, "entries", 11, -1), (5, "zero_point", 0, 1), (6, "weights", 3, -1),
]  # fmt: skip
_REWRITINGS = {"plain": (1, 1, 0), "swapped": (-1, 1, 0), "doubled and moved": (1, 2, 5)}


def _network(order: int = 1, scale: int = 1, moved: int = 0) -> Network:
    """The same function, whatever the order of its channels, the scale of its first sum and its table's zero point."""
    weights, bias = scale * np.array([[[[5, -3]]], [[[-2, 7]]]])[::order], scale * np.array([31, 24])[::order]
    scaling = {"multiplier": [13, 11][::order], "offset": 32 * scale, "shift": 5 + scale, "zero_point": moved}
    steps = [
        ("conv", [0], {"weights": weights.tolist(), "bias": bias.tolist(), "padding": (0, 0, 1, 0), **scaling}),
        ("clamp", [1], {"lo": 1 + moved, "hi": 12 + moved}),
        ("table", [2], {"entries": _ENTRIES, "first": moved}),
        ("max_pool", [3], {"kernel": (1, 3), "stride": 1, "padding": (0, 1)}),
        ("add", [3, 4][::order], {}),
        ("dense", [5], {"weights": [[1, 0], [0, 1]], "zero_point": 0}),
        ("dense", [6], {"weights": [row[::order] for row in ([3, -1], [2, 5])]}),
    ]
    return Network([_INPUT], steps)


def _changed(network: Network, node: int, name: str, element: int, gain: int) -> Network:
    steps = list(network.steps)
    operator, operands, arguments = steps[node]
    values = np.array(arguments[name])
    values.flat[element] += gain
    steps[node] = operator, operands, arguments | {name: values.tolist()}
    return Network(network.inputs, steps)


def _differ(a: Network, b: Network) -> bool:
    shape, lo, hi = _INPUT
    places = list(reference.indices(*shape))
    inputs = ([dict(zip(places, x, strict=True))] for x in itertools.product(range(lo, hi + 1), repeat=len(places)))
    return any(reference.run(a.steps, x)[0][-1] != reference.run(b.steps, x)[0][-1] for x in inputs)


def _last_only(network: Network) -> prover.Graph:
    return replace(network.graph, outputs=network.graph.outputs[-1:])


def pairs() -> Iterator[tuple[str, prover.Graph, prover.Graph]]:
    plain = _network()
    for (form, rewriting), change in itertools.product(_REWRITINGS.items(), _CHANGES):
        changed = _changed(_network(*rewriting), *change)
        name = f"{form}, {change[1]} {change[2]} of node {change[0]}"
        assert _differ(plain, changed), name
        yield name, _last_only(plain), _last_only(changed)

    machine = Machine((-2, 1), (0, 3), ((2, -3, 9), (3, 2, -5)), (2, 2), ((-30, 25), (-9, 40)))
    for name, value in ("initial", (0, 4)), ("weights", ((2, -3, 9), (3, 3, -5))), ("clamps", ((-30, 25), (-8, 40))):
        other = replace(machine, **{name: value})
        assert streams_differ(machine, other), name
        yield f"machine {name}", machine.graph, other.graph
    yield "loop limit", counted_loop(), counted_loop(most=49)
    yield "loop turns", counted_loop(), counted_loop(test=">=")


def questions(folder: Path) -> Iterator[Question]:
    """Writes their graphs."""
    for name, *graphs in pairs():
        paths = [folder / f"{name} {side}.whg" for side in "ab"]
        for graph, path in zip(graphs, paths, strict=True):
            prover.save(graph, path)
        yield Question(name, ("compare", *map(str, paths)), "alignment")
