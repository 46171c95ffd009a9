"""Prints a Markdown table of models by built-in targets.

python benchmarks/targets.py [--timeout SECONDS] MODEL...
"""

import argparse
from pathlib import Path

import prover
from prover.claims.claim import worst
from prover.verdicts.results import Report

TARGETS = "cmsis-nn", "ethos-u55", "ethos-u85", "fp32", "dsp48", "int32-strict"


def cell(report: Report, target: str) -> str:
    """The verdict, and the stage that decides it."""
    results = [result for result in report.claims if result.claim.source == target]
    findings = [finding for finding in report.findings if finding.source == target]
    verdict = worst([*(result.verdict for result in results), *(finding.verdict for finding in findings)])
    if verdict == "refuted":
        return f"**refuted** `{next(result.site for result in results if result.verdict == verdict)}`"
    if findings:
        return "n/a"
    return "unknown" if report.not_modelled else verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--timeout", type=float, default=15, help="for all the targets of one model")
    arguments = parser.parse_args()
    print(f"| Model | {' | '.join(TARGETS)} |\n|{' --- |' * (len(TARGETS) + 1)}")
    for model in arguments.models:
        report = prover.prove(model, profiles=TARGETS, timeout=arguments.timeout)
        print(f"| {model.stem} | {' | '.join(cell(report, target) for target in TARGETS)} |", flush=True)


if __name__ == "__main__":
    main()
