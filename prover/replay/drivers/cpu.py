"""This machine's CPU, as far as runtimes choose their kernels by it."""

import platform
import sys
from pathlib import Path


def architecture() -> str:
    name = platform.machine().lower()
    return {"x86_64": "x86-64", "amd64": "x86-64", "aarch64": "AArch64", "arm64": "AArch64"}.get(name, name)


def features() -> set[str]:
    """By Linux's names. It is empty where they are not known."""
    if sys.platform == "darwin" and architecture() == "AArch64":
        return {"asimd", "asimddp"}
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((set(line.split()) for line in lines if line.startswith(("flags", "Features"))), set())
