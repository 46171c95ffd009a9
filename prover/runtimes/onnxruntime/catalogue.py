"""What onnxruntime loads: the versions of a file, and the types for which ONNX's own operators have CPU kernels."""

from prover.formats.onnx.faults import unsupported_unless

from .call import Call

MOST_IR_VERSION = 14
MOST_OPSETS = {"": 28, "ai.onnx.ml": 5, "ai.onnx.training": 1, "com.microsoft": 1, "com.microsoft.nchwc": 1}
LEAST_OPSET = 7
"""It tries older ones too, with no promise."""

_INTEGERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64"
_KINDS = {
    "any": f"bool {_INTEGERS} float32 float64",
    "integers": _INTEGERS,
    "bytes": "int8 uint8",
    "floats": "float32 float64",
}
TYPES = _KINDS["any"].split()
"""Those that the tables speak of. It runs a float16 node that has no kernel in float32."""

_ADDED = {
    "Abs": {7: "integers floats"},
    "Acos Asin Atan AveragePool Conv ConvTranspose Elu GlobalAveragePool GlobalLpPool GlobalMaxPool": {7: "float32"},
    "HardSigmoid Hardmax InstanceNormalization LRN LpPool Mean RNN Selu Softplus Softsign Tan": {7: "float32"},
    "Acosh Asinh Atanh Cosh Erf Sinh": {9: "float32"},
    "Add Div Mul Sub": {7: "int32 uint32 int64 uint64 floats", 14: "bytes int16 uint16"},
    "And Not Or Xor": {7: "bool"},
    "ArgMax ArgMin": {7: "bytes int32 int64 floats"},
    "BatchNormalization Ceil Cos Dropout Exp Floor GRU Gemm LSTM Log LogSoftmax LpNormalization": {7: "floats"},
    "Reciprocal Sigmoid Sin Softmax Sqrt Sum Tanh": {7: "floats"},
    "BitShift": {11: "uint8 uint16 uint32 uint64", 28: "int8 int16 int32 int64"},
    "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor": {18: "integers"},
    "Cast Concat Gather Identity Reshape Shape Size Slice Split Squeeze Tile Transpose Unsqueeze": {7: "any"},
    "CastLike": {15: "any"},
    "Celu": {12: "float32", 28: "float64"},
    "Clip": {7: "float32", 12: "bytes int32 uint32 int64 uint64 float64"},
    "Compress": {9: "any"},
    "ConstantOfShape": {9: "int64"},
    "ConvInteger MatMulInteger": {10: "bytes"},
    "CumProd": {26: "int32 uint32 int64 uint64 floats"},
    "CumSum": {11: "int32 int64 floats"},
    "DFT STFT": {17: "floats"},
    "LayerNormalization": {7: "floats"},
    "DepthToSpace": {7: "floats", 11: "bytes", 28: "bool int16 uint16 int32 uint32 int64 uint64"},
    "DequantizeLinear": {10: "bytes int32", 21: "int16 uint16"},
    "DynamicQuantizeLinear": {11: "float32"},
    "Einsum": {12: "int32 int64 floats"},
    "Equal": {7: "bool int32 int64", 11: "bytes int16 uint16 uint32 uint64 floats"},
    "Expand": {8: "any"},
    "EyeLike": {9: "int32 int64 uint64 floats"},
    "Flatten": {7: "floats", 9: "bool integers"},
    "GatherElements GatherND ScatterElements ScatterND": {11: "any"},
    "Gelu": {20: "float32"},
    "Greater Less": {7: "floats", 9: "integers"},
    "GreaterOrEqual LessOrEqual": {12: "integers floats"},
    "GridSample": {16: "float32"},
    "GroupNormalization Mish": {18: "floats"},
    "HardSwish": {14: "float32"},
    "IsInf RoiAlign": {10: "floats"},
    "IsNaN": {9: "floats"},
    "LeakyRelu": {7: "float32", 16: "float64"},
    "MatMul": {7: "floats", 9: "int32 uint32 int64 uint64"},
    "Max Min": {7: "float32", 8: "float64", 12: "bytes int32 uint32 int64 uint64"},
    "MaxPool": {7: "float32", 8: "float64", 12: "bytes"},
    "Mod": {10: "integers floats"},
    "Neg": {7: "int8 int16 int32 int64 floats"},
    "NonMaxSuppression QuantizeLinear": {10: "float32"},
    "ThresholdedRelu": {7: "float32"},
    "NonZero": {9: "bool uint8 int32 int64 float32"},
    "OneHot": {9: "int32 int64 float32"},
    "PRelu": {7: "float32", 16: "int32 uint32 int64 float64"},
    "Pad": {7: "floats", 11: "bytes int32 uint32 int64 uint64", 13: "bool"},
    "Pow": {7: "floats", 12: "int32 int64"},
    "RMSNormalization": {23: "float32"},
    "Range": {11: "int16 int32 int64 floats"},
    "ReduceL1 ReduceL2 ReduceLogSum ReduceMean ReduceProd ReduceSum ReduceSumSquare": {7: "int32 int64 floats"},
    "ReduceLogSumExp": {7: "int32 int64 floats", 18: "uint32 uint64"},
    "ReduceMax ReduceMin": {7: "int32 int64 floats", 12: "bytes", 20: "bool"},
    "Relu": {7: "floats", 14: "int8 int32"},
    "Resize": {10: "bytes int32 float32"},
    "ReverseSequence": {10: "any"},
    "Round": {11: "floats"},
    "Shrink Sign": {9: "integers floats"},
    "SpaceToDepth": {7: "bytes floats", 28: "bool int16 uint16 int32 uint32 int64 uint64"},
    "TopK": {7: "floats", 11: "bytes int16 int32 int64"},
    "Trilu": {14: "bool int32 int64 floats"},
    "Unique": {11: "int8 int64 floats"},
    "Upsample": {7: "bytes int32 float32"},
    "Where": {9: "bytes int32 uint32 int64 floats"},
}
"""For some operators: by operator set, the types of data that have a kernel from then on."""

