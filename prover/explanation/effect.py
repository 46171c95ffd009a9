"""Whether a failure matters: the outputs under exact arithmetic, beside those under the target's."""

from collections.abc import Sequence

import numpy as np

from prover.analysis.arithmetics import (
    Register,
    exact_run,
    is_held,
    is_register,
    kept_by_format,
    target_run,
)
from prover.claims.claim import Claim
from prover.explanation.elements import flat, index_of, number
from prover.explanation.story import Difference, Effect, Index
from prover.graph.inputs import Inputs
from prover.graph.program import Program
from prover.graph.run import Run
from prover_encodings.exact import EXACT
from prover_encodings.floats import from_ordinals
from prover_encodings.primitives.base import Fidelity
from prover_encodings.primitives.subsums import AnyOrder, Subsums
from prover_encodings.shapes import fixed
from prover_encodings.sites import Role


def effect_of(program: Program, inputs: Inputs, failed: Claim, index: Index, doubtful: Sequence[Claim]) -> Effect:
    """The target is whoever makes the failed claim. `doubtful` are the claims that some input might break."""
    graph, node = program.graph, program.nodes[failed.node]
    site, register, results = node.site(failed.site), Register.of(failed), graph.nodes[failed.node].outputs
    if site.role is Role.CONDITION:
        return Effect(None, "", caveat="nothing is defined after this failure, and a runtime may abort")
    if not is_held(program, failed):
        return Effect(None, "", caveat="the model does not say what the target makes of this value")
    peers = [
        claim
        for claim in doubtful
        if claim.source == failed.source and program.nodes[claim.node].site(claim.site).role is not Role.CONDITION
    ]
    runs = exact_run(program, inputs), target_run(program, inputs, peers)
    runnable = {t for t, stage in program.tensors.items() if program.fidelity[stage.index] > Fidelity.NONE}
    runnable -= {t for t, stage in program.tensors.items() if stage in program.loops.around}
    outputs = tuple(_difference(t, *runs) for t in graph.outputs if t in runnable)
    own = (
        _difference(t, *runs, index if site.stage.primitive.stored else index[:-1]) for t in results if t in runnable
    )
    local = max(own, key=lambda difference: difference.changed, default=None)
    blocked = [tensor for tensor in graph.outputs if tensor not in runnable]
    carried = any(_difference(state.next, *runs).changed for state in graph.states if state.next in runnable)
    moves = any(output.changed for output in outputs) or (None if blocked or carried else False)
    primitive = site.stage.primitive
    caveats = {
        f"{graph.labels[blocked[0]] if blocked else ''!r} lies behind an operator that is not modelled": bool(blocked),
        "the state moves, so later steps may": carried and not moves,
        "the format defines no result here, so a device may do anything": site.fatal and failed.limit == site.limit,
        "the terms are added in the worst order": isinstance(primitive, Subsums)
        and isinstance(primitive.family, AnyOrder),
        "the clamp stands in for whatever the target does": register.saturates and not is_register(register.limit),
    }
    absorbed = _absorber(failed.node, runnable, *runs) if moves is False else None
    arithmetic = "computing as the runtime does" if kept_by_format(program, failed) else str(register)
    return Effect(moves, arithmetic, local, outputs, absorbed, "; ".join(c for c, holds in caveats.items() if holds))


def _difference(tensor: int, exact: Run, target: Run, failing: Index | None = None) -> Difference:
    """Where nothing differs, it is at the failing element if the tensor has that, or else at its greatest."""
    program = exact.program
    stage = program.tensors[tensor]
    a, b = (run.value(stage).ravel() for run in (exact, target))
    differs = np.asarray(a != b, bool)
    with np.errstate(all="ignore"):
        gaps = np.abs(from_ordinals(a).astype(float) - from_ordinals(b) if stage.is_float else EXACT.subtract(a, b))
    at = int(np.where(differs, gaps, 0).argmax() if differs.any() else a.argmax())
    if (
        failing
        and not differs.any()
        and len(failing) == len(stage.shape)
        and np.less(failing, fixed(stage.shape)).all()
    ):
        at = flat(stage, failing)
    return Difference(
        program.graph.labels[tensor],
        a.size,
        int(differs.sum()),
        index_of(stage, at),
        number(stage, int(a[at])),
        number(stage, int(b[at])),
        (int(a.argmax()), int(b.argmax())) if a.size > 1 and a.size in stage.shape else None,
        program.fidelity[stage.index] < Fidelity.ALLOWED,
    )


def _absorber(first: int, runnable: set[int], exact: Run, target: Run) -> int | None:
    program, graph = exact.program, exact.program.graph
    differing, last = set[int](), first
    for index in graph.order:
        node = graph.nodes[index]
        if index == first or not differing.isdisjoint(node.inputs):
            last = index
            stages = {t: program.tensors[t] for t in runnable.intersection(node.outputs)}
            differing |= {t for t, stage in stages.items() if (exact.value(stage) != target.value(stage)).any()}
    # A node whose result nothing reads absorbs nothing.
    return None if differing.intersection(graph.nodes[last].outputs) else last
