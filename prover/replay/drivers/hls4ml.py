"""hls4ml's C simulation of a QONNX model, which it writes as C++ and has g++ compile. It shows only outputs."""

import contextlib
import copy
import io
import json
import shutil
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from prover.replay.drivers import Arrays, Model, NotInstalled, Shapes

MODULE = "hls4ml"


def launcher(runtime: str) -> list[str]:
    if not (find_spec(MODULE) and find_spec("qonnx")):
        raise NotInstalled("it is not installed: pip install 'whg-prover[hls4ml]'")
    if not shutil.which("g++"):
        raise NotInstalled("its C simulation needs g++")
    return []


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield


def cleaned(model: Any) -> Any:
    """As qonnx prepares a model for hls4ml: with its constants folded, its channels last and no Gemm."""
    from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
    from qonnx.transformation.gemm_to_matmul import GemmToMatMul
    from qonnx.util.cleanup import cleanup_model

    with quietly():
        model = cleanup_model(model)
        images = (node for node in model.graph.node if node.op_type in ("BatchNormalization", "Conv", "MaxPool"))
        if any(not node.domain and len(model.get_tensor_shape(node.input[0])) > 2 for node in images):
            model = cleanup_model(model.transform(ConvertToChannelsLastAndClean()))
        if model.get_nodes_by_op_type("Gemm"):
            model = cleanup_model(model.transform(GemmToMatMul()))
    return model


def built(model: Any, document: Mapping[str, Any], folder: Path) -> Any:
    """`document` is what `hls_config=` takes, or a project's, with that under `HLSConfig`."""
    import hls4ml

    with quietly():
        return hls4ml.converters.convert_from_onnx_model(
            model,
            output_dir=str(folder),
            backend=document.get("Backend") or "Vitis",
            io_type=document.get("IOType") or "io_parallel",
            hls_config=copy.deepcopy(document.get("HLSConfig", document)),
        )


def compiled(model: Any, document: Mapping[str, Any], folder: Path) -> Any:
    design = built(model, document, folder)
    with quietly():
        design.write()
        script = folder / "build_lib.sh"
        script.write_text(script.read_text().replace("-O3", "-O0"))  # which compiles in a fraction of the time
        design._compile()
    return design


def _configured(own: Any, document: Mapping[str, Any]) -> Any:
    """The model as it is or as it is cleaned, whichever the configuration names more layers of."""
    clean, listed = cleaned(copy.deepcopy(own)), document.get("HLSConfig", document).get("LayerName") or {}
    own_hits, clean_hits = (sum(node.name in listed for node in model.graph.node) for model in (own, clean))
    names = [each.name for each in (*own.graph.node, *own.graph.input)]
    is_readable = all(map(str.isidentifier, names)) and own.check_all_tensor_shapes_specified()
    is_readable &= len(own.graph.node) == len(clean.graph.node) and not own.get_nodes_by_op_type("Gemm")
    return own if is_readable and own_hits >= clean_hits else clean


class _Session:
    def __init__(self, model: Model) -> None:
        import onnx
        from qonnx.core.modelwrapper import ModelWrapper

        proto, document = onnx.load_from_string(model.data), json.loads(model.configuration)
        if model.folder:
            onnx.load_external_data_for_model(proto, str(model.folder))
        stored = {tensor.name for tensor in proto.graph.initializer}
        self._input_names = [info.name for info in proto.graph.input if info.name not in stored]
        self._output_names = [info.name for info in proto.graph.output]
        configured = _configured(ModelWrapper(proto), document)
        self._shapes = [configured.get_tensor_shape(info.name)[1:] for info in configured.graph.output]
        self._design = compiled(configured, document, Path(mkdtemp()))

    def set_inputs(self, inputs: Arrays) -> None:
        self._inputs = [inputs[name].astype(np.float64) for name in self._input_names]

    def invoke(self) -> None:
        results = self._design.predict(self._inputs if self._inputs[1:] else self._inputs[0])
        self._results = results if self._output_names[1:] else [results]

    def tensors(self) -> Arrays:
        outputs = zip(self._output_names, self._results, self._shapes, strict=True)
        return {name: np.reshape(values, (-1, *shape)).astype(np.float32) for name, values, shape in outputs}


_session = cache(_Session)


def load(model: Model, shapes: Shapes) -> _Session:
    """A design has no state, and takes a batch row by row."""
    return _session(model)
