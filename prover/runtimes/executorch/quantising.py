"""The operators of `quantized_decomposed`, as ExecuTorch's portable kernels run them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.aten import Quantisation, Step, Value
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.runtimes.executorch.call import Call, Held, Kernel, Result
from prover.runtimes.executorch.moves import clamped
from prover_encodings.algebra import Interval, contains, signed
from prover_encodings.operators.conversion import CastBits, Dequantise, Quantise
from prover_encodings.operators.floating import FloatArithmetic
from prover_encodings.operators.lanes import Lanes
from prover_encodings.sites import INTEGER_TYPES

QUANTISERS = "quantized_decomposed::quantize_per_tensor", "quantized_decomposed::quantize_per_channel"
DEQUANTISERS = "quantized_decomposed::dequantize_per_tensor", "quantized_decomposed::dequantize_per_channel"


def quantisation_of(step: Step) -> Quantisation | None:
    """Of a quantiser or a dequantiser, if it is constant and makes sense."""
    match step.args:
        case Value(), float() | int() as scale, int(zero), int(lo), int(hi), *_ if abs(zero) <= 1 << 31:
            found = Quantisation(np.array([scale], float), np.array([zero]), 0, (lo, hi))
        case Value() as x, Value(data=np.ndarray() as scales), zeros, int(axis), int(lo), int(hi), *_ if (
            step.op.endswith("channel") and -x.rank <= axis < x.rank and scales.shape == (x.shape[axis],)
        ):
            zeros = np.zeros(scales.shape, int) if zeros is None else getattr(zeros, "data", None)
            if zeros is None or zeros.shape != scales.shape:
                return None
            found = Quantisation(scales.astype(float), zeros.astype(np.int64), axis % x.rank, (lo, hi))
        case _:
            return None
    with np.errstate(over="ignore"):
        narrow = found.scales.astype(np.float32)
    is_usable = found.scales.size and ((narrow >= np.finfo(np.float32).tiny) & np.isfinite(narrow)).all()
    return found if is_usable and lo <= hi else None


def _along(values: NDArray[Any], scaling: Quantisation, rank: int) -> NDArray[Any]:
    return values.reshape(()) if values.size == 1 else values.reshape(-1, *(1,) * (rank - 1 - scaling.axis))


def quantised_by_torch(x: NDArray[Any], scaling: Quantisation, dtype: str) -> NDArray[Any]:
    """What lowering makes of a constant. It clamps in float32, where 2^31 - 1 is 2^31, which the cast makes -2^31."""
    with np.errstate(all="ignore"):
        steps = np.rint(x * _along(1 / scaling.scales, scaling, x.ndim).astype(np.float32))
        steps = steps + _along(scaling.zeros, scaling, x.ndim).astype(np.float32)
        steps = np.clip(steps, *np.array(scaling.limit or INTEGER_TYPES[dtype], np.float32))
        return np.where(steps < 2.0**31, steps, -(2.0**31)).astype(np.int64).astype(dtype)


def _constant_quantisation(call: Call) -> Quantisation:
    if not (found := quantisation_of(call.step)):
        raise NotModelled("its scales are not positive constants")
    return found


def quantise(call: Call, x: Value, *options: object, cast_bits: CastBits = 64) -> Result:
    """The kernel converts to an integer of `cast_bits`, and only then clamps."""
    scaling, dtype = _constant_quantisation(call), call.y.dtype
    unknown_unless(x.dtype == "float32" and dtype in INTEGER_TYPES, f"it goes from {x.dtype} to {dtype}")
    if (data := call.data(x)) is not None:
        return quantised_by_torch(data, scaling, dtype)
    unknown_unless(scaling.scales.size == 1 and scaling.limit, "it has a scale for each channel")
    view = call.view(x)
    return _quantised(
        call, Held(call.read(x, view), view), scaling.scales[0], scaling.zeros[0], scaling.limit, cast_bits
    )


def _quantised(call: Call, x: Held, scale: float, zero: int, limit: Interval | None, cast_bits: CastBits) -> Held:
    whole = INTEGER_TYPES[call.y.dtype]
    unknown_unless(
        contains(whole, limit or whole) and contains(whole, (zero, zero)), "its ends or zero point pass its type"
    )
    unknown_unless(contains(signed(17), whole), f"it quantises to {call.y.dtype}")
    if any(getattr(node.operator, "enclosed", False) for node in call.draft.nodes):
        call.draft.assume("tolerance", "each float operator comes within 6% of its real result")
    scales, zeros = (float(np.float32(scale)),), (int(zero),)
    operator = Quantise(scales, zeros, ties="away", through_int32=True, reciprocal=Lanes(), cast_bits=cast_bits)
    y = Held(call.emit(operator, x.index, zero=int(zero)), x.view)
    return clamped(call, y, limit) if limit and limit != whole else y


def dequantise(call: Call, x: Value, *options: object, out_dtype: object = None) -> Result:
    scaling = _constant_quantisation(call)
    unknown_unless(x.dtype in INTEGER_TYPES and call.y.dtype == "float32", f"it goes from {x.dtype} to {call.y.dtype}")
    scales = scaling.scales.astype(np.float32)
    if (data := call.data(x)) is not None:
        return np.asarray(
            (data - _along(scaling.zeros, scaling, x.rank)).astype(np.float32) * _along(scales, scaling, x.rank)
        )
    axis = call.view(x).index(scaling.axis) - x.rank if scales.size > 1 else -1
    return call.elementwise(Dequantise(tuple(scales.tolist()), tuple(scaling.zeros.tolist()), axis), x)


def _add(call: Call, *arguments: object) -> Held:
    """In floats. Each operand comes with its scale, zero point and ends, and then come the result's."""
    unknown_unless(len(arguments) == 14 and call.y.dtype == "uint8", "it is not the kernel for two uint8 tensors")
    reals = []
    for start in 0, 5:
        step = replace(call.step, args=arguments[start : start + 5], results=(replace(call.y, dtype="float32"),))
        (real,) = replace(call, step=step).made_by(dequantise)
        unknown_unless(isinstance(real, Held), "an operand is constant")
        reals.append(replace(step.results[0], name=f"{call.y.name}/{start}"))
        call.known[reals[-1].name] = real
    total = replace(call, step=step).elementwise(FloatArithmetic("add", enclosed=True), *reals)
    y = _constant_quantisation(replace(call, step=replace(call.step, args=(call.y, *arguments[10:]))))
    return _quantised(call, total, y.scales[0], y.zeros[0], y.limit, 64)


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(QUANTISERS, quantise),
    **dict.fromkeys(DEQUANTISERS, dequantise),
    "quantized_decomposed::add": _add,
}
