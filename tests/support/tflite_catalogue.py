"""The plainest model of each builtin operator, on any type, and whether a real runtime runs a file at all."""

from contextlib import suppress

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.schema_py_generated import TensorType

from prover.runtimes.faults import STOPS
from prover_encodings.operators.faults import FAILURES
from tests.support.tflite_files import Op, T, constant
from tests.support.tflite_runtimes import read

TYPES = """bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64
    complex128""".split()  # noqa: SIM905

SAMPLES = {}

IMAGE = (1, 2, 2, 4)
STRIDES = {"strideH": 1, "strideW": 1}


def sample(names):
    def register(generator):
        SAMPLES.update(dict.fromkeys(names.split(), generator))
        return generator

    return register


class Typed:
    """Makes tensors of one type."""

    def __init__(self, dtype, scaled=True):
        self.dtype, self.scaled = dtype, scaled and dtype in ("int8", "uint8", "int16")

    def __call__(self, *shape, scale=0.1, zero=0):
        return T(self.dtype, shape, scale if self.scaled else None, zero)

    def ones(self, *shape):
        x = self(*shape)
        x.data = np.full(shape, 0x3F80, "uint16") if self.dtype == "bfloat16" else np.ones(shape, self.dtype)
        return x

    def zeros(self, *shape):
        x = self.ones(*shape)
        x.data[...] = 0
        return x

    def layer(self, shape, channels):
        if not self.scaled:
            return [self.ones(*shape), self.ones(channels)]
        bias = constant([0] * channels, "int64" if self.dtype == "int16" else "int32", 0.01)
        return [Typed(self.dtype.replace("16", "8")).ones(*shape), bias]


def table(name):
    return name.title().replace("_", "")


@sample("""ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGICAL_NOT NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND
    RSQRT SIGN SIN SQRT SQUARE ZEROS_LIKE""")
def unary(name, t):
    return Op(name, [t(*IMAGE)], [t(*IMAGE)], "Gelu" * (name == "GELU"))


@sample("FAKE_QUANT LEAKY_RELU LOCAL_RESPONSE_NORMALIZATION")
def with_options(name, t):
    options = {"min": -1, "max": 1, "numBits": 8} if name == "FAKE_QUANT" else {"alpha": 0.5}
    return Op(name, [t(*IMAGE)], [t(*IMAGE)], table(name), options)


@sample("L2_NORMALIZATION LOG_SOFTMAX LOGISTIC SOFTMAX TANH")
def with_fixed_scale(name, t):
    units = {"L2_NORMALIZATION": (2**-7, 0), "TANH": (2**-7, 0), "LOG_SOFTMAX": (2**-4, 127)}
    scale, zero = (2**-15, 0) if t.dtype == "int16" else units.get(name, (2**-8, -128))
    options = {"SOFTMAX": ("Softmax", {"beta": 1}), "L2_NORMALIZATION": ("L2Norm",)}.get(name, ())
    return Op(name, [t(*IMAGE)], [t(*IMAGE, scale=scale, zero=zero + 128 * (t.dtype == "uint8"))], *options)


@sample("""ADD ADD_N ATAN2 BITWISE_XOR DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL POW PRELU
    RIGHT_SHIFT SQUARED_DIFFERENCE SUB""")
def binary(name, t):
    other = Typed("int8") if (name, t.dtype) == ("PRELU", "int16") else t
    return Op(name, [t(*IMAGE), other.ones(*IMAGE)], [t(*IMAGE)], table(name) * (name in ("ADD", "DIV", "MUL", "SUB")))


@sample("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL")
def comparison(name, t):
    return Op(name, [t(4), t(4)], [T("bool", (4,))])


@sample("MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM")
def reduction(name, t):
    return Op(name, [t(2, 3), constant([1])], [t(2)], "Reducer")


@sample("ARG_MAX ARG_MIN")
def place(name, t):
    return Op(name, [t(2, 3), constant([1])], [T("int32", (2,))], table(name), {"outputType": TensorType.INT32})


@sample("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D")
def pool(name, t):
    return Op(name, [t(*IMAGE)], [t(*IMAGE)], "Pool2D", STRIDES | {"filterHeight": 2, "filterWidth": 2})


@sample("SELECT SELECT_V2")
def select(name, t):
    return Op(name, [T("bool", (4,)), t(4), t(4)], [t(4)])


@sample("COMPLEX_ABS IMAG REAL")
def part(name, t):
    return Op(name, [t(4)], [T("float64" if t.dtype == "complex128" else "float32", (4,))])


