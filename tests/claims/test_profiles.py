"""Profile files, as users write them."""

import numpy as np
import pytest

import prover
from prover.claims.layer import SIZES
from prover.claims.profile_files import BUILT_IN, built_in, built_in_names, load_profile, parse_profile
from prover.claims.request import Request, claims_request
from prover.errors import InputError
from tests.conftest import ROOT
from tests.support import tflite_files
from tests.support.tflite_files import Op, T
from tests.support.tflite_runtimes import read

ACC = '[[rule]]\nstages = ["acc"]\n'
PROBE = '[[rule]]\nbits = 16\nprobe = { name = "p", %s }'
PAIRS = '[[rule]]\nprobe = { name = "p", kind = "pairs", %s }'
NO_NODE = "the rule for stage 'acc' picks out no node: "


@pytest.fixture
def judge(tmp_path):
    """Layer `wide[0]` sums to 0..300. Layer `narrow` sums to -100..100, through -200 or 200 in some order."""
    net = prover.Builder()
    x = net.input([3], 0, 100)
    wide, narrow = net.dense(x, [[1, 1, 1]], name="wide[0]"), net.dense(x, [[1, 1, 0]], -100, name="narrow")
    graph = net.build(wide, net.relu(narrow, name="relu"))

    def judged(text, **options):
        (tmp_path / "mine.toml").write_text(text)
        return prover.prove(graph, profiles=[tmp_path / "mine.toml"], **options)

    return judged


def broken(report):
    return [(result.name, result.site) for result in report.claims if result.verdict != "proved"]


def test_the_built_in_profiles_say_what_they_are():
    wanted = (
        "acc32 acc64 arm-neon cmsis-nn dsp48 ethos-u55 ethos-u85 fp32 int32-strict litert-default native npu x86-avx2"
    )
    assert built_in_names() == wanted.split()
    assert all(p.about and p.source and (p.leaves_out() or p.runtime) for p in map(built_in, built_in_names()))


def test_the_last_rule_for_a_layer_counts(judge):
    assert broken(judge(ACC + "bits = 8")) == [("wide[0]", "dense.acc")]
    for name in "wide[0]", "w*[*", "*0]":
        assert judge(f'{ACC}bits = 8\n{ACC}layers = ["{name}"]\nbits = 10').verdict == "proved"
    assert judge(f"{ACC}nodes = [0]\nbits = 10\n{ACC}bits = 8").verdict == "refuted"


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [
        ("bits = 9", "refuted"),
        ("bits = 9\nsigned = false", "proved"),
        ("lo = 0\nhi = 300", "proved"),
        ("lo = 0\nhi = 299", "refuted"),
        ("lo = 1\nhi = 300", "refuted"),
    ],
)
def test_limits(judge, limit, verdict):
    assert judge(f"{ACC}nodes = [0]\n{limit}").verdict == verdict


def test_a_saturating_sum_must_fit_on_the_way_too(judge):
    rule = f'{ACC}layers = ["narrow"]\nbits = 8\n'
    assert judge(rule).verdict == "proved"
    assert judge(f'{rule}sums = "saturating"\norder = "taps"').verdict == "proved"
    assert judge(f'sums = "saturating"\n{rule}sums = "wrapping"').verdict == "proved"
    for text in f'{rule}sums = "saturating"', f'sums = "saturating"\n{rule}':
        (result,) = (result for result in judge(text).claims if result.counterexample)
        (x,) = result.counterexample.inputs.values()
        assert (result.site, result.counterexample.held) == ("dense.any.partial", 127)
        assert result.counterexample.value == x[:2].sum() > 127


