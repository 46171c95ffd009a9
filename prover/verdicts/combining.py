"""One report from those on a model's runtimes. It is proved only if each of them is."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from prover.claims.claim import Finding
from prover.claims.targets import still_uncovered
from prover.graph.model import Assumption
from prover.verdicts.results import Invariant, Report, Result, RuntimeVerdict, Sample, Unmodelled

T = TypeVar("T")

Part = tuple[tuple[str, ...], Report]
"""Some runtimes, and the report that answers for them."""


def combined(parts: Sequence[Part], order: Sequence[str] = (), left_out: Sequence[RuntimeVerdict] = ()) -> Report:
    reports = [report for _, report in parts]
    rows = [_row(name, report) for names, report in parts for name in names] + list(left_out)
    profiles = tuple(_distinct(each for report in reports for each in report.profiles))
    notes = still_uncovered((each for report in reports for each in report.notes), profiles)
    if len(reports) == 1 and not rows:
        return replace(reports[0], notes=list(notes))
    places = {name: place for place, name in enumerate(order or [row.name for row in rows])}
    return replace(
        reports[0],
        runtimes=sorted(rows, key=lambda row: places.get(row.name, len(places))),
        claims=_claims(parts, places),
        findings=_distinct(each for report in reports for each in report.findings),
        not_modelled=_distinct(each for report in reports for each in report.not_modelled),
        made_for=_made_for(parts),
        notes=_distinct(notes),
        warnings=_distinct(each for report in reports for each in report.warnings),
        assumptions=_distinct(_still_assumed(parts)),
        ignored=_distinct(each for report in reports for each in report.ignored),
        profiles=profiles,
        passed_over=[each for report in reports for each in report.passed_over],
        state=_invariants(each for report in reports for each in report.state),
        stopped=next(filter(None, (report.stopped for report in reports)), ""),
        queries=sum(report.queries for report in reports),
        data_run=max(report.data_run for report in reports),
    )


def _distinct(values: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(values))


def _made_for(parts: Sequence[Part]) -> dict[Finding | Unmodelled, tuple[str, ...]]:
    runtimes: dict[Finding | Unmodelled, tuple[str, ...]] = {}
    for names, report in parts:
        for each in report.findings + report.not_modelled:
            runtimes[each] = runtimes.get(each, ()) + names
    return runtimes


def _row(name: str, report: Report) -> RuntimeVerdict:
    broken = [result for result in report.claims if result.verdict == "refuted"]
    for result in broken:
        if result.op == "no_kernel":
            return RuntimeVerdict(name, "unsupported", result.claim.rule)
    if not broken:
        return RuntimeVerdict(name, report.verdict, report.reason)
    first = broken[0]
    place = f"{first.site} of node {first.node} ({first.source_op or first.op}) can be broken"
    return RuntimeVerdict(name, "refuted", f"{place}: {first.claim.rule}" if first.claim.rule else place)


def _claims(parts: Sequence[Part], places: dict[str, int]) -> list[Result]:
    """A claim that fares alike on several runtimes stands once."""
    samples: list[Sample] = []
    alike: dict[object, list[tuple[tuple[str, ...], Result]]] = {}
    for names, report in parts:
        for result in report.claims:
            if len(parts) > 1 and (result.counterexample or result.witnessed):
                result = _with_known_samples(result, samples)
            failure = result.counterexample
            shown_by = failure and (failure.sample, failure.value, failure.index)
            key = result.claim, result.name, result.locator, result.verdict, shown_by
            alike.setdefault(key, []).append((names, result))
    merged = [_merged(some, places) for some in alike.values()]
    return sorted(merged, key=lambda result: result.node) if len(parts) > 1 else merged


def _merged(alike: Sequence[tuple[tuple[str, ...], Result]], places: dict[str, int]) -> Result:
    """Its range holds on the runtimes of all."""
    results = [result for _, result in alike]
    ranges = [result.proved for result in results if result.proved]
    hull = (min(lo for lo, _ in ranges), max(hi for _, hi in ranges)) if len(ranges) == len(results) else None
    runtimes = sorted({name for names, _ in alike for name in names}, key=lambda name: places.get(name, 0))
    unchecked = next((result.unchecked for result in results if result.unchecked), "")
    return replace(results[0], proved=hull, unchecked=unchecked, runtimes=tuple(runtimes))


def _still_assumed(parts: Sequence[Part]) -> Iterator[Assumption]:
    """What one runtime leaves to another is not assumed once that is asked the same."""
    for _, report in parts:
        covered = {name for names, other in parts if set(report.profiles) <= set(other.profiles) for name in names}
        yield from (each for each in report.assumptions if each.kind != "runtime" or each.subject not in covered)


def _with_known_samples(result: Result, samples: list[Sample]) -> Result:
    """So that an input which breaks claims on several runtimes is saved once."""

    def known(sample: Sample) -> Sample:
        for other in samples:
            names = sample.arrays.keys()
            if names == other.arrays.keys() and all(np.array_equal(sample.arrays[n], other.arrays[n]) for n in names):
                return other
        samples.append(sample)
        return sample

    failure = result.counterexample and replace(result.counterexample, sample=known(result.counterexample.sample))
    witnessed = {side: replace(each, sample=known(each.sample)) for side, each in result.witnessed.items()}
    return replace(result, counterexample=failure, witnessed=witnessed)


def _invariants(invariants: Iterable[Invariant]) -> list[Invariant]:
    """For each state, a range that it keeps on every runtime."""
    by_name: dict[str, Invariant] = {}
    for new in invariants:
        old = by_name.setdefault(new.name, new)
        if old != new:
            number = float if "float" in new.dtype else int
            lo, hi = min(old.lo, new.lo, key=number), max(old.hi, new.hi, key=number)
            by_name[new.name] = replace(
                old, lo=lo, hi=hi, is_whole_type=old.is_whole_type or new.is_whole_type, elements=None
            )
    return list(by_name.values())
