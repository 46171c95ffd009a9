"""For each check, a change to sound evidence that it rejects. `benchmarks/forgeries.py` shows which lack one."""

import numpy as np
import pytest

from prover_checker import checker
from prover_checker.errors import Rejected, damage
from prover_checker.evidence import Claim, Counterexample, Lines, Ramp, Size, Tree
from prover_checker.integers import Bounds, array, uniform
from prover_checker.runs import Replay
from tests.support.evidence import Stages, solve
from tests.support.specimens import FLAT, SPECIMENS, counting, multipliers, replaced

CERTIFICATE = "certificates", 0
LINES = *CERTIFICATE, "method"
RAMP, TREE = (*LINES, "ramps", 3), (*LINES, "trees", 0)
QUADRATIC = *TREE, "quadratics", 0
MULTIPLIERS = *QUADRATIC, "multipliers"
EXAMPLE = "counterexamples", 0


def param(op, name=None):
    """Of the first such stage among the primitives."""
    index = [stage.op for stage in SPECIMENS["primitives"]().program].index(op)
    return ("program", index, "params", name) if name else ("program", index)


def floats(*values):
    return array(np.array(values).view(np.int64))


HALF = "program", 5, "params", "data"
FORGED = [
    ("solver", (*CERTIFICATE, "premises"), lambda p: p | {6: uniform((-99, 99), 1)}, "does not come before it"),
    ("solver", (*CERTIFICATE, "premises", 0), uniform((5, -4), 1), "a range of stage 0 is empty"),
    ("solver", (*CERTIFICATE, "sizes"), (Size({0: (2,)}, ()),), "cannot have the shape"),
    ("solver", (*CERTIFICATE, "sizes"), (Size({}, (0,)),), "must have 0 entries"),
    ("solver", ("program", 1, "params", "register"), (-8, 8), "is no register"),
    ("solver", ("program", 3, "guards"), ((0, (-8, 7)),), "has guards, but is no register"),
    ("solver", ("program", 3, "loop"), 0, "lies in no loop"),
    ("solver", ("ranges", 0), Bounds(array([-4, -4]), array([5, 5])), "does not suit its shape"),
    ("solver", ("outcomes", 0, "counts"), False, "it says proved, but its evidence says unknown"),
    ("solver", ("remarks",), (("unknown", ""),), "it says proved, but its evidence says unknown"),
    ("lines", (*LINES, "ramps"), lambda ramps: ramps | {6: ramps[3]}, "is a sum, and no ramp"),
    ("lines", (*LINES, "rows"), (), "has no row"),
    ("lines", (*LINES, "rows", 0), (0, 2), "is no side"),
    ("lines", (*CERTIFICATE, "stage"), 3, "its stage is no sum"),
    ("lines", (*CERTIFICATE, "premises"), lambda p: {i: p[i] for i in p if i != 1}, "has no premise"),
    ("lines", (*RAMP, "slope"), array([-1]), "does not rise"),
    ("lines", (*RAMP, "limit"), uniform((0, 4), 1), "does not enclose it"),
    ("lines", (*RAMP, "error"), uniform((1, 1), 1), "does not enclose it"),
    ("lines", (*RAMP, "root"), 2, "does not enclose it|depends on more than its root"),
    ("lines", (*RAMP, "error"), uniform((-(1 << 1023), 1 << 1023), 1), "overflow"),
    ("lines", (*TREE, "splits"), array([1, -1, -1]), "names no element of a leaf"),
    ("lines", (*TREE, "slopes", 3), np.zeros((2, 1, 2), np.uint8), "do not suit its cone"),
    ("lines", (*TREE, "slopes", 3), np.full((2, 1, 1), 256), "goes above 255"),
    ("diamond", (*TREE, "quadratics"), (), "the lines let stage 7 pass its bound"),
    ("diamond", (*QUADRATIC, "box"), 1, "the box of .* cannot be 1"),
    ("diamond", (*QUADRATIC, "row"), -1, "the row of .* cannot be -1"),
    ("diamond", MULTIPLIERS, multipliers(ramps=-0.36), "the multipliers of .* goes below 0"),
    ("diamond", MULTIPLIERS, multipliers(leaves=np.inf), "the multipliers of .* goes above"),
    ("diamond", MULTIPLIERS, multipliers()[:5], "each of the six facts"),
    ("diamond", MULTIPLIERS, multipliers()[:, :1], "multipliers for stage 7 do not suit its cone"),
    ("diamond", MULTIPLIERS, multipliers(leaves=0.1799999), "the quadratic bound lets stage 7 pass"),
    ("diamond", MULTIPLIERS, multipliers(leaves=0.21), "quadratic bound lets stage 7 pass its"),
    ("diamond", MULTIPLIERS, multipliers(0, 0), "quadratic bound lets"),
    ("diamond", MULTIPLIERS, multipliers(3e38, 3e38), "bound lets stage 7"),
    ("diamond", (*LINES, "ramps", 4, "error"), uniform((-(1 << 31), 0), 1), "too wide for a quadratic bound"),
    ("stream", ("outcomes", 0), lambda o: o._replace(verdict="unknown", claim=None), "must be of type Claim"),
    ("stream", ("requirements",), ((3, (0, 1), 0),), "a stage and its limit must have 2 entries"),
    ("stream", ("requirements",), ((3, (0, 1)),), "fails an earlier requirement first"),
    ("stream", (*EXAMPLE, "inputs"), lambda given: given | {2: given[0]}, "stage 2 is no input$"),
    ("stream", (*EXAMPLE, "inputs", 0), array([[1, 1]] * 3), "no input of that shape"),
    ("primitives", HALF, floats(np.inf), "a float constant is not finite"),
    ("primitives", HALF, floats(-0.5), "a float scale is negative"),
    ("primitives", param("ieee", "operations"), ("multiply", "add"), "a constant for each operation"),
    ("primitives", (*param("ieee"), "args"), (3, 3), "needs constants"),
    ("primitives", ("program", 1, "params", "data"), array([[[-1]]]), "the row of stage 7 goes below 0"),
    ("primitives", param("lookup", "table"), array([0])[:0], "has no element"),
    ("primitives", (*param("lookup"), "args"), (param("terms")[1],), "reads inside a sum"),
    ("primitives", (*param("largest"), "shape"), (2, 2), "one result for each group"),
    ("primitives", (*param("largest"), "shape"), (1, 1), "a window does not turn"),
    ("primitives", (*param("largest"), "shape"), (2, 1, 1), "a window does not turn"),
    ("primitives", param("largest", "groups"), 2, "a window does not turn"),
    ("primitives", (*param("terms"), "shape"), (2, 1, 1), "another number of terms"),
    ("primitives", (*param("terms"), "args", 1), 1, "weights do not suit it"),
    ("primitives", (*param("subsums"), "args", 2), 1, "starts from one value for each channel"),
    ("primitives", param("subsums", "taps"), array([[0, 2]]), "has other members"),
]


