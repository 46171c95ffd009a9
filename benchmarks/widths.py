"""Open bits of the MLPerf Tiny models' convolution and dense layers: `python benchmarks/widths.py [SECONDS]`.

Every reached value is confirmed from the tensors that LiteRT's reference kernels give for the saved input.
"""

import sys
from pathlib import Path

import numpy as np
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from measure import SHARED, print_table
from numpy.lib.stride_tricks import sliding_window_view

import prover

MODELS = "kws", "vww", "resnet8", "anomaly"


def sums_in_litert(path: Path, node: int, inputs: dict[str, np.ndarray]) -> np.ndarray:
    """A layer's sums, in plain numpy from the runtime's own input tensor, weights and bias."""
    runtime = Interpreter(
        str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
    )
    runtime.allocate_tensors()
    for details in runtime.get_input_details():
        runtime.set_tensor(details["index"], inputs[details["name"]])
    runtime.invoke()
    graph = tflite.Model.GetRootAs(path.read_bytes()).Subgraphs(0)
    operator = graph.Operators(node)
    x, weights, bias = (runtime.get_tensor(int(index)).astype(np.int64) for index in operator.InputsAsNumpy())
    x -= graph.Tensors(operator.Inputs(0)).Quantization().ZeroPoint(0)
    if weights.ndim == 2:
        return x.reshape(-1, weights.shape[1]) @ weights.T + bias
    depthwise = operator.BuiltinOptionsType() == tflite.BuiltinOptions.DepthwiseConv2DOptions
    options = tflite.DepthwiseConv2DOptions() if depthwise else tflite.Conv2DOptions()
    options.Init(operator.BuiltinOptions().Bytes, operator.BuiltinOptions().Pos)
    strides, outputs = (options.StrideH(), options.StrideW()), runtime.get_tensor(operator.Outputs(0)).shape[1:3]
    along = zip(outputs, strides, weights.shape[1:3], x.shape[1:3], strict=True)
    pads = [max((count - 1) * stride + kernel - length, 0) for count, stride, kernel, length in along]
    padded = np.pad(x[0], [*((pad // 2, pad - pad // 2) for pad in pads), (0, 0)])
    windows = sliding_window_view(padded, weights.shape[1:3], (0, 1))[:: strides[0], :: strides[1]]
    return (
        np.einsum("hwcij,ijc->hwc", windows, weights[0])
        if depthwise
        else np.einsum("hwcij,oijc->hwo", windows, weights)
    ) + bias


def row(name: str, seconds: float) -> tuple[str, int, int, str]:
    path = SHARED / f"data/models/mlperf_{name}.tflite"
    report = prover.widths(path, runtime="litert", timeout=seconds)
    layers = [result for result in report.claims if result.site in ("conv.acc", "dense.acc")]
    for layer in layers:
        for side, witness in layer.witnessed.items():
            sums = sums_in_litert(path, layer.node, witness.sample.arrays)
            if witness.value != (sums.max() if side > 0 else sums.min()):
                raise SystemExit(f"LiteRT does not confirm {witness.value} at node {layer.node} of {name}")
    where = ", ".join(f"{layer.node} ({layer.open_bits})" for layer in layers if layer.open_bits)
    return name, len(layers), sum(layer.open_bits or 0 for layer in layers), where


if __name__ == "__main__":
    rows = [row(name, float(sys.argv[1]) if sys.argv[1:] else 60) for name in MODELS]
    print_table(
        ["Model", "Layers", "Open bits", "At nodes"],
        [*rows, ("all", sum(r[1] for r in rows), sum(r[2] for r in rows), "")],
    )
