"""Walks a file's operators, asks the runtime about each, and assembles the graph."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prover.errors import InputError, bad_input_unless, within
from prover.formats.models import ReadOptions
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.formats.reading.flow import Body, Flow
from prover.formats.reading.inputs import shapes_by_name, take_default, take_given
from prover.formats.tflite import File, FileOperator
from prover.graph.draft import Draft, Output
from prover.graph.model import Graph, Node, Tensor
from prover.runtimes.faults import BrokenLimit, Doubt, Missing
from prover.runtimes.tflite import batch, control
from prover.runtimes.tflite.call import Call, Operand, Translation
from prover.runtimes.tflite.described import plugged_in
from prover.runtimes.tflite.folding import fold_indices
from prover.runtimes.tflite.harmless import is_harmless, selects
from prover.runtimes.tflite.kernels import floats, meaning
from prover.runtimes.tflite.shapes import true_shapes
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators.conversion import Conversion, Foreign
from prover_encodings.operators.faults import KernelFault, NoKernel
from prover_encodings.operators.movement import Reshape
from prover_encodings.shapes import describe, fixed
from prover_encodings.sites import INTEGER_TYPES

if TYPE_CHECKING:
    from prover.runtimes.tflite.runtime import Runtime

_SHAPE_INPUTS = {("TRANSPOSE_CONV", 0), ("RESHAPE", 1)}
"""The operands that only repeat the shape of their operator's output."""

_BEFORE = "whose arithmetic is inside the compiled code; prove the model from before the compiler"
_COMPILED = {
    "CUSTOM:ethos-u": f"the file is the output of Vela, {_BEFORE}",
    "CUSTOM:edgetpu-custom-op": f"the file is the output of the Edge TPU compiler, {_BEFORE}",
}


def _with_more_rows(x: Operand) -> tuple[int, ...]:
    return (x.shape[0] * batch.TIMES, *x.shape[1:]) if 0 in x.free and x.shape else x.shape


def _zero_point(tensor: Operand) -> int:
    lo, hi = INTEGER_TYPES.get(tensor.dtype, (0, 0))
    return min(max(int(tensor.zero_points[0]), lo), hi) if len(tensor.zero_points) else 0


def _scale(tensor: Operand) -> float | None:
    return float(tensor.scales[0]) if len(tensor.scales) == 1 and 0 < tensor.scales[0] < np.inf else None


