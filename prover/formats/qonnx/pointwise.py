"""Arithmetic on single elements. With a constant it lengthens a curve; between two signals it makes new integers."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import TensorProto

from prover.formats.onnx.scope import Call
from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.errors import expect
from prover_encodings.operators.floating import FloatFunction
from prover_encodings.operators.fpga import SizedSum
from prover_encodings.shapes import broadcast
from prover_encodings.sites import INTEGER_TYPES, Sizing

from .context import QonnxNode, Translator
from .curves import AFFINE, Curve, compressed, whole
from .operands import scaled, worth
from .signals import Signal, combined, emit

_FLOAT64_BITS = 52
_WIDEST_RATIO = 1 << 16


def _extend(layer: QonnxNode, place: int, curve: Curve) -> None:
    x = layer.signal(place)
    unknown_unless(x.root.is_integer or x.root.data is None, "it is a float constant, which is folded")
    unknown_unless(broadcast([x.root.dims, curve.shape]) == x.root.dims, "a constant widens it")
    unknown_unless(
        all(v.shape is not None and len(v.shape) <= len(x.root.dims) for v in layer.call.given), "of its rank"
    )
    layer.note(replace(x, curve=x.curve + curve))


def _variable(layer: QonnxNode) -> int:
    """Which of two operands is the signal. Of two constants, that is a quantised one, or the larger."""
    call = layer.call
    unknown_unless(len(call.inputs) == 2, "it has not two operands")
    if call[0].data is not None and call[1].data is not None:
        known = [name in layer.network.signals for name in call.node.inputs]
        return int((known[1], call.constant(1).size) > (known[0], call.constant(0).size))
    return int(call[0].data is not None)


def _with_constant(kind: str, layer: QonnxNode) -> None:
    place = _variable(layer)
    unknown_unless(kind not in ("divide", "leak") or place == 0, "it is not monotone")
    _extend(layer, place, Curve().then(kind, layer.call.constant(1 - place)))


def _add(sign: int, layer: QonnxNode) -> None:
    place, call = _variable(layer), layer.call
    if call[1 - place].data is None:
        layer.note(added(layer, layer.signal(0), layer.signal(1).then("multiply", sign)))
    elif place == 0:
        _extend(layer, 0, Curve().then("add", sign * call.constant(1)))
    else:
        _extend(layer, 1, Curve().then("multiply", sign).then("add", call.constant(0)))


def added(layer: QonnxNode, a: Signal, b: Signal) -> Signal:
    """An integer sum if one scale is a multiple of the other; otherwise the real sum, in fixed point."""
    call = layer.call
    unknown_unless(a.root.is_integer and b.root.is_integer, "an operand is a float")
    first, second = scaled(call, a), scaled(call, b)
    if first and second and a.in_hardware and b.in_hardware:
        unit = np.minimum(first[1], second[1])
        m, n = whole(first[1] / unit), whole(second[1] / unit)
        if m is not None and n is not None and max(m.max(), n.max()) <= _WIDEST_RATIO:
            total = combined(call, [(first[0], compressed(m)), (second[0], compressed(n))])
            return worth(replace(total, root=emit(call, SizedSum(Sizing(total.limit)), total.root)), unit)
    a, b = (worth(*found) if found else x for x, found in ((a, first), (b, second)))
    unknown_unless(a.curve.has_only(*AFFINE) and b.curve.has_only(*AFFINE), "an operand is not affine")
    reach = sum(float(np.abs(x.curve.gain).max()) * max(*map(abs, x.limit), 1) for x in (a, b))
    unknown_unless(0 < reach < math.inf, "its scales are 0, or too large")
    unit = np.asarray(2.0 ** (math.frexp(reach)[1] - _FLOAT64_BITS))
    total = combined(call, [(x, np.asarray(np.rint(x.curve.gain / unit), np.int64)) for x in (a, b)])
    return replace(worth(total, unit), in_hardware=False).then("add", a.curve.offset + b.curve.offset)


def _clip(call: Call) -> Curve:
    lo = call.constant(1) if call.optional(1) else call.get("min", -math.inf)
    hi = call.constant(2) if call.optional(2) else call.get("max", math.inf)
    return Curve().then("maximum", lo).then("minimum", hi)


def _hard_sigmoid(call: Call) -> Curve:
    line = Curve().then("multiply", call.get("alpha", 0.2)).then("add", call.get("beta", 0.5))
    return line.then("maximum", 0).then("minimum", 1)


_CURVES: dict[str, Callable[[Call], Curve]] = {
    "Ceil": lambda call: Curve().then("ceil"),
    "Clip": _clip,
    "Floor": lambda call: Curve().then("floor"),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda call: Curve().then("leak", call.get("alpha", float(np.float32(0.01)))),
    "Neg": lambda call: Curve().then("multiply", -1),
    "Relu": lambda call: Curve().then("maximum", 0),
    "Round": lambda call: Curve().then("even"),
    "Sigmoid": lambda call: Curve().then("sigmoid"),
    "Tanh": lambda call: Curve().then("tanh"),
}


def _function(layer: QonnxNode) -> None:
    _extend(layer, 0, _CURVES[layer.op](layer.call))


def _batch_normalisation(layer: QonnxNode) -> Value | None:
    call = layer.call
    dims, parameters = call[0].dims, [call.constant(place).astype(np.float64) for place in range(1, 5)]
    unknown_unless(not call.get("training_mode", 0) and len(dims) >= 2, "of its options")
    axis = -1 if layer.is_channels_last else 1 - len(dims)
    expect(all(p.size == (dims[axis] or p.size) for p in parameters), "its parameters do not suit its channels")
    gain, bias, mean, variance = (p.reshape(-1, *(1,) * (-1 - axis)) for p in parameters)
    with np.errstate(all="ignore"):
        gain = gain / np.sqrt(variance + call.get("epsilon", float(np.float32(1e-5))))
    curve = Curve().then("add", -mean).then("multiply", gain).then("add", bias)
    _extend(layer, 0, curve)
    if not layer.is_channels_last:
        return None
    return call.emit(
        FloatFunction("affine"), call[0], *(Value.of(np.array(c, np.float32)) for c in (gain, curve.offset))
    )


def _cast(layer: QonnxNode) -> None:
    unknown_unless(layer.call.get("to", 0) == TensorProto.FLOAT, "it leaves the floats")
    if layer.call[0].dtype in ("int8", "uint8", "int16", "uint16") and layer.call[0].data is None:
        layer.note(Signal(layer.call[0], INTEGER_TYPES[layer.call[0].dtype]))
    else:
        layer.note(layer.signal(0))


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(_CURVES, _function),
    "Add": partial(_add, 1),
    "BatchNormalization": _batch_normalisation,
    "Cast": _cast,
    "Div": partial(_with_constant, "divide"),
    "Max": partial(_with_constant, "maximum"),
    "Min": partial(_with_constant, "minimum"),
    "Mul": partial(_with_constant, "multiply"),
    "PRelu": partial(_with_constant, "leak"),
    "Sub": partial(_add, -1),
}
