"""What the reader refuses, and what it names as not modelled."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
import tflite_micro
from ai_edge_litert import schema_py_generated as schema

from prover.errors import InputError
from prover.graph.run import run_graph
from prover.runtimes.micro import Micro
from prover.runtimes.tflite import control
from prover.runtimes.tflite.kernels import floats
from tests.conftest import ROOT
from tests.support.tflite_cases import CASES, Draw
from tests.support.tflite_files import Op, T, constant, model, pack, write
from tests.support.tflite_runtimes import assert_same_run, read, sample_inputs


def dense(x="int8", weights="int8", bias="int32", **options):
    scale = None if x == "float32" else 0.1
    matrix = constant(np.arange(6).reshape(2, 3), weights, None if weights == "float32" else 0.1)
    inputs = [T(x, (1, 3), scale), matrix, constant([1, 2], bias, scale and scale * 0.1)]
    return Op("FULLY_CONNECTED", inputs, [T(x, (1, 2), scale)], "FullyConnected", options)


def unary(name, dtype="int8", **fields):
    scale = 0.1 if dtype == "int8" else None
    return Op(name, [T(dtype, (1, 4), scale, fields=fields)], [T(dtype, (1, 4), scale)])


def changed(op, place, **fields):
    vars([*op.inputs, *op.outputs][place]).update(fields)
    return op


UNMODELLED = {
    "hybrid kernel with uint8": dense("float32", "uint8", "float32"),
    "int16 weights": dense("int16", "int16", "int64"),
    "negative scale": changed(dense(), 0, scale=-0.1),
    "far outside its type": changed(dense(), 0, zero=1 << 30),
    "is sparse": changed(dense(), 1, fields={"sparsity": schema.SparsityParametersT()}),
    "is a state": unary("RELU", isVariable=True),
    "not a constant list": Op("MEAN", [T("int8", (2, 2), 0.1), T("int32", (1,))], [T("int8", (2,), 0.1)]),
}


@pytest.mark.parametrize("reason", UNMODELLED)
def test_what_has_no_exact_model_is_named_with_a_reason(reason):
    graph = read(write(UNMODELLED[reason]), "litert")
    assert [node.operator.modelled for node in graph.nodes] == [False]
    assert reason in graph.warnings[0]


@pytest.mark.parametrize(
    ("name", "dtype", "harmless"),
    [
        ("EXP", "float32", True),
        ("SOFTMAX", "float32", True),
        ("RANK", "int8", True),
        ("LOG", "int8", False),
        ("CUSTOM:Mine", "float32", False),
        ("WHILE", "float32", False),
        ("STABLEHLO_ADD", "float32", False),
    ],
)
def test_only_known_float_and_shape_operators_are_harmless(name, dtype, harmless):
    nodes = read(write(unary(name, dtype)), "litert").nodes
    assert {(n.source_op, n.operator.modelled, n.operator.computes) for n in nodes} == {(name, harmless, False)}


def test_a_float_layer_is_harmless():
    assert read(write(dense("float32", "float32", "float32"))).nodes[0].operator.harmless


def test_a_float_operator_of_unknown_size_is_not_harmless():
    graph = read(write(changed(unary("CONV_3D", "float32"), 1, fields={"shapeSignature": [1, -1]})), "litert")
    assert not graph.nodes[0].operator.harmless
    assert "size open" in graph.warnings[0]


@pytest.mark.parametrize(("name", "compiler"), [("ethos-u", "Vela"), ("edgetpu-custom-op", "Edge TPU")])
def test_a_compiled_file_is_named_as_that(name, compiler):
    tree = model(Op(f"CUSTOM:{name}", [T("int8", (4,), 0.1), T("uint8", (64,))], [T("int8", (4,), 0.1)]))
    tree.subgraphs[0].inputs = [0]  # the other operand is scratch memory
    (node,) = read(pack(tree)).nodes
    assert compiler in node.operator.reason and "prove the model from before the compiler" in node.operator.reason


def test_the_manual_lists_the_kernels_of_micros_that_are_not_modelled():
    library = next(Path(tflite_micro.__file__).parent.rglob("_runtime.so")).read_bytes()
    kernels = {name.decode() for name in re.findall(rb"Register_([A-Z0-9_]+)Ev", library)}
    kernels = {re.sub("_(REF|FLOAT|INT16|INT32)$", "", name) for name in kernels}  # variants of one kernel
    renamed = {"CIRCULAR_BUFFER", "DETECTION_POSTPROCESS", "ETHOSU", "L2NORM"}
    no_integer_arithmetic = {"BROADCAST_ARGS", "DYNAMIC_UPDATE_SLICE", "CALL_ONCE", "L2_POOL_2D", "VAR_HANDLE"}
    left = kernels - {*Micro.kernels, *floats.KERNELS, *control.ROLES, *renamed, *no_integer_arithmetic}
    assert not left & set(vars(schema.BuiltinOperator))
    custom = {re.sub("^CUSTOM:(SIGNAL|TFLM_)?", "", name.upper()) for name in Micro.kernels}
    (listed,) = re.findall(r"custom kernels, only\s([^.]*) is left\.", (ROOT / "docs" / "runtimes.md").read_text())
    assert {name for name in left if name.replace("_", "") not in custom} == {listed}


@pytest.mark.parametrize("field", ["builtinCode", "deprecatedBuiltinCode"])
def test_the_larger_of_the_two_codes_counts(field):
    tree = model(dense())
    setattr(tree.operatorCodes[0], field, 0)
    data = pack(tree)
    assert_same_run(data, read(data, "litert"), "litert", next(sample_inputs(read(data))))


def test_a_bias_may_name_an_axis_that_it_lacks():
    data = write(changed(dense(), 2, axis=3, scale=[0.01, 0.01]))
    assert_same_run(data, read(data), "micro", next(sample_inputs(read(data))))


def test_data_may_lie_behind_the_flatbuffer():
    tree = model(dense())
    buffer, raw = tree.buffers[1], tree.buffers[1].data.tobytes()
    buffer.data, buffer.offset, buffer.size = None, 4096, len(raw)
    data = pack(tree).ljust(4096, b"\0") + raw
    assert_same_run(data, read(data, "litert"), "litert", next(sample_inputs(read(data))))
    with pytest.raises(InputError, match="tensor 1: it points outside the file"):
        read(data[:-1])


@pytest.mark.parametrize(
    ("part", "field", "value", "complaint"),
    [
        ("model", "version", 4, "version is 4"),
        ("model", "subgraphs", [], "no subgraph"),
        ("graph", "outputs", [], "has no output"),
        ("graph", "outputs", [9], "the subgraph: it names tensor 9"),
        ("graph", "inputs", [], r"operator 0 \(FULLY_CONNECTED\): tensor 0 \('t0'\) is read before"),
        ("operator", "opcodeIndex", 1, "operator 0: it names operator code 1"),
        ("operator", "inputs", [0], "lacks input 1"),
        ("operator", "outputs", [0], "writes tensor 't0'"),
        ("weights", "buffer", 7, "tensor 1: it names buffer 7"),
        ("weights", "shape", [2, 4], "tensor 1: its buffer has 6 bytes, but int8 2x4 needs 8"),
        ("weights", "shape", [2, -3], "tensor 1: its shape 2x-3"),
        ("weights", "shape", [1 << 20, 1 << 20], "tensor 1: its shape"),
        ("weights", "shape", [3, 2], "bias does not suit 3 channels"),
    ],
)
def test_a_contradiction_is_refused_with_its_place(part, field, value, complaint):
    tree = model(dense())
    (graph,) = tree.subgraphs
    parts = {"model": tree, "graph": graph, "operator": graph.operators[0], "weights": graph.tensors[1]}
    setattr(parts[part], field, value)
    with pytest.raises(InputError, match=complaint):
        read(pack(tree))


def test_a_fixed_axis_cannot_be_resized():
    data = write(dense())
    assert read(data, t0=(1, 3)).nodes
    with pytest.raises(InputError, match="is 1x3, which cannot be 2x3"):
        read(data, t0=(2, 3))
    with pytest.raises(InputError, match="names 'x', but the inputs are 't0'"):
        read(data, x=(1, 3))


def refuses(data, runtime):
    """Anything but a one-line `InputError`, or a graph that runs, fails the test."""
    try:
        graph = read(data, runtime)
        if all(np.prod(tensor.shape) < 100_000 for tensor in graph.tensors):
            run_graph(graph, next(sample_inputs(graph)), every_tensor=True)
    except InputError as error:
        assert "\n" not in str(error)
        return True
    return False


def test_a_cut_file_is_refused(shared):
    data = (shared / "data" / "models" / "tflm_hello_world.tflite").read_bytes()
    assert all(refuses(data[:length], "micro") for length in range(8, len(data) - 8, 7))


def damaged_bytes(ops, random):
    data = bytearray(write(*ops))
    for place in random.integers(8, len(data), random.integers(1, 4)):
        data[place] = random.choice([0, 1, 2, 127, 128, 255, random.integers(256)])
    return bytes(data)


def damaged_fields(ops, random):
    """A well-formed flatbuffer that makes no sense."""
    (op,) = copy.deepcopy(ops)
    odd = int(random.choice([0, -1, 1, 2, 3, 5, -7, 100, 1 << 19, (1 << 31) - 1]))
    tensor = random.choice([t for t in (*op.inputs, *op.outputs) if t])
    numeric = [name for name, value in op.options.items() if type(value) is int]
    match random.integers(7):
        case 0 if numeric:
            name = random.choice(numeric)
            op.options[name] = odd if name.startswith(("stride", "dilation", "filter", "axis", "block")) else odd % 100
        case 1 if tensor.data is not None and tensor.dtype == "int32":
            tensor.data.flat[random.integers(tensor.data.size)] = odd
        case 2:
            tensor.scale = random.choice([0, -1, np.nan, np.inf, 1e-44, 1e-9, 1e9, 3e38])
        case 3:
            tensor.dtype = str(random.choice(["int8", "uint8", "int16", "int32", "int64", "float32", "bool", "string"]))
        case 4:
            tensor.shape = tensor.shape[1:] if odd % 2 else (1, *tensor.shape)
        case 5:
            op.inputs, op.outputs = (
                (op.inputs[:-1], op.outputs) if odd % 2 else (op.inputs, [*op.outputs, T("int8", ())])
            )
        case _ if tensor.shape:
            tensor.shape = tuple(odd % 1000 if random.integers(2) else n for n in tensor.shape)
    return write(op)


@pytest.mark.parametrize("damaged", [damaged_bytes, damaged_fields])
@pytest.mark.slow
def test_a_damaged_file_is_read_or_refused(damaged):
    random, outcomes = np.random.default_rng(0), set()
    for name, (generator, types) in CASES.items():
        for seed in range(10):
            runtime = "micro" if (seed % 2 and types["micro"]) or not types["litert"] else "litert"
            ops = generator(Draw(name, str(random.choice(types[runtime])), runtime, seed))
            outcomes.add(refuses(damaged(ops, random), runtime))
    assert outcomes == {False, True}


@pytest.mark.parametrize(("first", "last"), [("SQRT", "float_function"), ("RELU", "clamp")])
def test_a_clamp_bounds_nothing_that_may_be_a_nan(first, last):
    x, y, moved, z = (T("float32", (1, 4)) for _ in range(4))
    graph = read(write(Op(first, [x], [y]), Op("RESHAPE", [y, constant([1, 4])], [moved]), Op("RELU6", [moved], [z])))
    assert graph.nodes[-1].operator.name == last
    assert all(node.operator.modelled for node in graph.nodes)


def test_a_warning_gives_a_node_the_reports_number():
    graph = read(write(unary("RELU", "int8"), UNMODELLED["int16 weights"]), "litert")
    numbered = [(found, text) for text in graph.warnings if (found := re.match(r"node (\d+)", text))]
    assert numbered and all(text.startswith(graph.node_place(int(found[1]))) for found, text in numbered)


@pytest.mark.parametrize("table", ["FullyConnected", None], ids=["stored", "missing"])
@pytest.mark.parametrize("field", ["KeepNumDim", "KeepDims"], ids=["misspelt", "another table's"])
def test_an_option_that_the_table_lacks_is_never_read_as_0(monkeypatch, table, field):
    kernel = Micro.kernels["FULLY_CONNECTED"]
    op = dense()
    op.table = table
    assert read(write(op)).nodes[-1].operator.modelled
    monkeypatch.setitem(Micro.kernels, "FULLY_CONNECTED", lambda call: call.option(field) or kernel(call))
    with pytest.raises(KeyError, match=field):
        read(write(op))
