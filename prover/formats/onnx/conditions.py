"""Comparisons, logic and choices on integers, in a model whose branches or loops may depend on them.

In any other they make masks or indices, which may be any value.
"""

from functools import partial, reduce

from prover.formats.reading.call import need
from prover_encodings.operators.base import Operator
from prover_encodings.operators.logic import Bitwise, Compare, Not, Select
from prover_encodings.operators.rescaled import Extreme

from .scope import Call, Handler
from .values import Value

_PREDICATES: dict[str, Operator] = {
    **dict.fromkeys(("Greater", "Less"), Compare(">")),
    **dict.fromkeys(("GreaterOrEqual", "LessOrEqual"), Compare(">=")),
    "And": Extreme(least=True),
    "Equal": Compare("=="),
    "Not": Not(),
    "Or": Extreme(),
    "Xor": Bitwise("xor"),
}


def _need_integers(call: Call, alike: list[Value]) -> None:
    plain = all(value.is_integer and value.shape is not None for value in call.given)
    need(plain and len({value.dtype for value in alike}) == 1 and call.opset >= 7, "of its operands")


def _predicate(call: Call) -> Value:
    _need_integers(call, call.given)
    operands = call.given[::-1] if call.node.op.startswith("Less") else call.given
    return call.emit(_PREDICATES[call.node.op], *operands, dtype="bool")


def _where(call: Call) -> Value:
    _need_integers(call, [call[1], call[2]])
    return call.emit(Select(), *call.given, dtype=call[1].dtype)


def _extreme(call: Call) -> Value:
    _need_integers(call, call.given)
    return reduce(partial(call.emit, Extreme(least=call.node.op == "Min")), call.given[1:], call[0])


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_PREDICATES, _predicate),
    **dict.fromkeys(("Max", "Min"), _extreme),
    "Where": _where,
}
