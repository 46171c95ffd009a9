"""A report as one HTML file, with no script and nothing to fetch. The template escapes all text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from prover.claims.claim import worst
from prover.comparison.results import Comparison, LayerGap, Pair
from prover.explanation.story import Explanation
from prover.formats.models import file_and_array
from prover.formats.npz import Arrays
from prover.report import comparison, text
from prover.report import explanation as words
from prover.report.cases import Case, Record
from prover.report.charts import Band, Chart, Column, bits
from prover.report.diagram import Diagram
from prover.report.names import shortened
from prover.report.pictures import Picture, picture
from prover.report.savings import SAVINGS, savings
from prover.report.sketch import Sketch, layers
from prover.report.targets import target_words
from prover.report.text import invariants, span
from prover.report.troubles import Trouble, first_of_each_layer, more_troubles
from prover.verdicts.results import Report, Result, RuntimeVerdict
from prover.version import fingerprint, release
from prover.words import by_number, counted
from prover_encodings.algebra import Interval, contains, signed_bits
from prover_encodings.shapes import describe

_WIDTH, _PANEL = 1040, 500
_MOST_NODES, _MOST_ROWS, _MOST_FAILURES = 5000, 2000, 12
_MOST_FILES, _LONGEST_RANGE = 40, 16
_MOST_BARS, _MOST_INPUTS, _MOST_LISTED = 128, 4, 24


@dataclass(frozen=True)
class Provenance:
    """What makes a run again. `digests` has the SHA-256 of each file that it read."""

    command: str
    digests: dict[Path, str]

    @cached_property
    def tool(self) -> str:
        return f"whg-prover {release()}, code {fingerprint()}"


@dataclass(frozen=True)
class Shown:
    """An input tensor: a picture if it is one, and its values if they are few."""

    caption: str
    picture: Picture | None
    values: str


@dataclass(frozen=True)
class Panel:
    result: Result
    chart: Chart
    caption: str


@dataclass(frozen=True)
class PairCard:
    pair: Pair
    facts: list[tuple[str, str]]
    inputs: list[Shown]
    chart: Chart | None
    rows: list[list[str]]


def _pair_card(pair: Pair) -> PairCard:
    inputs = list(_shown(pair.counterexample.arrays)) if pair.counterexample else []
    rows = [comparison.cells(layer) for layer in comparison.differing(pair)[:_MOST_ROWS]]
    chart = Chart(list(map(_gap_column, pair.layers[:_MOST_NODES])), _WIDTH, 220) if rows else None
    return PairCard(pair, comparison.facts(pair), inputs, chart, rows)


def _gap_column(layer: LayerGap) -> Column:
    """A trivial bound gets no bar."""
    node, name, op, local, proved, reached = comparison.cells(layer)
    title = f"node {node} ({op} {shortened(name, 40)}): local {local}, proved {proved}, reached {reached}"
    return Column(node, title, "holds", layer.reached, None if layer.is_trivial else layer.proved, layer.local)


def _shown(arrays: Arrays, what: str = "", kept: Arrays | None = None) -> Iterator[Shown]:
    for name, array in islice(arrays.items(), _MOST_INPUTS):
        drawn = picture(array, (kept or {}).get(name))
        values = ", ".join(map(str, array.flat)) if array.size <= _MOST_LISTED else ""
        if drawn or values:
            yield Shown(f"{what}{shortened(name, 24)}, {describe(array.shape)}", drawn, values)


@dataclass(frozen=True)
class Section:
    """One model's part of the page."""

    case: Case
    sketch: Sketch
    explanation: Explanation | None = None

    @property
    def report(self) -> Report:
        return self.case.report

    @property
    def file(self) -> Path:
        return file_and_array(Path(self.case.file))[0]

    @cached_property
    def labels(self) -> dict[str, str]:
        return text.layer_labels(self.report, 32)

    def reason_on(self, row: RuntimeVerdict) -> str:
        """A runtime's first trouble says more than a count of claims."""
        own = (each for each in (*self.failures, *self.case.new, *self.case.known) if row.name in each.runtimes)
        first = next((each.on([row.name]) for each in own if each.verdict == row.verdict), None)
        return ": ".join(filter(None, [first.place, first.cause])) if first else row.reason + self._target(row)

    def _target(self, row: RuntimeVerdict) -> str:
        words = target_words(self.report, row.verdict, row.name)
        return words and f",{words}"

    @cached_property
    def limits(self) -> list[tuple[str, list[str]]]:
        """What one who signs must know besides the verdict."""
        report = self.report
        left_out = [*text.cut_short(report), *filter(text.limits_a_proof, report.notes)]
        left_out += [f"{text.layer_place(node, self.labels)} is not modelled" for node in report.not_modelled]
        left_out += ["anything but the width of the finished sums"] * report.only_widths
        left_out += ["the model's accuracy, and runtimes that are not named above"] * bool(report.runtimes)
        unconfirmed = (f"{r.claim.source}: {r.claim.unconfirmed}" for r in report.claims if r.claim.unconfirmed)
        sections = {
            "Known": [f"{each.verdict}: {each.sentence}" for each in self.case.known],
            "Stale": list(self.case.stale),
            "Assumed": [each.text for each in report.assumptions] or ["nothing"],
            "Unconfirmed": list(dict.fromkeys(unconfirmed)),
            "Not covered": list(dict.fromkeys(left_out)) or ["the model's accuracy"],
        }
        return [(title, lines) for title, lines in sections.items() if lines]

    @property
    def badge(self) -> str:
        report = self.report
        return counted(report.open_bits, "open bit") if self._measured else report.verdict

    @property
    def _measured(self) -> bool:
        return self.report.measures_widths and self.report.verdict == "proved"

    @property
    def headline(self) -> str:
        if not self._measured:
            return self.explanation.summary if self.explanation else self.report.reason
        exact = sum(result.open_bits == 0 for result in self.layers)
        return f"in {exact} of {counted(len(self.layers), 'layer')}, an input is known to need every proved bit"

    @cached_property
    def pairs(self) -> list[PairCard]:
        """Of a comparison, which they stand for in place of its claims."""
        return list(map(_pair_card, self.report.pairs)) if isinstance(self.report, Comparison) else []

    @cached_property
    def layers(self) -> list[Result]:
        return [] if self.pairs else text.most_urgent(layers(self.report), _MOST_NODES)

    @cached_property
    def savings(self) -> list[Sequence[str]]:
        """A heading and its rows, or nothing."""
        rows = savings(self.report)
        return [SAVINGS, *rows] if rows else []

    @cached_property
    def rows(self) -> list[Result]:
        return [] if self.pairs else text.most_urgent(self.report.claims, _MOST_ROWS)

    def mood(self, result: Result) -> str:
        """A verdict; or "open" for widths with a gap, and "holds" for what one input does not break."""
        if self.explanation and result.verdict == "unknown":
            return "holds" if result.witnessed else "unknown"
        return "open" if result.claim.limit is None and result.open_bits else result.verdict

    def describe(self, result: Result) -> str:
        figures = {
            "data": result.reached_by_data,
            "reached": result.reached,
            "proved": result.proved,
            "claimed": result.claim.limit,
        }
        ranges = (
            f"{name} {span(limit)} ({counted(signed_bits(*limit), 'bit')})" for name, limit in figures.items() if limit
        )
        return f"{text.place(result, self.labels)}: {'; '.join(ranges)}"

    @cached_property
    def chart(self) -> Chart | None:
        columns = [
            Column(
                str(r.node),
                self.describe(r),
                self.mood(r),
                bits(r.reached),
                bits(r.proved),
                bits(r.claim.limit),
                _open_bits(r, r.proved),
                bits(r.reached_by_data),
            )
            for r in self.layers
            if not text.is_fault(r)
        ]
        for node, (site, limit) in islice(self.sketch.stated.items(), _MOST_NODES):
            title = f"node {node} ({self.sketch.nodes[node][0]}), stage {site}: claimed {span(limit)}"
            columns.append(Column(str(node), title, "unknown", claimed=bits(limit)))
        says_something = sum(bool(column.height) for column in columns) > 1
        return Chart(columns, _WIDTH, 250) if says_something else None

    @cached_property
    def diagram(self) -> Diagram | None:
        if self.sketch.stated or len(self.sketch.nodes) < 2:
            return None
        return Diagram(islice(self.sketch.nodes, _MOST_NODES), self.sketch.edges, _WIDTH)

    @cached_property
    def moods(self) -> dict[int, str]:
        """Of each node that has a claim or a finding, or is not modelled."""
        moods: dict[int, str] = {
            node: worst(r.verdict for r in some) for node, some in text.by_node(self.report.claims).items()
        }
        if self.explanation:
            checked = {result.node for result in self.report.claims if result.witnessed}
            moods |= {node: "holds" for node in checked if moods[node] == "unknown"}
        moods |= {result.node: "open" for result in self.layers if self.mood(result) == "open"}
        moods |= {node.node: "unmodelled" for node in self.report.not_modelled}
        for finding in self.report.findings:
            if finding.node is not None and finding.verdict != "proved" and moods.get(finding.node) != "refuted":
                moods[finding.node] = finding.verdict
        return moods

    @property
    def tally(self) -> Counter[str]:
        return Counter(self.moods.get(node, "unclaimed") for node in self.sketch.nodes)

    @property
    def trail(self) -> set[int | None]:
        failure = self.explanation and self.explanation.failure
        return {failure.result.node, *(link.node for link in failure.path)} if failure else set()

    @cached_property
    def panels(self) -> list[Panel]:
        return [self._panel(channels.result, channels.ranges) for channels in self.sketch.channels]

    def _panel(self, result: Result, ranges: list[Interval]) -> Panel:
        """Where there are too many channels, a bar stands for several."""
        limit, each, columns = result.claim.limit, -(-len(ranges) // _MOST_BARS), []
        widths = [signed_bits(*one) for one in ranges]
        for first in range(0, len(ranges), each):
            some = ranges[first : first + each]
            both = min(lo for lo, _ in some), max(hi for _, hi in some)
            which = f"channel {first}" if len(some) == 1 else f"channels {first} to {first + len(some) - 1}"
            reached, proved = (bits(both), None) if self.explanation else (None, bits(both))
            mood = self._channel_mood(result, both, range(first, first + each))
            columns.append(
                Column(
                    str(first), f"{which}: {span(both)}", mood, reached, proved, bits(limit), _open_bits(result, both)
                )
            )
        widest = [channel for channel, width in enumerate(widths) if width == max(widths)]
        named = ", ".join(map(str, widest[:6])) + ", …" * (len(widest) > 6)
        take = by_number(len(widest), "takes", "take")
        caption = f"{len(widest)} of {counted(len(ranges), 'channel')} {take} {counted(max(widths), 'bit')} ({named})"
        return Panel(
            result, Chart(columns, _PANEL, 130), f"{caption}; the median is {sorted(widths)[len(widths) // 2]}"
        )

    def _channel_mood(self, result: Result, found: Interval, channels: range) -> str:
        """A bound that passes a claim refutes nothing: only a channel that an input breaks is shown as refuted."""
        limit, failure = result.claim.limit, result.counterexample
        if limit is None:
            return "open" if _open_bits(result, found) else "proved"
        if contains(limit, found):
            return "holds" if self.explanation else "proved"
        return "refuted" if self.explanation or (failure and failure.channel in channels) else "unknown"

    @cached_property
    def failures(self) -> list[Trouble]:
        """The new ones first."""
        found = [*first_of_each_layer(self.case.new), *first_of_each_layer(self.case.known)]
        return [] if self.explanation or self.pairs else [each for each in found if each.results[0].claim.limit]

    @cached_property
    def bands(self) -> list[Band]:
        """The course of an explained stream."""
        if not (self.explanation and (failure := self.explanation.failure)):
            return []
        return [
            Band(course, None if course.is_state else failure.result.claim.limit) for course in failure.courses or ()
        ]

    def cards(self) -> Iterator[tuple[Result, str, list[tuple[str, str]], list[Shown]]]:
        """Each has a title. An input that breaks several claims is drawn once, and not for a fault that any shows."""
        if self.explanation and (failure := self.explanation.failure) and failure.result.counterexample:
            given = _shown(failure.result.counterexample.inputs, "given: ")
            shrunk = _shown(failure.shrunk.input.arrays, "shrunk: ", failure.shrunk.kept)
            yield failure.result, "first failure", words.lines(failure, everything=True), [*given, *shrunk]
        drawn = set()
        for trouble in self.failures[:_MOST_FAILURES]:
            result = trouble.results[0]
            sample = result.counterexample.sample if result.counterexample and not text.is_fault(result) else None
            is_known = any(trouble is each for each in self.case.known)
            title = trouble.verdict + (" (known)" if is_known else " (new)") * self.case.has_baseline
            yield (
                result,
                title,
                trouble.details(),
                list(_shown(sample.arrays)) if sample and sample not in drawn else [],
            )
            drawn.add(sample)

    @cached_property
    def remarks(self) -> list[tuple[str, str]]:
        report = self.report
        findings = (
            (f.verdict, f"{'' if f.node is None else f'node {f.node}: '}{f.message}{f.source and f' ({f.source})'}")
            for f in report.findings
        )
        return [
            *findings,
            *(("invariant", line) for line in invariants(report)),
            *(("data", line) for line in text.data_words(report)),
            *(("warning", warning) for warning in report.warnings),
            *(("note", note) for note in report.notes if not text.limits_a_proof(note)),
        ]


def _open_bits(result: Result, proved: Interval | None) -> int:
    """Only widths have any."""
    if result.claim.limit or not proved:
        return 0
    return max(signed_bits(*proved) - signed_bits(*result.reached or (0,)), 0)


def _breakable(limit: Interval | None) -> str:
    """A narrow column may break a long range between its ends."""
    return Markup("{}..<wbr>{}").format(*limit) if limit and len(span(limit)) > _LONGEST_RANGE else span(limit)


def _printable(value: Any) -> Any:
    """Control characters, lone surrogates and marks that turn text around are spelt out."""
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def page(sections: Sequence[Section], record: Record, provenance: Provenance) -> bytes:
    environment = Environment(
        loader=PackageLoader("prover.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"span": _breakable, "bits": lambda limit: bits(limit) or "-", "shortened": shortened}
    environment.globals |= {"text": text, "more_troubles": more_troubles}
    environment.globals |= {"most_failures": _MOST_FAILURES, "most_rows": _MOST_ROWS, "most_files": _MOST_FILES}
    models = {section.file for section in sections}
    others = [(str(path), digest) for path, digest in provenance.digests.items() if path not in models]
    template = environment.get_template("page.html")
    return template.render(sections=sections, record=record, provenance=provenance, other_inputs=others).encode()