class Translator:
    """The inputs that are `grown` have more rows than the file stores."""

    def __init__(self, file: File, runtime: "Runtime", options: ReadOptions, grown: Collection[int] = ()) -> None:
        self.file, self.runtime, self.grown, self.draft = file, runtime, grown, Draft(outlines=True)
        self.tensors = Operand.all_of(file)
        self.ids: dict[int, int] = {}
        """For each of the file's tensors that the draft has, its number there."""
        self.has_fault = False
        """Whether the runtime may have failed on an operator, so that the file's shapes may be stale from there on."""
        self.flow, self.plugged = Flow(self.draft), options.operators
        self.smooth: set[int] = set()
        """The draft's tensors that have gone to another subgraph, and are not rough."""
        self.doubts: list[Node] = []
        """They come last, so that the other nodes have the same numbers on every runtime."""
        self._read_inputs(options.shapes, options.fed)
        self.resized = any(self.tensors[i].shape != file.tensors[i].shape for i in file.inputs)

    def graph(self) -> Graph:
        for text in self.file.warnings:
            self.draft.warn(text)
        for state in self.file.states:
            x = self.tensors[state.tensor]
            initial = Tensor(x.name, x.dtype, x.shape, state.initial, zero_point=_zero_point(x))
            self.ids[x.index] = self.draft.state(initial, state.starts_anywhere)
        self._read_operators()
        for state in self.file.states:
            self.draft.assign(self.ids[state.tensor], self._id(self.tensors[state.next]))
        self.draft.nodes += self.doubts
        bad_input_unless(self.file.outputs, "the subgraph has no output")
        with within("the subgraph's outputs"):
            outputs = [self._id(self.tensors[index]) for index in self.file.outputs]
        for number, index in zip(outputs, self.file.outputs, strict=True):
            self.draft.tensors[number] = replace(self.draft.tensors[number], scale=_scale(self.tensors[index]))
        for number, index in reversed(self.ids.items()):
            if not self.draft.tensors[index].name:
                self.draft.tensors[index] = replace(self.draft.tensors[index], number=number)
        return self.draft.finish(outputs, source="tflite", runtime=self.runtime.name)

    def _read_inputs(self, shapes: Mapping[str, tuple[int, ...]], fed: Collection[str]) -> None:
        inputs = [self._pinned(self.tensors[index]) for index in dict.fromkeys(self.file.inputs)]
        given = shapes_by_name([x.name for x in inputs if x.data is None], shapes)
        for x in inputs:
            declared = tuple(None if axis in x.free else n for axis, n in enumerate(x.shape))
            if x.data is None and x.name in given:
                shape = given[x.name]
                take_given(self.draft, x.name, declared, shape)
            else:
                shape = _with_more_rows(x) if x.index in self.grown and x.data is None else x.shape
                take_default(self.draft, x.name, declared, shape)
                if any(x.free):
                    self.draft.warn(
                        f"input {x.name!r} has shape {describe(declared)}, read as {describe(shape)}; see --shape"
                    )
            self.tensors[x.index] = replace(x, shape=shape, rough=x.name in fed and x.dtype not in INTEGER_TYPES)
            tensor = Tensor(x.name, x.dtype, shape, x.data, zero_point=_zero_point(x), scale=_scale(x))
            self.ids[x.index] = self.draft.input(tensor)

    def _pinned(self, x: Operand) -> Operand:
        """A graph input that only gives a shape has one possible value; any other has no fixed value."""
        uses = [(op, place) for op in self.file.operators for place, index in enumerate(op.inputs) if index == x.index]
        shapes = {self.tensors[index].shape for op, _ in uses for index in op.outputs}
        if x.is_index and len(shapes) == 1 and all((op.name, place) in _SHAPE_INPUTS for op, place in uses):
            data = np.array(shapes.pop(), x.dtype)
            if data.shape == x.shape:
                text = f"input {x.name!r} holds the shape that the file gives, {data.tolist()}"
                self.draft.assume("shape", text, x.name)
                return replace(x, data=data, computed=True)
        return replace(x, data=None, obscure=False)

    def _read_operators(self) -> None:
        for number, operator in enumerate(self.file.operators):
            if number not in self.file.spent:
                self._read_operator(number, operator)

    def _read_operator(self, number: int, operator: FileOperator) -> None:
        inputs = [self.tensors[index] if index >= 0 else None for index in operator.inputs]
        outputs = [self.tensors[index] for index in operator.outputs]
        inner = [self.tensors[index] for index in operator.intermediates if index >= 0]
        named = operator.name + "".join(f" {y.name!r}" for y in outputs[:1])
        place = f"{named} in a subgraph" if self.flow.is_nested else f"node {len(self.draft.nodes)} ({named})"
        details = operator.options, self.runtime, self.resized, inner, operator.version, operator.custom_options
        call, first = Call(self.draft, place, inputs, operator.name, outputs, *details), len(self.draft.nodes)
        with within(f"operator {number} ({operator.name})"), np.errstate(all="ignore"):  # scales of any size may meet
            for y in outputs:
                fresh = y.index not in self.ids and (y.data is None or not y.data.size)
                bad_input_unless(fresh, f"it writes tensor {y.name!r}, which already has a value")
            self._answer(call, operator)
        if call.name not in control.ROLES and len(self.draft.nodes) > first:
            self.draft.nodes[-1] = replace(self.draft.nodes[-1], origin=operator.origin)

    def _answer(self, call: Call, operator: FileOperator) -> None:
        undo = self.flow.mark()
        try:
            try:
                self._control(call, operator) if call.name in control.ROLES else self._translate(call)
            except NotModelled as reason:
                undo()
                self._add_foreign(call, reason)
        except (BrokenLimit, Missing) as failure:
            undo()
            self.has_fault = True
            self._add_opaque(call, failure.as_operator(self.runtime.title))
        except (InvalidOperator, InputError) as error:
            if not self.has_fault:
                raise InputError(str(error)) from None
            undo()
            self._add_opaque(call, Foreign(reason="it follows an operator that the runtime may not run"))

    def _translate(self, call: Call) -> None:
        plugged = self.plugged.get(call.name.removeprefix("CUSTOM:"))
        if not plugged:
            self.runtime.check_operator(call)
        kernel = partial(plugged_in, plugged) if plugged else self.runtime.kernel(call)
        unknown_unless(kernel, _COMPILED.get(call.name, ""))
        unknown_unless(not any(x.obscure for x in (*call.given, *call.outputs)), "a tensor is sparse, or is a state")
        unknown_unless(all(x.dtype != "resource" for x in call.given), "it works on a resource")
        bad_input_unless(call.outputs, "it has no output")
        bad_input_unless(call.given, "it has no input")
        assert kernel
        found = kernel(call)
        parts: Iterable[tuple[Translation, Sequence[Operand]]] = (
            zip(found, ([y] for y in call.outputs), strict=True) if isinstance(found, list) else [(found, call.outputs)]
        )
        rough = any(x.rough for x in call.given)
        for translation, outputs in parts:
            if rough and isinstance(translation.operator, Conversion):
                self.draft.assume("tolerance", "each float operator comes within 6% of its real result")
            for doubt in translation.doubts:
                call.warn_not_modelled(doubt, (call.name, "doubt"))
                self.doubts.append(Node(Foreign(reason=doubt), (), (), outputs[0].name, call.name))
            if call.name in meaning.UNSCALED and not plugged:
                translation = meaning.unscaled(call, translation, list(outputs))
            if not self._fold(translation, outputs):
                results = [Output(y.dtype, y.name, zero_point=_zero_point(y)) for y in outputs]
                ids = self._add(translation, results, call.name)
                self._define(outputs, ids, rough or translation.rough, translation)
        for y in call.outputs:
            if (shape := self.tensors[y.index].shape) != y.shape:
                self.runtime.check_shape(call, y, shape)

    def _control(self, call: Call, operator: FileOperator) -> None:
        subgraphs = control.subgraphs(self.file, operator)
        self.runtime.check_subgraphs(call, subgraphs)
        bodies = [self._body(call, subgraph) for subgraph in subgraphs]
        unknown_unless(all(x.dtype != "resource" for x in (*call.given, *call.outputs)), "it works on a resource")
        unknown_unless(not any(x.obscure for x in (*call.given, *call.outputs)), "a tensor is sparse, or is a state")
        operands = [self._sent(x) for x in call.given]
        with self.flow.operator(next((y.name for y in call.outputs if y.name), call.name), call.name):
            results = control.translate_control(call, self.flow, operands, bodies)
        for y, index in zip(call.outputs, results, strict=True):
            value = self.draft.tensors[index]
            if (value.data is not None and (y.is_index or y.dtype == "bool")) or 0 in value.shape:
                self._take(y, index)
            else:
                result = Output(y.dtype, y.name, zero_point=_zero_point(y))
                named = self.draft.node(Reshape(fixed(value.shape)), [index], result, source_op=call.name)
                self._define([y], named, index not in self.smooth)

    def _body(self, call: Call, file: File) -> Body:
        def body(operands: list[int]) -> list[int]:
            inner = copy(self)
            inner.file, inner.ids = file, {}
            inner.tensors = Operand.all_of(file)
            unknown_unless(len(set(file.inputs)) == len(file.inputs), "a subgraph lists an input twice")
            for place, index in zip(file.inputs, operands, strict=True):
                inner._take(inner.tensors[place], control.received(call, index, inner.tensors[place]))
            inner.resized |= any(inner.tensors[i].shape != file.tensors[i].shape for i in file.inputs)
            with within("a subgraph"):
                inner._read_operators()
                unknown_unless(not any(inner.tensors[i].obscure for i in file.outputs), "a subgraph gives a state")
                return [inner._sent(inner.tensors[index]) for index in file.outputs]

        return body

    def _sent(self, x: Operand) -> int:
        if not x.rough:
            self.smooth.add(self._id(x))
        return self._id(x)

    def _take(self, x: Operand, index: int) -> None:
        """A value from another subgraph. A float that has been carried may be anything."""
        self._define([x], [index], index not in self.smooth)
        self.tensors[x.index] = replace(self.tensors[x.index], data=self.draft.tensors[index].data, computed=True)

    def _fold(self, translation: Translation, outputs: Sequence[Operand]) -> bool:
        """False unless it only hands on a new constant, or is arithmetic on shapes and breaks no claim."""
        y, x = outputs[0], next(iter(translation.operands), None)
        if isinstance(x, np.ndarray) and x.dtype == y.dtype and translation.operator == Reshape(x.shape):
            self.tensors[y.index] = replace(y, shape=x.shape, data=x, computed=True)
            return True
        is_plain = translation.operator.computes and not translation.states
        if not is_plain or not all(y.is_index or y.dtype == "bool" for y in outputs):
            return False
        try:
            results = fold_indices(translation, [y.dtype for y in outputs])
        except NotModelled:
            return False
        for y, data in zip(outputs, results, strict=True):
            self.tensors[y.index] = replace(y, shape=data.shape, data=data, computed=True)
        return True

    def _add(self, translation: Translation, results: Sequence[Output], source_op: str, name: str = "") -> list[int]:
        """The steps on the way go by the result's name."""
        steps = {id(x): x for x in translation.operands if isinstance(x, Translation)}
        label = name or results[0].name
        added = {key: self._add(x, [Output(x.dtype or results[0].dtype)], source_op, label) for key, x in steps.items()}
        operands = [added[id(x)][0] if isinstance(x, Translation) else self._id(x) for x in translation.operands]
        if translation.shape is not None:
            results = [replace(result, shape=translation.shape) for result in results]
        unknown_unless(not (translation.states and self.flow.is_nested), "it has a state, and only some calls run it")
        states = [self.draft.state(replace(x, name=f"{label or source_op}/{x.name}")) for x in translation.states]
        nexts = [Output(x.dtype) for x in translation.states]
        ids = self.draft.node(translation.operator, operands + states, *results, *nexts, name=name, source_op=source_op)
        for state, after in zip(states, ids[len(results) :], strict=True):
            self.draft.assign(state, after)
        if translation.checks:
            self.draft.nodes[-1] = replace(self.draft.nodes[-1], checks=translation.checks)
        return ids[: len(results)]

    def _add_foreign(self, call: Call, reason: NotModelled) -> None:
        self.has_fault |= isinstance(reason, Doubt)
        if isinstance(reason, Doubt) or not is_harmless(call):
            return self._add_unknown(call, str(reason))
        try:
            call = self._sized(call)
        except (NotModelled, InvalidOperator, InputError) as doubt:
            self.has_fault |= isinstance(doubt, Doubt)
            return self._add_unknown(call, str(doubt))
        if any(x.is_index and x.data is None for x in call.given):
            self.draft.assume("unclaimed", f"the variable integer operands of {call.place} are ones that it can take")
        growth = floats.growth(call, selects(call))
        readable = all(x.dtype == "float32" and not x.obscure for x in call.given if x.dtype not in INTEGER_TYPES)
        if growth and readable and call.name != "DENSIFY":
            operands = call.given if selects(call) else [call[2 if call.name == "TRANSPOSE_CONV" else 0]]
            return self._add_opaque(replace(call, inputs=operands), Foreign(True, growth))
        if call.name == "COMPLEX_ABS" and (signal := call[0].signal):
            return self._add_opaque(replace(call, inputs=[signal]), Foreign(True, floats.spectrum_growth(signal)))
        marked = [replace(y, signal=floats.signal_of(call)) for y in call.outputs]
        return self._add_opaque(replace(call, outputs=marked), Foreign(True))

    def _add_unknown(self, call: Call, reason: str) -> None:
        if reason:
            call.warn_not_modelled(reason, (call.name, reason))
        self._add_opaque(call, Foreign(reason=reason))

    def _sized(self, call: Call) -> Call:
        """With the true shapes of its results. A later sum may be longer than the file makes it look."""
        shapes = true_shapes(call)
        if shapes is None:
            unknown_unless(not any(any(y.free) for y in call.outputs), "the file leaves its output's size open")
            self.draft.assume("unclaimed", f"each {call.name} that is passed over has the shapes that the file stores")
            return call
        for y, shape in zip(call.outputs, shapes, strict=True):
            if shape != y.shape:
                self.runtime.check_shape(call, y, shape)
        sized = (replace(y, shape=shape, free=()) for y, shape in zip(call.outputs, shapes, strict=True))
        return replace(call, outputs=list(sized))

    def _add_opaque(self, call: Call, operator: Foreign | KernelFault | NoKernel) -> None:
        if self.resized and not self.has_fault:
            unknown_unless(not self.flow.is_nested, f"the shape of the result of {call.place} is not known")
            unsized = not self.grown and any(y.free for y in call.outputs)
            bad_input_unless(not unsized, "it is not modelled, so its output's shape under --shape is unknown")
        valued = [x for x in call.given if x.index in self.ids or x.data is not None or call.name not in _COMPILED]
        read = [self._id(x) for x in valued if not x.obscure and (x.data is None or x.data.size)]
        grows = self.grown and any(x.shape != self.file.tensors[x.index].shape for x in call.given)
        results = [
            Output(y.dtype, y.name, _with_more_rows(y) if grows else y.shape, _zero_point(y)) for y in call.outputs
        ]
        ids = self.draft.node(operator, read[: operator.arity[1]], *results, source_op=call.name)
        self._define(call.outputs, ids, rough=True)

    def _define(
        self, outputs: Sequence[Operand], ids: Sequence[int], rough: bool, source: Translation | None = None
    ) -> None:
        for y, number in zip(outputs, ids, strict=True):
            self.ids[y.index], shape = number, fixed(self.draft.tensors[number].shape)
            is_rough = rough and y.dtype not in INTEGER_TYPES
            self.tensors[y.index] = replace(y, shape=shape, data=None, obscure=False, rough=is_rough, source=source)

    def _id(self, x: Operand | NDArray[Any]) -> int:
        if not isinstance(x, Operand):
            return self.draft.constant(x)
        if x.index not in self.ids:
            if x.data is None:
                raise InputError(f"tensor {x.index} ({x.name!r}) is read before anything gives it a value")
            self.ids[x.index] = self.draft.constant(x.data, x.name, x.dtype)
        return self.ids[x.index]
