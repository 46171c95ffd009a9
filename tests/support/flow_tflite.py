"""Writes a program with branches, loops and variables as a .tflite file."""

from ai_edge_litert import schema_py_generated as schema

from tests.support.flow_programs import cut
from tests.support.tflite_files import Op, T, constant, model
from tests.support.tflite_streams import INTERPRETERS, Variable, joined

_NAMES = {"add": "ADD", "sub": "SUB", "mul": "MUL", "min": "MINIMUM", "max": "MAXIMUM", "gt": "GREATER"}


def like(x):
    return T(x.dtype, x.shape, x.scale, x.zero)


class TfliteMaker:
    """Of one subgraph."""

    def __init__(self, *inputs, outer=None):
        self.inputs, self.outputs, self.ops = list(inputs), [], []
        self.subgraphs, self.initial = (outer.subgraphs, outer.initial) if outer else ([], {})
        self.number, self._handles = len(self.subgraphs), {}
        self.subgraphs.append(self)

    def add(self, name, inputs, output, table="", **options):
        self.ops.append(Op(name, inputs, [output], table, options))
        return output

    def const(self, value):
        return constant([value])

    def op(self, name, a, b):
        table = name.title() if name in ("add", "sub", "mul") else ""
        return self.add(_NAMES[name], [a, b], T("bool" if name == "gt" else "int32", (1,)), table)

    def variable(self, initial):
        self.initial[f"v{len(self.initial)}"] = initial
        return list(self.initial)[-1]

    def handle(self, variable):
        """A variable is a name, or a handle that was passed in."""
        if isinstance(variable, str) and variable not in self._handles:
            self.ops.append((opened := Variable(variable)).open)
            self._handles[variable] = opened.handle
        return self._handles.get(variable, variable)

    def read(self, variable):
        return self.add("READ_VARIABLE", [self.handle(variable)], T("int32", (1,)))

    def write(self, variable, value):
        self.ops.append(Op("ASSIGN_VARIABLE", [self.handle(variable), value], []))

    def _subgraph(self, body, operands):
        inner = TfliteMaker(*map(like, operands), outer=self)
        results = body(inner, *inner.inputs)
        inner.outputs = results if isinstance(results, list) else [results]
        return inner

    def branch(self, condition, operands, then, otherwise):
        first, second = self._subgraph(then, operands), self._subgraph(otherwise, operands)
        options = {"thenSubgraphIndex": first.number, "elseSubgraphIndex": second.number}
        self.ops.append(Op("IF", [condition, *operands], list(map(like, first.outputs)), "If", options))
        return self.ops[-1].outputs

    def loop(self, values, test, body):
        first, second = self._subgraph(test, values), self._subgraph(body, values)
        options = {"condSubgraphIndex": first.number, "bodySubgraphIndex": second.number}
        self.ops.append(Op("WHILE", values, list(map(like, values)), "While", options))
        return self.ops[-1].outputs

    def _tree(self):
        """The last operator only makes the writer number the subgraph's ends."""
        tree = model(*self.ops, Op("ADD", self.inputs, self.outputs))
        (graph,) = tree.subgraphs
        ends = graph.operators.pop()
        graph.inputs, graph.outputs = ends.inputs, ends.outputs
        return tree

    def file(self, *outputs):
        self.outputs = list(outputs)
        if self.initial:
            first = TfliteMaker(outer=self)
            for name, value in self.initial.items():
                first.write(name, first.const(value))
            self.ops.insert(0, Op("CALL_ONCE", [], [], "CallOnce", {"initSubgraphIndex": first.number}))
        return joined(*(maker._tree() for maker in self.subgraphs))


def tflite_of(program):
    m = TfliteMaker(T("int32", (1,)), T("int32", (1,)))
    return m.file(program(m, *(cut(m, x) for x in m.inputs)))


def run_calls(runtime, data, calls):
    """The outputs of each call, on one new interpreter."""
    graph = schema.Model.GetRootAs(data, 0).Subgraphs(0)
    set_input, invoke, get = INTERPRETERS[runtime](data)
    results = []
    for arrays in calls:
        for place, array in enumerate(arrays):
            set_input(array, place)
        invoke()
        results.append([get(int(index)) for index in graph.OutputsAsNumpy()])
    return results
