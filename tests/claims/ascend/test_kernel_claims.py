import json
import subprocess
import sys

import numpy as np
import pytest

import prover
from prover import solver
from prover.bundles.checking import check
from prover.claims.ascend import fractal_layout
from prover.claims.ascend.dtypes import FLOATS, loss
from prover.clock import Deadline
from prover_encodings.exact import EXACT, integers
from prover_encodings.stage import constant
from tests.support import tflite_files
from tests.support.kernels import binary, entry, mover, slot, write_table
from tests.support.onnx_models import Net, read
from tests.support.tflite_files import Op, T

MUL16 = "data/tosa/arm050_mul_6x4x6x5_i16_perm0_shift0/graph.json"
TYPES = ["int64", "double", "float32", "int32", "float16", "bfloat16", "int16", "int8", "uint8", "bool", "complex64"]


def product(a, b):
    net = prover.Builder()
    return net.build(net.multiply(net.input([2], *a, name="a"), net.input([2], *b, name="b")))


def chosen(report):
    return {result.claim.source: result.claim.option for result in report.claims}


def failure(report):
    assert report.verdict == "refuted"
    return next(result for result in reversed(report.claims) if result.counterexample)


def test_the_published_int16_multiply_takes_the_int32_kernel(shared):
    report = prover.prove(shared / MUL16, kernels=shared / "data/ascend")
    assert (report.verdict, chosen(report)) == ("proved", {"Mul": "Mul_int32_int32 (int32 * int32 -> int32)"})
    assert not report.stopped


def test_without_that_kernel_float32_really_rounds(shared, tmp_path):
    report = prover.prove(shared / MUL16, kernels=write_table(tmp_path, "Mul", ["int8", "int16", "float32"]))
    a, b = failure(report).counterexample.inputs.values()
    assert (a.astype(np.float32) * b.astype(np.float32) != a.astype(np.int64) * b).any()


@pytest.mark.parametrize(
    ("a", "b", "kernel"),
    [
        ((0, 1), (0, 1), "bool"),
        ((0, 15), (0, 17), "uint8"),
        ((-8, 7), (0, 16), "int8"),
        ((-128, 127), (-128, 127), "int16"),
        ((0, 255), (0, 255), "int32"),
        ((0, 0), (0, 1 << 31), "int64"),
        ((-(1 << 31), 0), (-(1 << 31), 0), "int64"),
    ],
)
def test_the_narrowest_kernel_is_named(tmp_path, a, b, kernel):
    report = prover.prove(product(a, b), kernels=write_table(tmp_path, "Mul", TYPES))
    assert (report.verdict, chosen(report)["Mul"].split()[0]) == ("proved", f"k_{kernel}")


@pytest.mark.parametrize(
    ("dtype", "a", "b", "verdict"),
    [
        ("float32", (-4096, 4096), (-4096, 4096), "proved"),
        ("float32", (0, 4097), (0, 4097), "refuted"),
        ("float32", (0, 255), (1 << 30, 1 << 30), "proved"),  # far past 2^24, but with few bits
        ("float16", (0, 2047), (32, 32), "proved"),
        ("float16", (0, 2048), (32, 32), "refuted"),  # 2^16 has one bit, and overflows
        ("bfloat16", (0, 256), (1, 1), "proved"),
        ("bfloat16", (0, 257), (1, 1), "refuted"),
        ("double", (0, 1 << 26), (0, 1 << 27), "proved"),
        ("double", (0, 1 << 27), (0, 1 << 27), "refuted"),
    ],
)
def test_a_float_kernel_fails_only_if_it_rounds_or_overflows(tmp_path, dtype, a, b, verdict):
    assert prover.prove(product(a, b), kernels=write_table(tmp_path, "Mul", [dtype])).verdict == verdict


@pytest.mark.parametrize("name", ["float16", "float32", "double"])
def test_the_loss_is_zero_exactly_where_numpy_converts_without_error(name):
    random = np.random.default_rng(0)
    values = [(1 << n) + step for n in range(130) for step in (-1, 0, 1)] + [65504, 65520, 65536]
    values += [-int(random.integers(1 << bits)) << int(random.integers(70)) for bits in range(1, 60) for _ in range(9)]
    with np.errstate(over="ignore"):
        exact = [float(np.dtype(name).type(float(v))) == v for v in values]
    assert (loss(constant(values), FLOATS[name]).data == 0).tolist() == exact


def test_a_narrow_kernel_may_hold_what_the_widest_rounds(tmp_path):
    kernels = write_table(tmp_path, "Mul", ["int32", "float32"])
    assert prover.prove(product((0, 30000), (0, 30000)), kernels=kernels).verdict == "proved"


