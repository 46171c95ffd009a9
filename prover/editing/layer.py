"""A layer's constants as its file holds them, whatever the format."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from prover.graph.model import Graph
from prover_encodings.algebra import Ints

Place = Hashable
"""Where a layer stands in its file."""


class NotEditable(Exception):
    """Its message is a clause that says why."""

    def __init__(self, reason: str = "", advice: str = "") -> None:
        super().__init__(reason)
        self.advice = advice


def expect_editable(condition: object, reason: str) -> None:
    if not condition:
        raise NotEditable(reason)


@dataclass(frozen=True, eq=False)
class Constants:
    """`weights` are (output channel, tap), in the type that they are stored in. `zero`, `bias` and `scales` have a
    value for each output channel. The bias is in units of the sum."""

    weights: Ints
    zero: Ints
    bias: Ints | None
    bias_type: str
    scales: NDArray[np.float64] | None
    weights_name: str
    bias_name: str

    kernel_bias: str = ""
    """The widest type of bias that the kernel reads, where a file can have another or none."""
    takes_either_sign: bool = False
    """Whether there are kernels for both int8 and uint8 weights."""
    has_one_scale: bool = False
    """Whether all channels must keep the same scale."""
    is_coarse: bool = False
    """Whether a scale can only be multiplied by a whole number."""

    @property
    def centred(self) -> Ints:
        return self.weights.astype(np.int64) - self.zero[:, None]


@dataclass(frozen=True)
class Files:
    """A model, and the external data that belongs beside it, by the names that it knows them by."""

    model: bytes
    beside: Mapping[str, bytes] = field(default_factory=dict)


class Editor(Protocol):
    def place(self, graph: Graph, node: int) -> Place:
        """Of a node of the graph that was read from the file, or from a changed one."""

    def layer(self, place: Place) -> Constants:
        """Raises `NotEditable` unless a convolution or matrix product with constant weights stands there."""

    def write(self, layers: Mapping[Place, Constants], name: str) -> Files:
        """With other constants for some layers. The model is going to have that file name."""


def as_rows(weights: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)


def as_stored(rows: NDArray[Any], shape: tuple[int, ...], axis: int) -> NDArray[Any]:
    others = [n for place, n in enumerate(shape) if place != axis % len(shape)]
    return np.ascontiguousarray(np.moveaxis(rows.reshape(len(rows), *others), 0, axis))


def by_channel(values: NDArray[Any], channels: int, dtype: type) -> NDArray[Any]:
    expect_editable(values.size in (1, channels), "its constants do not have one value for each output channel")
    return np.broadcast_to(values.ravel(), channels).astype(dtype)


def like(values: NDArray[Any], old: NDArray[Any]) -> NDArray[Any]:
    """In the shape of the old ones. One value for all channels stays one, unless they now differ."""
    if old.size == 1 and (values == values[0]).all():
        values = values[:1]
    return values.reshape(old.shape) if values.size == old.size else values


def differ(a: NDArray[Any] | None, b: NDArray[Any] | None) -> bool:
    if a is None or b is None:
        return a is not b
    return a.dtype != b.dtype or not np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
