"""The layers that ExecuTorch asks of XNNPACK, whether a `.pte` file holds them or a `.pt2` is lowered to them."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
from numpy.typing import NDArray

from prover.formats import aten
from prover.formats.reading.call import unknown_unless
from prover.runtimes.executorch.call import Call, Held, View, plain
from prover.runtimes.executorch.layers import TorchLayer
from prover.runtimes.executorch.moves import clamped
from prover.runtimes.faults import MISCOMPUTES, STOPS, BrokenLimit, off_by, refuted_outside
from prover.runtimes.xnnpack.arithmetic import (
    LOST_IN_FLOATS,
    ArmXnnpack,
    Xnnpack,
    check_factors,
    factors,
    lost_in_floats,
)
from prover.runtimes.xnnpack.values import Refused, Value, check_scales
from prover_encodings.operators.faults import Check
from prover_encodings.operators.hybrid import Hybrid
from prover_encodings.operators.linear import Dense
from prover_encodings.operators.pointwise import Clamp

P = ParamSpec("P")

XNNPACK = Xnnpack()

_ON_X86 = "XNNPACK runs on x86-64; on Arm it may add two products in an int16, which weights of -128 can overflow"
_ASSERTS = "XNNPACK is built without C's assert, which stops at the scales of an addition or a product of this model"


def refusing(kernel: Callable[P, Any]) -> Callable[P, Any]:
    @wraps(kernel)
    def guarded(*args: P.args, **keywords: P.kwargs) -> Any:
        try:
            return kernel(*args, **keywords)
        except Refused as refusal:
            raise BrokenLimit(refusal.site, refusal.value, refusal.limit, refusal.rule, STOPS) from None

    return guarded


def value(x: aten.Value) -> Value:
    scaling = x.quantisation
    unknown_unless(
        x.dtype == "int8" and scaling and scaling.scales.size == 1, f"tensor {x.name!r} is not int8 with one scale"
    )
    assert scaling
    return Value(x.name, x.dtype, np.float32(scaling.scales[0]), int(scaling.zeros[0]))


def is_dynamic(x: aten.Value) -> bool:
    return bool(x.quantisation and x.quantisation.row_axes)


def weighted_sum(layer: TorchLayer, bias: NDArray[Any] | None, checks: Sequence[Check] = ()) -> Held:
    call, weights = layer.call, layer.weights
    x, y, scales = value(layer.x), value(call.y), layer.weight_scales().astype(np.float32)
    unknown_unless(weights.dtype in ("int8", "int4"), f"its weights are {weights.dtype}")
    check_scales(weights.name, scales)
    found = factors(x, scales, y)
    check_factors(found)
    requantiser = XNNPACK.requantiser(found, y, call.step.ends)
    bare = layer.operator(-1) if len(layer.window) == 2 else Dense()
    if ArmXnnpack().with_lanes(bare, weights.dtype, call.constant(weights)) != bare:
        call.draft.assume("runtime", _ON_X86)
    return layer.summed(x.zero, bias, XNNPACK.accumulator(weights.dtype), requantiser, checks)


def dynamic_sum(layer: TorchLayer) -> Held:
    """It quantises each row of a dense layer's operand, and each image of a convolution's."""
    call, x, weights, scaling = layer.call, layer.x, layer.weights, layer.weights.quantisation
    unknown_unless(weights.dtype in ("int8", "int4") and call.y.dtype == "float32", "it is dynamic, with other types")
    unknown_unless(
        len(layer.window) in (0, 2) and not any(s.transposed for s in layer.window), "it is dynamic, with that window"
    )
    accumulator, blocks = XNNPACK.accumulator(weights.dtype), 0
    if scaling and scaling.block:
        blocks, scales = layer.taps // scaling.block, scaling.scales
        unknown_unless(
            not layer.window and scales.size * scaling.block == weights.size, "its blocks are not parts of rows"
        )
    else:
        scales = layer.weight_scales()
    check_scales(weights.name, scales)
    first = layer.view or plain(x.rank)
    view = (first[0], *first[2:], first[1]) if layer.window else first
    inner: Any = {"conv": layer.operator(-1, accumulator=accumulator)}
    inner = inner if layer.window else {"dense": Dense(rows=True, accumulator=accumulator)}
    row = x.size // x.shape[0] if layer.window else layer.taps
    narrow = tuple(scales.astype(np.float32).tolist())
    operator = Hybrid(row, narrow, asymmetric=True, gain=True, reordered=True, blocks=blocks, **inner)
    bias = [call.stored(call.constant(layer.bias, "float32").ravel(), layer.bias.name)] if layer.bias else []
    shape = None if layer.window else call.y.shape
    y = call.emit(operator, call.read(x, view), layer.stored_weights(), *bias, shape=shape)
    return clamped(call, Held(y, view), call.step.ends)


def add(call: Call, a: aten.Value, b: aten.Value, subtract: bool) -> Held:
    """Outside the ratios that it only asserts, its shift may pass an int32's."""
    first, second, y = value(a), value(b), value(call.y)
    least, most = sorted(float(x.scale / y.scale) for x in (first, second))
    rule = "its operands' scales must be below 2^20 times its result's"
    refuted_outside("ratio", math.frexp(min(most, 2.0**128))[1], (-149, 20), rule, MISCOMPUTES)
    unknown_unless(
        most >= 2**-11, "its operands' scales are below 2^-11 times its result's, where a shift is undefined"
    )
    if least < 2**-10 or most >= 2**8:
        call.draft.assume("runtime", _ASSERTS)
    return call.elementwise(XNNPACK.add(first, second, y, call.step.ends, subtract), a, b)


def multiply(call: Call, a: aten.Value, b: aten.Value) -> Held:
    first, second, y = value(a), value(b), value(call.y)
    if not 2**-16 <= first.scale * second.scale / y.scale < 2**8:
        call.draft.assume("runtime", _ASSERTS)
    return call.elementwise(XNNPACK.multiply(first, second, y, call.step.ends), a, b)


def clamp(call: Call, x: aten.Value) -> Held:
    stored, y = value(x), value(call.y)
    if (stored.scale, stored.zero) == (y.scale, y.zero):
        return call.elementwise(Clamp(*y.clamp(call.step.ends)), x)
    return call.elementwise(XNNPACK.table("identity", stored, y, y.clamp(call.step.ends)), x)


def mean(call: Call, x: aten.Value, view: View | None) -> Held:
    """Of each image. `view` makes it NCHW."""
    unknown_unless(
        x.rank == call.y.rank == 4 and call.step.ends == aten.UNBOUNDED, "it drops its axes, or has an activation"
    )
    stored, y, shape = value(x), value(call.y), tuple(call.y.shape[axis] for axis in view or plain(4))
    count = x.size // call.y.size
    unknown_unless(0 < count < 1 << 23, "it sums too many values for a float32 to count")
    unknown_unless(
        np.isfinite(stored.scale / y.scale * np.float32(count << 9)), "a float32 overflows between its scales"
    )
    operator = XNNPACK.total(stored, y, (2, 3), count, mean=True)
    steps = lost_in_floats(operator, float(stored.scale) / float(y.scale) / count, count, stored, y)
    checks = list(off_by(steps, "zero_point", LOST_IN_FLOATS))
    return Held(call.emit(operator, call.read(x, view), shape=shape, checks=checks), view)
