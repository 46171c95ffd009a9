"""A replay in words."""

from collections.abc import Iterator

from prover.replay.results import Attempt, Broken, Contrast, Difference, Place, Replayed, Row
from prover.words import counted, listed


def lines(replayed: Replayed, verbose: bool) -> Iterator[str]:
    rows = replayed.runtimes
    if replayed.header:
        yield f"wrote {replayed.header}"
    absent = {row.reason: [r.name for r in rows if r.reason == row.reason] for row in rows if row.outcome == "not run"}
    for row in rows:
        attempts = row.inputs if verbose else _telling(row)
        if row.outcome != "not run":
            yield f"{row.name} {'is ' * (row.outcome == 'unknown')}{row.outcome}: {_summary(row)}"
        elif attempts:
            yield f"{row.name}, as we say that it runs:"
        for attempt in attempts:
            yield from (f"  {line}" for line in _details(attempt, verbose))
    for reason, names in absent.items():
        yield f"not run on {listed(names)}: {reason}"
    outcomes = {each: [r.name for r in rows if r.outcome == each] for each in ("agrees", "differs", "unknown")}
    if any(outcomes.values()):
        yield "; ".join(f"{outcome} on {listed(names)}" for outcome, names in outcomes.items() if names)


def _telling(row: Row) -> list[Attempt]:
    """The first input that explains the outcome, or else the first that breaks a claim."""
    if row.outcome in ("differs", "unknown"):
        return [attempt for attempt in row.inputs if attempt.outcome == row.outcome][:1]
    return [attempt for attempt in row.inputs if attempt.broken or attempt.failure][:1]


def _summary(row: Row) -> str:
    """Of the inputs that run to their end, the counts are those of the one with the fewest equal tensors."""
    if row.reason:
        return row.reason
    whole = [attempt for attempt in row.inputs if not attempt.reason]
    least, ended = min(whole, key=lambda attempt: attempt.tensors.equal), len(row.inputs) - len(whole)
    summary = f"{counted(len(whole), 'input')}; {_tally(least)}"
    return summary + f"; {counted(ended, 'more input')} with no defined result" * bool(ended)


def _tally(attempt: Attempt) -> str:
    tally = attempt.tensors
    counts = {"within what we allow": tally.within, "not as we say": tally.differing}
    counts |= {"not judged": tally.not_judged, "not shown": tally.not_shown}
    return ", ".join([f"{counted(tally.equal, 'tensor')} equal", *(f"{n} {what}" for what, n in counts.items() if n)])


def _details(attempt: Attempt, verbose: bool) -> Iterator[str]:
    yield f"input: {attempt.input}" + f", saved as {attempt.saved}" * bool(attempt.saved)
    if attempt.broken:
        yield f"  {_broken(attempt.broken)}"
    if attempt.failure:
        yield f"  the real runtime: {attempt.failure}"
    elif attempt.outcome != "not run" and (verbose or attempt.difference):
        yield f"  {_tally(attempt)}"
    if attempt.difference:
        yield f"  {_difference(attempt.difference)}"
    for contrast in attempt.values:
        yield f"  {_contrast(contrast, attempt.exact_from)}"


def _at(step: int | None) -> str:
    return "" if step is None else f" at step {step}"


def _place(place: Place) -> str:
    return f"{place.tensor!r}{list(place.index) or ''}{_at(place.step)}"


def _broken(broken: Broken) -> str:
    where = f"{broken.site} of {broken.node_place}{_at(broken.step)}"
    if broken.limit[0] == broken.limit[1]:
        return f"it breaks {where}: {broken.rule}"
    return f"it breaks {where}, with {broken.value} outside {'..'.join(broken.limit)}: {broken.rule}".removesuffix(": ")


def _difference(found: Difference) -> str:
    if isinstance(found.allowed, str):
        return f"{_place(found.place)} is {found.real}, and we say {found.allowed}"
    lo, hi = found.allowed
    ours = lo if lo == hi else f"{lo}..{hi}"
    return f"{_place(found.place)} is {found.real}, and we say {ours}; {found.elements} of its {found.size} differ"


def _contrast(contrast: Contrast, exact_from: str) -> str:
    exact = f"exact (as on {exact_from})" if exact_from else "exact"
    known = {exact: contrast.exact, "we say": contrast.predicted, "real": contrast.real}
    return f"{_place(contrast.place)}: " + ", ".join(f"{what} {n}" for what, n in known.items() if n is not None)
