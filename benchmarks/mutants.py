"""Seeds faults one at a time, and asks claims that are false by one: `python benchmarks/mutants.py`.

No mutant may exit 0. The search is off, so that no refutation hides a fault. Each mutant is also run with no checker,
no Z3 and no second opinion on links, to show that these are what stops it. Pairs that differ are put to `compare`.
"""

import argparse
import contextlib
import io
import itertools
import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import false_pairs
import faults
from false_claims import Question, one_bit_short, questions
from measure import SHARED, print_table

import prover.cli.verify
import prover.report.terminal
import prover_checker
from prover import solver
from prover.analysis.rules.sums import sum_bounds
from prover.cli import execute
from prover.comparison import confirming, deciding
from prover.decide import (
    attacks,
    cone_queue,
    cones,
    every_input,
    induction,
    ledger,
    lines,
    quadratics,
    rounds,
    witnesses,
)
from prover.verdicts.judge import Judge
from prover_checker.checker import Checker
from prover_checker.integers import span
from prover_encodings.window import Slide

ROOT = Path(prover.__file__).parents[1]
_ALIGNER = "aligning", "certifying", "confirming", "deciding", "functions", "matching", "sides", "steps"
AREAS = {
    "ranges": ["prover/analysis/rules/*.py", "prover/analysis/ranges.py"],
    "windows": ["encodings/prover_encodings/window.py"],
    "relaxation": [f"prover/analysis/{name}.py" for name in ("relaxation", "ramps", "substitution", "linear")],
    "splitting": ["prover/analysis/splitting.py"],
    "cones and sweeps": [f"prover/analysis/{name}.py" for name in ("cone", "elements", "sweep")],
    "state and loops": ["prover/analysis/invariants.py", "prover/analysis/reachable.py", "prover/decide/induction.py"],
    "checker": ["proofs/prover_checker/*.py"],
    "checker's state and loops": [f"proofs/prover_checker/{name}.py" for name in ("rules", "runs", "sweeps")],
    "aligner": [f"prover/comparison/{name}.py" for name in _ALIGNER],
    "links": ["proofs/prover_checker/alignment.py", "proofs/prover_checker/pieces.py"],
}
OUTCOMES = "exit 0", "rejected", "crashed", "unknown"
"""Of a mutant's outcomes, the first in this list counts. "rejected" is by the checker or Z3; a hang is a crash."""

_STEPS = {
    "sweep": (every_input.EveryInput, "sweep"),
    "states": (every_input.EveryInput, "explore"),
    "induction": (induction.Induction, "by_solver"),
    "elements": (ledger.Ledger, "refine"),
    "lines": (lines.Lines, "tighten"),
    "splitting": (lines.Lines, "split"),
    "quadratics": (quadratics.Quadratics, "tighten"),
    "cones": (cone_queue.ConeQueue, "prove"),
}
_SEARCH = [(attacks.Attacks, name) for name in ("guess", "attack", "attack_alone")] + [(witnesses.Witnesses, "offer")]
_SEARCH += [(deciding.PairWork, "_begin_hunt"), (deciding.PairWork, "_close_in")]
_CHECKS = [
    (Checker, "_check_range"),
    (prover_checker.lines, "check"),
    (prover_checker.exact, "check"),
    (prover_checker.sweeps, "check_every_input"),
    (prover_checker.alignment, "check"),
    (Judge, "_queries"),
]
_SECONDS, _SECONDS_FOR_A_PAIR = 5, 2  # of processor time, for one question
_MEMORY = 4 << 30

Place = tuple[str, int]
"""A file and a line."""


@contextlib.contextmanager
def _without(functions: Sequence[tuple[object, str]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name in functions:
            stack.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, lambda *_: ())
        yield


def _ask(question: Question, checked: bool) -> str:
    """One round of one method, through the command line."""
    method = question.method.replace("solver", "cones")
    idle = _SEARCH + [step for name, step in _STEPS.items() if name != method]
    idle += [(cones.Effort, "can_enumerate")] * (question.method == "solver")
    idle += [] if checked else _CHECKS
    said = io.StringIO()
    with _without(idle), contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        deciding.confirmed = confirming.confirmed if checked else lambda ranges, links, differences, _: set(differences)
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_A_PAIR if method == "alignment" else _SECONDS)
        code = execute([*question.arguments, "--json"])
    return {0: "exit 0", 3: "unknown"}.get(code, "rejected" if "errors.Rejected" in said.getvalue() else "crashed")


def _has_hung() -> bool:
    """On the last question. Such a mutant is asked little more."""
    return not signal.getitimer(signal.ITIMER_PROF)[0]


