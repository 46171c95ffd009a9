"""ExecuTorch's `.pte` files: their methods, with each XNNPACK delegate opened into its nodes."""

from pathlib import Path

from prover.errors import InputError, within
from prover.formats.aten import Method
from prover.formats.pte.flatbuffer import guarded
from prover.formats.pte.methods import MethodReader, name_of
from prover.formats.pte.storage import Storage


def parse(data: bytes, folder: Path | None = None) -> tuple[Method, ...]:
    """Those that run anything. The others only give out a constant, such as a vocabulary's size."""
    return _read(data, folder)[0]


def external_files(data: bytes, folder: Path | None) -> list[Path]:
    """Those that have its weights."""
    return sorted(_read(data, folder)[1].files)


def _read(data: bytes, folder: Path | None) -> tuple[tuple[Method, ...], Storage]:
    with guarded():
        storage = Storage(data, folder)
        plans = [plan for plan in storage.program.tables(1) if any(chain.length(2) for chain in plan.tables(5))]
        if not plans:
            raise InputError("it has no method that computes anything")
        if len({name_of(plan) for plan in plans}) < len(plans):
            raise InputError("two of its methods have the same name")
        methods = []
        for plan in plans:
            with within(f"method {name_of(plan)!r}"):
                methods.append(MethodReader(plan, storage, is_alone=len(plans) == 1).method())
        return tuple(methods), storage
