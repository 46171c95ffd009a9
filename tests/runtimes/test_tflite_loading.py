"""What we say of loading is what the real runtimes do."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from prover.runtimes.litert.catalogue import VERSIONS
from tests.conftest import SHARED
from tests.support.tflite_catalogue import SAMPLES, TYPES, Typed, assert_true, refusal, said
from tests.support.tflite_files import Op, T, constant, model, pack, write
from tests.support.tflite_recurrent import state
from tests.support.tflite_runtimes import read
from tests.support.tflite_streams import joined

RUNTIMES = "micro", "litert"
INT8, FLOAT, HALVES = Typed("int8"), Typed("float32"), Typed("float16")


def sample(name, t=INT8):
    return SAMPLES[name](name, t)


@pytest.mark.parametrize("runtime", [*RUNTIMES, "litert-default"])
@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["one type", "all types"])
@pytest.mark.long
def test_each_operator_on_each_type(child, runtime, every):
    wrong = []
    for number, name in enumerate(SAMPLES):
        for dtype in TYPES if every else [TYPES[number % len(TYPES)]]:
            data = write(sample(name, Typed(dtype)))
            ours, real = said(data, runtime), refusal(child, runtime, data)
            if ours not in (("unsupported", "stops") if real else ("runs", "unknown", "miscomputes")):
                wrong.append(f"{name} on {dtype}: {ours}; {real!s:.40}")
    assert not wrong, "\n".join(wrong)


def filled(table, **fields):
    vars(table).update(fields)
    return table


def listing(name, version):
    """A model that lists an operator, and does not use it."""
    tree, code = model(sample("RELU")), getattr(schema.BuiltinOperator, name)
    fields = {"builtinCode": code, "deprecatedBuiltinCode": min(code, 127), "version": version}
    tree.operatorCodes.append(filled(schema.OperatorCodeT(), **fields))
    return pack(tree)


def test_litert_has_just_the_listed_versions():
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def opens(data):
        try:
            return bool(Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF))
        except ValueError:
            return False

    for name in {name for name in vars(schema.BuiltinOperator) if name.isupper()} - {"CUSTOM"}:
        known = VERSIONS.get(name, range(2, 2))
        for version in {known.start - 1, known.start, known.stop - 1, known.stop}:
            assert opens(listing(name, version)) == (version in known), (name, version)


def with_unused(size=None, **fields):
    tree = model(sample("RELU"))
    if size:
        tree.buffers.append(filled(schema.BufferT(), data=np.zeros(size, np.uint8)))
    plain = {"name": "unused", "shape": [2], "type": schema.TensorType.INT8, "buffer": len(tree.buffers) - 1}
    tree.subgraphs[0].tensors.append(filled(schema.TensorT(), **plain | fields))
    return pack(tree)


def with_result(name, t, shape):
    op = sample(name, t)
    op.outputs[0].shape = shape
    return write(op)


def with_operand(name, t, place, x):
    op = sample(name, t)
    op.inputs[place] = x
    return write(op)


def with_fields(**fields):
    tree = model(sample("RELU"))
    filled(tree.subgraphs[0].operators[0], **fields)
    return pack(tree)


def with_dead(op):
    return joined(model(sample("RELU")), model(op))


def with_plan(*offsets, count=3):
    x, between = INT8(16), INT8(16)
    tree = model(Op("RELU", [x], [between]), Op("ADD", [x, between], [INT8(16)], "Add"))
    tree.buffers.append(filled(schema.BufferT(), data=np.array([1, 0, count, *offsets], np.int32).view(np.uint8)))
    tree.metadata = [filled(schema.MetadataT(), name="OfflineMemoryAllocation", buffer=len(tree.buffers) - 1)]
    return pack(tree)


def sparse_weights():
    dense = filled(schema.DimensionMetadataT(), denseSize=2)
    rows = filled(
        schema.DimensionMetadataT(),
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=filled(schema.Int32VectorT(), values=[0, 1, 2]),
        arrayIndicesType=schema.SparseIndexVector.Int32Vector,
        arrayIndices=filled(schema.Int32VectorT(), values=[1, 3]),
    )
    sparsity = filled(schema.SparsityParametersT(), traversalOrder=[0, 1], dimMetadata=[dense, rows])
    return T("float32", (2, 4), data=np.ones(2, np.float32), fields={"sparsity": sparsity})


def behind(name, weights):
    """A dense layer whose weights that operator gives."""
    layer = sample("FULLY_CONNECTED", FLOAT)
    layer.inputs[1] = FLOAT(2, 4)
    return write(Op(name, [weights], [layer.inputs[1]]), layer)


def float_svdf(memory):
    operands = [FLOAT(1, 2), FLOAT.ones(3, 2), FLOAT.ones(3, 4), FLOAT.ones(3), memory]
    return write(Op("SVDF", operands, [FLOAT(1, 3)], "SVDF", {"rank": 1}))


def without_bias(name, t):
    op = sample(name, t)
    del op.inputs[2]
    return write(op)


def branching(scale):
    options = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}
    main = Op("IF", [T("bool", (1,)), INT8(2)], [INT8(2)], "If", options)
    return joined(model(main), *(model(Op("RELU", [INT8(2)], [INT8(2, scale=s)])) for s in (0.1, scale)))


BAD_AXIS = filled(schema.QuantizationParametersT(), scale=[1.0], zeroPoint=[0], quantizedDimension=3)
FLEX = Op("CUSTOM:FlexAbs", [FLOAT(1)], [FLOAT(1)])
BY_CHANNEL = constant(np.ones((2, 4)), "int8", [1, 2])

FILES = {
    "an unused code of no version": (listing("ABS", 99), "runs", "unsupported"),
    "an unused code with no kernel": (listing("STABLEHLO_ABS", 1), "runs", "unsupported"),
    "an unused code that only LiteRT has": (listing("TILE", 1), "runs", "runs"),
    "an unused string": (with_unused(type=schema.TensorType.STRING), "unsupported", "runs"),
    "an unused tensor of no type": (with_unused(type=40), "unsupported", "unsupported"),
    "an unused short buffer": (with_unused(1), "runs", "stops"),
    "an unused long buffer": (with_unused(3), "runs", "runs"),
    "an unused length of -1": (with_unused(shape=[-1]), "runs", "stops"),
    "an unused tensor's scales on no axis": (with_unused(quantization=BAD_AXIS), "runs", "stops"),
    "RESHAPE to a stored -1": (with_result("RESHAPE", INT8, (-1, 2)), "runs", "stops"),
    "a layer to a stored -1": (with_result("FULLY_CONNECTED", INT8, (-1, 2)), "miscomputes", "stops"),
    "RESHAPE to a stale shape": (with_result("RESHAPE", INT8, (3, 2)), "stops", "runs"),
    "RESHAPE by a stale operand": (with_operand("RESHAPE", INT8, 1, constant([3, 2])), "runs", "stops"),
    "a stale float layer": (with_result("FULLY_CONNECTED", FLOAT, (1, 1)), "miscomputes", "runs"),
    "a stale float pool": (with_result("AVERAGE_POOL_2D", FLOAT, (1, 1, 1, 4)), "miscomputes", "runs"),
    "a stale product": (with_result("BATCH_MATMUL", INT8, (1, 2)), "stops", "runs"),
    "a stale GATHER": (with_result("GATHER", INT8, (1,)), "runs", "runs"),
    "custom options on a builtin": (with_fields(customOptions=[]), "stops", "runs"),
    "an intermediate with a size": (with_fields(intermediates=[0]), "stops", "runs"),
    "a Flex operator": (write(FLEX), "unsupported", "unsupported"),
    "a Flex operator that never runs": (with_dead(FLEX), "unsupported", "runs"),
    "a custom one that never runs": (with_dead(Op("CUSTOM:Own", [FLOAT(1)], [FLOAT(1)])), "unknown", "runs"),
    "a type that never runs": (with_dead(sample("CEIL")), "unknown", "runs"),
    "a sound operator that never runs": (with_dead(sample("ADD")), "runs", "runs"),
    "a float convolution with no bias": (without_bias("CONV_2D", FLOAT), "runs", "stops"),
    "a depthwise bias of -1": (with_operand("DEPTHWISE_CONV_2D", INT8, 2, None), "stops", "stops"),
    "float16 weights": (with_operand("FULLY_CONNECTED", FLOAT, 1, HALVES.ones(2, 4)), "unsupported", "unsupported"),
    "float16 weights made float32": (behind("DEQUANTIZE", HALVES.ones(2, 4)), "unsupported", "runs"),
    "weights made float32 by channel": (behind("DEQUANTIZE", BY_CHANNEL), "miscomputes", "runs"),
    "float32 plus float16": (with_operand("ADD", FLOAT, 1, HALVES.ones(1)), "miscomputes", "miscomputes"),
    "sparse weights": (with_operand("FULLY_CONNECTED", FLOAT, 1, sparse_weights()), "miscomputes", "runs"),
    "sparse weights made dense": (behind("DENSIFY", sparse_weights()), "unsupported", "runs"),
    "variable paddings": (with_operand("PAD", FLOAT, 1, T("int32", (2, 2))), "unsupported", "unknown"),
    "a variable size": (with_operand("FILL", FLOAT, 0, T("int32", (1,))), "unsupported", "unknown"),
    "a float SVDF": (float_svdf(state("float32", (1, 12), None)), "runs", "runs"),
    "a float SVDF with too little state": (float_svdf(state("float32", (1, 9), None)), "unknown", "unknown"),
    "a float SVDF with no state": (float_svdf(FLOAT(1, 12)), "stops", "stops"),
    "a memory plan": (with_plan(0, 16, 32), "runs", "runs"),
    "a memory plan that overlaps": (with_plan(0, 0, 32), "unknown", "runs"),
    "a memory plan for another model": (with_plan(0, 16, count=2), "stops", "runs"),
    "branches of one scale": (branching(0.1), "runs", "runs"),
    "branches of two scales": (branching(0.2), "unknown", "unknown"),
}


@pytest.mark.parametrize("name", FILES)
def test_an_odd_file(child, name):
    data, *wanted = FILES[name]
    assert [assert_true(child, data, runtime) for runtime in RUNTIMES] == wanted


def test_a_stale_shape_is_no_error_in_the_file():
    relu, pool = sample("RELU"), sample("MAX_POOL_2D")
    relu.outputs[0].shape, pool.inputs = (16,), relu.outputs
    assert [said(write(relu, pool), runtime) for runtime in RUNTIMES] == ["unknown", "runs"]


def test_what_follows_a_stale_float_layer_has_its_true_shape():
    x, pooled = FLOAT(1, 1, 70000, 1), FLOAT(1, 1, 1, 1)
    pool = Op("AVERAGE_POOL_2D", [x], [pooled], "Pool2D", sample("AVERAGE_POOL_2D").options)
    graph = read(write(pool, Op("QUANTIZE", [pooled], [INT8(1, 1, 1, 1)])), "litert")
    assert graph.tensors[graph.outputs[0]].shape == x.shape


PUBLISHED = sorted(path for folder in ("models", "published") for path in (SHARED / "data" / folder).glob("*.tflite"))


@pytest.mark.slow
@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_a_published_model(child, path):
    """One that the runtime runs has no fault, but for the one whose MULs are known to go wrong."""
    data = path.read_bytes()
    for runtime in RUNTIMES:
        graph = read(data, runtime)
        if all(graph.tensors[index].data is None for index in graph.inputs):  # an input for a shape cannot be ones
            is_wrong = assert_true(child, data, runtime) == "miscomputes" and not refusal(child, runtime, data)
            assert is_wrong == ((path.stem, runtime) == ("coral_traffic_model", "litert"))
