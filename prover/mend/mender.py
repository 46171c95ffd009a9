"""Mends a model: decides it, changes the layers that fail, and decides the file that results, until that is proved."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from prover import interrupts
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime, Progress
from prover.comparison.wording import counted_steps
from prover.data import data_for
from prover.decide.decider import STOPS, Decision, Settings, cause_of, decide
from prover.editing import editor_of
from prover.editing.layer import Files, Layer, NotEditable, Place, expect_editable
from prover.formats.models import format_of
from prover.graph.model import Graph
from prover.mend.bench import Bench, Version
from prover.mend.comparison import comparisons
from prover.mend.mends import Mend, is_about_constants, mend
from prover.mend.planner import search
from prover.mend.results import Change, Comparison, Mending, Obstacle
from prover.mend.wording import advice, change_words, why_none_was_found
from prover.sources.source import Source
from prover.verdicts.results import STOPPED, Report, Result
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.sites import type_limit
from prover_encodings.stage import Stage

_FIRST_LOOK = 1 / 12  # of the time: enough to refute most of what can be, which is all that mending needs
_SECOND_LOOK = 2 / 3  # of what is left
_MOST_SEARCHES = 2
_MORE_TIME = "allow more with --timeout"
_COMPARING_SECONDS = 10


class Mender:
    """No mend may move a node's output by more than `max_steps`. `leave` is the least that would have done."""

    def __init__(
        self, source: Source, request: Request, settings: Settings, max_steps: float, progress: Progress | None = None
    ) -> None:
        self._source, self._request, self._settings = source, request, settings
        self._max_steps, self._progress, self.leave = max_steps, progress, 0
        self._deadline = Deadline.after(settings.timeout)
        self._mends: dict[Place, Mend] = {}
        self._refusals: dict[Place, Mend | NotEditable] = {}
        self._searches: Counter[Place] = Counter()
        self._original: Report | None = None
        """The latest on the model as it was, unless that is a proof."""

    @property
    def _layers(self) -> dict[Place, Layer]:
        return {place: found.layer for place, found in self._mends.items()}

    def _decide_within(self, graph: Graph, seconds: float) -> Decision:
        settings = replace(self._settings, timeout=min(seconds, self._deadline.left))
        decision = decide(self._source.name, graph, self._request, settings, progress=self._progress)
        if decision.report.stopped == "interrupt":
            raise KeyboardInterrupt
        return decision

    def _look(self, graph: Graph) -> Decision:
        """A short one, if that is time enough to learn the claims."""
        with suppress(OutOfTime):
            return self._decide_within(graph, self._settings.timeout * _FIRST_LOOK)
        return self._look_longer(graph)

    def _look_longer(self, graph: Graph) -> Decision:
        return self._decide_within(graph, self._deadline.left * _SECOND_LOOK)

    def run(self, name: str, compares: bool = True) -> tuple[Mending, Files | None]:
        """The files are there only if they are proved. The model is going to have that file name."""
        try:
            with interrupts.allowed():
                return self._mend(name, compares)
        except STOPS as stop:
            cause = cause_of(stop)
            report = self._original or Report.cut_short(self._source.name, cause)
            obstacle = Obstacle(None, report.reason, STOPPED[cause], _MORE_TIME * (cause == "timeout"))
            return report.extended(Mending, stopped=cause, unmended=[obstacle]), None
        except NotEditable as refusal:
            assert self._original
            obstacle = Obstacle(None, self._original.reason, str(refusal), refusal.advice)
            return self._original.extended(Mending, unmended=[obstacle]), None

    def _copy(self, data: bytes, name: str) -> Files:
        with suppress(NotEditable):
            return editor_of(data, self._source.folder).write({}, name)
        return Files(data)

    def _bench(self, data: bytes, decision: Decision, name: str) -> Bench:
        source = self._source
        if self._request.audit:
            raise NotEditable("a certificate is about one file", "write a new one with `prove certify`")
        if source.graph.source == "qonnx" and format_of(data) != "whg":
            raise NotEditable("an FPGA's registers are sized to suit the weights", "`prove widths -o` writes the sizes")
        invariant = [_checked(decision, stage) for stage in decision.judge.program.nexts if decision.judge.sealed]
        return Bench(data, source.folder, source.graph, source.reading, self._request, name, invariant)

    def _mend(self, name: str, compares: bool) -> tuple[Mending, Files | None]:
        data, decision = self._source.contents(), self._look(self._source.graph)
        bench, is_first_look = None, True
        while (report := decision.report).verdict != "proved":
            self._original = self._original if self._mends else report
            if bench is None:
                version = (bench := self._bench(data, decision, name)).original
            # With no counterexample yet, a proof may still come, so nothing is given up for one.
            is_early = is_first_look and report.verdict == "unknown" and bool(report.stopped)
            if self._search(bench, version, report, only_lossless=is_early):
                version = bench.read(files := bench.files(self._layers))
                decision, is_first_look = self._look(version.graph), True
            elif is_early:
                decision, is_first_look = self._look_longer(version.graph), False
            else:
                assert self._original
                obstacles = list(self._obstacles(bench, version, report))
                # The first look is meant to be short, and what it refutes is final.
                stopped = "" if report.stopped == "timeout" and report.verdict == "refuted" else report.stopped
                return self._original.extended(Mending, stopped=stopped, unmended=obstacles), None
        if not self._mends:
            return report.extended(Mending), self._copy(data, name)
        assert bench and self._original
        bench.expect_same_elsewhere(version, self._mends)
        changes = list(self._changes(bench, version, decision))
        compared = self._compared(bench, version, self._original) if compares else []
        return report.extended(Mending, changes=changes, comparisons=compared), files

    def _compared(self, bench: Bench, version: Version, first: Report) -> list[Comparison]:
        data = data_for(self._source.graph, self._settings.data)
        deadline = Deadline.after(min(self._deadline.left, _COMPARING_SECONDS))
        return comparisons(bench.original, version, first, data, self._settings.seed, deadline)

    def _search(self, bench: Bench, version: Version, report: Report, only_lossless: bool) -> bool:
        """Whether it has mended any of the layers whose claims are not proved."""
        nodes = list(dict.fromkeys(result.node for result in report.claims if result.verdict != "proved"))
        places = {node: bench.editor.place(version.graph, node) for node in nodes}
        for may_wait in True, False:
            ready = [places[node] for node in nodes if not (may_wait and _waits(version, node, nodes))]
            ready = [p for p in dict.fromkeys(ready) if p not in self._refusals and self._searches[p] < _MOST_SEARCHES]
            is_better = False
            with self._deadline.enforced():
                results = search(bench, self._layers, ready, mend, self._deadline)
            for place, found in results.items():
                if only_lossless and isinstance(found, Mend) and found.steps:
                    continue
                self._searches[place] += 1
                if isinstance(found, NotEditable) or found.failing.any() or found.steps > self._max_steps:
                    self._refusals[place] = found
                elif found.changes:
                    self._mends[place], self.leave, is_better = found, max(self.leave, found.steps), True
            if is_better:
                return True
        return False

    def _changes(self, bench: Bench, version: Version, decision: Decision) -> Iterator[Change]:
        """Their effects are worked out again, on the ranges that the checker has accepted."""
        for place, found in sorted(self._mends.items(), key=lambda item: bench.original.node(item[0])):
            index, graph = bench.original.node(place), bench.original.graph
            x = _checked(decision, decision.judge.program.nodes[version.node(place)].recorder.sums[0].x)
            movements = bench.movements(place, found.layer, version, range(len(found.layer.weights)), x)
            later = {c for kind, some in found.changes.items() if not kind.endswith("_type") for c in some}
            changed = {channel for channels in found.changes.values() for channel in channels}
            where, steps = graph.node_place(index), max(movements).steps
            if steps > self._max_steps:  # which takes another mend to have widened its input
                raise NotEditable(
                    f"the mend of {where} may move its output by {counted_steps(steps)}", _leave_for(steps)
                )
            others = (each for channel, each in enumerate(movements) if channel not in changed)
            expect_editable(not any(each.steps for each in others), f"the mend of {where} would move other channels")
            self.leave = max(self.leave, steps)
            for kind, channels in found.changes.items():
                # A channel that changes twice has its whole effect under the second change.
                own = [c for c in channels if c not in later or not kind.endswith("_type")]
                steps = max((movements[channel].steps for channel in own), default=0)
                tensor, text = change_words(kind, bench.layer(place), found.layer, channels)
                op = graph.nodes[index].source_op or graph.nodes[index].operator.name
                yield Change(index, graph.node_name(index), op, kind, tensor, tuple(channels), steps, text)

    def _obstacles(self, bench: Bench, version: Version, report: Report) -> Iterator[Obstacle]:
        worst: dict[int, Result] = {}
        for result in sorted(report.claims, key=lambda result: result.verdict != "refuted"):
            if result.verdict != "proved":
                worst.setdefault(result.node, result)
        places = {node: bench.editor.place(version.graph, node) for node in worst}
        lost = [place for place, found in self._refusals.items() if isinstance(found, Mend) and found.failing.any()]
        with self._deadline.enforced():
            probed = search(bench, self._layers, lost, is_about_constants, self._deadline)
        for node, result in worst.items():
            is_open, rule = result.verdict != "refuted", result.claim.rule
            what = (
                f"{result.site} of {version.graph.node_place(node)} {'is not proved' if is_open else 'can be broken'}"
            )
            what += f": {rule}" if rule else ""
            hint = f"{_MORE_TIME}, or " * (is_open and report.stopped == "timeout") + advice(result.claim)
            match self._refusals.get(places[node]):
                case Mend() as found if not found.failing.any():
                    reason = f"the least mend that was found may move the node's output by {counted_steps(found.steps)}"
                    yield Obstacle(node, what, reason, _leave_for(found.steps), found.steps)
                case Mend() as found:
                    yield Obstacle(node, what, why_none_was_found(found, probed[places[node]] is True), hint)
                case NotEditable() as refusal:
                    yield Obstacle(node, what, f"it has no weights or bias that can be changed, since {refusal}", hint)
                case _:
                    yield Obstacle(node, what, result.reason or "its mend did not hold", hint)
        for each in report.not_modelled:
            what, hint = f"node {each.node} ({each.op}) is not modelled", f"--ignore {each.op} sets it aside"
            yield Obstacle(each.node, what, each.reason or "so the model cannot be proved", hint)
        yield from (
            Obstacle(f.node, f.message, "no constant can mend that") for f in report.findings if f.verdict != "proved"
        )
        if not (report.claims or report.not_modelled or report.findings):
            yield Obstacle(None, report.reason, "so there is nothing to mend")


def _checked(decision: Decision, stage: Stage) -> Bounds[Ints]:
    assert decision.judge.sealed
    return Bounds(*decision.judge.sealed.checked.ranges[stage.index])


def _leave_for(steps: int) -> str:
    return f"--max-steps {steps} allows that"


def _waits(version: Version, node: int, failing: list[int]) -> bool:
    """A wide input behind another failure may be anything until that is mended."""
    program, graph = version.program, version.graph
    if not graph.nodes[node].inputs or type_limit(graph.tensors[x := graph.nodes[node].inputs[0]].dtype)[1] < 1 << 16:
        return False
    return any(program.owner[stage.index] in failing for stage in program.ancestors([program.tensors[x]]))
