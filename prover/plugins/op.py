"""`op`, a description's first argument. It records each step, and works out its shape at once."""

import operator
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np

from prover.graph.model import Tensor
from prover.graph.program import source_stage
from prover.plugins.value import Declared, Value
from prover_encodings.algebra import Interval, contains, signed, unsigned
from prover_encodings.errors import InvalidOperator, expect
from prover_encodings.operators.described import Apply, Described, Limit, Step, Table
from prover_encodings.shapes import describe, fixed
from prover_encodings.sites import INTEGER_TYPES, Recorder
from prover_encodings.stage import Stage

_MOST_STEPS = 1 << 16
_MOST_TENSORS = 255


class Fault(Exception):
    """On these constants the kernel refuses the model, crashes or leaves its buffers. The message is the rule."""


class Declined(Exception):
    """The description does not cover this case, for the reason in the message."""


@dataclass(frozen=True)
class Traced:
    """After the node's own operands, the operator takes its `states`; and after its results, gives their next values.

    Each state's data is its initial value.
    """

    operator: Described
    states: tuple[Tensor, ...]


def _limit(dtype: str) -> Interval:
    found = re.fullmatch(r"(u?)int([1-9]\d?)", dtype) if isinstance(dtype, str) else None
    if not found or int(found[2]) > 64:
        raise InvalidOperator(f'{dtype!r} is no type; give one such as "int16" or "uint32", of 1 to 64 bits')
    return (unsigned if found[1] else signed)(int(found[2]))


