"""NEON's depthwise kernels add two products in a wrapping int16 lane, even where the CPU has dot products."""

from prover_encodings.operators.inner_registers import Pairs

from .products import Product

REMEDY = "keep the weights within -127..127"


def depthwise_lanes(product: Product) -> Pairs | None:
    if not (product.is_depthwise and product.is_symmetric) or product.groups % 8 or product.op == "ConvInteger":
        return None
    x_offset, _ = product.offsets("int8", "int8")
    if product.groups % 16 == 0 and product.positions == 9:
        rule, taps = "taps two apart are added in a wrapping int16", ((0, 2), (1, 3), (4, 6), (5, 7))
        return Pairs("lane", rule, REMEDY, x_offset=x_offset, taps=taps)
    return Pairs("lane", "neighbouring taps are added in a wrapping int16", REMEDY, x_offset=x_offset)
