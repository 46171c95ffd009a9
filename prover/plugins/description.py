"""A function that describes an operator, and what it makes of one node."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prover.errors import InputError
from prover.plugins.op import Op, Traced
from prover.plugins.value import Declared
from prover.words import counted
from prover_encodings.errors import InvalidOperator, expect
from prover_encodings.shapes import describe
from prover_encodings.sites import INTEGER_TYPES


@dataclass(frozen=True)
class Description:
    name: str
    function: Callable[..., Any]

    def __call__(self, *args: Any, **options: Any) -> Any:
        """So that one description can build on another."""
        return self.function(*args, **options)

    @property
    def option_names(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]

    def traced(
        self, inputs: Sequence[Declared | None], outputs: Sequence[Declared], options: Mapping[str, Any]
    ) -> Traced:
        """An operand that the file leaves out is None. Options that the function does not name are passed over."""
        op = Op([x for x in inputs if x], outputs)
        given, signature = iter(op.operands), inspect.signature(self.function)
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
        named = {name: value for name, value in options.items() if takes_all or name in self.option_names}
        try:
            bound = signature.bind(op, *(next(given) if x else None for x in inputs), **named)
        except TypeError as error:
            has = f"{counted(len(inputs), 'operand')} and the options {', '.join(options) or '(none)'}"
            raise InvalidOperator(f"the node has {has}: {error}") from None

        returned = self.function(*bound.args, **bound.kwargs)
        expect(returned is not None, "it returns nothing")
        results = [op.value(x) for x in (returned if isinstance(returned, tuple | list) else [returned])]
        expect(
            len(results) == len(outputs),
            f"it returns {counted(len(results), 'result')}, but the node has {len(outputs)}",
        )
        for place, (result, output) in enumerate(zip(results, outputs, strict=True)):
            shapes = f"{describe(result.shape)}, but its tensor has {describe(output.shape or ())}"
            expect(output.shape in (None, result.shape), f"result {place} has shape {shapes}")
        return op.finish(results)


def why_not_described(tensors: Sequence[Declared | None]) -> str:
    """What keeps a node with these operands and results from having a description, if anything does."""
    for x in filter(None, tensors):
        if x.dtype not in INTEGER_TYPES:
            return f"only its arithmetic on integers is described, and it has a tensor of type {x.dtype}"
        if 0 in (x.shape or ()):
            return "it has an empty tensor"
    return ""


def operator(name: str) -> Callable[[Callable[..., Any]], Description]:
    """In a plug-in, marks a function as the arithmetic of the operator that a model's file calls `name`.

    The function takes `op`, then the operands in order, and the file's options by keyword. It returns the results.
    """
    if not isinstance(name, str) or not name:
        raise InputError('give the name of the operator, as in @prover.operator("AcmeFilter")')

    def describing(function: Callable[..., Any]) -> Description:
        description = Description(name, function.function if isinstance(function, Description) else function)
        for found in _COLLECTING:
            found.append(description)
        return description

    return describing


_COLLECTING: list[list[Description]] = []


def described_by(run: Callable[[], object]) -> list[Description]:
    """The descriptions that are made while something runs."""
    _COLLECTING.append([])
    try:
        run()
        return _COLLECTING[-1]
    finally:
        _COLLECTING.pop()
