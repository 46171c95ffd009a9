"""onnxruntime on x86 without VNNI, whose instruction adds two neighbouring u8 * s8 products in a saturating int16."""

from prover.runtimes.onnxruntime import OnnxRuntime, Products
from prover.runtimes.onnxruntime.optimisers import X86
from prover.runtimes.onnxruntime.products import Product
from prover_encodings.operators.inner_registers import Pairs, RawSum

_RULE = "two neighbouring products{} are added in a saturating int16"


class Avx2(OnnxRuntime):
    name = "x86-avx2"
    optimisers = (X86,)

    def pairs(self, products: Products) -> Pairs | None:
        product = products[X86]
        if product.op == "ConvInteger":  # which gives the matrix kernel the weights as its first operand
            pairs = Pairs("pair", _RULE.format(""), "quantise as u8u8", saturates=True, channel_first=True)
            return pairs if product.types == ("int8", "uint8") else None
        if product.types != ("uint8", "int8") or product.is_depthwise:
            return None
        x_offset, _ = product.offsets(*product.types)
        rule = _RULE.format(" of x + 128" if x_offset else "")
        return Pairs("pair", rule, _remedy(product), saturates=True, x_offset=x_offset)

    def raw_sum(self, products: Products) -> tuple[RawSum | None, bool]:
        return None, True


def _remedy(product: Product) -> str:
    """The session's option makes uint8 of constant weights."""
    is_constant = product.weights is not None and product.weight_zero is not None
    helps = is_constant and not (product.op == "QLinearMatMul" and product.opset >= 21)
    return "quantise with reduce_range or as u8u8" + ", or set session.x64quantprecision=1" * helps


RUNTIME = Avx2()
