"""Whether a node that is not modelled may hide integer arithmetic."""

from collections.abc import Sequence

from . import catalogue
from .origins import leave_unclaimed, may_go_unclaimed
from .scope import Call
from .values import BYTES, Origin, Value

_FOLDED_IN = {"Add", "BatchNormalization", "Mul", "Sum"}
"""The runtime may fold these into the constants of the layer before them."""


def may_be_fused(call: Call) -> bool:
    """Whether some runtime might give a float node an integer sum."""
    op, scope, across = call.node.op, call.scope, catalogue.CROSSED | catalogue.ACTIVATIONS
    if op not in catalogue.PRODUCTS or len(call.given) < 2:
        return False
    x, weights = call.given[:2]
    if op == "Einsum" or (x.dequantised and weights.dequantised):
        return sum(value.dequantised for value in call.given) > 1
    if weights.dequantised:
        # With constant weights, a matrix product may quantise its other operand as it runs.
        return "Conv" not in op and not (weights.stored and weights.stored.value.data is None)
    # Float weights are quantised by the runtime, in a Conv or in what it makes a Gemm of.
    readers = {reader.op for name in call.node.outputs for reader in scope.readers[name]}
    is_layer = op != "MatMul" or not readers.isdisjoint(_FOLDED_IN)
    may_be_constant = weights.origin <= Origin.EITHER
    return x.dequantised and may_be_constant and is_layer and scope.is_quantised(call.node, across | _FOLDED_IN)


def is_harmless(call: Call, results: Sequence[Value]) -> bool:
    """Integer arithmetic that is let pass is recorded as an assumption."""
    op = call.node.op
    if op.startswith("Cast") and "float" in call[0].dtype and any("int" in result.dtype for result in results):
        return _goes_unclaimed(call)
    if op in catalogue.NO_ARITHMETIC:
        return True
    if op not in catalogue.FLOAT or not call.given or may_be_fused(call):
        return False
    resizes = op in ("Resize", "Upsample") and _resizes_within_type(call)
    places = op.startswith("Scatter") and call.get("reduction", "none") == "none"
    if resizes or places or "float" in call[0].dtype or op.endswith("EmbedLayerNormalization"):
        return True
    return call[0].is_integer and _goes_unclaimed(call)


def _resizes_within_type(call: Call) -> bool:
    """It picks values, or blends bytes with weights that add up to 1. A cubic can overshoot."""
    mode, fills = call.get("mode", "nearest"), call.get("coordinate_transformation_mode", "") == "tf_crop_and_resize"
    blends = mode == "linear" and call[0].dtype in BYTES and not fills and not call.get("antialias", 0)
    return mode == "nearest" or blends


def _goes_unclaimed(call: Call) -> bool:
    if allowed := may_go_unclaimed(call):
        leave_unclaimed(call)
    return allowed
