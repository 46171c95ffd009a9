"""What is known of operators by name, whether or not they are modelled."""


def _names(own: str, microsoft: str = "") -> frozenset[str]:
    return frozenset([*own.split(), *(f"com.microsoft.{name}" for name in microsoft.split())])


QUANTISE = _names("QuantizeLinear", "QuantizeLinear")
DEQUANTISE = _names("DequantizeLinear", "DequantizeLinear")

CROSSED = _names("Identity MaxPool Reshape Slice Squeeze Transpose Unsqueeze")
"""The runtime carries a DequantizeLinear forward, and a QuantizeLinear back, across these."""

CONTROL = _names("If Loop Scan")

ACTIVATIONS = _names("Clip Relu")

MOVE = _names(
    """Cast CastLike Clip Compress Concat DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND
    GlobalMaxPool Identity Max MaxPool Min Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Slice SpaceToDepth Split
    Squeeze Tile TopK Transpose Trilu Unique Unsqueeze Where""",
    "GatherND NhwcMaxPool",
)
"""On any type, these only move, compare or convert values."""

AFFINE = _names("Add Div Mean Mul Neg Sub Sum")
"""With constants for all operands but one, an optimiser may remove these, or fold them into a neighbour."""

PREDICATES = _names("And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Xor")
POSITIONS = _names("ArgMax ArgMin NonMaxSuppression NonZero Shape Size TopK")
BITWISE = _names("BitwiseAnd BitwiseNot BitwiseOr BitwiseXor")
_SOURCES = _names("Constant ConstantOfShape DynamicQuantizeLinear EyeLike OneHot Range Sign", "GatherBlockQuantized")
NO_ARITHMETIC = MOVE | PREDICATES | BITWISE | POSITIONS | QUANTISE | DEQUANTISE | _SOURCES

PRODUCTS = _names("Conv ConvTranspose Einsum Gemm MatMul", "FusedConv FusedGemm FusedMatMul")
REDUCTIONS = _names(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare"""
)
_BINARY = _names("Add BitShift Div Mean Mod Mul PRelu Pow Sub Sum")
_IN_PLACE = _names(
    """Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization Ceil Celu Cos Cosh CumProd CumSum Elu Erf Exp Floor
    Gelu GroupNormalization HardSigmoid HardSwish Hardmax InstanceNormalization LRN LayerNormalization LeakyRelu Log
    LogSoftmax LpNormalization MeanVarianceNormalization Mish Neg RMSNormalization Reciprocal Round ScatterElements
    ScatterND Selu Shrink Sigmoid SimplifiedLayerNormalization Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh
    ThresholdedRelu""",
    "BiasGelu FastGelu Gelu QuickGelu SkipLayerNormalization SkipSimplifiedLayerNormalization",
)
_OTHER_FLOAT = _names(
    "AveragePool DFT GRU GlobalAveragePool GlobalLpPool GridSample LSTM LpPool RNN Resize RoiAlign STFT Upsample",
    "Attention EmbedLayerNormalization MultiHeadAttention",
)
FLOAT = PRODUCTS | REDUCTIONS | _BINARY | _IN_PLACE | _OTHER_FLOAT
"""On float operands, these compute in floats."""

_QUANTISED_IN_PLACE = _names("", "QLinearLeakyRelu QLinearSigmoid QLinearSoftmax")
_QUANTISED = _QUANTISED_IN_PLACE | _names(
    "ConvInteger MatMulInteger QLinearConv QLinearMatMul",
    """DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulInteger16 MatMulIntegerToFloat MatMulNBits QAttention QGemm
    QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearMul QLinearWhere""",
)
KNOWN = NO_ARITHMETIC | FLOAT | _QUANTISED

_UNARY = _names("Cast CastLike Clip Dropout DynamicQuantizeLinear Identity Relu ReverseSequence Sign Trilu")
KEEP_SHAPE = _IN_PLACE | _QUANTISED_IN_PLACE | QUANTISE | DEQUANTISE | _UNARY
BROADCAST = _BINARY | PREDICATES | BITWISE | _names("Max Min Where")

HOLD_ALL = (BROADCAST - {"Pow"}) | _names("Einsum MatMul")
"""On integers, a back end holds all the operands of these in its registers."""
HOLD_FIRST = (
    REDUCTIONS
    | ACTIVATIONS
    | _names(
        "Abs ArgMax ArgMin Cast CastLike CumProd CumSum GlobalMaxPool MaxPool Neg NonZero Pow Shrink Sign TopK Unique"
    )
)
"""And the first operand of these."""
