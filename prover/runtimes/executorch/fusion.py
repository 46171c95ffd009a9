"""Lowers a `.pt2` program: each group that a back end takes becomes one step on integers.

That is "fused::conv2d" for an "aten::conv2d", and its operands and result carry their quantisations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from prover.formats.aten import UNBOUNDED, Method, Quantisation, Step, Value, unmodelled
from prover.formats.models import ReadOptions
from prover.graph.model import Graph
from prover.runtimes.executorch.call import Kernel
from prover.runtimes.executorch.moves import CLAMPS, COPIES, MOVES, activation
from prover.runtimes.executorch.quantising import DEQUANTISERS, QUANTISERS, quantisation_of, quantised_by_torch
from prover.runtimes.executorch.translation import Translator
from prover.runtimes.qdq import Groups, Vocabulary
from prover.words import names
from prover_encodings.sites import INTEGER_TYPES

_SUMS = {
    f"aten::{name}"
    for name in names("addmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d convolution linear matmul mm")
}


@dataclass(frozen=True)
class BackEnd:
    """`takes` says whether it makes an integer kernel of a group that is no sum and no move; if not, that stays in
    floats. What it takes and has no kernel for here is not modelled."""

    name: str
    title: str
    kernels: dict[str, Kernel]
    takes: Callable[[Step], bool]
    rewritten: Callable[[Method], Method] = lambda method: method

    def graph(self, model: Sequence[Method], options: ReadOptions) -> Graph:
        methods = [self.rewritten(_Fuser(method, self).method()) for method in model]
        return Translator(self.kernels, self.title).graph(methods, options, "pt2", self.name)


def are_alike(a: Quantisation | None, b: Quantisation | None) -> bool:
    return bool(a and b and a.scales.size == b.scales.size == 1 and (a.scales, a.zeros) == (b.scales, b.zeros))


def _substituted(argument: Any, values: dict[str, Value]) -> Any:
    if isinstance(argument, list):
        return [_substituted(each, values) for each in argument]
    return values.get(argument.name, argument) if isinstance(argument, Value) else argument


class _Fuser:
    def __init__(self, method: Method, back_end: BackEnd) -> None:
        self._method, self._back_end = method, back_end
        self._writers = {name: step for step in method.steps for name in step.outputs}
        outputs = [y.name for y in method.outputs]
        self._groups = Groups(method.steps, outputs, Vocabulary(QUANTISERS, DEQUANTISERS, clamps=CLAMPS))
        dequantisers = {step.op for step in method.steps if "dequantize" in step.op}
        self._across_moves = Groups(method.steps, outputs, Vocabulary((), dequantisers, MOVES))
        self._absorbed: set[Step] = set()

    def method(self) -> Method:
        steps = [self._lowered(step) for step in self._method.steps if step not in self._absorbed]
        needed, kept = {y.name for y in self._method.outputs}, []
        for step in reversed(steps):
            if needed.intersection(step.outputs) or (step.results and step.op.endswith("_")):
                needed.update(step.inputs)
                kept.append(step)
        return replace(self._method, steps=tuple(reversed(kept)))

    def _lowered(self, step: Step) -> Step:
        stored = {x.name: found for x in step.operands if (found := self._stored(x))}
        if step.op in _SUMS and any(self._hides_integers(x) for x in step.operands if x.name not in stored):
            return _declined(step, "an operand is quantised in a way that is not read, so it may be an integer sum")
        if not stored or step.op in (*QUANTISERS, *DEQUANTISERS):
            return step
        group = replace(
            step,
            op=step.op.replace("aten::", "fused::"),
            args=tuple(_substituted(list(step.args), stored)),
            keywords={name: _substituted(value, stored) for name, value in step.keywords.items()},
        )
        is_sum = step.op in _SUMS and any(x.data is not None for x in stored.values())
        if is_sum and any(x.quantisation and x.quantisation.row_axes for x in stored.values()):
            return group
        ended, tail = self._ended(step, group)
        if is_sum and not ended:
            return _declined(step, "its weights are quantised, but no one quantiser follows it")
        if not ended or not (is_sum or (len(stored) == len(set(step.inputs)) and self._takes(step, ended))):
            return step
        if step.op in MOVES and ended.ends == UNBOUNDED:
            if not _keeps_quantisation(ended):
                return step if step.op in COPIES else _declined(step, "it moves values between different scales")
            ended = replace(ended, op=step.op)
        self._absorbed.update(tail)
        return ended

    def _hides_integers(self, x: Value) -> bool:
        """Whether it is moved weights, or comes from a dequantiser that is not understood."""
        source = self._across_moves.dequantiser(x.name)
        found = self._stored(source.results[0]) if source else None
        return bool(source) and (not found or found.data is not None)

    def _takes(self, step: Step, group: Step) -> bool:
        is_plain_move = step.op in MOVES and group.ends == UNBOUNDED and _keeps_quantisation(group)
        return is_plain_move or self._back_end.takes(group)

    def _ended(self, step: Step, group: Step) -> tuple[Step | None, tuple[Step, ...]]:
        """With the activation and the quantiser behind it, and those steps."""
        way = self._groups.ending(step)
        if not way or way.is_exposed or len(way.clamps) + (step.op in CLAMPS) > 1 or not way.quantiser.results:
            return None, ()
        clamp = next((each for each in (step, *way.clamps) if each.op in CLAMPS), None)
        ends, scaling = activation(clamp) if clamp else UNBOUNDED, quantisation_of(way.quantiser)
        if not (ends and scaling):
            return None, ()
        y = replace(way.quantiser.results[0], quantisation=scaling)
        return replace(group, results=(y,), ends=ends), (*way.clamps, way.quantiser)

    def _stored(self, x: Value) -> Value | None:
        """The integers that a tensor is dequantised from. If a run chooses their scale, the floats before those."""
        dequantiser = self._groups.dequantiser(x.name)
        if not (dequantiser and dequantiser.operands):
            return None
        stored = dequantiser.operands[0]
        quantiser = self._writers.get(stored.name)
        source = quantiser.operands[0] if quantiser and quantiser.op in QUANTISERS and quantiser.operands else None
        if scaling := quantisation_of(dequantiser):
            written = quantisation_of(quantiser) if quantiser and source else None
            if written and source and source.data is not None and stored.dtype in INTEGER_TYPES:
                stored = replace(stored, data=quantised_by_torch(source.data, written, stored.dtype))
            return replace(stored, quantisation=scaling)
        if quantiser and source and stored.dtype == "int8" and quantiser.inputs[1:] == dequantiser.inputs[1:]:
            chooser = self._writers.get(quantiser.inputs[-1])
            is_chosen = chooser and chooser.op == "quantized_decomposed::choose_qparams"
            if chooser and is_chosen and (chooser.inputs, chooser.outputs) == ([source.name], quantiser.inputs[1:]):
                return replace(source, quantisation=Quantisation(row_axes=max(source.rank, 1)))
        return None


def _keeps_quantisation(group: Step) -> bool:
    """Whether its quantiser would give back just the integers that were dequantised."""
    tensors = [*group.operands, *group.results]
    kinds = {(x.dtype, x.quantisation and x.quantisation.limit) for x in tensors}
    return len(kinds) == 1 and all(are_alike(x.quantisation, tensors[-1].quantisation) for x in tensors)


def _declined(step: Step, reason: str) -> Step:
    return replace(unmodelled(step.op, reason, step.operands, step.results, step.name), origin=step.origin)
