"""Puts a value of the wrong type, dtype, rank or range into each field of evidence."""

import dataclasses
import random
from collections import defaultdict

import numpy as np
import pytest

from prover_checker import checker
from prover_checker.errors import Rejected, Undecided, damage
from prover_checker.integers import array
from tests.support.evidence import solve
from tests.support.soundness import assert_claims_hold, patience
from tests.support.specimens import SPECIMENS, fields, replaced


def places(value, path=(), field=()):
    """Each path, its value, and a name that the same field of every record has."""
    for key, inner in fields(value).items():
        is_counted = type(key) is int and (type(value) is dict or dataclasses.is_dataclass(inner))
        name = (*field, "*" if is_counted else key)
        yield (*path, key), inner, name
        yield from places(inner, (*path, key), (*name, getattr(inner, "op", "")))


def wrong_forms(value):
    """None of these may pass, though numpy or Python would take many for the value itself."""
    match value:
        case None:
            return [False, 0.0, (), b""]
        case bool():
            return [int(value), np.bool_(value), str(value), None]
        case int():
            return [bool(value), float(value), str(value), np.int64(value), np.array(value), (value,)]
        case str():
            return [value.encode(), np.str_(value), (value,), 0]
        case np.ndarray():
            cast = [value.astype(dtype) for dtype in (bool, float, np.uint64, str, "m8[s]")]
            boxed = [each.astype(object) for each in cast[:2]]
            ranks = [value[None], value[..., None], *([value[0, ...], value[:0]] if value.ndim else [])]
            return [*cast, *boxed, *ranks, np.ma.array(value), value.tolist()]
        case dict():
            keys = [{kind(key): each for key, each in value.items()} for kind in (float, bool, np.int64) if 0 in value]
            return [tuple(value.items()), defaultdict(int, value), None, *keys]
    entries = list(fields(value).values())
    alike = [] if type(value) is tuple else [tuple(entries), type("Alike", (type(value),), {})(*entries)]
    return [entries, fields(value), None, "", *alike]


def other_values(value):
    """These have the right type, and some are as good as the value."""
    match value:
        case None:
            return [-1, 0, 1, 7]
        case bool():
            return [not value]
        case int():
            return [value - 1, value + 1, -value, -1, 0, 99, 1 << 62, -(1 << 63), 1 << 70, None]
        case str():
            return ["", "\0", "proved", "unknown", "add", "input", "carry", "edge", "every input", "enumeration"]
        case np.ndarray():
            exact = value.astype(object)
            moved = [array(each) for each in (exact - 1, exact + 1, -exact, exact * 0 - 1, exact + (1 << 70))]
            longer = [np.repeat(value, 2, axis) for axis in range(value.ndim)]
            return [*moved, *longer, exact, *(value.astype(dtype) for dtype in ("i1", "u1", "u4"))]
        case dict():
            added = [value | {key: each} for key in (-1, 1, 99) for each in list(value.values())[:1]]
            return [{}, *added, *({k: v for k, v in value.items() if k != key} for key in value)]
    return [(), value[1:], value[:-1], value + value[-1:], value[::-1]] if type(value) is tuple else []


def passes(evidence, name):
    try:
        with damage():
            checker.check(evidence, "refuted" if name == "stream" else "proved", solve, patience(500))
    except (Rejected, Undecided) as error:
        assert "\n" not in str(error)
        return False
    return True


def changes(evidence, values, each, rng):
    """So many for each field."""
    by_field = defaultdict(list)
    for path, value, field in places(evidence):
        by_field[field] += [(path, new) for new in values(value)]
    for some in by_field.values():
        yield from rng.sample(some, min(each, len(some)))


@pytest.mark.parametrize("name", SPECIMENS)
def test_a_specimen_passes_and_its_false_twin_does_not(name):
    assert passes(SPECIMENS[name](), name) and not passes(SPECIMENS[name](less=1), name)
    assert_claims_hold(SPECIMENS[name]())
    if name != "stream":
        with pytest.raises(AssertionError, match="is proved, but reaches"):
            assert_claims_hold(SPECIMENS[name](less=1))


@pytest.mark.parametrize("each", [1, pytest.param(99, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SPECIMENS)
def test_a_field_of_the_wrong_form_is_rejected(name, each):
    evidence = SPECIMENS[name]()
    tried = changes(evidence, wrong_forms, each, random.Random(name))
    assert [(path, new) for path, new in tried if passes(replaced(evidence, path, new), name)] == []


@pytest.mark.parametrize("each", [1, pytest.param(99, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SPECIMENS)
def test_no_value_of_a_field_makes_a_false_claim_pass(name, each):
    evidence = SPECIMENS[name](less=int(name != "stream"))
    for path, new in changes(evidence, other_values, each, random.Random(name)):
        if passes(changed := replaced(evidence, path, new), name):
            assert_claims_hold(changed)
