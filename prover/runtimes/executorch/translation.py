"""Walks a program's steps, asks a kernel about each, and assembles the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from prover.errors import InputError, bad_input_unless, within
from prover.formats.aten import UNMODELLED, Method, Step, Value
from prover.formats.models import ReadOptions
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.formats.reading.inputs import narrowing, shapes_by_name
from prover.graph.draft import Draft, Output
from prover.graph.model import Graph, Tensor
from prover.runtimes.executorch import floats, moves, quantising
from prover.runtimes.executorch.call import Call, Held, Kernel, Result
from prover.runtimes.faults import BrokenLimit, Missing
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.movement import Reshape
from prover_encodings.shapes import describe
from prover_encodings.sites import INTEGER_TYPES

PORTABLE: Mapping[str, Kernel] = {**floats.KERNELS, **moves.KERNELS, **quantising.KERNELS}
"""ExecuTorch's own kernels, which run whatever no back end takes."""


class Translator:
    """The methods become one graph, side by side. `title` is what a message calls the runtime."""

    def __init__(self, kernels: Mapping[str, Kernel], title: str) -> None:
        self.draft, self._kernels, self._title = Draft(outlines=True), {**PORTABLE, **kernels}, title
        self._known: dict[str, Result] = {}

    def graph(self, methods: Sequence[Method], options: ReadOptions, source: str, runtime: str) -> Graph:
        shapes = shapes_by_name([x.name for method in methods for x in method.inputs], options.shapes)
        outputs: list[int] = []
        for method in methods:
            for x in method.inputs:
                self._input(x, shapes.get(x.name), x.name in method.resizable)
            for step in method.steps:
                with within(f"{step.op} {step.name!r}"), np.errstate(all="ignore"):  # scales of any size may meet
                    self._step(step)
            for y, name in zip(method.outputs, method.output_names(len(methods) == 1), strict=True):
                outputs.append(self._output(y, name, outputs))
        is_strict = any(step.op == "tosa::graph" for method in methods for step in method.steps)
        bad_input_unless(outputs, "it gives no tensor")
        return self.draft.finish(outputs, source=source, runtime=runtime, strict=is_strict)

    def _input(self, x: Value, given: tuple[int, ...] | None, is_resizable: bool) -> None:
        if is_resizable:
            bad_input_unless(given in (None, x.shape), f"--shape: input {x.name!r} is only read as {describe(x.shape)}")
            self.draft.assume("shape", f"input {x.name!r} has shape {describe(x.shape)}", x.name)
        elif given is not None:
            narrowing(x.name, x.shape, given)
        self._known[x.name] = Held(self.draft.input(Tensor(x.name, x.dtype, x.shape)))

    def _output(self, y: Value, name: str, earlier: list[int]) -> int:
        call = Call(self.draft, Step("output", name, (y,), (y,)), self._known)
        if not (call.has(y) and y.size):
            self._not_modelled(call, "it is a state, or is empty")
            index = self.draft.nodes[-1].outputs[0]
        else:
            index = call.read(y)
        if index in (*self.draft.inputs, *earlier) or self.draft.tensors[index].data is not None:
            index = call.moved(Reshape(y.shape), index)
        self.draft.tensors[index] = replace(self.draft.tensors[index], name=name)
        return index

    def _step(self, step: Step) -> None:
        call, first = Call(self.draft, step, self._known), len(self.draft.nodes)
        try:
            unknown_unless(UNMODELLED not in step.keywords, str(step.keywords.get(UNMODELLED)))
            unknown_unless(step.op in self._kernels, "")
            unknown_unless(all(y.size for y in step.results), "its result is empty")
            results = call.made_by(self._kernels[step.op])
        except NotModelled as reason:
            del self.draft.nodes[first:]
            if floats.is_harmless(call):
                self._opaque(call, Foreign(True))
            else:
                self._not_modelled(call, reason)
        except (BrokenLimit, Missing) as failure:
            del self.draft.nodes[first:]
            self._opaque(call, failure.as_operator(self._title))
        except InvalidOperator as error:
            raise InputError(str(error)) from None
        else:
            for y, result in zip(step.results, results, strict=False):  # a pool's indices, say, stay without a value
                self._define(call, y, result)

    def _define(self, call: Call, y: Value, result: Result) -> None:
        self._known[y.name] = result
        shape = call.shape(result.index) if isinstance(result, Held) else result.shape
        view = call.view(y)
        suits = len(view) == y.rank and shape == tuple(y.shape[axis] for axis in view)
        bad_input_unless(suits, f"its operands do not give a result of shape {describe(y.shape)}")
        if isinstance(result, Held) and not (tensor := self.draft.tensors[result.index]).name:
            self.draft.tensors[result.index] = replace(tensor, name=y.name)

    def _not_modelled(self, call: Call, reason: object) -> None:
        if text := str(reason):
            place = f"node {len(self.draft.nodes)} ({call.step.op.rpartition('::')[2]} {call.step.name!r})"
            self.draft.warn(f"{place} is not modelled: {text}", (call.step.op, text))
        self._opaque(call, Foreign(reason=text))

    def _opaque(self, call: Call, operator: Operator) -> None:
        step = call.step
        held = [found.index for x in step.operands if isinstance(found := self._known.get(x.name), Held)]
        outputs = [Output(y.dtype, y.name, y.shape, _zero_point(y)) for y in step.results]
        source_op = step.op.removeprefix("fused::").removeprefix("aten::")
        ids = self.draft.node(operator, held[: operator.arity[1]], *outputs, name=step.name, source_op=source_op)
        self.draft.nodes[-1] = replace(self.draft.nodes[-1], origin=None if step.origin is None else (0, step.origin))
        self._known.update((y.name, Held(index)) for y, index in zip(step.results, ids, strict=True))


def _zero_point(y: Value) -> int:
    lo, hi = INTEGER_TYPES.get(y.dtype, (0, 0))
    return min(max(int(y.quantisation.zeros[0]), lo), hi) if y.quantisation and y.quantisation.zeros.size else 0
