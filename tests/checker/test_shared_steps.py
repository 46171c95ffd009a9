"""A step that one checker has accepted serves another only if nothing that it rests on differs."""

from dataclasses import replace

import pytest

from prover_checker.checker import Checker, Steps
from prover_checker.errors import Rejected
from prover_checker.integers import array, uniform
from tests.support.evidence import Stages, solve


def accepted():
    program = Stages()
    x, guard = program.input([4], 0, 9), program.input([4], 0, 50)
    total = program.stage("add", [x, program.constant(5)], [4])
    program.stage("wrap", [total], [4], [(total, (-128, 127)), (guard, (0, 99))], register=(-128, 127))
    program.stage("largest", [program.input([1, 1], 3, 4)], [1, 1], window=((1, 1, 1, 0, 0, False),), axis=-1, groups=1)
    steps, ranges = Steps(), program.ranges()
    first = Checker(tuple(program), solve, lambda: None, steps)
    first.check_ranges(ranges, ())
    return program, ranges, steps, first


FORGERIES = {
    "primitive": (3, lambda stage: replace(stage, op="multiply")),
    "constant": (2, lambda stage: replace(stage, params={"data": array(6)})),
    "parameters": (0, lambda stage: replace(stage, params={"limit": (0, 10)})),
    "argument": (3, lambda stage: replace(stage, args=(1, 2))),
    "limit": (4, lambda stage: replace(stage, guards=(stage.guards[0], (1, (0, 49))))),
    "guard": (4, lambda stage: replace(stage, guards=((1, (0, 9)), *stage.guards))),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_another_program_does_not_get_the_same_ranges(name):
    program, ranges, steps, _first = accepted()
    index, change = FORGERIES[name]
    program[index] = change(program[index])
    with pytest.raises(Rejected, match="does not follow"):
        Checker(tuple(program), solve, lambda: None, steps).check_ranges(ranges, ())


@pytest.mark.parametrize(("index", "limit"), [(0, (0, 10)), (1, (0, 100)), (3, (5, 13))])
def test_a_step_is_checked_again_on_other_ranges(index, limit):
    program, ranges, steps, _first = accepted()
    with pytest.raises(Rejected, match="does not follow"):
        Checker(tuple(program), solve, lambda: None, steps).check_ranges(ranges | {index: uniform(limit, 1)}, ())


def test_the_same_step_is_not_checked_again():
    program, ranges, steps, _first = accepted()
    Checker(tuple(program), solve, pytest.fail, steps).check_ranges(ranges, ())


def test_steps_go_with_the_last_checker_that_stands_on_them():
    *_, steps, first = accepted()
    assert steps
    del first
    assert not steps
