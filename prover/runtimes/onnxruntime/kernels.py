"""The other quantised kernels, for QOperator nodes and fused QDQ groups alike."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import zip_longest

import msgspec
import numpy as np

from prover.formats.onnx.faults import refuted_outside, refuted_unless
from prover.formats.onnx.floats import softmax_axes
from prover.formats.onnx.inference import broadcast
from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import BYTES, Quantised, Value
from prover.formats.onnx.windows import counted_window, layout, pool_window
from prover.formats.reading.call import unknown_unless
from prover.formats.reading.scaling import Scaling
from prover_encodings.errors import NeedsShape
from prover_encodings.operators.onnxruntime import (
    Affine,
    QLinearAdd,
    QLinearAveragePool,
    QLinearGlobalPool,
    QLinearSoftmax,
    fused_multiply_add,
)
from prover_encodings.operators.pointwise import Table
from prover_encodings.shapes import Shape, size
from prover_encodings.window import Slide

from .call import Call
from .floats import float_error
from .meaning import miscomputes

# The runtime's logistic function is 1/2 + x * P(x^2) / Q(x^2) on -18..18. Highest powers first.
_P = (4.37031012579801e-11, 1.15627324459942e-07, 6.08574864600143e-05, 8.51377133304701e-03, 2.48287947061529e-01)
_Q = (
    *(6.10247389755681e-13, 5.76102136993427e-09, 6.29106785017040e-06),
    *(1.70198817374094e-03, 1.16817656904453e-01, 9.93151921023180e-01),
)


def affine(found: Scaling) -> Affine:
    unknown_unless(found.is_single and found.dtype in BYTES, "it needs 8-bit tensors with one scale each")
    unknown_unless(found.is_positive and found.scale.item() < np.inf, "a scale is not a positive number")
    return Affine(found.scale.item(), found.zero.item())


def _offset(call: Call, y: Scaling, *operands: Quantised) -> int:
    unknown_unless(all(x.scaling.dtype == y.dtype for x in operands), "its tensors differ in type")
    return 0 if call.runtime.optimisers[0].held(y) == y.dtype else 128


def assume_x86(call: Call) -> None:
    """For a layer that x86 and Arm may round a step apart. Only x86's result is followed."""
    if len(call.runtime.optimisers) > 1:
        text = "quantised Add, Mul and the like round as on x86; the runtime arm-neon has Arm's rounding"
        call.draft.assume("runtime", text, "arm-neon")


def add(call: Call, y: Scaling, a: Quantised, b: Quantised) -> Value:
    # The kernel takes an operand that is constant along its inner loop second.
    lengths = zip_longest(*((x.value.shape or ())[::-1] for x in (a, b)), fillvalue=1)
    is_constant = [m == 1 for m, n in lengths if (m, n) != (1, 1)] or [True]
    if len(set(is_constant)) > 1 and _order_matters(call, y, a, b):
        text = "onnxruntime keeps the layout around an Add that broadcasts its first operand, or a tie may move a step"
        call.draft.assume("runtime", text)
    return _binary(call, "Add", y, *((b, a) if is_constant[0] else (a, b)))


def _order_matters(call: Call, y: Scaling, a: Quantised, b: Quantised) -> bool:
    """Whether an Add gives another result for some two values if its operands change places."""
    offset = _offset(call, y, a, b)
    values = np.arange(y.limit[0], y.limit[1] + 1, dtype=np.float32) + offset
    results = []
    for first, second in (a, b), (b, a):
        operator = call.runtime.binary("Add", affine(first.scaling), affine(second.scaling), affine(y), offset)
        if not isinstance(operator, QLinearAdd):
            return False
        first_ratio, second_ratio, start = operator.constants
        with np.errstate(all="ignore"):
            inner = fused_multiply_add(values, float(second_ratio), start)
            total = fused_multiply_add(values[:, None], float(first_ratio), inner)
        results.append(np.rint(total).clip(values[0], values[-1]))
    return not np.array_equal(results[0], results[1].T)


def multiply(call: Call, y: Scaling, a: Quantised, b: Quantised) -> Value:
    return _binary(call, "Mul", y, a, b)


def _binary(call: Call, op: str, y: Scaling, a: Quantised, b: Quantised) -> Value:
    operator = call.runtime.binary(op, affine(a.scaling), affine(b.scaling), affine(y), _offset(call, y, a, b))
    rule = "the kernel's ratios of scales must be finite in float32, or it converts an infinity or a NaN to int32"
    refuted_unless("scales.finite", np.isfinite(operator.constants).all(), rule)
    assume_x86(call)
    if a.value.shape is not None and b.value.shape is not None:
        with suppress(NeedsShape):
            return call.emit(operator, a.value, b.value, zero=affine(y).zero_point)
    # No claim depends on which elements meet, so any two will do.
    shape = None if a.value.shape is None or b.value.shape is None else broadcast([a.value.shape, b.value.shape])
    return call.emit(operator, *(call.anything(y.dtype, shape) for _ in (a, b)), zero=affine(y).zero_point)


