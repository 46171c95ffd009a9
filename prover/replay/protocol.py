"""What the child process is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from prover.replay.drivers import Arrays, Model, Shapes

Phase = Literal["loading", "running", "driving"]
"""Driving is handing arrays to the runtime, and taking them back."""


@dataclass(frozen=True)
class Job:
    model: Model
    inputs: Arrays
    is_stream: bool
    feedback: Mapping[str, str]
    seconds: float

    @property
    def shapes(self) -> Shapes:
        return {name: array.shape[self.is_stream :] for name, array in self.inputs.items()}
