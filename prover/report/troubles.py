"""All that keeps a report from being a proof, each thing once, with the runtimes that have it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from prover.claims.claim import Verdict
from prover.graph.locators import Locator
from prover.report import text
from prover.verdicts.results import Report, Result
from prover.words import counted, listed

Kind = Literal["overflow", "kernel-fault", "difference", "open-claim", "not-modelled", "finding", "unfinished"]


@dataclass(frozen=True)
class Trouble:
    """The manual calls it a finding. One about a claim has its `results`, and any other a `remark`."""

    kind: Kind
    verdict: Verdict
    place: str = ""
    """In words."""
    node: int | None = None
    layer: Locator = Locator()
    site: str = ""
    source: str = ""
    runtimes: tuple[str, ...] = ()
    results: tuple[Result, ...] = ()
    remark: str = ""

    @property
    def key(self) -> tuple[str | int, ...]:
        """It has no weight, value or node number in it, so it is the same for a retrained model."""
        return self.verdict, self.layer.op, self.layer.name, self.layer.nth, self.site, self.source

    @property
    def cause(self) -> str:
        return text.cause(self.results[0]) if self.results else self.remark

    @property
    def input(self) -> str:
        """The file of an input that shows it."""
        failure = self.results[0].counterexample if self.results else None
        return (failure and failure.sample.path) or ""

    @property
    def whereabouts(self) -> str:
        return ", ".join(filter(None, [self.place, f"on {listed(self.runtimes)}" * bool(self.runtimes)]))

    @property
    def sentence(self) -> str:
        return ": ".join(filter(None, [self.whereabouts, self.cause]))

    def on(self, runtimes: Collection[str]) -> "Trouble":
        """As far as it concerns some of its runtimes."""

        def among(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(name for name in names if name in runtimes)

        results = (replace(each, runtimes=among(each.runtimes)) for each in self.results)
        kept = tuple(each for each in results if each.runtimes or not self.runtimes)
        return replace(self, runtimes=among(self.runtimes), results=kept)

    def details(self) -> list[tuple[str, str]]:
        """Labelled lines about a claim. Runtimes that fail alike share them, and each other way has one more."""
        first, *others = self.results
        unlike = [each for each in others if not _are_alike(first, each)]
        apart = {name for each in unlike for name in each.runtimes} - set(first.runtimes)
        lines = text.details(replace(first, runtimes=tuple(name for name in self.runtimes if name not in apart)))
        for each in unlike:
            path = each.counterexample and not text.is_fault(each) and each.counterexample.sample.path
            words = ": ".join(filter(None, [listed(each.runtimes), text.cause(each)]))
            lines.append(("also on" if each.runtimes else "also", f"{words}; see {path}" if path else words))
        return lines


def _are_alike(a: Result, b: Result) -> bool:
    """Runtimes word one rule differently."""
    if text.is_fault(a) or text.is_fault(b):
        return a.claim.rule.startswith(b.claim.rule) or b.claim.rule.startswith(a.claim.rule)
    x, y = (each.counterexample and (each.counterexample.sample, each.counterexample.value) for each in (a, b))
    return (a.claim.limit, x) == (b.claim.limit, y)


def troubles_of(report: Report) -> list[Trouble]:
    """There is one at least, unless the report is a proof."""
    if report.verdict == "proved":
        return []
    labels = text.layer_labels(report, text.PLACE_WIDTH)
    found = [*_of_claims(report, labels), *_of_the_rest(report, labels)]
    for row in report.runtimes:
        is_told = any(row.name in each.runtimes and each.verdict == row.verdict for each in found)
        if row.verdict not in ("proved", "unsupported") and not is_told:
            found.append(Trouble("finding", row.verdict, site=row.reason, runtimes=(row.name,), remark=row.reason))
    if not any(each.verdict == report.verdict for each in found):
        found.append(Trouble("finding", report.verdict, site=report.reason, remark=report.reason))
    return _merged(found, [row.name for row in report.runtimes])


def _of_claims(report: Report, labels: dict[str, str]) -> Iterator[Trouble]:
    for result in text.troubles(report.claims):
        kind: Kind = "kernel-fault" if text.is_fault(result) else "overflow"
        yield Trouble(
            kind if result.verdict == "refuted" else "open-claim",
            result.verdict,
            text.place(result, labels),
            result.node,
            result.locator,
            result.site,
            result.claim.source,
            result.runtimes,
            (result,),
        )
    for line in text.cut_short(report):
        runtimes = dict.fromkeys(name for each in report.claims if each.was_cut_short for name in each.runtimes)
        yield Trouble("unfinished", "unknown", site="unfinished", runtimes=tuple(runtimes), remark=line)


def _of_the_rest(report: Report, labels: dict[str, str]) -> Iterator[Trouble]:
    for node in report.not_modelled:
        remark = ": ".join(filter(None, ["it is not modelled", node.reason]))
        place, runtimes = text.layer_place(node, labels), report.made_for.get(node, ())
        yield Trouble(
            "not-modelled", "unknown", place, node.node, node.locator, "not modelled", "", runtimes, (), remark
        )
    layers = {each.node: each.locator for each in text.layers_of(report)}
    for finding in (each for each in report.findings if each.verdict != "proved"):
        number = finding.node
        yield Trouble(
            "unfinished" if report.stopped and not report.was_read else "finding",
            finding.verdict,
            "" if number is None else f"node {number}",
            number,
            Locator() if number is None else layers.get(number, Locator("node", str(number))),
            finding.message,
            finding.source,
            report.made_for.get(finding, ()),
            remark=finding.message,
        )


def _merged(troubles: Iterable[Trouble], order: Sequence[str]) -> list[Trouble]:
    merged: dict[object, Trouble] = {}
    for new in troubles:
        old = merged.setdefault(new.key, new)
        if old is not new:
            runtimes = tuple(name for name in order if name in old.runtimes + new.runtimes)
            merged[new.key] = replace(old, runtimes=runtimes, results=old.results + new.results)
    return list(merged.values())


def first_of_each_layer(troubles: Iterable[Trouble]) -> list[Trouble]:
    """Of those about claims. On each runtime, a kernel's fault or else the first is the cause of a layer's others."""
    told: dict[object, set[str]] = {}
    firsts = []
    for trouble in sorted((each for each in troubles if each.results), key=lambda each: each.kind != "kernel-fault"):
        runtimes = told.setdefault((trouble.layer, trouble.source, trouble.verdict), set())
        if not runtimes.issuperset(trouble.runtimes or [""]):
            runtimes.update(trouble.runtimes or [""])
            firsts.append(trouble)
    return sorted(firsts, key=lambda trouble: text.prominence(trouble.results[0]))


def more_troubles(troubles: Sequence[Trouble]) -> str:
    """An open claim is no failure."""
    refuted = sum(trouble.verdict == "refuted" for trouble in troubles)
    counts = {"more failure": refuted, "more open claim": len(troubles) - refuted}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)
