"""`prove replay` against the real runtimes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from prover.replay import drivers
from prover.replay.drivers import NotInstalled, cpu
from prover.replay.drivers.tflite_file import Outline
from prover.replay.real import run_real
from tests.support.flow_tflite import TfliteMaker
from tests.support.onnx_models import Net
from tests.support.replays import arrays, saved, three_sums
from tests.support.tflite_files import Op, T, constant, write
from tests.support.tflite_runtimes import run_litert

MICRO, LITERT = ("--runtime", "micro"), ("--runtime", "litert")
X = np.array([1, 2, 3], np.int32)


@pytest.fixture
def native():
    """The option for the onnxruntime that this CPU has."""
    for name in "onnxruntime", "x86-avx2", "arm-neon":
        try:
            if not drivers.driver(name).launcher(name):
                return "--runtime", name
        except NotInstalled:
            continue
    pytest.skip("this CPU has none of onnxruntime's kernels that we model")


def only_input(ran):
    (row,) = ran.report["runtimes"]
    (attempt,) = row["inputs"]
    return attempt


def test_with_no_input_or_runtime_each_one_that_is_here_gets_a_row(replay):
    ran = replay(saved(three_sums()), "--input-range", "-99:99", "--json")
    rows = {row["name"]: row for row in ran.report["runtimes"]}
    assert ran.code == 0 and {row["outcome"] for row in rows.values()} <= {"agrees", "not run"}
    for name in "micro", "litert":
        assert [attempt["tensors"]["equal"] for attempt in rows[name]["inputs"]] == [3] * 5


@pytest.mark.parametrize("names", [True, False])
def test_only_the_wrong_node_differs_and_its_input_is_saved(replay, mislead, names):
    mislead(three_sums(21, names))
    ran = replay(saved(three_sums(20, names)), *LITERT, "--input-range", "5:5", "--json")
    attempt = ran.report["runtimes"][0]["inputs"][0]
    assert ran.code == 1 and (attempt["tensors"]["equal"], attempt["tensors"]["differing"]) == (2, 1)
    assert [attempt["difference"][key] for key in ("node", "real", "allowed")] == [1, "36", ["35", "35"]]
    again = replay("model.tflite", attempt["saved"], *LITERT)
    assert again.code == 1 and again.says("litert differs: first at node 1 (ADD", "is 36, and we say 35")


def test_a_counterexample_shows_the_real_value_beside_the_exact_one(replay):
    source = "const unsigned char model[] = {" + ", ".join(map(str, three_sums())) + "};"
    ran = replay(saved(source.encode(), "model.cc"), arrays("in.npz", X + (2**31 - 43)), *MICRO)
    assert ran.code == 0 and ran.says(
        "it breaks out of node 2", "exact 2147483666, we say -2147483630, real -2147483630"
    )


@pytest.mark.parametrize(
    ("name", "witness", "words"),
    [
        ("faults/softmax_overflow", "faults/softmax_witness", "the real runtime: SIGABRT"),
        ("edges/logistic_coarse_overflow", "edges/logistic_coarse_overflow_witness", "(as on litert) 0, real -128"),
    ],
)
def test_an_abort_or_a_kernels_fault_is_shown(replay, shared, name, witness, words):
    ran = replay(shared / f"data/{name}.tflite", shared / f"data/{witness}.npz", *MICRO)
    assert ran.code == 0 and ran.says(words)


def test_loading_counts(replay, mislead):
    def doubling(dtype):
        return write(Op("ADD", [x := T(dtype, (3,), 0.5), x], [T(dtype, (3,), 1.0)], "Add"))

    unsupported = write(Op("FLOOR_MOD", [T("int32", (3,)), constant([7])], [T("int32", (3,))]))
    given = arrays("in.npz", X)
    ran = replay(saved(doubling("uint8")), given, *MICRO)
    assert ran.code == 0 and ran.says("as we say: TFLite Micro has no kernel")

    mislead(three_sums())
    ran = replay(saved(unsupported), given, *MICRO)
    assert ran.code == 1 and ran.says("it runs the model, but we say")

    mislead(write(Op("CUSTOM:Nowhere", [T("int32", (3,))], [T("int32", (3,))])))
    ran = replay(saved(three_sums()), given, *MICRO)
    assert ran.code == 1 and ran.says("it does not load the model, but we say that it runs")


def test_a_refusal_of_what_we_do_not_model_is_unknown(replay):
    ran = replay(saved(write(Op("CUSTOM:Mine", [T("int32", (3,))], [T("int32", (3,))]))), *MICRO)
    assert ran.code == 3 and ran.says("is not modelled")


def test_a_runtime_that_is_not_installed_gets_one_line(replay, monkeypatch):
    monkeypatch.setattr(drivers, "find_spec", lambda name: None)
    ran = replay(saved(three_sums()), *MICRO, *LITERT)
    assert ran.code == 3
    assert ran.out == "not run on micro and litert: it is not installed: pip install 'whg-prover[runtimes]'\n"


def test_another_formats_runtime_is_bad_input(replay):
    assert replay(saved(three_sums()), "--runtime", "onnxruntime").refuses("does not run this kind of model")


def test_a_stream_starts_from_a_new_interpreter(replay):
    m = TfliteMaker(T("int32", (1,)))
    total = m.op("add", m.read(variable := m.variable(5)), m.inputs[0])
    m.write(variable, total)
    streams = arrays("in.npz", np.full((2, 4, 1), 2**29, np.int32))
    ran = replay(saved(m.file(total)), streams, *MICRO, "--json")
    assert ran.code == 0
    for attempt in ran.report["runtimes"][0]["inputs"]:
        assert attempt["broken"]["step"] == 3 and attempt["values"][0]["real"] == str(5 - 2**31)


def test_state_and_shape_reach_the_real_runtime(replay, native):
    net = Net()
    total = net("Add", net.input("int32", ["n"], "x"), net.input("int32", ["n"], "s"), name="y")
    options = "--state", "y:0=s", "--shape", "x=2", "--input-range", f"x=0:{2**27}"
    ran = replay(saved(net.model(total), "model.onnx"), *options, *native, "--json")
    highest = ran.report["runtimes"][0]["inputs"][-1]
    assert ran.code == 0 and (highest["broken"]["step"], highest["values"][0]["real"]) == (15, str(-(2**31)))


def behind_a_float(function):
    net = Net()
    curved = net(function, net.input("float32", [1, "n"]), name="curve")
    levels = net("QuantizeLinear", curved, np.float32(1 / 255), np.uint8(0))
    return net.model(net("Mul", net("Cast", levels, to=onnx.TensorProto.INT32), np.int32(1000)))


def test_floats_are_held_to_their_enclosures(replay, mislead, native):
    given = arrays("in.npz", np.linspace(-4, 4, 999, dtype=np.float32)[None])
    ran = replay(saved(behind_a_float("Sigmoid"), "model.onnx"), given, *native, "--json")
    assert ran.code == 0 and {what: n for what, n in only_input(ran)["tensors"].items() if n} == {
        "equal": 3,
        "within": 1,
    }

    mislead(behind_a_float("HardSigmoid").SerializeToString())
    ran = replay("model.onnx", given, *native, "--json")
    assert ran.code == 1 and only_input(ran)["difference"]["node"] == 0 and only_input(ran)["tensors"]["equal"] == 3


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_showing_inner_tensors_leaves_onnxruntimes_fusions_alone(replay, native, dtype):
    net = Net()
    x = net.input("float32", [1, 4, 6, 6])
    for _ in range(3):
        weights = net("DequantizeLinear", net.values("int8", (4, 4, 1, 1)) // 2, np.float32(0.01), np.int8(0))
        x = net("Conv", net.requantised(x, net.scaling(dtype)), weights)
    model = net.model(net.requantised(x, net.scaling(dtype)))
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=16)
    ran = replay("model.onnx", *native, "--json")
    assert ran.code == 0 and {attempt["tensors"]["equal"] for attempt in ran.report["runtimes"][0]["inputs"]} == {5}


def test_xnnpack_stays_on_while_inner_tensors_are_shown(shared):
    data = (shared / "data/models/mlperf_kws.tflite").read_bytes()
    file, runtime = Outline(data), "litert-arm" if cpu.architecture() == "AArch64" else "litert-default"
    inputs = {file.names[file.inputs[0]]: np.random.default_rng(0).integers(-128, 128, (1, 49, 10, 1), np.int8)}
    undelegated = run_litert(data, inputs, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    (shown,) = run_real(data, runtime, [inputs], inner=list(undelegated))
    assert set(shown) == set(undelegated)
    assert any(not np.array_equal(shown[name], values) for name, values in undelegated.items())


def endless():
    m = TfliteMaker(T("int32", (1,)))
    return m.file(*m.loop(m.inputs, lambda m, x: m.op("gt", x, m.const(0)), lambda m, x: m.op("max", x, m.const(1))))


def runtimes_under(process):
    return [child for child in process.children(recursive=True) if "prover.replay.child" in child.cmdline()]


def test_a_hang_has_a_time_limit():
    inputs = [{"t0": np.array([n], np.int32)} for n in (0, 1, 1)]
    ended, *hung = run_real(endless(), "litert", inputs, seconds=1)
    assert list(ended.values()) == [0] and all(each.timed_out for each in hung)
    assert not runtimes_under(psutil.Process())


def test_our_own_run_has_that_limit_too(replay, mislead):
    m = TfliteMaker(T("int32", (1,)))
    mislead(m.file(m.op("max", m.inputs[0], m.const(1))))
    ran = replay(saved(endless()), arrays("in.npz", X[:1]), *LITERT, "--timeout", "1")
    assert ran.code == 3 and ran.says("in our own run")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_runtime_ends_with_us(tmp_path, number):
    model, given = saved(endless(), tmp_path / "m.tflite"), arrays(tmp_path / "in.npz", X[:1])
    command = [sys.executable, "-m", "prover", "replay", model, given, *LITERT]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        while process.poll() is None and not list(Path(tmp_path).glob("prove-*/phase")):
            time.sleep(0.05)
        (child,) = runtimes_under(psutil.Process(process.pid))
        process.send_signal(number)
    assert not psutil.wait_procs([child], 10)[1] or child.status() == psutil.STATUS_ZOMBIE


def test_behind_a_real_nan_nothing_is_said(replay, native):
    net = Net()
    roots = net("Sqrt", net.input("float32", [2]))
    model = net.model(net("QuantizeLinear", roots, np.float32(0.5), np.uint8(9)))
    ran = replay(saved(model, "model.onnx"), arrays("in.npz", np.float32([-1, 4])), *native, "--json")
    assert ran.code == 0 and only_input(ran)["tensors"]["within"] >= 1
