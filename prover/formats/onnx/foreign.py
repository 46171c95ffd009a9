"""Whether a node that is not modelled may hide integer arithmetic."""

from . import catalogue
from .integers import is_index_arithmetic
from .scope import Call


def may_be_fused(call: Call) -> bool:
    """Whether the runtime might give a float node an integer sum. With dequantised weights alone it
    may do so for a matrix product, by quantising the other operand as it runs."""
    if call.node.op in ("AveragePool", "GlobalAveragePool"):
        return call[0].dequantised and call.scope.is_quantised(call.node, catalogue.CROSSED | catalogue.ACTIVATIONS)
    operands = call.given[:1] if "Conv" in call.node.op else call.given[:2]
    return call.node.op in catalogue.PRODUCTS and any(value.dequantised for value in operands)


def is_harmless(call: Call) -> bool:
    op = call.node.op
    if op in catalogue.NO_ARITHMETIC:
        return True
    if op not in catalogue.FLOAT or not call.given or may_be_fused(call):
        return False
    picks = op == "Resize" and call.get("mode", "nearest") == "nearest"
    places = op.startswith("Scatter") and call.get("reduction", "none") == "none"
    if picks or places or "float" in call[0].dtype or op.endswith("EmbedLayerNormalization"):
        return True
    return call[0].is_integer and is_index_arithmetic(call)
