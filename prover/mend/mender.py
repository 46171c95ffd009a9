"""Mends a model: decides it, changes the layers that fail, and decides the file that results, until that is proved."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from prover import interrupts
from prover.claims.request import Request
from prover.clock import Deadline, Progress
from prover.decide.decider import STOPS, Decision, Settings, cause_of, decide
from prover.formats.data import data_for
from prover.formats.editing.layer import Files, NotEditable, Place
from prover.formats.sources import Source
from prover.graph.model import Graph
from prover.mend.bench import Bench, Version
from prover.mend.comparison import comparisons
from prover.mend.mends import Mend, mend
from prover.mend.planner import search
from prover.mend.results import Change, Mending, Obstacle
from prover.mend.wording import advice, change_words, channel_words
from prover.verdicts.results import STOPPED, Report, Result
from prover_encodings.algebra import Bounds
from prover_encodings.sites import type_limit

_FIRST_LOOK = 1 / 12  # of the time: enough to refute most of what can be, which is all that mending needs
_MOST_SEARCHES = 2
_COMPARING_SECONDS = 15


class Mender:
    """`data` is the source's file, in `folder`. No mend may move a node's output by more than `max_steps`."""

    def __init__(
        self, source: Source, data: bytes, folder: Path | None, request: Request, settings: Settings, max_steps: int,
        progress: Progress | None = None,
    ) -> None:  # fmt: skip
        self._source, self._data, self._folder, self._request = source, data, folder, request
        self._settings, self._max_steps, self._progress = settings, max_steps, progress
        self._deadline = Deadline.after(settings.timeout)
        self._mends: dict[Place, Mend] = {}
        self._refusals: dict[Place, Mend | NotEditable] = {}
        self._searches: Counter[Place] = Counter()

    def _decide(self, graph: Graph, share: float) -> Decision:
        """Gives a verdict more time only if it has none after a first look."""
        for seconds in self._settings.timeout * _FIRST_LOOK, self._deadline.left * share:
            settings = replace(self._settings, timeout=min(seconds, self._deadline.left))
            decision = decide(self._source.name, graph, self._request, settings, progress=self._progress)
            if decision.report.stopped == "interrupt":
                raise KeyboardInterrupt
            if decision.report.verdict != "unknown" or not decision.report.stopped:
                break
        return decision

    def run(self, name: str) -> tuple[Mending, Files | None]:
        """The files are there only if they are proved. The model is going to have that file name."""
        first = None
        try:
            first = self._decide(self._source.graph, 2 / 3).report
            with interrupts.allowed():
                return self._mend(first, name)
        except NotEditable as refusal:
            assert first
            if first.verdict == "proved":
                return first.extended(Mending), Files(self._data)
            return first.extended(Mending, unmended=[Obstacle(None, first.reason, str(refusal))]), None
        except STOPS as stop:
            report = first or Report.cut_short(self._source.name, cause_of(stop))
            obstacle = Obstacle(
                None,
                report.reason,
                STOPPED[cause_of(stop)],
                "allow more with --timeout" * (cause_of(stop) == "timeout"),
            )
            return report.extended(Mending, stopped=cause_of(stop), unmended=[obstacle]), None

    def _mend(self, first: Report, name: str) -> tuple[Mending, Files | None]:
        source = self._source
        bench = Bench(self._data, self._folder, source.graph, source.reading, self._request, name)
        if first.verdict == "proved":
            return first.extended(Mending), bench.files({})
        if self._request.audit:
            raise NotEditable("a certificate is about one file, so write a new one with `prove certify`")
        report, version = first, bench.original
        while self._search(bench, version, report):
            files = bench.files({place: found.layer for place, found in self._mends.items()})
            version = bench.read(files)
            report = (decision := self._decide(version.graph, 2 / 3)).report
            if report.verdict == "proved":
                changes = list(self._changes(bench, version, decision))
                data, seconds = (
                    data_for(source.graph, self._settings.data),
                    min(self._deadline.left, _COMPARING_SECONDS),
                )
                compared = comparisons(
                    bench.original, version, first, data, self._settings.seed, Deadline.after(seconds)
                )
                return report.extended(Mending, changes=changes, comparisons=compared), files
        return first.extended(Mending, unmended=list(self._obstacles(bench, version, report))), None

    def _search(self, bench: Bench, version: Version, report: Report) -> bool:
        """Whether it has mended any of the layers whose claims are not proved."""
        nodes = list(dict.fromkeys(result.node for result in report.claims if result.verdict != "proved"))
        places = {node: bench.editor.place(version.graph, node) for node in nodes}
        for may_wait in True, False:
            ready = [places[node] for node in nodes if not (may_wait and _waits(version, node, nodes))]
            ready = [p for p in dict.fromkeys(ready) if p not in self._refusals and self._searches[p] < _MOST_SEARCHES]
            self._searches.update(ready)
            settled, is_better = {place: found.layer for place, found in self._mends.items()}, False
            with self._deadline.enforced():
                results = search(bench, settled, ready, mend, self._deadline)
            for place, found in results.items():
                if isinstance(found, NotEditable) or found.failing.any() or found.steps > self._max_steps:
                    self._refusals[place] = found
                elif found.changes:
                    self._mends[place], is_better = found, True
            if is_better:
                return True
        return False

    def _changes(self, bench: Bench, version: Version, decision: Decision) -> Iterator[Change]:
        """Their effects are worked out again, on the ranges that the checker has accepted."""
        assert decision.judge.sealed
        for place, found in sorted(self._mends.items(), key=lambda item: bench.original.node(item[0])):
            index, graph = bench.original.node(place), bench.original.graph
            x = decision.judge.program.nodes[version.node(place)].recorder.sums[0].x
            checked = Bounds(*decision.judge.sealed.checked.ranges[x.index])
            movements = bench.movements(place, found.layer, version, range(len(found.layer.weights)), checked)
            later = {c for kind, some in found.changes.items() if not kind.endswith("_type") for c in some}
            changed = {channel for channels in found.changes.values() for channel in channels}
            assert all(each.steps <= self._max_steps * (c in changed) for c, each in enumerate(movements)), (
                "a mend strays"
            )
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
        for node, result in worst.items():
            state = "can be broken" if result.verdict == "refuted" else "is not proved"
            what = f"{result.site} of {version.graph.node_place(node)} {state}"
            match self._refusals.get(bench.editor.place(version.graph, node)):
                case Mend() as found if not found.failing.any():
                    reason = f"the least mend may move the node's output by {found.steps} steps"
                    yield Obstacle(node, what, reason, f"--max-steps {found.steps} allows that", found.steps)
                case Mend() as found:
                    channels = channel_words(np.flatnonzero(found.failing).tolist(), len(found.failing))
                    yield Obstacle(
                        node, what, f"no change of its constants was found for {channels}", advice(result.claim)
                    )
                case NotEditable() as refusal:
                    yield Obstacle(node, what, f"no weight or bias can mend it, since {refusal}", advice(result.claim))
                case _:
                    yield Obstacle(node, what, result.reason or "its mend did not hold", "allow more with --timeout")
        for each in report.not_modelled:
            what = f"node {each.node} ({each.op}) is not modelled"
            yield Obstacle(
                each.node, what, each.reason or "so the model cannot be proved", f"--ignore {each.op} sets it aside"
            )
        yield from (
            Obstacle(f.node, f.message, "no constant can mend that") for f in report.findings if f.verdict != "proved"
        )
        if not (report.claims or report.not_modelled or report.findings):
            yield Obstacle(None, report.reason, "so there is nothing to mend")


def _waits(version: Version, node: int, failing: list[int]) -> bool:
    """A wide input behind another failure may be anything until that is mended."""
    program, graph = version.program, version.graph
    if not graph.nodes[node].inputs or type_limit(graph.tensors[x := graph.nodes[node].inputs[0]].dtype)[1] < 1 << 16:
        return False
    return any(program.owner[stage.index] in failing for stage in program.ancestors([program.tensors[x]]))
