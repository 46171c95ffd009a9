"""Nodes that are not modelled: whether they may hide integer arithmetic, and what their outputs are."""

import math

import onnx
from onnx import helper, numpy_helper

from prover import limits
from prover_encodings.shapes import Shape, filled

from .integers import is_index_arithmetic
from .protos import TYPE_CODES, TYPE_NAMES, UNKNOWN_TYPE
from .scope import Call
from .values import Value


def _names(names: str, domain: str = "") -> frozenset[str]:
    return frozenset(domain + name for name in names.split())


MOVE = _names(
    """Cast CastLike Clip Compress Concat DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND
    GlobalMaxPool Identity Max MaxPool Min Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Slice SpaceToDepth Split
    Squeeze Tile TopK Transpose Trilu Unique Unsqueeze Where"""
)
"""On any type, these only move, compare or convert values."""

_NO_ARITHMETIC = (
    MOVE
    | _names(
        """And ArgMax ArgMin Constant ConstantOfShape DequantizeLinear DynamicQuantizeLinear Equal EyeLike Greater
        GreaterOrEqual IsInf IsNaN Less LessOrEqual NonMaxSuppression NonZero Not OneHot Or QuantizeLinear Range Shape
        Sign Size Xor"""
    )
    | _names("DequantizeLinear QuantizeLinear NhwcMaxPool", "com.microsoft.")
)
# These keep the shape of their first operand.
_CONTRIBUTED = _names("BiasGelu FastGelu Gelu QuickGelu SkipLayerNormalization", "com.microsoft.")
_FLOAT = (
    _names(
        """Abs Acos Acosh Add Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Celu Conv ConvTranspose Cos Cosh
        CumSum DFT Div Einsum Elu Erf Exp Floor GRU Gelu Gemm GlobalAveragePool GlobalLpPool GridSample
        GroupNormalization HardSigmoid HardSwish Hardmax InstanceNormalization LRN LSTM LayerNormalization LeakyRelu Log
        LogSoftmax LpNormalization LpPool MatMul Mean MeanVarianceNormalization Mish Mod Mul Neg PRelu Pow
        RMSNormalization RNN Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum
        ReduceSumSquare Resize RoiAlign Round STFT ScatterElements ScatterND Selu Shrink Sigmoid Sin Sinh Softmax
        Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Upsample"""
    )
    | _CONTRIBUTED
    | _names("Attention EmbedLayerNormalization FusedConv FusedGemm FusedMatMul", "com.microsoft.")
)
_PRODUCTS = _names("Conv ConvTranspose Einsum Gemm MatMul") | _names(
    "FusedConv FusedGemm FusedMatMul", "com.microsoft."
)
_POOLS = _names("AveragePool GlobalAveragePool")


def may_be_fused(call: Call) -> bool:
    """Whether the runtime might give a float node an integer sum. With dequantised weights alone it
    may do so for a matrix product, by quantising the other operand as it runs."""
    if call.node.op in _POOLS:
        readers = [reader for name in call.node.outputs for reader in call.scope.readers[name]]
        return call[0].dequantised and any(r.op.endswith("QuantizeLinear") and "Dyn" not in r.op for r in readers)
    operands = call.given[:1] if "Conv" in call.node.op else call.given[:2]
    return call.node.op in _PRODUCTS and any(value.dequantised for value in operands)


def is_harmless(call: Call) -> bool:
    op = call.node.op
    if op in _NO_ARITHMETIC:
        return True
    if op not in _FLOAT or not call.given or may_be_fused(call):
        return False
    selects = (op == "Resize" and call.get("mode", "nearest") == "nearest") or (
        op.startswith("Scatter") and call.get("reduction", "none") == "none"
    )
    if selects or "float" in call[0].dtype or op.endswith("EmbedLayerNormalization"):
        return True
    return call[0].is_integer and is_index_arithmetic(call)


def foreign(call: Call, harmless: bool) -> list[Value]:
    inferred, graph = _inferred(call), call.scope.model.graph
    results = []
    for place, name in enumerate(call.node.outputs):
        value = _described(inferred[name]) if name in inferred else _guessed(call, place)
        if value.shape is None or value.dtype == UNKNOWN_TYPE:
            # The lengths that a file declares go stale when its inputs are resized, but not the ranks.
            for info in (i for i in (*graph.value_info, *graph.output) if i.name == name):
                declared = _described(info.type)
                shape = None if declared.shape is None else (None,) * len(declared.shape)
                dtype = declared.dtype if value.dtype == UNKNOWN_TYPE else value.dtype
                value = Value(dtype, shape if value.shape is None else value.shape)
        results.append(value)
    return call.scope.unknown(call.given, results, harmless, call.node.name, call.node.proto.op_type)


def declared_shape(kind: onnx.TypeProto) -> Shape | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in kind.tensor_type.shape.dim
    )


def _described(kind: onnx.TypeProto) -> Value:
    shape = declared_shape(kind)
    if shape and (len(shape) > limits.MOST_AXES or math.prod(filled(shape, 1)) > limits.MOST_ELEMENTS):
        shape = None
    return Value(TYPE_NAMES.get(kind.tensor_type.elem_type, UNKNOWN_TYPE), shape)


def _guessed(call: Call, place: int) -> Value:
    """The first result of one of the runtime's own operators, which ONNX has no schema for."""
    op = call.node.op.removeprefix("com.microsoft.")
    if place or op == call.node.op or not call.given:
        return Value(UNKNOWN_TYPE, None)
    first = call.given[0]
    if op in ("DequantizeLinear", "QuantizeLinear"):
        return Value(call.given[1 if op[0] == "D" else -1].dtype if len(call.given) > 2 else UNKNOWN_TYPE, first.shape)
    if op.endswith(("Attention", "EmbedLayerNormalization")) or op in ("DynamicQuantizeLSTM", "MatMulNBits"):
        return Value("float32", None)
    dtype = first.dtype if call.node.op in _FLOAT or (op.startswith("QLinear") and first.is_integer) else UNKNOWN_TYPE
    return Value(dtype, first.shape if call.node.op in _CONTRIBUTED else None)


def _inferred(call: Call) -> dict[str, onnx.TypeProto]:
    """ONNX's own inference for one node, which sees no weights."""
    node, named = call.node.proto, [(n, v) for n, v in zip(call.node.inputs, call.operands, strict=True) if v]
    domain = "" if node.domain == "ai.onnx" else node.domain
    if len(call.node.reads) > len(named) or any(value.dtype == UNKNOWN_TYPE for _, value in named):
        return {}
    types = {name: helper.make_tensor_type_proto(TYPE_CODES[value.dtype], value.shape) for name, value in named}
    data = {n: numpy_helper.from_array(v.data) for n, v in named if v.data is not None and v.data.size <= 64}
    try:
        schema = onnx.defs.get_schema(node.op_type, min(call.scope.opsets.get(domain, 1), 1 << 30), domain)
        return onnx.shape_inference.infer_node_outputs(schema, node, types | {"": onnx.TypeProto()}, data)
    except Exception:  # its C++ raises many types, and any of them only means that the shape is not known
        return {}
