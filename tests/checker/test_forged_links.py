"""For each check of the links between two sides, evidence that it rejects."""

from dataclasses import replace

import numpy as np
import pytest

from prover_checker import checker
from prover_checker.errors import Rejected, damage
from prover_checker.evidence import Pieces, Same
from prover_checker.integers import array, uniform
from tests.support.evidence import Stages, solve
from tests.support.specimens import FLAT, SPECIMENS, linked, replaced, windows

CERTIFICATE = "certificates", 0
LINKS = *CERTIFICATE, "method", "links"
SUMS, FUNCTIONS, POOLS = ((*LINKS, place) for place in range(3))

FORGED = [
    ("counters", LINKS, list, "the links of .* must be of type tuple"),
    ("counters", (*LINKS, 0), tuple, "a link cannot be of type tuple"),
    ("counters", (*LINKS, 0), Same(3, 9), "the later stage of a link cannot be 9"),
    ("counters", (*LINKS, 0), Same(6, 3), "the earlier stage of a link cannot be 6"),
    ("counters", (*LINKS, 0), Same(0, 6), "stage 6 is not known to equal stage 0"),
    ("counters", ("program", 6, "args"), (2, 8), "stage 6 is not known to equal stage 3"),
    ("counters", ("program", 6, "args"), (1, 0), "may not stay equal"),
    ("counters", LINKS, lambda links: links[:1], "stages 3 and 6 may not stay equal"),
    ("counters", LINKS, (), "do not relate the two sides"),
    ("counters", ("program", 9, "op"), "add", "its stage is no difference"),
    ("layers", (*CERTIFICATE, "bounds"), uniform((-99, 0), 2), "may be further apart"),
    ("layers", (*SUMS, "b"), 5, "needs two sums, or two pools"),
    ("layers", (*SUMS, "positions"), array([1, 0]), "do not read the same values"),
    ("layers", (*SUMS, "positions"), array([0, -1]), "the positions .* goes below 0"),
    ("layers", (*SUMS, "positions"), array([0]), "the positions .* of shape"),
    ("layers", (*SUMS, "positions"), np.arange(2, dtype=np.int8), "the positions .* must be int64"),
    ("layers", (*SUMS, "channels"), array([0, -1]), "the channels .* goes below 0"),
    ("layers", (*SUMS, "taps"), array([0, 1]), "the taps .* must have rank 2"),
    ("layers", (*SUMS, "taps"), array([[0, 0]]), "must take each term once"),
    ("layers", (*SUMS, "times"), lambda times: -times, "the factors .* goes below 0"),
    ("layers", (*SUMS, "times"), lambda times: 0 * times, "multiplies by 0"),
    ("layers", (*POOLS, "times"), lambda times: 2 * times, "the factors .* goes above 1"),
    ("layers", (*FUNCTIONS, "elements"), array([0, 1, 2, -1]), "the elements .* goes below 0"),
    ("layers", (*FUNCTIONS, "elements"), array([2, 3, 0, 1]), "is linked to stage 2 in another order"),
    ("layers", FUNCTIONS, lambda link: link._replace(a=5, elements=None), "must say which elements go together"),
    ("layers", (*FUNCTIONS, "roots"), ((-1, 7),), "the roots .* cannot be -1"),
    ("layers", (*FUNCTIONS, "roots"), (), "has no root"),
    ("layers", (*FUNCTIONS, "roots"), ((2, 7), (2, 8)), "repeats a root"),
    ("layers", (*FUNCTIONS, "roots"), ((0, 7),), "stages 0 and 7 are no roots"),
    ("layers", (*FUNCTIONS, "roots"), ((2, 0),), "stages 2 and 0 are no roots"),
    ("layers", (*FUNCTIONS, "roots"), ((4, 7),), "is not linked to stage 4"),
    ("layers", (*FUNCTIONS, "roots"), ((2, 9),), "are not related in that order"),
    ("layers", (*FUNCTIONS, "axes"), (-1,), "the axes .* cannot be -1"),
    ("layers", (*FUNCTIONS, "aim"), (1, 0), "the aim .* is empty"),
    ("layers", (*FUNCTIONS, "effort"), 1 << 40, "the effort .* cannot be"),
    ("layers", (*CERTIFICATE, "premises", 7), uniform((99, 99), 2), "contradict each other"),
]


def rejects(words, evidence):
    with pytest.raises(Rejected, match=words), damage():
        checker.check(evidence, "proved", solve, lambda: None)


def are_not_equal(words, program, a, b, *links, **stated):
    program.stage("subtract", [b, a], program[b].shape)
    rejects(words, linked(program, links, 0, **stated))


@pytest.mark.parametrize(("name", "path", "new", "words"), FORGED, ids=[row[-1] for row in FORGED])
def test_a_forged_link(name, path, new, words):
    rejects(words, replaced(SPECIMENS[name](), path, new))


