"""What becomes of the bias of a QDQ layer."""

from dataclasses import dataclass, field

import numpy as np

from prover.formats.onnx.catalogue import ACTIVATIONS, CROSSED
from prover.formats.onnx.faults import refuted_outside, refuted_unless
from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Quantised, Value
from prover.formats.reading.call import unknown_unless
from prover.formats.reading.scaling import Scaling
from prover_encodings.algebra import signed
from prover_encodings.shapes import is_fixed, size

from .call import Call


@dataclass(frozen=True)
class Bias:
    """`fuses` if the runtime's kernel takes the `integers`, and `suits` if they are in the units of the sum.

    `error` is how many units more they are than the bias that the file means.
    """

    integers: Value | None = None
    fuses: bool = False
    suits: bool = False
    error: Array = field(default_factory=lambda: np.zeros(1))


def of_layer(call: Call, x: Scaling, weights: Scaling | None, runtime_quantises: bool) -> Bias:
    """`weights` is None if their scales are not by output."""
    bias, plain = call.optional(2), call.get("alpha", 1.0) == call.get("beta", 1.0) == 1
    with np.errstate(all="ignore"):
        unit = x.scale * weights.scale if weights and x.is_single else None
    if not bias:
        _doubt_an_add(call, unit)
        return Bias()
    if bias.stored:
        return _stored(call, bias.stored, unit, plain)
    unknown_unless(
        not bias.dequantised or not runtime_quantises, "its bias is dequantised in a way that is not modelled"
    )
    data = bias.data
    if data is None or unit is None or data.ndim != 1 or unit.size not in (1, data.size):
        return Bias()
    whole = _in_units(data, unit)
    if not runtime_quantises or (call.node.op == "ConvTranspose" and unit.size > 1):
        doubtful = call.scope.is_quantised(call.node, CROSSED | ACTIVATIONS) and not (np.abs(whole) < 2.0**30).all()
        unknown_unless(not doubtful, "the runtime may quantise its float bias, which would hardly fit int32")
        return Bias()
    rule = "the runtime divides a float bias by sx * sw, and that must fit the int32 that it is converted to"
    refuted_unless("bias.finite", np.isfinite(whole).all(), rule)
    for end in whole.min(initial=0), whole.max(initial=0):
        refuted_outside("bias.q", int(np.clip(end, -(2.0**62), 2.0**62)), signed(32), rule)
    return Bias(Value.of(whole.astype(np.int32)), plain, plain, np.full(1, 0.5))


def _in_units(real: Array, unit: Array) -> Array:
    """A channel whose scale is 0 needs no bias of 0, whatever the runtime makes of the quotient."""
    with np.errstate(all="ignore"):
        return np.where(real == 0, 0, np.rint(real / unit)).astype(np.float64)


def _stored(call: Call, bias: Quantised, unit: Array | None, plain: bool) -> Bias:
    if bias.value.dtype != "int32":
        return Bias()
    scale, centred, is_gemm = bias.scaling.scale, not bias.scaling.zero.any(), call.node.op == "Gemm"
    if unit is None or (scale.size != unit.size and 1 not in (scale.size, unit.size)):
        unknown_unless(not centred or is_gemm or not bias.fuses, "its scales and its bias's do not lie along one axis")
        return Bias(bias.value, plain and is_gemm and bias.fuses)
    agrees = centred and np.allclose(scale, unit, 1e-3, 0)
    fuses = plain and bias.fuses and (is_gemm or (centred and np.allclose(scale, unit, 1e-2, 1e-6)))
    if not (agrees or fuses):
        fault = "a bias that does not have the scale sx * sw and the zero point 0"
        call.draft.warn(f"{call.place} has {fault}; so it is no part of the sum", topic=fault)
    shape = bias.value.shape
    by_channel = shape is not None and is_fixed(shape) and size(shape[:-1]) == 1
    return Bias(bias.value, fuses, plain and agrees and by_channel, _error(bias, unit) if by_channel else np.zeros(1))


def _error(bias: Quantised, unit: Array) -> Array:
    """Of a bias that is no constant, at its greatest."""
    stored = np.full(1, 2.0**31) if bias.value.data is None else bias.value.data.astype(np.float64).ravel()
    if len({stored.size, unit.size, bias.scaling.zero.size} - {1}) > 1:
        return np.zeros(1)  # the kernel refuses it
    with np.errstate(all="ignore"):
        real = (stored - bias.scaling.zero) * bias.scaling.scale
        return np.where(unit == 0, np.where(real == 0, 0, -np.inf), stored - real / unit)


def _doubt_an_add(call: Call, unit: Array | None) -> None:
    """The runtime takes an Add into a MatMul of more than two axes if it knows their lengths, which it may."""
    scope, node = call.scope, call.node
    readers = [reader for name in node.outputs for reader in scope.followers(name)]
    if node.op != "MatMul" or unit is None or [reader.op for reader in readers] != ["Add"]:
        return
    for bias in scope.call_of(readers[0]).given:
        steps = bias.stored.value.data if bias.stored and bias.stored.value.dtype == "int32" else None
        if bias.data is not None and bias.shape == call[1].dims[-1:]:
            quantised = scope.is_quantised(readers[0], CROSSED | ACTIVATIONS)
            steps = _in_units(bias.data, unit) if quantised and unit.size in (1, bias.data.size) else None
        small = steps is None or (np.abs(steps.astype(float)) < 2.0**30).all()
        unknown_unless(small, "the runtime may take the Add after it into its sum, where that would hardly fit int32")
