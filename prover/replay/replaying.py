"""A replay as a whole: which runtimes it tries, and how their outcomes make one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from prover.data import Named
from prover.errors import InputError, within
from prover.formats.hls4ml.config import build_options
from prover.formats.npz import pack_arrays
from prover.graph.model import Graph
from prover.outputs.files import write_bytes, write_new
from prover.replay.bench import Rig
from prover.replay.drivers import NotInstalled
from prover.replay.results import Attempt, Outcome, Replayed, Row, worst
from prover.replay.trials import made_trials, own_trials
from prover.sources.convertible import unassumed
from prover.sources.source import Opened, Reading, open_for_inputs, open_runtimes


@dataclass
class Replaying:
    """With no `inputs` it makes its own, and saves under `out` the first that differs on each runtime."""

    model: Path
    reading: Reading
    inputs: Named | None
    recorded: Named | None
    header: Path | None
    out: Path
    seconds: float
    seed: int
    hls4ml: Path | None = None
    _warnings: list[str] = field(default_factory=list)

    def run(self) -> Replayed:
        opened = self._opened()
        if self.header:
            bench = self._bench(opened, opened.first().graph.runtime)
            with within(f"cannot write {self.header}"):
                header = bench.header()
            write_bytes(self.header, header)
        rows = [self._row(opened, runtime) for runtime in opened.chosen]
        warnings = list(dict.fromkeys(self._warnings))
        return Replayed(opened.name, self._outcome(opened, rows), rows, warnings, str(self.header or ""))

    def _opened(self) -> Opened:
        if self.recorded and not self.inputs:
            raise InputError("--recorded needs the input that it was recorded for: prove replay MODEL IN.npz")
        opened = open_runtimes(self.model, self.reading)
        if self.reading.runtimes and set(opened.possible).isdisjoint(self.reading.runtimes):
            raise InputError(f"{opened.name}: {self.reading.runtimes[0]} does not run this kind of model")
        has_shapes = self.inputs and not self.inputs.is_recording
        return open_for_inputs(self.model, self.reading, self.inputs.arrays) if self.inputs and has_shapes else opened

    def _bench(self, opened: Opened, runtime: str) -> Rig:
        source = opened.source(runtime)
        if self.inputs:
            graph = unassumed(source.graph)
            trials = own_trials(graph, self.inputs, self._warnings)
        else:
            with within(opened.name):
                graph, trials = source.graph, made_trials(source.graph, self.seed)
        with within(opened.name):
            return Rig(source, graph, trials, partial(_others, opened, runtime), self.seconds)

    def _row(self, opened: Opened, runtime: str) -> Row:
        try:
            graph = opened.read(runtime)
        except InputError as error:
            opened.first()  # if no runtime can read it, it is bad input
            return Row(runtime, "unknown", f"the model cannot be read as it would run there: {error}")
        bench, name = self._bench(opened, runtime), "hls4ml" if self.hls4ml else runtime or graph.source
        try:
            if self.recorded:
                attempts = bench.against_recording(self.recorded)
            else:
                attempts = bench.against_real(build_options(self.hls4ml) if self.hls4ml else "")
        except NotInstalled as error:
            return Row(name, "not run", str(error), bench.alone() if self.inputs else [])
        outcome = worst([attempt.outcome for attempt in attempts])
        first = next(attempt for attempt in attempts if attempt.outcome == outcome)
        if outcome == "differs" and not self.inputs:
            self._save(bench, first, name)
        has_one_story = outcome != "agrees" or all(attempt.reason for attempt in attempts)
        return Row(name, outcome, first.reason if has_one_story else "", attempts)

    def _save(self, bench: Rig, attempt: Attempt, runtime: str) -> None:
        arrays = next(trial.arrays for trial in bench.trials if trial.name == attempt.input)
        try:
            attempt.saved = str(write_new(self.out / f"replay-{runtime}.npz", pack_arrays(arrays)))
        except InputError as error:  # which is no reason to lose the report
            self._warnings.append(str(error))

    def _outcome(self, opened: Opened, rows: list[Row]) -> Outcome:
        """A runtime that the user has not named need not be here, and a device runs just one of them."""
        outcomes = [row.outcome for row in rows]
        if opened.are_named:
            return worst(outcomes)
        if self.recorded:
            return "agrees" if "agrees" in outcomes else "unknown" if "unknown" in outcomes else "differs"
        return worst([outcome for outcome in outcomes if outcome != "not run"] or outcomes)


def _others(opened: Opened, runtime: str) -> Iterator[Graph]:
    for other in opened.possible:
        with suppress(InputError):
            if other != runtime:
                yield opened.read(other)
