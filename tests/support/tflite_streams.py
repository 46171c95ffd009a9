"""Runs streams on the real runtimes, call by call on a new interpreter, and writes files that have state."""

from functools import partial

import numpy as np
import tflite

from prover.graph.run import run_graph
from tests.support.tflite_files import Op, T, model, pack


def _litert(data):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    runtime = Interpreter(
        model_content=data,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    runtime.allocate_tensors()
    places = [detail["index"] for detail in runtime.get_input_details()]
    return lambda array, place: runtime.set_tensor(places[place], array), runtime.invoke, runtime.get_tensor


def _micro(data):
    from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

    runtime = Interpreter.from_bytes(
        data, arena_size=(1 << 20) + 8 * len(data), intrepreter_config=InterpreterConfig.kPreserveAllTensors
    )
    return runtime.set_input, runtime.invoke, lambda index: np.array(runtime.GetTensor(index, 0)["tensor_data"])


INTERPRETERS = {"litert": _litert, "micro": _micro}


def run_stream(runtime, data, streams):
    """Every tensor that the main subgraph computes, by name or else by number, with a leading axis of steps."""
    graph = tflite.Model.GetRootAs(data, 0).Subgraphs(0)
    operators = [graph.Operators(n) for n in range(graph.OperatorsLength())]
    written = [operator.Outputs(n) for operator in operators for n in range(operator.OutputsLength())]
    written = [i for i in written if graph.Tensors(i).Type() != tflite.TensorType.RESOURCE]
    written += [i for i in range(graph.TensorsLength()) if graph.Tensors(i).IsVariable() and i not in written]
    set_input, invoke, get = INTERPRETERS[runtime](data)
    steps = []
    for arrays in zip(*streams.values(), strict=True):
        for place, array in enumerate(arrays):
            set_input(np.asarray(array), place)
        invoke()
        steps.append([get(index) for index in written])
    names = [(graph.Tensors(index).Name() or b"").decode() or index for index in written]
    found = dict(zip(written, map(np.stack, zip(*steps, strict=True)), strict=True))
    outputs = {f"output {place}": found[index] for place, index in enumerate(graph.OutputsAsNumpy())}
    return {name: found[index] for name, index in zip(names, written, strict=True)} | outputs


STREAMS = {f"{runtime} stream": partial(run_stream, runtime) for runtime in ("litert", "micro")}
"""For a child process."""


def seeded_stream(graph, steps=50, seed=0):
    """Noise, with stretches that are held at each end of the type, since those fill a state."""
    random, streams = np.random.default_rng(seed), {}
    for index in graph.inputs:
        x = graph.tensors[index]
        lo, hi = x.input_range if x.is_integer else (-1, 1)
        values = random.uniform(lo, hi, (steps, *x.shape))
        values[steps // 2 : steps * 2 // 3] = hi
        values[steps * 3 // 4 : steps * 7 // 8] = random.choice([lo, hi], x.shape)
        streams[graph.labels[index]] = (values.round() if x.is_integer else values).astype(x.numpy_type)
    return streams


def assert_same_stream(data, graph, streams=None, theirs=None):
    """The outputs, each named tensor, and each variable tensor as a call leaves it."""
    streams = streams or seeded_stream(graph)
    ours, theirs = run_graph(graph, streams, every_tensor=True), theirs or run_stream(graph.runtime, data, streams)
    ours |= {f"output {place}": ours[graph.labels[index]] for place, index in enumerate(graph.outputs)}
    ours |= {name.partition(" (updated)")[0]: found for name, found in ours.items() if " (updated)" in name}
    for name, values in theirs.items():
        if isinstance(name, str) or f"{name} (updated)" in ours:
            np.testing.assert_array_equal(ours[str(name)], values, err_msg=str(name), strict=True)


class Variable:
    """Makes the operators on a resource variable, for one subgraph."""

    def __init__(self, name="v", container=""):
        self.handle = T("resource", ())
        self.open = Op("VAR_HANDLE", [], [self.handle], "VarHandle", {"sharedName": name, "container": container})

    def read(self, y):
        return Op("READ_VARIABLE", [self.handle], [y])

    def assign(self, x):
        return Op("ASSIGN_VARIABLE", [self.handle, x], [])


CALL_ONCE = Op("CALL_ONCE", [], [], "CallOnce", {"initSubgraphIndex": 1})


def write_subgraphs(main, *others):
    """Each is a list of operators."""
    return joined(*(model(*ops) for ops in (main, *others)))


def joined(tree, *others):
    """One file, with the only subgraph of each of these trees."""
    for other in others:
        (graph,) = other.subgraphs
        for operator in graph.operators:
            operator.opcodeIndex += len(tree.operatorCodes)
        for tensor in graph.tensors:
            tensor.buffer += len(tree.buffers) if tensor.buffer else 0
        tree.operatorCodes += other.operatorCodes
        tree.buffers += other.buffers
        tree.subgraphs.append(graph)
    return pack(tree)
