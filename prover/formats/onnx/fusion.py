"""QDQ files: the groups of float nodes that the runtime replaces with one integer kernel.

A group's kernel is emitted at its main node. The result is an `early` dequantised value, which the
rest of the group hands on until the QuantizeLinear finds that it has nothing to do.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prover.formats.reading.call import NotModelled, need

from . import movement, sums
from .catalogue import ACTIVATIONS, CROSSED, QUANTISE
from .kernels import KERNELS
from .qoperators import is_widened, quantised_type, scaling
from .scope import Call, Scope, Source
from .sums import Sum
from .values import BYTES, HidesIntegers, Quantised, Scaling, Value


def fuse(call: Call) -> Value | Sequence[Value] | None:
    """None if the node is no part of a group."""
    op, stored = call.node.op, [value.stored for value in call.given]
    if op in (*ACTIVATIONS, "Add") and (early := [v for v in call.given if v.stored and v.stored.early]):
        return replace(early[0])
    if not (stored and stored[0] and call.inputs[0]):
        return None
    if op in movement.OF_ONE_TENSOR and stored[0].scaling.is_single and stored[0].scaling.is_positive:
        return _moved(call, stored[0])
    if op in ("Conv", "Gemm", "MatMul"):
        return _sum(call, stored[0])
    if op in KERNELS:
        return _kernel(call, [x for x in stored if x and x.fuses])
    return None


def _moved(call: Call, x: Quantised) -> list[Value]:
    """Moving the integers is moving the floats."""
    moved = movement.HANDLERS[call.node.op](call.on(x.value))
    x = replace(x, fuses=x.fuses and call.node.op in CROSSED)
    return [_dequantised(replace(x, value=value)) for value in ([moved] if isinstance(moved, Value) else moved)]


def _dequantised(stored: Quantised) -> Value:
    return Value("float32", stored.value.shape, stored=stored)


def _target(scope: Scope, node: Source) -> Scaling | None:
    """The scaling of the QuantizeLinear that the runtime finds behind a node, if it finds one."""
    activations: list[Call] = []
    for _ in scope.nodes:
        name = node.outputs[0] if node.outputs else ""
        readers = scope.followers(name)
        if not readers or any(node.outputs[1:]) or any(reader.inputs[:1] != (name,) for reader in readers):
            return None
        node = readers[0]
        # The runtime makes one node of those that are alike in every name.
        if node.op in QUANTISE and all(_key(reader) == _key(node) for reader in readers):
            call = scope.call_of(node)
            y = scaling(call, 1, quantised_type(call))
            if not (y.is_single and y.dtype in BYTES and all(_is_redundant(a, y) for a in activations)):
                return None
            return replace(y, widened=y.dtype == "int8" and any(is_widened(scope, n) for n in node.outputs))
        if len(readers) > 1 or node.op not in (*CROSSED, *ACTIVATIONS):
            return None
        if node.op in ACTIVATIONS:
            activations.append(scope.call_of(node))
    return None


def _key(node: Source) -> object:
    return node.op, node.inputs, list(node.proto.attribute)


def _is_redundant(activation: Call, y: Scaling) -> bool:
    """Whether quantising saturates wherever the activation clamps."""
    ends = (0, np.inf) if activation.node.op == "Relu" else movement.clip_ends(activation)
    return tuple(y.quantise(np.array(ends, np.float32)).tolist()) == y.limit


def _kernel(call: Call, operands: list[Quantised]) -> Value | None:
    count, kernel = KERNELS[call.node.op]
    try:
        y = _target(call.scope, call.node) if len(operands) == len(call.inputs) == count else None
    except NotModelled:
        return None
    if not y or any(x.scaling.dtype != y.dtype or not x.scaling.is_single for x in operands):
        return None
    # Where only some int8 tensors become uint8, x86 runtimes compute in floats. A sum is claimed even so.
    if any(x.scaling.widened != y.widened for x in operands) and "Pool" not in call.node.op:
        return None
    try:
        return _dequantised(Quantised(kernel(call, y, *operands), y, early=True))
    except NotModelled as error:
        raise HidesIntegers(*error.args) from None


def _sum(call: Call, x: Quantised) -> Value:
    op, weights, bias, last = call.node.op, call[1].stored, call.optional(2), call.node
    need(weights and weights.fuses and x.fuses, "only some of its operands come straight from DequantizeLinear")
    assert weights
    rank = len(weights.value.dims)
    channels = -rank if op == "Conv" or call.get("transB", 0) else -1
    need(weights.scaling.is_single or weights.scaling.axis == channels, "its weights' scales are not by output")
    readers = [reader for name in last.outputs for reader in call.scope.followers(name)]
    if op == "MatMul" and rank == 2 and [reader.op for reader in readers] == ["Add"]:
        # The runtime makes one Gemm of the two; with more axes, only under conditions that change by release.
        (last,) = readers
        others = [call.scope.values.get(name) for name in last.inputs if name not in call.node.outputs]
        bias = others[0] if len(others) == 1 else None
        need(bias and len(x.value.dims) == 2 and bias.shape, "the runtime may take the Add after it into its sum")
    need(op != "Gemm" or bias or [r.op for r in readers] != ["Sum"], "the runtime may take the Sum after it as a bias")
    y = _target(call.scope, last)
    floats_out = op != "Conv" and last is call.node and (not bias or bias.stored)
    need(y or (floats_out and not call.scope.is_quantised(last)), "no QuantizeLinear that can be fused follows it")
    need(not y or y.dtype == x.scaling.dtype, "its input and output differ in type")
    alpha = call.get("alpha", 1.0)
    need(not bias or alpha == call.get("beta", 1.0) == 1, "it has a bias, and alpha or beta is not 1")
    operands = Sum.of(x, weights, bias and _integer_bias(bias, x, weights))
    result = (sums.conv if op == "Conv" else sums.matmul)(call, operands, sums.factors(x, weights, y, alpha), y)
    return _dequantised(Quantised(result, y, early=True)) if y else result


def _integer_bias(bias: Value, x: Quantised, weights: Quantised) -> Value:
    unit = sums.factors(x, weights, None)
    if stored := bias.stored:
        scale = stored.scaling.scale
        agrees = (scale.size == unit.size or 1 in (scale.size, unit.size)) and np.allclose(scale, unit, 1e-3, 0)
        need(stored.value.dtype == "int32" and not stored.scaling.zero.any(), "its bias is not plain int32")
        need(agrees and stored.fuses, "its bias does not have the scale of its sum")
        return stored.value
    # The runtime quantises a constant float bias itself.
    data = bias.data
    need(data is not None and data.ndim == 1 and unit.size in (1, data.size), "its bias is not quantised")
    with np.errstate(all="ignore"):
        whole = np.rint(data / unit)
    need((np.abs(whole) < 2.0**31).all(), "its float bias does not fit int32 at the scale of its sum")
    return Value.of(whole.astype(np.int32))
