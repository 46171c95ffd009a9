"""Keeps the facts that have been established, and the ranges that Z3 has closed."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from prover.analysis.closing import node_queries
from prover.analysis.facts import Context, Fact
from prover.analysis.ranges import RangeAnalysis
from prover.clock import Deadline, Progress
from prover.graph.program import Program
from prover.graph.sizes import Sizes
from prover.solver import Answer
from prover_encodings.algebra import Interval, contains
from prover_encodings.bitvectors import Query
from prover_encodings.primitives.base import Grain
from prover_encodings.stage import Stage

Solve = Callable[[Iterable[Query]], Iterable[Answer]]
"""Answers queries in order, as each becomes known."""

_UNFINISHED = "the time ran out before Z3 had closed this node"


@dataclass
class Wanted:
    """What is asked of one node: that stages keep to limits, and that further queries hold."""

    limits: list[tuple[Stage, Interval]] = field(default_factory=list)
    theorems: list[Query] = field(default_factory=list)


@dataclass
class Sealed:
    """RangeAnalysis, the facts behind them, and what the solver made of each node's queries."""

    ranges: RangeAnalysis
    facts: tuple[Fact, ...]
    fact_queries: list[Query]
    doubts: dict[int, str] = field(default_factory=dict)
    """For each node that is not closed, or that follows such a node, why."""
    node_queries: dict[int, list[Query]] = field(default_factory=dict)

    @property
    def queries(self) -> list[Query]:
        """Those that hold, and that the verdicts rest on."""
        return self.fact_queries + [
            q for node, some in self.node_queries.items() if node not in self.doubts for q in some
        ]


class Ledger:
    def __init__(
        self,
        program: Program,
        wanted: Mapping[int, Wanted],
        solve: Solve,
        deadline: Deadline,
        exhaustive: bool = False,
        grain: Grain = Grain.CHANNEL,
    ) -> None:
        self.program, self._wanted, self._solve, self._exhaustive = program, wanted, solve, exhaustive
        self.context = Context(RangeAnalysis(program, grain), Sizes(program), deadline, self._holds)
        self.facts: list[Fact] = []
        self._fact_queries: list[Query] = []
        self.methods: dict[tuple[Stage, Interval], str] = {}
        """What first proved each claim that the rules alone did not."""
        self.sealed = Sealed(self.ranges, (), [], dict.fromkeys(program.nodes, _UNFINISHED))

    @property
    def ranges(self) -> RangeAnalysis:
        return self.context.ranges

    def _holds(self, query: Query) -> bool:
        self._fact_queries.append(query)
        return all(answer.status == "holds" for answer in self._solve([query]))

    def admit(self, fact: Fact) -> None:
        """Checks a fact and takes it. If that is cut short, nothing changes."""
        before, asked = self.ranges, len(self._fact_queries)
        self.context.ranges = before.copy()  # sealed ranges never change
        try:
            fact.establish(self.context)
        except BaseException:
            self.context.ranges = before
            del self._fact_queries[asked:]
            raise
        self.facts.append(fact)
        for stage, limit in (pair for wanted in self._wanted.values() for pair in wanted.limits):
            if contains(limit, self.ranges.ends(stage)) and not contains(limit, before.ends(stage)):
                self.methods[stage, limit] = fact.title

    @property
    def meets_every_limit(self) -> bool:
        return all(contains(limit, self.ranges.ends(stage)) for w in self._wanted.values() for stage, limit in w.limits)

    def seal(self, progress: Progress = lambda *_: None) -> None:
        """Has Z3 close every node under the present ranges. Only sealed ranges are ever reported."""
        if len(self.facts) == len(self.sealed.facts) and not self.sealed.doubts:
            return
        nodes, graph = self.program.nodes, self.program.graph
        sealed = Sealed(self.ranges, tuple(self.facts), list(self._fact_queries), dict.fromkeys(nodes, _UNFINISHED))
        if not self.facts:
            self.sealed = sealed  # so that it keeps the nodes that are closed before any interruption
        # The solver works on one node while the next is written.
        ahead, behind = itertools.tee(self._queries(sealed.ranges, index) for index in nodes)
        answers = iter(self._solve(itertools.chain.from_iterable(ahead)))
        for index, queries in zip(nodes, behind, strict=True):
            failures = [answer for answer in [next(answers) for _ in queries] if answer.status != "holds"]
            sources = (graph.producers[t] for t in graph.nodes[index].inputs if t in graph.producers)
            inherited = [sealed.doubts[source] for source in sources if source in sealed.doubts]
            sealed.node_queries[index] = queries
            if failures:
                why = failures[0].reason or "it contradicts a range rule, which is a fault in this tool"
                sealed.doubts[index] = f"the solver did not close node {index}: {why}"
            elif inherited:
                sealed.doubts[index] = inherited[0]
            else:
                del sealed.doubts[index]
            progress("closing nodes", len(sealed.node_queries), len(nodes))
        if sealed.doubts.keys() <= self.sealed.doubts.keys():
            self.sealed = sealed

    def _queries(self, ranges: RangeAnalysis, node: int) -> list[Query]:
        self.context.deadline.check()
        wanted = self._wanted.get(node, Wanted())
        return node_queries(ranges, self.program.nodes[node], wanted.limits, self._exhaustive) + wanted.theorems
