"""Small QONNX and FINN models, and the `qonnx` package as their oracle."""

import warnings

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import prover

GENERAL, LAST, HARDWARE = "qonnx.custom_op.general", "qonnx.custom_op.channels_last", "finn.custom_op.fpgadataflow"
_GENERAL_OPS = "BipolarQuant Im2Col IntQuant MaxPoolNHWC MultiThreshold Quant QuantAvgPool2d Trunc XnorPopcountMatMul"
MODES = "ROUND", "HALF_EVEN", "CEIL", "FLOOR", "UP", "DOWN", "HALF_UP", "HALF_DOWN"


class Net:
    """Operands are names, or arrays and numbers that become float32 initialisers."""

    def __init__(self, version=1):
        self.graph = helper.make_graph([], "net", [], [])
        self.version = version

    def input(self, shape, kind=None, name="x"):
        self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return self.annotate(name, kind) if kind else name

    def annotate(self, name, kind):
        annotation = self.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="finn_datatype", value=kind)
        return name

    def constant(self, values, dtype=np.float32):
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def ints(self, values):
        return self.constant(values, np.int64)

    def __call__(self, op, *operands, domain=None, outputs=1, **attributes):
        name = f"{op}_{sum(node.op_type == op for node in self.graph.node)}"
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        domain = GENERAL * (op in _GENERAL_OPS.split()) if domain is None else domain
        results = [f"{name}_out{n}" for n in range(outputs)]
        self.graph.node.append(helper.make_node(op, inputs, results, name, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def quant(self, x, scale=1, bits=4, zero=0, signed=1, narrow=0, mode="ROUND", op="Quant"):
        return self(op, x, scale, zero, bits, signed=signed, narrow=narrow, rounding_mode=mode)

    def normalise(self, x, channels, rng, spread=1, **options):
        """With rising, falling and flat channels."""
        gain = rng.normal(size=channels) * (np.arange(channels) != 1)
        statistics = rng.normal(size=channels) * spread, rng.uniform(0.5, 2, channels) * spread**2
        return self("BatchNormalization", x, gain, rng.normal(size=channels), *statistics, **options)

    def save(self, folder, name="net.onnx"):
        graph = onnx.GraphProto.FromString(self.graph.SerializeToString())
        graph.output.append(helper.make_tensor_value_info(graph.node[-1].output[0], TensorProto.FLOAT, None))
        opsets = [helper.make_opsetid(*pair) for pair in (("", 13), (GENERAL, self.version), (LAST, 13))]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), folder / name)
        return folder / name


def wrapped(path):
    """The model as qonnx runs it: with its shapes inferred, and a domain on each quantiser."""
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.transformation.fold_constants import FoldConstants
    from qonnx.transformation.infer_shapes import InferShapes

    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type in _GENERAL_OPS.split():
            node.domain = GENERAL
    with warnings.catch_warnings(action="ignore"):
        # A channels-last node needs the shapes of its inputs before any are inferred.
        for place in [place for place, node in enumerate(model.graph.node) if node.domain == LAST]:
            head = onnx.ModelProto.FromString(model.SerializeToString())
            del head.graph.node[place:], head.graph.output[:]
            inferred = ModelWrapper(head).transform(InferShapes()).graph.value_info
            del model.graph.value_info[:]
            model.graph.value_info.extend(inferred)
        model = ModelWrapper(model).transform(InferShapes())
        if any(node.op_type == "Shape" for node in model.graph.node):
            model = model.transform(FoldConstants())
    return model


def oracle(model, inputs):
    """Every tensor, by name."""
    from qonnx.core.onnx_exec import execute_onnx

    with warnings.catch_warnings(action="ignore"):
        return execute_onnx(model, inputs, return_full_exec_context=True)


def agree(path, inputs):
    """Checks all tensors that both have, and returns ours."""
    inputs = {name: np.asarray(values, np.float32) for name, values in inputs.items()}
    model = wrapped(path)
    ours, theirs = prover.run(path, inputs, every_tensor=True), oracle(model, inputs)
    assert model.graph.output[0].name in ours
    for name in ours.keys() & theirs.keys():
        tolerance = 1e-5 * np.abs(theirs[name]).max()
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-6, atol=min(tolerance, 1e-3), err_msg=name)
        assert ours[name].shape == theirs[name].shape, name
    return ours


def sums(report):
    return [result for result in report.claims if result.site.endswith(".acc")]
