"""Claims that are false by one. Their extremes come from the tests' naive interpreter, not from the product."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import measure  # noqa: F401  (it puts `tests` on the path)
import numpy as np

import prover
from prover.graph.draft import Draft, Output
from prover.graph.model import Tensor
from prover_encodings.operators import logic, pointwise
from prover_encodings.operators.averages import InsideAveragePool
from prover_encodings.operators.loops import LoopBegin, LoopEnd
from prover_encodings.window import Slide
from tests.support import reference
from tests.support.machines import Machine
from tests.support.networks import Network

Site = tuple[int, str]
Extremes = dict[Site, tuple[int, int]]


@dataclass(frozen=True)
class Question:
    """`method` is the one that may work on it once the range rules have failed. With state or a loop, it `carries`."""

    name: str
    arguments: tuple[str, ...]
    method: str = "rules"
    carries: bool = False


def _weights(seed: int, *shape: int) -> list:
    return np.random.default_rng(seed).integers(-9, 10, shape).tolist()


def _extremes(network: Network, corners: bool) -> Extremes:
    """Over every input, or over those at the ends of the range. A free width is 1 to 6."""
    ((shape, lo, hi),), found = network.inputs, {}
    for sized in {tuple(n or width for n in shape) for width in range(1, 7)}:
        places = list(reference.indices(*sized))
        for values in itertools.product((lo, hi) if corners else range(lo, hi + 1), repeat=len(places)):
            try:
                sites = reference.run(network.steps, [dict(zip(places, values, strict=True))])[1]
            except reference.Misfit:
                break
            for site, tensor in sites.items():
                seen = [*tensor.values(), *found.get(site, ())]
                found[site] = min(seen), max(seen)
    return found


def _one_layer() -> Iterator[tuple[str, Network, list[str]]]:
    """Each site is monotone in a sum or a maximum of the inputs, so it is extreme at a corner."""
    scaling = {"multiplier": [3, -5], "offset": 2, "shift": [2, 1], "zero_point": -4}
    for name, operator, source, arguments, sites in [
        ("dense", "dense", ((5,), -7, 20), {"weights": _weights(1, 2, 5), **scaling}, ["dense.term", "rq.y"]),
        ("padded", "conv", ((1, 2, 3), 3, 40), {"weights": _weights(2, 2, 1, 3, 3), "padding": 1}, ["conv.acc"]),
        ("narrow", "conv", ((2, 1, 3), -9, 9), {"weights": _weights(3, 2, 2, 1, 3), "padding": (0, 1)}, ["conv.acc"]),
        (
            "strided", "conv", ((1, 1, 6), -30, -2),
            {"weights": _weights(4, 3, 1, 1, 4), "stride": 2, "dilation": (1, 2), "padding": (0, 0, 3, 2)},
            ["conv.partial"],
        ),
        (
            "grouped", "conv", ((4, 1, 2), 1, 9),
            {"weights": _weights(5, 4, 2, 1, 2), "groups": 2, "padding": (0, 0, 1, 0), "bias": [9, -3, 0, 70]},
            ["conv.acc"],
        ),
        (
            "transposed", "conv_transpose", ((2, 1, 3), 2, 11),
            {"weights": _weights(6, 2, 2, 2, 5), "stride": 2, "padding": (0, 1), "output_padding": 1},
            ["convT.acc"],
        ),
        (
            "free", "conv", ((1, 1, None), 5, 12),
            {"weights": _weights(7, 2, 1, 1, 3), "stride": (1, 2), "padding": (0, 2)},
            ["conv.acc"],
        ),
        ("average", "average_pool", ((1, 2, 3), 4, 50), {"kernel": 3, "stride": 1, "padding": 1}, ["out"]),
    ]:  # fmt: skip
        yield name, Network([source], [(operator, [0], arguments)]), sites
    spread = "dense", [0], {"weights": _weights(8, 4, 1), "bias": [0, 30, -50, 7]}
    pooled = [spread, ("max_pool", [1], {"kernel": 2, "stride": 1, "padding": 1})]
    yield "largest", Network([((1, 2, 2), -9, 9)], pooled), ["out"]
    moved = [spread, ("pixel_shuffle", [1], {"factor": 2}), ("concat", [2, 2], {})]
    yield "moved", Network([((1, 1, 2), -9, 9)], moved), ["out"]


def _layers() -> Iterator[tuple[str, Network, list[str]]]:
    """With few enough inputs to try all, and the methods to ask. The site is the last node's result."""
    near = _weights(9, 3, 2)
    twins = near + [[a + 1, b] for a, b in near]
    hidden = [("dense", [0], {"weights": twins, "bias": _weights(10, 6)}), ("relu", [1], {})]
    last = "dense", [2], {"weights": [[2, 1, 3, -2, -1, -3], [1, -1, 1, -1, 1, -1]], "bias": [0, 5]}
    yield "twins", Network([((2,), -12, 12)], [*hidden, last]), ["lines", "splitting", "cones", "sweep"]
    rounded = [("dense", [0], {"weights": twins, "bias": 400, "shift": 2}), ("clamp", [1], {"lo": 0, "hi": 127})]
    yield "rounded", Network([((2,), -12, 12)], [*rounded, last]), ["lines", "splitting", "solver"]
    image = [
        ("conv", [0], {"weights": [[[[2, -3]]], [[[2, -2]]]], "bias": 4, "padding": (0, 0, 1, 0)}),
        ("relu", [1], {}),
        ("conv", [2], {"weights": [[[[3, -1]], [[-3, 1]]]], "padding": (0, 0, 0, 1)}),
    ]
    yield "image", Network([((1, 1, 3), -3, 3)], image), ["elements", "lines", "cones"]
    yield "any width", Network([((1, 1, None), -1, 0)], image), ["lines", "cones"]
    table = "table", [0], {"entries": random.Random(0).sample(range(-40, 40), 12), "first": -5}
    curve = [table, ("leaky_relu", [1], {"multiplier": 3, "shift": 2}), ("multiply", [2, 0], {})]
    yield "curve", Network([((1,), -4, 9)], curve), ["rules", "cones", "solver", "sweep"]