_DROPPED = {
    "DequantizeLinear QuantizeLinear": {28: "any"},
    "GlobalLpPool RoiAlign": {22: "any"},
    "LeakyRelu": {19: "float64"},
    "Mish": {19: "float64"},
    "PRelu": {19: "int32 uint32 int64 float64"},
    "ReduceLogSum ReduceLogSumExp": {19: "uint32 uint64", 28: "int32 int64"},
    "Upsample": {10: "any"},
}

_INLINED = {
    "Elu HardSigmoid HardSwish Selu Softplus Softsign ThresholdedRelu": {18: "float64"},
    "Relu": {18: "int64"},
}
"""In just one operator set, it runs the nodes that define these instead."""


def _by_type(table: dict[str, dict[int, str]]) -> dict[str, dict[str, int]]:
    def types(words: str) -> list[str]:
        return [dtype for word in words.split() for dtype in _KINDS.get(word, word).split()]

    return {
        op: {dtype: opset for opset, words in versions.items() for dtype in types(words)}
        for ops, versions in table.items()
        for op in ops.split()
    }


SINCE, _UNTIL, _ONLY_IN = map(_by_type, (_ADDED, _DROPPED, _INLINED))


def data_place(op: str) -> int:
    return int(op == "Where")


def takes(op: str, dtype: str, opset: int) -> bool:
    since, until = SINCE[op].get(dtype), _UNTIL.get(op, {}).get(dtype)
    is_registered = since is not None and since <= opset and (until is None or opset < until)
    return is_registered or _ONLY_IN.get(op, {}).get(dtype) == opset


def check_kernel(call: Call) -> None:
    op, data = call.node.op, call.optional(data_place(call.node.op))
    if op == "Clip" and len(call.given) == 1:  # which it makes an Identity
        return
    if op in SINCE and data and data.dtype in TYPES and LEAST_OPSET <= call.opset <= MOST_OPSETS[""]:
        lack = f"onnxruntime has no kernel for {op} on {data.dtype} in operator set {call.opset}"
        unsupported_unless(takes(op, data.dtype, call.opset), lack)


def check_versions(call: Call) -> None:
    version = call.scope.model.ir_version
    unsupported_unless(
        version <= MOST_IR_VERSION, f"onnxruntime reads IR versions up to {MOST_IR_VERSION}, and not {version}"
    )
    for domain, opset in call.scope.opsets.items():
        most = MOST_OPSETS.get(domain, opset)
        unsupported_unless(
            opset <= most, f"onnxruntime has the sets of {domain or 'ai.onnx'} up to {most}, and not {opset}"
        )
