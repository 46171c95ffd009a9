"""Sums that claim the types which a configuration gives them."""

import math
from dataclasses import replace

import numpy as np

from prover.formats.hls4ml.config import Config
from prover.formats.hls4ml.narrowing import Register
from prover.formats.hls4ml.precision import Precision
from prover.formats.onnx.protos import Array
from prover.formats.onnx.values import Value
from prover.formats.reading.call import NotModelled, need
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.fpga import Declaration
from prover_encodings.operators.linear import Conv
from prover_encodings.sites import Budget

from ..accumulators import Sum
from ..context import Layer
from ..signals import MOST, Signal, combined
from .placement import Placement

_ASSUMPTION = "hls4ml's other types are wide and fine enough to give each sum the exact network's inputs"


def accumulate(layer: Layer, config: Config, total: Sum) -> Signal:
    """The products' sum, by way of what hls4ml's accumulator holds."""
    layer.call.draft.assume("unclaimed", _ASSUMPTION)
    try:
        return _accumulate(Placement(layer, config, total))
    except NotModelled as error:
        _leave_open(layer, str(error))
        return total.emit(layer.call)


def pool_budget(layer: Layer, config: Config, scale: Array) -> Budget | None:
    """For an average of integers at some scale. With `auto`, hls4ml's accumulator holds any sum of its type."""
    node, image = layer.call.node, len(layer.call[0].dims) - 2
    alike = [other for other in layer.call.scope.nodes if other.op == node.op]
    name = node.name if node.name in config.names else f"{layer.op}_{alike.index(node)}"
    kind = f"{'Global' * layer.op.startswith('Global')}Pooling{image}D"
    accum, (mantissa, exponent) = config.precision("accum", name, kind, kind), math.frexp(scale.flat[0])
    if accum is None:
        return None
    if scale.size > 1 or mantissa != 0.5 or accum.exponent >= exponent or accum.overflow != "WRAP":
        _leave_open(layer, f"accum_t, {accum}, rounds or saturates the terms")
        return None
    rule = f"the sum, in steps of 2^{exponent - 1}, must fit accum_t, {accum}"
    return Budget(accum.holds(exponent - 1), accum.width, rule)


def _leave_open(layer: Layer, reason: str) -> None:
    """The exact network goes on, but nothing may be called proved of hls4ml's."""
    call = layer.call
    call.warn_not_modelled(reason)
    call.scope.unknown([], [Value("float32", ())], Foreign(), call.node.name, layer.op)


def _accumulate(place: Placement) -> Signal:
    layer, total, (x, weights) = place.layer, place.total, place.operands
    call, (levels, bias_type) = layer.call, place.bias_levels
    step = x.precision.exponent + weights.precision.exponent
    exponent = min([step, *(bias_type.exponent + (n & -n).bit_length() - 1 for n in levels if n)])
    bias = [Precision(1, exponent).cast(n, bias_type.exponent) for n in levels]
    need(max(*map(abs, bias), 1 << step - exponent) <= MOST, "its bias has over 61 bits at the sum's scale")
    counted = total.taps if x.binary and weights.binary else 0
    need(not (counted and any(bias)), "it adds a bias to a count of bits")
    accum, result = place.given("accum") or place.inferred, place.result
    limit, doubt = _limit(place, accum, step, exponent)

    finer = combined(call, [(total.weights, np.array(1 << step - exponent))])
    saturates = accum.overflow != "WRAP" and not doubt
    total = replace(total, weights=finer, bias=np.array(bias) if any(bias) else None, saturates=saturates)
    rule = f"the sum, in steps of 2^{exponent}, must fit accum_t, {accum}"
    acc = (total.counting() if counted else total).emit(call, Budget(limit, accum.width, rule))
    need(max(map(abs, acc.limit)) <= MOST, "its sum has over 61 bits")
    call.scope.change(acc.root, name=f"{layer.output}.acc")
    layer.network.registers[layer.output] = Register(place.names, place.op, place.kind, exponent, result, counted)

    cast = combined(call, [(acc, np.array(2))], -counted) if counted else acc
    claims = []
    if any(bias):
        rule = f"the bias must fit bias_t, {bias_type}"
        claims.append((Signal.of(np.array(levels, float)).root, Declaration("bias", bias_type.limit, rule)))
    if result and not doubt:
        rule = f"the sum, in steps of 2^{exponent}, must fit result_t, {result}"
        claims.append((cast.root, Declaration("result", result.holds(exponent), rule)))
    layer.claim(claims)
    if doubt and not place.config.provisional:
        _leave_open(layer, doubt)
    axis = total.operator.axis if isinstance(total.operator, Conv) else -1
    products = cast.then("add", -np.array(bias, float).reshape(-1, *(1,) * (-1 - axis)))
    return products.then("divide", 2.0 ** (step - exponent))


def _limit(place: Placement, accum: Precision, step: int, exponent: int) -> tuple[tuple[int, int], str]:
    """The sums that the accumulator holds. If there is a doubt, only that it holds no others."""
    lo, hi = accum.holds(exponent)
    if accum.exponent > step or (accum.exponent > exponent and accum.rounding not in ("TRN", "RND")):
        error = place.total.taps + 1 << accum.exponent - exponent
        return (lo - error, hi + error), f"accum_t, {accum}, rounds the terms, which have {-exponent} fractional bits"
    if accum.overflow != "WRAP" and place.config.strategy(place.names[0], place.op, place.kind) != "latency":
        return (lo, hi), f"accum_t, {accum}, saturates, and only the latency strategy's order of addition is known"
    return (lo, hi), ""