def _mean() -> prover.Graph:
    """Of the taps that lie inside the image, which lowering counts. It is extreme where all the inputs are."""
    draft, window = Draft(), (Slide(3, before=1, after=1), Slide(4, 2, before=2, after=2))
    x = draft.input(Tensor("x", "int8", (1, 2, 2, 1), limit=(10, 90)))
    return draft.finish(draft.node(InsideAveragePool(window, (-128, 127)), [x], Output("int8")))


def _leaky(by_subtracting: bool) -> tuple[prover.Graph, Extremes]:
    """A total that loses a quarter in each step. It is extreme where an input that stays at one end leaves it."""
    net = prover.Builder()
    x, total = net.input([1], -300, 500), net.state([0], bits=32)
    if by_subtracting:
        kept = net.subtract(total, net.requantise(total, shift=2))
    else:
        kept = net.requantise(total, multiplier=3, shift=2)
    net.assign(total, after := net.add(kept, x))
    graph, ends = net.build(net.dense(after, [[1]])), (0, 0)
    for _ in range(100):
        ends = tuple(
            (t - (t >> 2) if by_subtracting else 3 * t >> 2) + x for t, x in zip(ends, (-300, 500), strict=True)
        )
    return graph, {(len(graph.nodes) - 1, "dense.acc"): ends}


def _machine() -> tuple[prover.Graph, Extremes]:
    """Only a visit to each of its states finds its range."""
    machine = Machine((-2, 1), (0, 3), ((2, -3, 9), (3, 2, -5)), (2, 2), (None, None))
    sums = [sums[1] for _, sums, _ in machine.explore()]
    return machine.graph, {(3, "dense.acc"): (min(sums), max(sums))}


