"""Goes through the nodes that differ, changes each until its runtimes agree, and proves the result with `compare`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from prover import interrupts
from prover.claims.request import Request
from prover.clock import Deadline, Progress
from prover.comparison.certifying import steps_apart
from prover.comparison.comparing import compare
from prover.comparison.results import Comparison
from prover.data import data_for
from prover.decide.decider import Settings
from prover.editing.layer import Files, NotEditable, Place, expect_editable
from prover.editing.tflite import FileEditor
from prover.errors import InputError
from prover.formats.tflite import parse
from prover.graph.likeness import are_alike
from prover.graph.model import Graph
from prover.mend.agreeing.activity import activities
from prover.mend.agreeing.nudging import NUDGED, RATIOS, agree, alone, cut_out, rescaled
from prover.mend.agreeing.search import Search, requantisers
from prover.mend.bench import Bench, Watch
from prover.mend.confirming import confirmed_steps
from prover.mend.costs import COMPARING_SECONDS, comparisons
from prover.mend.results import Change, Cost, Mending, Obstacle
from prover.mend.stopping import ENDS, Stubborn, unmended
from prover.mend.version import Version, View
from prover.mend.wording import agreement_words, leave_for
from prover.sources.pairing import Pairings, of_runtimes
from prover.sources.source import Opened
from prover.verdicts.results import Report
from prover.words import counted
from prover_encodings.operators.linear import Linear

_FIRST_LOOK = 1 / 6  # of the time
_MEND_FIRST = "mend the model with `prove fix` first, if `prove` refutes it"


@dataclass(frozen=True)
class Agreement:
    """The runtimes are to agree `at` these tensors, or else at the outputs."""

    at: tuple[str, ...] = ()

    @staticmethod
    def asked(agree: bool, at: tuple[str, ...]) -> "Agreement | None":
        if at and not agree:
            raise InputError("--at says where the runtimes are to agree, so it needs --agree")
        return Agreement(at) if agree else None


class Agreer:
    def __init__(
        self, opened: Opened, agreement: Agreement, settings: Settings, max_steps: int, progress: Progress | None
    ) -> None:
        self._opened, self._at, self._settings, self._max_steps = opened, agreement.at, settings, max_steps
        self._progress, self._deadline = progress or (lambda *_: None), Deadline.after(settings.timeout)
        self._pairings = of_runtimes(opened, self._at)
        self._first = self._pairings.each[0].a
        self._nudges: dict[Place, float] = {}
        self._searches: dict[Place, Search] = {}
        self._original: Report = Report.cut_short(opened.name, "timeout")

    def run(self, name: str) -> tuple[Mending, Files | None]:
        """The files are there only if they are proved."""
        try:
            with interrupts.allowed():
                return self._agree(name)
        except ENDS as end:
            return unmended(_as_mending(self._original), end), None

    def _compare(self, pairings: Pairings, seconds: float) -> Comparison:
        settings = replace(self._settings, timeout=min(seconds, self._deadline.left), data=())
        report = compare(replace(pairings, name=self._opened.name), 0, settings, self._progress, far=False).report
        if report.stopped == "interrupt":
            raise KeyboardInterrupt
        return report

    def _agree(self, name: str) -> tuple[Mending, Files | None]:
        first, data = self._first, self._first.contents()
        self._original = before = self._compare(self._pairings, self._settings.timeout * _FIRST_LOOK)
        if before.verdict == "proved" and first.graph.source == "tflite":
            return _as_mending(before), Files(data)
        bench = Bench(data, first.folder, self._opened.reading, self._watched(), name)
        if before.verdict == "proved":
            return _as_mending(before), bench.files({})
        if not isinstance(bench.editor, FileEditor):
            raise NotEditable("only TFLite's runtimes round in different ways", _MEND_FIRST)

        with self._deadline.enforced():
            self._settle(bench, before)
            with bench.opened(files := self._files(bench)) as opened:
                pairings = of_runtimes(opened, self._at)
                version = bench.version({runtime: opened.read(runtime) for runtime in bench.watched})
            expect_editable(len(pairings.each) == len(self._pairings.each), "a runtime would have no kernel for it")
            changes = list(self._changes(bench, version))
        self._expect_leave(changes)
        after = self._compare(pairings, self._deadline.left)
        if after.verdict != "proved":
            part = after.first and f"at node {after.first.node}, {after.first.why}"
            raise Stubborn(
                [Obstacle(None, "the runtimes are still not proved to agree", part or after.reason, _MEND_FIRST)]
            )

        return _as_mending(after, changes=changes, comparisons=self._costs(bench, version, pairings)), files

    def _costs(self, bench: Bench, version: Version, pairings: Pairings) -> list[Cost]:
        """On the first runtime, at the tensors where they agree."""
        runtime, deadline = self._first.graph.runtime, Deadline.after(min(self._deadline.left, COMPARING_SECONDS))
        before, after = (
            View(replace(view.graph, outputs=sides.each[0].joint.graph.outputs), Request(), bench.editor, ())
            if self._at
            else view
            for view, sides in ((bench.original(runtime), self._pairings), (version(runtime), pairings))
        )
        data = data_for(self._first.graph, self._settings.data)
        return comparisons(before, after, Report(""), data, self._settings.seed, deadline)

    def _watched(self) -> dict[str, Watch]:
        graphs = [self._first.graph]
        for pairing in self._pairings.each:
            if not any(are_alike(graph, pairing.b.graph) for graph in graphs):
                graphs.append(pairing.b.graph)
        return {graph.runtime: Watch(graph, Request()) for graph in graphs}

    def _files(self, bench: Bench) -> Files:
        layers = {place: search.layer for place, search in self._searches.items()}
        return Files(FileEditor(bench.files(layers).model, None).with_output_scales(self._nudges))

    def _graphs(self, bench: Bench) -> list[Graph]:
        with bench.opened(self._files(bench)) as opened:
            return [opened.read(runtime) for runtime in bench.watched]

    def _settle(self, bench: Bench, before: Comparison) -> None:
        """Scales of tensors come first, since the factors of the layers that read them follow from them."""
        graph, joint = self._first.graph, self._pairings.each[0].joint
        nodes = {
            graph.nodes[n].origin: n for n in joint.numbers[: joint.second] if n is not None and graph.nodes[n].origin
        }
        sums = [place for place, node in nodes.items() if isinstance(graph.nodes[node].operator, Linear)]
        differing = {layer.node for pair in before.pairs for layer in pair.layers if layer.local}
        stubborn = [
            n for p, n in nodes.items() if p not in sums and graph.nodes[n].source_op not in NUDGED and n in differing
        ]
        if stubborn:
            raise Stubborn([self._obstacle(node, "its kernels differ whatever its scales are") for node in stubborn])
        for place, node in nodes.items():
            if graph.nodes[node].source_op in NUDGED and not self._nudge(bench, place):
                raise Stubborn([self._obstacle(node, "no scale of its output was found on which they agree")])
        self._settle_sums(bench, sums)

    def _obstacle(self, node: int, reason: str) -> Obstacle:
        graph = self._first.graph
        operands = [index for index in graph.nodes[node].inputs if index in graph.producers]
        advice = f"--at {graph.labels[operands[0]]!r} makes the runtimes agree in front of it" if operands else ""
        return Obstacle(node, f"{graph.node_place(node)} cannot be made to agree", reason, advice)

    def _nudge(self, bench: Bench, place: Place) -> bool:
        cut = cut_out(parse(self._files(bench).model), self._first.graph, place)
        for turn, ratio in enumerate(RATIOS):
            self._progress("trying scales of a tensor", turn, len(RATIOS))
            if agree(rescaled(cut, ratio, bench.watched), place, self._deadline):
                if turn:
                    self._nudges[place] = ratio
                return True
        return False

    def _settle_sums(self, bench: Bench, places: Sequence[Place]) -> None:
        """Each channel goes down its list of candidates until one holds. All share each reading of the file."""
        view, data = bench.original(self._first.graph.runtime), data_for(self._first.graph, self._settings.data)
        usual = activities(view, places, data, self._settings.seed, Deadline.after(self._deadline.left / 8))
        pending = list(places)
        while pending:
            self._progress("trying factors", len(places) - len(pending), len(places))
            graphs, asked, pending = self._graphs(bench), pending, []
            for place in asked:
                try:
                    if len(set(found := requantisers(graphs, place))) > 1 and place not in self._searches:
                        self._searches[place] = Search(
                            view, place, bench.layer(place), found[0], usual[place], self._max_steps
                        )
                    if place in self._searches and self._searches[place].advance(found):
                        pending.append(place)
                except NotEditable as refusal:
                    raise Stubborn([self._obstacle(view.node(place), str(refusal))]) from None

    def _changes(self, bench: Bench, version: Version) -> Iterator[Change]:
        """Each node's, beside what the first runtime made of the original."""
        runtime = self._first.graph.runtime
        before, after = bench.original(runtime), version(runtime)
        changed = bench.differing(version)
        for index, node in enumerate(before.graph.nodes):
            if (place := node.origin) not in changed or node is not before.nodes[place][-1]:
                continue
            self._progress("bounding the effects", index, len(before.graph.nodes))
            where = index, before.graph.node_name(index), node.source_op
            if isinstance(node.operator, Linear):
                old, search = bench.layer(place), self._searches.get(place)
                new = search.layer if search else old
                effect = bench.effect(place, new, version, runtime)
                assert effect
                channels = [channel for channel in range(len(old.weights)) if not effect.is_none(channel)]
                steps = confirmed_steps(effect, channels, max(search.steps if search else 0, 1), self._deadline)
                yield Change(*where, "agree", old.weights_name, tuple(channels), steps, agreement_words(old, new))
            else:
                steps = steps_apart(alone(before.graph, place), alone(after.graph, place), self._deadline)
                text = (
                    f"move scale by {abs(self._nudges[place] - 1):.1e}" if place in self._nudges else "follow its input"
                )
                yield Change(*where, "agree", before.graph.labels[node.outputs[0]], (), steps, text)

    def _expect_leave(self, changes: Sequence[Change]) -> None:
        obstacles = []
        for change in sorted(changes, key=lambda change: -change.steps):
            if change.steps > self._max_steps:
                what = f"{self._first.graph.node_place(change.node)} differs between the runtimes"
                reason = (
                    f"the least change that was found may move the node's output by {counted(change.steps, 'step')}"
                )
                obstacles.append(Obstacle(change.node, what, reason, leave_for(change.steps), change.steps))
        if obstacles:
            raise Stubborn(obstacles)


def _as_mending(report: Report, **more: object) -> Mending:
    own: Mapping[str, object] = {name: value for name, value in vars(report).items() if name in vars(Report(""))}
    return Mending(**own | {"agreement": report.reason} | more)  # type: ignore[arg-type,operator]
