"""One operator of the file as a kernel sees it, and what a kernel makes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from prover.errors import bad_input_unless
from prover.formats.reading.call import BaseCall, unknown_unless
from prover.formats.tflite import File, FileTensor
from prover.graph.model import Tensor
from prover.runtimes.faults import MISCOMPUTES, refuted_outside, refuted_unless
from prover.words import names
from prover_encodings.algebra import Interval
from prover_encodings.operators.base import Operator
from prover_encodings.operators.faults import Check
from prover_encodings.shapes import broadcast, fixed
from prover_encodings.sites import type_limit

if TYPE_CHECKING:
    from prover.runtimes.tflite.runtime import Runtime

QUANTISED = ("int8", "uint8", "int16")
INDICES = ("int32", "int64")
MOVABLE = (*QUANTISED, *INDICES, "float32", "bool")

_DATA_PLACES = dict.fromkeys(("EMBEDDING_LOOKUP", "FILL", "SCATTER_ND", "SELECT", "SELECT_V2", "SPLIT"), 1)
_DATA_PLACES |= dict.fromkeys(("CONV_3D_TRANSPOSE", "ONE_HOT", "SPARSE_TO_DENSE", "TRANSPOSE_CONV"), 2)

_STRAY = 1 << 20
"""Not modelled past it: in TFLite, how far a zero point lies outside its type."""


@dataclass(frozen=True, eq=False)
class Operand(FileTensor):
    """A tensor with the shape and the constant value that reading has found for it."""

    index: int
    file_shape: tuple[int, ...]
    """The one that the file stores, which may be stale."""
    rough: bool = False
    """Whether it lies behind a float operator with no one exact result, and so may hold a NaN."""
    computed: bool = False
    """Whether it gets its value in a run, though reading may have worked that out."""
    source: "Translation | None" = None
    signal: "Operand | None" = None
    """The real tensor of which it is the spectrum."""

    @staticmethod
    def all_of(file: File) -> list["Operand"]:
        return [Operand(**vars(x), index=index, file_shape=x.shape) for index, x in enumerate(file.tensors)]

    @property
    def limit(self) -> Interval:
        return type_limit(self.dtype)

    @property
    def is_index(self) -> bool:
        return self.dtype in INDICES and not self.scales.any()

    def channel_scales(self) -> NDArray[np.float32]:
        rule = f"tensor {self.name!r} must have a scale and a zero point"
        refuted_unless(
            "scale", len(self.scales) and len(self.zero_points), rule, MISCOMPUTES
        )  # both are then taken as 0
        refuted_unless(
            "scale", np.isfinite(self.scales).all(), f"tensor {self.name!r} must have finite scales", MISCOMPUTES
        )
        unknown_unless((self.scales >= 0).all(), f"tensor {self.name!r} has a negative scale")
        return self.scales

    @cached_property
    def scale(self) -> float:
        """It may be 0, so divide by it with `scaling.ratio`."""
        scales = self.channel_scales()
        unknown_unless(len(scales) == 1, f"tensor {self.name!r} has more than one scale")
        return float(scales[0])

    @cached_property
    def zero(self) -> int:
        zero = int(self.zero_points[0]) if len(self.zero_points) else 0
        unknown_unless(len(self.zero_points) <= 1, f"tensor {self.name!r} has more than one zero point")
        for end in self.limit if self.dtype in QUANTISED else ():
            rule = f"each value of tensor {self.name!r}, less its zero point, must fit an int32"
            refuted_outside("zero_point", end - zero, type_limit("int32"), rule, MISCOMPUTES)
        near = self.limit[0] - _STRAY <= zero <= self.limit[1] + _STRAY
        unknown_unless(near, f"the zero point of tensor {self.name!r} lies far outside its type")
        return zero

    def integers(self) -> list[int]:
        """The value of an operand that holds axes, lengths or places."""
        unknown_unless(self.data is not None and self.dtype in INDICES, f"tensor {self.name!r} is not a constant list")
        return np.ravel(np.asarray(self.data)).tolist()

    def integer(self) -> int:
        values = self.integers()
        bad_input_unless(len(values) == 1, f"tensor {self.name!r} must hold one value")
        return values[0]


def broadcast_shape(*operands: Operand) -> tuple[int, ...]:
    return fixed(broadcast([x.shape for x in operands]))


@dataclass(frozen=True)
class Translation:
    """An operand is a tensor of the file, a new constant, or an earlier step, which has the result's type unless it
    has a `dtype`. `shape` is for an operator that takes its result's shape from its output tensor.
    `checks` say where the kernel, though it runs, does not compute what the file means. `doubts` say where
    it may not, for which we have no claim: a run is still exact, but nothing is proved."""

    operator: Operator
    operands: Sequence["Operand | NDArray[Any] | Translation"]
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    rough: bool = False
    checks: tuple[Check, ...] = ()
    doubts: tuple[str, ...] = ()
    states: Sequence[Tensor] = ()
    """Those that the kernel keeps to itself, at their initial values. They follow the operands, and the results."""

    def doubting(self, *doubts: str) -> "Translation":
        return replace(self, doubts=(*self.doubts, *doubts))

    def checking(self, *checks: Check) -> "Translation":
        return replace(self, checks=(*self.checks, *checks)) if checks else self

    def changed(self, **fields: object) -> "Translation":
        """With other values for some of its operator's fields."""
        return replace(self, operator=msgspec.structs.replace(self.operator, **fields))


@dataclass(frozen=True)
class Call(BaseCall[Operand]):
    name: str
    outputs: Sequence[Operand]
    options: dict[str, Any]
    runtime: "Runtime"
    resized: bool
    """Whether the graph's inputs were given other shapes, so that the file's no longer hold."""
    intermediates: Sequence[Operand] = ()
    version: int = 1
    custom_options: bytes = b""

    @property
    def data_type(self) -> str:
        """That of the operand by which a kernel is chosen."""
        data = self.optional(_DATA_PLACES.get(self.name, 0))
        return data.dtype if data else ""

    @property
    def output(self) -> Operand:
        bad_input_unless(len(self.outputs) == 1, f"it has {len(self.outputs)} outputs, not 1")
        return self.outputs[0]

    def option(self, field: str) -> Any:
        """To ask for a field that the operator's table lacks is a fault of ours, and raises KeyError."""
        return self.options[field]

    def listed(self, field: str) -> list[int]:
        values = self.option(field)
        return values.tolist() if isinstance(values, np.ndarray) else []

    def quantisation(self, x: Operand) -> tuple[np.float32, int]:
        return self.runtime.quantisation(x)

    @property
    def keeps_shapes(self) -> bool:
        """Whether the results have the shapes that the file stores."""
        return not (self.runtime.resizes or self.resized)

    def typed(self, *operands: Operand, among: Sequence[str] = QUANTISED) -> str:
        """The one type of some operands and the outputs."""
        types = sorted({operand.dtype for operand in (*operands, *self.outputs)})
        listed = " and ".join(types)
        refuted_unless("type", len(types) == 1, f"its tensors must have one type, not {listed}", MISCOMPUTES)
        unknown_unless(types[0] in among, f"it works on {listed}")
        return types[0]


Kernel = Callable[[Call], Translation | list[Translation]]
"""A list has one translation for each output."""


def by_operator(*rows: tuple[str, str]) -> dict[str, frozenset[str]]:
    """From rows that each have some types, and some operators."""
    return {name: names(types) for types, operators in rows for name in operators.split()}
