"""PyTorch's `ExportedProgram` as a model. Whoever has one has imported torch, so that is never done here."""

import io
import sys
from typing import Any, Protocol

from prover.errors import InputError


class ExportedProgram(Protocol):
    @property
    def graph_signature(self) -> Any: ...


def saved(model: object) -> bytes | None:
    """As a `.pt2` file. None if it is nothing of torch's."""
    export, nn = sys.modules.get("torch.export"), sys.modules.get("torch.nn")
    if nn and isinstance(model, nn.Module):
        raise InputError("a torch module has no fixed graph; give torch.export.export(module, example_inputs)")
    if not (export and isinstance(model, export.ExportedProgram)):
        return None
    file = io.BytesIO()
    export.save(model, file)
    return file.getvalue()
