"""The operators. A new one is a subclass of `Operator` in any module of this package."""

import pkgutil
from functools import cache
from importlib import import_module

from .base import Operator


@cache
def by_name() -> dict[str, type[Operator]]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    operators: dict[str, type[Operator]] = {}
    pending = [Operator]
    while pending:
        operator = pending.pop()
        pending += operator.__subclasses__()
        if "name" in vars(operator) and operator.__module__.startswith(__name__):
            taken = operators.setdefault(operator.name, operator)
            assert taken is operator, f"two operators are called {operator.name}"
    return operators


@cache
def by_opcode() -> dict[int, type[Operator]]:
    """Those that graph files know by a number."""
    numbered = [operator for operator in by_name().values() if "opcode" in vars(operator)]
    operators = {operator.opcode: operator for operator in numbered}
    assert len(operators) == len(numbered), "two operators share an opcode"
    return operators
