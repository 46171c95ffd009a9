"""Writes `lemmas/*.smt2` from the range rules that ship. Run it after changing a rule.

`z3 FILE` answers `sat` and then `unsat`: the premises can hold, and the rule cannot fail under them.
For another solver, drop the option and make each check a plain `(check-sat)`.
"""

from pathlib import Path

from prover.analysis.rules.lemmas import lemmas
from prover_checker.solver import Query

FOLDER = Path(__file__).with_name("lemmas")


def for_z3(query: Query) -> str:
    """Left to choose for itself, Z3 does not finish some of them."""
    mode, tactic = (2, "smt") if query.as_integers else (0, "qfbv")
    return (
        "; Written by proofs/generate.py. Expected answers: sat, unsat.\n"
        f"(set-option :smt.bv.solver {mode})\n{query.text.replace('(check-sat)', f'(check-sat-using {tactic})')}"
    )


def files() -> dict[str, str]:
    return {f"{name}.smt2": for_z3(query) for name, query in lemmas().items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for stale in FOLDER.glob("*.smt2"):
        stale.unlink()
    for name, text in files().items():
        (FOLDER / name).write_text(text, newline="\n")
