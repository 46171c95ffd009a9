"""hls4ml as an oracle: the layers that it builds from a model and a configuration, and their C simulation."""

import contextlib
import copy
import io
import json
import os
import shutil
import warnings

import numpy as np
import pytest

import prover
from prover.sources.source import open_for_inputs, reading_of
from tests.support.qonnx_models import wrapped


@contextlib.contextmanager
def _quietly():
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield


def cleaned(path, convert=False):
    """As qonnx cleans it. With `convert`, it also gets its channels last and loses its Gemms."""
    from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
    from qonnx.transformation.gemm_to_matmul import GemmToMatMul
    from qonnx.util.cleanup import cleanup_model

    with _quietly():
        model = cleanup_model(wrapped(path))
        if convert:
            model = cleanup_model(model.transform(ConvertToChannelsLastAndClean()).transform(GemmToMatMul()))
        model.save(path.with_name("clean.onnx"))
    return path.with_name("clean.onnx")


def generated(path, granularity="name", **options):
    import hls4ml

    with _quietly():
        return hls4ml.utils.config_from_onnx_model(wrapped(path), granularity, "Vitis", **options)


def built(path, config, folder):
    """`config` is what `hls_config=` takes, or a project's, with that under `HLSConfig`."""
    import hls4ml

    options = {"backend": config.get("Backend", "Vitis"), "io_type": config.get("IOType", "io_parallel")}
    options |= {"hls_config": copy.deepcopy(config.get("HLSConfig", config)), "output_dir": str(folder)}
    with _quietly():
        return hls4ml.converters.convert_from_onnx_model(wrapped(path), **options)


def simulated(path, config, folder, inputs):
    """A row of outputs for each of a list of inputs."""
    if not shutil.which("g++") and not os.environ.get("CI"):
        pytest.skip("hls4ml's C simulation needs g++")
    model = built(path, config, folder)
    with _quietly():
        model.write()
        script = folder / "build_lib.sh"
        script.write_text(script.read_text().replace("-O3", "-O0"))  # which compiles in a third of the time
        model._compile()
        outputs = model.predict(np.ascontiguousarray(np.concatenate(inputs), np.float64))
    return outputs.reshape(len(inputs), -1).astype(np.float32)


def saved(folder, config, name="config.json"):
    (folder / name).write_text(json.dumps(config, indent="\t"))
    return folder / name


def ours(path, config, inputs):
    """What `prove run --hls4ml` gives, in the same form."""
    reading = reading_of(hls4ml=saved(path.parent, config))
    graph = open_for_inputs(path, reading, {"x": inputs[0]}).first().graph
    name = graph.labels[graph.inputs[0]]
    return np.array([next(iter(prover.run(graph, {name: x}).values())).ravel() for x in inputs])
