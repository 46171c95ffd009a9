"""Takes the checker's checks out one at a time, and runs the forgeries: `python benchmarks/forgeries.py`.

A mutant that no forgery notices shows a missing test, or a check that another one repeats. Each is printed.
"""

import argparse
import os
import resource
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import faults
import pytest
from _pytest.runner import runtestprotocol
from measure import print_table

import prover_checker
from prover import solver
from prover.verdicts import oracle
from prover.workers import Threads

CHECKER = Path(prover_checker.__file__).parent
TESTS = [
    "checker/test_forgeries.py",
    "checker/test_forged_fields.py",
    "checker/test_forged_links.py",
    "checker/test_quadratic_forms.py",
    "checker/test_affine.py",
    "checker/test_fuzz_evidence.py::test_a_field_of_the_wrong_form_is_rejected",
    "bundles/test_rejections.py",
    "bundles/test_parts.py::test_the_manifest_hides_no_part",
]
_SECONDS = 20  # of processor time, for one mutant
_MEMORY = 4 << 30


class Trials:
    """A plugin that takes over pytest's loop. A mutant meets the tests that its check rejects, the quickest first."""

    def __init__(self, mutants: Sequence[faults.Fault]) -> None:
        self._mutants = mutants
        self._reaching: dict[tuple[str, int], list[pytest.Item]] = {}
        self.unnoticed: list[faults.Fault] = []

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        seconds = {item: self._trace(item) for item in session.items}
        solver.stop_all()  # each mutant starts its own
        for fault in self._mutants:
            if not _is_noticed(fault, sorted(self._reaching.get((str(fault.path), fault.line), ()), key=seconds.get)):
                self.unnoticed.append(fault)
                print(fault, flush=True)
        return True

    def _trace(self, item: pytest.Item) -> float:
        """Notes the lines at which a test's forgery is rejected, and returns how long it took."""
        paths, start = {str(fault.path) for fault in self._mutants}, time.process_time()
        with faults.lines_run(paths, raising=True) as places:
            assert _passes(item), f"with no fault, {item.nodeid} fails"
        for place in places:
            self._reaching.setdefault(place, []).append(item)
        return time.process_time() - start


def _passes(item: pytest.Item) -> bool:
    """The session's bundles are kept for the next test."""
    return not any(report.failed for report in runtestprotocol(item, log=False, nextitem=item.session))


def _is_noticed(fault: faults.Fault, items: Sequence[pytest.Item]) -> bool:
    """A hang counts, as it would fail the tests."""
    if not items:
        return False
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    code = 1
    try:
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
        signal.setitimer(signal.ITIMER_PROF, _SECONDS)
        oracle._SOLVER_THREADS = Threads(solver.CHILDREN)  # a fork has none of the threads
        faults.forget({str(path) for path in CHECKER.glob("*.py")})
        fault.inject()
        code = int(not all(map(_passes, items)))
    finally:
        solver.stop_all()
        os._exit(code)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help="of the checker, such as lines.py; by default all")
    paths = [CHECKER / name for name in parser.parse_args().modules] or sorted(CHECKER.glob("*.py"))
    mutants = [fault for path in paths for fault in faults.omissions(path)]
    trials = Trials(mutants)
    tests = [str(Path(__file__).parents[1] / "tests" / name) for name in TESTS]
    if code := pytest.main([*tests, "-qq", "--tb=no", "--capture=sys"], [trials]):
        return code
    print_table(["Checks left out", "Unnoticed"], [[len(mutants), len(trials.unnoticed)]])
    return 0


if __name__ == "__main__":
    sys.exit(main())
