"""Published models, against the real runtimes."""

import numpy as np
import pytest

from prover.graph.run import run_graph
from tests.support.tflite_runtimes import RUNTIMES, assert_same_run, read, sample_inputs

MODELS = [
    "arm_ds_cnn_s_int16",
    "arm_kws_dnn_s",
    "coral_mobilenet_v1_025_uint8",
    pytest.param("coral_mobilenet_v2_int8", marks=pytest.mark.slow),
    "mcunet_vww",
    "mlperf_anomaly",
    "mlperf_kws",
    "mlperf_resnet8",
    "mlperf_vww",
    "seanet_add0",
    "seanet_conv0",
    "seanet_leaky_relu0",
    "seanet_transpose_conv0",
    "tflm_hello_world",
    "tflm_micro_speech",
]


def model_bytes(shared, name):
    return (shared / "data" / "models" / f"{name}.tflite").read_bytes()


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_every_tensor_equals_the_runtimes(shared, name, runtime):
    data = model_bytes(shared, name)
    graph = read(data, runtime)
    assert (graph.source, graph.runtime, graph.warnings) == ("tflite", runtime, ())
    assert bool(graph.missing_kernel) == (runtime == "micro" and "uint8" in name)
    for arrays in () if graph.missing_kernel else sample_inputs(graph):
        assert_same_run(data, graph, runtime, arrays)


def test_the_runtimes_differ_on_a_dense_network(shared):
    micro, litert = (read(model_bytes(shared, "mlperf_anomaly"), runtime) for runtime in RUNTIMES)
    arrays = next(sample_inputs(micro))
    assert not np.array_equal(*(run_graph(graph, arrays)["Identity"] for graph in (micro, litert)))


def test_an_input_that_only_gives_a_shape_has_one_value(shared):
    graph = read(model_bytes(shared, "seanet_transpose_conv0"))
    assert tuple(graph.tensors[graph.inputs[0]].data) == graph.tensors[graph.outputs[0]].shape


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("fault", ["bias", "cmsis16", "dense16", "left_shift", "mean16"])
def test_a_run_wraps_as_the_runtime_does(shared, fault, runtime):
    data = (shared / "data" / "faults" / f"{fault}_overflow.tflite").read_bytes()
    graph = read(data, runtime)
    (witness,) = np.load(shared / "data" / "faults" / f"{fault}_witness.npz").values()
    assert_same_run(data, graph, runtime, {graph.labels[graph.inputs[0]]: witness})
