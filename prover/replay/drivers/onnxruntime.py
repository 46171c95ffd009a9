"""onnxruntime's CPU kernels, with no options. Which of our runtimes that is depends on the CPU.

A tensor that is an output cannot be fused away. So inner ones are made outputs of the model that the runtime saves once
it has fused it, and not of the user's.
"""

import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from prover.replay.drivers import Arrays, Model, NotInstalled, Shapes, cpu, expect_installed

MODULE = "onnxruntime"
_NEEDS = {
    "onnxruntime": "a CPU with VNNI or with Arm's dot products",
    "x86-avx2": "an x86-64 CPU with AVX2",
    "arm-neon": "an AArch64 CPU without dot products",
}
_MADE_UNSIGNED = "qdq_s8_to_u8_quant"
"""How the name of an int8 tensor starts, once the runtime holds it as uint8."""


def _native(features: set[str]) -> str | None:
    if features & {"avx512_vnni", "avx_vnni", "asimddp"}:
        return "onnxruntime"
    return "x86-avx2" if "avx2" in features else "arm-neon" if "asimd" in features else None


def launcher(runtime: str) -> list[str]:
    features = cpu.features()
    is_emulated = runtime != _native(features)
    if is_emulated and not (runtime == "x86-avx2" and "avx2" in features):
        raise NotInstalled(f"it needs {_NEEDS[runtime]}")
    expect_installed(MODULE)
    if is_emulated and not shutil.which("valgrind"):
        raise NotInstalled("this CPU has VNNI: install valgrind, which hides that")
    return ["valgrind", "-q", "--tool=none"] if is_emulated else []


def _open(data: bytes, folder: Path | None, saved: Path | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    if saved:  # the last level changes layouts, and with them the names
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(saved)
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"], enable_fallback=0)


def _showing(model: Model) -> tuple[bytes, Mapping[str, str]]:
    """The fused model with more outputs, and the file's names for those that have been made unsigned."""
    import onnx

    original = onnx.ModelProto.FromString(model.data)
    for number, node in enumerate(original.graph.node):
        node.name = f"node {number}"  # a fused node keeps the name of its main one
    with TemporaryDirectory() as scratch:
        _open(original.SerializeToString(), model.folder, saved := Path(scratch, "fused.onnx"))
        fused = onnx.ModelProto.FromString(saved.read_bytes())

    nodes = {node.name: node for node in original.graph.node}
    readers = {name: node for node in original.graph.node for name in node.input}
    unsigned = {}
    for node in fused.graph.node:
        if node.name in nodes and node.output[0].startswith(_MADE_UNSIGNED):
            last = nodes[node.name]
            while (after := readers.get(last.output[0])) and after.op_type in ("Relu", "Clip", "QuantizeLinear"):
                last = after
            if last.op_type == "QuantizeLinear":
                unsigned[node.output[0]] = last.output[0]

    wanted = set(model.inner) - {output.name for output in fused.graph.output}
    shown = [name for node in fused.graph.node for name in node.output if unsigned.get(name, name) in wanted]
    fused.graph.output.extend(onnx.ValueInfoProto(name=name) for name in shown)
    return fused.SerializeToString(), unsigned


class _Session:
    def __init__(self, model: Model) -> None:
        data, self._unsigned = _showing(model) if model.inner else (model.data, {})
        self._session = _open(data, model.folder)

    def set_inputs(self, inputs: Arrays) -> None:
        self._inputs = inputs

    def invoke(self) -> None:
        self._results = self._session.run(None, self._inputs)

    def tensors(self) -> Arrays:
        found = {}
        for output, values in zip(self._session.get_outputs(), self._results, strict=True):
            if output.name in self._unsigned:
                found[self._unsigned[output.name]] = np.asarray(values ^ 0x80).view(np.int8)
            elif isinstance(values, np.ndarray):
                found[output.name] = values
        return found


_session = cache(_Session)


def load(model: Model, shapes: Shapes) -> _Session:
    """A session has no state, and takes any shapes."""
    return _session(model)
