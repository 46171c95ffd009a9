"""hls4ml as an oracle: the layers that it builds from a model and a configuration, and their C simulation."""

import json
import os
import shutil

import numpy as np
import pytest

import prover
from prover.replay.drivers import hls4ml as driver
from prover.sources.source import open_for_inputs, reading_of
from tests.support.qonnx_models import wrapped


def cleaned(path):
    driver.cleaned(wrapped(path)).save(path.with_name("clean.onnx"))
    return path.with_name("clean.onnx")


def generated(path, granularity="name", **options):
    import hls4ml

    with driver.quietly():
        return hls4ml.utils.config_from_onnx_model(wrapped(path), granularity, "Vitis", **options)


def built(path, config, folder):
    return driver.built(wrapped(path), config, folder)


def need_a_compiler():
    if not shutil.which("g++") and not os.environ.get("CI"):
        pytest.skip("hls4ml's C simulation needs g++")


def simulated(path, config, folder, inputs):
    """A row of outputs for each of a list of inputs."""
    need_a_compiler()
    outputs = driver.compiled(wrapped(path), config, folder).predict(
        np.concatenate(inputs).astype(np.float64, order="C")
    )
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
