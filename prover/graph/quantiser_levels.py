"""The float inputs that matter: one for each result that the quantisers can give."""

import numpy as np

from prover.graph.program import Program
from prover_encodings.algebra import Interval, Ints
from prover_encodings.exact import EXACT, integers, thresholds
from prover_encodings.floats import from_ordinals, to_ordinals
from prover_encodings.primitives.moves import Move
from prover_encodings.primitives.sources import Float32, Opaque
from prover_encodings.primitives.steps import Steps
from prover_encodings.stage import Stage

_MOST_LEVELS = 1 << 16


def float_levels(program: Program, source: Stage, limit: Interval) -> tuple[Ints, bool]:
    """Ordinals, one from the middle of each step of the quantisers that a float tensor reaches;
    and whether every value of it acts just like one of these."""
    reached, complete = {source}, True
    starts: list[int] = []
    usual: list[int] = []
    for stage in program.stages[source.index + 1 :]:
        if reached.isdisjoint(stage.args):
            continue
        constants = [arg.data for arg in stage.args[1:] if arg.data is not None]
        if stage.is_float and not isinstance(stage.primitive, Float32):
            reached.add(stage)
            complete &= isinstance(stage.primitive, Move)
        elif isinstance(stage.primitive, Steps) and len(constants) == len(stage.args) - 1:
            complete &= all(c.size == 1 for c in constants)
            found, whole = _step_starts(stage.primitive, [c.reshape(-1)[:1] for c in constants], limit)
            starts += found
            usual += found if len(found) > 2 else []
            complete &= whole
        else:
            complete = False
    complete &= reached.isdisjoint(program.nexts.values())  # a state keeps the very value
    is_blurred = any(isinstance(stage.primitive, Opaque) for stage in reached - {source})
    if is_blurred:  # the far ends at which a conversion fails would dwarf all else
        starts = usual or starts
    edges = from_ordinals(np.array(sorted(set(starts)), np.int64)).astype(float)
    if not len(edges):
        edges, complete = np.array([-0.5, 0.5]), False
    margin = min(edges[1] - edges[0], edges[-1] - edges[-2]) / 2 if len(edges) > 1 else max(abs(edges[0]), 1)
    with np.errstate(over="ignore"):
        middles = to_ordinals([edges[0] - margin, *(edges[:-1] + edges[1:]) / 2, edges[-1] + margin])
    # A step too narrow to have a middle is stood for by its start.
    firsts, lasts = (np.array(ends) for ends in ([limit[0], *to_ordinals(edges)], [*to_ordinals(edges) - 1, limit[1]]))
    levels = np.clip(middles, firsts, lasts)
    if is_blurred:
        with np.errstate(over="ignore"):  # a function on the way may shrink what it is given
            levels = np.append(levels, to_ordinals(from_ordinals(levels[[0, -1]]) * 4))
    return np.unique(np.clip(levels, *limit)), complete


def _step_starts(steps: Steps, constants: list[Ints], limit: Interval) -> tuple[list[int], bool]:
    """And whether these are all. Of too many steps, the first and the last stand for the rest."""

    def quantised(x: Ints) -> Ints:
        return steps.apply(EXACT, x, *constants)

    least, most = quantised(integers(list(limit))).tolist()
    whole = most - least <= _MOST_LEVELS
    levels = np.arange(least + 1, most + 1) if whole else integers([least + 1, most])
    return thresholds(quantised, limit, levels).tolist(), whole
