"""Writes small TOSA graphs as JSON."""

import json

import numpy as np

from prover.formats.models import ReadOptions
from tests.support.parsing import parse_model

BITS = {"BOOL": 1, "INT4": 4, "INT8": 8, "INT16": 16, "INT32": 32, "INT48": 48}
_TABLES = {"INTDIV": "IntDiv", "MATMUL": "MatMul", "ARGMAX": "ArgMax"}


def ends(type):
    return {"BOOL": (0, 1), "INT4": (-7, 7)}.get(type) or (-(1 << BITS[type] - 1), (1 << BITS[type] - 1) - 1)


def packed(type, values):
    values = np.ravel(values).tolist()
    if type == "INT4":
        return [(low & 15) | (high & 15) << 4 for low, high in zip(values[::2], [*values[1::2], 0], strict=False)]
    width = 8 if type == "SHAPE" else 4 if type == "FP32" else -(-BITS[type] // 8)
    return [byte for value in values for byte in (value % (1 << 8 * width)).to_bytes(width, "little")]


class Tosa:
    """Methods return tensor names. The last operator's output is the graph's."""

    def __init__(self, version=(1, 0)):
        self.version = version
        self.operators, self.tensors, self.shapes, self.inputs = [], {}, [], []

    def tensor(self, type, shape, **fields):
        name = f"t{len(self.tensors)}"
        self.tensors[name] = {"name": name, "type": type, "shape": list(shape), **fields}
        return name

    def input(self, type, *shape):
        self.inputs.append(self.tensor(type, shape))
        return self.inputs[-1]

    def const(self, type, values):
        name = self.tensor(type, np.shape(values), data=packed(type, values))
        self._operator("CONST", [], name, {})
        return name

    def shape(self, *values):
        name = f"s{len(self.shapes)}"
        self.shapes.append({"name": name, "rank": len(values), "data": packed("SHAPE", values)})
        self._operator("CONST_SHAPE", [], name, {})
        return name

    def op(self, op, inputs, type, shape, **attributes):
        name = self.tensor(type, shape)
        self._operator(op, inputs, name, attributes)
        return name

    def between(self, lo, hi, *shape):
        """A new input that is cut to a range, as INT32."""
        x = self.input("INT32", *shape)
        for op, end in (("MAXIMUM", lo), ("MINIMUM", hi)):
            bound = self.const("INT32", np.full([1] * len(shape), end))
            x = self.op(op, [x, bound], "INT32", shape, nan_mode="PROPAGATE")
        return x

    def rescale(self, x, type, multiplier, shift, zeros=(0, 0), **attributes):
        attributes = {"scale32": True, "rounding_mode": "SINGLE_ROUND", "per_channel": len(shift) > 1} | attributes
        source = self.tensors[x]
        parameters = [
            self.const("INT32" if attributes["scale32"] else "INT16", multiplier),
            self.const("INT8", shift),
            self.const(source["type"], [zeros[0]]),
            self.const(type, [zeros[1]]),
        ]
        return self.op("RESCALE", [x, *parameters], type, source["shape"], **attributes)

    def _operator(self, op, inputs, output, attributes):
        entry = {"op": op, "attribute": attributes, "inputs": list(inputs), "outputs": [output]}
        if self.version >= (1, 0):
            entry = {
                "attribute_type": _TABLES.get(op, "".join(map(str.capitalize, op.split("_")))) + "Attribute"
            } | entry
        self.operators.append(entry)

    @property
    def output(self):
        return self.operators[-1]["outputs"][0]

    def tree(self):
        block = {"name": "main", "operators": self.operators, "tensors": list(self.tensors.values())}
        block |= {"inputs": self.inputs, "outputs": [self.output], "shapes": self.shapes}
        stamp = {"_major": self.version[0], "_minor": self.version[1], "_patch": 0, "_draft": False}
        return {"version": stamp, "regions": [{"name": "main", "blocks": [block]}]}

    def text(self):
        return json.dumps(self.tree(), indent=1)

    def graph(self):
        return read(self.text())

    def sample(self, rng):
        """Inputs of every magnitude, with the ends of their types among them."""
        arrays = {}
        for name in self.inputs:
            (lo, hi), shape = ends(self.tensors[name]["type"]), self.tensors[name]["shape"]
            values = rng.integers(lo, hi + 1, shape) >> (rng.integers(hi.bit_length() + 1) if rng.random() < 0.6 else 0)
            values = np.where(rng.random(shape) < 0.2 * rng.integers(2), rng.choice([lo, hi], shape), values)
            arrays[name] = np.abs(np.maximum(values, -hi)) if rng.random() < 0.3 else values
        return arrays


def read(content, **options):
    return parse_model(content.encode() if isinstance(content, str) else content, ReadOptions(**options))
