"""Mends a model: decides it, changes the layers that fail, and decides the file that results, until that is proved."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from prover import interrupts
from prover.claims.request import Request
from prover.clock import Deadline, OutOfTime, Progress
from prover.data import data_for
from prover.decide.decider import Decision, Settings, decide_covered
from prover.decide.turns import cause_of
from prover.editing import editor_of
from prover.editing.layer import Constants, Files, NotEditable, Place, expect_editable
from prover.formats.models import format_of
from prover.graph.model import Graph
from prover.graph.program import Program
from prover.mend.bench import Bench, Watch
from prover.mend.confirming import confirmed_steps
from prover.mend.costs import COMPARING_SECONDS, comparisons
from prover.mend.effect import Effect
from prover.mend.mends import Mend, is_about_constants, mend
from prover.mend.planner import search
from prover.mend.results import Change, Cost, Mending, Obstacle
from prover.mend.stopping import ENDS, MORE_TIME, unmended
from prover.mend.version import Version
from prover.mend.wording import advice, change_words, leave_for, why_none_was_found
from prover.sources.source import Opened
from prover.verdicts.advice import advice as advice_on_unmodelled
from prover.verdicts.coverage import Coverage, Question, coverage
from prover.verdicts.results import Report, Result
from prover.words import counted
from prover_encodings.algebra import Bounds, Ints
from prover_encodings.sites import type_limit
from prover_encodings.stage import Stage

_FIRST_LOOK = 1 / 12  # of the time: enough to refute most of what can be, which is all that mending needs
_SECOND_LOOK = 2 / 3  # of what is left
_MOST_SEARCHES = 2


@dataclass(frozen=True)
class Look:
    """A decision on each of a file's distinct graphs, and the report on them all."""

    parts: Sequence[tuple[Question, Decision]]
    report: Report

    @property
    def failing(self) -> list[tuple[Question, Decision]]:
        return [(question, decision) for question, decision in self.parts if decision.report.verdict != "proved"]

    def on(self, runtime: str) -> Decision:
        for question, decision in self.parts:
            if runtime in (question.source.graph.runtime, *question.runtimes):
                return decision
        raise NotEditable(f"{runtime} would have no kernel for the mended model")


