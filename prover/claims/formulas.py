"""Whole-number formulas over a layer's sizes, such as `taps > 512 and pixels % 2 == 1`, in Python's notation."""

import ast
import operator
from collections.abc import Callable, Iterator
from functools import cache

_LONGEST = 400
"""Refused past it: characters of a profile's formula."""

_ARITHMETIC: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type[ast.AST], Callable[[int, int], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS = {"min": min, "max": max}


@cache
def _parsed(formula: str) -> ast.expr:
    if len(formula) > _LONGEST:
        raise ValueError(f"a formula may have {_LONGEST} characters")
    try:
        return ast.parse(" ".join(formula.split()), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"{formula!r} is no formula: {error.msg}") from None


def names_in(formula: str) -> list[str]:
    """Raises `ValueError` for anything that `evaluate` has no meaning for."""
    return list(_names(_parsed(formula)))


def _names(part: ast.expr) -> Iterator[str]:
    match part:
        case ast.Name(name):
            yield name
            return
        case ast.Constant(int()):
            return
        case ast.UnaryOp(ast.Not() | ast.USub(), operand):
            operands = [operand]
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            operands = [left, right]
        case ast.Compare(first, ops, others) if all(type(op) in _COMPARISONS for op in ops):
            operands = [first, *others]
        case ast.BoolOp(_, values) | ast.Call(ast.Name("min" | "max"), values, []) if values:
            operands = values
        case _:
            raise ValueError(f"a formula cannot hold `{ast.unparse(part)}`")
    for operand in operands:
        yield from _names(operand)


def evaluate(formula: str, size: Callable[[str], int]) -> int:
    """True is 1 and false is 0. `and` and `or` ask for no more sizes than they need."""

    def value(part: ast.expr) -> int:
        match part:
            case ast.Name(name):
                return size(name)
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(op, operand):
                return not value(operand) if isinstance(op, ast.Not) else -value(operand)
            case ast.BinOp(left, op, right):
                return _ARITHMETIC[type(op)](value(left), value(right))
            case ast.Compare(first, ops, others):
                sides = [value(side) for side in (first, *others)]
                return all(_COMPARISONS[type(op)](a, b) for op, a, b in zip(ops, sides, sides[1:], strict=False))
            case ast.BoolOp(op, values):
                return (all if isinstance(op, ast.And) else any)(map(value, values))
            case ast.Call(ast.Name(name), values):
                return _FUNCTIONS[name](map(value, values))
        raise AssertionError("names_in lets nothing else through")

    return int(value(_parsed(formula)))
