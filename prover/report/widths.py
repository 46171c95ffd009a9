"""Writes the proved widths of a model's sums as a profile."""

import json

from prover.claims.profile import VERSION
from prover.report.text import printable
from prover.verdicts.results import Report
from prover_encodings.algebra import signed_bits
from prover_encodings.sites import Role


def _quoted(text: str) -> str:
    """TOML's basic strings have JSON's escapes, but for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def widths_profile(report: Report) -> bytes:
    lines = [f"version = {VERSION}", f"about = {_quoted(printable(f'The proved widths of {report.model}.'))}"]
    for result in report.claims:
        if result.proved and result.role in (Role.ACC, Role.PARTIAL, Role.TERM, Role.PRODUCT, Role.VALUE, Role.OUTPUT):
            bits = signed_bits(*result.proved)
            comment = (
                "the least" if result.open_bits == 0 else f"inputs are known to need {bits - (result.open_bits or 0)}"
            )
            lines += ["", "[[rule]]", f"nodes = [{result.node}]", f"layers = [{_quoted(result.name)}]"]
            lines += [f"stages = [{_quoted(result.site)}]", f"bits = {bits} # {comment}"]
    return "\n".join([*lines, ""]).encode()