def global_pool(call: Call, y: Scaling, x: Quantised) -> Value:
    _offset(call, y, x)
    pixels = size(layout(call, x.value.dims)[1])
    is_fused = all(each.fuses_alike([y, x.scaling]) for each in call.runtime.optimisers)
    slack = 0 if is_fused else math.ceil(float_error(pixels) * 255 * pixels)
    operator = QLinearGlobalPool(affine(x.scaling), affine(y), bool(call.get("channels_last", 0)), slack)
    refuted_outside("pool.pixels", pixels, (0, (1 << 24) - 1), "the runtime raises an error for 2^24 pixels or more")
    factor = min(max(operator.factor(pixels), 2.0**-150), 2.0**128)
    rule = (
        f"the multiplier sx / (sy * pixels) is {factor:.3g}; the runtime raises an error unless it lies in 2^-32..2^8"
    )
    refuted_outside("pool.exponent", math.frexp(factor)[1] - 1, (-32, 7), rule)
    return call.emit(operator, x.value, zero=affine(y).zero_point)


def average_pool(call: Call, y: Scaling, x: Quantised) -> Value:
    axis, image = layout(call, x.value.dims)
    window = pool_window(call, image)
    unknown_unless(all(slide.dilation == 1 for slide in window), "it is dilated")
    if call.get("kernel_shape", ()) == image and not any(call.get("pads", ())) and not any(s.before for s in window):
        return global_pool(call, y, x)
    unknown_unless(
        affine(x.scaling).scale * 256 * size(call.get("kernel_shape", ())) < 2.0**127, "its float sum may be infinite"
    )
    # This kernel counts the whole window, even where rounding up takes it past the padding.
    counted = tuple(Slide(1, before=s.before, after=s.after) for s in window) if counted_window(call, image) else ()
    operator = QLinearAveragePool(
        affine(x.scaling), window, axis, counted, output=affine(y), offset=_offset(call, y, x)
    )
    operator = msgspec.structs.replace(
        operator, saturates=call.runtime.conversions_saturate and not operator.always_fits
    )
    result = call.emit(operator, x.value, zero=affine(y).zero_point)
    if (
        counted
        and _overhangs(call, image)
        and any(each.fuses_alike([y, x.scaling]) for each in call.runtime.optimisers)
    ):
        rule = "the kernel divides by the whole window even where ceil_mode takes that past the padding"
        miscomputes(call, "pool.count", rule)
    return result


def _overhangs(call: Call, image: Shape) -> bool:
    """Whether rounding up adds a window. At some length of a free axis it does, unless the stride is 1."""
    slides = zip(pool_window(call, image), counted_window(call, image), image, strict=True)
    return any(whole.outputs(n) > own.outputs(n) if n else whole != own for whole, own, n in slides)


def softmax(call: Call, y: Scaling, x: Quantised) -> Value:
    _offset(call, y, x)
    axes = softmax_axes(call, len(x.value.dims), call.get("opset", call.opset))
    return call.emit(QLinearSoftmax(affine(x.scaling), affine(y), axes), x.value, zero=affine(y).zero_point)


def table(call: Call, y: Scaling, x: Quantised, function: Callable[[Array], Array] = np.asarray) -> Value:
    """Dequantises each of the 256 values, applies a function and quantises, as the runtime does once."""
    (lo, hi), source = x.scaling.limit, affine(x.scaling)
    with np.errstate(all="ignore"):
        real = function((np.arange(lo, hi + 1) - source.zero_point).astype(np.float32) * np.float32(source.scale))
    unknown_unless(not np.isnan(real).any(), "its table holds a NaN")
    zero = affine(y).zero_point
    return call.emit(Table(tuple(y.quantise(real).tolist()), lo), x.value, dtype=y.dtype, zero=zero)


def leaky_relu(call: Call, y: Scaling, x: Quantised) -> Value:
    alpha = np.float32(call.get("alpha", 0.01))
    return table(call, y, x, lambda v: np.where(v >= 0, v, v * alpha))


def sigmoid(call: Call, y: Scaling, x: Quantised) -> Value:
    return table(call, y, x, _logistic)


def _logistic(x: Array) -> Array:
    x = np.clip(x, -18, 18)

    def polynomial(coefficients: tuple[float, ...]) -> Array:
        result = np.zeros_like(x)
        for coefficient in np.array(coefficients, np.float32):
            result = fused_multiply_add(result, x * x, coefficient)
        return result

    return np.clip(polynomial(_P) * x / polynomial(_Q) + np.float32(0.5), 0, 1)


Kernel = Callable[..., Value]

KERNELS: dict[str, tuple[int, Kernel]] = {
    "Add": (2, add),
    "AveragePool": (1, average_pool),
    "GlobalAveragePool": (1, global_pool),
    "LeakyRelu": (1, leaky_relu),
    "Mul": (2, multiply),
    "Sigmoid": (1, sigmoid),
    "Softmax": (1, softmax),
}
"""By float operator: the number of operands, and the kernel that com.microsoft calls QLinear and that name."""
