"""Constants that exporters leave to be computed, such as a scale or a bit width, and that the ONNX reader would not."""

from collections.abc import Callable

import numpy as np

from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import Call, from_end
from prover.formats.onnx.values import Value
from prover_encodings.shapes import broadcast

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Exp": np.exp,
    "Log": np.log,
    "Round": np.rint,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Tanh": np.tanh,
}
_REDUCTIONS = {f"Reduce{name.title()}": getattr(np, name) for name in ("max", "mean", "min", "sum")}


def fold(call: Call) -> Value | None:
    """None for any other node."""
    op, arrays = call.node.op, [value.data for value in call.given if value.data is not None]
    if not arrays or len(arrays) < len(call.given) or arrays[0].dtype != np.float32 or not arrays[0].size:
        return None
    x = arrays[0]
    with np.errstate(all="ignore"):
        if op in _FUNCTIONS:
            result = _FUNCTIONS[op](x)
        elif op == "Pow" and len(arrays) == 2 and broadcast([a.shape for a in arrays]) in (a.shape for a in arrays):
            result = np.power(x, arrays[1].astype(np.float32))
        elif op in _REDUCTIONS and not call.get("noop_with_empty_axes", 0):
            axes = tuple({from_end(axis, x.ndim) for axis in call.integers(1, "axes")})
            result = _REDUCTIONS[op](x, axes or None, keepdims=bool(call.get("keepdims", 1)))
        else:
            return None
    return Value.of(np.asarray(result, np.float32))