def rejects(words, work, *arguments):
    with pytest.raises(Rejected, match=words), damage():
        work(*arguments)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "path", "new", "words"), FORGED, ids=[row[-1] for row in FORGED])
def test_a_forged_field(name, path, new, words):
    forged, stated = replaced(SPECIMENS[name](), path, new), "refuted" if name == "stream" else "proved"
    rejects(words, checker.check, forged, stated, solve, lambda: None)


@pytest.mark.parametrize(("operation", "words"), [("divide", "a float divisor is 0"), ("multiply", "gives NaN")])
def test_a_float_step_never_decreases(operation, words):
    program = Stages()
    args = program.input([1], 0, 0x7F800000), program.constant(floats(0.0))
    program.stage("ieee", args, [1], source="ordinal", operations=(operation,), rounding=None, limit=(0, 1))
    rejects(words, program.ranges)


def test_one_run_shows_neither_a_choice_nor_a_loop():
    chosen = Stages()
    chosen.stage("choice", [chosen.input([1], 0, 1)], [1])
    for program, ranges in (chosen, chosen.ranges()), (counting(), SPECIMENS["loop"]().ranges):
        top = len(program) - 1
        certificate = replaced(SPECIMENS["every input"]().certificates[0], ("premises",), {})
        for field, value in ("stage", top), ("bounds", ranges[top]), ("known", ranges[top]):
            certificate = replaced(certificate, (field,), value)
        rejects("one run does not show it all", program.check, ranges, [certificate])


