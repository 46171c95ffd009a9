"""Small graphs that each need one way of proving, and the means to use one method by itself."""

import numpy as np

import prover
from prover.analysis.elements import cone_fact
from prover.analysis.linear import LinearBound
from prover.claims.claim import Demands
from prover.clock import Deadline
from prover.decide.ledger import Ledger
from prover.graph.program import Program
from prover.search.multipliers import Task, solve
from prover.verdicts.judge import Judge
from prover_checker.errors import Rejected
from prover_encodings.algebra import Bounds
from tests.support.documents import EXAMPLES


def correlated():
    """Too many inputs to try, and a last sum that only linear bounds keep within 12 bits."""
    rng, net = np.random.default_rng(3), prover.Builder()
    x = net.input([40], -100, 100)
    rows = rng.integers(-9, 10, (12, 40))
    hidden = net.clamp(net.dense(x, np.concatenate([rows, rows + np.eye(12, 40, dtype=int)]), 19000, shift=5), 0, 2000)
    return net.build(net.dense(hidden, [[1] * 12 + [-1] * 12]))


def narrow_waist():
    """Pairs of ramps that nearly cancel, behind three wide values. Only splitting keeps the last sum within 17 bits."""
    rng, net = np.random.default_rng(5), prover.Builder()
    rows = rng.integers(-99, 100, (24, 3))
    weights = np.concatenate([rows, rows + rng.integers(-1, 2, rows.shape)])
    hidden = net.relu(net.dense(net.input([3], -30000, 30000), weights, shift=8))
    return net.build(net.dense(hidden, [[20] * 24 + [-20] * 24]))


def crowded():
    """Any unit can be large, but not all at once. Only quadratic bounds keep the last sum within 13 bits."""
    rng, net = np.random.default_rng(1), prover.Builder()
    hidden = net.relu(net.dense(net.input([40], -100, 100), rng.integers(-9, 10, (30, 40)), shift=5))
    return net.build(net.dense(hidden, [[1] * 30]))


def twice():
    """The difference of two equal sums of two small inputs."""
    net = prover.Builder()
    pair = net.relu(net.dense(net.input([2], 0, 99), [[1, 2]] * 2))
    return net.build(net.dense(pair, [[900, -900]]))


def parabola(shape):
    """`x * (255 - x)` of each pixel fits 15 bits, which its factors' ranges do not show."""
    net = prover.Builder()
    x = net.input(shape, 0, 255)
    return net.build(net.dense(net.multiply(x, net.dense(x, [[-1]], 255)), [[1]]))


def leaking():
    """A total that loses a sixteenth in each step. Its sum needs 19 bits after a dozen steps, and never more."""
    net = prover.Builder()
    x, total = net.input([2], 0, 500), net.state([0], bits=32)
    net.assign(total, after := net.dense(net.concat([total, x]), [[15, 16, 16]], shift=4))
    return net.build(after)


def runs(folder):
    """For each way of proving: the method that a report names, and a command line that needs it."""
    graphs = {"correlated": correlated(), "waist": narrow_waist(), "once": twice()}
    graphs |= {
        "often": parabola([1, 9, 9]),
        "free": parabola([1, None, None]),
        "leaking": leaking(),
        "crowded": crowded(),
    }
    for name, graph in graphs.items():
        prover.save(graph, folder / f"{name}.whg")
    for bits in 12, 13, 17:
        (folder / f"last{bits}.toml").write_text(f'[[rule]]\nnodes = [2]\nstages = ["acc"]\nbits = {bits}\n')
    return {
        "bounds": ("bounds", EXAMPLES / "synth.whg", "--profile", "npu"),
        "audit": ("bounds", EXAMPLES / "synth.whg", "--cert", EXAMPLES / "synth.cert.json"),
        "cone": ("exact cone", EXAMPLES / "twins.whg", "--bits", 21),
        "every-input": ("every input", folder / "once.whg", "--bits", 10),
        "enumeration": ("every input of its cone", folder / "often.whg", "--bits", 15),
        "free": ("every input of its cone", folder / "free.whg", "--bits", 15),
        "linear": ("linear bounds", folder / "correlated.whg", "--profile", folder / "last12.toml"),
        "split": ("linear bounds with splitting", folder / "waist.whg", "--profile", folder / "last17.toml"),
        "quadratic": ("quadratic bounds", folder / "crowded.whg", "--profile", folder / "last13.toml"),
        "invariant": ("invariant", folder / "leaking.whg", "--bits", 19),
        "stream": ("replay", folder / "leaking.whg", "--bits", 18),
        "widths": ("bounds", "widths", folder / "once.whg"),
        "refuted": ("replay", EXAMPLES / "synth.whg", "--bits", 15),
    }


def open_ledger(graph):
    return Ledger(Judge(Program(graph), Demands(), Deadline()), Deadline())


def admits(ledger, stage, side, bound, start=0, enumerated=False):
    """Whether the checker finds a bound from the cones. The prover has no say in it."""
    try:
        ledger.admit([cone_fact(ledger.ranges, stage, side, bound, start, enumerated)])
    except Rejected:
        return False
    return side * ledger.ranges.ends(stage)[side > 0] <= side * bound


def linear_fact(ledger, stage, start, shares, splits=0, aims=None):
    """On both sides of every channel. `shares` makes slopes of a shape. The usual aims cannot be met."""
    count = stage.shape[stage.primitive.taps.axis]
    bound = LinearBound(ledger.context, stage, [(channel, side) for channel in range(count) for side in (-1, 1)], start)
    splitters = list(bound.splitters(aims or Bounds(np.ones(count, int), -np.ones(count, int))))
    for splitter, cone in zip(splitters, bound.cones, strict=True):
        ramps = splitter.substitution.ramps
        splitter.begin({i: shares((2, 2 * count, len(each.slope))).astype(np.uint8) for i, each in ramps.items()})
        splitter.split_until(splits if cone.leaves and len(splitters) <= 4 else 0, Deadline())
    return bound.fact(splitters)


def quadratic_fact(ledger, stage, start, halvings=0):
    """On both sides of every channel, as tight as the solver gets it in each box."""
    count = stage.shape[stage.primitive.taps.axis]
    bound = LinearBound(ledger.context, stage, [(channel, side) for channel in range(count) for side in (-1, 1)], start)
    splitters = list(bound.splitters(Bounds(np.full(count, 1 << 60), np.full(count, -1 << 60))))
    for splitter, cone in zip(splitters, bound.cones, strict=True):
        splitter.begin({})
        for _ in range(halvings if cone.leaves else 0):
            splitter.halve_open_boxes()
        for box, row, goal, problem in splitter.problems() if splitter.substitution.keeps_whole_numbers else ():
            if solution := solve(Task(problem, goal, 0.3, Deadline())):
                splitter.take(box, row, *solution)
    return bound.fact(splitters)
