"""The evidence of a run, and how it is written for the checker to read."""

import dataclasses
import json
from typing import Any

import numpy as np

from prover.formats.npz import Arrays, pack_arrays
from prover.verdicts.judge import Judge
from prover.verdicts.results import Report, Sample
from prover_checker.evidence import Counterexample, Evidence, Outcome
from prover_encodings.algebra import Ints

ARRAYS = "arrays.npz"
_MOST_INLINE = 8
_PARTS = {
    "program.json": ("program", "requirements"),
    "claims.json": ("question", "assumptions", "remarks", "exhaustive", "outcomes", "counterexamples"),
    "ranges.json": ("ranges",),
    "certificates.json": ("certificates",),
}


def counterexample_file(number: int) -> str:
    return f"counterexamples/{number}.npz"


def _samples(report: Report) -> dict[Sample, int]:
    found = [result.counterexample.sample for result in (*report.claims, *report.passed_over) if result.counterexample]
    return {sample: number for number, sample in enumerate(dict.fromkeys(found))}


def evidence_of(judge: Judge, report: Report, question: str) -> Evidence:
    assert judge.sealed
    results, numbers = {result.claim: result for result in (*report.passed_over, *report.claims)}, _samples(report)
    counted, outcomes = {result.claim for result in report.claims}, []
    examples: dict[int, Counterexample] = {}
    for claim in judge.demands.claims:
        result, number = results.get(claim), None
        if result and result.counterexample:
            number = numbers[result.counterexample.sample]
            example = judge.refuted[claim]  # one that states float results serves the claims before those too
            examples[number] = max(examples.get(number, example), example, key=lambda each: len(each.inputs))
        verdict = result.verdict if result and result.verdict != "rejected" else "unknown"
        outcomes.append(Outcome(judge.posed(claim), verdict, number, claim in counted))
    remarks = [(finding.verdict, finding.message) for finding in report.findings]
    remarks += [("unknown", f"node {node.node} ({node.op}) is not modelled") for node in report.not_modelled]
    remarks += [
        ("proved", f"for node {t.node}, {t.statement}") for t in judge.demands.theorems if t in judge.sealed.theorems
    ]
    stages = judge.export.stages
    return Evidence(
        stages,
        tuple(judge.export.requirements),
        {
            index: bounds
            for index, bounds in sorted(judge.sealed.checked.ranges.items())
            if stages[index].op != "constant"
        },
        judge.sealed.certificates,
        tuple(examples[number] for number in sorted(examples)),
        tuple(outcomes),
        judge.exhaustive,
        question,
        tuple((each.kind, each.text) for each in report.assumptions),
        tuple(remarks),
    )


def evidence_files(judge: Judge, report: Report, question: str) -> dict[str, bytes]:
    evidence, writer, files = evidence_of(judge, report, question), _Writer(), {}
    graph, tensors = judge.program.graph, {stage.index: tensor for tensor, stage in judge.program.inputs.items()}
    # The checker replays the very files that a user would run.
    for (sample, number), example in zip(_samples(report).items(), evidence.counterexamples, strict=True):
        files[counterexample_file(number)] = pack_arrays(sample.arrays)
        for stage in tensors.keys() & example.inputs:
            name = graph.labels[tensors[stage]].replace("\0", "\ufffd")
            writer.places[id(example.inputs[stage])] = counterexample_file(number), name
    for name, fields in _PARTS.items():
        entries = (f"{json.dumps(field)}: {_lines(writer.plain(getattr(evidence, field)))}" for field in fields)
        files[name] = ("{\n" + ",\n".join(entries) + "\n}\n").encode()
    return files | {ARRAYS: pack_arrays(writer.arrays)}


def _lines(value: Any) -> str:
    """As JSON, with an entry on each line."""
    if isinstance(value, dict):
        return f'{{"type": "map", "items": {_lines(value["items"])}}}'
    return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]" if isinstance(value, list) else json.dumps(value)


class _Writer:
    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.places: dict[int, tuple[str, str]] = {}
        """The file and name of each array that is stored, by its identity."""

    def plain(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"type": "array", **self._array(value)}
        if isinstance(value, dict):
            return {"type": "map", "items": [self.plain(item) for item in value.items()]}
        if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
            fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
            return {"type": type(value).__name__} | {name: self.plain(field) for name, field in fields.items()}
        if isinstance(value, tuple | list):
            return [self.plain(item) for item in value]
        return int(value) if isinstance(value, np.integer) else value

    def _array(self, array: Ints) -> dict[str, Any]:
        if id(array) not in self.places:
            if array.dtype == object or array.size <= _MOST_INLINE:
                return {"shape": array.shape, "values": [int(value) for value in array.flat]}
            self.places[id(array)] = ARRAYS, str(len(self.arrays))
            self.arrays[str(len(self.arrays))] = array
        return dict(zip(("file", "name"), self.places[id(array)], strict=True))


def same(a: Any, b: Any) -> bool:
    """Whether two pieces of evidence say the same, however their arrays are held."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return type(a) is type(b) and np.array_equal(a, b)
    if dataclasses.is_dataclass(a):
        return type(a) is type(b) and same(vars(a), vars(b))
    if isinstance(a, dict):
        return isinstance(b, dict) and a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list):
        return isinstance(b, tuple | list) and len(a) == len(b) and all(map(same, a, b))
    return bool(a == b)