class Mender:
    """No mend may move a node's output by more than `max_steps`. `leave` is the least that would have done."""

    def __init__(
        self, opened: Opened, request: Request, settings: Settings, max_steps: float, progress: Progress | None = None
    ) -> None:
        self._opened, self._request, self._settings = opened, request, settings
        self._covered = coverage(opened, request, bool(request.audit))
        self._source = self._covered.questions[0].source
        self._max_steps, self._progress, self.leave = max_steps, progress, 0
        self._deadline = Deadline.after(settings.timeout)
        self._mends: dict[Place, Mend] = {}
        self._refusals: dict[Place, Mend | NotEditable] = {}
        self._searches: Counter[Place] = Counter()
        self._original: Look | None = None
        """The latest on the model as it was, unless that is a proof."""

    @property
    def _layers(self) -> dict[Place, Constants]:
        return {place: found.layer for place, found in self._mends.items()}

    def _decide_within(self, covered: Coverage, seconds: float) -> Look:
        settings = replace(self._settings, timeout=min(seconds, self._deadline.left), wants_every_fault=True)
        decisions, report = decide_covered(covered, settings, progress=self._progress)
        if report.stopped == "interrupt":
            raise KeyboardInterrupt
        report.model = self._source.name
        return Look(list(zip(covered.questions, decisions, strict=True)), report)

    def _look(self, covered: Coverage) -> Look:
        """A short one, if that is time enough to learn the claims."""
        with suppress(OutOfTime):
            return self._decide_within(covered, self._settings.timeout * _FIRST_LOOK)
        return self._look_longer(covered)

    def _look_longer(self, covered: Coverage) -> Look:
        return self._decide_within(covered, self._deadline.left * _SECOND_LOOK)

    def run(self, name: str, compares: bool = True) -> tuple[Mending, Files | None]:
        """The files are there only if they are proved. The model is going to have that file name."""
        try:
            with interrupts.allowed():
                return self._mend(name, compares)
        except ENDS as end:
            original = self._original.report if self._original else Report.cut_short(self._source.name, cause_of(end))
            return unmended(original, end), None

    def _copy(self, data: bytes, name: str) -> Files:
        with suppress(NotEditable):
            return editor_of(data, self._source.folder).write({}, name)
        return Files(data)

    def _bench(self, data: bytes, look: Look, name: str) -> Bench:
        source = self._source
        if self._request.audit:
            raise NotEditable("a certificate is about one file", "write a new one with `prove certify`")
        if source.graph.source == "qonnx" and format_of(data) != "whg":
            raise NotEditable("an FPGA's registers are sized to suit the weights", "`prove widths -o` writes the sizes")
        watched = {q.source.graph.runtime: _watch(q.source.graph, q.request, decision) for q, decision in look.parts}
        return Bench(data, source.folder, self._opened.reading, watched, name)

    def _read_back(self, bench: Bench, files: Files) -> tuple[Version, Coverage]:
        """Runtimes that had one graph may now have several, and each of those is watched from now on."""
        assert self._original
        with bench.opened(files) as opened:
            covered = coverage(opened, self._request)
            for question in covered.questions:
                runtime = question.source.graph.runtime
                if runtime not in bench.watched and any(runtime in each.runtimes for each in self._covered.questions):
                    graph = self._opened.read(runtime)
                    bench.watched[runtime] = _watch(graph, question.request, self._original.on(runtime))
            return bench.version({runtime: opened.read(runtime) for runtime in bench.watched}), covered

    def _mend(self, name: str, compares: bool) -> tuple[Mending, Files | None]:
        data, look = self._source.contents(), self._look(covered := self._covered)
        bench, is_first_look = None, True
        while (report := look.report).verdict != "proved":
            self._original = self._original if self._mends else look
            bench = bench or self._bench(data, look, name)
            # With no counterexample yet, a proof may still come, so nothing is given up for one.
            is_early = is_first_look and bool(report.stopped) and report.verdict == "unknown"
            if self._search(bench, look, only_lossless=is_early):
                version, covered = self._read_back(bench, files := bench.files(self._layers))
                look, is_first_look = self._look(covered), True
            elif is_early:
                look, is_first_look = self._look_longer(covered), False
            else:
                assert self._original
                # The first look is meant to be short, and what it refutes is final.
                stopped = "" if report.stopped == "timeout" and report.verdict == "refuted" else report.stopped
                obstacles = list(dict.fromkeys(self._obstacles(bench, look)))
                return self._original.report.extended(Mending, stopped=stopped, unmended=obstacles), None
        if not self._mends:
            return report.extended(Mending), self._copy(data, name)
        assert bench
        for place, node in bench.differing(version).items():
            reason = f"the runtime would then treat {node.source_op} {node.name!r} differently"
            expect_editable(place in self._mends, reason)
        changes = list(self._changes(bench, version, look))
        compared = self._compared(bench, version) if compares else []
        # A warning may say that the original's constants were already wrong, which no mend undoes.
        warnings = list(dict.fromkeys([*self._source.graph.warnings, *report.warnings]))
        return report.extended(Mending, changes=changes, comparisons=compared, warnings=warnings), files

    def _compared(self, bench: Bench, version: Version) -> list[Cost]:
        """On the first runtime that failed."""
        assert self._original
        question, decision = (self._original.failing or self._original.parts)[0]
        runtime, data = question.source.graph.runtime, data_for(question.source.graph, self._settings.data)
        deadline = Deadline.after(min(self._deadline.left, COMPARING_SECONDS))
        return comparisons(
            bench.original(runtime), version(runtime), decision.report, data, self._settings.seed, deadline
        )

    def _search(self, bench: Bench, look: Look, only_lossless: bool) -> bool:
        """Whether it has mended any of the layers whose claims are not proved."""
        waiting: dict[Place, bool] = {}
        for question, decision in look.failing:
            nodes = list(dict.fromkeys(result.node for result in decision.report.claims if result.verdict != "proved"))
            for node in nodes:
                place = bench.editor.place(question.source.graph, node)
                waiting[place] = waiting.get(place, True) and _waits(decision.judge.program, node, nodes)
        for may_wait in True, False:
            ready = [place for place, waits in waiting.items() if not (may_wait and waits)]
            ready = [p for p in ready if p not in self._refusals and self._searches[p] < _MOST_SEARCHES]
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

    def _changes(self, bench: Bench, version: Version, look: Look) -> Iterator[Change]:
        first = bench.views(bench.original)[0]
        for place, found in sorted(self._mends.items(), key=lambda item: first.node(item[0])):
            index, graph, effects = first.node(place), first.graph, _checked_effects(bench, version, look, place, found)
            later = {c for kind, some in found.changes.items() if not kind.endswith("_type") for c in some}
            changed = {channel for channels in found.changes.values() for channel in channels}
            others = [channel for channel in range(len(found.layer.weights)) if channel not in changed]
            where = graph.node_place(index)
            expect_editable(not self._steps(effects, others), f"the mend of {where} would move other channels")
            for kind, channels in found.changes.items():
                # A channel that changes twice has its whole effect under the second change.
                steps = self._steps(effects, [c for c in channels if c not in later or not kind.endswith("_type")])
                if steps > self._max_steps:  # which takes another mend to have widened its input
                    reason = f"the mend of {where} may move its output by {counted(steps, 'step')}"
                    raise NotEditable(reason, leave_for(steps))
                self.leave = max(self.leave, steps)
                tensor, text = change_words(kind, bench.layer(place), found.layer, channels)
                op = graph.nodes[index].source_op or graph.nodes[index].operator.name
                yield Change(index, graph.node_name(index), op, kind, tensor, tuple(channels), steps, text)

    def _steps(self, effects: Sequence[Effect], channels: Sequence[int]) -> int:
        """As the checker confirms them."""
        aim = max((effect.movement(channel).steps for effect in effects for channel in channels), default=0)
        with self._deadline.enforced():
            return max((confirmed_steps(effect, channels, aim, self._deadline) for effect in effects), default=0)

    def _obstacles(self, bench: Bench, look: Look) -> Iterator[Obstacle]:
        report, worst = look.report, dict[Hashable, tuple[Graph, Result]]()
        results = [(question.source.graph, result) for question, each in look.failing for result in each.report.claims]
        for graph, result in sorted(results, key=lambda pair: pair[1].verdict != "refuted"):
            if result.verdict != "proved":
                worst.setdefault((result.node, bench.editor.place(graph, result.node)), (graph, result))
        lost = [place for place, found in self._refusals.items() if isinstance(found, Mend) and found.failing.any()]
        with self._deadline.enforced():
            probed = search(bench, self._layers, lost, is_about_constants, self._deadline)
        for graph, result in worst.values():
            node, is_open, rule = result.node, result.verdict != "refuted", result.claim.rule
            what = f"{result.site} of {graph.node_place(node)} {'is not proved' if is_open else 'can be broken'}"
            what += f" on {graph.runtime}" * (len(look.failing) < len(look.parts)) + (f": {rule}" if rule else "")
            hint = f"{MORE_TIME}, or " * (is_open and report.stopped == "timeout") + advice(result.claim)
            match self._refusals.get(place := bench.editor.place(graph, node)):
                case Mend() as found if not found.failing.any():
                    reason = (
                        f"the least mend that was found may move the node's output by {counted(found.steps, 'step')}"
                    )
                    yield Obstacle(node, what, reason, leave_for(found.steps), found.steps)
                case Mend() as found:
                    yield Obstacle(node, what, why_none_was_found(found, probed[place] is True), hint)
                case NotEditable() as refusal:
                    yield Obstacle(node, what, f"it has no weights or bias that can be changed, since {refusal}", hint)
                case _:
                    yield Obstacle(node, what, result.reason or "its mend did not hold", hint)
        for each in report.not_modelled:
            what, hint = f"node {each.node} ({each.op}) is not modelled", advice_on_unmodelled(each, report)
            yield Obstacle(each.node, what, each.reason or "so the model cannot be proved", hint)
        yield from (
            Obstacle(f.node, f.message, "no constant can mend that") for f in report.findings if f.verdict != "proved"
        )
        if not (look.failing and (report.claims or report.not_modelled or report.findings)):
            yield Obstacle(None, report.reason, "so there is nothing to mend")


