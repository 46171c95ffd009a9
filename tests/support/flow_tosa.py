"""Writes a program with branches, loops and variables as a TOSA graph."""

from itertools import count

from tests.support.flow_programs import cut
from tests.support.tosa_files import Tosa, packed

_NAMES = {"add": "ADD", "sub": "SUB", "mul": "MUL", "min": "MINIMUM", "max": "MAXIMUM", "gt": "GREATER"}


class Block(Tosa):
    """All blocks draw on one supply of names, since Arm's reference model needs them to differ."""

    def __init__(self, outer=None):
        super().__init__()
        self.numbers, self.regions, self.variables = (
            (outer.numbers, outer.regions, outer.variables) if outer else (count(), [], {})
        )

    def tensor(self, type, shape, **fields):
        name = f"t{next(self.numbers)}"
        self.tensors[name] = {"name": name, "type": type, "shape": list(shape), **fields}
        return name

    def described(self, name, outputs):
        used = {name for entry in self.operators for name in (*entry.get("inputs", ()), *entry["outputs"])}
        tensors = [*self.tensors.values(), *(entry for name, entry in self.variables.items() if name in used)]
        block = {"name": name, "operators": self.operators, "tensors": tensors, "inputs": self.inputs}
        return {"name": name, "blocks": [block | {"outputs": outputs}]}

    def tree(self):
        return super().tree() | {"regions": [self.described("main", [self.output]), *self.regions]}


class TosaMaker:
    def __init__(self, outer=None):
        self.block = Block(outer)

    def const(self, value):
        return self.block.const("INT32", [value])

    def op(self, name, a, b):
        operands = [a, b, self.block.const("INT8", [0])] if name == "mul" else [a, b]
        attributes = {"nan_mode": "PROPAGATE"} if name in ("min", "max") else {}
        return self.block.op(_NAMES[name], operands, "BOOL" if name == "gt" else "INT32", [1], **attributes)

    def variable(self, initial=None):
        name = f"v{len(self.block.variables)}"
        data = [] if initial is None else packed("INT32", [initial])
        self.block.variables[name] = {"name": name, "type": "INT32", "shape": [1], "variable": True, "data": data}
        return name

    def read(self, variable):
        value = self.block.op("IDENTITY", [variable], "INT32", [1])
        self.block.operators[-1]["attribute_type"] = "VariableReadAttribute"
        return value

    def write(self, variable, value):
        self.block._operator("IDENTITY", [value], variable, {})
        self.block.operators[-1]["attribute_type"] = "VariableWriteAttribute"

    def _region(self, body, operands):
        inner = TosaMaker(self.block)
        results = body(inner, *(inner.block.input("INT32", 1) for _ in operands))
        if isinstance(results, list):
            results = [inner.block.op("IDENTITY", [result], "INT32", [1]) for result in results]
        name = f"block{next(self.block.numbers)}"
        self.block.regions.append(inner.block.described(name, results if isinstance(results, list) else [results]))
        return name, len(results)

    def _control(self, name, inputs, count, **blocks):
        outputs = [self.block.tensor("INT32", [1]) for _ in range(count)]
        self.block._operator(name, inputs, None, blocks)
        self.block.operators[-1]["outputs"] = outputs
        return outputs

    def branch(self, condition, operands, then, otherwise):
        (first, count), (second, _) = self._region(then, operands), self._region(otherwise, operands)
        return self._control("COND_IF", [condition, *operands], count, then_graph=first, else_graph=second)

    def loop(self, values, test, body):
        (first, _), (second, _) = self._region(test, values), self._region(body, values)
        return self._control("WHILE_LOOP", values, len(values), cond_graph=first, body_graph=second)


def tosa_of(program):
    m = TosaMaker()
    inputs = [m.block.input("INT32", 1) for _ in range(2)]
    m.block.op("IDENTITY", [program(m, *(cut(m, x) for x in inputs))], "INT32", [1])
    return m.block
