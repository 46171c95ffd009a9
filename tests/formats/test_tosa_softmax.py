"""The softmax of the converted micro_speech model, which intervals cannot prove."""

import pytest

import prover
from prover.clock import Deadline
from prover.decide.oracle import Oracle
from prover.graph.program import Program
from prover.proof.cone import Cone
from prover.proof.facts import ConeBound
from prover.proof.ledger import Ledger
from prover.workers import Workers
from prover_encodings.algebra import contains


@pytest.mark.slow
def test_micro_speech_is_predictable_because_its_sum_of_exponentials_is_positive(shared):
    graph = prover.load(shared / "data/tosa/tflite_micro_speech/graph.tosa")
    program, deadline = Program(graph), Deadline.after(3600)
    ledger = Ledger(program, {}, Oracle(Workers(), deadline).prove_all, deadline)
    nodes = list(program.nodes.values())
    names = [node.source_op for node in graph.nodes]
    maximum, total = (nodes[names.index(name)] for name in ("REDUCE_MAX", "REDUCE_SUM"))

    def open_claims():
        return [s for _, s in program.sites() if s.fatal and not contains(s.limit, ledger.ranges.ends(s.stage))]

    assert open_claims()
    ledger.admit(ConeBound(total.site("sum.acc").stage.index, -1, "1", maximum.stages[0].index, enumerated=False))
    # The reciprocal depends on that sum alone, so all its values can be tried.
    start = nodes[total.index + 1].stages[0].index
    for node in nodes[total.index + 1 :]:
        stage = node.site("out").stage
        cone = Cone(program, ledger.ranges, (stage, 0), start)
        if len(cone.leaves) == 1 and names[node.index] in ("ADD", "SUB"):
            for side in -1, 1:
                bound, _ = ledger.context.extreme(cone, side)
                ledger.admit(ConeBound(stage.index, side, str(bound), start, enumerated=True))
    ledger.seal()
    assert (open_claims(), ledger.sealed.doubts) == ([], {})
