"""Verdicts on TOSA graphs, with counterexamples replayed by Arm's reference model."""

import numpy as np
import pytest

import prover
from tests.support.tosa_files import Tosa
from tests.support.tosa_reference import UNPREDICTABLE, compiled, first_failure, published_cases, reference_run


def _model(folder, case):
    return folder / ("graph.tosa" if case["tosa_version"] >= "0.80" else "graph.json")


def _refuted(report):
    return [claim.site for claim in report.claims if claim.verdict == "refuted"]


def _check_cases(cases, tmp_path):
    """Returns how many counterexamples the reference model confirmed."""
    confirmed = 0
    for folder, case in cases:
        graph = prover.load(_model(folder, case))
        report = prover.prove(graph)
        assert report.verdict == ("refuted" if case["can_overflow"] else "proved"), folder.name
        detectable = case["tosa_version"] >= "1" and case["runs"][-1]["reference_model"] == "unpredictable"
        for claim in report.claims:
            if claim.counterexample:
                arrays = claim.counterexample.inputs
                assert first_failure(graph, arrays) == f"{graph.nodes[claim.node].source_op} {claim.site}", folder.name
                if detectable:
                    outputs = [output["name"] for output in case["outputs"]]
                    assert reference_run(folder / "graph.tosa", arrays, outputs, tmp_path)[0] == UNPREDICTABLE
                    confirmed += 1
    return confirmed


def _is_quick_twin(folder):
    return folder.name.startswith("twin") and not any(word in folder.name for word in ("pool", "matmul", "partial"))


def test_twins_one_step_apart_get_opposite_verdicts(shared, tmp_path):
    assert _check_cases([pair for pair in published_cases(shared) if _is_quick_twin(pair[0])], tmp_path) >= 15


@pytest.mark.slow
def test_every_other_decided_case_gets_its_verdict(shared, tmp_path):
    cases = [(f, case) for f, case in published_cases(shared) if case["can_overflow"] is not None]
    assert _check_cases([pair for pair in cases if not _is_quick_twin(pair[0])], tmp_path) >= 15


def test_the_table_sample_is_proved_with_a_warning(shared):
    report = prover.prove(shared / "data/tosa/table_2x5x13x14x10_i8.txt")
    assert (report.verdict, len(report.warnings)) == ("proved", 1)


@pytest.mark.parametrize(
    ("name", "site"), [("wrap_cast_int8", "cast.x"), ("wrap_left_shift", "shift.left"), ("wrap_mul_int32", "mul.low")]
)
def test_a_legal_wrap_is_a_note(shared, name, site):
    report = prover.prove(shared / "data/tosa" / name / "graph.tosa")
    assert report.verdict == "proved"
    assert [site in note for note in report.notes] == [True]


def test_a_failure_that_another_always_precedes_is_no_counterexample():
    g = Tosa()
    x = g.input("INT32", 1)
    g.op("ABS", [x], "INT32", (1,))
    g.op("SUB", [g.const("INT32", [0]), x], "INT32", (1,))
    assert [claim.node for claim in prover.prove(g.graph()).claims if claim.verdict == "refuted"] == [0]


@pytest.mark.parametrize(("rounding", "proved"), [("SINGLE_ROUND", True), ("INEXACT_ROUND", False)])
@pytest.mark.slow
def test_a_proof_covers_every_result_of_inexact_rounding(rounding, proved):
    """A half rounds up to 1, but inexactly it may round down to a divisor of 0."""
    g = Tosa()
    divisor = g.rescale(g.between(1, 9, 1), "INT32", [1 << 30], [31], rounding_mode=rounding)
    g.op("INTDIV", [g.input("INT32", 1), divisor], "INT32", (1,))
    # Nothing can settle the inexact graph, so there is no point in waiting.
    assert (prover.prove(g.graph(), timeout=60 if proved else 2).verdict == "proved") == proved


def test_a_counterexample_names_the_channel_whose_shift_is_too_small():
    g = Tosa()
    g.rescale(g.input("INT16", 2, 3), "INT8", [1 << 30] * 3, [16, 20, 15])
    (claim,) = (claim for claim in prover.prove(g.graph()).claims if claim.counterexample)
    assert (claim.site, claim.counterexample.channel) == ("rq.x15", 2)


@pytest.mark.parametrize(("gap", "refuted"), [(3, ["scatter.writes"]), (4, [])])
def test_scatter_may_not_write_a_row_twice(gap, refuted, tmp_path):
    g = Tosa()
    indices = g.op("ADD", [g.between(0, 3, 1, 2), g.const("INT32", [[0, gap]])], "INT32", (1, 2))
    g.op("SCATTER", [g.input("INT8", 1, 8, 1), indices, g.input("INT8", 1, 2, 1)], "INT8", (1, 8, 1))
    report = prover.prove(g.graph())
    assert (report.verdict, _refuted(report)) == ("refuted" if refuted else "proved", refuted)
    for claim in (claim for claim in report.claims if claim.counterexample):
        path = compiled(g.text(), tmp_path)
        assert reference_run(path, claim.counterexample.inputs, [g.output], tmp_path)[0] == UNPREDICTABLE


def test_a_constant_that_breaks_a_requirement_refutes_the_graph():
    g = Tosa()
    g.rescale(g.input("INT8", 2), "INT8", [-1], [30])
    assert _refuted(prover.prove(g.graph())) == ["rq.multiplier"]


def test_a_custom_operator_leaves_the_graph_unknown():
    g = Tosa()
    g.op("CAST", [g.op("CUSTOM", [g.input("INT8", 2)], "INT8", (2,))], "INT32", (2,))
    report = prover.prove(g.graph())
    assert (report.verdict, [node.op for node in report.not_modelled]) == ("unknown", ["CUSTOM"])


def test_conversion_keeps_every_operator_s_runs(shared, tmp_path):
    seen = set()
    for folder, case in published_cases(shared):
        graph = prover.load(_model(folder, case))
        if (kinds := {type(node.operator) for node in graph.nodes}) - seen:
            seen |= kinds
            prover.save(graph, tmp_path / "graph.whg")
            copy = prover.load(tmp_path / "graph.whg")
            assert copy.strict
            assert [node.operator for node in copy.nodes] == [node.operator for node in graph.nodes]
            arrays = {name: np.load(folder / file) for name, file in case["runs"][0]["inputs"].items()}
            np.testing.assert_equal(prover.run(copy, arrays), prover.run(graph, arrays))
    assert len(seen) > 30


def test_certificates_widths_and_profiles_work_as_on_any_graph(shared):
    path = shared / "data/tosa/net_cnn_int8/graph.tosa"
    assert prover.audit(prover.certify(path), path).verdict == "proved"
    assert prover.prove(path, profiles=["npu", "ethos-u55"], bits=24).verdict == "proved"
    assert prover.prove(shared / "data/tosa/twin_conv2d_bias_safe/graph.tosa", bits=31).verdict == "refuted"
