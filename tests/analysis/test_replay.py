"""A search replays input after input, and each replay of a large network holds hundreds of megabytes."""

import gc
import weakref

import numpy as np

import prover
from prover.analysis.ranges import RangeAnalysis
from prover.analysis.replay import Replay
from prover.graph.program import Program


def test_a_replay_frees_its_values_without_the_collector():
    net = prover.Builder()
    program = Program(net.build(net.clamp(net.input((2, 3, 3), -9, 9), 0, 5)))
    replay = Replay.of(program, RangeAnalysis(program), {0: np.zeros((2, 3, 3), np.int64)})
    assert replay.failures() == []
    gc.disable()
    try:
        run = weakref.ref(replay.run)
        del replay
        assert run() is None
    finally:
        gc.enable()
