"""Programs and ranges for the checker, written by hand and with no part of the prover."""

import math

import numpy as np

from prover_checker import solver
from prover_checker.checker import Checker
from prover_checker.evidence import Certificate, Size, Stage
from prover_checker.integers import Bounds, array, uniform
from prover_checker.rules import guards_hold, rule


class Stages(list):
    """A program. Each method appends a stage and returns its place."""

    def stage(self, op, args, shape, guards=(), **params):
        self.append(Stage(op, tuple(args), tuple(shape), params, tuple(guards), node=0))
        return len(self) - 1

    def input(self, shape, lo, hi):
        return self.stage("input", (), shape, limit=(lo, hi))

    def constant(self, values):
        return self.stage("constant", (), np.shape(values), data=array(values))

    def dense(self, x, weights):
        return self.stage("dot", (x, self.constant(weights)), [len(weights)], window=(), axis=-1, groups=1)

    def ranges(self, **stated):
        """What the checker's rules give, but for a range given as `at5=(lo, hi)`."""
        found = {}
        for index, stage in enumerate(self):
            if stage.op == "constant":
                found[index] = Bounds(*[stage.params["data"]] * 2)
            elif limit := stated.get(f"at{index}", None if guards_hold(stage, found) else stage.params["register"]):
                found[index] = uniform(limit, len(stage.shape))
            else:
                found[index] = rule(self, stage, [found[arg] for arg in stage.args], False)
        return found

    def certificate(self, method, limit, leaves):
        """That the last stage keeps to a limit."""
        ranges, top = self.ranges(), len(self) - 1
        known = ranges.pop(top)
        return Certificate(method, top, uniform(limit, known.lo.ndim), known, ranges, leaves, (Size({}, ()),))

    def check(self, ranges, certificates=()):
        return Checker(tuple(self), solve, lambda: None).check_ranges(ranges, certificates)


def solve(queries):
    return (solver.ask(query, math.inf) for query in queries)