def _forked(work: Callable[[], Iterator[object]]) -> list:
    """What a copy of this process yields before it ends. This one runs nothing, so its caches hold no right answer."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def hang(*_: object) -> None:
        raise TimeoutError

    def serve() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
        signal.signal(signal.SIGPROF, hang)
        rounds._LAST_ROUND = 1
        try:
            for result in work():
                sender.send(result)
        finally:
            solver.stop_all()

    (process := multiprocessing.get_context("fork").Process(target=serve)).start()
    sender.close()
    results = []
    with contextlib.suppress(EOFError):
        while True:
            results.append(receiver.recv())
    process.join()
    return results


def _reached(asked: Sequence[Question], paths: set[str]) -> Iterator[set[Place]]:
    """For each question, the lines that it runs with no fault."""
    for question in asked:
        with faults.lines_run(paths) as places:
            outcome = _ask(question, checked=True)
        assert outcome == "unknown", f"with no fault, {question.name}: {outcome}"
        yield places


def trial(fault: faults.Fault, asked: Sequence[Question], most: int) -> dict[str, str]:
    """With the checker it asks `most` questions, and first any that fooled the prover alone."""

    def answers() -> Iterator[tuple[str, str, str]]:
        fault.inject()
        alone: dict[Question, str] = {}
        for question in asked[: 2 * most]:
            alone[question] = _ask(question, checked=False)
            yield "unchecked", alone[question], question.name
            if _has_hung():
                break
        for question in sorted(alone, key=lambda q: alone[q] != "exit 0")[
            : max(most, Counter(alone.values())["exit 0"])
        ]:
            yield "checked", _ask(question, checked=True), question.name
            if _has_hung() and alone[question] != "exit 0":
                break

    found, result = _forked(answers), {"fault": str(fault)}
    for mode in "unchecked", "checked":
        own = [(OUTCOMES.index(outcome), name) for kind, outcome, name in found if kind == mode]
        rank, result["question"] = min(own, default=(OUTCOMES.index("crashed"), ""))
        result[mode] = OUTCOMES[rank]
    return result


def named(asked: Sequence[Question]) -> Iterator[dict[str, str]]:
    """Faults that have given a false proof, each with the questions that showed it."""
    anomaly = SHARED / "data/models/mlperf_anomaly.tflite"
    exhaustive = [question for question in asked if "--exhaustive" in question.arguments]
    halved = faults.on_entry(sum_bounds.__wrapped__, "weights = Bounds(*[weights.lo // 2] * 2)")
    yield trial(halved, [one_bit_short(anomaly)] if anomaly.exists() else exhaustive, 4)
    for function, statement, graph in [
        (Slide.sources, "length -= 1", "grouped"),
        (Slide.slices, "tap += 2", "mean"),
        (span, "bounds = Bounds(bounds.lo, bounds.lo)", "largest"),
    ]:
        yield trial(faults.on_entry(function, statement), [q for q in exhaustive if q.name.startswith(graph)], 4)


def seeded(
    asked: Sequence[Question], areas: Sequence[str], count: int, seed: int, most: int
) -> Iterator[tuple[str, dict[str, str]]]:
    """The areas take turns. A fault is on a line that some question runs, and those questions are asked of it."""
    files = {area: sorted(path for glob in AREAS[area] for path in ROOT.glob(glob)) for area in areas}
    asked = [question for question in asked if any(_suited(area, [question]) for area in areas)]
    reached = _forked(lambda: _reached(asked, {str(path) for paths in files.values() for path in paths}))
    reaching: dict[Place, list[Question]] = {}
    for question, places in zip(asked, reached, strict=True):
        for place in places:
            reaching.setdefault(place, []).append(question)
    rng, pools = random.Random(seed), {}
    for area, paths in files.items():
        pools[area] = [f for p in paths for f in faults.of(p) if _suited(area, reaching.get((str(p), f.line), []))]
        rng.shuffle(pools[area])
    turns = (pair for row in itertools.zip_longest(*pools.values()) for pair in zip(pools, row, strict=True) if pair[1])
    for area, fault in itertools.islice(turns, count):
        own = _suited(area, reaching[str(fault.path), fault.line])
        yield area, trial(fault, rng.sample(own, len(own)), most)


def _suited(area: str, asked: Sequence[Question]) -> list[Question]:
    own = (question for question in asked if (question.method == "alignment") == (area in ("aligner", "links")))
    return [question for question in own if question.carries or "state" not in area]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=240, help="faults, besides those that are named")
    parser.add_argument("--area", action="append", choices=AREAS, help="only these, and none of the named faults")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--questions", type=int, default=8, help="for each mutant, and twice as many with no checker")
    parser.add_argument("--json", action="store_true", help="a line for each mutant, in place of the table")
    options, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        asked = [*questions(Path(folder)), *false_pairs.questions(Path(folder))]
        some = seeded(asked, options.area or list(AREAS), options.count, options.seed, options.questions)
        fixed = () if options.area else named(asked)
        for area, result in itertools.chain((("named", result) for result in fixed), some):
            results.setdefault(area, []).append(result)
            if options.json or result["checked"] == "exit 0":
                print(json.dumps({"area": area, **result}), flush=True)
    results["all"] = [result for own in results.values() for result in own]
    if not options.json:
        header = ["Faults in", "Mutants", *map(str.capitalize, OUTCOMES), "Exit 0 with no checker"]
        print_table(header, ([area, *_row(own)] for area, own in results.items()))
    return int(any(result["checked"] == "exit 0" for result in results["all"]))


def _row(results: Sequence[dict[str, str]]) -> list[int]:
    checked, unchecked = (Counter(result[mode] for result in results) for mode in ("checked", "unchecked"))
    return [len(results), *(checked[outcome] for outcome in OUTCOMES), unchecked["exit 0"]]


if __name__ == "__main__":
    sys.exit(main())
