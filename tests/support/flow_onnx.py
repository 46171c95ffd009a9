"""Writes a program with branches and loops as an ONNX model."""

from itertools import count

import numpy as np
import onnx
from onnx import helper

from tests.support.flow_programs import cut
from tests.support.onnx_models import Net

_NAMES = {"add": "Add", "sub": "Sub", "mul": "Mul", "min": "Min", "max": "Max", "gt": "Greater"}


class Graph(Net):
    """Its names differ from those of the graphs around it, which it may read."""

    def __init__(self, outer=None):
        super().__init__()
        self.numbers = outer.numbers if outer else count()

    def input(self, dtype, shape, name=None):
        return super().input(dtype, shape, name or f"x{next(self.numbers)}")

    def constant(self, value):
        super().constant(value)
        self.initialisers[-1].name = f"c{next(self.numbers)}"
        return self.initialisers[-1].name

    def __call__(self, op, *operands, **fields):
        return super().__call__(op, *operands, name=f"{op}_{next(self.numbers)}", **fields)

    def subgraph(self, *outputs):
        """The runtime takes no tensor from outside as an output."""
        infos = [onnx.ValueInfoProto(name=self("Identity", name)) for name in outputs]
        return helper.make_graph(self.nodes, "subgraph", self.inputs, infos, self.initialisers)

    def many(self, op, count, *operands, **attributes):
        results = self(op, *operands, outputs=count, **attributes)
        return [results] if count == 1 else results


class OnnxMaker:
    def __init__(self, outer=None):
        self.net = Graph(outer and outer.net)

    def const(self, value):
        return self.net.constant(np.int32([value]))

    def op(self, name, a, b):
        return self.net(_NAMES[name], a, b)

    def branch(self, condition, operands, then, otherwise):
        first, second = ((m := OnnxMaker(self)).net.subgraph(*side(m, *operands)) for side in (then, otherwise))
        return self.net.many("If", len(first.output), condition, then_branch=first, else_branch=second)

    def loop(self, values, test, body):
        inner = OnnxMaker(self)
        inner.net.input("int64", ()), inner.net.input("bool", (1,))
        nexts = body(inner, *(inner.net.input("int32", (1,)) for _ in values))
        graph = inner.net.subgraph(test(inner, *nexts), *nexts)
        return self.net.many("Loop", len(values), None, test(self, *values), *values, body=graph)


def onnx_of(program):
    m = OnnxMaker()
    inputs = [m.net.input("int32", (1,)) for _ in range(2)]
    return m.net.model(program(m, *(cut(m, x) for x in inputs)))
