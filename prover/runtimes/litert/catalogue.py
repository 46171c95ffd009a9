"""Which operators LiteRT has, in which versions and on which types."""

from collections.abc import Mapping

from prover.runtimes.faults import doubted_unless, unsupported_unless
from prover.runtimes.tflite.call import Call, by_operator
from prover.words import names

_NEWEST = {
    1: """ADD_N ASSIGN_VARIABLE ATAN2 BITCAST BITWISE_XOR BROADCAST_ARGS BUCKETIZE CALL_ONCE CEIL COMPLEX_ABS CONV_3D
        CONV_3D_TRANSPOSE CUMSUM DENSIFY DILATE ELU EMBEDDING_LOOKUP_SPARSE EXPAND_DIMS FLOOR HARD_SWISH HASHTABLE
        HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_LOOKUP HASHTABLE_SIZE IF IMAG L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION
        LOGICAL_AND LOGICAL_NOT LOGICAL_OR LSH_PROJECTION MATRIX_DIAG MATRIX_SET_DIAG MULTINOMIAL NEG
        NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 ONE_HOT POW PRELU RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANK
        READ_VARIABLE REAL REDUCE_ALL REDUCE_ANY REDUCE_WINDOW RELU_0_TO_1 RELU_N1_TO_1 RESHAPE REVERSE_SEQUENCE RFFT2D
        RIGHT_SHIFT ROUND SCATTER_ND SEGMENT_SUM SHAPE SKIP_GRAM SQUARE STABLEHLO_ADD STABLEHLO_AND STABLEHLO_CASE
        STABLEHLO_COMPOSITE STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY STABLEHLO_PAD
        STABLEHLO_REDUCE_WINDOW STABLEHLO_RNG_BIT_GENERATOR STABLEHLO_SCATTER STABLEHLO_SHIFT_LEFT UNIQUE
        UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM VAR_HANDLE WHILE
        ZEROS_LIKE""",
    2: """COS DEPTH_TO_SPACE DIV EXP FAKE_QUANT FLOOR_MOD L2_NORMALIZATION LEAKY_RELU LESS_EQUAL LOG LOG_SOFTMAX RANGE
        REDUCE_PROD SELECT_V2 SIGN SIN SPACE_TO_DEPTH SQRT SQUARED_DIFFERENCE SQUEEZE SUM WHERE""",
    3: """ARG_MAX ARG_MIN AVERAGE_POOL_2D BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN FLOOR_DIV GELU GREATER
        GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU RELU6 RNN RSQRT
        SPARSE_TO_DENSE SPLIT_V TANH TILE TOPK_V2 UNIDIRECTIONAL_SEQUENCE_RNN""",
    4: """BATCH_TO_SPACE_ND LSTM MAXIMUM MINIMUM NOT_EQUAL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT
        SOFTMAX SPACE_TO_BATCH_ND SVDF UNIDIRECTIONAL_SEQUENCE_LSTM""",
    5: "ABS BATCH_MATMUL BROADCAST_TO EQUAL FILL PACK SPLIT SUB TRANSPOSE_CONV",
    6: "ADD DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP GATHER_ND PAD PADV2 QUANTIZE UNPACK",
    7: "CONCATENATION DEPTHWISE_CONV_2D",
    8: "CONV_2D GATHER MUL SLICE STRIDED_SLICE",
    9: "TRANSPOSE",
    10: "CAST DEQUANTIZE",
    17: "FULLY_CONNECTED",
}

VERSIONS = {
    name: range(2 if name == "BROADCAST_TO" else 1, newest + 1)
    for newest, operators in _NEWEST.items()
    for name in operators.split()
}
"""Of every builtin operator that it has."""

_QUANTISED, _INDICES, _HALVES = "int8 uint8 int16", "int32 int64", "float16 bfloat16"
_PLAIN = f"bool {_QUANTISED} uint16 {_INDICES} uint32 {_HALVES} float32 float64 complex64"

