"""One operator of a file, with its parameters found wherever its version keeps them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from prover.errors import InputError
from prover.formats.reading.call import BaseCall, NotModelled
from prover.formats.reading.flow import Flow
from prover.formats.reading.inputs import fits
from prover.formats.tosa.document import Attributes, Document, OperatorEntry, converted
from prover.formats.tosa.signatures import SIGNATURES, Signature
from prover.formats.tosa.values import BITS, Value, core_type, is_float, unpack
from prover.graph.draft import Draft, Output
from prover.graph.model import Tensor
from prover_encodings.algebra import contains
from prover_encodings.operators.arithmetic import RequireZero
from prover_encodings.operators.base import Operator
from prover_encodings.operators.conversion import Foreign
from prover_encodings.operators.movement import Reshape
from prover_encodings.shapes import describe, is_fixed
from prover_encodings.sites import type_limit


def error_if(condition: object, rule: str) -> None:
    """What the specification calls an error."""
    if condition:
        raise InputError(f"ERROR_IF: {rule}")


@dataclass
class Translation:
    """What the operators of one file share."""

    document: Document
    draft: Draft = field(default_factory=Draft)
    zero_points: dict[Value, int] = field(default_factory=dict)
    float_inputs: list[Value] = field(default_factory=list)
    _remembered: dict[int, Value] = field(default_factory=dict)

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.draft)

    def remembered(self, value: Value) -> int:
        """The tensor of a value that goes to another block, or into a variable."""
        self._remembered[self.tensor(value)] = value
        return self.tensor(value)

    def value_at(self, index: int, declared: Value) -> Value:
        """A tensor under the name and type that a block gives it. A float that has been carried may be anything."""
        tensor, known = self.draft.tensors[index], self._remembered.get(index, declared)
        return replace(known, name=declared.name, type=declared.type, shape=tensor.shape, data=tensor.data, index=index)

    def tensor(self, value: Value) -> int:
        """A constant joins the draft when it is first read. If its type cannot be, it is any value."""
        if value.index is None and value.data is not None:
            value.index = self.draft.constant(value.data, value.name, value.dtype)
        elif value.index is None:
            output = Output(value.dtype, value.name, value.shape)
            (value.index,) = self.draft.node(Foreign(harmless=True), [], output, source_op="CONST")
        return value.index


@dataclass(frozen=True)
class Operation(BaseCall[Value]):
    """`name` is the operator's, such as CONV2D. TOSA leaves no gap among the inputs."""

    inputs: list[Value]
    translation: Translation
    entry: OperatorEntry
    name: str
    outputs: list[Value]

    @property
    def version(self) -> tuple[int, int]:
        return self.translation.document.version

    @property
    def signature(self) -> Signature:
        return SIGNATURES[self.name]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def has_shapes(self) -> bool:
        """False after an operator that is not modelled, if the file leaves its output's shape open."""
        return all(value.shape is not None and is_fixed(value.shape) for value in self.inputs)

    @cached_property
    def attributes(self) -> Attributes:
        return converted(self.entry.attribute, Attributes)

    def warn(self, warning: str) -> None:
        self.draft.warn(f"{self.place}: {warning}")

    def input_for(self, parameter: str) -> Value | None:
        """The input that holds a parameter, if one does."""
        return self.optional(len(self.signature.inputs) + self.signature.parameters.index(parameter))

    def parameter(self, name: str, type: str, length: int) -> Value:
        """A vector. An attribute becomes a constant without a name."""
        value = self.input_for(name) or constant_of(name, self._attribute(name, 0), type)
        error_if(value.type != type, f"{name} must be {type}, not {value.type}")
        error_if(value.dims != (length,), f"{name} must have shape {length}, not {describe(value.dims)}")
        return value

    def numbers(self, name: str, length: int | None = None) -> tuple[int, ...]:
        """A parameter that shapes the result, and so has to be constant."""
        if value := self.input_for(name):
            error_if(value.type != "SHAPE", f"{name} must be a shape, not {value.type}")
            if value.data is None:
                raise NotModelled
            numbers = tuple(value.data.ravel().tolist())
        else:
            numbers = self._attribute(name, ())
        error_if(length not in (None, len(numbers)), f"{name} must have {length} values, not {len(numbers)}")
        return numbers

    def scalar(self, name: str, raw: bytes | list[int] | None, number: int) -> int:
        """An attribute of the input's type: bytes in later versions, and a number in earlier ones."""
        type = self.inputs[0].type
        if raw is None and self.version < (1, 0):
            constant_of(name, number, type)
            return number
        error_if(len(raw or b"") * 8 < BITS[type], f"{name} must hold an {type}")
        return int(unpack(bytes(raw or b""), type, ()))

    def zero_point(self, name: str, of: Value, unsigned: bool = False) -> Value:
        """Only 8-bit tensors may have any; an unsigned 16-bit one may have 32768."""
        type, bits = of.type, BITS[of.type]
        if unsigned and not self.input_for(name):  # an attribute holds the number, and an input its bits
            type = type if self._attribute(name, 0) < 0 else f"UINT{bits}"
        value = self.parameter(name, type, 1)
        mask = 0 if bits == 8 else 32767 if unsigned else -1
        rule = f"{name} must be {'0 or 32768 for unsigned' if unsigned else '0 for'} {of.type}"
        if value.data is None:
            return self.add(RequireZero(rule, mask), [value], type) if mask else value
        zero = self.translation.zero_points[of] = int(value.data[0])
        error_if(zero & mask, f"{rule}, not {zero}")
        return value

    def reshaped(self, value: Value, shape: tuple[int, ...]) -> Value:
        if value.data is not None:
            return Value(value.name, value.type, shape, value.data.reshape(shape))
        return self.add(Reshape(shape), [value], value.type)

    def add(self, operator: Operator, operands: Sequence[Value], type: str) -> Value:
        """A node on the way to the output."""
        value = Value("", type, None)
        self._node(operator, operands, value)
        return value

    def emit(self, operator: Operator, operands: Sequence[Value], shape: Sequence[int]) -> None:
        """The node that gives the output, whose shape the specification says is `shape`."""
        self.check_output(shape)
        self.output.shape = tuple(shape)
        self._node(operator, operands, self.output)

    def foreign(self, operator: Foreign) -> None:
        """A bound on its growth needs the constants too."""
        known = [
            value for value in self.inputs if value.index is not None or (operator.growth and is_float(value.type))
        ]
        read = [self.translation.tensor(value) for value in known]
        if len(read) > Foreign.arity[1]:
            operator, read = Foreign(operator.harmless), read[: Foreign.arity[1]]
        outputs = [Output(value.dtype, value.name, value.shape or ()) for value in self.outputs]
        indices = self.draft.node(operator, read, *outputs, source_op=self.name)
        for value, index in zip(self.outputs, indices, strict=True):
            value.index = index

    def broadcast(self, operands: Sequence[Value]) -> tuple[int, ...]:
        shapes = [value.dims for value in operands]
        listed = " and ".join(map(describe, shapes))
        error_if(len(set(map(len, shapes))) > 1, f"the inputs must have one rank, but have shapes {listed}")
        axes = list(zip(*shapes, strict=True))
        error_if(any(len(set(lengths) - {1}) > 1 for lengths in axes), f"shapes {listed} do not broadcast")
        return tuple(map(max, axes))

    def check_output(self, shape: Sequence[int]) -> None:
        declared = self.output.shape
        rule = f"the output must have shape {describe(tuple(shape))}, not {describe(declared or ())}"
        error_if(not fits(declared, shape), rule)

    def _node(self, operator: Operator, operands: Sequence[Value], result: Value) -> None:
        tensors = [self.translation.tensor(operand) for operand in operands]
        output = Output(result.dtype, result.name, result.shape)
        name = "" if result.name else self.output.name
        (result.index,) = self.draft.node(operator, tensors, output, name=name, source_op=self.name)
        result.shape = self.draft.tensors[result.index].shape

    def _attribute(self, name: str, default: Any) -> Any:
        """A release candidate of 1.0 may still have it; the release needs an input."""
        found = getattr(self.attributes, name)
        error_if(found is None and self.translation.document.is_stable, f"input {name} is missing")
        return default if found is None else found


def constant_of(name: str, numbers: int | Sequence[int], type: str) -> Value:
    """A vector for an attribute."""
    data, dtype = np.array(numbers, np.int64).reshape(-1), core_type(type)
    for end in (int(data.min(initial=0)), int(data.max(initial=0))):
        error_if(not contains(type_limit(dtype), (end, end)), f"{name} holds {end}, which does not fit {type}")
    return Value("", type, data.shape, data.astype(Tensor("", dtype, ()).numpy_type))
