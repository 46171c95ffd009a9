"""The types that hls4ml works out for `auto`. They hold any values of the operands' types, up to the model's maximum.

It has no rule for a bit that stands for -1 or 1, and then falls back on the model's default.
"""

import math

from prover.formats.hls4ml.config import Config
from prover.formats.hls4ml.precision import Precision


def _product(a: Precision, b: Precision) -> Precision:
    return Precision(a.width + b.width, a.exponent + b.exponent, a.signed or b.signed)


def _either(a: Precision, b: Precision, carry: int = 0) -> Precision:
    signed, exponent = a.signed or b.signed, min(a.exponent, b.exponent)
    whole_bits = max(kind.whole_bits + (signed > kind.signed) for kind in (a, b)) + carry
    return Precision(whole_bits - exponent, exponent, signed)


def _bounded(config: Config, kind: Precision, *operands: Precision) -> Precision:
    if any(operand.is_binary for operand in operands):
        return config.default
    most = config.of_model("maximum") or kind
    width, whole_bits = min(kind.width, most.width), min(kind.whole_bits, most.whole_bits)
    return Precision(width, whole_bits - width, kind.signed, kind.rounding, kind.overflow)


def of_sum(config: Config, x: Precision, weights: Precision, bias: Precision, taps: int = 1) -> Precision:
    product = _product(x, weights)
    products = Precision(product.width + (taps - 1).bit_length(), product.exponent, product.signed)
    return _bounded(config, _either(products, bias, carry=1), x, weights, bias)


def of_merge(config: Config, function: str, a: Precision, b: Precision) -> Precision:
    if function == "Mul":
        return _bounded(config, _product(a, b))
    if function in ("Max", "Min"):
        return a if a == b else _either(a, b)
    total = _either(a, b, carry=1)
    return _bounded(config, Precision(total.width, total.exponent, total.signed or function == "Sub"))


def of_concatenation(config: Config, a: Precision, b: Precision) -> Precision:
    if a == b:
        return a
    both = _either(a, b)
    rounding = b.rounding if a.rounding == "TRN" else a.rounding
    overflow = b.overflow if a.overflow == "WRAP" else a.overflow
    return _bounded(config, Precision(both.width, both.exponent, both.signed, rounding, overflow))


def of_average(x: Precision, taps: int) -> Precision:
    extra = (taps - 1).bit_length()
    return Precision(x.width + 2 * extra, x.exponent - extra, x.signed)


def of_slope(slope: float, most_bits: int = 8) -> Precision:
    """For one that is positive."""
    whole_bits, exact = math.frexp(slope)[1], slope.as_integer_ratio()[0]
    width = min((exact // (exact & -exact)).bit_length(), most_bits)
    return Precision(width, whole_bits - width, signed=False)
