"""`--c` and `--recorded`, which need no runtime."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import prover
from prover.replay import drivers
from tests.support.flow_tflite import TfliteMaker
from tests.support.onnx_models import Net
from tests.support.replays import arrays, saved, three_sums
from tests.support.tflite_files import Op, T, write

X = np.array([1, 2, 3], np.int32)


@pytest.fixture(autouse=True)
def nothing_installed(monkeypatch):
    monkeypatch.setattr(drivers, "find_spec", lambda name: None)


def printed(*statements):
    """By a C program that includes the header."""
    Path("main.c").write_text(f'#include <stdio.h>\n#include "case.h"\nint main(void) {{ {"; ".join(statements)}; }}\n')
    for language in ["c++", "-std=c++11"], ["c", "-std=c99"]:
        flags = ["-x", *language, "-Wall", "-Wextra", "-pedantic", "-Werror"]
        subprocess.run(["gcc", *flags, "main.c", "-o", "main"], check=True)
    return subprocess.run(["./main"], check=True, capture_output=True).stdout.decode()


def test_the_header_holds_the_input_and_both_outputs(replay):
    ran = replay(saved(three_sums()), arrays("in.npz", X + (2**31 - 43)), "--runtime", "micro", "--c", "case.h")
    assert ran.code == 3 and ran.says("wrote case.h", "exact 2147483666, we say -2147483630")
    names = "prove_input_0", "prove_exact_0", "prove_predicted_0"
    found = printed(*(f'printf("%lld ", (long long){name}[0][PROVE_OUTPUT_0_LENGTH - 1])' for name in names))
    assert found.split() == ["2147483608", "2147483668", "-2147483628"]


def test_names_stay_text_and_numbers_stay_whole(replay):
    name, net = '*/ "\\\n#error é ??/', Net()
    floats, wide = net.input("float32", [3], name), net.input("int64", [2], "wide")
    given = {name: np.array([0.1, -np.inf, 1e-45], np.float32), "wide": np.array([-(2**63), 2**63 - 2])}
    model = net.model(net("Identity", floats), net("Add", wide, wide))
    replay(
        saved(model, "model.onnx"),
        arrays("in.npz", **given),
        "--input-range",
        f"wide={-(2**63)}:{2**63 - 2}",
        "--c",
        "case.h",
    )
    assert printed("fputs(PROVE_INPUT_0_NAME, stdout)") == name
    found = printed('for (int i = 0; i < 3; i++) printf("%a ", (double)prove_predicted_0[0][i])')
    assert list(map(float.fromhex, found.split())) == given[name].tolist()
    found = printed('printf("%lld %.0f", (long long)prove_input_1[0][0], prove_exact_1[0][0])')
    assert list(map(int, found.split())) == [-(2**63), -(2**64)]


def test_a_header_has_each_step_of_a_stream(replay):
    m = TfliteMaker(T("int32", (1,)))
    m.write(variable := m.variable(5), total := m.op("add", m.read(variable), m.inputs[0]))
    replay(saved(m.file(total)), arrays("in.npz", X[:, None]), "--c", "case.h")
    assert printed('for (int i = 0; i < PROVE_STEPS; i++) printf("%d ", (int)prove_predicted_0[i][0])') == "6 8 11 "


def test_a_header_replaces_no_input(replay):
    assert replay(saved(three_sums()), "--c", "model.tflite").refuses("would overwrite an input")


@pytest.mark.parametrize("form", [{"arr_0": X + 60}, {"t6": (X + 60.0)[None]}, {"t2": X + 10, "t0": X}])
def test_a_recording_is_compared_by_place_or_by_name(replay, form):
    ran = replay(saved(three_sums()), arrays("in.npz", X), "--recorded", arrays("out.npz", **form))
    assert ran.code == 0 and ran.says("1 tensor equal")


def test_a_stack_of_recordings_names_the_one_that_differs(replay):
    inputs, outputs = arrays("in.npz", [X, -X]), arrays("out.npz", [X + 60, [59, 58, 0]])
    ran = replay(saved(three_sums()), inputs, "--recorded", outputs, "--runtime", "micro")
    assert ran.code == 1 and ran.says("input: in.npz[1]", "'t6'[2] is 0, and we say 57")


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"y": X}, "the outputs are 't6'"),
        ({"arr_0": X, "arr_1": X}, "no output or other tensor 'arr_1'"),
        ({"t6": X[:2]}, "it has shape 2, not 3"),
        ({"t6": X / 2}, "fractions"),
        ({"t6": X.astype(np.int64) << 40}, "does not fit int32"),
    ],
)
def test_a_recording_that_does_not_suit_is_bad_input(replay, form, words):
    ran = replay(saved(three_sums()), arrays("in.npz", X), "--recorded", arrays("out.npz", **form))
    assert ran.refuses("out.npz", words)


def test_a_recording_needs_its_input(replay):
    assert replay(saved(three_sums()), "--recorded", arrays("out.npz", X)).refuses("needs the input")


def test_a_format_with_no_runtime_can_be_recorded_too(replay):
    net = prover.Builder()
    prover.save(net.build(net.dense(net.input([3], 0, 9), [[1, 2, 3]])), "model.whg")
    given = arrays("in.npz", X)
    assert [replay("model.whg", given, "--recorded", arrays("out.npz", [y])).code for y in (14, 15)] == [0, 1]
    assert replay("model.whg").code == 3


@pytest.mark.parametrize(("kept", "code"), [(1, 0), (77, 1)])
def test_a_state_that_nothing_sets_may_hold_anything_until_it_is_written(replay, kept, code):
    x, y = T("int8", (1, 1, 1, 1), 1.0), T("int8", (1, 5, 1, 1), 1.0)
    model, given = saved(write(Op("CUSTOM:CIRCULAR_BUFFER", [x], [y]))), X.astype(np.int8).reshape(3, 1, 1, 1, 1)
    recorded = [[77, 77, 77, 77, 1], [77, 77, 77, kept, 2], [77, 77, kept, 2, 3]]
    ran = replay(model, arrays("in.npz", given), "--recorded", arrays("out.npz", recorded), "--runtime", "micro")
    assert ran.code == code, ran.out


@pytest.mark.parametrize(("error", "code"), [(0, 0), (1, 0), (3, 1)])
def test_behind_a_hidden_float_a_tie_may_round_either_way(replay, error, code):
    net = Net()
    levels = net("QuantizeLinear", net("Sigmoid", net.input("float32", [1])), np.float32(1 / 5), np.uint8(0))
    model, given = saved(net.model(levels), "model.onnx"), arrays("in.npz", np.zeros(1, np.float32))
    assert replay(model, given, "--recorded", arrays("out.npz", [2 + error])).code == code


@pytest.mark.parametrize(("runtime", "code"), [("cmsis-nn", 0), ("micro", 1)])
def test_a_real_recording_of_an_overflow_tells_the_runtimes_apart(replay, shared, runtime, code):
    with np.load(shared / "data/recorded/faults_cmsis16_overflow_witness.npz") as real:
        given, recorded = arrays("in.npz", real["in_0"]), arrays("out.npz", real["cmsis-nn_0"])
    ran = replay(shared / "data/faults/cmsis16_overflow.tflite", given, "--recorded", recorded, "--runtime", runtime)
    assert ran.code == code and ran.says("-8192")
