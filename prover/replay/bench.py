"""One runtime's graph of a model, held against the real runtime or a recording."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from prover.clock import Deadline, OutOfTime
from prover.data import Named
from prover.formats.models import format_of
from prover.graph.inputs import Inputs, bind_inputs, named_inputs, step_shapes, steps_of
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.graph.run import Endless
from prover.replay import expectation
from prover.replay.drivers import Arrays, NotInstalled
from prover.replay.header import c_header
from prover.replay.judging import Judgement, Referee, Shown, can_compare, misshapen
from prover.replay.names import real_names
from prover.replay.real import Failed, run_real
from prover.replay.recorded import recorded_tensors
from prover.replay.results import Attempt, Outcome
from prover.replay.values import contrasts, values_of
from prover.sources.source import Source
from prover_encodings.primitives.base import Fidelity


def _with_no_back_end(graph: Graph) -> str:
    """ExecuTorch runs a file on its portable kernels, but has no back end for TOSA, which is what is strict."""
    return "portable" if graph.source == "pte" and not graph.strict else ""


class Rig:
    """The `trials` have the same shapes. `others` gives the model's graphs for its other runtimes.

    Each input may take `seconds` on the real runtime, and as long again in our own run.
    """

    def __init__(
        self,
        source: Source,
        graph: Graph,
        trials: Sequence[Named],
        others: Callable[[], Iterable[Graph]],
        seconds: float,
    ) -> None:
        self.source, self.graph, self.trials, self._others = source, graph, trials, others
        self._seconds = seconds
        self._inputs = [bind_inputs(graph, trial.arrays) for trial in trials]
        self._program = Program(graph, step_shapes(graph, self._inputs[0]))
        self._judge = cache(lambda shown: Referee(self._program, shown))
        self._fed = [state for state in graph.states if graph.labels[state.tensor] in source.reading.feedback]

    def against_real(self, configuration: str = "") -> list[Attempt]:
        """With a `configuration`, that is hls4ml's C simulation. Raises `NotInstalled`."""
        graph, model = self.graph, self.source.contents()
        runtime = "hls4ml" if configuration else graph.runtime or _with_no_back_end(graph)
        if format_of(model) != graph.source or not runtime:
            raise NotInstalled("no real runtime is known for this format; see --c and --recorded")
        names = real_names(graph, model, [state.tensor for state in self._fed])
        wanted = [i for i in dict.fromkeys((*graph.producers, *graph.outputs)) if i in names]
        wanted = [index for index in wanted if can_compare(self._program, index)]
        results = run_real(
            model,
            runtime,
            [{names[i]: array for i, array in self._arrays(inputs).items() if i in names} for inputs in self._inputs],
            inner=[names[index] for index in wanted if index not in graph.outputs and not configuration],
            folder=self.source.folder,
            are_streams=bool(graph.states),
            feedback={names[state.tensor]: names[state.next] for state in self._fed},
            seconds=self._seconds,
            configuration=configuration,
        )

        def shown(real: Arrays) -> Shown:
            return self._with_steps({index: real[names[index]] for index in wanted if names[index] in real})

        found = [real if isinstance(real, Failed) else shown(real) for real in results]
        attempts = self._attempts(found)
        for attempt, each in zip(attempts, found, strict=False):
            attempt.tensors.not_shown = 0 if isinstance(each, Failed) else len(wanted) - len(each)
        return attempts

    def against_recording(self, file: Named) -> list[Attempt]:
        steps = steps_of(self._inputs[0]) if self.graph.states else 1
        attempts = self._attempts(recorded_tensors(self._program, file, len(self.trials), steps))
        for attempt in attempts:
            if attempt.outcome == "agrees" and not attempt.tensors.compared:
                attempt.outcome, attempt.reason = "unknown", "we say nothing of the recorded tensors for this input"
        return attempts

    def alone(self) -> list[Attempt]:
        """What we say of each input, where there is no runtime to ask."""
        return self._attempts([None] * len(self.trials))

    def header(self) -> bytes:
        """For the first input that breaks a claim, or else the first. Raises `Endless`."""
        attempts = self.alone()
        inputs, attempt = max(zip(self._inputs, attempts, strict=False), key=lambda pair: bool(pair[1].broken))
        with self._in_time():
            broken = attempt.broken or self._judge(()).judged(inputs, {}).broken
            values = values_of(self._program, inputs, broken, self._others())
        return c_header(self.source.name, self.graph, self._with_steps(self._arrays(inputs)), self._fed, values, broken)

    def _arrays(self, inputs: Inputs) -> Shown:
        """By tensor number. An input that is fed has just its first step."""
        graph = self.graph
        arrays = dict(zip(graph.inputs, named_inputs(graph, inputs).values(), strict=True))
        initial = {state.tensor: graph.tensors[state.initial].data for state in self._fed}
        return arrays | {index: values[None] for index, values in initial.items() if values is not None}

    def _with_steps(self, arrays: Shown) -> Shown:
        return arrays if self.graph.states else {index: values[None] for index, values in arrays.items()}

    def _attempts(self, results: Sequence[Shown | Failed | None]) -> list[Attempt]:
        """Once our own run of an input does not end, the rest are not tried."""
        attempts = []
        for trial, inputs, real in zip(self.trials, self._inputs, results, strict=True):
            attempts.append(Attempt(trial.name, "unknown", failure=real.cause if isinstance(real, Failed) else ""))
            try:
                with self._in_time():
                    self._fill(attempts[-1], inputs, real)
            except Endless as error:
                if attempts[-1].outcome != "differs":
                    attempts[-1].outcome, attempts[-1].reason = "unknown", f"in our own run, {error}"
                break
        return attempts

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        try:
            with Deadline.after(self._seconds).enforced():
                yield
        except OutOfTime:
            raise Endless(f"an input takes more than {self._seconds:g} s; see --timeout") from None

    def _fill(self, attempt: Attempt, inputs: Inputs, real: Shown | Failed | None) -> None:
        if real is not None and not isinstance(real, Failed):
            return self._judge_tensors(attempt, inputs, real)
        judge, is_moot = self._judge(()), self.graph.missing_kernel or (real and real.timed_out)
        judgement = Judgement() if is_moot else judge.judged(inputs, {})
        attempt.outcome, attempt.reason = expectation.of_failure(real, judge, judgement) if real else ("not run", "")
        return self._contrast(attempt, inputs, judgement, {})

    def _judge_tensors(self, attempt: Attempt, inputs: Inputs, shown: Shown) -> None:
        program = self._program
        odd = {index: found for index, values in shown.items() if (found := misshapen(program, index, values))}
        suited = {index: values for index, values in shown.items() if index not in odd}
        judgement = self._judge(tuple(suited)).judged(inputs, suited)
        attempt.tensors, attempt.difference = judgement.tally(shown), judgement.difference

        # Behind an operator that is not modelled, a shape is only the file's word.
        wrong = [
            found for index, found in odd.items() if program.fidelity[program.tensors[index].index] > Fidelity.NONE
        ]
        if wrong and not judgement.has_ended:
            attempt.tensors.differing += len(wrong)
            attempt.tensors.not_judged -= len(wrong)
            attempt.difference = min(filter(None, [judgement.difference, wrong[0]]), key=lambda each: each.node or 0)
        attempt.outcome, attempt.reason = self._outcome(attempt, judgement)
        self._contrast(attempt, inputs, judgement, shown)

    def _outcome(self, attempt: Attempt, judgement: Judgement) -> tuple[Outcome, str]:
        if rule := expectation.must_stop(self.graph):
            return "differs", f"it runs the model, but we say: {rule}"
        if attempt.difference:
            return "differs", f"first at {attempt.difference.node_place}"
        if judgement.broken and judgement.has_ended:
            return "agrees", f"it runs, and we say that nothing is defined from {judgement.broken.node_place} on"
        if not attempt.tensors.compared and (gap := expectation.not_modelled(self.graph)):
            return "unknown", f"it runs, but {gap}, so no tensor was compared"
        return "agrees", ""

    def _contrast(self, attempt: Attempt, inputs: Inputs, judgement: Judgement, shown: Shown) -> None:
        if (broken := judgement.broken) and not self.graph.missing_kernel:
            values = values_of(self._program, inputs, broken, self._others())
            attempt.broken, attempt.exact_from = broken, values.exact_from
            attempt.values = list(contrasts(self.graph, broken, values, shown))
