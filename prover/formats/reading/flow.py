"""Branches and loops, for every format. A reader gives each body as a function on the draft's tensor numbers.

A body may be translated several times, and its nodes are then taken back or put into a loop. So it must keep
nothing of a translation, but for constants.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, product

import numpy as np

from prover.formats.reading.call import NotModelled, unknown_unless
from prover.formats.reading.enclosing import Carried, Origin, enclose
from prover.formats.reading.tracing import Below, Tracer
from prover.graph.draft import Draft, Output
from prover.graph.model import Node, Tensor
from prover_encodings.operators.base import Operator
from prover_encodings.operators.logic import Not
from prover_encodings.operators.movement import Reshape
from prover_encodings.shapes import describe, fixed, is_fixed

Body = Callable[[list[int]], list[int]]

MOST_UNROLLED = 1 << 10
"""Given up past it: turns and nodes, together, of a loop that is unrolled."""

_DEEPEST = 8
"""Not modelled past it: branches and loops inside one another."""

_MOST_WORK = 1 << 17
"""Not modelled past it: nodes and bodies translated for a file's branches and loops, even if taken back."""


class Flow:
    """`variables` has the tensor that each of the file's variables now holds. A body may read and change it."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.tracer = draft, Tracer(draft)
        self.variables: dict[Hashable, int] = {}
        self._origins: list[Origin] = []
        self._work = 0

    @property
    def is_nested(self) -> bool:
        return bool(self._origins)

    @contextmanager
    def operator(self, name: str, source_op: str) -> Iterator[None]:
        """Around all else. If the operator is not modelled, it leaves no node; but it may assign any variable."""
        unknown_unless(len(self._origins) < _DEEPEST, f"branches and loops lie more than {_DEEPEST} deep")
        undo = self.mark()
        self._origins.append(Origin(self.draft, name, source_op))
        try:
            yield
        except NotModelled:
            undo()
            raise
        finally:
            self._origins.pop()

    def mark(self) -> Callable[[], None]:
        """A way to take back the nodes and assignments that follow."""
        first, variables = len(self.draft.nodes), dict(self.variables)

        def undo() -> None:
            del self.draft.nodes[first:]
            self.variables.clear()
            self.variables.update(variables)

        return undo

    def emit(self, operator: Operator, *operands: int, dtype: str) -> int:
        """A step of the runtime's own, which leaves no node if it follows from constants."""
        self.tracer.catch_up()
        if found := self.tracer.folded(operator, operands, [dtype]):
            return self.draft.constant(found[0], dtype=dtype)
        origin = self._origins[-1]
        return self.draft.node(operator, operands, Output(dtype), name=origin.name, source_op=origin.source_op)[0]

    def branch(self, condition: int, operands: list[int], then: Body, otherwise: Body) -> list[int]:
        """Each side is a loop of at most one turn, so that it can refute nothing unless it is taken."""
        sides = {True: ("then", then), False: ("else", otherwise)}
        if (known := self._truth(condition)) is not None:
            return self._run(*sides[known], operands)
        facts = {holds: list(self.tracer.facts(condition, holds)) for holds in sides}
        nodes, ends = {}, {}
        for holds, side in sides.items():
            nodes[holds], ends[holds] = self.aside(lambda: self._held(self._run(*side, operands)))  # noqa: B023
        self._unknown_unless_alike(ends[True], ends[False], "one branch gives {} where the other gives {}")
        inner = {y for side in nodes.values() for node in side for y in node.outputs}
        subjects = [x for side in facts.values() for fact in side for x in (fact.low, fact.high)]
        values = [self._before_branches(*pair, inner, subjects) for pair in zip(ends[True], ends[False], strict=True)]
        before = list(values)
        for holds in sides:
            places = [i for i, end in enumerate(ends[holds]) if not self.tracer.same(end, before[i])]
            if places or nodes[holds]:
                taken = condition if holds else self.emit(Not(), condition, dtype="bool")
                carried = [Carried(taken, self._filled(taken)), *(Carried(values[i], ends[holds][i]) for i in places)]
                finals = enclose(self._origins[-1], self.tracer, nodes[holds], carried, facts[holds])
                for place, final in zip(places, finals[1:], strict=True):
                    values[place] = final
        return self._restore(values)

    def _before_branches(self, then: int, otherwise: int, inner: set[int], subjects: list[int]) -> int:
        """What a result is until its side has run. It joins the result's range, so one of the two does best."""
        for end in otherwise, then:
            if end not in inner:
                is_guarded = self.tracer.value(end) is None and any(self.tracer.same(end, x) for x in subjects)
                if then == otherwise or not is_guarded:
                    return end
        return self._filled(then)

    def loop(self, initial: list[int], test: Body, body: Body) -> list[int]:
        """Turns for as long as the one result of `test` is true."""
        if turns := self.unrolled(initial, test, body):
            return turns[-1]
        (proceed,) = self._run("first test", test, initial)
        start = self._held(initial)
        now = list(start)

        def turn() -> list[int]:
            after = self._next(initial, self._run("body", body, self._restore(now)))
            # The test ends a turn, so that even the last one, which fails, lies in a turn that runs.
            return self._run("test", test, after) + self._held(after)

        while True:  # a value gets a placeholder only once it is seen to change, so that a constant stays one
            nodes, (again, *nexts) = self.aside(turn)
            self._unknown_unless_alike(start, nexts, "a turn makes {1} of {0}")
            moved = [i for i, x in enumerate(start) if now[i] == x and not self.tracer.same(x, nexts[i])]
            if not moved:
                break
            for place in moved:
                now[place] = self.draft.placeholder(start[place])
        carried = {i: Carried(start[i], nexts[i], x) for i, x in enumerate(now) if x != start[i]}
        own = {*now, *(y for node in nodes for y in node.outputs)} - set(start)
        facts = list(self._kept_facts(proceed, again, list(carried.values()), own))
        finals = enclose(self._origins[-1], self.tracer, nodes, [Carried(proceed, again), *carried.values()], facts)
        changed = dict(zip(carried, finals[1:], strict=True))
        return self._restore([changed.get(place, x) for place, x in enumerate(start)])

    def _kept_facts(self, first: int, again: int, carried: list[Carried], own: set[int]) -> Iterator[Below]:
        """What the test after a turn says of the values for the next, where the first test says it too."""

        def readings(x: int) -> list[tuple[int, int]]:
            """Each is a tensor at the start of any turn, and at the start of the first."""
            found = [(c.placeholder or 0, c.initial) for c in carried if self.tracer.same(c.next, x)]
            if (data := self.tracer.value(x)) is not None:
                return [*found, (self.draft.constant(data, dtype=self.draft.tensors[x].dtype),) * 2]
            return found if self.tracer.root(x) in own else [*found, (self.tracer.root(x),) * 2]

        for fact in self.tracer.facts(again):
            for (low, first_low), (high, first_high) in product(readings(fact.low), readings(fact.high)):
                if self.tracer.implies(first, Below(first_low, first_high, fact.strictly)):
                    yield Below(low, high, fact.strictly)

    def unrolled(self, initial: list[int], test: Body, body: Body, most: int = MOST_UNROLLED) -> list[list[int]]:
        """The values before the first turn and after each, with any more that the body gives.

        There are none, and no nodes, unless the turns are few and their number follows from constants.
        """
        undo, first, turns = self.mark(), len(self.draft.nodes), [initial]
        for number in count():
            values = turns[-1][: len(initial)]
            (proceed,) = self._run(f"test {number}", test, values)
            if self._truth(proceed) is False:
                return turns
            if self._truth(proceed) is None or number + len(self.draft.nodes) - first > most:
                break
            results = self._run(f"turn {number}", body, values)
            turns.append([self._settled(x) for x in self._next(initial, results)])
        undo()
        return []

    def _next(self, initial: list[int], results: list[int]) -> list[int]:
        """A single value may come back with another rank."""
        results = list(results)
        for place, (x, y) in enumerate(zip(initial, results, strict=False)):
            shape = self.draft.tensors[x].shape
            if self.tracer.is_single(x) and self.tracer.is_single(y) and self.draft.tensors[y].shape != shape:
                (results[place],) = self._origins[-1].add(Reshape(fixed(shape)), [y], [y])
        self._unknown_unless_alike(initial, results[: len(initial)], "a turn makes {1} of {0}")
        return results

    def _run(self, role: str, body: Body, operands: list[int]) -> list[int]:
        """What a body adds is named after its place, since the file's names are only its own."""
        unknown_unless(self._work < _MOST_WORK, "the file's branches and loops are too large to follow")
        draft, prefix, variables = self.draft, f"{self._origins[-1].name}/{role}/", list(self.variables)
        nodes, tensors = len(draft.nodes), len(draft.tensors)
        results = body(list(operands))
        self._work += 1 + len(draft.nodes) - nodes
        unknown_unless(variables == list(self.variables), "it gives a variable its first value")
        draft.nodes[nodes:] = [replace(n, name=n.name and prefix + n.name) for n in draft.nodes[nodes:]]
        for index in (y for node in draft.nodes[nodes:] for y in node.outputs if y >= tensors):
            if name := draft.tensors[index].name:
                draft.tensors[index] = replace(draft.tensors[index], name=prefix + name)
        return results

    def aside(self, translate: Callable[[], list[int]]) -> tuple[list[Node], list[int]]:
        """The nodes of a translation, which leave the draft, and its results."""
        undo, first = self.mark(), len(self.draft.nodes)
        results = translate()
        self.tracer.catch_up()
        nodes = self.draft.nodes[first:]
        undo()
        return nodes, results

    def _held(self, values: list[int]) -> list[int]:
        """The values and then the variables."""
        return [*values, *self.variables.values()]

    def _restore(self, held: list[int]) -> list[int]:
        count = len(held) - len(self.variables)
        self.variables.update(zip(list(self.variables), held[count:], strict=True))
        return held[:count]

    def _truth(self, condition: int) -> bool | None:
        is_bool = self.draft.tensors[condition].dtype == "bool"
        unknown_unless(is_bool and self.tracer.is_single(condition), "its condition is not known to be a single bool")
        data = self.tracer.value(condition)
        return None if data is None else bool(data.item())

    def _settled(self, index: int) -> int:
        tensor, data = self.draft.tensors[index], self.tracer.value(index)
        return index if data is None or tensor.data is not None else self.draft.constant(data, dtype=tensor.dtype)

    def _filled(self, index: int) -> int:
        """A constant of the same kind, which stands for nothing."""
        like = self.draft.tensors[index]
        unknown_unless(
            is_fixed(like.shape), f"it would have to carry a tensor of the free shape {describe(like.shape)}"
        )
        return self.draft.constant(np.full(fixed(like.shape), like.zero_point, like.numpy_type), dtype=like.dtype)

    def _unknown_unless_alike(self, these: Sequence[int], those: Sequence[int], otherwise: str) -> None:
        for pair in zip(these, those, strict=True):
            kinds = [_kind(self.draft.tensors[index]) for index in pair]
            unknown_unless(kinds[0] == kinds[1], otherwise.format(*kinds))


def _kind(tensor: Tensor) -> str:
    return f"{tensor.dtype} {describe(tensor.shape)}"
