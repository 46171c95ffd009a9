"""ExecuTorch's runtime, with XNNPACK and the portable kernels. A `.pt2` file is first lowered to XNNPACK."""

import io
import json
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from prover.formats import pt2, pte
from prover.formats.models import format_of
from prover.formats.pt2.archive import Archive
from prover.replay.drivers import Arrays, Model, NotInstalled, Shapes

MODULE = "executorch.runtime"


def launcher(runtime: str) -> list[str]:
    if not find_spec("executorch"):
        raise NotInstalled("it is not installed: pip install 'whg-prover[executorch]'")
    return []


def _without_code(data: bytes) -> bytes:
    """Torch's loader would unpickle the sample inputs, run the guards and link any compiled model."""
    archive = Archive(data)
    changes: dict[str, bytes | None] = {name: None for name in archive.names if name.startswith("data/aotinductor/")}
    changes |= {name: b"" for name in archive.names if name.startswith("data/sample_inputs/")}
    for name in (f"models/{program}.json" for program in archive.programs):
        changes[name] = json.dumps(json.loads(archive.read(name)) | {"guards_code": []}).encode()
    return archive.rewritten(changes)


@cache
def _lowered(data: bytes) -> bytes:
    import_module("torch.ao.quantization.fx._decomposed")  # which registers the quantisers
    partitioner = import_module("executorch.backends.xnnpack.partition.xnnpack_partitioner").XnnpackPartitioner()
    programs = import_module("torch.export.pt2_archive._package").load_pt2(io.BytesIO(_without_code(data)))
    lower = import_module("executorch.exir").to_edge_transform_and_lower
    return lower(programs.exported_programs, partitioner=[partitioner]).to_executorch().buffer


class _Session:
    def __init__(self, model: Model) -> None:
        import_module("executorch.kernels.quantized")
        self._torch, is_lowered = import_module("torch"), format_of(model.data) == "pte"
        self._methods = (pte if is_lowered else pt2).parse(model.data, model.folder)
        weights = pte.external_files(model.data, model.folder) if is_lowered else []
        bindings = import_module("executorch.extension.pybindings.portable_lib")
        self._data = [model.data if is_lowered else _lowered(model.data), *(path.read_bytes() for path in weights[:1])]
        self._module = bindings._load_for_executorch_from_buffer(*self._data)
        self._is_runnable = len(weights) <= 1
        self._inputs: list[list[Any]] = []
        self._outputs: dict[str, Any] = {}

    def set_inputs(self, inputs: Arrays) -> None:
        """Memory must lie as the program was exported for."""
        assert self._is_runnable, "its weights are in more than one file"
        self._inputs = []
        for method in self._methods:
            assert self._module.method_meta(method.name).num_inputs() == len(method.inputs), "an input is no tensor"
            stored = (self._torch.from_numpy(inputs[x.name].transpose(x.layout).copy()) for x in method.inputs)
            orders = (np.argsort(x.layout).tolist() for x in method.inputs)
            self._inputs.append([x.permute(order) for x, order in zip(stored, orders, strict=True)])

    def invoke(self) -> None:
        for method, inputs in zip(self._methods, self._inputs, strict=True):
            outputs = [y for y in self._module.run_method(method.name, inputs) if isinstance(y, self._torch.Tensor)]
            self._outputs |= zip(method.output_names(len(self._methods) == 1), outputs, strict=False)

    def tensors(self) -> Arrays:
        return {name: np.array(y.numpy(), order="C") for name, y in self._outputs.items()}


def load(model: Model, shapes: Shapes) -> _Session:
    """It goes by the shapes that the file stores, and shows no inner tensor."""
    return _Session(model)