class Op:
    """`outputs` are what the file says of the results. Wherever a value is taken, an integer or an array will do."""

    def __init__(self, inputs: Sequence[Declared], outputs: Sequence[Declared]) -> None:
        self.outputs = outputs
        self._at, self._sites = Recorder(), Counter[str]()
        self._stages: list[Stage] = []
        self._steps: dict[int, Step] = {}
        """By the number of its value. The other values are operands and states."""

        self._states: dict[int, Tensor] = {}
        self._nexts: dict[int, Value] = {}
        self.operands = [self._source(Tensor("", x.dtype, x.shape or (), x.data), x) for x in inputs]

    # Claims

    def register(self, name: str, x: Any, dtype: str, rule: str = "") -> Value:
        """Claims that a value fits a type, and gives what is stored: if it does not fit, anything to a proof."""
        return self._limited("register", name, x, _limit(dtype), rule or f"{name} must fit {dtype}")

    def claim(self, name: str, x: Any, lo: int, hi: int, rule: str = "") -> Value:
        """Claims a range, and gives the value unchanged."""
        return self._limited("claim", name, x, (lo, hi), rule or f"{name} must lie in {lo}..{hi}")

    def require(self, name: str, x: Any, lo: int, hi: int, rule: str = "") -> Value:
        """The same, for a range outside which nothing is known of the rest of the run."""
        return self._limited("requirement", name, x, (lo, hi), rule or f"{name} must lie in {lo}..{hi}")

    def insist(self, condition: object, rule: str) -> None:
        """A limit on constants. If it is broken, every input refutes the model."""
        if not condition:
            raise Fault(rule)

    def need(self, condition: object, reason: str) -> None:
        """Otherwise the node is not modelled."""
        if not condition:
            raise Declined(reason)

    # State

    def state(self, name: str, shape: int | Sequence[int], dtype: str) -> Value:
        """What was assigned to it in the call before, and at first 0."""
        expect(dtype in INTEGER_TYPES, f"a state cannot have the type {dtype!r}")
        tensor = Tensor(name, dtype, np.broadcast_to(0, shape).shape)
        expect(0 not in tensor.shape, f"the state {name!r} is empty")
        value = self._source(tensor, Declared(dtype, fixed(tensor.shape)))
        self._states[value.number] = Tensor(name, dtype, value.shape, np.zeros(value.shape, tensor.numpy_type))
        return value

    def assign(self, state: Value, x: Any) -> Value:
        """Claims that a value fits the state, and gives what the state holds from now on."""
        expect(isinstance(state, Value) and state.number in self._states, "only what op.state gives can be assigned")
        tensor, value = self._states[state.number], self.value(x)
        expect(state.number not in self._nexts, f"the state {tensor.name!r} is assigned twice; use op.select")
        shapes = f"{describe(state.shape)}, not {describe(value.shape)}"
        expect(value.shape == state.shape, f"the state {tensor.name!r} has shape {shapes}")
        rule = f"the state {tensor.name} must fit {tensor.dtype}"
        self._nexts[state.number] = self._limited("register", tensor.name, value, INTEGER_TYPES[tensor.dtype], rule)
        return self._nexts[state.number]

    # Arithmetic

    def wrap(self, x: Any, dtype: str) -> Value:
        """The low bits, as that type reads them. It claims nothing."""
        return self.apply("wrap", x, numbers=_limit(dtype))

    def saturate(self, x: Any, dtype: str) -> Value:
        lo, hi = _limit(dtype)
        return self.minimum(self.maximum(x, lo), hi)

    def minimum(self, a: Any, b: Any) -> Value:
        return self.apply("minimum", a, b)

    def maximum(self, a: Any, b: Any) -> Value:
        return self.apply("maximum", a, b)

    def select(self, condition: Any, a: Any, b: Any) -> Value:
        """`a` where the condition is not 0, and otherwise `b`."""
        return self.apply("select", abs(self.value(condition)), a, b)

    def bit_length(self, x: Any) -> Value:
        """0 for values below 1, and at most 64."""
        return self.apply("bit_length", x)

    def sqrt(self, x: Any) -> Value:
        """Rounded down, and 0 for negative values."""
        return self.apply("square_root", x)

    def dot(self, x: Any, weights: Any) -> Value:
        """Weights (m, n) take x (..., n) to (..., m). Weights (g, m, n) take x (..., g, n) to (..., g, m)."""
        return self.apply("dot", x, weights)

    def sum(self, x: Value) -> Value:
        """Along the last axis."""
        return self.dot(x, np.ones((1, *x.shape[-1:]), np.int8)).reshape(x.shape[:-1])

    def max(self, x: Value) -> Value:
        """Along the last axis."""
        return self.apply("largest", x)

    def concatenate(self, parts: Sequence[Any], axis: int = -1) -> Value:
        values = [self.value(part) for part in parts]
        return self.apply("concatenate", *values, numbers=[range(len(values[0].shape))[axis]])

    def unwritten(self, shape: int | Sequence[int], dtype: str) -> Value:
        """Memory that the kernel leaves as it was: anything to a proof, and 0 in a run."""
        return self.apply("unwritten", np.zeros(shape, np.int8), numbers=_limit(dtype))

    def value(self, x: Any) -> Value:
        """An integer, or a list or an array of them, as a value."""
        if isinstance(x, Value):
            expect(x.op is self, "a value is left over from another node")
            return x
        array = np.asarray(x) if isinstance(x, np.ndarray | np.generic) else np.array(x, object)
        if array.dtype.kind not in "iub" and not all(isinstance(n, int | np.integer) for n in array.flat):
            raise InvalidOperator(f"expected a value or integers, not {x!r:.40}")
        return self._take(Table.of(array))

    # Recording

    def apply(self, function: str, *args: Any, numbers: Sequence[int] = ()) -> Value:
        return self._take(Apply(function, tuple(self.value(arg).number for arg in args), tuple(map(int, numbers))))

    def _limited(
        self, strength: Literal["claim", "register", "requirement"], name: str, x: Any, ends: Interval, rule: str
    ) -> Value:
        expect(isinstance(name, str) and isinstance(rule, str), "a claim's name and its rule must be text")
        ends = operator.index(ends[0]), operator.index(ends[1])
        expect(contains((signed(64)[0], unsigned(64)[1]), ends), "a range does not fit 64 bits")
        site = f"{name}.{self._sites[name]}" if self._sites[name] else name
        self._sites[name] += 1
        return self._take(Limit(strength, site, self.value(x).number, ends, rule))

    def _source(self, tensor: Tensor, declared: Declared) -> Value:
        self._stages.append(source_stage(tensor, tensor.shape))
        return Value(self, len(self._stages) - 1, self._stages[-1], declared)

    def _take(self, step: Step) -> Value:
        expect(len(self._steps) < _MOST_STEPS, f"an operator may have {_MOST_STEPS} steps; work on whole tensors")
        self._stages.append(step.lower(self._at, self._stages))
        self._steps[len(self._stages) - 1] = step
        return Value(self, len(self._stages) - 1, self._stages[-1])

    def finish(self, results: Sequence[Value]) -> Traced:
        """Numbers the states before the steps, as the node has them among its operands."""
        for number in self._states.keys() - self._nexts.keys():
            raise InvalidOperator(f"the state {self._states[number].name!r} is never assigned")
        most = max(len(self.operands), len(results)) + len(self._states)
        expect(most <= _MOST_TENSORS, f"with its states, it has more than {_MOST_TENSORS} operands or results")
        order = [*range(len(self.operands)), *self._states, *self._steps]
        numbers = {old: new for new, old in enumerate(order)}

        def renumbered(step: Step) -> Step:
            if isinstance(step, Apply):
                return msgspec.structs.replace(step, args=tuple(numbers[arg] for arg in step.args))
            return msgspec.structs.replace(step, arg=numbers[step.arg]) if isinstance(step, Limit) else step

        given = [*results, *(self._nexts[number] for number in self._states)]
        described = Described(tuple(map(renumbered, self._steps.values())), tuple(numbers[x.number] for x in given))
        return Traced(described, tuple(self._states.values()))