def test_a_profile_can_build_on_another(judge):
    assert broken(judge(f'include = ["npu"]\n{ACC}bits = 9')) == [("wide[0]", "dense.acc")]
    assert parse_profile('include = ["cmsis-nn"]', "mine").runtime == "cmsis-nn"


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (ACC + 'layers = ["Narow"]', "no layer is called 'Narow'; did you mean 'narrow'?"),
        (ACC + 'layers = ["narrow", "relu"]', "layer 'relu' has no stage 'acc'"),
        (ACC + "nodes = [7]", "there is no node 7"),
        (ACC + "nodes = [2]", "node 2 has no stage 'acc'"),
        ('[[rule]]\nstages = ["dense.ac"]', "no stage is called 'dense.ac'; did you mean 'dense.acc'?"),
        ('[[rule]]\nstages = ["dence*"]', "no stage is called 'dence*'; did you mean 'dense*'?"),
        ('[[rule]]\nstages = ["acc", "*.ac"]', "no stage is called '*.ac'; did you mean '*.acc'?"),
        ('[[rule]]\nstages = ["wrap"]', "no node that the rule for stage 'wrap' picks out has one"),
        (ACC + "nodes = []", NO_NODE + "`nodes` is empty"),
        (ACC + "layers = []", NO_NODE + "`layers` is empty"),
        (ACC + "when.ops = []", NO_NODE + "none has ops = []"),
        (ACC + 'when.ops = ["matmul"]', NO_NODE + """none has ops = ["matmul"]; did you mean 'relu'?"""),
        (ACC + 'when.input = ["int8"]', NO_NODE + """none has input = ["int8"]; did you mean 'int64'?"""),
        (ACC + 'when.source_ops = ["Dense"]', NO_NODE + 'none has source_ops = ["Dense"]'),
        (ACC + "when.kernel = [3, 3]", NO_NODE + "none has kernel = [3,3]"),
        (ACC + 'when.formula = "taps > 3"', NO_NODE + 'none has formula = "taps > 3"'),
        (ACC + "unless = [{}]", NO_NODE + "none meets all its conditions together"),
        (ACC + 'nodes = [0]\nlayers = ["narrow"]', "no layer is called 'narrow'; did you mean 'wide[0]'?"),
        (ACC + 'when.ops = ["relu"]', "no node that the rule for stage 'acc' picks out has one"),
        (
            ACC + 'order = "taps"',
            """the rule for stage 'acc' has an `order`, which counts only with sums = "saturating\"""",
        ),
        (PAIRS % "taps = [[0, 1], [2, 3]]", "probe 'p' reaches tap 3, but the taps of its longest sum are 0 to 2"),
        (PAIRS % "distance = 3", "probe 'p' reaches tap 3, but the taps of its longest sum are 0 to 2"),
        (PAIRS % "distance = 1" + '\nwhen.ops = ["relu"]', "no node that the rule for probe 'p' picks out has one"),
    ],
)
def test_a_rule_that_picks_out_nothing_is_no_proof(judge, rule, complaint):
    report = judge(f"{ACC}bits = 32\n{rule}\nbits = 32")
    assert (report.verdict, report.reason) == ("unknown", complaint)


@pytest.mark.parametrize(
    ("words", "wrong"),
    [
        (["FullyConnected"], "FullyConnected"),
        (["SOFTMAX", "FullyConnected"], "FullyConnected"),
        (["SOFTMAX", "fully_connected"], "fully_connected"),
        (["SOFTMAX", "FULLY_CONECTED"], "FULLY_CONECTED"),
        (["SOFTMAX", "Connected"], "Connected"),
        (["FULLY_CONNECTED", "CONV_2D", "QLinearMatMul", "MATMUL"], None),
    ],
)
def test_a_list_may_name_absent_operators_but_not_misspelt_ones(shared, tmp_path, words, wrong):
    (tmp_path / "mine.toml").write_text(f"{ACC}bits = 32\n{ACC}bits = 31\nwhen.source_ops = {words}")
    report = prover.prove(shared / "data/models/arm_kws_dnn_s.tflite", profiles=tmp_path / "mine.toml")
    assert report.verdict == ("unknown" if wrong else "proved")
    assert not wrong or report.reason == f"no operator is called {wrong!r}; did you mean 'FULLY_CONNECTED'?"


def test_a_rule_for_many_models_need_not_pick_out_anything(judge):
    assert judge(f'{ACC}bits = 32\n{ACC}bits = 4\nwhen.ops = ["conv"]\nrequired = false').verdict == "proved"
    assert judge((BUILT_IN / "ethos-u55.toml").read_text()).verdict == "proved"


@pytest.mark.parametrize(("first", "verdict"), [(512, "proved"), (511, "unknown")])
def test_a_copy_of_a_rule_that_was_once_built_in_need_not_pick_out_anything(judge, first, verdict):
    rule = f"""
        [[rule]]
        probe = {{ name = "first512.partial", kind = "running", first = {first} }}
        when = {{ ops = ["conv", "dense"], input = ["int16"], sum_bits = [48, 64] }}
        unless = [{{ source_ops = ["DEPTHWISE_CONV_2D", "DEPTHWISE_CONV2D"] }}]
        bits = 32
    """
    assert judge(f"{ACC}bits = 32\n{rule}").verdict == verdict


@pytest.mark.parametrize("names", [["acc32", "acc64"], ["acc64", "acc32"], ["fp32", "dsp48"], ["dsp48", "fp32"]])
def test_every_included_profile_counts(tmp_path, names):
    net = prover.Builder()
    graph = net.build(net.dense(net.input([600], 0, 1 << 15), [[127] * 600]))
    (tmp_path / "mine.toml").write_text(f"include = {names}")
    assert prover.prove(graph, profiles=tmp_path / "mine.toml").verdict == "refuted"


