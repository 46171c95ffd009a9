"""The remedy of a wider register."""

from dataclasses import replace

from prover.claims.claim import Claim
from prover.explain.story import Remedy
from prover.explain.target import is_register
from prover.explain.trial import Trial, Unproved
from prover_encodings.algebra import signed, signed_bits
from prover_encodings.sites import Role

_MOST_WIDTHS = 8


def _kind(claim: Claim) -> tuple[object, ...]:
    return claim.source, claim.limit, claim.site.rpartition(".")[2]


def more_bits(trial: Trial, needed: int) -> Remedy | None:
    """`needed` are the bits that the input at hand takes."""
    failed = trial.failed
    assert failed.limit
    # A target has one width for all its accumulators, say, so one figure for them all is of use too.
    alike = [claim for claim in trial.claims if _kind(claim) == _kind(failed)]
    ranges = trial.ranges(trial.graph, alike)
    sites = {claim: ranges.program.nodes[claim.node].site(claim.site) for claim in alike}
    if sites[failed].role is Role.CONDITION:
        return None
    bits = {c: signed_bits(*ranges.ends(site.stage)) for c, site in sites.items()}
    widths = range(max(needed, bits[failed] - _MOST_WIDTHS), bits[failed] + 1)
    ladder = {width: replace(failed, limit=signed(width)) for width in widths}
    widest = max(bits.values())
    all_alike = [replace(claim, limit=signed(widest)) for claim in bits] if is_register(failed.limit) else []
    results = trial.results(trial.graph, [*ladder.values(), *all_alike])
    least = next((width for width, claim in ladder.items() if results[claim].verdict == "proved"), None)
    if least is None:
        raise Unproved
    tight = least == needed or (least - 1 in ladder and results[ladder[least - 1]].verdict == "refuted")
    text, covered = f"give it {least} bits{', the least' if tight else f'; this input needs {needed}'}", 1
    if not is_register(failed.limit) and (proved := results[ladder[least]].proved):
        lo, hi = min(proved[0], failed.limit[0]), max(proved[1], failed.limit[1])
        text = f"allow {lo}..{hi}; the stage takes {least} bits"
    if len(all_alike) > 1 and all(results[claim].verdict == "proved" for claim in all_alike):
        text += f"; {widest} hold all {len(all_alike)} such stages"
        covered = len(all_alike) if widest == least else 1
    return Remedy("bits", text, covered, tight, bits=least)