def test_too_many_inputs_are_not_tried():
    program = Stages()
    program.stage("absolute", [program.input([4], 0, 1 << 15)], [4])
    rejects("too many inputs", program.check, program.ranges(), [program.certificate("every input", (0, 0), ())])


def test_a_cone_is_no_larger_than_rounding_allows_for(monkeypatch):
    monkeypatch.setattr("prover_checker.relaxation.MOST_VARIABLES", 1)
    rejects("is too large", checker.check, SPECIMENS["lines"](), "proved", solve, lambda: None)


def test_a_quadratic_form_is_no_larger_than_rounding_allows_for(monkeypatch):
    monkeypatch.setattr("prover_checker.quadratics.MOST_VARIABLES", 3)
    rejects("too large for a quadratic bound", checker.check, SPECIMENS["diamond"](), "proved", solve, lambda: None)


def test_a_claim_from_the_prover_is_validated_too():
    stream, claim = SPECIMENS["stream"](), Claim(0, "out", True, (0, 9))
    checked = checker.check(stream, "refuted", solve, lambda: None)
    rejects("not bool", checker.check_claim, checked, claim)
    rejects("not bool", Replay(stream.program, (), stream.counterexamples[0], lambda: None).check, claim, {})


def test_each_position_of_a_sum_has_lines():
    program = Stages()
    x = program.input([2, 1], 0, 9)
    program.stage("dot", [x, program.constant([[1]])], [2, 1], **FLAT)
    certificate = program.certificate(Lines(((0, 1),), {}, (Tree({}, array([-1])),), array([0])), (0, 9), (x,))
    rejects("a position of stage 2 has no lines", program.check, program.ranges(), [certificate])


def test_a_ramp_has_the_shape_of_its_root():
    program = Stages()
    x = program.input([1], 0, 9)
    y = program.stage("add", [x, program.constant([0, 0])], [2])
    program.dense(y, [[1, 1]])
    ramp = Ramp(x, 0, array([1]), *[uniform((0, 9), 1)] * 3, 1)
    certificate = program.certificate(Lines(((0, 1),), {y: ramp}, (Tree({}, array([-1])),), array([0])), (0, 18), (x,))
    rejects("a root of another shape", program.check, program.ranges(), [certificate])


def test_a_certificate_gives_each_free_length():
    program = Stages()
    program.stage("absolute", [program.input([None], 0, 9)], [None])
    rejects("leaves its stage free", program.check, program.ranges(), [program.certificate("solver", (0, 9), (0,))])


def test_a_take_has_one_index_for_each_row():
    program = Stages()
    program.stage("take", [program.input([2, 2], 0, 9), program.input([], 0, 1)], [2])
    rejects("the index of a take has the wrong rank", program.check, {})


def test_a_counterexample_is_one_run():
    def replay(program, inputs, shapes):
        claim = Claim(0, "out", len(program) - 1, (0, 0))
        Replay(tuple(program), (), Counterexample(inputs, shapes), lambda: None).check(claim, {})

    free = Stages()
    free.stage("absolute", [free.input([None], 0, 9)], [None])
    rejects("does not have its stated shape", replay, free, {0: array([1])}, {0: (1,), 1: (2,)})

    stream = Stages()
    x, y = stream.input([], 0, 9), stream.input([], 0, 9)
    stream.stage("carry", [stream.constant(0), x], [])
    rejects("differ in length", replay, stream, {x: array([1, 1]), y: array([1])}, {})

    leaking = counting()
    leaking.stage("absolute", [4], [])
    rejects("has no value outside its loop", replay, leaking, {0: array(3)}, {})
