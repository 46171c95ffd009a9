"""Proves that an integer neural network cannot overflow, or finds the input that makes it.

The names in `__all__` are the public API. They load on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prover.api import (
        Builder,
        Graph,
        InputError,
        Report,
        audit,
        certify,
        check,
        compare,
        explain,
        fix,
        load,
        operator,
        prove,
        run,
        save,
        widths,
    )

__all__ = [
    "Builder",
    "Graph",
    "InputError",
    "Report",
    "audit",
    "certify",
    "check",
    "compare",
    "explain",
    "fix",
    "load",
    "operator",
    "prove",
    "run",
    "save",
    "widths",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'prover' has no attribute {name!r}")
    return getattr(import_module("prover.api"), name)


def __dir__() -> list[str]:
    return __all__