TYPES = by_operator(
    ("bool", "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY"),
    ("float32", "CEIL CONV_3D CONV_3D_TRANSPOSE L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION RFFT2D SQUARE"),
    ("float32 float16", "COS SIN"),
    (f"float32 {_HALVES}", "FLOOR ROUND"),
    (f"float32 {_HALVES} float64", "ATAN2"),
    ("float32 float64 int32", "SIGN"),
    ("complex64 complex128", "COMPLEX_ABS IMAG REAL"),
    ("float32 int8", "ELU"),
    ("float32 int8 int16", "BATCH_MATMUL EXP LOG RSQRT SQRT"),
    ("float32 int8 uint8", "HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX RELU_0_TO_1 RELU_N1_TO_1"),
    ("float32 int8 int32", "SQUARED_DIFFERENCE"),
    ("float32 int8 int16 int32", "ABS FLOOR_DIV"),
    (f"float32 int8 int16 {_INDICES}", "FLOOR_MOD"),
    (f"float32 int8 int16 {_INDICES} {_HALVES}", "NEG"),
    ("float32 int8 uint8 int32 bool", "ARG_MAX ARG_MIN"),
    (f"float32 int8 uint8 {_INDICES}", "DEPTH_TO_SPACE SPACE_TO_DEPTH SPARSE_TO_DENSE"),
    (f"float32 int8 uint8 {_INDICES} bool", "ONE_HOT SCATTER_ND"),
    (f"float32 int8 uint8 {_INDICES} bool uint32", "WHERE"),
    (f"float32 uint8 int16 {_INDICES}", "REVERSE_SEQUENCE"),
    ("float32 int32", "ADD_N POW SEGMENT_SUM UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN"),
    ("float32 int32", "UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM"),
    (f"float32 {_INDICES}", "CUMSUM RANGE ZEROS_LIKE"),
    (_INDICES, "BROADCAST_ARGS"),
    (f"{_QUANTISED} float16", "DEQUANTIZE"),
    (f"{_QUANTISED} uint16 int32 uint32", "BITWISE_XOR RIGHT_SHIFT"),
    (f"float32 {_QUANTISED}", "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU MAX_POOL_2D"),
    (f"float32 {_QUANTISED}", "PRELU RELU RELU6 RESIZE_BILINEAR TRANSPOSE_CONV"),
    (f"float32 {_QUANTISED} float16", "GELU SOFTMAX"),
    (f"float32 {_QUANTISED} {_HALVES}", "LOGISTIC TANH"),
    (f"float32 {_QUANTISED} int32", "DIV"),
    (f"float32 {_QUANTISED} int32 float16", "QUANTIZE"),
    (f"float32 {_QUANTISED} int32 {_HALVES} bool", "UNPACK"),
    (f"float32 {_QUANTISED} int32 {_HALVES} bool uint16 uint32", "RESIZE_NEAREST_NEIGHBOR"),
    (f"float32 {_QUANTISED} {_INDICES}", "MEAN SPLIT SPLIT_V SUB TOPK_V2 UNIQUE"),
    (f"float32 {_QUANTISED} {_INDICES} bool", "REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM"),
    (f"float32 {_QUANTISED} {_INDICES} uint32", "PACK"),
    (f"float32 {_QUANTISED} {_INDICES} float16", "ADD GREATER_EQUAL LESS_EQUAL"),
    (f"float32 {_QUANTISED} {_INDICES} float16 bool", "EQUAL NOT_EQUAL"),
    (f"float32 {_QUANTISED} {_INDICES} float16 uint32 complex64", "MUL"),
    (f"float32 {_QUANTISED} {_INDICES} {_HALVES}", "GREATER LESS MAXIMUM MINIMUM"),
    (f"float32 {_QUANTISED} {_INDICES} {_HALVES} bool", "GATHER GATHER_ND PAD PADV2 REVERSE_V2"),
    (f"float32 {_QUANTISED} {_INDICES} {_HALVES} bool uint32", "CONCATENATION"),
    (_PLAIN, "CAST"),
    (f"{_PLAIN} uint64", "BATCH_TO_SPACE_ND FILL MIRROR_PAD SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND STRIDED_SLICE"),
    (f"{_PLAIN} uint64", "TILE TRANSPOSE"),
    ("float32 uint8", "CUSTOM:TFLite_Detection_PostProcess"),
)
"""The types of each operator's data, among those that are `KNOWN`. The other operators check none, or are not known."""

KNOWN = names(f"{_PLAIN} uint64 complex128")

_ON_OTHERS = by_operator(("int4", "CAST DEQUANTIZE EMBEDDING_LOOKUP GATHER"), ("string", "GATHER RESHAPE SHAPE"))
"""What it is known to take of the remaining types."""

_ONLY_MICRO = "CUSTOM:CIRCULAR_BUFFER", "CUSTOM:Signal", "CUSTOM:TFLM_DECODE", "CUSTOM:ethos-u"
"""How the names of TFLite Micro's own operators begin. For any other custom one, a user may bring a kernel."""

_NO_FLOAT16_WEIGHTS = names("BATCH_MATMUL DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV")


def check_code(name: str, version: int, versions: Mapping[str, range] = VERSIONS) -> None:
    """It looks up each builtin that a file lists, used or not. A custom operator is missed only when it is prepared."""
    if not name.startswith("CUSTOM:"):
        unsupported_unless(name in versions, name)
        unsupported_unless(version in versions[name], f"version {version} of {name}")


def check_kernel(call: Call) -> None:
    name, dtype = call.name, call.data_type
    unsupported_unless(not name.startswith((*_ONLY_MICRO, "CUSTOM:Flex")), name)
    if dtype not in KNOWN:
        doubted_unless(dtype in ("", "resource", *_ON_OTHERS.get(name, ())), f"it works on {dtype}")
        return
    unsupported_unless(dtype in TYPES.get(name, KNOWN), f"{name} on {dtype}")
    if name == "REDUCE_PROD" and dtype == "uint8":
        unsupported_unless(not len(call[0].scales), "REDUCE_PROD on uint8 with a scale")
    if name == "CAST" and (target := call.output.dtype) in KNOWN:
        unsupported_unless(target in TYPES[name], f"CAST to {target}")
    if name in _NO_FLOAT16_WEIGHTS:
        unsupported_unless(call[1].dtype != "float16", f"{name} with float16 weights")
