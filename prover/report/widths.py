"""Writes the proved widths of a model's sums as a profile."""

import json

from prover import limits
from prover.claims.profile import VERSION
from prover.report.text import printable
from prover.verdicts.results import Report, Result
from prover_encodings.algebra import signed_bits
from prover_encodings.sites import Role

_LISTED = Role.ACC, Role.PARTIAL, Role.TERM, Role.PRODUCT, Role.VALUE, Role.OUTPUT
_WIDEST_REGISTER = 64


def _quoted(text: str) -> str:
    """TOML's basic strings have JSON's escapes, but for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _stage(site: str) -> str:
    """A profile takes a bare word for a kind of stage, so such a name is written as a pattern."""
    return site if "." in site or site == "out" else f"{site}*"


def _width(result: Result) -> tuple[int, str]:
    """With a comment. A stage with no proved width still gets a rule, or the profile would pass over it."""
    if not result.proved:
        return _WIDEST_REGISTER, "no width was proved"
    bits = signed_bits(*result.proved)
    if bits > limits.MOST_BITS:
        return limits.MOST_BITS, f"only {bits} are proved to be enough"
    if not result.reached:
        return bits, "no input was tried"
    return bits, f"inputs are known to need {signed_bits(*result.reached)}" if result.open_bits else "the least"


def widths_profile(report: Report) -> bytes:
    lines = [f"version = {VERSION}", f"about = {_quoted(printable(f'The proved widths of {report.model}.'))}"]
    results = [result for result in report.claims if result.role in _LISTED]
    if not results:
        lines.append("native = true # no stage of this model has a width to give")
    for result in results:
        bits, comment = _width(result)
        lines += ["", "[[rule]]", f"nodes = [{result.node}]", f"layers = [{_quoted(result.name)}]"]
        lines += [f"stages = [{_quoted(_stage(result.site))}]", f"bits = {bits} # {comment}"]
    return "\n".join([*lines, ""]).encode()
