"""Small evidence of every kind, written by hand. The bound of each is exact, so that one less is false."""

from dataclasses import is_dataclass, replace

import numpy as np

from prover_checker.elementwise import to_ordinal
from prover_checker.evidence import (
    Alignment,
    Certificate,
    Claim,
    Counterexample,
    Evidence,
    Lines,
    Outcome,
    Pieces,
    Quadratic,
    Ramp,
    Same,
    Size,
    Tree,
    Windows,
)
from prover_checker.integers import array, span, uniform
from tests.support.evidence import Stages

FLAT = {"window": (), "axis": -1, "groups": 1}


def fields(value):
    if is_dataclass(value):
        return vars(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    return value if type(value) is dict else dict(enumerate(value)) if type(value) is tuple else {}


def replaced(value, path, new):
    """A copy of nested records. A function for `new` is applied to what was there."""
    if not path:
        return new(value) if callable(new) else new
    changed = fields(value) | {path[0]: replaced(fields(value)[path[0]], path[1:], new)}
    return (
        changed if type(value) is dict else tuple(changed.values()) if type(value) is tuple else type(value)(**changed)
    )


def evidence(program, most, certificates=(), **stated):
    """That the last stage stays at or below `most`."""
    top = len(program) - 1
    limit = span(program.ranges(**stated)[top])[0], most
    ranges = program.ranges(**stated, **{f"at{top}": limit})
    ranges = {index: bounds for index, bounds in ranges.items() if program[index].op != "constant"}
    outcomes = (Outcome(Claim(0, "out", top, limit), "proved", None, True),)
    words = "a question", (("kind", "text"),), (("proved", "text"),)
    return Evidence(tuple(program), (), ranges, tuple(certificates), (), outcomes, False, *words)


def rectified(method, less=0):
    """`max(register(x), 0) - x`, for `x` from -4 to 5, is 4 at most."""
    program = Stages()
    x = program.input([1], -4, 5)
    held = program.stage("wrap", [x], [1], [(x, (-8, 7))], register=(-8, 7))
    y = program.stage("maximum", [held, program.constant([0])], [1])
    program.dense(program.stage("concatenate", [y, x], [2], axis=0), [[1, -1]])
    if method == "lines":
        ramp = Ramp(held, 0, array([1]), uniform((0, 0), 1), uniform((0, 5), 1), uniform((0, 5), 1), 5)
        tree = Tree({y: np.full((2, 1, 1), 255, np.uint8)}, array([0, -1, -1]))
        method = Lines(((0, 1),), {y: ramp}, (tree,), array([0]))
    return evidence(program, 4 - less, [program.certificate(method, (-5, 4 - less), (x,))])


def multipliers(leaves=0.185, ramps=0.36):
    """For `diamond`. With 0.18 and 0.36 its form is singular."""
    values = np.zeros((6, 4))
    values[0, :2], values[1, 2:] = leaves, ramps
    return to_ordinal(values)


def diamond(less=0):
    """`max(a + b, 0) + max(a - b, 0) - a`, for both from -2 to 2, is 2 at most. Lines give 4, and the facts 2.87."""
    program = Stages()
    x = program.input([2], -2, 2)
    sums = program.dense(x, [[1, 1], [1, -1]])
    y = program.stage("maximum", [sums, program.constant([0])], [2])
    program.dense(program.stage("concatenate", [y, x], [4], axis=0), [[1, 1, -1, 0]])
    ramp = Ramp(sums, 0, array([1]), uniform((0, 0), 1), uniform((0, 4), 1), uniform((0, 4), 1), 4)
    tree = Tree({}, array([-1]), (Quadratic(0, 0, multipliers()),))
    method = Lines(((0, 1),), {y: ramp}, (tree,), array([0]))
    return evidence(program, 2 - less, [program.certificate(method, (-99, 2 - less), (x,))])


def counter():
    """A state that starts at 0, and takes `min(state + x, 3)`."""
    program = Stages()
    x = program.input([1], 0, 1)
    state = program.stage("carry", [program.constant([0]), 5], [1])
    program.stage("minimum", [program.stage("add", [state, x], [1]), program.constant([3])], [1])
    program.stage("add", [state, x], [1])
    return program


def state(less=0):
    return evidence(counter(), 4 - less, at2=(0, 3 - less))


def stream(less=0):
    """Three steps take the counter's sum to 3."""
    found = state()
    broken = Outcome(Claim(0, "out", 6, (0, 2), -1, 1), "refuted", 0, True)
    example = Counterexample({0: array([[1], [1], [1 - less]])}, {0: (1,)})
    return found._replace(requirements=((3, (0, 3)),), counterexamples=(example,), outcomes=(*found.outcomes, broken))


def counting():
    """`for (i = 0; i < n; i = min(i + 1, 3))`, with `n` up to 3. The last stage is twice the final `i`."""
    program = Stages()
    n, zero, one, three = program.input([], 0, 3), *map(program.constant, (0, 1, 3))
    i, limit = program.stage("carry", [zero, 8], []), program.stage("carry", [n, 5], [])
    going = program.stage("less", [i, limit], [])
    later = program.stage("minimum", [program.stage("add", [i, one], []), three], [])
    end = program.stage("final", [zero, later, going, i, limit], [])
    program[i:end] = [replace(stage, loop=end) for stage in program[i:end]]
    program.stage("add", [end, end], [])
    return program


def loop(less=0):
    return evidence(counting(), 6 - 2 * less, at4=(0, 3 - less), at5=(0, 3), at9=(0, 3 - less))


def primitives(less=0):
    """All those that have parameters."""
    program = Stages()
    x, row, zero = program.input([4, 1, 1], 0, 3), program.constant([[[0]]]), program.constant(0)
    real = program.stage("opaque", [x], [1], limit=(0, 9))
    program.stage("float32", [real, real], [1], operation="add", nan=0)
    half = program.constant(np.array([0.5]).view(np.int64))
    steps = {"source": "float32", "operations": ("multiply",), "rounding": "even", "limit": (0, 9)}
    program.stage("ieee", [real, half], [1], **steps)
    y = program.stage("thresholds", [x, row], [4, 1, 1], table=array([[1, 2, 3]]))
    y = program.stage("pixel_shuffle", [y], [1, 2, 2], factor=2)
    y = program.stage("transpose", [y], [1, 2, 2], axes=(0, 2, 1))
    y = program.stage("slice", [y], [2, 2], ranges=((0, 1, None),), drop=(0,))
    y = program.stage("pad", [y, zero], [3, 2], widths=((1, 0), (0, 0)), mode="constant")
    y = program.stage("gather", [y], [3, 1], places=(None, array([1])))
    window = FLAT | {"window": ((2, 1, 1, 0, 0, False),)}
    weights, start = program.constant([[[2], [3]]]), program.constant([1])
    program.stage("terms", [y, weights], [2, 1, 2], **window)
    program.stage("subsums", [y, weights, start], [2, 1, 1], **window, family="groups", fill=0, taps=array([[0, -1]]))
    y = program.stage("largest", [y], [2, 1], **window)
    program.stage("lookup", [y], [2, 1], table=array([1, 2, 5, 7]))
    return evidence(program, 7 - less)


def linked(program, links, most, **stated):
    """That the last stage, a difference, is at most `most` by some links."""
    ranges, top = program.ranges(**stated), len(program) - 1
    known = ranges.pop(top)
    bounds = uniform((span(known)[0], most), known.lo.ndim)
    certificate = Certificate(Alignment(tuple(links)), top, bounds, known, ranges, (), (Size({}, ()),))
    return evidence(program, most, [certificate], **stated)


def windows(a, b, positions, channels, taps, times=(1, 1)):
    return Windows(a, b, array(positions), array(channels), array(taps), array([[t] * len(channels) for t in times]))


def layers(less=0):
    """A sum, halved and pooled; against twice that sum, which rounds halves up."""
    program, pool = Stages(), FLAT | {"window": ((2, 1, 1, 0, 0, False),), "groups": 2}
    x = program.input([2, 2], 0, 5)
    total = program.stage("dot", [x, program.constant([[1, 2], [3, -1]])], [2, 2], **FLAT)
    half = program.stage("shift_right", [total, program.constant(1)], [2, 2])
    a = program.stage("largest", [half], [1, 2], **pool)
    twice = program.stage("dot", [x, program.constant([[2, 4], [6, -2]])], [2, 2], **FLAT)
    two = program.constant(2)
    rounded = program.stage("shift_right", [program.stage("add", [twice, two], [2, 2]), two], [2, 2])
    b = program.stage("largest", [rounded], [1, 2], **pool)
    program.stage("subtract", [b, a], [1, 2])
    links = [
        windows(total, twice, [0, 1], [0, 1], [[0, 1]], (2, 1)),
        Pieces(half, rounded, array([0, 1, 2, 3]), ((total, twice),), (1,), (0, 1), 999),
        windows(a, b, [0], [0, 1], [[0, 1], [0, 1]]),
    ]
    return linked(program, links, 1 - less)


def counters(less=0):
    """Two states that start at 0, and each take `min(state + x, 3)`."""
    program = Stages()
    x, zero, three = program.input([1], 0, 1), program.constant([0]), program.constant([3])
    for _ in range(2):
        state = program.stage("carry", [zero, len(program) + 2], [1])
        program.stage("minimum", [program.stage("add", [state, x], [1]), three], [1])
    program.stage("subtract", [6, 3], [1])
    return linked(program, [Same(3, 6), Same(4, 7), Same(5, 8)], -less, at3=(0, 3), at6=(0, 3))


SPECIMENS = {
    **{m: lambda less=0, m=m: rectified(m, less) for m in ("every input", "enumeration", "solver", "lines")},
    **{make.__name__: make for make in (diamond, state, stream, loop, primitives, layers, counters)},
}
