"""The range of any stage from the ranges of its arguments."""

import numpy as np

from . import elementwise, moves, picks, sums
from .errors import Rejected, require
from .evidence import Program, Ranges, Stage
from .integers import Bounds, fits, span, uniform

CHOICES = -(1 << 127), (1 << 127) - 1


def guards_hold(stage: Stage, ranges: Ranges) -> bool:
    return not stage.guards or all(fits(span(ranges[guard]), limit) for guard, limit in stage.guards)


def check_guards(program: Program, index: int, ranges: Ranges) -> None:
    require(guards_hold(program[index], ranges), f"the register of stage {index} may not hold")


def rule(program: Program, stage: Stage, args: list[Bounds], by_element: bool) -> Bounds:
    """`by_element` gives each element of a window's result its own range, which is tighter and dearer."""
    if stage.op in elementwise.VALUES:
        is_idle = stage.op == "wrap" and fits(span(args[0]), stage.params["register"])
        return args[0] if is_idle else elementwise.rule(stage, args)
    rank, shapes = len(stage.shape), [program[arg].shape for arg in stage.args]
    if stage.op in moves.MOVES:
        return moves.rule(stage, shapes, args)
    if stage.op in sums.WINDOWED:
        return sums.rule_by_element(stage, shapes, *args) if by_element else sums.rule(stage, shapes, *args)
    match stage.op:
        case "input" | "opaque":
            return uniform(stage.params["limit"], rank)
        case "carry" | "final":  # its initial value, or what its second argument was the time before
            ends = np.stack(np.broadcast_arrays(*args[0], *args[1]))
            return Bounds(ends.min(0, keepdims=True)[0, ...], ends.max(0, keepdims=True)[0, ...])
        case "choice":
            return uniform(CHOICES, rank)
        case "float32":
            return uniform((-elementwise.INFINITY, elementwise.INFINITY), rank)
        case "peak":
            return uniform((int(np.max(args[0].lo)), int(np.max(args[0].hi))), rank)
        case "take":
            return picks.take_rule(*args)
    raise Rejected(f"there is no primitive {stage.op!r}")
