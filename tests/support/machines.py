"""Small random machines, each as a graph and as plain Python that visits every state it can reach."""

import itertools
from dataclasses import dataclass

import prover


@dataclass(frozen=True)
class Machine:
    """Two int8 states and one input. Each state takes a weighted sum of all three, shifted and perhaps clamped."""

    inputs: tuple[int, int]
    initial: tuple[int, int]
    weights: tuple[tuple[int, int, int], ...]
    shifts: tuple[int, int]
    clamps: tuple[tuple[int, int] | None, ...]

    @staticmethod
    def random(rng):
        lo = rng.randint(-3, 1)
        return Machine(
            (lo, lo + rng.randint(1, 3)),
            (rng.randint(-4, 4), rng.randint(-4, 4)),
            tuple(tuple(rng.randint(-most, most) for most in (5, 5, 20)) for _ in range(2)),
            (rng.randint(1, 3), rng.randint(1, 3)),
            tuple(rng.choice([None, None, (-rng.randint(0, 40), rng.randint(0, 40))]) for _ in range(2)),
        )

    @property
    def graph(self):
        net = prover.Builder()
        x = net.input([1], *self.inputs, name="x")
        states = [net.state([value], bits=8, name=name) for name, value in zip("ab", self.initial, strict=True)]
        both, results = net.concat([*states, x]), []
        for state, row, shift, clamp in zip(states, self.weights, self.shifts, self.clamps, strict=True):
            result = net.dense(both, [row], shift=shift, name=f"sum {len(results)}")
            results.append(net.clamp(result, *clamp) if clamp else result)
            net.assign(state, results[-1])
        return net.build(*results)

    def step(self, state, x):
        """The sums, the results, and the next state, which wraps."""
        sums = [a * state[0] + b * state[1] + c * x for a, b, c in self.weights]
        results = [total >> shift for total, shift in zip(sums, self.shifts, strict=True)]
        results = [min(max(r, c[0]), c[1]) if c else r for r, c in zip(results, self.clamps, strict=True)]
        return sums, results, tuple((result + 128) % 256 - 128 for result in results)

    def explore(self):
        """Each step that can happen: how long the shortest stream to it is, its sums, and its results."""
        seen, frontier = {self.initial}, [self.initial]
        for length in itertools.count(1):
            steps = [self.step(state, x) for state in frontier for x in range(self.inputs[0], self.inputs[1] + 1)]
            yield from ((length, sums, results) for sums, results, _ in steps)
            frontier = list({after for *_, after in steps} - seen)
            if not frontier:
                return
            seen.update(frontier)


def streams_differ(a, b):
    seen, pending = set(), [(a.initial, b.initial)]
    while pending:
        states = pending.pop()
        for x in range(a.inputs[0], a.inputs[1] + 1):
            (_, one, next_a), (_, other, next_b) = a.step(states[0], x), b.step(states[1], x)
            if one != other:
                return True
            if (next_a, next_b) not in seen:
                seen.add((next_a, next_b))
                pending.append((next_a, next_b))
    return False
