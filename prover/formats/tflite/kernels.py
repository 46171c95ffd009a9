"""Which runtime has a kernel for which operator on which type."""

from collections.abc import Sequence

from prover.formats.tflite.schema import FileTensor


def _table(*rows: tuple[str, str]) -> dict[str, frozenset[str]]:
    return {name: frozenset(types.split()) for types, names in rows for name in names.split()}


MICRO = _table(
    ("int8 float32", "ARG_MAX ARG_MIN BATCH_TO_SPACE_ND DEPTH_TO_SPACE ELU GATHER HARD_SWISH L2_NORMALIZATION"),
    ("int8 float32", "MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH"),
    ("int8 int16 float32", "AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED"),
    ("int8 int16 float32", "LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR"),
    ("int8 int16 float32", "SOFTMAX SUM TANH TRANSPOSE TRANSPOSE_CONV"),
    ("int8 int16 int32 float32", "ADD MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB UNPACK"),
    ("int8 int16 int32 float32 bool", "SLICE STRIDED_SLICE"),
    ("int8 int16 int32 int64 float32", "MAXIMUM MINIMUM PACK"),
    ("int8 int16 int32 int64 float32 bool", "CONCATENATION"),
    ("int8 uint8 int16 int32 int64 float32 bool", "ASSIGN_VARIABLE READ_VARIABLE"),
    ("int8 uint8 int16 int32 float32", "CUSTOM:CIRCULAR_BUFFER SVDF UNIDIRECTIONAL_SEQUENCE_LSTM"),
    ("int8 uint8 int16", "DEQUANTIZE"),
    ("int8 uint8 int16 int32 float32", "QUANTIZE"),
    ("int8 uint8 int16 int32 int64 float32 bool", "RESHAPE REVERSE_V2 SHAPE SQUEEZE"),
    ("int8 int16 float32", "ABS RSQRT SELECT_V2"),
    ("int8 float32", "ADD_N CUMSUM GATHER_ND LOG_SOFTMAX"),
    ("int8 int32 float32", "DIV"),
    ("int8 int16 int32 int64 float32", "GREATER"),
    ("int8 int32 int64 float32", "GREATER_EQUAL LESS LESS_EQUAL"),
    ("int8 int32 int64 float32 bool", "EQUAL NOT_EQUAL"),
    ("int8 int16 int32 uint32 float32 bool", "CAST"),
    ("int8 uint8 int16 int32 int64 float32 bool", "BROADCAST_TO"),
    ("int8 int16 int32 int64 float32", "ZEROS_LIKE"),
    ("int32", "EMBEDDING_LOOKUP FILL"),
    ("bool", "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL"),
    ("float32", "EXP FLOOR_DIV FLOOR_MOD NEG"),
)
"""Of the operators that are translated: the types of data on which TFLite Micro has them."""

LITERT_LACKS = _table(
    ("int16", "ARG_MAX ARG_MIN DEPTH_TO_SPACE HARD_SWISH L2_NORMALIZATION RELU_0_TO_1 RELU_N1_TO_1 SPACE_TO_DEPTH"),
    ("uint8", "ABS BATCH_MATMUL EXP REDUCE_PROD RSQRT"),
    ("uint8 int16", "ELU SQUARED_DIFFERENCE"),
    ("int8 uint8 int16", "ADD_N CUMSUM"),
    ("int16", "LOG_SOFTMAX"),
    ("int64", "RESIZE_NEAREST_NEIGHBOR UNPACK"),
)

_DATA_PLACES = {"SELECT": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}
_WITH_WEIGHTS = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_CONSTANT_LISTS = dict.fromkeys(("EXPAND_DIMS", "PAD", "PADV2", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), 1)
_CONSTANT_LISTS |= {"STRIDED_SLICE": 3, "TRANSPOSE": 1}
"""How many operands after the first TFLite Micro takes only as int32 constants of the file."""

_ONLY_LITERT_QUANTISES = {("float32", "uint8"), ("uint8", "uint8"), ("uint8", "int16")}


def data_type(name: str, inputs: Sequence[FileTensor | None]) -> str:
    data = next(iter(inputs[_DATA_PLACES.get(name, 0) :]), None)
    return data.dtype if data else ""


def micro_has(name: str, inputs: Sequence[FileTensor | None], outputs: Sequence[FileTensor]) -> bool:
    dtype = data_type(name, inputs)
    if dtype not in MICRO.get(name, ()):
        return False
    lists = [x for x in inputs[1 : _CONSTANT_LISTS.get(name, 0) + 1] if x]
    if any(x.data is None or x.dtype != "int32" for x in lists):
        return False
    if name in ("GATHER", "GATHER_ND"):
        return all(x and x.dtype == "int32" for x in inputs[1:])
    if name == "CAST":
        return all(y.dtype in MICRO[name] for y in outputs)
    if name == "QUANTIZE":
        return not any((dtype, y.dtype) in _ONLY_LITERT_QUANTISES for y in outputs)
    if name in ("ARG_MAX", "ARG_MIN"):
        return all(y.dtype == "int32" for y in outputs)
    if name in _WITH_WEIGHTS and (weights := next(iter(inputs[1:]), None)):
        return _micro_multiplies(name, dtype, weights)
    return True


def _micro_multiplies(name: str, dtype: str, weights: FileTensor) -> bool:
    if weights.dtype == "int4":
        per_tensor_dense = name == "FULLY_CONNECTED" and len(weights.scales) == 1
        return dtype == "int8" and (name in ("CONV_2D", "DEPTHWISE_CONV_2D") or per_tensor_dense)
    return weights.dtype == ("int8" if dtype == "int16" and name != "BATCH_MATMUL" else dtype)