def test_a_files_own_rule_replaces_that_of_each_included_profile(tmp_path):
    net = prover.Builder()
    graph = net.build(net.dense(net.input([1], 0, 1), [[1 << 20]]))
    (tmp_path / "mine.toml").write_text('include = ["npu", "dsp48"]\n[[rule]]\nstages = ["weight"]\nbits = 22')
    assert prover.prove(graph, profiles=tmp_path / "mine.toml").verdict == "proved"


@pytest.mark.parametrize(
    ("formula", "limit", "verdict"),
    [
        ("taps == 3 and output_channels == 1", "", "proved"),
        ("1 < taps < 3", "", "refuted"),
        ("max(taps * 100, 7) // 2 - 23", "bits = 8", "proved"),
        ("max(taps * 100, 7) // 2 - 22", "bits = 8", "refuted"),
        ("taps % (taps - 3)", "", "unknown"),
        ("kernel_width", "", "unknown"),
    ],
)
def test_a_formula_of_a_layers_sizes_is_a_claim(judge, formula, limit, verdict):
    probe = f'probe = {{ name = "f", kind = "formula", formula = "{formula}" }}'
    assert judge(f'[[rule]]\n{probe}\nwhen.ops = ["dense"]\n{limit}').verdict == verdict


def test_a_rule_that_depends_on_a_free_length_is_unknown(tmp_path):
    net = prover.Builder()
    graph = net.build(net.conv(net.input(1, 0, 100), [[[[1, 1]]]]))
    (tmp_path / "mine.toml").write_text(f'{ACC}bits = 32\n{ACC}bits = 4\nwhen.formula = "pixels > 9"')
    report = prover.prove(graph, profiles=tmp_path / "mine.toml")
    assert report.verdict == "unknown" and any("give --shape" in finding.message for finding in report.findings)


def test_native_is_the_same_question_as_no_option():
    nothing, native, both = (claims_request(names, None, None) for names in ([], ["native"], ["native", "npu"]))
    assert (nothing == native, nothing != native, hash(nothing)) == (True, False, hash(native))
    assert both == claims_request(["npu", "native"], None, None) != native
    assert claims_request(["native"], 32, None) != claims_request([], 32, None)


