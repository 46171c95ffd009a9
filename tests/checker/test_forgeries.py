"""Evidence that no prover would write, for claims that are false or mean nothing."""

import numpy as np
import pytest

from prover_checker.errors import Rejected, damage
from prover_checker.evidence import Certificate, Claim, Counterexample, Lines, Ramp, Tree
from prover_checker.integers import array, uniform
from prover_checker.runs import Replay
from tests.support.evidence import Stages

WHOLE = Tree({}, array([-1]))
FLAT = {"window": (), "axis": -1, "groups": 1}


def rejects(words, work, *arguments):
    with pytest.raises(Rejected, match=words), damage():
        work(*arguments)


def behind_a_register(limit):
    """`max(register(x), 0) - x` is 0 if `x`, which is 0 to 100, keeps to the register's guard. Else it is anything."""
    program = Stages()
    x = program.input([1], 0, 100)
    held = program.stage("wrap", [x], [1], [(x, limit)], register=(-128, 127))
    zero = program.constant([0])
    between = program.stage("maximum", [held, zero], [1])
    rectified = program.stage("maximum", [between, zero], [1])
    program.dense(program.stage("concatenate", [rectified, x], [2], axis=0), [[1, -1]])
    ramp = Ramp(held, 0, array([1]), uniform((0, 0), 1), uniform((0, 127), 1), uniform((0, 127), 1), 127)
    return program, (x,), between, Lines(((0, 1),), {rectified: ramp}, (WHOLE,), array([0]))


@pytest.mark.parametrize("method", ["every input", "enumeration", "solver", "lines", "lines past a leaf"])
def test_no_method_looks_behind_a_register_that_may_not_hold(method):
    def check(guard):
        program, leaves, between, lines = behind_a_register(guard)
        leaves = {"every input": (), "lines past a leaf": (*leaves, between)}.get(method, leaves)
        program.check(
            program.ranges(), [program.certificate(lines if "lines" in method else method, (-100, 70), leaves)]
        )

    check((0, 100))
    rejects("the register of stage 1 may not hold", check, (0, 99))


def test_no_ramp_reaches_back_past_a_register_that_may_not_hold():
    def check(guard):
        program, (x,), _, lines = behind_a_register(guard)
        lines = lines._replace(ramps={index: ramp._replace(root=x) for index, ramp in lines.ramps.items()})
        program.check(program.ranges(), [program.certificate(lines, (-100, 70), (x,))])

    check((0, 100))
    rejects("the register of stage 1 may not hold", check, (0, 99))


def test_a_run_of_every_input_ignores_leaves():
    program, _, between, _ = behind_a_register((0, 99))
    certificate = program.certificate("every input", (-100, 0), (between,))
    rejects("the register of stage 1 may not hold", program.check, program.ranges(), [certificate])


@pytest.mark.parametrize("shape", [(2, 0, 1), (2, 1, 0), (2, 1, 1, 1), (2, 3, 1), (2,)])
def test_slopes_have_one_shape(shape):
    program, leaves, _, lines = behind_a_register((0, 100))
    lines = lines._replace(trees=(Tree(dict.fromkeys(lines.ramps, np.zeros(shape, np.uint8)), array([-1])),))
    certificate = program.certificate(lines, (-100, -1), leaves)
    rejects("slopes", program.check, program.ranges(), [certificate])


def uniformly(program):
    return {index: uniform((-(1 << 40), 1 << 40), len(stage.shape)) for index, stage in enumerate(program)} | {
        index: uniform((0, 1), len(stage.shape)) for index, stage in enumerate(program) if stage.op == "input"
    }


