"""The form of a program, and the range of any stage from the ranges of its arguments."""

from collections.abc import Sequence

import numpy as np

from . import elementwise, moves, sums
from .errors import Rejected, require
from .evidence import Program, Ranges, Shape, Stage
from .integers import Bounds, fits, hull, span, uniform

CHOICES = -(1 << 127), (1 << 127) - 1


def check_form(program: Program) -> None:
    """Every proof here is an induction along the program, and along time: only a "carry" reads a later stage."""
    for index, stage in enumerate(program):
        earlier = [*stage.args[: 1 if stage.op == "carry" else None], *(guard for guard, _ in stage.guards)]
        require(all(0 <= other < index for other in earlier), f"stage {index} reads a stage that is not before it")
        require(all(program[arg].op not in sums.INSIDE for arg in stage.args), f"stage {index} reads inside a sum")
        require(not stage.guards or stage.op == "wrap", f"stage {index} has guards, but is no register")
        if stage.op in elementwise.STEPS:
            require(all(program[a].op == "constant" for a in stage.args[1:]), f"stage {index} needs constants")
        shapes = [program[arg].shape for arg in stage.args]
        if all(None not in shape for shape in shapes):
            check_shape(index, stage, _shape(stage, shapes))
        elif stage.op != "reshape":  # which suits only some sizes
            for free in 2, 4:
                check_shape(index, stage, _shape(stage, [tuple(n or free for n in shape) for shape in shapes]))


def check_shape(index: int, stage: Stage, shape: Shape) -> None:
    suits = len(shape) == len(stage.shape) and all(n in (None, m) for n, m in zip(stage.shape, shape, strict=True))
    require(suits and all(n is None or n > 0 for n in shape), f"stage {index} cannot have the shape {list(shape)}")


def _shape(stage: Stage, shapes: Sequence[Shape]) -> Shape:
    """That of the value, given those of the arguments. A window checks its own."""
    if stage.op in moves.MOVES:
        return moves.MOVES[stage.op](stage, *(np.empty(shape, np.dtype([])) for shape in shapes)).shape  # no bytes
    if stage.op in (*elementwise.VALUES, "float32", "choice", "take", "carry"):
        return np.broadcast_shapes(shapes[0][: -1 if stage.op == "take" else None], *shapes[1:])
    return stage.params["data"].shape if stage.op == "constant" else stage.shape


def guards_hold(stage: Stage, ranges: Ranges) -> bool:
    return all(fits(span(ranges[guard]), limit) for guard, limit in stage.guards)


def check_guards(program: Program, index: int, ranges: Ranges) -> None:
    require(guards_hold(program[index], ranges), f"the register of stage {index} may not hold")


def rule(program: Program, stage: Stage, args: list[Bounds], by_element: bool) -> Bounds:
    """`by_element` gives each element of a window's result its own range, which is tighter and dearer."""
    rank, shapes = len(stage.shape), [program[arg].shape for arg in stage.args]
    if stage.op in elementwise.VALUES:
        is_idle = stage.op == "wrap" and fits(span(args[0]), stage.params["register"])
        return args[0] if is_idle else elementwise.rule(stage, args)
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
            require(abs(stage.params["nan"]) <= elementwise.INFINITY, "the stand-in for NaN is no float")
            return uniform((-elementwise.INFINITY, elementwise.INFINITY), rank)
        case "peak":
            return uniform((int(np.max(args[0].lo)), int(np.max(args[0].hi))), rank)
        case "take":
            return Bounds(*(end[..., 0] for end in hull(args[0], [-1])))
    raise Rejected(f"there is no primitive {stage.op!r}")