def test_other_claims_do_not_prove_a_profile_that_has_none(judge):
    report = judge(ACC + 'bits = 4\nwhen = { ops = ["conv"] }', bits=32)
    assert (report.verdict, report.reason) == ("unknown", "mine claims nothing of this model")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (ACC + "bitz = 8", "rule 1: there is no key 'bitz'; did you mean 'bits'?"),
        (ACC + "Bits = 8", "did you mean 'bits'?"),
        ("[[rules]]", "did you mean 'rule'?"),
        ("[rule]", "two brackets"),
        (ACC + 'bits = 8\ninclude = ["npu"]', "put it before the first [[rule]]"),
        (
            ACC + "bits = 8\nwhen = { depthwize = true }",
            "rule 1.when: there is no key 'depthwize'; did you mean 'depthwise'?",
        ),
        (ACC + "bits = 8\nunless = [{ op = [] }]", "did you mean 'ops'?"),
        (ACC + 'bits = 8\nwhen = { ops = ["Conv2D"] }', "did you mean `conv`?"),
        (ACC + 'bits = 8\nwhen = { input = ["unit8"] }', "did you mean `uint8`?"),
        (ACC + 'bits = 8\nsums = "saturate"', "did you mean 'saturating'?"),
        ('sums = "wrap"', "did you mean 'wrapping'?"),
        ('[[rule]]\nstages = ["weights"]\nbits = 8', "did you mean `weight`?"),
        ('[[rule]]\nstages = "acc"\nbits = 8', "rule 1.stages: it must be a list"),
        (PROBE % 'kind = "pair"', "did you mean 'pairs'?"),
        (PROBE % 'kind = "running", distance = 2', "a probe of kind `running` has no `distance`"),
        (PROBE % 'kind = "pairs", taps = [[]]', "length >= 1"),
        (ACC + 'bits = 8\nwhen.formula = "tap > 1"', "did you mean `taps`?"),
        (ACC + 'bits = 8\nwhen.formula = "taps >"', "is no formula"),
        (ACC + 'bits = 8\nwhen.formula = "2 ** taps"', "cannot hold `2 ** taps`"),
        (ACC + 'bits = 8\nwhen.formula = "open(taps)"', "cannot hold `open(taps)`"),
        (ACC, "either `bits`, or `lo` and `hi`"),
        (ACC + "bits = 8\nlo = 0", "either `bits`, or `lo` and `hi`"),
        (ACC + "lo = 1\nhi = 0", "lo 1 is above hi 0"),
        (ACC + "bits = 0", "rule 1.bits"),
        (ACC + 'bits = "8"', "rule 1.bits: Expected `int"),
        ("[[rule]]\nbits = 8", "either `stages` or `probe`"),
        ('include = ["acc-32"]', "did you mean 'acc32'?"),
        ("version = 2", "this release reads version 1"),
        ('about = "nothing"', "no [[rule]]"),
        ("bits: 8", "line 1"),
    ],
)
def test_a_mistake_is_explained(judge, text, complaint):
    with pytest.raises(InputError, match=r"mine\.toml: ") as raised:
        judge(text)
    assert complaint in str(raised.value)


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(InputError, match="did you mean 'x86-avx2'"):
        load_profile("AVX2")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = f'about = "café"\n{ACC}bits = 8\n'
    (tmp_path / "mine.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert load_profile(str(tmp_path / "mine.toml")) == parse_profile(text, "mine")


def test_two_probes_of_one_name_stay_apart(tmp_path):
    net = prover.Builder()
    graph = net.build(net.dense(net.input([4], 0, 255), np.array([[127, 127, -127, 0]])))
    for distance in 1, 2:
        (tmp_path / f"d{distance}.toml").write_text(PROBE % f'kind = "pairs", distance = {distance}')
    report = prover.prove(graph, profiles=sorted(tmp_path.iterdir()))
    assert {r.claim.source: r.verdict for r in report.claims} == {"d1": "refuted", "d2": "proved"}


def test_the_manuals_example(shared, tmp_path):
    model, text = shared / "data/models/arm_kws_dnn_s.tflite", (ROOT / "proofs/examples/my-fpga.toml").read_text()
    assert text in (ROOT / "docs/profiles.md").read_text()
    for rules, failures in (text, set()), (text.partition("#")[0], {"Identity_int8"}):
        (tmp_path / "my-fpga.toml").write_text(rules)
        assert {name for name, _ in broken(prover.prove(model, profiles=tmp_path / "my-fpga.toml"))} == failures


def test_the_manual_explains_every_size():
    manual = (ROOT / "docs/profiles.md").read_text()
    assert [name for name in SIZES if f"`{name}`" not in manual and not name.endswith(("_2", "_3"))] == []


def test_a_report_says_what_a_profile_does_not_cover(judge):
    (note,) = judge('include = ["fp32"]\nnot_covered = ["our adder"]').notes
    assert note.startswith("mine does not cover: our adder; Winograd")


def test_a_node_can_be_left_to_the_format_or_in_doubt(judge):
    narrow = ACC + "bits = 8\n"
    assert judge(narrow + '[[fallback]]\nformula = "not has_bias"').verdict == "proved"
    report = judge(ACC + 'bits = 32\n[[unknown]]\nwhen.ops = ["relu"]\nabout = "we have none"')
    assert (report.verdict, report.reason) == ("unknown", "we have none")


def test_any_size_can_be_asked_of_any_node():
    graph = read(
        tflite_files.write(
            Op("CUSTOM:Log", [T("int8", (2,))], []), Op("COS", [T("float32", (2,))], [T("float32", (2,))])
        )
    )
    for name in SIZES:
        request = Request((parse_profile(f'{ACC}bits = 8\nwhen.formula = "{name} < 0"', "mine"),))
        assert "picks out no node" in request.demands(request.lower(graph)).findings[0].message


@pytest.mark.parametrize(
    ("stage", "verdict", "complaint"),
    [
        ("mul.low", "refuted", ""),
        ("*.low", "unknown", "'*.low' does not pick out mul.low, which may legally wrap"),
        ("mul.lov", "unknown", "no stage is called 'mul.lov'; did you mean 'mul.low'?"),
    ],
)
def test_a_rule_may_forbid_a_legal_wrap_by_name(shared, tmp_path, stage, verdict, complaint):
    (tmp_path / "mine.toml").write_text(f'[[rule]]\nstages = ["{stage}"]\nbits = 32')
    report = prover.prove(shared / "data/tosa/wrap_mul_int32/graph.tosa", profiles=[tmp_path / "mine.toml"])
    assert report.verdict == verdict and complaint in " ".join(finding.message for finding in report.findings)


def test_a_rule_is_not_told_that_an_operand_does_not_exist(judge):
    report = judge('[[rule]]\nstages = ["in"]\nnodes = [2]\nbits = 32')
    assert any("use the kind 'operand'" in finding.message for finding in report.findings)
