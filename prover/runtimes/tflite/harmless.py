"""Which operators hide no integer arithmetic of the network's, even where they are not modelled."""

from prover.runtimes.tflite.call import Call
from prover.words import names

_FLOATS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")

_SELECTING = names(
    """ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO DENSIFY DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE
    EXPAND_DIMS FILL GATHER GATHER_ND MIRROR_PAD PACK PAD PADV2 RANK RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE
    REVERSE_V2 SELECT SELECT_V2 SHAPE SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE
    TOPK_V2 TRANSPOSE UNPACK ZEROS_LIKE
    """
)
"""These only move or pick values, of whatever type."""

_FLOAT_MATHS = names(
    """ABS ADD ADD_N ATAN2 AVERAGE_POOL_2D BATCH_MATMUL CAST CEIL COMPLEX_ABS CONCATENATION CONV_2D CONV_3D
    CONV_3D_TRANSPOSE COS CUMSUM DEPTHWISE_CONV_2D DEQUANTIZE DIV ELU EMBEDDING_LOOKUP EQUAL EXP FAKE_QUANT FLOOR
    FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GELU GREATER GREATER_EQUAL HARD_SWISH IMAG L2_NORMALIZATION L2_POOL_2D
    LEAKY_RELU LESS LESS_EQUAL LOCAL_RESPONSE_NORMALIZATION LOG LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOGISTIC LSTM MAX_POOL_2D MAXIMUM MEAN MINIMUM MUL NEG NOT_EQUAL ONE_HOT POW PRELU REAL REDUCE_ALL REDUCE_ANY
    REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR RFFT2D RNN ROUND RSQRT SIGN
    SIN SOFTMAX SQRT SQUARE SQUARED_DIFFERENCE SUB SUM SVDF TANH TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM
    UNIDIRECTIONAL_SEQUENCE_RNN
    """
)
"""These are purely float if their tensors are. With quantised weights many are hybrid kernels."""

OPERATORS = _SELECTING | _FLOAT_MATHS

_BETWEEN_FLOATS = ("CAST", "COMPLEX_ABS", "DEQUANTIZE", "IMAG", "REAL", "RFFT2D")


def selects(call: Call) -> bool:
    return call.name in _SELECTING or (call.name == "CONCATENATION" and all(x.dtype != "uint8" for x in call.given))


def is_harmless(call: Call) -> bool:
    inputs = call.given
    if selects(call) or call.name == "CUSTOM:TFLite_Detection_PostProcess":  # which dequantises what it reads
        return True
    converts = call.name in ("CAST", "DEQUANTIZE", "TRANSPOSE_CONV")  # whose hybrid kernel adds each product as a float
    plain = converts or all(x.dtype in (*_FLOATS, "bool") or x.is_index for x in inputs)
    reals = {x.dtype for x in (*inputs, *call.outputs) if x.dtype in _FLOATS}
    if len(reals) > 1 and call.name not in _BETWEEN_FLOATS:  # few kernels look, and the others misread
        return False
    return call.name in _FLOAT_MATHS and plain and all(y.dtype in (*_FLOATS, "bool") for y in call.outputs)