def test_mixed_types_hold_each_operand_in_its_own(tmp_path):
    kernels = write_table(tmp_path, "Mul", [entry("k", [slot("bfloat16"), slot("float32")], [slot("float32")])])
    assert prover.prove(product((0, 256), (0, 999)), kernels=kernels).verdict == "proved"
    assert failure(prover.prove(product((0, 999), (0, 256)), kernels=kernels)).site == "kernel.a.bfloat16_loss"


def test_matching_by_width_lends_an_integer_kernel_to_the_other_sign(tmp_path):
    graph = product((0, 15), (0, 17))
    for mode, verdict in (None, "refuted"), ("DtypeByte", "proved"):
        kernels = write_table(tmp_path, "Mul", [binary("int8", dtype_match_mode=mode)])
        assert prover.prove(graph, kernels=kernels).verdict == verdict


@pytest.mark.parametrize(("zero", "kernel"), [(0, "k_int16"), (-128, "k_int32")])
def test_quantised_multiplies_are_of_centred_values(tmp_path, zero, kernel):
    a, b, y = (T("int8", (3,), 0.1, zero) for _ in range(3))
    (tmp_path / "mul.tflite").write_bytes(tflite_files.write(Op("MUL", [a, b], [y], "Mul")))
    net, scaling = Net(), (np.float32(0.1), np.int8(zero))
    net("com.microsoft.QLinearMul", net.input("int8", [3]), *scaling, net.input("int8", [3]), *scaling, *scaling)
    for model in tmp_path / "mul.tflite", read(net.model()):
        report = prover.prove(model, kernels=write_table(tmp_path, "Mul", TYPES))
        assert (report.verdict, chosen(report)["Mul"].split()[0]) == ("proved", kernel)


def test_a_product_that_tosa_lets_wrap_needs_int64(shared, tmp_path):
    model = next((shared / "data/tosa/wrap_mul_int32").glob("graph.*"))
    a, b = failure(prover.prove(model, kernels=write_table(tmp_path, "Mul", ["int32"]))).counterexample.inputs.values()
    assert (a * b != a.astype(np.int64) * b).any()
    assert prover.prove(model, kernels=write_table(tmp_path, "Mul", ["int32", "int64"])).verdict == "proved"


def test_uncovered_nodes_are_listed_and_do_not_spoil_a_proof(tmp_path):
    net = prover.Builder()
    x = net.input([2], 0, 100)
    graph = net.build(net.subtract(net.add(net.relu(x), x), x))
    report = prover.prove(graph, kernels=write_table(tmp_path, "Add", ["bool", "int8", "int32"]))
    assert (report.verdict, chosen(report)) == ("proved", {"Add": "k_int32 (int32 + int32 -> int32)"})
    assert report.notes == ["not covered by a kernel table: relu (node 0); subtract (node 2)"]


@pytest.mark.parametrize("profiles", [[], ["acc64"]])
@pytest.mark.parametrize(("op_type", "entries"), [("Cos", ["int8"]), ("Mul", []), ("Mul", [binary("int8", shape=[])])])
def test_a_run_that_covers_nothing_is_unknown(tmp_path, op_type, entries, profiles):
    kernels = write_table(tmp_path, op_type, entries)
    assert prover.prove(product((0, 1), (0, 1)), kernels=kernels, profiles=profiles).verdict == "unknown"


def test_kernels_of_an_unknown_type_are_passed_over_with_a_note(tmp_path):
    report = prover.prove(product((0, 1), (0, 1)), kernels=write_table(tmp_path, "Mul", ["uint1", "int8"]))
    assert (report.verdict, report.notes) == ("proved", ["kernels of an unknown type are passed over: 'uint1'"])


def test_each_chip_is_judged_by_its_own_table(tmp_path):
    write_table(tmp_path / "old", "Mul", ["int8"])
    write_table(tmp_path / "new", "Mul", ["int32"])
    report = prover.prove(product((0, 100), (0, 100)), kernels=tmp_path)
    assert {r.claim.source for r in report.claims if r.verdict != "proved"} == {"old Mul"}


def matmul():
    net = Net()
    net("MatMulInteger", net.input("uint8", [2, 17, 40]), np.full((40, 9), -100, np.int8))
    return read(net.model())


