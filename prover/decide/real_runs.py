"""Refutes pairs that lie deep behind floats, from the operands that the real onnxruntime gives their layers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.claims.claim import Claim
from prover.data import Named
from prover.decide.ledger import Ledger
from prover.decide.witnesses import Witnesses
from prover.formats.npz import Arrays
from prover.graph.inputs import bind_inputs, step_shapes
from prover.graph.model import Graph
from prover.graph.program import Program, from_integers, to_integers
from prover.replay.drivers import NotInstalled, driver
from prover.replay.real import Failed, run_real
from prover.runtimes import USUAL
from prover.sources.source import Source
from prover.verdicts import observed
from prover.verdicts.plain import integer_array
from prover.verdicts.results import Sample
from prover_checker import evidence
from prover_checker.errors import Rejected
from prover_encodings.floats import to_ordinals
from prover_encodings.operators.onnxruntime import Unchanged
from prover_encodings.primitives.base import Fidelity
from prover_encodings.primitives.sources import Opaque
from prover_encodings.shapes import filled, is_fixed
from prover_encodings.stage import Stage

_MOST_OWN_INPUTS = 4
_FREE_LENGTH = 8
_SHARE_OF_TIME = 0.5


class RealRuns:
    def __init__(self, source: Source | None, ledger: Ledger, witnesses: Witnesses) -> None:
        self._source, self._ledger, self._witnesses, self._program = source, ledger, witnesses, ledger.program
        self._tensors = {stage: index for index, stage in self._program.tensors.items()}
        self._frontiers = {claim: found for claim in ledger.judge.demands.claims if (found := self._frontier(claim))}
        self._hindrance = ""

    def why_not(self, claim: Claim) -> str:
        """What kept a real run from being tried on a claim that it could have refuted."""
        return self._hindrance if claim in self._frontiers else ""

    def _frontier(self, claim: Claim) -> dict[Stage, int]:
        """The opaque stages that a pair follows from, each with the tensor of the file that it is. Empty unless all
        are tensors, and nothing on the way from them has a loss."""
        program = self._program
        site = program.nodes[claim.node].site(claim.site)
        is_behind_floats = program.fidelity[site.stage.index] <= Fidelity.ENCLOSED
        if not (site.is_run and is_behind_floats) or program.nexts:
            return {}
        cone, found = self._cone(site.stage), {}
        for stage in (stage for stage in cone if isinstance(stage.primitive, Opaque)):
            is_copy = isinstance(getattr(stage.primitive, "operator", None), Unchanged)
            tensor = self._tensors.get(stage.args[0] if is_copy else stage)
            if tensor is None or not program.graph.tensors[tensor].name:
                return {}
            found[stage] = tensor
        return {} if any(stage.loss for stage in cone) else found

    def _cone(self, top: Stage) -> list[Stage]:
        return self._program.ancestors([top], lambda stage: isinstance(stage.primitive, Opaque))

    def _open(self) -> list[Claim]:
        return [c for c in self._frontiers if c not in self._witnesses.broken and not self._ledger.meets(c)]

    def run(self, own: Sequence[Named]) -> None:
        """On some of the user's inputs, and then on some plain ones. It does nothing once any claim is refuted."""
        source, graph, deadline = self._source, self._program.graph, self._ledger.context.deadline
        if self._witnesses.broken or not self._open():
            return
        if not (source and source.path and (runtime := _native_runtime())):
            self._hindrance = "given the model's file, and with onnxruntime installed, a real run would be tried"
            return
        samples = [Sample(dict(each.arrays), origin=each.name) for each in own[:_MOST_OWN_INPUTS]]
        samples += map(Sample, _plain_inputs(graph))
        names = {graph.tensors[tensor].name for claim in self._open() for tensor in self._frontiers[claim].values()}
        try:
            results = run_real(
                source.contents(), runtime, [sample.arrays for sample in samples], inner=names, folder=source.folder,
                seconds=deadline.left * _SHARE_OF_TIME,
            )  # fmt: skip
        except NotInstalled as error:
            self._hindrance = f"onnxruntime could not be run: {error}"
            return
        for sample, real in zip(samples, results, strict=True):
            if not isinstance(real, Failed) and not self._witnesses.broken:
                self._refute(sample, real)
        if all(isinstance(real, Failed) for real in results):
            self._hindrance = "onnxruntime ran none of the inputs that were tried, so give one with --data"

    def _refute(self, sample: Sample, real: Mapping[str, NDArray[Any]]) -> None:
        judge, graph = self._ledger.judge, self._program.graph
        inputs = bind_inputs(graph, sample.arrays)
        sized = self._ledger.context.sizes.of(step_shapes(graph, inputs))
        example = judge.export.run(sized, inputs) if sized else evidence.Counterexample({}, {})
        broken = {}
        for claim in self._open():
            self._ledger.context.deadline.check()
            stated = self._stating(claim, example, real, sized or self._program)
            with suppress(Rejected):  # such as where an earlier requirement fails
                if stated and (failure := observed.failure(judge, claim, stated, sample)):
                    judge.refute_observed(claim, stated)
                    broken[claim], example = failure, stated
        self._witnesses.broken.update(broken)

    def _stating(
        self, claim: Claim, example: evidence.Counterexample, real: Mapping[str, NDArray[Any]], sized: Program
    ) -> evidence.Counterexample | None:
        """The example with the claim's operands too. None if the runtime did not show them, in shapes that suit."""
        tensors = {stage: self._program.graph.tensors[index] for stage, index in self._frontiers[claim].items()}
        if any(tensor.name not in real for tensor in tensors.values()):
            return None
        arrays = {stage: real[tensor.name] for stage, tensor in tensors.items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            return None
        values = {stage.index: integer_array(to_integers(tensors[stage], array)) for stage, array in arrays.items()}
        # What is still free at this size has the leading axes of the operand.
        lengths, shapes = next(iter(arrays.values())).shape, dict(example.shapes)
        for stage in self._cone(self._program.nodes[claim.node].site(claim.site).stage):
            if not is_fixed(shape := sized.stages[stage.index].shape):
                if None in shape[len(lengths) :]:
                    return None
                shapes[stage.index] = tuple(lengths[axis] if n is None else n for axis, n in enumerate(shape))
        return evidence.Counterexample({**example.inputs, **values}, shapes)


def _native_runtime() -> str:
    """The one that this machine runs with no emulator."""
    for name in USUAL["onnx"]:
        with suppress(NotInstalled):
            if not driver(name).launcher(name):
                return name
    return ""


def _plain_inputs(graph: Graph) -> Iterator[Arrays]:
    """Floats of about 1 in size, and integers that any table and any mask takes: all ones, and then zeros and ones."""
    random, tensors = np.random.default_rng(0), {graph.labels[index]: graph.tensors[index] for index in graph.inputs}
    for least in 1, 0:
        arrays = {}
        for name, tensor in tensors.items():
            shape = filled(tensor.shape, _FREE_LENGTH)
            whole = random.integers(least, 2, shape)
            values = whole if tensor.is_integer else to_ordinals(random.standard_normal(shape).astype(np.float32))
            arrays[name] = from_integers(tensor, np.clip(values, *tensor.input_range))
        yield arrays
