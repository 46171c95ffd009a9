"""Poses a node's stages to Z3, as bit-vectors wide enough to be exact.

Each stage is posed on operands that are free within their own proved ranges, so the node follows
by induction. A long sum or a rearrangement is a variable that its lemma bounds. The channels posed
are those that attain the extremes; `exhaustive`, or operands wider than the lemma's, pose all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import mod
from typing import Any

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.graph.program import Lowered
from prover_encodings.algebra import Bounds, Interval, Ints, contains, signed_bits
from prover_encodings.bitvectors import Query, Script, Term
from prover_encodings.exact import EXACT, ends
from prover_encodings.primitives.elementwise import Elementwise, Lookup, Multiply
from prover_encodings.primitives.subsums import Terms
from prover_encodings.primitives.sums import per_channel
from prover_encodings.stage import Stage

_WIDEST_BLASTED_PRODUCT = 20
# Z3 is slow on long disjunctions of hard cases. And a query of one kind often recurs in other nodes.
_INSTANCES_IN_A_QUERY = {"plain": 32, "narrow product": 1, "product": 4, "table": 1}
_STEPS_POSED = 1


@dataclass(frozen=True)
class _Instance:
    """A primitive on operands in these ranges stays in `result`. With none, it is the one operand."""

    primitive: Elementwise | None
    operands: tuple[Interval, ...]
    result: Interval

    @property
    def bits(self) -> int:
        return sum(signed_bits(*operand) for operand in self.operands)

    @property
    def kind(self) -> str:
        by_shift = any(lo == hi and abs(lo).bit_count() <= 1 for lo, hi in self.operands)
        if self.primitive and self.primitive.nonlinear and not by_shift:
            return "product" if self.bits > _WIDEST_BLASTED_PRODUCT else "narrow product"
        return "table" if isinstance(self.primitive, Lookup) else "plain"


def node_queries(
    ranges: RangeAnalysis, node: Lowered, claims: Iterable[tuple[Stage, Interval]], exhaustive: bool = False
) -> list[Query]:
    """Queries that all hold if the node keeps to its ranges, and those to the claims that they meet."""
    instances = dict.fromkeys(i for stage in node.stages for i in _instances(ranges, stage, exhaustive))
    met: dict[Interval, Interval] = {}
    for stage, limit in claims:
        if contains(limit, found := ranges.ends(stage)):
            other = met.get(limit, found)
            met[limit] = min(found[0], other[0]), max(found[1], other[1])
    instances |= dict.fromkeys(_Instance(None, (found,), limit) for limit, found in met.items())
    queries, kinds = [], {instance: instance.kind for instance in instances}
    for kind, most in _INSTANCES_IN_A_QUERY.items():
        chosen = tuple(instance for instance, own in kinds.items() if own == kind)
        queries += [_query(chosen[first : first + most], kind == "product") for first in range(0, len(chosen), most)]
    return queries


@lru_cache(maxsize=256)
def _query(instances: tuple[_Instance, ...], as_integers: bool) -> Query:
    by_constants = as_integers and all(any(lo == hi for lo, hi in i.operands) for i in instances)
    script = Script(max(i.bits for i in instances) if by_constants else 1, _STEPS_POSED)

    def operand(limit: Interval) -> Term:
        return script.constant(limit[0]) if limit[0] == limit[1] else script.variable(limit)

    violations = []
    for instance in instances:
        operands = list(map(operand, instance.operands))
        value = instance.primitive.apply(script, *operands) if instance.primitive else operands[0]
        violations.append(script.outside(value, *map(script.constant, instance.result)))
    return script.query(violations, as_integers)


def _instances(ranges: RangeAnalysis, stage: Stage, exhaustive: bool) -> Iterator[_Instance]:
    primitive, operands, result = stage.primitive, [ranges[arg] for arg in stage.args], ranges.ruled(stage)
    if isinstance(primitive, Terms):
        x, factors = (
            per_channel(primitive.taps, stage.args[0].shape, operands[0]),
            primitive.factors(stage.shapes, operands[1]),
        )
        # Constant weights are posed by the least and the greatest, between which a product is monotone.
        sides = [Bounds(end, end) for end in (factors.lo, factors.hi)] if stage.args[1].data is not None else [factors]
        found = [i for side in sides for i in _posed(_PRODUCT, [x, side], _PRODUCT.rule(EXACT, x, side), exhaustive)]
        extreme = min(found, key=lambda i: i.result[0]), max(found, key=lambda i: i.result[1])
        yield from (replace(instance, result=ends(result)) for instance in (found if exhaustive else extreme))
    elif isinstance(primitive, Elementwise) and result is not operands[0]:
        unbounded = [o for o in operands if object in (o.lo.dtype, o.hi.dtype)]  # every lemma has at least 64 bits
        too_wide = any(signed_bits(*ends(operand)) > primitive.lemma_bits for operand in unbounded)
        yield from _posed(primitive, operands, result, exhaustive or too_wide)


_PRODUCT = Multiply()


def _posed(
    primitive: Elementwise, operands: list[Bounds[Ints]], result: Bounds[Ints], every: bool
) -> Iterator[_Instance]:
    arrays = [end for bounds in (*operands, result) for end in (bounds.lo, bounds.hi)]
    if every:
        places: list[tuple[Any, ...]] = list(np.ndindex(np.broadcast_shapes(*(array.shape for array in arrays))))
    else:
        places = [
            np.unravel_index(result.lo.argmin(), result.lo.shape),
            np.unravel_index(result.hi.argmax(), result.hi.shape),
        ]
    for place in dict.fromkeys(places):
        values = [
            int(a.item()) if a.size == 1 else int(a[tuple(map(mod, place[len(place) - a.ndim :], a.shape))])
            for a in arrays
        ]
        *limits, limit = zip(values[::2], values[1::2], strict=True)
        yield _Instance(primitive, tuple(limits), limit)
