"""Small networks that both the builder and the naive reference can take, and what trying their inputs shows."""

import itertools
import random
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from prover import Builder, InputError
from tests.support import reference
from tests.support.reference import Misfit, indices, shape_of

MOST_RUNS = 128
MOST_ELEMENTS = 64


def seeded(examples):
    """Calls a test with `rng`, always with the same seeds. A seed does not shrink."""
    chosen = settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(rng=st.randoms(use_true_random=True))(test))


@dataclass
class Network:
    """Inputs are (shape, lo, hi), with None for a free length. Steps are as in `reference.run`."""

    inputs: list
    steps: list = field(default_factory=list)

    @cached_property
    def graph(self):
        builder = Builder()
        handles = [builder.input(*declared) for declared in self.inputs]
        for operator, operands, arguments in self.steps:
            operands = [handles[i] for i in operands]
            made = getattr(builder, operator)(*([operands] if operator == "concat" else operands), **arguments)
            handles += made if isinstance(made, list) else [made]
        return builder.build(*handles[len(self.inputs) :])

    @property
    def is_fixed(self):
        return all(None not in shape for shape, _, _ in self.inputs)

    def sized(self, height, width):
        return [
            tuple(n or free for n, free in zip(shape, (1, height, width), strict=False)) for shape, _, _ in self.inputs
        ]

    def sample(self, shapes, rng):
        """Mostly the ends of the ranges, where the extremes are."""
        return [
            {at: rng.choice([lo, hi, lo, hi, rng.randint(lo, hi)]) for at in indices(*shape)}
            for shape, (_, lo, hi) in zip(shapes, self.inputs, strict=True)
        ]

    def run(self, inputs):
        """The reference's run, but that a free length never broadcasts. All the inputs have the same free axes."""
        tensors, sites = reference.run(self.steps, inputs)
        free = [axis for axis, n in enumerate(self.inputs[0][0]) if n is None]
        for operator, operands, _ in self.steps:
            if operator != "concat" and any(len({shape_of(tensors[i])[a] for i in operands}) > 1 for a in free):
                raise Misfit
        return tensors, sites

    def suits(self, shapes):
        try:
            self.run(self.sample(shapes, random.Random(0)))
        except Misfit:
            return False
        return True

    @cached_property
    def sizes(self):
        """The inputs' shapes at some sizes that the network takes, the smallest first."""
        lengths = [*itertools.product(range(1, 5), repeat=2), (5, 5), (6, 2), (2, 6), (1, 7), (7, 1), (6, 6)]
        candidates = dict.fromkeys(tuple(self.sized(*pair)) for pair in sorted(lengths, key=prod))
        return [shapes for shapes in candidates if self.suits(shapes)]

    def _runs(self, shapes):
        domains = [
            range(lo, hi + 1) for shape, (_, lo, hi) in zip(shapes, self.inputs, strict=True) for _ in indices(*shape)
        ]
        if prod(domain.stop - domain.start for domain in domains) > (MOST_RUNS if self.is_fixed else 8):
            rng = random.Random(0)
            yield from (self.sample(shapes, rng) for _ in range(5))
            return
        for values in map(iter, itertools.product(*domains)):
            yield [dict(zip(indices(*shape), values, strict=False)) for shape in shapes]

    @cached_property
    def reached(self):
        """For each site and element, the least and the greatest value that the reference gives it.

        That is over every input if the shapes are fixed and small, and otherwise over a sample of many sizes.
        """
        found = {}
        for shapes in self.sizes:
            runs = [reference.run(self.steps, inputs)[1] for inputs in self._runs(shapes)]
            for key, first in runs[0].items():
                known = found.setdefault(key, {})
                for at, values in zip(first, zip(*(run[key].values() for run in runs), strict=True), strict=True):
                    values = (*values, *known.get(at, ()))
                    known[at] = min(values), max(values)
        return found

    @cached_property
    def ends(self):
        """The range of each site that has an element."""
        return {
            key: (min(lo for lo, _ in spans.values()), max(hi for _, hi in spans.values()))
            for key, spans in self.reached.items()
            if spans
        }

    def replay(self, arrays):
        """Every site's values on the arrays of a counterexample, which must be a legal input."""
        inputs = [reference.tensor(arrays[str(place)].tolist()) for place in range(len(self.inputs))]
        for values, (shape, lo, hi) in zip(inputs, self.inputs, strict=True):
            assert all(n in (None, found) for n, found in zip(shape, shape_of(values), strict=True))
            assert lo <= min(values.values()) <= max(values.values()) <= hi
        return self.run(inputs)[1]


