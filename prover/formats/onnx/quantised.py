"""Conversions between floats and quantised integers."""

from dataclasses import replace

import numpy as np

from prover.formats.reading.call import NotModelled, unknown_unless
from prover.formats.reading.scaling import Scaling
from prover_encodings.algebra import signed
from prover_encodings.errors import NeedsShape, expect
from prover_encodings.operators.conversion import Quantise
from prover_encodings.operators.movement import Pick
from prover_encodings.operators.onnxruntime import DynamicQuantise
from prover_encodings.operators.pointwise import Subtract
from prover_encodings.shapes import fixed, size

from .catalogue import DEQUANTISE, QUANTISE
from .faults import refuted_outside, refuted_unless
from .protos import TYPE_NAMES
from .scope import Call, Handler, from_end
from .values import NARROW, NIBBLES, HidesIntegers, Quantised, Value


def scaling(call: Call, place: int, dtype: str) -> Scaling:
    """The scale at an input, and the zero point after it, whose type is `dtype` if it is left out."""
    scale = call.constant(place)
    zero = call.constant(place + 1) if call.optional(place + 1) else None
    dtype = dtype if zero is None else call[place + 1].dtype
    unknown_unless(scale.dtype == np.float32 and dtype in (*NARROW, "int32"), f"{dtype} with {scale.dtype}")
    unknown_unless(scale.ndim <= 1 and not call.get("block_size", 0), "it is quantised in blocks")
    expect(scale.size and (zero is None or zero.size), "a scale or zero point is empty")
    zeros = np.zeros(1, dtype.replace("4", "8")) if zero is None else zero.ravel()
    return Scaling(scale.ravel(), zeros, has_zero=zero is not None, nibbles=dtype in NIBBLES)


def operand(call: Call, place: int) -> Quantised:
    """An input that is followed by its scale and zero point."""
    x = call[place]
    found = scaling(call, place + 1, x.dtype)
    unknown_unless(x.is_integer, "the type of an operand is not known")
    expect(found.dtype == x.dtype, f"input {place} is {x.dtype}, but its zero point is {found.dtype}")
    if found.is_single and x.known is None:
        scale = found.scale.item()
        call.scope.change(x, zero_point=found.zero.item(), scale=scale if 0 < scale < np.inf else None)
    return Quantised(x, found)


def _along_axis(call: Call, found: Scaling) -> Scaling:
    if found.is_single:
        return found
    axis = from_end(call.get("axis", 1), len(call[0].dims))
    suits = call[0].dims[axis] in (None, found.scale.size) and found.zero.size in (1, found.scale.size)
    expect(suits, f"{found.scale.size} scales and {found.zero.size} zero points do not suit its input")
    unknown_unless(call[0].dims[axis], "the length of its axis is free")
    return replace(found, axis=axis)


def quantised_type(call: Call) -> str:
    return TYPE_NAMES.get(call.get("output_dtype", 0) or -1, "uint8")


def _quantise(call: Call) -> Value:
    x, y = call[0], _along_axis(call, scaling(call, 1, quantised_type(call)))
    unknown_unless(
        x.dtype == "float32" and y.dtype != "int32" and call.get("precision", 0) in (0, 1), "it is not float32"
    )
    if x.stored and x.stored.scaling.same(y) and (x.stored.early or _round_trips(y)):
        return x.stored.value
    divides = x.known is not None or (np.abs(y.scale) > 0).all()
    refuted_unless("scales.finite", divides, "a scale must be neither 0 nor a NaN, or a NaN is converted to an integer")
    _unknown_unless_scales(call, y.is_positive and np.isfinite(y.scale).all())
    operator = Quantise(tuple(y.scale.tolist()), tuple(y.zero.tolist()), y.axis)
    (result,) = call.move(operator, x, dtype=y.dtype)
    call.scope.change(result, zero_point=y.zero.item() if y.is_single else 0)
    return result


def _unknown_unless_scales(call: Call, usable: object) -> None:
    if not usable:
        warning = f"{call.place} has a scale that is not a positive number, so its result may be anything"
        call.draft.warn(warning, topic="scale")
        raise NotModelled


def _round_trips(scaling: Scaling) -> bool:
    return bool(0 < scaling.scale[0] < 1e30)


def dequantise(call: Call) -> Value:
    """Makes no floats yet, unless the integers may wrap on their way: a fused group never needs them."""
    centred = _centred(call)
    unknown_unless(call.get("output_dtype", 0) in (0, 1), "it is not float32")
    x = operand(call, 0)
    # Only weights and biases may have other scales: the largest of some integers would not be the largest float.
    usable = np.isfinite(x.scaling.scale).all() and (x.scaling.is_positive or x.value.data is not None)
    _unknown_unless_scales(call, usable)
    found = _along_axis(call, x.scaling)
    unknown_unless(0 not in (x.value.shape or ()), "an operand is empty")
    result = Value("float32", x.value.shape, stored=Quantised(x.value, found, call.node.name))
    if centred:
        scales = replace(found, zero=np.zeros_like(found.zero))
        floats = call.scope.dequantised(centred, scales, call.node.name, call.node.proto.op_type)
        return replace(floats, stored=result.stored)
    return result


def _centred(call: Call) -> Value | None:
    """A zero point is taken off in int32, where only an int32 can wrap. None if nothing can.

    It is claimed whatever the scales are, and even if the floats are not modelled.
    """
    x, zero = call[0], call.optional(2)
    if not zero or zero.dtype != "int32" or (zero.data is not None and not zero.data.any()):
        return None
    try:
        unknown_unless(x.dtype == "int32" and x.shape is not None, "the type or the shape of an operand is not known")
        zero = _spread(call, zero)
        if x.data is None or zero.data is None:
            return call.emit(Subtract(), x, zero, zero=0)
    except NotModelled as error:
        raise HidesIntegers(*error.args) from None
    except NeedsShape:
        raise HidesIntegers(call.scope.ask_for_shape()) from None
    exact = x.data.astype(np.int64) - zero.data
    for end in exact.min(initial=0), exact.max(initial=0):
        refuted_outside("out", int(end), signed(32), "a constant less its zero point must fit int32")
    return None


def _spread(call: Call, zero: Value) -> Value:
    """A zero point for the tensor, for each index of an axis or for each block, shaped to suit the first operand."""
    dims, block = call[0].dims, call.get("block_size", 0)
    if size(fixed(zero.dims)) == 1:
        return call.reshaped(zero, ()) if zero.dims else zero
    axis = from_end(call.get("axis", 1), len(dims))
    (length,) = fixed((dims[axis],))
    if not block:
        expect(zero.dims == (length,), "its zero points do not suit its input")
        return call.reshaped(zero, (length, *(1,) * (-1 - axis)))
    blocks = [-(-n // block) if a == axis else n for a, n in enumerate(fixed(dims), -len(dims))]
    expect(block > 0 and list(zero.dims) == blocks, "its zero points do not suit its blocks")
    places = tuple(place // block for place in range(length))
    return call.move(Pick(tuple(places if a == axis else None for a in range(-len(dims), 0))), zero)[0]


def dynamic(call: Call, x: Value) -> list[Value]:
    unknown_unless(x.dtype == "float32", "it is not float32")
    values, scale, zero = call.emit_many(DynamicQuantise(), [x], ["uint8", "float32", "uint8"])
    return [values, replace(scale, shape=()), replace(zero, shape=())]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(QUANTISE, _quantise),
    **dict.fromkeys(DEQUANTISE, dequantise),
    "DynamicQuantizeLinear": lambda call: dynamic(call, call[0]),
}
