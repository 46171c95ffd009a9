"""A node as onnxruntime's optimiser and kernels see it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prover.formats.onnx import scope
from prover.formats.onnx.values import Value
from prover.runtimes.qdq import Groups

if TYPE_CHECKING:
    from prover.runtimes.onnxruntime import OnnxRuntime


@dataclass(frozen=True)
class Call(scope.Call):
    runtime: OnnxRuntime
    groups: Groups[scope.FileNode]

    @staticmethod
    def of(call: scope.Call, runtime: OnnxRuntime, groups: Groups[scope.FileNode]) -> Call:
        return Call(call.draft, call.place, call.inputs, call.scope, call.node, runtime, groups)

    def at(self, node: scope.FileNode) -> Call:
        """Another node of the same graph."""
        return Call.of(self.scope.call_of(node), self.runtime, self.groups)


Handler = Callable[[Call], Value | Sequence[Value]]
