"""Proofs of published TFLite models and of the int8 ResNet-50, each beside merely reading its weights; the nearest
peer; and the exact interpreter beside onnxruntime.

    python benchmarks/speed.py [--model FILE] [--peer PYTHON]

PYTHON is an interpreter with onnxsim 0.8.1, z3-solver and onnxruntime installed.
"""

import argparse
import json
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
from measure import PROVE, SHARED, cost, print_table, side_by_side

import prover

FLOOR = """
import sys, numpy, onnx
for tensor in onnx.load(sys.argv[1]).graph.initializer:
    if tensor.data_type == onnx.TensorProto.INT8 and len(tensor.dims) > 1:
        rows = onnx.numpy_helper.to_array(tensor).reshape(tensor.dims[0], -1)
        numpy.maximum(rows, 0).sum(1), numpy.minimum(rows, 0).sum(1)
"""
TFLITE_FLOOR = """
import sys, numpy, tflite
model = tflite.Model.GetRootAs(open(sys.argv[1], "rb").read(), 0)
graph = model.Subgraphs(0)
for tensor in map(graph.Tensors, range(graph.TensorsLength())):
    buffer = model.Buffers(tensor.Buffer())
    if tensor.Type() == tflite.TensorType.INT8 and tensor.ShapeLength() > 1 and buffer.DataLength():
        rows = buffer.DataAsNumpy().view(numpy.int8).reshape(tensor.Shape(0), -1)
        numpy.maximum(rows, 0).sum(1), numpy.minimum(rows, 0).sum(1)
"""
PEER = """
import sys, onnx, onnxsim.quant_int_verify
onnxsim.quant_int_verify.verify_model(onnx.load(sys.argv[1]))
"""


def ordinary(model: Path) -> list[str]:
    floor = [sys.executable, "-c", TFLITE_FLOOR, model]
    commands = {"floor": floor, "one": [*PROVE, model, "--runtime", "micro"], "all": [*PROVE, model]}
    floor, *ours = side_by_side(commands).values()
    ratios = (f"{each.seconds / floor.seconds:.1f}" for each in ours)
    return [f"`{model.stem}`", f"{floor.seconds:.2f}", *ratios, f"{ours[1].megabytes:.0f}"]


def published() -> None:
    folder = SHARED / "data/published"
    models = [
        folder / entry["file"] for entry in json.loads((folder / "index.json").read_text()) if entry["topic"] == "speed"
    ]
    header = ["Model", "Floor, seconds", "`--runtime micro`, times that", "Five runtimes, times that", "Their peak MB"]
    print_table(header, map(ordinary, models))


def proving(model: Path, peer: Path | None) -> None:
    costs = side_by_side({
        "floor": [sys.executable, "-c", FLOOR, model],
        "`prove --profile acc64`": [*PROVE, model, "--profile", "acc64"],
    }, repeats=9)  # fmt: skip
    costs |= side_by_side({"`prove`, three runtimes": [*PROVE, model]}, repeats=3, codes=(1,))
    every_claim = "--runtime onnxruntime --timeout 600"
    costs[f"`prove {every_claim}`"] = cost([*PROVE, model, *every_claim.split()], codes=(1,))
    for name, found in list(costs.items())[1:]:
        print(f"{name} ends with: {'; '.join(found.output.splitlines()[-2:])}\n")
    if peer:
        costs["onnxsim 0.8.1"] = cost([peer, "-c", PEER, model])
    rows = [
        (name, f"{c.seconds:.2f}", f"{c.seconds / costs['floor'].seconds:.1f}", f"{c.megabytes:.0f}")
        for name, c in costs.items()
    ]
    print_table(["", "Seconds", "Times the floor", "Peak MB"], rows)


def running(model: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    session, graph = onnxruntime.InferenceSession(model, options), prover.load(model)
    inputs = {i.name: np.random.default_rng(0).standard_normal(i.shape, np.float32) for i in session.get_inputs()}
    theirs, ours = (
        min(timeit.repeat(run, number=1, repeat=4))
        for run in (lambda: session.run(None, inputs), lambda: prover.run(graph, inputs))
    )
    print_table(
        ["One image", "Seconds", "Ratio"],
        [("onnxruntime", f"{theirs:.3f}", 1), ("`prover.run`", f"{ours:.3f}", f"{ours / theirs:.1f}")],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, help="default: build it with the shared tool")
    parser.add_argument("--peer", type=Path, metavar="PYTHON")
    arguments = parser.parse_args()
    published()
    with tempfile.TemporaryDirectory() as folder:
        model = (arguments.model or Path(folder, "resnet50.onnx")).resolve()
        if not arguments.model:
            cost([sys.executable, SHARED / "tools/make_resnet.py", model, "--depth", 50, "--format", "qoperator"])
        proving(model, arguments.peer and arguments.peer.absolute())
        running(model)


if __name__ == "__main__":
    main()
