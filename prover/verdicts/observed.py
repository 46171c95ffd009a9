"""Counterexamples that rest on what the real runtime gave a layer, where the floats before it are too loosely known."""

import numpy as np

from prover.claims.claim import Claim
from prover.graph.model import Assumption
from prover.verdicts.judge import Judge
from prover.verdicts.results import Counterexample, Sample
from prover_checker import evidence
from prover_checker.runs import Run, at_size
from prover_encodings.shapes import Shapes, fixed

OBSERVED = Assumption(
    "runtime",
    "behind floats, a counterexample gives a layer the operands that it got in a real run of onnxruntime",
)


def failure(judge: Judge, claim: Claim, example: evidence.Counterexample, sample: Sample) -> Counterexample | None:
    """How an example, which states the opaque stages that a pair follows from, breaks it. This decides nothing."""
    site, stages = judge.program.nodes[claim.node].site(claim.site), at_size(judge.export.stages, example.shapes)
    run = Run(stages, {index: values[None] for index, values in example.inputs.items()}, lambda: None)
    shapes = Shapes(stages[site.stage.index].shape, tuple(stages[arg.index].shape for arg in site.stage.args))
    found = site.stage.primitive.extremes(shapes, *(run.value(arg.index) for arg in site.stage.args))
    if not (found and claim.limit):
        return None
    (lo, hi), least, most = claim.limit, int(found.lo[0]), int(found.hi[0])
    if lo <= least and most <= hi:
        return None
    value, place = (most, found.hi_at[0]) if most - hi >= lo - least else (least, found.lo_at[0])
    index = tuple(map(int, np.unravel_index(place, fixed(shapes.result))))
    held = min(max(value, lo), hi) if claim.saturates else (value - lo) % (hi - lo + 1) + lo
    fate = "clamps to" if claim.saturates else "wraps to"
    return Counterexample(sample, value, index, site.axis and index[site.axis], held, (), fate=fate)
