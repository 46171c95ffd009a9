"""onnxruntime on AArch64 without dot products, where two s8 * s8 products share a wrapping int16 lane."""

from prover.runtimes.onnxruntime import Binary, OnnxRuntime, Products, neon
from prover.runtimes.onnxruntime.optimisers import ARM
from prover_encodings.operators.inner_registers import Pairs
from prover_encodings.operators.onnxruntime import Affine
from prover_encodings.operators.onnxruntime_neon import NeonAdd, NeonMultiply


class Neon(OnnxRuntime):
    name = "arm-neon"
    optimisers = (ARM,)
    conversions_saturate = True

    def pairs(self, products: Products) -> Pairs | None:
        product = products[ARM]
        x_offset, weight_offset = product.offsets("int8", "int8")
        if product.op == "ConvInteger":  # which gives the matrix kernel the weights as its first operand
            rule = "taps k and k + 8, counted by channel first, are added in a wrapping int16"
            remedy = "keep int8 weights above -128, and uint8 weights above 0"
            lanes = Pairs("lane", rule, remedy, weight_offset=weight_offset, distance=8, channel_first=True)
            return lanes if product.types[0] == "int8" else None
        if product.is_depthwise:
            return neon.depthwise_lanes(product)
        outputs, *_, channels = product.shape
        is_deep = product.positions > 1 and channels >= 64 and channels % 8 == outputs % 8 == 0
        if product.is_symmetric and product.groups == 1 and is_deep:
            rule = "at each position of the kernel, channels k and k + 8 are added in a wrapping int16"
            return Pairs("lane", rule, neon.REMEDY, x_offset=x_offset, distance=8, restart=True)
        if product.types[1] != "int8" or (product.is_symmetric and product.types[0] == "int8"):
            return None
        rule = "taps k and k + 8 are added in a wrapping int16"
        return Pairs("lane", rule, neon.REMEDY, x_offset=x_offset, distance=8)

    def binary(self, op: str, a: Affine, b: Affine, y: Affine, offset: int) -> Binary:
        return (NeonAdd if op == "Add" else NeonMultiply)(a, b, y)


RUNTIME = Neon()
