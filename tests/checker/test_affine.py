"""Affine bounds and norms against every input of small programs, and forgeries of both."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from prover_checker import affine, norms
from prover_checker.errors import Rejected, damage
from prover_checker.evidence import Norm, Size
from prover_checker.integers import Bounds, array
from tests.support.evidence import Stages

SIGNED, UNSIGNED = (-16, 15), (0, 31)


def transform(seed, register):
    """Passes of a sum, a rounding and a wrap; with the last stage's value for every input."""
    random, program = np.random.default_rng(seed), Stages()
    lo, hi = -int(random.integers(0, 16)), int(random.integers(1, 16))
    x, values = program.input([3], lo, hi), np.array(list(itertools.product(range(lo, hi + 1), repeat=3)))
    for _ in range(3):
        turn = np.linalg.qr(random.normal(size=(3, 3)))[0] if seed % 2 else random.normal(size=(3, 3)) / 2
        weights, factors, shifts = np.rint(8 * turn).astype(int), random.choice([-1, 1], 3), random.choice([3, 3, 4], 3)
        x = program.stage("multiply", [program.constant(factors), program.dense(x, weights)], [3])
        x = program.stage("subtract", [x, program.constant([-3])], [3])
        x = program.stage("shift_right", [x, program.constant(shifts)], [3])
        x = program.stage("wrap", [x], [3], register=register)
        values = (((values @ weights.T * factors + 3) >> shifts) - register[0]) % 32 + register[0]
    return program, values


def with_squares(seed, register=SIGNED):
    program, values = transform(seed, register)
    root, random = len(program) - 1, np.random.default_rng(seed)
    picked = program.stage("gather", [root], [4], places=(array([2, 0, 1, 0]),))
    sizes = program.stage("absolute", [picked], [4]) if seed % 3 else picked
    weights = random.integers(-1, 6, (2, 5))
    squares = program.stage("multiply", [sizes, sizes], [4])
    other = program.stage("gather", [root], [1], places=(array([1]),))
    program.dense(program.stage("concatenate", [squares, other], [5], axis=0), weights)
    sums = np.concatenate([values[:, [2, 0, 1, 0]] ** 2, values[:, [1]]], 1) @ weights.T
    return program, Norm(root, random.integers(2, 4, 3)), sums


def certificate(program, method, lo=None, hi=None):
    draft = program.certificate(method, (0, 0), (0,))
    return replace(
        draft, bounds=Bounds(*(k if e is None else array(e) for e, k in zip((lo, hi), draft.known, strict=True)))
    )


def accepts(program, offered):
    try:
        program.check(program.ranges(), [offered])
    except Rejected as error:
        assert "pass its bound" in str(error)
        return False
    return True


@pytest.mark.parametrize("register", [SIGNED, UNSIGNED])
@pytest.mark.slow
def test_affine_bounds_hold_every_run_and_beat_ranges(register):
    gains = 0
    for seed in range(30):
        program, values = transform(seed, register)
        lo, hi = affine.reach(tuple(program), draft := certificate(program, "affine"), lambda: None)
        assert (lo <= values.min(0)).all() and (values.max(0) <= hi).all()
        gains += (np.floor(hi) < draft.known.hi).any()
        assert accepts(program, certificate(program, "affine", np.ceil(lo).astype(int), np.floor(hi).astype(int)))
        for step in np.eye(3, dtype=int):
            assert not accepts(program, certificate(program, "affine", lo=values.min(0) + step, hi=values.max(0) + 99))
            assert not accepts(program, certificate(program, "affine", lo=values.min(0) - 99, hi=values.max(0) - step))
    assert gains >= (10 if register is SIGNED else 0)


@pytest.mark.parametrize("register", [SIGNED, UNSIGNED])
@pytest.mark.slow
def test_a_norm_holds_every_run_through_wraps_and_beats_ranges(register):
    gains = 0
    for seed in range(40):
        program, norm, sums = with_squares(seed, register)
        hi = norms.reach(tuple(program), draft := certificate(program, norm), norm, lambda: None).hi
        assert (sums.max(0) <= hi).all()
        gains += (hi < draft.known.hi).any()
        assert accepts(program, certificate(program, norm, hi=np.floor(hi).astype(int)))
        assert not accepts(program, certificate(program, norm, lo=[-(10**6)] * 2, hi=sums.max(0) - 1))
        assert not accepts(program, certificate(program, norm, lo=np.broadcast_to(draft.known.lo + 1, 2)))
    assert gains >= (5 if register is SIGNED else 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weights": array([1, 0, 1])}, "goes below 1"),
        ({"weights": array([[1, 1, 1]])}, "rank"),
        ({"weights": array([1, 1])}, "does not suit"),
        ({"weights": np.ones(3)}, "must hold integers"),
        ({"root": True}, "must be of type int"),
        ({"root": -1}, "cannot be -1"),
        ({"root": 0}, "holds nothing"),
        ({"root": 9}, "neither linear"),
    ],
)
def test_a_forged_norm_is_rejected(change, words):
    program, norm, _ = with_squares(1)
    with pytest.raises(Rejected, match=words), damage():
        program.check(program.ranges(), [certificate(program, norm._replace(**change))])


