"""The function that runs a model on a real runtime."""

import numpy as np
import psutil
import pytest

from prover.replay.drivers import NotInstalled, cpu, driver
from prover.replay.real import Failed, run_real
from tests.support.tflite_files import Op, T, constant, model, pack, write

X = np.array([1, -2, 3], np.int32)


def two_sums():
    x, middle, y = (T("int32", (3,)) for _ in range(3))
    return model(Op("ADD", [x, x], [middle], "Add"), Op("ADD", [middle, x], [y], "Add"))


@pytest.mark.parametrize("runtime", ["micro", "litert"])
def test_outputs_and_inner_tensors_come_by_name_or_else_by_number(runtime):
    tree = two_sums()
    tree.subgraphs[0].tensors[1].name = ""
    results = run_real(pack(tree), runtime, [{"t0": X}, {"t0": -X}], inner=["#1"])
    assert [{name: values.tolist() for name, values in each.items()} for each in results] == [
        {"#1": [2, -4, 6], "t2": [3, -6, 9]},
        {"#1": [-2, 4, -6], "t2": [-3, 6, -9]},
    ]


def test_an_output_is_fed_back_from_step_to_step():
    inputs = [{"t0": np.stack([X] * 3)}]
    (result,) = run_real(pack(two_sums()), "litert", inputs, are_streams=True, feedback={"t0": "t2"})
    assert result["t2"][:, 0].tolist() == [3, 9, 27]


def test_a_failure_has_the_runtimes_words_and_spoils_no_other_input():
    data = write(Op("GATHER", [constant([5, 6, 7]), T("int32", (1,))], [T("int32", (1,))], "Gather"))
    failed, after = run_real(data, "litert", [{"t1": np.array([index], np.int32)} for index in (9, 2)])
    assert failed.phase == "running" and "out of bounds" in failed.cause
    assert after["t2"].tolist() == [7]
    assert not [child for child in psutil.Process().children() if "prover.replay.child" in child.cmdline()]


def test_a_refusal_to_load_holds_for_every_input():
    data = write(Op("CUSTOM:Nowhere", [T("int32", (3,))], [T("int32", (3,))]))
    results = run_real(data, "micro", [{"t0": X}] * 2)
    assert all(isinstance(each, Failed) and each.phase == "loading" and "CUSTOM" in each.cause for each in results)


@pytest.mark.parametrize(
    ("features", "native"),
    [("avx2 avx_vnni", "onnxruntime"), ("avx2", "x86-avx2"), ("asimd asimddp", "onnxruntime"), ("asimd", "arm-neon")],
)
def test_the_cpu_says_which_onnxruntime_is_here(monkeypatch, features, native):
    monkeypatch.setattr(cpu, "features", lambda: set(features.split()))
    monkeypatch.setenv("PATH", "")
    assert driver(native).launcher(native) == []
    for other in {"onnxruntime", "x86-avx2", "arm-neon"} - {native}:
        with pytest.raises(NotInstalled, match="CPU"):
            driver(other).launcher(other)
