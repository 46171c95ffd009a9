"""The range of any stage, from the ranges of its arguments."""

import numpy as np

from . import elementwise, moves, sums
from .errors import Rejected, require
from .evidence import Program, Ranges, Stage
from .integers import Bounds, fits, hull, span, uniform


def check_order(program: Program) -> None:
    """Every proof here is an induction along the program, so a stage may read only earlier ones."""
    for index, stage in enumerate(program):
        earlier = [*stage.args, *(guard for guard, _ in stage.guards)]
        require(all(0 <= other < index for other in earlier), f"stage {index} reads a stage that is not before it")
        require(all(program[arg].op not in sums.INSIDE for arg in stage.args), f"stage {index} reads inside a sum")
        require(not stage.guards or stage.op == "wrap", f"stage {index} has guards, but is no register")
        require(stage.op != "constant" or stage.params["data"].shape == stage.shape, f"stage {index} has another shape")
        if stage.op in elementwise.STEPS:
            require(all(program[a].op == "constant" for a in stage.args[1:]), f"stage {index} needs constants")


def guards_hold(stage: Stage, ranges: Ranges) -> bool:
    return all(fits(span(ranges[guard]), limit) for guard, limit in stage.guards)


def rule(program: Program, stage: Stage, args: list[Bounds], by_element: bool) -> Bounds:
    """`by_element` gives each element of a window's result its own range, which is tighter and dearer."""
    rank, shapes = len(stage.shape), [program[arg].shape for arg in stage.args]
    if stage.op in elementwise.VALUES:
        return elementwise.rule(stage, args)
    if stage.op in moves.MOVES:
        return moves.rule(stage, shapes, args)
    if stage.op in sums.WINDOWED:
        return sums.rule_by_element(stage, shapes, *args) if by_element else sums.rule(stage, shapes, *args)
    match stage.op:
        case "input" | "opaque":
            return uniform(stage.params["limit"], rank)
        case "choice":
            return uniform((-(1 << 127), (1 << 127) - 1), rank)
        case "float32":
            require(abs(stage.params["nan"]) <= elementwise.INFINITY, "the stand-in for NaN is no float")
            return uniform((-elementwise.INFINITY, elementwise.INFINITY), rank)
        case "peak":
            return uniform((int(np.max(args[0].lo)), int(np.max(args[0].hi))), rank)
        case "take":
            return Bounds(*(end[..., 0] for end in hull(args[0], [-1])))
    raise Rejected(f"there is no primitive {stage.op!r}")
