"""QDQ files: the groups of float nodes that the runtime replaces with one integer kernel.

A group's kernel is emitted at its main node. The result is an `early` dequantised value, which the
rest of the group hands on until the QuantizeLinear finds that it has nothing to do.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prover.formats.onnx.catalogue import ACTIVATIONS
from prover.formats.onnx.faults import Refused, refuted_unless
from prover.formats.onnx.values import BYTES, HidesIntegers, Quantised, Value
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.formats.reading.scaling import Scaling
from prover_encodings.errors import NeedsShape
from prover_encodings.operators.pointwise import Table

from .call import Call
from .compound import weights_alone
from .groups import dequantised, ending, moved
from .kernels import KERNELS, assume_x86
from .layers import LAYERS, layer
from .optimisers import ARM


def fuse(call: Call) -> Value | Sequence[Value] | None:
    """None if the node is no part of a group."""
    op, first = call.node.op, call.optional(0)
    if not first:
        return None
    if first.stored and first.stored.early and op in ACTIVATIONS:
        return replace(first)
    if first.stored and (results := moved(call, first.stored)):
        return [dequantised(result) for result in results]
    is_kernel = op in KERNELS and len(call.inputs) == len(call.given) == KERNELS[op][0]
    try:
        if op in LAYERS:
            return layer(call) or (None if "Conv" in op else weights_alone(call))
        return _kernel(call) if is_kernel else None
    except NotModelled as error:
        raise HidesIntegers(*error.args) from None
    except NeedsShape:
        raise HidesIntegers(call.scope.ask_for_shape()) from None


def _kernel(call: Call) -> Value | None:
    op, operands = call.node.op, [value.stored for value in call.given if value.stored and value.stored.fuses]
    unread = [name for name, value in zip(call.node.inputs, call.given, strict=True) if _is_unread(call, name, value)]
    if len(operands) + len(unread) < len(call.given) or not (end := ending(call)) or not end.fuses:
        return None
    unknown_unless(not unread, "the runtime may fuse it, but the DequantizeLinear before it is not modelled")
    y, scalings = end.scaling, [end.scaling, *(x.scaling for x in operands)]
    fuses = [optimiser.fuses_alike(scalings) for optimiser in call.runtime.optimisers]
    is_alike, single = ARM.fuses_alike(scalings), all(s.is_single for s in scalings)
    if single and any(fuses) != all(fuses) and "Pool" not in op:  # a pool's range holds either way
        assume_x86(call)
    # Where only some int8 tensors become uint8, the runtime computes in floats. A sum is claimed even so.
    if not (fuses[0] or (is_alike and "Pool" in op)) or (len(operands) > 1 and not single):
        return None
    try:
        refuted_unless("scales.single", single, "the runtime fuses it, and then raises an error for a list of scales")
        refuted_unless(
            "kernel.exists", not call.node.has("dilations"), "the runtime fuses it into a kernel with no dilations"
        )
        result = KERNELS[op][1](call, y, *operands) if is_alike else _as_uint8(call, y, operands)
    except Refused:
        if any(fuses):
            raise
        return None
    return dequantised(Quantised(result, y, early=True))


def _is_unread(call: Call, name: str, value: Value) -> bool:
    """Whether it comes from bytes, through a DequantizeLinear that is not modelled."""
    if value.stored or value.dtype != "float32" or not (writer := call.groups.dequantiser(name)):
        return False
    return call.at(writer)[0].dtype in BYTES


def _as_uint8(call: Call, y: Scaling, operands: Sequence[Quantised]) -> Value:
    """The kernel for a mix of uint8 tensors and int8 ones that the runtime holds as uint8."""

    def unsigned(scaling: Scaling) -> Scaling:
        return Scaling(scaling.scale, (scaling.zero.astype(int) + 128 * (scaling.dtype == "int8")).astype(np.uint8))

    def retyped(x: Value, dtype: str, scaling: Scaling) -> Value:
        table = Table(tuple(range(256)), -128) if dtype == "uint8" else Table(tuple(range(-128, 128)))
        return x if x.dtype == dtype else call.emit(table, x, dtype=dtype, zero=scaling.zero.item())

    held = [Quantised(retyped(x.value, "uint8", unsigned(x.scaling)), unsigned(x.scaling)) for x in operands]
    return retyped(KERNELS[call.node.op][1](call, unsigned(y), *held), y.dtype, y)