def _checked(decision: Decision, stage: Stage) -> Bounds[Ints]:
    assert decision.judge.sealed
    return Bounds(*decision.judge.sealed.checked.ranges[stage.index])


def _watch(graph: Graph, request: Request, decision: Decision) -> Watch:
    return Watch(graph, request, [_checked(decision, s) for s in decision.judge.program.nexts if decision.judge.sealed])


def _checked_effects(bench: Bench, version: Version, look: Look, place: Place, found: Mend) -> list[Effect]:
    """On each runtime, with the range of the layer's input that the checker has accepted there."""
    effects = []
    for runtime in bench.watched:
        decision = look.on(runtime)
        x = _checked(decision, decision.judge.program.nodes[version(runtime).node(place)].recorder.sums[0].x)
        effects.append(bench.effect(place, found.layer, version, runtime, x))
    return list(filter(None, effects))


def _waits(program: Program, node: int, failing: list[int]) -> bool:
    """A wide input behind another failure may be anything until that is mended."""
    graph = program.graph
    if not graph.nodes[node].inputs or type_limit(graph.tensors[x := graph.nodes[node].inputs[0]].dtype)[1] < 1 << 16:
        return False
    return any(program.owner[stage.index] in failing for stage in program.ancestors([program.tensors[x]]))
