"""The range rules are proved, and would not be if they were wrong."""

import runpy
from dataclasses import replace
from functools import partial

import pytest
import z3

import prover
from prover import solver
from prover.analysis.rules import elementwise
from prover.analysis.rules.lemmas import RULES, lemmas, weighted_lemma
from prover.analysis.rules.sums import weighted_rule
from prover.clock import Deadline
from prover_checker.errors import Rejected
from prover_encodings.algebra import Bounds
from prover_encodings.operators import by_name
from prover_encodings.primitives import elementwise as each
from tests.conftest import ROOT

EFFORT = 100_000_000  # a count, so that a lemma that has become too hard fails instead of hanging


def status(query):
    return solver.solve(query, "integers" if query.as_integers else "sat", Deadline(), EFFORT).status


def test_the_folder_is_no_package():
    """It would shadow the standard library's `encodings`, and stop Python from starting."""
    assert not (ROOT / "encodings" / "__init__.py").exists()


def test_the_committed_lemmas_are_current():
    committed = {path.name: path.read_text() for path in (ROOT / "proofs" / "lemmas").iterdir()}
    assert committed == runpy.run_path(ROOT / "proofs" / "generate.py")["files"](), "run proofs/generate.py"


@pytest.mark.parametrize("name", lemmas())
@pytest.mark.slow
def test_z3_proves_the_lemma_and_its_premises_can_hold(name):
    context, text = z3.Context(), (ROOT / "proofs" / "lemmas" / f"{name}.smt2").read_text()
    try:
        answers = z3.Z3_eval_smtlib2_string(context.ref(), f"(set-option :rlimit {EFFORT}){text}")
    finally:
        z3.reset_params()  # a script's options are global
    assert answers.split() == ["sat", "unsat"]


def test_every_elementwise_primitive_has_a_lemma():
    by_name()  # imports every operator, and so any primitive that one defines
    found, pending = set(), [each.Elementwise]
    while pending:
        kind = pending.pop()
        pending += kind.__subclasses__()
        if kind.__module__.startswith("prover_encodings") and "apply" in vars(kind) and kind is not each.Elementwise:
            found.add(kind)
    assert found == {lemma.primitive for lemma in RULES.values()}


def negated(ops, r):
    return Bounds(ops.subtract(ops.constant(0), r.hi), ops.subtract(ops.constant(0), r.lo))


SLIPS = {
    "lo is one too high": lambda ops, r: Bounds(ops.add(r.lo, ops.constant(1)), r.hi),
    "hi is one too low": lambda ops, r: Bounds(r.lo, ops.subtract(r.hi, ops.constant(1))),
    "the sign is wrong": negated,
}


def with_rule(name, rule):
    """The lemma for another rule, which is given the shipped one. Narrow operands keep it quick."""
    bits = 34 if name == "wrap_signed" else 9 if name == "wrap_unsigned" else 5
    lemma = replace(RULES[name], bits=bits, as_integers=False)
    return lemma.query(lambda primitive, ops, *args: rule(partial(elementwise.rule, primitive), ops, *args))


@pytest.mark.parametrize("name", RULES)
def test_a_slip_in_a_rule_fails_its_lemma(name):
    assert status(with_rule(name, lambda shipped, ops, *args: shipped(ops, *args))) == "holds"
    for what, slip in SLIPS.items():
        mutant = with_rule(name, lambda shipped, ops, *args, slip=slip: slip(ops, shipped(ops, *args)))
        assert status(mutant) == "violated", what


def rounding_up(shipped, ops, a, b):
    return negated(ops, shipped(ops, negated(ops, a), b))


def as_if_rising(operation):
    return lambda _, ops, a, b: Bounds(getattr(ops, operation)(a.lo, b.lo), getattr(ops, operation)(a.hi, b.hi))


def from_the_ends_alone(shipped, ops, a):
    first, last = (shipped(ops, Bounds(end, end)).lo for end in (a.lo, a.hi))
    return Bounds(ops.minimum(first, last), ops.maximum(first, last))


BLUNDERS = [
    *((name, rounding_up) for name in ("divide", "shift_right")),
    *((name, as_if_rising(name)) for name in ("subtract", "multiply", "less", "bit_and")),
    *((name, from_the_ends_alone) for name in ("absolute", "lookup", "wrap_signed", "wrap_unsigned")),
]


@pytest.mark.parametrize(("name", "rule"), BLUNDERS, ids=[name for name, _ in BLUNDERS])
def test_a_plausible_but_wrong_rule_fails_its_lemma(name, rule):
    assert status(with_rule(name, rule)) == "violated"


@pytest.fixture
def narrow(monkeypatch):
    """The status of one of the lemmas about sums, for another rule and narrow operands."""
    monkeypatch.setattr("prover.analysis.rules.lemmas.WEIGHTED_BITS", 4)
    return lambda lemma, rule: status(lemma(rule)._replace(as_integers=False))


def test_a_slip_in_the_weighted_sums_rule_fails_its_lemma(narrow):
    assert narrow(weighted_lemma, weighted_rule) == "holds"
    for slip in SLIPS.values():
        assert narrow(weighted_lemma, lambda ops, *args, slip=slip: slip(ops, weighted_rule(ops, *args))) == "violated"
    assert narrow(weighted_lemma, lambda _, weigh, w, x: Bounds(weigh(x.lo, w), weigh(x.hi, w))) == "violated"


NODES = {
    each.Add: lambda net, a, b: net.add(a, b),
    each.Subtract: lambda net, a, b: net.subtract(a, b),
    each.Multiply: lambda net, a, b: net.multiply(a, b),
    each.ShiftRight: lambda net, a, b: net.requantise(a, shift=3),
    each.Divide: lambda net, a, b: net.average_pool(a, 3),
    each.Maximum: lambda net, a, b: net.relu(a),
    each.Minimum: lambda net, a, b: net.clamp(a, -1000, 50),
    each.Lookup: lambda net, a, b: net.table(a, [3, 90, -4, 7]),
}


@pytest.mark.parametrize("primitive", NODES, ids=lambda primitive: primitive.__name__)
@pytest.mark.parametrize("slip", SLIPS)
def test_a_run_with_a_wrong_rule_is_rejected(primitive, slip, monkeypatch):
    net = prover.Builder()
    graph = net.build(net.relu(NODES[primitive](net, net.input(1, -100, 120), net.input(1, -7, 30))))
    assert prover.prove(graph).verdict == "proved"
    shipped = elementwise.rule

    def wrong(own, ops, *args):
        return SLIPS[slip](ops, shipped(own, ops, *args)) if type(own) is primitive else shipped(own, ops, *args)

    monkeypatch.setattr(elementwise, "rule", wrong)
    with pytest.raises(Rejected, match=r"does not follow from those before|is empty"):
        prover.prove(graph)
