"""`torch.export`'s `.pt2` archives. They are read without torch, and nothing in them is unpickled."""

from pathlib import Path

from prover.errors import within
from prover.formats.aten import Method
from prover.formats.pt2.archive import Archive
from prover.formats.pt2.graph import GraphReader


def parse(data: bytes, folder: Path | None = None) -> tuple[Method, ...]:
    """One method for each program in the archive. The format has no external data, so its folder plays no part."""
    archive = Archive(data)
    methods: list[Method] = []
    for name in archive.programs:
        with within(f"models/{name}.json"):
            methods.append(GraphReader(archive, name).method(sum(len(method.steps) for method in methods)))
    return tuple(methods)
