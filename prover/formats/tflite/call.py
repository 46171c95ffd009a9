"""One operator of the file as a translator sees it, and the table of translators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from prover.errors import InputError
from prover.formats.reading.call import BaseCall, need
from prover.formats.tflite.faults import MISCOMPUTES, fit, insist
from prover.formats.tflite.schema import FileTensor
from prover_encodings.algebra import Interval
from prover_encodings.operators.base import Operator
from prover_encodings.shapes import broadcast, fixed
from prover_encodings.sites import type_limit

QUANTISED = ("int8", "uint8", "int16")
INDICES = ("int32", "int64")
MOVABLE = (*QUANTISED, *INDICES, "float32", "bool")

_STRAY = 1 << 20
"""The kernels take a zero point off in int32, so it may lie outside its type."""

_LITERT_MIXES = ("BATCH_MATMUL", "FULLY_CONNECTED", "MUL")
"""These have kernels whose result has another type than their data."""

LONGEST_LIST = 1 << 20
"""For the axes of an operator that lists every place along them."""


def valid(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)


def axis_of(axis: int, rank: int) -> int:
    valid(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return axis % rank


@dataclass(frozen=True, eq=False)
class Operand(FileTensor):
    """A tensor with the shape and the constant value that reading has found for it."""

    index: int
    rough: bool = False
    """Whether it lies behind a float operator with no one exact result, and so may hold a NaN."""
    source: "Translation | None" = None
    signal: "Operand | None" = None
    """The real tensor of which it is the spectrum."""

    @property
    def limit(self) -> Interval:
        return type_limit(self.dtype)

    @property
    def is_index(self) -> bool:
        return self.dtype in INDICES and not self.scales.any()

    def channel_scales(self) -> NDArray[np.float32]:
        rule = f"tensor {self.name!r} must have a scale and a zero point"
        insist("scale", len(self.scales) and len(self.zero_points), rule, MISCOMPUTES)  # both are then taken as 0
        insist("scale", np.isfinite(self.scales).all(), f"tensor {self.name!r} must have finite scales", MISCOMPUTES)
        need((self.scales >= 0).all(), f"tensor {self.name!r} has a negative scale")
        return self.scales

    @cached_property
    def scale(self) -> float:
        """It may be 0, so divide by it with `scaling.ratio`."""
        scales = self.channel_scales()
        need(len(scales) == 1, f"tensor {self.name!r} has more than one scale")
        return float(scales[0])

    @property
    def zero(self) -> int:
        zero = int(self.zero_points[0]) if len(self.zero_points) else 0
        need(len(self.zero_points) <= 1, f"tensor {self.name!r} has more than one zero point")
        for end in self.limit if self.dtype in QUANTISED else ():
            rule = f"each value of tensor {self.name!r}, less its zero point, must fit an int32"
            fit("zero_point", end - zero, type_limit("int32"), rule, MISCOMPUTES)
        near = self.limit[0] - _STRAY <= zero <= self.limit[1] + _STRAY
        need(near, f"the zero point of tensor {self.name!r} lies far outside its type")
        return zero

    def integers(self) -> list[int]:
        """The value of an operand that holds axes, lengths or places."""
        need(self.data is not None and self.dtype in INDICES, f"tensor {self.name!r} is not a constant list")
        return np.ravel(np.asarray(self.data)).tolist()

    def integer(self) -> int:
        values = self.integers()
        valid(len(values) == 1, f"tensor {self.name!r} must hold one value")
        return values[0]


def broadcast_shape(*operands: Operand) -> tuple[int, ...]:
    return fixed(broadcast([x.shape for x in operands]))


@dataclass(frozen=True)
class Translation:
    """An operand is a tensor of the file, a new constant, or an earlier step, which has the result's type unless it
    has a `dtype`. `shape` is for an operator that takes its result's shape from its output tensor."""

    operator: Operator
    operands: Sequence["Operand | NDArray[Any] | Translation"]
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    rough: bool = False


@dataclass(frozen=True)
class Call(BaseCall[Operand]):
    name: str
    outputs: Sequence[Operand]
    options: dict[str, Any]
    micro: bool
    """Whether TFLite Micro's kernel runs, and not LiteRT's."""
    resized: bool
    """Whether the graph's inputs were given other shapes, so that the file's no longer hold."""
    intermediates: Sequence[Operand] = ()

    @property
    def output(self) -> Operand:
        valid(len(self.outputs) == 1, f"it has {len(self.outputs)} outputs, not 1")
        return self.outputs[0]

    def option(self, field: str) -> Any:
        """To ask for a field that the operator's table lacks is a fault of ours, and raises KeyError."""
        return self.options[field]

    def listed(self, field: str) -> list[int]:
        values = self.option(field)
        return values.tolist() if isinstance(values, np.ndarray) else []

    @property
    def runtime(self) -> str:
        return "TFLite Micro" if self.micro else "LiteRT"

    def quantisation(self, x: Operand) -> tuple[np.float32, int]:
        """The scale and zero point that a kernel compares. Of several, TFLite Micro sees the first and LiteRT none."""
        seen = len(x.scales) and len(x.zero_points) and (self.micro or len(x.scales) == 1)
        return (x.scales[0], int(x.zero_points[0])) if seen else (np.float32(0), 0)

    @property
    def trusts_shapes(self) -> bool:
        """TFLite Micro takes the outputs' shapes from the file. LiteRT works them out, as it must where
        the file has only placeholders."""
        return self.micro and not self.resized and not any(y.free for y in self.outputs)

    def typed(self, *operands: Operand, among: Sequence[str] = QUANTISED) -> str:
        """The one type of some operands and the outputs."""
        types = sorted({operand.dtype for operand in (*operands, *self.outputs)})
        listed = " and ".join(types)
        may_mix = not self.micro and self.name in _LITERT_MIXES
        insist("type", len(types) == 1 or may_mix, f"its tensors must have one type, not {listed}", MISCOMPUTES)
        need(len(types) == 1 and types[0] in among, f"it works on {listed}")
        return types[0]


Translator = Callable[[Call], Translation | list[Translation]]
"""A list has one translation for each output."""

TRANSLATORS: dict[str, tuple[Translator, str]] = {}
"""For each builtin operator: its translator, and the schema's table for its options."""


_T = TypeVar("_T", bound=Translator)


def translates(*names: str, **tables: str) -> Callable[[_T], _T]:
    """Operators without options are named; those with options are keywords."""

    def register(translator: _T) -> _T:
        TRANSLATORS.update({name: (translator, table) for name, table in (dict.fromkeys(names, "") | tables).items()})
        return translator

    return register