def as_array(values):
    return np.array(list(values.values()), np.int64).reshape(shape_of(values))


class _Proposer:
    """Makes up steps. `huge` ones have constants that take values past 64 bits."""

    def __init__(self, rng, huge):
        self.rng, self.huge = rng, huge

    def number(self):
        if self.huge and self.rng.random() < 0.3:
            size = 2 ** self.rng.choice([7, 15, 24, 31, 32, 53, 61, 62, 63])
            return self.rng.choice([size - 1, -size, size // 3])
        return self.rng.choice([-1, 0, 1, 1, self.rng.randint(-9, 9), self.rng.randint(-9, 9)])

    def numbers(self, *shape):
        return [self.numbers(*shape[1:]) for _ in range(shape[0])] if shape else self.number()

    def pair(self, *choices):
        return self.rng.choice(choices), self.rng.choice(choices)

    def scaling(self, channels):
        def shift():
            return self.rng.choice([0, 1, 2, 3, *((31, 32, 63) if self.huge else ())])

        made = {"zero_point": self.number()}
        for name, one in ("multiplier", self.number), ("offset", self.number), ("shift", shift):
            made[name] = self.rng.choice([one(), [one() for _ in range(channels)]])
        return {name: value for name, value in made.items() if self.rng.random() < 0.4}

    def linear(self, outputs):
        return {"bias": self.rng.choice([0, self.number(), self.numbers(outputs)]), **self.scaling(outputs)}

    def window(self, kernel, dilation=(1, 1)):
        """Often one that keeps the size, so that branches can join."""
        if self.rng.random() < 0.5:
            spans = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
            before = [self.rng.randint(0, span) for span in spans]
            return {"stride": 1, "padding": (before[0], spans[0] - before[0], before[1], spans[1] - before[1])}
        return {"stride": self.pair(1, 2, 2, 3), "padding": self.pair(0, 0, 1, 2) + self.pair(0, 0, 1, 2)}

    def convolution(self, channels, transposed):
        groups, kernel, dilation = self.rng.choice([1, channels]), self.pair(1, 2, 3), self.pair(1, 1, 1, 2)
        each = self.rng.choice([1, 1, 2, 4] if groups == 1 else [1, 2])
        layout = (channels, each) if transposed else (groups * each, channels // groups)
        made = {"weights": self.numbers(*layout, *kernel), "groups": groups, "dilation": dilation}
        extra = {"output_padding": self.pair(0, 0, 1)} if transposed else {}
        return made | extra | self.window(kernel, dilation) | self.linear(groups * each)

    def arguments(self, operator, shape):
        rng, channels = self.rng, shape[0]
        match operator:
            case "conv" | "conv_transpose":
                return self.convolution(channels, operator != "conv")
            case "dense":
                outputs = rng.choice([1, 2, 4])
                return {"weights": self.numbers(outputs, channels), **self.linear(outputs)}
            case "requantise":
                return self.scaling(channels)
            case "leaky_relu":
                return {"multiplier": self.number(), "shift": rng.randint(0, 3)}
            case "clamp":
                return dict(zip(("lo", "hi"), sorted(self.numbers(2)), strict=True))
            case "table":
                return {"entries": self.numbers(rng.randint(1, 12)), "first": rng.randint(-8, 2)}
            case "max_pool" | "average_pool":
                kernel = self.pair(1, 2, 3)
                return {"kernel": kernel, **self.window(kernel)}
            case "concat":
                return {"axis": rng.choice([0, rng.randrange(len(shape))])}
            case "reshape":
                return {"shape": rng.choice([(prod(shape),), (prod(shape), 1, 1), (1, shape[-1], prod(shape[:-1]))])}
            case "pixel_shuffle":
                return {"factor": 2}
            case "subpos_split":
                return {"order": tuple(rng.sample(range(4), 4))}
        return {}


_JOINS = "add", "subtract", "multiply", "concat"
_ON_IMAGES = "conv", "conv_transpose", "max_pool", "average_pool", "pixel_shuffle", "subpos_split"
OPERATORS = (*_JOINS, *_ON_IMAGES, "dense", "requantise", "relu", "leaky_relu", "clamp", "table", "reshape")
_FAVOURED = "conv", "conv", "conv_transpose", "dense", "subtract", *("pixel_shuffle", "subpos_split") * 3


def _inputs(rng, free, huge):
    if free:
        shapes = [rng.choice([(1, None, None), (1, None, None), (2, None, None), (1, 1, None), (1, None, 2)])]
    else:
        shapes = [rng.choice([(1,), (3,), (1, 1, 1), (2, 1, 1), (1, 2, 2), (1, 1, 5), (1, 3, 2), (2, 2, 1), (4, 1, 1)])]
    shapes *= 2 if rng.random() < 0.2 and (free or prod(shapes[0]) <= 4) else 1
    most = 2 if free else min(int(MOST_RUNS ** (1 / sum(map(prod, shapes)))), 12)
    inputs = []
    for shape in shapes:
        count = rng.choice([most, most, most, rng.randint(1, most)])
        far = [-(2**63), 2**63 - count, 2**31 - 1, -(2**31) - 1] if huge else []
        lo = rng.choice([0, -1, -count // 2, 1, 5, -count - 3, *far])
        inputs.append((shape, lo, lo + count - 1))
    return inputs


def _next_steps(proposer, operator, tensors, steps):
    rng, last = proposer.rng, len(tensors) - 1
    if operator == "twin":  # the last step less a near copy of itself, which intervals cannot see through
        operator, operands, arguments = steps[-1]
        other = proposer.arguments(operator, shape_of(tensors[operands[0]]))
        changed = {name: other[name] for name in ("padding", "shift", "lo") if name in other and rng.random() < 0.5}
        return [(operator, operands, arguments | changed), ("subtract", [last, last + 1], {})]
    operands = [rng.choice([last, last, rng.randint(0, last)])] + [rng.randint(0, last)] * (operator in _JOINS)
    shape, other = shape_of(tensors[operands[0]]), shape_of(tensors[operands[-1]])
    if len(shape) != len(other) or (operator in _ON_IMAGES and len(shape) != 3):
        raise Misfit
    return [(operator, operands, proposer.arguments(operator, shape))]


def random_network(rng, free=False, huge=False):
    """With fixed shapes, it has few enough inputs to try them all."""
    network, proposer = Network(_inputs(rng, free, huge)), _Proposer(rng, huge)
    inputs = tensors = network.sample(network.sized(*proposer.pair(2, 3, 4, 4)), rng)
    length = rng.randint(1, 5)
    while len(network.steps) < length:
        operator = rng.choice(OPERATORS + _FAVOURED + ("twin",) * 5 * bool(network.steps))
        try:
            longer = Network(network.inputs, network.steps + _next_steps(proposer, operator, tensors, network.steps))
            results = longer.graph and longer.run(inputs)[0]
        except (InputError, Misfit):
            continue
        if len(results[-1]) <= MOST_ELEMENTS:
            network, tensors = longer, results
    return network


def layered_network(rng, free=False, huge=False):
    """Sums with an activation after each and some skip connections, which is what linear bounds are for."""
    proposer = _Proposer(rng, huge)
    shape, count = rng.choice([((1, None, None), 2), ((1, 1, None), 3)] if free else _LAYERED_INPUTS)
    lo = rng.choice([0, -count // 2, -count // 2, 3])
    network = Network([(shape, lo, lo + count - 1)])
    steps, channels, width = network.steps, shape[0], rng.choice([1, 2] if len(shape) == 3 else [2, 3, 5])
    for layer in range(rng.randint(2, 3 if len(shape) == 3 else 4)):
        source, arguments = len(steps), {"bias": proposer.numbers(width), "shift": rng.choice([0, 0, 1, 3])}
        if len(shape) == 3:
            arguments |= {"weights": proposer.numbers(width, channels, 1, 2), "padding": (0, 0, layer % 2, ~layer % 2)}
        else:
            arguments |= {"weights": proposer.numbers(width, channels)} | proposer.scaling(width)
        steps.append(("conv" if len(shape) == 3 else "dense", [source], arguments))
        activation, channels = rng.choice(["relu", "relu", "relu", "clamp", "leaky_relu", "table"]), width
        steps.append((activation, [len(steps)], proposer.arguments(activation, (width,))))
        if layer and rng.random() < 0.3:
            steps.append((rng.choice(["add", "subtract"]), [len(steps), source], {}))
    return network


_LAYERED_INPUTS = ((1,), 128), ((2,), 11), ((3,), 5), ((1, 1, 3), 4)
