"""Random weighted sums for the checker, and their values on Python integers."""

import math
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from prover_checker.integers import Bounds, add, array
from tests.support.evidence import Stages


def layer(rng, scale=1):
    """A window on up to two axes, with the channels first or last, and weights up to 9 times the scale."""
    while True:
        slides = tuple(random_slide(rng) for _ in range(rng.choice([0, 1, 1, 2])))
        lengths = [rng.randint(1, 4) for _ in slides]
        positions = [len(taps_by_output(slide, n)) for slide, n in zip(slides, lengths, strict=True)]
        if all(positions) and math.prod(positions) <= 16:
            break
    groups, depth, each, place = rng.randint(1, 2), rng.randint(1, 2), rng.randint(1, 2), rng.choice([0, len(slides)])
    kernel = groups * each, *(slide[0] for slide in slides), depth
    weights = [rng.randint(-9 * scale, 9 * scale) for _ in range(math.prod(kernel))]
    lengths.insert(place, groups * depth)
    positions.insert(place, groups * each)
    params = {"window": slides, "axis": place - len(lengths), "groups": groups}
    return Layer(tuple(lengths), array(weights).reshape(kernel), tuple(positions), params)


def random_slide(rng):
    """Kernel, stride, dilation, before, after, and whether it is transposed."""
    return *(rng.randint(1, most) for most in (3, 3, 2)), rng.randint(-1, 3), rng.randint(-1, 3), rng.random() < 0.4


def taps_by_output(slide, length):
    """For each output, the input that each tap reads, or None. It pads and slides, or else stamps and crops."""
    kernel, stride, dilation, before, after, transposed = slide
    reach = (kernel - 1) * dilation
    if not transposed:
        padded = [i if 0 <= i < length else None for i in range(-before, length + after)]
        return [padded[first : first + reach + 1 : dilation] for first in range(0, len(padded) - reach, stride)]
    stamped = {(i * stride + tap * dilation, tap): i for i in range(length) for tap in range(kernel)}
    outputs = range(before, (length - 1) * stride + reach + 1 - after)
    return [[stamped.get((output, tap)) for tap in range(kernel)] for output in outputs]


class Layer(NamedTuple):
    shape: tuple
    weights: np.ndarray
    result: tuple
    params: dict

    def terms(self):
        """For each element of the result, each term's place in the input, or None, and its weight."""
        axis, found = self.params["axis"] + len(self.shape), {}
        lengths, depth = self.shape[:axis] + self.shape[axis + 1 :], self.weights.shape[-1]
        along = [taps_by_output(slide, n) for slide, n in zip(self.params["window"], lengths, strict=True)]
        for at in np.ndindex(self.result):
            channel, position = at[axis], at[:axis] + at[axis + 1 :]
            first = channel // (len(self.weights) // self.params["groups"]) * depth
            pixels = product(*(taps[output] for taps, output in zip(along, position, strict=True)))
            places = [None if None in p else (*p[:axis], first + c, *p[axis:]) for p in pixels for c in range(depth)]
            found[at] = list(zip(places, self.weights[channel].ravel().tolist(), strict=True))
        return found

    def program(self, op, x, **params):
        """Its input keeps to `x`, a range for each channel or for each element. Its last stage is the `op`."""
        program, count = Stages(), self.weights[0].size
        free = program.input(self.shape, int(x.lo.min()), int(x.hi.max()))
        floored = program.stage("maximum", [free, program.constant(x.lo)], self.shape)
        args = [program.stage("minimum", [floored, program.constant(x.hi)], self.shape), program.constant(self.weights)]
        members = () if op == "dot" else (count,)
        if op == "subsums":
            args.append(program.constant(params.pop("start")))
            members = (params.pop("members"),)
        program.stage(op, args, self.result + members, **self.params, **params)
        return program

    def operands(self, rng, by_element=False, scale=1):
        """Ranges that often leave out 0, so that padding matters."""
        axis = self.params["axis"] + len(self.shape)
        shape = [n if by_element or place == axis else 1 for place, n in enumerate(self.shape)]
        low, high = rng.choice([(-9, 0), (-9, 9), (1, 9)])
        lo = array([rng.randint(low * scale, high * scale) for _ in range(math.prod(shape))]).reshape(shape)
        return Bounds(lo, add(lo, array([rng.randint(0, 9 * scale) for _ in range(lo.size)]).reshape(shape)))

    def inside(self, rng):
        """The kind and the parameters of a random stage that looks inside the sum."""
        count, start = self.weights[0].size, [rng.randint(-50, 50) for _ in range(rng.choice([1, len(self.weights)]))]
        groups = array([[rng.randrange(count), rng.randrange(-1, count)] for _ in range(3)])
        family = rng.choice([
            {"family": "prefixes", "members": count + 1},
            {"family": "prefixes", "members": rng.randint(1, count) + 1},
            {"family": "any_order", "members": 2},
            {"family": "groups", "members": 3, "taps": groups},
        ])  # fmt: skip
        return rng.choice(
            [("terms", {}), *[("subsums", {**family, "start": start, "fill": rng.choice([0, 0, 4])})] * 4]
        )

    def values(self, op, params, read):
        """For each element of the sum, the stage's values there. `read` gives an operand from its place and weight."""
        found = {}
        for at, terms in self.terms().items():
            products = [weight * (read(place, weight) if place else params.get("fill", 0)) for place, weight in terms]
            if op == "subsums":
                start = params["start"][at[self.params["axis"]] % len(params["start"])]
                found[at] = _members(params, start, products)
            else:
                real = [value for value, (place, _) in zip(products, terms, strict=True) if place]
                found[at] = real if op == "terms" else [sum(real)]
        return found

    def extremes(self, op, params, x):
        """For each element that exists, the least and the greatest value: with each operand at one end or the other."""
        lo, hi = (np.broadcast_to(end, self.shape) for end in x)
        least = self.values(op, params, lambda place, weight: int((lo if weight > 0 else hi)[place]))
        most = self.values(op, params, lambda place, weight: int((hi if weight > 0 else lo)[place]))
        return {at: (min(least[at]), max(most[at])) for at in least if least[at]}


def _members(params, start, products):
    if params["family"] == "prefixes":
        return list(accumulate(products, initial=start))[: params["members"]]
    if params["family"] == "any_order":
        return [sum(side(term, 0) for term in (start, *products)) for side in (min, max)]
    return [start + sum(products[tap] for tap in taps if tap >= 0) for taps in params["taps"].tolist()]
