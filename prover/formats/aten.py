"""A PyTorch program as plain data: what the `.pte` and `.pt2` readers find, and `prover.runtimes` gives a meaning."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover import limits
from prover.errors import InputError
from prover_encodings.algebra import Interval
from prover_encodings.shapes import describe

Ends = tuple[float, float]
"""The reals that an activation clamps to."""

UNBOUNDED = -math.inf, math.inf


@dataclass(frozen=True, eq=False)
class Quantisation:
    """One scale and zero point, or one of each along `axis`, or for each `block` of a row.

    A dynamic one has none: a run works them out for each row, which spans the last `row_axes`.
    """

    scales: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    zeros: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    axis: int = 0
    limit: Interval | None = None
    block: int = 0
    row_axes: int = 0


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, which is known by its name. `order` lists its axes as memory has them, the outermost first."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    data: NDArray[Any] | None = None
    order: tuple[int, ...] = ()
    quantisation: Quantisation | None = None

    def __post_init__(self) -> None:
        is_small = len(self.shape) <= limits.MOST_AXES and math.prod(n or 1 for n in self.shape) <= limits.MOST_ELEMENTS
        if not is_small or min(self.shape, default=0) < 0:
            raise InputError(f"tensor {self.name!r} has shape {describe(self.shape)}, which is negative or too large")
        if self.order and sorted(self.order) != list(range(self.rank)):
            raise InputError(f"tensor {self.name!r} has {self.rank} axes, which cannot lie in order {list(self.order)}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> tuple[int, ...]:
        return self.order or tuple(range(self.rank))

    def lies_as(self, order: Sequence[int]) -> bool:
        """An axis of length 1 may stand anywhere."""
        return [a for a in self.layout if self.shape[a] > 1] == [a for a in order if self.shape[a] > 1]


@dataclass(frozen=True)
class Computed:
    """An argument that is no tensor, and that the file does not spell out."""


@dataclass(frozen=True, eq=False)
class Step:
    """One call. `op` has its namespace and no overload, as in "aten::conv2d". A tensor argument is a `Value`.

    `name` is its module's, if the file has that. `ends` is an activation that is part of it. `origin` is its place in
    a `.pt2` file's graph. Arm's quantisers say of each operator whether it `is_marked` for an integer kernel.
    """

    op: str
    name: str
    args: tuple[Any, ...]
    results: tuple[Value, ...]
    keywords: Mapping[str, Any] = field(default_factory=dict)
    ends: Ends = UNBOUNDED
    origin: int | None = None
    is_marked: bool | None = None

    @property
    def operands(self) -> list[Value]:
        return list(_tensors([*self.args, *self.keywords.values()]))

    @property
    def inputs(self) -> list[str]:
        return [x.name for x in self.operands]

    @property
    def reads(self) -> list[str]:
        return self.inputs

    @property
    def outputs(self) -> list[str]:
        return [y.name for y in self.results]


def _tensors(arguments: Sequence[Any]) -> Iterator[Value]:
    for argument in arguments:
        if isinstance(argument, Value):
            yield argument
        elif isinstance(argument, list):
            yield from _tensors(argument)


@dataclass(frozen=True)
class Method:
    """The inputs that are `resizable` may have other shapes than the file's."""

    name: str
    inputs: tuple[Value, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Value, ...]
    resizable: frozenset[str] = frozenset()

    def output_names(self, is_alone: bool) -> list[str]:
        """The file has none that a user would know."""
        return [f"{'' if is_alone else f'{self.name}.'}output_{place}" for place in range(len(self.outputs))]


def unmodelled(what: str, reason: str, operands: Sequence[Value], results: Sequence[Value], name: str) -> Step:
    """For a part of which the file does not tell what it computes."""
    return Step(what, name, (list(operands),), tuple(results), {UNMODELLED: reason})


UNMODELLED = "why it is not modelled"
"""The one keyword of such a step."""

DTYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])) | {11: "bool"}
"""By torch's `ScalarType`, those whose data is read."""


def dtype_of(scalar_type: int) -> str:
    return DTYPES.get(scalar_type, "bfloat16" if scalar_type == 15 else f"type{scalar_type}")


def array_of(raw: memoryview, dtype: str, shape: tuple[int, ...], name: str) -> NDArray[Any]:
    needed = math.prod(shape) * np.dtype(dtype).itemsize
    if len(raw) < needed:
        raise InputError(f"tensor {name!r} has {len(raw)} bytes, but {dtype} {describe(shape)} needs {needed}")
    return np.require(np.frombuffer(raw[:needed], dtype), requirements="A").reshape(shape)
