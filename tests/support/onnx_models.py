"""Small ONNX models, and onnxruntime as the oracle for them."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import prover
from prover.formats.models import ReadOptions
from prover.graph.run import run_graph
from tests.support.parsing import parse_model

MICROSOFT = "com.microsoft"

SIGNED = {"session.x64quantprecision": "0"}
"""For int8 activations: that setting would make their weights uint8, for which there is no kernel."""


class Net:
    """Builds a model. An operand is a name, None, or an array that becomes an initialiser of its own."""

    def __init__(self, opset=19, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initialisers = [], [], []

    def input(self, dtype, shape, name=None):
        name = name or f"x{len(self.inputs) or ''}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def constant(self, value):
        self.initialisers.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.initialisers)}"))
        return self.initialisers[-1].name

    def __call__(self, op, *operands, outputs=1, name=None, **attributes):
        domain, _, op = op.rpartition(".")
        names = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in operands]
        name = name or f"{op}_{len(self.nodes)}"
        results = [f"{name}:{place}" for place in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, name, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def values(self, dtype, shape=()):
        return random_values(self.random, dtype, shape)

    def scaling(self, dtype, scale=0.05, shape=()):
        """A scale of about that size, and any zero point."""
        return np.asarray(scale * self.random.uniform(0.5, 1.5, shape), np.float32), self.values(dtype, shape)

    def requantised(self, x, scaling):
        return self("DequantizeLinear", self("QuantizeLinear", x, *scaling), *scaling)

    def model(self, *outputs):
        outputs = outputs or self.nodes[-1].output
        infos = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, infos, self.initialisers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def random_values(random, dtype, shape):
    if np.dtype(dtype).kind == "f":
        return np.asarray(3 * random.standard_normal(shape), dtype)
    if np.dtype(dtype).kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def samples(graph, seed=0):
    """Inputs for a graph: random ones, a random mix of the extremes, and each extreme alone."""
    random, tensors = np.random.default_rng(seed), [graph.tensors[index] for index in graph.inputs]
    yield {t.name: _within(t, random_values(random, t.dtype, t.shape)) for t in tensors}
    for share in 0.5, 0, 1:
        yield {
            t.name: np.where(random.random(t.shape) < share, *np.array(_extremes(t), t.dtype)).astype(t.dtype)
            for t in tensors
        }


def _within(tensor, values):
    return np.asarray(values.clip(*tensor.limit)) if tensor.is_integer and tensor.limit else values


def _extremes(tensor):
    return tensor.input_range if tensor.is_integer else (-1000, 1000)


def read(model, shapes=None, folder=None, runtime=""):
    return parse_model(model.SerializeToString(), ReadOptions(shapes=shapes or {}, folder=folder), runtime)


def report(folder, model, ranges=None, **claims):
    """Proves a model from its file, as a user would."""
    onnx.save(model, folder / "model.onnx")
    return prover.prove(prover.load(folder / "model.onnx", input_ranges=ranges or {}), out=folder, **claims)


def counterexample(found):
    claim = next(claim for claim in found.to_dict()["claims"] if claim["verdict"] == "refuted")
    with np.load(claim["counterexample"]) as inputs:
        return dict(inputs)


def _options(settings):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Without VNNI, the default kernels add pairs of products in a saturating int16.
    for key, value in {"session.x64quantprecision": "1", **(settings or {})}.items():
        options.add_session_config_entry(key, value)
    return options


def runtime(model, also=(), settings=None):
    """onnxruntime, as a function from inputs to the outputs and `also` some inner tensors."""
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    present = {output.name for output in model.graph.output}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in also if name not in present)
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), _options(settings))
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, dict(inputs)), strict=True))


def fused_operators(model):
    """The operators that onnxruntime runs in place of the file's."""
    with tempfile.TemporaryDirectory() as folder:
        options = _options(None)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(Path(folder, "fused.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]


def integer_tensors(graph):
    return [t.name for t in map(graph.tensors.__getitem__, graph.producers) if t.name and t.is_integer]


def assert_runs_alike(model, inputs=None, *, graph=None, inner=True, tolerance=0, settings=None):
    """Every output, and with `inner` every integer tensor, is the runtime's. Returns the graph."""
    graph = graph or read(model)
    if any(
        node.operator.name in ("conv", "matmul") and graph.tensors[node.inputs[0]].dtype == "int8"
        for node in graph.nodes
    ):
        settings = SIGNED if settings is None else settings
    assert all(node.operator.modelled for node in graph.nodes), graph.warnings
    oracle = runtime(model, integer_tensors(graph) if inner else (), settings)
    for arrays in inputs or samples(graph):
        ours = run_graph(graph, arrays, every_tensor=True)
        for name, theirs in oracle(arrays).items():
            assert (ours[name].dtype, ours[name].shape) == (theirs.dtype, theirs.shape), name
            if tolerance:
                np.testing.assert_allclose(ours[name], theirs, rtol=1e-4, atol=tolerance, err_msg=name)
            else:
                np.testing.assert_array_equal(ours[name], theirs, err_msg=name)
    return graph


def true_sums(model, name, inputs):
    """A convolution's sums without the wrap, from the tensor that onnxruntime itself feeds it.

    The products are summed by its ConvInteger, which is exact for these sizes, and the bias is added in int64.
    """
    node = next(node for node in model.graph.node if node.name == name)
    if node.op_type == "QLinearConv":
        x, x_zero, weights, weight_zero, bias = (node.input[place] for place in (0, 2, 3, 5, 8))
    else:
        writers = {writer.output[0]: writer.input for writer in model.graph.node}
        (x, _, x_zero), (weights, _, weight_zero), (bias, *_) = (writers[operand] for operand in node.input)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    stored = inputs[x] if x in inputs else runtime(model, [x])(inputs)[x]
    assert not constants[weight_zero].any() and constants[weights][0].size < 1 << 15
    net, attributes = Net(), {a.name: helper.get_attribute_value(a) for a in node.attribute}
    unsigned = (constants[weights].astype(np.int16) + 128).astype(np.uint8)
    source = net.input(stored.dtype, stored.shape)
    result = net("ConvInteger", source, unsigned, constants[x_zero], np.uint8(128), **attributes)
    return runtime(net.model())({source: stored})[result] + constants[bias].astype(np.int64).reshape(-1, 1, 1)


def make_resnet(shared, folder, *options):
    subprocess.run([sys.executable, shared / "tools/make_resnet.py", folder / "resnet.onnx", *options], check=True)
    return folder / "resnet.onnx"
