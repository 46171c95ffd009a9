"""WAI conformance vectors."""

import math
from pathlib import Path
from typing import Any

import msgspec

from prover.errors import InputError, within
from prover.formats.documents import Decimal, converted, json_values
from prover.formats.files import read_text
from prover_encodings.algebra import Ints
from prover_encodings.exact import integers


class Array(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    shape: tuple[Decimal, ...]
    data: tuple[Decimal, ...]

    def __post_init__(self) -> None:
        if (
            len(self.shape) > 8
            or not all(0 <= n < 1 << 32 for n in self.shape)
            or math.prod(self.shape) != len(self.data)
        ):
            raise ValueError(f"{len(self.data)} values do not fill the shape {list(self.shape[:8])}")

    @property
    def values(self) -> Ints:
        return integers(list(map(int, self.data))).reshape(self.shape if self.data else 0)


class Expected(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    outputs: tuple[Array, ...] | None = None
    refuse: str | None = None

    def __post_init__(self) -> None:
        if (self.outputs is None) == (self.refuse is None):
            raise ValueError("`expect` needs either `outputs` or `refuse`")


class Decode(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    inputs: tuple[Array, ...]
    expect: Expected
    scalars: tuple[Any, ...] = ()


class Vector(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    graph: str
    load: str
    profiles: tuple[str, ...]
    decodes: tuple[Decode, ...]

    def __post_init__(self) -> None:
        try:
            bytes.fromhex(self.graph)
        except ValueError as error:
            raise ValueError(f"`graph` is not hexadecimal: {error}") from None


def parse_vectors(text: str) -> list[Vector]:
    """Objects one after another, or in arrays."""
    vectors: list[Vector] = []
    for value in json_values(text):
        for item in value if isinstance(value, list) else [value]:
            with within(f"vector {len(vectors)}"):
                vectors.append(converted(item, Vector))
    if not vectors:
        raise InputError("it holds no vector")
    return vectors


def read_vectors(path: Path) -> list[Vector]:
    with within(path):
        return parse_vectors(read_text(path))
