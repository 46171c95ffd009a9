"""Runs commands side by side, and prints tables."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # for `tests.support`, which a package of the TOSA tools would hide
SHARED = ROOT.parent / "shared"
PROVE = sys.executable, "-m", "prover"

_BYTECODE = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Cost:
    """`megabytes` adds up the peaks of the process and of the solvers that it starts."""

    seconds: float
    megabytes: float
    output: str


def _peak_kilobytes(pid: int) -> dict[int, int]:
    """Of a process and its children, from Linux's /proc."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        children = [
            int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
    except OSError:
        return {}
    peaks = {pid: int(status.partition("VmHWM:")[2].split()[0])} if "VmHWM:" in status else {}
    return peaks | {process: peak for child in children for process, peak in _peak_kilobytes(child).items()}


def cost(command: Sequence[object], codes: Sequence[int] = (0,), watch_memory: bool = True) -> Cost:
    # An installed package has its bytecode compiled; a checkout may be told not to keep any.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": _BYTECODE.name, "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        started, peaks = time.perf_counter(), {}
        process = subprocess.Popen(list(map(str, command)), stdout=output, cwd=folder, env=environment)
        while watch_memory and process.poll() is None:
            peaks |= _peak_kilobytes(process.pid)
            time.sleep(0.01)
        if process.wait() not in codes:
            raise SystemExit(f"{command} ended with exit code {process.returncode}")
        seconds = time.perf_counter() - started
        output.seek(0)
        return Cost(seconds, sum(peaks.values()) / 1024, output.read())


def side_by_side(
    commands: Mapping[str, Sequence[object]], repeats: int = 5, codes: Sequence[int] = (0,)
) -> dict[str, Cost]:
    """The best time of some runs in turn, after one that warms the caches and measures memory."""
    first = {name: cost(command, codes) for name, command in commands.items()}
    turns = [
        {name: cost(command, codes, watch_memory=False).seconds for name, command in commands.items()}
        for _ in range(repeats)
    ]
    return {name: Cost(min(turn[name] for turn in turns), c.megabytes, c.output) for name, c in first.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("|", " | ".join(header), "|")
    print("|", " | ".join("---" for _ in header), "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