def counted_loop(most: int = 50, test: str = ">") -> prover.Graph:
    """`for (i = 0; n > i; i++) total = clamp(total + x, -40, 50)`, with `n` up to 20. Node 2 is the sum."""
    draft, int8 = Draft(), Output("int8")
    n, x = (draft.input(Tensor(name, "int8", (), limit=limit)) for name, limit in [("n", (0, 20)), ("x", (-3, 7))])
    zero, one = (draft.constant(np.array(value, np.int8)) for value in (0, 1))
    carried = i, count, total, step = draft.node(LoopBegin(), [zero, n, zero, x], *[int8] * 4)
    (going,) = draft.node(logic.Compare(test), [count, i], Output("bool"))
    (more,) = draft.node(pointwise.Add(), [total, step], int8)
    (held,) = draft.node(pointwise.Clamp(-40, most), [more], int8)
    (later,) = draft.node(pointwise.Clamp(0, 21), draft.node(pointwise.Add(), [i, one], int8), int8)
    finals = draft.node(LoopEnd(), [going, *carried, later, count, held, step], *[int8] * 4)
    return draft.finish(finals[2:3])


def _asked(folder: Path, name: str, graph: prover.Graph, extremes: Extremes, methods: list[str]) -> Iterator[Question]:
    prover.save(graph, model := folder / f"{name}.whg")
    carries = bool(graph.states) or any(isinstance(node.operator, LoopBegin) for node in graph.nodes)
    for ((node, site), (lo, hi)), side in itertools.product(extremes.items(), ("lo", "hi")):
        limit = (lo + 1, 1 << 40) if side == "lo" else (-(1 << 40), hi - 1)
        profile = folder / f"{name} {site} {side}.toml"
        profile.write_text(f'[[rule]]\nnodes = [{node}]\nstages = ["{site}"]\nlo = {limit[0]}\nhi = {limit[1]}\n')
        for method in methods:
            arguments = str(model), "--profile", str(profile)
            yield Question(f"{profile.stem} by {method}", arguments, method, carries)
            if method == "rules":
                yield Question(f"{profile.stem}, exhaustive", (*arguments, "--exhaustive"), method, carries)


def questions(folder: Path) -> Iterator[Question]:
    """Writes their graphs and profiles."""
    for name, network, sites in _one_layer():
        found, node = _extremes(network, corners=True), len(network.steps) - 1
        yield from _asked(folder, name, network.graph, {(node, site): found[node, site] for site in sites}, ["rules"])
    for name, network, methods in _layers():
        site = len(network.steps) - 1, "out" if name == "curve" else f"{network.steps[-1][0]}.acc"
        yield from _asked(folder, name, network.graph, {site: _extremes(network, corners=False)[site]}, methods)
    yield from _asked(folder, "mean", _mean(), {(0, "out"): (10, 90)}, ["rules"])
    yield from _asked(folder, "leaky", *_leaky(by_subtracting=False), ["rules"])
    yield from _asked(folder, "losing", *_leaky(by_subtracting=True), ["induction"])
    yield from _asked(folder, "machine", *_machine(), ["states"])
    yield from _asked(folder, "loop", counted_loop(), {(2, "out"): (-43, 57)}, ["rules"])


def one_bit_short(model: Path) -> Question:
    """Of a TFLite model's first layer, which is dense: one bit less than its sum reaches."""
    from ai_edge_litert.schema_py_generated import ModelT

    file = ModelT.InitFromPackedBuf(model.read_bytes())
    x, weights, bias = (file.subgraphs[0].tensors[index] for index in file.subgraphs[0].operators[0].inputs)
    rows = file.buffers[weights.buffer].data.view(np.int8).reshape(weights.shape).astype(int)
    ends = np.stack([rows * (end - x.quantization.zeroPoint[0]) for end in (-128, 127)])
    offsets = file.buffers[bias.buffer].data.view(np.int32)
    furthest = max((ends.max(0).sum(1) + offsets).max() + 1, -(ends.min(0).sum(1) + offsets).min())
    bits = math.ceil(math.log2(furthest))
    return Question(f"{model.stem} --bits {bits}", (str(model), "--bits", str(bits)))
