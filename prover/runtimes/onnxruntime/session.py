"""How onnxruntime reads one graph: it rewrites it, fuses its QDQ groups, and gives each node a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from prover.formats.onnx import scope
from prover.formats.onnx.catalogue import ACTIVATIONS, CROSSED, DEQUANTISE, QUANTISE
from prover.formats.onnx.scope import Dialect, File, FileNode, Scope
from prover.formats.onnx.values import Value
from prover.runtimes.qdq import Groups, Vocabulary
from prover_encodings.operators.conversion import Truncate

from . import catalogue, compound, groups, integers, qoperators, rewrites
from .call import Call, Handler
from .fusion import fuse

if TYPE_CHECKING:
    from prover.runtimes.onnxruntime import OnnxRuntime

_VOCABULARY = Vocabulary(QUANTISE, DEQUANTISE, moves=CROSSED, clamps=ACTIVATIONS)
HANDLERS: dict[str, Handler] = {
    **qoperators.HANDLERS,
    **compound.HANDLERS,
    **dict.fromkeys(DEQUANTISE, groups.dequantise),
}


class Session(Dialect):
    def __init__(self, runtime: OnnxRuntime) -> None:
        self._runtime, self.truncate = runtime, Truncate(on_arm=runtime.conversions_saturate)
        self._groups: Groups[FileNode] | None = None

    def __call__(self, given: scope.Call) -> Value | Sequence[Value] | None:
        call, op = self._own(given), given.node.op
        catalogue.check_kernel(call)
        if call.scope.file.subgraph is None and set(call.node.outputs) & set(call.scope.outputs):
            catalogue.check_versions(call)  # at the end, so that the rest of the model is still read
        if op in QUANTISE:
            groups.check_quantiser(call)
        if fused := fuse(call):
            return fused
        if op in HANDLERS:
            return HANDLERS[op](call)
        return integers.HANDLERS[op](call) if op in integers.HANDLERS and call[0].is_integer else None

    def rewritten(self, scope: Scope) -> File | None:
        return rewrites.rewritten(scope, [self._own(scope.call_of(node)) for node in scope.nodes])

    def _own(self, call: scope.Call) -> Call:
        self._groups = self._groups or Groups(call.scope.nodes, call.scope.outputs, _VOCABULARY)
        return Call.of(call, self._runtime, self._groups)