ILL_FORMED = [
    ("absolute", [(100,)], (1,), {}, "stage 1 cannot have the shape"),
    ("absolute", [(None,)], (1,), {}, "stage 1 cannot have the shape"),
    ("add", [(3,), (2,)], (3,), {}, "cannot be broadcast"),
    ("add", [(3,), (2, 3)], (3,), {}, "stage 2 cannot have the shape"),
    ("add", [(3,)] * 3, (3,), {}, "cannot have 3 arguments"),
    ("take", [(4, 2), (4,)], (1,), {}, "stage 2 cannot have the shape"),
    ("reshape", [(100,)], (1,), {}, "cannot reshape"),
    ("reshape", [(1,), (1,)], (1,), {}, "cannot have 2 arguments"),
    ("concatenate", [(3,), (3,)], (3,), {"axis": 0}, "stage 2 cannot have the shape"),
    ("transpose", [(None, 2)], (2, 2), {"axes": (1, 0)}, "stage 1 cannot have the shape"),
    ("slice", [(3,)], (1,), {"ranges": ((0, 0, 1),), "drop": ()}, "stage 1 cannot have the shape"),
    ("slice", [(3,)], (None,), {"ranges": ((0, 0, 1),), "drop": ()}, "stage 1 cannot have the shape"),
    ("largest", [(1,)], (1,), FLAT | {"window": ((1, 1, 1, 0, 0, False),)}, "a window does not turn"),
    ("input", [], (0,), {"limit": (0, 1)}, "shape of stage 0 cannot be 0"),
    ("input", [], (1,), {"limit": (1, 0)}, "limit of stage 0 is empty"),
    ("dot", [(2,), (1, 2), (1,)], (1,), FLAT, "cannot have 3 arguments"),
    ("subsums", [(2,), (1, 2)], (1, 2), FLAT | {"family": "any_order", "fill": 0}, "cannot have 2 arguments"),
    (
        "subsums",
        [(2,), (1, 2), (1,)],
        (1, 1),
        FLAT | {"family": "other", "fill": 0, "taps": array([[0]])},
        "cannot be .other",
    ),
    (
        "dot",
        [(2, 1), (1, 2, 1)],
        (3, 1),
        FLAT | {"window": ((2, 1, -1, 0, 0, False),)},
        "window of stage 2 cannot be -1",
    ),
    ("dot", [(2,), (1, 2)], (1,), FLAT | {"axis": -2}, "a window does not turn"),
    ("largest", [(1, 1)], (2, 1), FLAT | {"window": ((1, 1, 1, 1, 0, False),)}, "holds nothing but padding"),
]


@pytest.mark.parametrize(("op", "shapes", "shape", "params", "words"), ILL_FORMED)
def test_a_program_that_means_nothing_proves_nothing(op, shapes, shape, params, words):
    """A stage that is said to have one element would otherwise give a sum of one term."""
    program = Stages()
    program.stage(op, [program.input(each, 0, 1) for each in shapes], shape, **params)
    rejects(words, program.check, uniformly(program))


@pytest.mark.parametrize("method", ["enumeration", "solver"])
def test_a_stray_parameter_changes_no_meaning(method):
    """Padding adds nothing to a sum, and weights that are an input are no constant."""
    padded, varying = Stages(), Stages()
    x, window = padded.input([1, 1], 1, 2), ((2, 1, 1, 1, 0, False),)
    padded.stage("dot", [x, padded.constant([[[1], [1]]])], [1, 1], window=window, axis=-1, groups=1, fill=-9)
    weights = varying.stage("input", [], [1, 1], limit=(0, 2), data=array([[0]]))
    varying.stage("dot", [varying.input([1], 0, 1), weights], [1], **FLAT)
    for program in padded, varying:
        certificate = program.certificate(method, (-99, 1), (0, 1))
        rejects("must have the parameters", program.check, program.ranges(), [certificate])


def test_a_device_chooses_only_what_a_proof_allows_for():
    program = Stages()
    program.stage("choice", [program.input([1], 0, 1 << 130)], [1])
    replay = Replay(program, [], Counterexample({0: array([1 << 130])}, {}), lambda: None)
    rejects("does not break", replay.check, Claim(0, "out", 1, (-(1 << 127), 1 << 127)), {})


def test_a_state_may_keep_any_value_of_an_input():
    """Its quantiser tells only two kinds of input apart, but a copy of the input outlives the step."""
    program = Stages()
    x = program.input([1], 0, 1 << 16)
    kept = program.stage("carry", [program.constant([0]), 3], [1])
    program.stage("reshape", [x], [1])
    level = program.stage("thresholds", [x, program.constant([0])], [1], table=array([[9]]))
    program.stage("add", [program.stage("minimum", [kept, program.constant([99])], [1]), level], [1])
    ranges = program.ranges(at2=(0, 1 << 16))
    certificate = Certificate("every input", 8, uniform((0, 10), 1), ranges[8], {}, (), ())
    rejects("an input takes stage 8 out of its range", program.check, ranges, [certificate])
