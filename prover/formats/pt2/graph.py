"""An exported program's graph as steps."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from prover import limits
from prover.errors import InputError
from prover.formats.aten import Computed, Method, Step, Value
from prover.formats.pt2.archive import Archive, dtype_in, integer
from prover.formats.pt2.schema import KEYWORD, Node, Program, Union, Versioned

_MAJOR = 8
_MARK = re.compile(r'"_arm_annotation_info": *\{"quantized": *true')
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_PLAIN = {f"as_{kind}{plural}" for kind in ("int", "float", "bool", "string") for plural in ("", "s")}
_ENUMS = {"as_scalar_type", "as_memory_format", "as_layout"}
_VIEWS = """alias chunk contiguous detach dropout expand flatten narrow permute reshape select slice split
    split_with_sizes squeeze t to transpose unbind unflatten unsqueeze view"""
_SHARES_MEMORY = {f"aten::{name}" for name in _VIEWS.split()}


def _text(table: Any, key: str = "name") -> str:
    if not isinstance(table, dict) or not isinstance(text := table.get(key), str):
        raise InputError(f"it is not as torch.export writes it: an entry lacks its {key}")
    return text


def _one(union: Any) -> tuple[str, Any]:
    if not isinstance(union, dict) or len(union) != 1:
        raise InputError("it is not as torch.export writes it: an argument must have one kind")
    return next(iter(union.items()))


def _module(node: Node, result: str) -> str:
    """The path of the layer that a node is, as in "layer1.0.conv1"; or of the module that it is in, with its name."""
    _, path, kind = [*node.metadata.get("nn_module_stack", "").rpartition(";")[2].split(","), "", ""][:3]
    is_layer = kind.startswith(("torch.nn.", "torch.ao.nn.")) and not kind.endswith("Sequential")
    return path if path and is_layer else f"{path}.{result}" if path else result


class GraphReader:
    def __init__(self, archive: Archive, name: str) -> None:
        if (major := archive.decoded(f"models/{name}.json", Versioned).schema_version.major) != _MAJOR:
            raise InputError(f"its schema has version {major}, and only {_MAJOR} is read")
        module = archive.decoded(f"models/{name}.json", Program).graph_module
        self._archive, self._name, self._graph, self._signature = archive, name, module.graph, module.signature
        self._prefix = f"{name}." if len(archive.programs) > 1 else ""
        self._has_marks = any(_MARK.search(node.metadata.get("custom", "")) for node in self._graph.nodes)
        self._values: dict[str, Value] = {}
        self._stored: dict[str, str] = {}
        """By the graph's name for each weight, the archive's."""

    def method(self, first: int) -> Method:
        """Its nodes count from `first`."""
        if len(self._graph.nodes) > limits.MOST_NODES:
            raise InputError(f"a graph may have {limits.MOST_NODES} nodes")
        self._archive.payloads(self._name)  # so that a pickled entry is refused even if nothing reads it
        changed = {
            v for spec in self._signature.output_specs for k, v in _one(spec)[1].items() if k in _STORED.values()
        }
        inputs, resizable = [], set()
        for kind, spec in map(_one, self._signature.input_specs):
            if kind in _STORED and _text(spec, _STORED[kind]) in changed:
                self._define(_text(spec.get("arg")))  # a state, which no step gives a value
            elif kind in _STORED:
                self._stored[_text(spec.get("arg"))] = _text(spec, _STORED[kind])
            elif kind == "user_input" and (arg := _one(spec.get("arg")))[0] == "as_tensor":
                inputs.append(self._define(_text(arg[1])))
                if any("as_int" not in n for n in self._graph.tensor_values[_text(arg[1])].sizes):
                    resizable.add(inputs[-1].name)
        steps = [self._step(node, number) for number, node in enumerate(self._graph.nodes, first)]
        specs = [spec for kind, spec in map(_one, self._signature.output_specs) if kind == "user_output"]
        outputs = [y for spec in specs if isinstance(y := self._argument(spec.get("arg")), Value)]
        return Method(self._name, tuple(inputs), _functional(steps, outputs), tuple(outputs), frozenset(resizable))

    def _step(self, node: Node, number: int) -> Step:
        _, namespace, op, *_ = [*node.target.removeprefix("torch.").split("."), "", ""]
        args = tuple(self._argument(each.arg) for each in node.inputs if each.kind != KEYWORD)
        keywords = {each.name: self._argument(each.arg) for each in node.inputs if each.kind == KEYWORD}
        names: list[str] = []
        for kind, output in map(_one, node.outputs):
            names += map(_text, [output] if kind == "as_tensor" else output or () if kind == "as_tensors" else ())
        name = self._prefix + _module(node, names[0] if names else op)
        op = f"{namespace}::{op}" if node.target.startswith("torch.ops.") else node.target
        is_marked = bool(_MARK.search(node.metadata.get("custom", ""))) if self._has_marks else None
        return Step(op, name, args, tuple(map(self._define, names)), keywords, origin=number, is_marked=is_marked)

    def _argument(self, union: Union | None) -> Any:
        kind, value = _one(union)
        if kind == "as_tensor":
            return self._read(_text(value))
        if kind == "as_tensors" and isinstance(value, list):
            return [self._read(_text(each)) for each in value]
        if kind in ("as_optional_tensors", "as_sym_ints") and isinstance(value, list):
            return [self._argument(each) for each in value]
        if kind == "as_sym_int":
            return self._argument(value)
        if kind == "as_float" and value in ("Infinity", "-Infinity"):
            return float(value)
        return value if kind in _PLAIN | _ENUMS else None if kind == "as_none" else Computed()

    def _define(self, name: str) -> Value:
        if name in self._values or name not in self._graph.tensor_values:
            raise InputError(f"tensor {name!r} must be declared, and get its value in one place")
        meta = self._graph.tensor_values[name]
        shape, strides = tuple(map(integer, meta.sizes)), [*map(integer, meta.strides)]
        order = tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))
        self._values[name] = Value(self._prefix + name, dtype_in(meta), shape, order=order)
        return self._values[name]

    def _read(self, name: str) -> Value:
        """A weight is loaded only now, since quantising leaves the float ones in the file."""
        if name not in self._values and name in self._stored:
            x, data = self._define(name), self._archive.tensor(self._name, self._stored[name])
            if data is not None and (data.dtype.name, data.shape) != (x.dtype, x.shape):
                raise InputError(f"the data of {self._stored[name]!r} does not have the graph's type and shape")
            self._values[name] = replace(x, name=self._prefix + self._stored[name], data=data)
        if name not in self._values:
            raise InputError(f"tensor {name!r} is read before anything gives it a value")
        return self._values[name]


def _functional(steps: list[Step], outputs: list[Value]) -> tuple[Step, ...]:
    """An operator such as `relu_` writes over its operand. Where nothing can tell, it is the plain one."""
    last_read = {name: place for place, step in enumerate(steps) for name in step.inputs}
    last_read |= {y.name: len(steps) for y in outputs}
    sharing: defaultdict[str, list[Value]] = defaultdict(list)
    """For each tensor, those so far that may have the same memory."""
    result = []
    for place, step in enumerate(steps):
        in_place = step.op.endswith("_") and not step.op.endswith("__")
        if (in_place or step.op in _SHARES_MEMORY) and step.operands:
            others = sharing[step.inputs[0]]
            others += [] if others else step.operands[:1]
            if in_place and all(x.data is None and last_read.get(x.name, 0) <= place for x in others):
                step = replace(step, op=step.op.removesuffix("_"))
            others += step.results
            sharing.update(dict.fromkeys(step.outputs, others))
        result.append(step)
    return tuple(result)
