"""Which operators TFLite Micro has, on which types."""

from prover.formats.tflite import File
from prover.runtimes.faults import unsupported_unless
from prover.runtimes.tflite.call import Call, Operand, by_operator
from prover.words import names

TYPES = by_operator(
    ("int8 float32", "ARG_MAX ARG_MIN BATCH_TO_SPACE_ND DEPTH_TO_SPACE ELU GATHER HARD_SWISH L2_NORMALIZATION"),
    ("int8 float32", "MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH"),
    ("int8 int16 float32", "AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED"),
    ("int8 int16 float32", "LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR"),
    ("int8 int16 float32", "SOFTMAX SUM TANH TRANSPOSE TRANSPOSE_CONV"),
    ("int8 int16 int32 float32", "ADD MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB UNPACK"),
    ("int8 int16 int32 float32 bool", "SLICE STRIDED_SLICE"),
    ("int8 int16 int32 int64 float32", "MAXIMUM MINIMUM PACK"),
    ("int8 int16 int32 int64 float32 bool", "CONCATENATION"),
    ("int8 int16 float32", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    ("int8 float32", "EMBEDDING_LOOKUP SVDF"),
    ("int8", "CUSTOM:CIRCULAR_BUFFER"),
    ("float32", "CUSTOM:TFLite_Detection_PostProcess"),
    ("int8 uint8 int16", "DEQUANTIZE"),
    ("int8 uint8 int16 int32 float32", "QUANTIZE"),
    ("int8 uint8 int16 int32 int64 float32 bool", "REVERSE_V2"),
    ("int8 int16 float32", "ABS RSQRT SELECT_V2"),
    ("int8 float32", "ADD_N CUMSUM GATHER_ND LOG_SOFTMAX"),
    ("int8 int32 float32", "DIV FILL"),
    ("int8 int16 int32 int64 float32", "GREATER"),
    ("int8 int32 int64 float32", "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE"),
    ("int8 int32 int64 float32 bool", "EQUAL NOT_EQUAL"),
    ("int8 int16 int32 uint32 float32 bool", "CAST"),
    ("bool", "LOGICAL_NOT REDUCE_ALL"),
    ("float32", "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE"),
    ("int8 int16 int32 float32", "DYNAMIC_UPDATE_SLICE"),
    ("int32 int64", "BROADCAST_ARGS"),
)
"""The types of each operator's data."""

_UNTYPED = names(
    """ASSIGN_VARIABLE BROADCAST_TO CALL_ONCE IF LOGICAL_AND LOGICAL_OR READ_VARIABLE RESHAPE SHAPE SQUEEZE VAR_HANDLE
    WHILE"""
)
"""These take any type."""

OPERATORS = _UNTYPED | set(TYPES)

_TENSOR_TYPES = names(
    """bool int4 int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64
    complex128 resource type21 type22"""
)
"""Those whose size it knows. The last two are floats of 8 bits."""

_WITH_WEIGHTS = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_CONSTANT_LISTS = dict.fromkeys(("EXPAND_DIMS", "PAD", "PADV2", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), 1)
_CONSTANT_LISTS |= {"STRIDED_SLICE": 3, "TRANSPOSE": 1}
"""How many operands after the first it takes only as int32 constants of the file."""

_CONSTANT_OPERANDS = {"BROADCAST_TO": 1, "FILL": 0, "SPLIT": 0, "SPLIT_V": 2}
"""The place of one that it takes only as a constant of the file."""

_INDICES = {"EMBEDDING_LOOKUP": 0, "GATHER": 1, "GATHER_ND": 1}

_NO_REQUANTISATION = {("float32", "uint8"), ("float32", "int32"), ("uint8", "uint8"), ("uint8", "int16")}


def check_codes(file: File) -> None:
    """It looks up the operators and sizes the tensors of every subgraph, whether or not that ever runs."""
    for subgraph in file.stored_subgraphs():
        for operator in subgraph.operators:
            _check_name(operator.name)
        for x in subgraph.tensors:
            unsupported_unless(x.dtype in _TENSOR_TYPES, f"a tensor of type {x.dtype}")


def _check_name(name: str) -> None:
    """A user may bring a kernel for a custom operator, but not for one that runs TensorFlow."""
    is_custom = name.startswith("CUSTOM:") and not name.startswith("CUSTOM:Flex")
    unsupported_unless(name in OPERATORS or is_custom, name)


def check_kernel(call: Call) -> None:
    name, dtype = call.name, call.data_type
    _check_name(name)
    if name in _CONSTANT_OPERANDS:
        x = call[_CONSTANT_OPERANDS[name]]
        unsupported_unless(x.data is not None and not x.computed, f"{name} whose {x.name!r} is no constant")
    if name not in TYPES or dtype in ("", "resource"):
        return
    unsupported_unless(dtype in TYPES[name], f"{name} on {dtype}")
    for x in filter(None, call.inputs[1 : _CONSTANT_LISTS.get(name, 0) + 1]):
        is_constant = x.data is not None and not x.computed
        unsupported_unless(is_constant and x.dtype == "int32", f"{name} whose {x.name!r} is no int32 constant")
    if name in _INDICES:
        x = call[_INDICES[name]]
        unsupported_unless(x.dtype == "int32", f"{name} with {x.dtype} indices")
    for y in call.outputs:
        unsupported_unless(_converts(name, dtype, y.dtype), f"{name} from {dtype} to {y.dtype}")
    if name in _WITH_WEIGHTS and (weights := call.optional(1)):
        unsupported_unless(
            _multiplies(name, dtype, weights), f"{name} on {dtype} with {weights.dtype} weights like these"
        )


def _converts(name: str, source: str, target: str) -> bool:
    if name == "CAST":
        return target in TYPES[name]
    if name == "QUANTIZE":
        return (source, target) not in _NO_REQUANTISATION
    return target == "int32" or name not in ("ARG_MAX", "ARG_MIN")


def _multiplies(name: str, dtype: str, weights: Operand) -> bool:
    if weights.dtype == "int4":
        per_tensor_dense = name == "FULLY_CONNECTED" and len(weights.scales) == 1
        return dtype == "int8" and (name in ("CONV_2D", "DEPTHWISE_CONV_2D") or per_tensor_dense)
    return weights.dtype == ("int8" if dtype == "int16" and name != "BATCH_MATMUL" else dtype)
