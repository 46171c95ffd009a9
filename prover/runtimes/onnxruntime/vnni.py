"""VNNI's instruction adds four u8 * s8 products to an int32 that saturates, which takes some 65,000 taps."""

import numpy as np

from prover.formats.onnx.protos import Array
from prover_encodings.operators.inner_registers import RawSum

from .products import Product

_BLOCK = 384
"""The matrix kernel takes so many taps at a time. Only the first block starts from more than its own corrections."""

_TERM = 255 * 128


def raw_sum(product: Product) -> tuple[RawSum | None, bool]:
    """None if no bytes can saturate it; and whether that is all that there is to the kernels.

    Weights that are not constant are corrected block by block, and so never come near.
    """
    weights = product.weights
    if weights is None or product.types != ("uint8", "int8") or product.op == "ConvInteger" or product.is_depthwise:
        return None, True
    if (weights[0].size + 3 * _BLOCK) * _TERM < 1 << 31:
        return None, True
    x_offset, _ = product.offsets(*product.types)
    rows = weights.reshape(len(weights), -1).astype(np.int64)
    zero = 255 if product.x_zero is None else product.x_zero.item() + x_offset
    starts_far = zero * np.abs(rows.sum(1)) + 3 * _BLOCK * _TERM >= 1 << 31
    if product.is_symmetric and product.groups == 1 and product.shape[-1] % 4 == product.shape[0] % 4 == 0:
        goes_far = 255 * np.maximum(rows.clip(0).sum(1), -rows.clip(None, 0).sum(1)) >= 1 << 31
        # With 256-bit vectors, this kernel needs a multiple of 8 outputs, and the matrix kernel takes the rest.
        is_whole = _have_one_sign(rows[goes_far]) and not (product.shape[0] % 8 and starts_far.any())
        return RawSum(x_offset) if goes_far.any() else None, is_whole
    found = RawSum(x_offset, _BLOCK) if starts_far.any() else None
    return found, _have_one_sign(rows[starts_far, :_BLOCK])


def _have_one_sign(rows: Array) -> bool:
    return not ((rows > 0).any(1) & (rows < 0).any(1)).any()