def test_one_scale_serves_a_class():
    forged = replaced(SPECIMENS["layers"](), (*SUMS, "times"), array([[2, 4], [1, 2]]))
    rejects("the scale of a sum varies", replaced(forged, (*FUNCTIONS, "axes"), ()))


def test_the_sides_have_one_fixed_shape():
    free, spread = Stages(), Stages()
    free.input([None], 0, 9)
    are_not_equal("free sizes", free, x := free.input([1], 0, 9), x)
    are_not_equal("broadcasts", spread, spread.input([1], 0, 9), spread.input([2], 0, 9))


@pytest.mark.parametrize("ops", [("terms", "absolute"), ("absolute", "terms")])
def test_no_link_is_inside_a_sum(ops):
    program = Stages()
    x, weights = program.input([1], 0, 9), program.constant([[1]])
    made = {"terms": ([x, weights], [1, 1], (), FLAT), "absolute": ([x], [1], (), {})}
    a, b = (program.stage(op, *made[op][:3], **made[op][3]) for op in ops)
    are_not_equal("is inside a sum", program, x, x, Same(a, b))


@pytest.mark.parametrize("op", ["choice", "opaque", "wrap"])
def test_what_may_hold_anything_does_not_equal_its_twin(op):
    program = Stages()
    x = program.input([1], 0, 9)
    guards, params = {"wrap": ([(x, (0, 7))], {"register": (0, 7)}), "opaque": ((), {"limit": (0, 7)})}.get(
        op, ((), {})
    )
    a, b = (program.stage(op, [x], [1], guards, **params) for _ in range(2))
    are_not_equal("is not known to equal", Stages(program), a, b, Same(a, b))
    are_not_equal("are no roots", program, a, b, Pieces(a, b, None, ((x, x),), (), (0, 0), 99))


def test_loops_must_take_the_same_turns():
    program = Stages()
    zero, one, three = map(program.constant, (0, 1, 3))
    for limit in three, one:
        i = program.stage("carry", [zero, len(program) + 3], [])
        going = program.stage("less", [i, limit], [])
        later = program.stage("minimum", [program.stage("add", [i, one], []), three], [])
        end = program.stage("final", [zero, later, going, i], [])
        program[i:end] = [replace(stage, loop=end) for stage in program[i:end]]
    links, stated = [Same(3, 8), Same(5, 10), Same(6, 11)], {"at3": (0, 3), "at8": (0, 3)}
    are_not_equal("may not stay equal", Stages(program), 7, 12, *links, **stated)
    are_not_equal("stage 12 is not known to equal", program, 7, 12, *links, Same(7, 12), **stated)


def test_sums_have_constant_weights_and_as_many_terms():
    program = Stages()
    x, weights, longer = program.input([1], 0, 9), program.input([1, 1], 0, 9), program.input([2], 0, 9)
    a, b, c = program.dense(x, [[1]]), program.stage("dot", [x, weights], [1], **FLAT), program.dense(longer, [[1, 1]])
    are_not_equal("needs constant weights", Stages(program), a, b, windows(a, b, [0], [0], [[0]]))
    are_not_equal("as many terms", program, a, c, windows(a, c, [0], [0], [[0, 0]]))


def test_a_group_goes_with_one_group():
    """The second channel of `a` reads another input than that of `b`."""
    program = Stages()
    x = program.input([2], 0, 9)
    a = program.stage("dot", [x, program.constant([[1], [1]])], [2], **FLAT | {"groups": 2})
    b = program.dense(program.stage("slice", [x], [1], ranges=((0, 1, None),), drop=()), [[1], [1]])
    are_not_equal("is linked to several", program, a, b, windows(a, b, [0], [0, 1], [[0]]))


def pool(program, x, before):
    return program.stage("largest", [x], [1, 1], **FLAT | {"window": ((2, 1, 1, before, 0, False),)})


def test_a_pools_padding_is_no_zero():
    program = Stages()
    x = program.input([1, 1], -9, 9)
    padded = program.stage("pad", [x, program.constant(0)], [2, 1], widths=((1, 0), (0, 0)), mode="constant")
    a, b = pool(program, x, 1), pool(program, padded, 0)
    are_not_equal("have other padding", program, a, b, windows(a, b, [0], [0], [[0, 1]]))


def test_a_function_reads_its_root_in_one_place():
    program = Stages()
    x = program.input([2], 0, 9)
    a = program.stage("add", [x, x], [2])
    b = program.stage("add", [x, program.stage("gather", [x], [2], places=(array([1, 0]),))], [2])
    are_not_equal("in two places", program, a, b, Pieces(a, b, None, ((x, x),), (), (0, 0), 99))


def test_a_class_has_one_row_of_thresholds():
    """The row between the first and the last would not be looked at."""
    program = Stages()
    x, rows = program.input([3], 0, 9), program.constant([0, 1, 2])
    a, b = (program.stage("thresholds", [x, rows], [3], table=array([[4], [middle], [4]])) for middle in (4, 2))
    are_not_equal("vary within a class", program, a, b, Pieces(a, b, None, ((x, x),), (), (0, 0), 99))