@sample("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(name, t):
    return Op(name, [t(*IMAGE), constant([4, 4])], [t(1, 4, 4, 4)], table(name))


@sample("SEGMENT_SUM UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM")
def segments(name, t):
    return Op(name, [t(3, 2), constant([0, 0, 1]), *[constant([2])] * ("UNSORTED" in name)], [t(2, 2)])


def _ints(*shape):
    return T("int32", shape)


_PADS, _NO_PADS = constant([[0, 0], [1, 1]]), constant([[0, 0], [0, 0]])
_VOLUME = STRIDES | {"strideD": 1}

_OTHERS = {
    "BATCH_MATMUL": lambda t: ([t(2, 3), t(3, 2)], [t(2, 2)], "BatchMatMul"),
    "BATCH_TO_SPACE_ND": lambda t: ([t(4, 1, 1, 4), constant([2, 2]), _NO_PADS], [t(*IMAGE)]),
    "BROADCAST_ARGS": lambda t: ([t.ones(2), t.ones(2)], [t(2)]),
    "BROADCAST_TO": lambda t: ([t(1, 3), constant([2, 3])], [t(2, 3)]),
    "CAST": lambda t: ([t(4)], [T("float32", (4,))]),
    "CONCATENATION": lambda t: ([t(2), t(2)], [t(4)], "Concatenation"),
    "CONV_2D": lambda t: ([t(*IMAGE), *t.layer((4, 1, 1, 4), 4)], [t(*IMAGE)], "Conv2D", STRIDES),
    "CONV_3D": lambda t: ([t(1, *IMAGE), *t.layer((1, 1, 1, 4, 4), 4)], [t(1, *IMAGE)], "Conv3D", _VOLUME),
    "CUMSUM": lambda t: ([t(4), constant(0)], [t(4)], "Cumsum"),
    "DEPTH_TO_SPACE": lambda t: ([t(*IMAGE)], [t(1, 4, 4, 1)], "DepthToSpace", {"blockSize": 2}),
    "DEPTHWISE_CONV_2D": lambda t: (
        [t(*IMAGE), *t.layer((1, 1, 1, 4), 4)],
        [t(*IMAGE)],
        "DepthwiseConv2D",
        STRIDES | {"depthMultiplier": 1},
    ),
    "DEQUANTIZE": lambda t: ([t(4)], [T("float32", (4,))]),
    "DYNAMIC_UPDATE_SLICE": lambda t: ([t(4), t(2), constant([1])], [t(4)]),
    "EMBEDDING_LOOKUP": lambda t: ([constant([1]), t.ones(2, 3)], [t(1, 3)]),
    "EXPAND_DIMS": lambda t: ([t(4), constant(0)], [t(1, 4)]),
    "FILL": lambda t: ([constant([4]), t()], [t(4)]),
    "FULLY_CONNECTED": lambda t: ([t(1, 4), *t.layer((2, 4), 2)], [t(1, 2)], "FullyConnected"),
    "GATHER": lambda t: ([t(4), constant([1, 2])], [t(2)], "Gather"),
    "GATHER_ND": lambda t: ([t(4), constant([[1], [2]])], [t(2)]),
    "MATRIX_DIAG": lambda t: ([t(2)], [t(2, 2)]),
    "MATRIX_SET_DIAG": lambda t: ([t(2, 2), t(2)], [t(2, 2)]),
    "MIRROR_PAD": lambda t: ([t(2, 2), _PADS], [t(2, 4)], "MirrorPad"),
    "ONE_HOT": lambda t: ([constant([1]), constant(3), t(), t()], [t(1, 3)], "OneHot", {"axis": -1}),
    "PACK": lambda t: ([t(3), t(3)], [t(2, 3)], "Pack", {"valuesCount": 2}),
    "PAD": lambda t: ([t(2, 2), _PADS], [t(2, 4)]),
    "PADV2": lambda t: ([t(2, 2), _PADS, t.ones(1)], [t(2, 4)]),
    "QUANTIZE": lambda t: ([T(t.dtype, (4,), None if "float" in t.dtype else 0.1)], [T("int8", (4,), 0.1)]),
    "RANGE": lambda t: ([t.zeros(), t.ones(), t.ones()], [t(1)]),
    "RANK": lambda t: ([t(4)], [_ints()]),
    "RESHAPE": lambda t: ([t(4), constant([2, 2])], [t(2, 2)]),
    "REVERSE_SEQUENCE": lambda t: ([t(2, 3), constant([2, 2])], [t(2, 3)], "ReverseSequence", {"seqDim": 1}),
    "REVERSE_V2": lambda t: ([t(4), constant([0])], [t(4)]),
    "RFFT2D": lambda t: ([t(2, 4), constant([2, 4])], [T("complex64", (2, 3))]),
    "SCATTER_ND": lambda t: ([constant([[1]]), t(1), constant([4])], [t(4)]),
    "SHAPE": lambda t: ([t(4)], [_ints(1)], "Shape", {"outType": TensorType.INT32}),
    "SLICE": lambda t: ([t(4), constant([1]), constant([2])], [t(2)]),
    "SPACE_TO_BATCH_ND": lambda t: ([t(*IMAGE), constant([2, 2]), _NO_PADS], [t(4, 1, 1, 4)]),
    "SPACE_TO_DEPTH": lambda t: ([t(*IMAGE)], [t(1, 1, 1, 16)], "SpaceToDepth", {"blockSize": 2}),
    "SPARSE_TO_DENSE": lambda t: ([constant([1]), constant([4]), t(1), t()], [t(4)], "SparseToDense"),
    "SPLIT": lambda t: ([constant(0), t(4)], [t(2), t(2)], "Split", {"numSplits": 2}),
    "SPLIT_V": lambda t: ([t(4), constant([1, 3]), constant(0)], [t(1), t(3)], "SplitV", {"numSplits": 2}),
    "SQUEEZE": lambda t: ([t(1, 4)], [t(4)], "Squeeze"),
    "STRIDED_SLICE": lambda t: ([t(4), constant([1]), constant([3]), constant([1])], [t(2)], "StridedSlice"),
    "TILE": lambda t: ([t(2), constant([2])], [t(4)]),
    "TOPK_V2": lambda t: ([t(4), constant(2)], [t(2), _ints(2)]),
    "TRANSPOSE": lambda t: ([t(2, 3), constant([1, 0])], [t(3, 2)]),
    "TRANSPOSE_CONV": lambda t: (
        [constant(IMAGE), t.layer((4, 1, 1, 4), 4)[0], t(*IMAGE)],
        [t(*IMAGE)],
        "TransposeConv",
        STRIDES,
    ),
    "UNIQUE": lambda t: ([t(1)], [t(1), _ints(1)], "Unique", {"idxOutType": TensorType.INT32}),
    "UNPACK": lambda t: ([t(2, 3)], [t(3), t(3)], "Unpack", {"num": 2}),
    "WHERE": lambda t: ([t.ones(2)], [T("int64", (2, 1))]),
}

sample(" ".join(_OTHERS))(lambda name, t: Op(name, *_OTHERS[name](t)))


def _invoke_micro(data):
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    runtime = Interpreter.from_bytes(data, arena_size=(1 << 22) + 64 * len(data))
    tensors = schema.ModelT.InitFromPackedBuf(data).subgraphs[0].tensors or ()
    has_bfloat16 = any(x.type == schema.TensorType.BFLOAT16 for x in tensors)  # on which its Python binding crashes
    with suppress(IndexError, RuntimeError, ValueError):  # past the last input, or for a type that numpy lacks
        for place in range(0 if has_bfloat16 else 1 << 10):
            details = runtime.get_input_details(place)
            runtime.set_input(np.ones(details["shape"], details["dtype"]), place)
    runtime.invoke()


def _invoke_litert(data, kernels):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    runtime = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType[kernels])
    runtime.allocate_tensors()
    with suppress(ValueError):  # for a type that numpy lacks
        for x in runtime.get_input_details():
            runtime.set_tensor(x["index"], np.ones(x["shape"], x["dtype"]))
    runtime.invoke()


def _invoke(data, runtime):
    if runtime == "micro":
        return _invoke_micro(data)
    return _invoke_litert(data, "BUILTIN_REF" if runtime == "litert" else "AUTO")


def refusal(child, runtime, data):
    """How the real runtime fails to load the model and run it once on ones; or None."""
    answer = child.run(_invoke, data, runtime, seconds=300)
    return answer if isinstance(answer, str) else None


def said(data, runtime):
    """What we say of that, whatever the input."""
    graph = read(data, runtime)
    rules = [node.operator.rule for node in graph.nodes if isinstance(node.operator, FAILURES)]
    if graph.missing_kernel:
        return "unsupported"
    if rules:
        return "stops" if any(rule.endswith(STOPS) for rule in rules) else "miscomputes"
    return "runs" if all(node.operator.modelled for node in graph.nodes) else "unknown"


def assert_true(child, data, runtime):
    ours = said(data, runtime)
    if ours in ("unsupported", "stops", "runs"):
        real = refusal(child, runtime, data)
        assert (real is None) == (ours == "runs"), f"we say {ours}; {runtime}: {real or 'runs'}"
    return ours
