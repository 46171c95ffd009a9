"""The operators. A new one is a subclass of `Operator` in any module of this package."""

import pkgutil
from functools import cache
from importlib import import_module

from .base import Operator


@cache
def by_opcode() -> dict[int, type[Operator]]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    operators: dict[int, type[Operator]] = {}
    pending = [Operator]
    while pending:
        operator = pending.pop()
        pending += operator.__subclasses__()
        if "opcode" in vars(operator) and operator.__module__.startswith(__name__):
            taken = operators.setdefault(operator.opcode, operator)
            assert taken is operator, f"{taken.name} and {operator.name} share an opcode"
    return operators
