"""Proved widths beside those that an FPGA's tools would spend."""

from prover.verdicts.results import Report, Result
from prover_encodings.sites import register_bits

SAVINGS = "node", "name", "declared", "by type", "proved", "saved"


def needed_bits(result: Result) -> str:
    """From what inputs are known to need, to what is proved to be enough."""
    reached, proved = (str(result.bits(limit)) if limit else "-" for limit in (result.reached, result.proved))
    return proved if result.open_bits == 0 else f"{reached} to {proved}"


def savings(report: Report) -> list[tuple[str, ...]]:
    """A row under `SAVINGS` for each sum that has a sizing, and their total."""
    rows: list[tuple[str, ...]] = []
    total = 0
    for result in report.claims:
        if (sizing := result.claim.sizing) and result.proved:
            declared = str(sizing.declared.bits) if sizing.declared else "-"
            proved = f"{'unsigned ' * (result.proved[0] >= 0)}{register_bits(result.proved)}"
            saved = sizing.saved_bits(result.proved)
            rows.append(
                (str(result.node), result.name, declared, str(register_bits(sizing.by_type)), proved, str(saved))
            )
            total += saved
    return [*rows, ("", "all", "", "", "", str(total))] if rows else []
