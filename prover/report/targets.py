"""What a verdict is about: on which runtimes, and for whose claims."""

from prover.claims.profile_files import built_in_names
from prover.verdicts.results import Report
from prover.words import listed

_ORDER = "proved", "refuted", "rejected", "unknown", "unsupported"


def _sources(report: Report, verdict: str, runtime: str) -> list[str]:
    """Those who claim something that has this verdict there."""
    claims = [(each.claim.source, each.verdict, each.runtimes) for each in report.claims]
    claims += [(each.source, each.verdict, report.made_for.get(each, ())) for each in report.findings]
    there = [(source, found) for source, found, runtimes in claims if not runtime or runtime in runtimes]
    alike = [source for source, found in there if found == verdict]
    # What is not modelled leaves every question unknown.
    is_all = verdict == "unknown" and report.not_modelled
    return list(dict.fromkeys([source for source, _ in there] if is_all else alike))


def target_words(report: Report, verdict: str, runtime: str = "") -> str:
    """Nothing, if the claims are the format's own."""
    sources = _sources(report, verdict, runtime)
    profiles = [name for name in report.profiles if name in sources]
    others = [source for source in sources if source.startswith("--bits")] + ["the certificate"] * (
        "certificate" in sources
    )
    own = {"native", runtime} & set(built_in_names())
    if own.issuperset(profiles) and not others:
        return ""
    named = [f"the profile{'s' * (len(profiles) > 1)} {listed(profiles)}"] * bool(profiles)
    return f" for {listed([*named, *others])}"


def verdicts(report: Report) -> list[tuple[str, str]]:
    """Each verdict that some runtime has, and the same in a few words that say where and for what."""
    groups: dict[tuple[str, str], list[str]] = {}
    for row in sorted(report.runtimes, key=lambda row: _ORDER.index(row.verdict)):
        groups.setdefault((row.verdict, target_words(report, row.verdict, row.name)), []).append(row.name)
    return [(verdict, f"{verdict} on {listed(names)}{target}") for (verdict, target), names in groups.items()]


def answer(report: Report) -> str:
    """The report's own verdict, likewise. A proof must not hide a runtime that cannot run the model."""
    own = [words for verdict, words in verdicts(report) if report.verdict in (verdict, "proved")]
    return "; ".join(own) or report.verdict + target_words(report, report.verdict)
