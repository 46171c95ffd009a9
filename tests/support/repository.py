"""The models of an example repository, which can be trained again and given faults."""

from pathlib import Path

import numpy as np

import prover
from tests.support.tflite_files import Op, T, constant, write


def wake(path, broken=(), seed=0, names=("first", "second", "third"), in_front=0, custom=False):
    """Dense layers, behind `in_front` reshapes. Those whose places are `broken` have a bias that leaves no room."""
    random, x, ops = np.random.default_rng(seed), T("int8", (1, 4), 0.5), []
    for number in range(in_front):
        y = T("int8", (1, 4), 0.5, fields={"name": f"reshape{number}"})
        ops.append(Op("RESHAPE", [x, constant([1, 4])], [x := y]))
    for place, name in enumerate(names):
        weights = constant(random.integers(60, 127, (4, 4)), "int8", 0.01)
        bias = constant([2**31 - 1000 if place in broken else 5, 1, 2, 3], "int32", 0.005)
        y = T("int8", (1, 4), 0.5, fields={"name": name})
        ops.append(Op("FULLY_CONNECTED", [x, weights, bias], [x := y], "FullyConnected"))
    if custom:
        ops.append(Op("CUSTOM:Decoder", [x], [T("int8", (1, 4), 0.5, fields={"name": "decoded"})]))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(write(*ops))


def codec(path, weight=300, name="mix"):
    """With that weight, its sum needs 18 bits."""
    net = prover.Builder()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    prover.save(net.build(net.dense(net.input([2], -128, 127, name="x"), [[weight, weight]], name=name)), path)