@pytest.mark.parametrize("operand", ["doubled", "moved", "mixed"])
def test_a_norm_bounds_only_squares_of_its_root(operand):
    program, _ = transform(1, SIGNED)
    root = len(program) - 1
    x = {
        "doubled": lambda: program.stage("add", [root, root], [3]),
        "moved": lambda: program.stage("add", [root, program.constant([9])], [3]),
        "mixed": lambda: program.dense(root, [[1, 1, 0]] * 3),
    }[operand]()
    program.dense(program.stage("multiply", [x, x], [3]), [[1, 1, 1]])
    with pytest.raises(Rejected, match="squares something other"):
        program.check(program.ranges(), [certificate(program, Norm(root, array([1])))])


def test_affine_bounds_do_not_look_behind_a_register_that_may_not_hold():
    program = Stages()
    x = program.input([1], 0, 100)
    program.stage("subtract", [program.stage("wrap", [x], [1], [(x, (0, 99))], register=(-128, 127)), x], [1])
    with pytest.raises(Rejected, match="may not hold"):
        program.check(program.ranges(), [program.certificate("affine", (0, 0), (x,))])


def assert_rejected(program, offered, words):
    with pytest.raises(Rejected, match=words), damage():
        program.check(program.ranges(), [offered])


def rooted(count=2):
    """An input, and a root that copies its first element so many times."""
    program = Stages()
    x = program.input([2], -3, 3)
    return program, x, program.stage("gather", [x], [count], places=(np.zeros(count, np.int64),))


def sum_of_squares(program, x, weights=(1, 1)):
    return program.dense(program.stage("multiply", [x, x], program[x].shape), [weights])


def test_a_sum_of_squares_keeps_to_its_norm_and_no_less():
    program, _, root = rooted()
    sum_of_squares(program, root)
    assert [accepts(program, certificate(program, Norm(root, array([1])), hi=[hi])) for hi in (18, 17)] == [True, False]


def test_affine_bounds_take_no_free_length():
    program = Stages()
    x = program.input([None], 0, 9)
    program.stage("subtract", [x, x], [None])
    offered = replace(program.certificate("affine", (0, 0), (x,)), sizes=(Size({0: (1,), 1: (1,)}, (0,)),))
    assert_rejected(program, offered, "has a free length")


def test_a_norm_needs_a_range_for_its_root():
    program, _, root = rooted()
    sum_of_squares(program, root)
    offered = certificate(program, Norm(root, array([1])))
    assert_rejected(program, replace(offered, premises={0: offered.premises[0]}), "no range for its root")


def test_a_norm_must_be_of_something_that_its_stage_reads():
    program, x, root = rooted()
    program.dense(x, [[1, 1]])
    assert_rejected(program, certificate(program, Norm(root, array([1]))), "does not read the root")


def test_a_norm_does_not_cover_what_is_added_to_its_root_before_the_square():
    """The squares reach 72, and those of the root only 18."""
    program, x, root = rooted()
    sum_of_squares(program, program.stage("add", [root, x], [2]))
    assert_rejected(program, certificate(program, Norm(root, array([1])), hi=[18]), "squares something other")


def test_a_norm_does_not_cover_the_square_of_a_constant():
    program, _, root = rooted()
    nine = program.constant([9, 9])
    program.dense(program.stage("add", [program.stage("multiply", [nine, nine], [2]), root], [2]), [[1, 1]])
    assert_rejected(program, certificate(program, Norm(root, array([1])), hi=[160]), "squares something other")


def test_a_norm_that_overflows_a_float_is_rejected():
    program, _, root = rooted()
    sum_of_squares(program, root, [1 << 1020] * 2)
    with np.errstate(over="ignore"):
        assert_rejected(program, certificate(program, Norm(root, array([1]))), "is too large")


def test_a_norm_has_no_more_elements_than_its_rounding_allows_for():
    program, _, root = rooted((1 << 16) + 1)
    sum_of_squares(program, program.stage("gather", [root], [2], places=(array([0, 1]),)))
    assert_rejected(program, certificate(program, Norm(root, array([1]))), "too many elements")


def test_a_norm_has_no_more_other_terms_than_its_rounding_allows_for():
    program, x, root = rooted()
    parts, leaves = [sum_of_squares(program, root)], [x]
    for _ in range(256):
        leaves.append(program.input([256], 0, 1))
        parts.append(program.dense(leaves[-1], [[1] * 256]))
    program.dense(program.stage("concatenate", parts, [len(parts)], axis=0), [[1] * len(parts)])
    assert_rejected(program, replace(certificate(program, Norm(root, array([1]))), leaves=tuple(leaves)), "too large")
