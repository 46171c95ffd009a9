"""The real runtimes, as oracles: every tensor that they compute, by name."""

from functools import partial

import numpy as np
import pytest
import tflite

from prover.formats.models import ReadOptions
from prover.graph.inputs import bind_inputs
from prover.graph.run import Run, run_graph
from prover.replay.drivers import driver
from prover_encodings.algebra import contains
from prover_encodings.sites import Role
from tests.support.parsing import parse_model


def _computed(data):
    """The numbers of the graph's inputs and of the operators' outputs, by name."""
    graph = tflite.Model.GetRootAs(data, 0).Subgraphs(0)
    written = [i for n in range(graph.OperatorsLength()) for i in graph.Operators(n).OutputsAsNumpy()]
    return (
        {(graph.Tensors(i).Name() or b"").decode(): int(i) for i in ids} for ids in (graph.InputsAsNumpy(), written)
    )


def run_litert(data, arrays, kernels="BUILTIN_REF"):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    inputs, written = _computed(data)
    runtime = Interpreter(
        model_content=data,
        experimental_op_resolver_type=OpResolverType[kernels],
        experimental_preserve_all_tensors=kernels != "AUTO",  # it turns XNNPACK off
    )
    for name, index in inputs.items():
        runtime.resize_tensor_input(index, arrays[name].shape)
    runtime.allocate_tensors()
    for name, index in inputs.items():
        runtime.set_tensor(index, arrays[name])
    runtime.invoke()
    if kernels == "AUTO":  # XNNPACK keeps the others to itself
        written = {y["name"]: y["index"] for y in runtime.get_output_details()}
    return {name: runtime.get_tensor(index) for name, index in written.items()}


def run_micro(data, arrays):
    from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

    inputs, written = _computed(data)
    runtime = Interpreter.from_bytes(
        data, arena_size=(1 << 20) + 8 * len(data), intrepreter_config=InterpreterConfig.kPreserveAllTensors
    )
    for place, name in enumerate(inputs):
        runtime.set_input(arrays[name], place)
    runtime.invoke()
    return {name: np.array(runtime.GetTensor(index, 0)["tensor_data"]) for name, index in written.items()}


RUNTIMES = {"micro": run_micro, "litert": run_litert}
DEFAULT_KERNELS = {
    "litert-optimised": partial(run_litert, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
    "litert-default": partial(run_litert, kernels="AUTO"),
}


DEFAULTS = ["litert-default", pytest.param("litert-arm", marks=pytest.mark.slow)]
"""They have `litert`'s kernels, and run in a child. Arm's needs qemu."""


def outputs_of(model, arrays):
    """As a user runs it, with no tensor kept for show."""
    session = driver(model.runtime).load(model, {name: x.shape for name, x in arrays.items()})
    session.set_inputs(arrays)
    session.invoke()
    return session.tensors()


def read(data, runtime="micro", **shapes):
    return parse_model(data, ReadOptions(shapes), runtime)


def sample_inputs(graph, seed=0, randoms=2):
    """Random inputs; then all lowest, all highest, and a random mixture of the two."""
    random = np.random.default_rng(seed)

    def sample(tensor, kind):
        if tensor.data is not None:
            return tensor.data
        lo, hi = tensor.input_range if tensor.is_integer else (-1e4, 1e4)
        if kind == "random":
            values = (
                random.integers(lo, hi + 1, tensor.shape) if tensor.is_integer else random.normal(0, 3, tensor.shape)
            )
        else:
            values = random.choice({"lowest": [lo], "highest": [hi], "ends": [lo, hi]}[kind], tensor.shape)
        return np.array(values, tensor.numpy_type)

    for kind in ["random"] * randoms + ["lowest", "highest", "ends"]:
        yield {graph.labels[i]: sample(graph.tensors[i], kind) for i in graph.inputs}


def keeps_every_claim(program, arrays):
    run = Run.single(program, bind_inputs(program.graph, arrays))
    claimed = [site for _, site in program.sites() if site.limit and site.role is not Role.WRAP]
    reached = ((site.limit, run.extremes(site.stage)) for site in claimed)
    return all(contains(limit, (found.lo[0], found.hi[0])) for limit, found in reached if found)


def assert_same_run(data, graph, oracle, arrays, folded=()):
    """Every tensor that the runtime computes, but for the shape arithmetic that the reader has `folded`."""
    ours, theirs = run_graph(graph, arrays, every_tensor=True), RUNTIMES[oracle](data, arrays)
    assert set(theirs) - set(ours) == set(folded)
    for name in set(theirs) - set(folded):
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name, strict=True)


def assert_same_outputs(graph, inputs, results):
    """`results` are a child's."""
    assert not isinstance(results, str), results
    for arrays, theirs in zip(inputs, results, strict=True):
        for name, ours in run_graph(graph, arrays).items():
            np.testing.assert_array_equal(ours, theirs[name], err_msg=name, strict=True)
