"""What a draft's nodes show of a tensor: its value, what it is a copy of, and what follows if it is true."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.formats.reading.call import NotModelled
from prover.formats.reading.folding import fold
from prover.graph.draft import Draft
from prover.graph.model import Node
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators.base import Operator
from prover_encodings.operators.logic import Compare, Not
from prover_encodings.operators.movement import Reshape
from prover_encodings.operators.rescaled import Extreme
from prover_encodings.shapes import is_fixed

_MOST_ELEMENTS = 1 << 8
"""Of a tensor that is worked out, to see whether a condition follows from constants."""


@dataclass(frozen=True)
class Below:
    """Of two tensors with one integer each, `low` is below `high` or, unless `strictly`, equal to it."""

    low: int
    high: int
    strictly: bool


class Tracer:
    """It may be asked while the draft grows. A tensor's number is never used again, so no answer goes stale."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._producers: dict[int, Node] = {}
        self._values: dict[int, NDArray[Any]] = {}

    def catch_up(self) -> None:
        fresh = []
        for node in reversed(self._draft.nodes):
            if not self._producers.keys().isdisjoint(node.outputs):
                break
            fresh.append(node)
        for node in reversed(fresh):
            self._producers.update(dict.fromkeys(node.outputs, node))
            results = [self._draft.tensors[index] for index in node.outputs]
            if all(y.is_integer for y in results):
                found = self.folded(node.operator, node.inputs, [y.dtype for y in results])
                if [data.shape for data in found] == [y.shape for y in results]:
                    self._values.update(zip(node.outputs, found, strict=True))

    def folded(self, operator: Operator, operands: Sequence[int], dtypes: Sequence[str]) -> list[NDArray[Any]]:
        """No results, unless they follow from a few constant integers."""
        constants = [replace(self._draft.tensors[index], data=self._value(index)) for index in operands]
        if not all(x.is_integer and x.data is not None and 0 < x.data.size <= _MOST_ELEMENTS for x in constants):
            return []
        try:
            return fold(operator, constants, dtypes)
        except (NotModelled, InvalidOperator):
            return []

    def _value(self, tensor: int) -> NDArray[Any] | None:
        return self._values.get(tensor, self._draft.tensors[tensor].data)

    def value(self, tensor: int) -> NDArray[Any] | None:
        self.catch_up()
        return self._value(tensor)

    def is_single(self, tensor: int) -> bool:
        shape = self._draft.tensors[tensor].shape
        return is_fixed(shape) and math.prod(n or 0 for n in shape) == 1

    def root(self, tensor: int) -> int:
        """The first tensor of which this is a copy. A single value may have had another rank."""
        self.catch_up()
        while (node := self._producers.get(tensor)) and isinstance(node.operator, Reshape):
            x, y = self._draft.tensors[node.inputs[0]], self._draft.tensors[tensor]
            if x.dtype != y.dtype or not (x.shape == y.shape or self.is_single(tensor)):
                break
            tensor = node.inputs[0]
        return tensor

    def same(self, a: int, b: int) -> bool:
        """Whether two tensors are sure to hold the same elements."""
        first, second = self.value(a), self.value(b)
        if self.root(a) == self.root(b):
            return True
        return first is not None and second is not None and first.dtype.kind != "f" and np.array_equal(first, second)

    def facts(self, condition: int, holds: bool = True) -> Iterator[Below]:
        """Some of what follows from a single bool."""
        node = self._producers.get(self.root(condition))
        if node is None or not all(self._draft.tensors[x].is_integer and self.is_single(x) for x in node.inputs):
            return
        on_bools = all(self._draft.tensors[x].dtype == "bool" for x in node.inputs)
        match node.operator:
            case Not() if on_bools:
                yield from self.facts(node.inputs[0], not holds)
            case Extreme(least=both) if on_bools and both == holds:
                for part in dict.fromkeys(node.inputs):
                    yield from self.facts(part, holds)
            case Compare(relation="==") if holds:
                yield Below(node.inputs[0], node.inputs[1], strictly=False)
                yield Below(node.inputs[1], node.inputs[0], strictly=False)
            case Compare(relation=relation) if relation != "==":
                high, low = node.inputs if holds else node.inputs[::-1]
                yield Below(low, high, strictly=(relation == ">") == holds)

    def implies(self, condition: int, fact: Below) -> bool:
        low, high = self.value(fact.low), self.value(fact.high)
        if low is not None and high is not None:
            return bool(low.item() + fact.strictly <= high.item())
        return any(
            known.strictly >= fact.strictly and self.same(known.low, fact.low) and self.same(known.high, fact.high)
            for known in self.facts(condition)
        )