def test_each_tensor_of_a_sum_gets_a_kernel_and_a_padded_shape(tmp_path):
    entries = [mover(dtype) for dtype in ("hifloat8", "int8", "float16", "float32")]
    entries += [mover("uint8", "ND", "FRACTAL_NZ"), mover("int32", "FRACTAL_NZ_C0_16")]
    report = prover.prove(matmul(), kernels=write_table(tmp_path, "TransData", entries))
    assert report.verdict == "proved"
    assert chosen(report) == {
        "TransData x": "k_hifloat8 (uint8, ND 2x17x40 -> FRACTAL_NZ 2x2x2x16x32)",
        "TransData w": "k_int8 (int8, ND 40x9 -> FRACTAL_NZ 1x3x16x32)",
        "TransData y": "k_float32 (int32, ND 2x17x9 -> FRACTAL_NZ 2x2x2x16x8)",
    }
    assert any("one-to-one" in note for note in report.notes)


def test_a_result_wider_than_every_layout_kernel_is_refuted(tmp_path):
    result = failure(prover.prove(matmul(), kernels=write_table(tmp_path, "TransData", [mover("float16")])))
    assert result.claim.source == "TransData y"
    assert -100 * result.counterexample.inputs["x"].sum(-1, np.int64).max() < -(1 << 15)


def test_without_dtype_byte_the_type_must_be_the_kernels_own(tmp_path):
    kernels = write_table(tmp_path, "TransData", [mover(t, dtype_match_mode=None) for t in ("int8", "float32")])
    report = prover.prove(matmul(), kernels=kernels)
    assert report.verdict == "proved"
    assert chosen(report)["TransData x"].startswith("k_float32 (float32,")


def test_int4_weights_match_float4_unconfirmed(tmp_path):
    weights = tflite_files.constant([[7, -8]], "int4", 0.1)
    dense = Op("FULLY_CONNECTED", [T("int8", (1, 2), 0.1), weights], [T("int8", (1, 1), 0.1)], "FullyConnected")
    (tmp_path / "m").write_bytes(tflite_files.write(dense))
    kernels = write_table(tmp_path, "TransData", [mover("float4_e2m1"), mover("int8")])
    report = prover.prove(tmp_path / "m", kernels=kernels)
    assert chosen(report)["TransData w"] == "k_float4_e2m1 (int4, ND 1x2 -> FRACTAL_NZ 1x1x16x64)"
    assert [r.claim.source for r in report.claims if r.claim.unconfirmed] == ["TransData w"]


def test_free_sizes_stay_free_in_the_padded_shape(tmp_path):
    net = prover.Builder()
    graph = net.build(net.conv(net.input(3, 0, 255), np.ones((2, 3, 3, 3), int)))
    report = prover.prove(graph, kernels=write_table(tmp_path, "TransData", [mover("int8"), mover("int16")]))
    assert chosen(report)["TransData y"] == "k_int16 (uint16, ND 2x?x? -> FRACTAL_NZ 2x?x?x16x16)"


@pytest.mark.parametrize("columns", [4, 8, 16, 32, 64])
@pytest.mark.parametrize("shape", [(70,), (16, 64), (17, 65)])
def test_the_index_map_is_a_pad_reshape_and_transpose(shape, columns):
    matrix = np.atleast_2d(1 + np.arange(np.prod(shape)).reshape(shape))
    padded = np.pad(matrix, [(0, -len(matrix) % 16), (0, -shape[-1] % columns)])
    blocks = padded.reshape(len(padded) // 16, 16, -1, columns).transpose(2, 0, 1, 3)
    assert blocks.shape == fractal_layout.padded_shape(shape, columns)
    assert (blocks[fractal_layout.place(EXACT, *map(integers, np.indices(matrix.shape)), columns)] == matrix).all()


def test_z3_proves_the_index_map_and_rejects_broken_ones(monkeypatch):
    def status(columns):
        return solver.prove_valid([fractal_layout.one_to_one(columns)], Deadline())[0].status

    assert set(map(status, [4, 8, 16, 32, 64])) == {"holds"}
    place = fractal_layout.place
    for order in (0, 1, 2, 2), (1, 0, 2, 3):
        monkeypatch.setattr(fractal_layout, "place", lambda *args, order=order: [place(*args)[i] for i in order])
        assert status(8) == "violated"


@pytest.mark.slow  # a check proves every lemma
@pytest.mark.parametrize(("types", "verdict"), [(["int8", "int32"], "proved"), (["int16", "float32"], "refuted")])
def test_a_bundle_is_checked_without_the_tables(shared, tmp_path, types, verdict):
    kernels = write_table(tmp_path / "tables", "Mul", types)
    command = [sys.executable, "-m", "prover", shared / MUL16, "--kernels", kernels, "--proof", "bundle", "--json"]
    assert json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)["verdict"] == verdict
    (kernels / "mul_binary.json").unlink()
    report = check(tmp_path / "bundle")
    assert (report.verdict, report.findings) == (verdict, [])
