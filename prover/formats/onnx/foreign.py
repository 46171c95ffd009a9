"""Whether a node that is not modelled may hide integer arithmetic."""

from collections.abc import Sequence

from . import catalogue
from .origins import leave_unclaimed, may_go_unclaimed
from .scope import Call
from .values import Value


def may_be_fused(call: Call) -> bool:
    """Whether the runtime might give a float node an integer sum. With dequantised weights alone it
    may do so for a matrix product, by quantising the other operand as it runs."""
    if call.node.op in ("AveragePool", "GlobalAveragePool"):
        return call[0].dequantised and call.scope.is_quantised(call.node, catalogue.CROSSED | catalogue.ACTIVATIONS)
    operands = call.given[:1] if "Conv" in call.node.op else call.given[:2]
    return call.node.op in catalogue.PRODUCTS and any(value.dequantised for value in operands)


def is_harmless(call: Call, results: Sequence[Value]) -> bool:
    """Integer arithmetic that is let pass is recorded as an assumption."""
    op = call.node.op
    if op.startswith("Cast") and "float" in call[0].dtype and any("int" in result.dtype for result in results):
        return _goes_unclaimed(call)
    if op in catalogue.NO_ARITHMETIC:
        return True
    if op not in catalogue.FLOAT or not call.given or may_be_fused(call):
        return False
    picks = op == "Resize" and call.get("mode", "nearest") == "nearest"
    places = op.startswith("Scatter") and call.get("reduction", "none") == "none"
    if picks or places or "float" in call[0].dtype or op.endswith("EmbedLayerNormalization"):
        return True
    return call[0].is_integer and _goes_unclaimed(call)


def _goes_unclaimed(call: Call) -> bool:
    if allowed := may_go_unclaimed(call):
        leave_unclaimed(call)
    return allowed
