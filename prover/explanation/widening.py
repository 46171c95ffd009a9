"""The remedy of a wider register."""

from contextlib import suppress

from msgspec.structs import replace

from prover.analysis.arithmetics import is_register
from prover.analysis.ranges import RangeAnalysis
from prover.claims.claim import Claim
from prover.clock import OutOfTime
from prover.explanation.story import Remedy
from prover.explanation.trial import Trial, Unproved
from prover.words import counted
from prover_encodings.algebra import signed, signed_bits

_MOST_WIDTHS = 8


def _bounded_bits(ranges: RangeAnalysis, claim: Claim) -> int:
    return signed_bits(*ranges.ends(ranges.program.nodes[claim.node].site(claim.site).stage))


def more_bits(trial: Trial, needed: int) -> Remedy | None:
    """`needed` are the bits that the input at hand takes."""
    failed = trial.failed
    assert failed.limit
    ranges = trial.ranges(trial.graph, [failed])
    program = ranges.program
    stage = program.nodes[failed.node].site(failed.site).stage
    fed_back = program.history(carry for carry in program.history([stage]) if carry in program.nexts)
    if any(guard is stage and not ranges.trusted(register) for register in fed_back for guard, _ in register.guards):
        return None  # a wider register would carry other values round, of which this graph says nothing
    most = _bounded_bits(ranges, failed)
    ladder = {bits: replace(failed, limit=signed(bits)) for bits in range(max(needed, most - _MOST_WIDTHS), most + 1)}
    results = trial.results(trial.graph, list(ladder.values()), 2 / 3)
    least = next((bits for bits, claim in ladder.items() if results[claim].verdict == "proved"), None)
    if least is None:
        raise Unproved
    tight = least == needed or (least - 1 in ladder and results[ladder[least - 1]].verdict == "refuted")
    if not is_register(failed.limit) and (proved := results[ladder[least]].proved):
        lo, hi = min(proved[0], failed.limit[0]), max(proved[1], failed.limit[1])
        return Remedy("bits", f"allow {lo}..{hi}; the stage takes {counted(least, 'bit')}", 1, tight, bits=least)
    text = f"give it {counted(least, 'bit')}{', the least' if tight else f' (this input needs {needed})'}"
    with suppress(OutOfTime):
        text += _for_all_alike(trial)
    return Remedy("bits", text, 1, tight, bits=least)


def _for_all_alike(trial: Trial) -> str:
    """A target has one width for all its accumulators, say, so one figure for them all is of use too."""

    def kind(claim: Claim) -> tuple[object, ...]:
        return claim.source, claim.limit, claim.site.rpartition(".")[2]

    alike = [claim for claim in trial.claims if kind(claim) == kind(trial.failed)]
    if len(alike) == 1:
        return ""
    ranges = trial.ranges(trial.graph, alike)
    bits = max(_bounded_bits(ranges, claim) for claim in alike)
    verdict = trial.verdict(trial.graph, [replace(claim, limit=signed(bits)) for claim in alike])
    return f"; {bits} hold all {len(alike)} like it" if verdict == "proved" else ""
