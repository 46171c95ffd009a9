"""Inputs that hit one entry of a table. No slope leads to a narrow dip in a long table, but its index can be aimed."""

from collections.abc import Mapping

import numpy as np

from prover.clock import Deadline
from prover.graph.program import Program
from prover.graph.run import Run
from prover_encodings.algebra import Ints
from prover_encodings.exact import EXACT, integers, magnitude, narrow
from prover_encodings.primitives.base import aligned
from prover_encodings.stage import Stage

_PARTS = 32

Ray = Mapping[int, tuple[Ints, Ints]]
"""For each input, two of its values."""


def reaching(program: Program, index: Stage, entry: int, ray: Ray, steps: int, deadline: Deadline) -> dict[int, Ints]:
    """A batch of inputs on a ray, around the first at which an index gets to an entry, if it rises along the ray.

    With state, each is held for some steps.
    """
    bits = max(magnitude(EXACT.subtract(end, start)) for start, end in ray.values()).bit_length()
    lo, hi = 0, 1 << bits
    while True:
        deadline.check()
        levels = [lo + (hi - lo) * part // _PARTS for part in range(_PARTS + 1)]
        batch = {tensor: _along(*ends, integers(levels), bits) for tensor, ends in ray.items()}
        if program.states:
            batch = {tensor: np.repeat(values[:, None], steps, 1) for tensor, values in batch.items()}
        found = Run(program, batch).value(index)
        first = int(np.argmax(found.reshape(len(found), -1).max(1) >= entry))
        if hi - lo <= _PARTS or not first:
            return batch
        lo, hi = levels[first - 1], levels[first]


def _along(start: Ints, end: Ints, levels: Ints, bits: int) -> Ints:
    way = EXACT.multiply(EXACT.subtract(end, start)[None], aligned(levels, start.ndim))
    return narrow(EXACT.add(start, EXACT.shift_right(way, EXACT.constant(bits))))
