"""The functions that hls4ml looks up in tables: sigmoid, tanh and softmax.

Only the entries that an input can reach are claimed to fit.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from prover.formats.hls4ml.precision import Precision
from prover.formats.onnx.protos import Array
from prover.formats.reading.call import unknown_unless
from prover_encodings.operators.fixed_types import FixedFunction
from prover_encodings.shapes import fixed
from prover_encodings.window import Slide

from ..pools import greatest
from ..signals import MOST, Signal, combined, constant, emit
from .accumulation import Products, accumulate
from .datapath import Datapath, Fixed, in_steps

_TABLE = Precision(18, -10)
_SOFTMAX = Precision(18, -10, rounding="RND", overflow="SAT")
_MOST_ADDRESS_BITS = 16
_MOST_ENTRY_BITS = 36  # a float32 that is too large to keep has that many zeros at its end
_LARGEST = float(MOST >> 1)

Function = Callable[[Array], Array]


def _exp(x: Array) -> Array:
    return np.exp(x.astype(np.float64)).astype(np.float32)


_CURVES: dict[str, tuple[int, Function]] = {
    "Sigmoid": (4, lambda x: (1 / (1 + _exp(-x)).astype(np.float64)).astype(np.float32)),
    "Tanh": (3, lambda x: np.tanh(x.astype(np.float64))),
}
"""Each table spans a power of two, with 0 in its middle."""


def curve(path: Datapath, x: Fixed) -> Fixed:
    span, function = _CURVES[path.layer.function]
    bits = _address_bits(path)
    unknown_unless(x.kind.exponent <= 0, "its input's steps are over 1")
    place = path.cast(x, Precision(32, span - bits, rounding="TRN_ZERO"), "index")
    table = Precision(bits, span - bits, overflow="SAT")
    return path.result(_looked_up(path, path.cast(place, table), function, "table", _TABLE))


def softmax(path: Datapath, x: Fixed) -> Fixed:
    call, settings, dims = path.call, path.layer.settings, fixed(x.root.dims)
    method = settings.option("implementation", "stable")
    unknown_unless(
        method in ("latency", "stable") and not settings.has_attribute("inp_norm"), f"of its implementation, {method}"
    )
    unknown_unless(len(dims) == 2 and call.get("axis", -1) in (-1, 1), "hls4ml takes it over all the elements")
    bits = inverse_bits = min(_address_bits(path), x.kind.width, (settings.attribute("inv_table") or _SOFTMAX).width)
    if method == "stable":
        x = _below_the_greatest(path, x)
        bits = min(bits, x.kind.width)
    function: Function = _exp if method == "latency" else lambda below: _exp(-below)
    powers = _looked_up(path, _address(path, x, bits), function, "exp_table", _SOFTMAX)

    accum = settings.precision("accum") or _SOFTMAX
    if path.config.provisional:
        accum = accum.widened((0, dims[1] * powers.limit[1]), powers.exponent)
        path.note("accum", accum, None, settings.has_attribute("accum"))
    terms = path.cast(powers, accum, "accum")
    unknown_unless(accum.overflow != "SAT_ZERO", "its accumulator saturates to 0")
    ones = in_steps(np.ones((1, dims[1])), Precision(1, signed=False))
    total = accumulate(path, Products("softmax", terms, ones, disorder="it adds in a tree"), None, accum)
    if method == "stable" and terms.limit[0] >= 0 and (accum.overflow != "WRAP" or total.limit[0] >= 0):
        # The greatest input's own term is the table's first, which ranges alone do not show.
        first = accum.fit(accum.cast(powers.kind.fit(powers.kind.level(1.0)), powers.kind.exponent))
        total = path.apply("maximum", total, in_steps(np.array(first), accum, coarsest=True))

    total = _held(path, total, "inv_inp", _SOFTMAX)
    inverse = _looked_up(path, _address(path, total, inverse_bits), lambda sum_: 1 / sum_, "inv_table", _SOFTMAX)
    return path.result(path.apply("product", terms, inverse))


def _below_the_greatest(path: Datapath, x: Fixed) -> Fixed:
    """hls4ml holds that in its input's type without the sign bit."""
    call, (rows, length) = path.call, fixed(x.root.dims)
    unknown_unless(x.kind.width > x.kind.signed, "its input has only a sign")
    best = greatest(call, x.on(call.reshaped(x.root, (rows, length, 1))).signal, (Slide(length),), -1)
    best = replace(best, root=call.reshaped(best.root, (rows, 1)))
    gap = Fixed(combined(call, [(best, np.array(1)), (x.signal, np.array(-1))]), x.exponent)
    gap = path.apply("maximum", gap, in_steps(np.array(0), Precision(1, x.exponent)))
    return path.cast(gap, Precision(x.kind.width - x.kind.signed, x.kind.exponent, signed=False), "inp_norm")


def _address_bits(path: Datapath) -> int:
    size = path.layer.settings.option("table_size", "1024")
    sizes = {str(1 << bits): bits for bits in range(1, _MOST_ADDRESS_BITS + 1)}
    unknown_unless(size in sizes, f"its table's size is not a power of two up to {1 << _MOST_ADDRESS_BITS}")
    return sizes[size]


def _address(path: Datapath, x: Fixed, bits: int) -> Fixed:
    """The top bits of its type."""
    unknown_unless(bits <= x.kind.width, "its table has more entries than its index has values")
    return path.cast(x, Precision(bits, x.kind.whole_bits - bits, x.kind.signed))


def _held(path: Datapath, x: Fixed, variable: str, default: Precision) -> Fixed:
    """hls4ml reads a table's types only as attributes, and ignores them under `Precision`."""
    kind = path.layer.settings.attribute(variable) or default
    if path.config.provisional and (wider := kind.widened(x.limit, x.exponent)) != kind:
        kind = path.note(variable, wider, None, is_attribute=True) if wider.width <= _MOST_ENTRY_BITS else kind
    return path.cast(x, kind, variable)


def _looked_up(path: Datapath, x: Fixed, function: Function, variable: str, default: Precision) -> Fixed:
    kind, (lo, hi) = path.layer.settings.attribute(variable) or default, x.limit
    unknown_unless(kind.width <= _MOST_ENTRY_BITS, f"its {variable}_t has over {_MOST_ENTRY_BITS} bits")
    with np.errstate(all="ignore"):
        entries = function(np.ldexp(np.arange(lo, hi + 1), x.exponent).astype(np.float32)).astype(np.float64)
        steps = np.clip(np.ldexp(entries, -kind.exponent), -_LARGEST, _LARGEST)
    table = [replace(kind, exponent=0).level(entry) for entry in steps.tolist()]
    index = combined(path.call, [(x.signal, np.array(1))], -lo)
    root = emit(path.call, FixedFunction("lookup"), index.root, constant(table))
    path.warn_of_rounding(variable, kind)
    return _held(path, Fixed(Signal(root, (min(table), max(table))), kind.exponent), variable, default)
