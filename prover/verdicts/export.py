"""States a program and its claims as the plain data that the checker reads."""

from typing import Any

import numpy as np

from prover.graph.program import Program
from prover_checker import evidence, integers
from prover_encodings.algebra import Bounds, Interval, Ints
from prover_encodings.primitives import elementwise, loops, moves, picks, sources, steps, subsums, sums
from prover_encodings.primitives.base import Primitive
from prover_encodings.shapes import is_fixed
from prover_encodings.sites import Role
from prover_encodings.stage import Stage
from prover_encodings.window import Taps

_PRIMITIVES: dict[type[Primitive], tuple[str, ...]] = {
    sources.Constant: ("constant", "data"),
    sources.Input: ("input", "limit"),
    sources.Opaque: ("opaque", "limit"),
    sources.Choice: ("choice",),
    sources.Float32: ("float32", "operation", "nan"),
    elementwise.Add: ("add",),
    elementwise.Subtract: ("subtract",),
    elementwise.Multiply: ("multiply",),
    elementwise.ShiftRight: ("shift_right",),
    elementwise.Divide: ("divide",),
    elementwise.Minimum: ("minimum",),
    elementwise.Maximum: ("maximum",),
    elementwise.Absolute: ("absolute",),
    elementwise.Less: ("less",),
    elementwise.Select: ("select",),
    elementwise.BitAnd: ("bit_and",),
    elementwise.Wrap: ("wrap", "register"),
    elementwise.Lookup: ("lookup", "table"),
    steps.Thresholds: ("thresholds", "table"),
    steps.SquareRoot: ("square_root",),
    steps.Ieee: ("ieee", "source", "operations", "rounding", "limit"),
    moves.Reshape: ("reshape",),
    moves.Transpose: ("transpose", "axes"),
    moves.Slice: ("slice", "ranges", "drop"),
    moves.Pad: ("pad", "widths", "mode"),
    moves.Concatenate: ("concatenate", "axis"),
    moves.Gather: ("gather", "places"),
    moves.PixelShuffle: ("pixel_shuffle", "factor"),
    loops.Carry: ("carry",),
    loops.Final: ("final",),
    picks.Take: ("take",),
    picks.Peak: ("peak",),
    picks.Largest: ("largest", "taps"),
    sums.Dot: ("dot", "taps"),
    subsums.Terms: ("terms", "taps"),
    subsums.Subsums: ("subsums", "taps", "family", "fill"),
}
"""The closed set: for each, its name and its fields."""


def integer_array(values: Ints) -> Ints:
    """In a type that numpy never mixes with another into floats."""
    array = np.asarray(values)
    assert array.dtype.kind in "iubO", f"{array.dtype} is no integer type"
    if array.dtype.kind == "u" and array.itemsize == 8:
        return array.astype(object)
    return array.astype(np.int8) if array.dtype.kind == "b" else array


def frozen(values: Ints) -> Ints:
    """The checker shares the prover's arrays, so neither may write to them."""
    array = integer_array(values)
    array.flags.writeable = False
    return array


def stated(bounds: Bounds[Ints]) -> integers.Bounds:
    return integers.Bounds(frozen(bounds.lo), frozen(bounds.hi))


def _plain(value: Any) -> Any:
    match value:
        case int():
            return value
        case np.ndarray():
            return frozen(value)
        case np.integer():
            return int(value)
        case tuple() | list():
            return tuple(map(_plain, value))
    return value


def _params(name: str, value: Any) -> dict[str, Any]:
    match value:
        case Taps():
            window = [(s.kernel, s.stride, s.dilation, s.before, s.after, s.transposed) for s in value.window]
            return {"window": _plain(window), "axis": int(value.axis), "groups": int(value.groups)}
        case subsums.Prefixes():
            return {"family": "prefixes"}
        case subsums.AnyOrder():
            return {"family": "any_order"}
        case subsums.Groups():
            return {"family": "groups", "taps": frozen(value.taps)}
    return {name: frozen(value) if name in ("data", "table") else _plain(value)}


def _stage(program: Program, stage: Stage) -> evidence.Stage:
    op, *fields = _PRIMITIVES[type(stage.primitive)]
    params = {k: v for name in fields for k, v in _params(name, getattr(stage.primitive, name)).items()}
    guards = tuple((guard.index, _plain(limit)) for guard, limit in stage.guards)
    args = [*stage.args, program.nexts[stage]] if stage in program.nexts else stage.args
    loop = program.loops.around[stage].finals[0].index if stage in program.loops.around else None
    node = program.owner[stage.index]
    return evidence.Stage(op, tuple(arg.index for arg in args), _plain(stage.shape), params, guards, node, loop)


class Export:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.stages = tuple(_stage(program, stage) for stage in program.stages)
        self.requirements: list[evidence.Limited] = []
        self._requirements_before: dict[tuple[int, str], int] = {}
        for node, site in program.sites():
            # What went wrong earlier in a run cannot excuse a constant.
            self._requirements_before[node, site.name] = len(self.requirements) if site.stage.data is None else 0
            if site.fatal and site.limit and site.role is not Role.WRAP:
                self.requirements.append((site.stage.index, _plain(site.limit)))

    def claim(self, node: int, name: str, limit: Interval) -> evidence.Claim:
        site, after = self._program.nodes[node].site(name), self._requirements_before[node, name]
        return evidence.Claim(node, name, site.stage.index, _plain(limit), site.axis, after)

    def run(self, sized: Program, inputs: dict[int, Ints]) -> evidence.Counterexample:
        """`sized` is the program at the size of the inputs, which are by tensor."""
        values = {sized.inputs[tensor].index: integer_array(array) for tensor, array in inputs.items()}
        return evidence.Counterexample(values, shapes_at(self._program.stages, sized))


def shapes_at(stages: list[Stage], sized: Program) -> dict[int, evidence.Shape]:
    """The shapes that one size gives to those of some stages that have free lengths."""
    shapes = {stage.index: sized.stages[stage.index].shape for stage in stages if not is_fixed(stage.shape)}
    return {index: _plain(shape) for index, shape in shapes.items() if all(shape)}  # a foreign result stays free
