"""One step as a kernel sees it, and what a kernel gives back."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from prover.errors import bad_input_unless
from prover.formats.aten import Step, Value
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.graph.draft import Draft, Output
from prover_encodings.operators.base import Operator
from prover_encodings.operators.faults import Check
from prover_encodings.operators.movement import Reshape, Transpose
from prover_encodings.shapes import fixed

View = tuple[int, ...]
"""A tensor's axes in another order, as for `np.transpose`."""

CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
"""The view that makes an NCHW tensor NHWC, and the other way round."""


@dataclass(frozen=True)
class Held:
    """A tensor of the draft, which is a `view` of the value that it stands for.

    A transposition only changes that. So a network has the same layers, in PyTorch's own layout, on any back end.
    """

    index: int
    view: View | None = None


Result = Held | NDArray[Any]
Kernel = Callable[..., Result | list[Result]]
"""It takes a `Call`, and then the step's arguments."""


def plain(rank: int) -> View:
    return tuple(range(rank))


@dataclass(frozen=True)
class Call:
    draft: Draft
    step: Step
    known: dict[str, Result]

    @property
    def y(self) -> Value:
        unknown_unless(self.step.results, "it gives no tensor")
        return self.step.results[0]

    def made_by(self, kernel: Kernel, args: Sequence[object] | None = None) -> list[Result]:
        """The arguments must suit the kernel's annotations."""
        signature, args = _signature(kernel), self.step.args if args is None else args
        try:
            given = signature.bind(self, *args, **self.step.keywords).arguments
        except TypeError:
            given = {}
        named = (p for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD and p.name in given)
        suits = given and all(_suits(given[each.name], each.annotation) for each in named)
        unknown_unless(suits, "its arguments are not ones that are known for it")
        found = kernel(self, *args, **self.step.keywords)
        return found if isinstance(found, list) else [found]

    def has(self, x: Value) -> bool:
        return x.data is not None or x.name in self.known

    def result(self, x: Value) -> Result:
        unknown_unless(
            self.has(x), "it reads a state, which is not followed from call to call, or a type that is not read"
        )
        unknown_unless(x.size, "it reads an empty tensor")
        return x.data if x.data is not None else self.known[x.name]

    def data(self, x: Value) -> NDArray[Any] | None:
        found = self.result(x)
        return None if isinstance(found, Held) else found

    def constant(self, x: Value, *types: str) -> NDArray[Any]:
        data = self.data(x)
        unknown_unless(not types or x.dtype in types, f"tensor {x.name!r} is {x.dtype}, not {' or '.join(types)}")
        if data is None:
            raise NotModelled(f"tensor {x.name!r} is not a constant")
        return data

    def view(self, x: Value) -> View:
        """The one that costs nothing to read."""
        found = self.result(x)
        return found.view if isinstance(found, Held) and found.view else plain(x.rank)

    def read(self, x: Value, view: View | None = None) -> int:
        """The number of a tensor that is that view of `x`. A longer view first puts axes of length 1 in front."""
        found, view = self.result(x), plain(x.rank) if view is None else view
        bad_input_unless(len(view) >= x.rank, f"tensor {x.name!r} has {x.rank} axes, not {len(view)}")
        extra = len(view) - x.rank
        if not isinstance(found, Held):
            return self.stored(found.reshape((1,) * extra + x.shape).transpose(view), x.name)
        held, index = (*range(extra), *(axis + extra for axis in self.view(x))), found.index
        if extra:
            index = self.moved(Reshape((1,) * extra + self.shape(index)), index)
        return index if held == view else self.moved(Transpose(tuple(map(held.index, view))), index)

    def stored(self, data: NDArray[Any] | int, name: str = "", dtype: str | None = None) -> int:
        array = np.array(data, np.int32) if isinstance(data, int) else np.array(data, order="C", copy=None)
        return self.draft.constant(array, name, dtype)

    def shape(self, index: int) -> tuple[int, ...]:
        return fixed(self.draft.tensors[index].shape)

    def moved(self, operator: Operator, index: int) -> int:
        """On the way to a step's own operator."""
        tensor = self.draft.tensors[index]
        result = Output(tensor.dtype, zero_point=tensor.zero_point)
        return self.draft.node(operator, [index], result, name=self.step.name, source_op=operator.name)[0]

    def emit(
        self,
        operator: Operator,
        *operands: int,
        dtype: str | None = None,
        zero: int | None = None,
        shape: tuple[int, ...] | None = None,
        checks: Sequence[Check] = (),
    ) -> int:
        """By default it has the type of the step's result; and that result's zero point, or else its operand's."""
        dtype, first, scaling = dtype or self.y.dtype, self.draft.tensors[operands[0]], self.y.quantisation
        if zero is None and dtype == self.y.dtype and scaling and scaling.zeros.size == 1:
            zero = int(scaling.zeros[0])
        zero = first.zero_point * (first.dtype == dtype) if zero is None else zero
        output, source_op = Output(dtype, "", shape, zero), self.step.op.rpartition("::")[2]
        (index,) = self.draft.node(operator, operands, output, name=self.step.name, source_op=source_op)
        origin = None if self.step.origin is None else (0, self.step.origin)
        self.draft.nodes[-1] = replace(self.draft.nodes[-1], origin=origin, checks=tuple(checks))
        return index

    def elementwise(
        self, operator: Operator, *operands: Value, zero: int | None = None, checks: Sequence[Check] = ()
    ) -> Held:
        """They broadcast as in numpy."""
        lead = max(operands, key=lambda x: (x.rank, self.data(x) is None, x.size))
        view = self.view(lead)
        return Held(self.emit(operator, *(self.read(x, view) for x in operands), zero=zero, checks=checks), view)


_signature = lru_cache(256)(inspect.signature)


def _suits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, UnionType):
        return any(_suits(value, each) for each in get_args(wanted))
    if wanted is None:
        return value is None
    if get_origin(wanted) is list:
        return isinstance(value, list) and all(_suits(each, *get_args(wanted)) for each in value)
    return isinstance(value, int | float) and value == value if wanted is float else isinstance(value, wanted)
