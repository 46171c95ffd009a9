"""The operators that only move or compare elements, of integer and float tensors alike."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from prover.errors import bad_input_unless
from prover.formats.aten import UNBOUNDED, Ends, Step, Value
from prover.formats.reading.call import LONGEST_LIST, axis_of, unknown_unless
from prover.runtimes.executorch.call import Call, Held, Kernel, Result, View, plain
from prover.runtimes.executorch.layers import window
from prover_encodings.operators.movement import Concat, Pad, Pick, Reshape, Slice
from prover_encodings.operators.pointwise import Clamp
from prover_encodings.operators.pooling import MaxPool
from prover_encodings.operators.rescaled import Extreme
from prover_encodings.sites import INTEGER_TYPES

_ALL = None, None, 1


def same(call: Call, x: Value, *options: object, **keywords: object) -> Result:
    unknown_unless(x.dtype == call.y.dtype, f"it goes from {x.dtype} to {call.y.dtype}")
    return call.result(x)


def _dropout(call: Call, x: Value, p: float, train: bool) -> Result:
    unknown_unless(not train, "it is in training")
    return same(call, x)


def permute(call: Call, x: Value, dims: list[int]) -> Result:
    axes = [axis_of(dim, x.rank) for dim in dims]
    bad_input_unless(sorted(axes) == list(range(x.rank)), f"{dims} is no order of {x.rank} axes")
    found = same(call, x)
    return Held(found.index, tuple(map(axes.index, call.view(x)))) if isinstance(found, Held) else found.transpose(axes)


def _transpose(call: Call, x: Value, dim0: int = 0, dim1: int = -1) -> Result:
    axes, first, second = list(range(x.rank)), axis_of(dim0, x.rank), axis_of(dim1, x.rank)
    axes[first], axes[second] = second, first
    return permute(call, x, axes)


def reshape(call: Call, x: Value, *options: object, **keywords: object) -> Result:
    """The result's shape says it all."""
    return _relaid(call, x, plain(x.rank), plain(call.y.rank))


def _same_bytes(call: Call, x: Value, *options: object) -> Result:
    return _relaid(call, x, x.layout, call.y.layout)


def _relaid(call: Call, x: Value, source: View, target: View) -> Result:
    found, y = same(call, x), call.y
    bad_input_unless(x.size == y.size, f"it makes {x.size} elements into {y.size}")
    shape = tuple(y.shape[axis] for axis in target)
    if not isinstance(found, Held):
        return found.transpose(source).reshape(shape).transpose(np.argsort(target))
    is_in_order = Value("", "", x.shape, order=call.view(x)).lies_as(source)
    index = found.index if is_in_order else call.read(x, source)
    if y.lies_as(plain(y.rank)):
        shape, target = y.shape, plain(y.rank)
    return Held(index if call.shape(index) == shape else call.emit(Reshape(shape), index), target)


def _expand(call: Call, x: Value, *options: object, **keywords: object) -> Result:
    y = call.y
    if x.size == y.size:
        return reshape(call, x)
    unknown_unless(
        x.dtype == y.dtype and max(y.shape, default=0) <= LONGEST_LIST, "it changes the type, or is too long"
    )
    image = call.read(x, plain(y.rank))
    places = tuple((0,) * new if old == 1 < new else None for old, new in zip(call.shape(image), y.shape, strict=True))
    return Held(call.emit(Pick(places), image))


def sliced(call: Call, x: Value, ranges: Sequence[tuple[int | None, int | None, int]]) -> Held:
    view = call.view(x)
    return Held(call.emit(Slice(tuple(ranges[axis] for axis in view)), call.read(x, view)), view)


def _slice(call: Call, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Held:
    bad_input_unless(step > 0, "its step is not positive")
    along = axis_of(dim, x.rank)
    span = slice(start, end, step).indices(x.shape[along])
    return sliced(call, x, [span if axis == along else _ALL for axis in range(x.rank)])


def _select(call: Call, x: Value, dim: int, index: int) -> Held:
    along = axis_of(dim, x.rank)
    place = axis_of(index, x.shape[along])
    ranges = tuple((place, place + 1, 1) if axis == along else _ALL for axis in range(x.rank))
    return Held(call.emit(Slice(ranges, (along,)), call.read(x)))


def _split(call: Call, x: Value, lengths: object, dim: int = 0) -> list[Result]:
    along = axis_of(dim, x.rank)
    bad_input_unless(all(y.rank == x.rank for y in call.step.results), "its results must have its operand's rank")
    ends = np.cumsum([0, *(y.shape[along] for y in call.step.results)]).tolist()
    return [_slice(call, x, dim, start, end) for start, end in pairwise(ends)]


def concatenate(call: Call, tensors: list[Value], dim: int = 0) -> Held:
    alike = all((x.dtype, x.rank) == (call.y.dtype, call.y.rank) for x in tensors)
    unknown_unless(
        alike and 0 < len(tensors) <= Concat.arity[1], "its operands differ in type or rank, or are too many"
    )
    view = call.view(tensors[0])
    return Held(call.emit(Concat(view.index(axis_of(dim, len(view)))), *(call.read(x, view) for x in tensors)), view)


def padded(call: Call, x: Value, widths: Sequence[tuple[int, int]], fill: float) -> Held:
    """`widths` are for each axis."""
    unknown_unless(
        len(widths) == x.rank and min(map(min, widths), default=-1) >= 0, "it crops, or does not pad each axis"
    )
    lo, hi = INTEGER_TYPES.get(x.dtype, UNBOUNDED)
    unknown_unless(x.dtype in (*INTEGER_TYPES, "float32") and lo <= fill <= hi, "its padding does not fit its type")
    view = call.view(x)
    operands = call.read(x, view), call.stored(np.array(fill, x.dtype))
    return Held(call.emit(Pad(tuple(widths[axis] for axis in view)), *operands), view)


def _constant_pad(call: Call, x: Value, pad: list[int], value: float = 0) -> Held:
    widths = list(zip(pad[::2], pad[1::2], strict=False))[::-1]
    return padded(call, x, [(0, 0)] * (x.rank - len(widths)) + widths, value)


def _pad(call: Call, x: Value, pad: list[int], mode: str = "constant", value: float | None = None) -> Held:
    unknown_unless(mode == "constant", f"it pads in the mode {mode}")
    return _constant_pad(call, x, pad, value or 0)


def max_pool(
    call: Call,
    x: Value,
    kernel_size: list[int],
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    dilation: list[int] | None = None,
    ceil_mode: bool = False,
) -> Held:
    slides = window(call, x, kernel_size * (3 - len(kernel_size)), stride or kernel_size, padding, dilation)
    return Held(call.emit(MaxPool(slides[:2]), call.read(x)))


def _max_pool_with_indices(call: Call, *arguments: object) -> list[Result]:
    return call.made_by(max_pool)


def activation(step: Step) -> Ends | None:
    """The ends of a clamp with constant ones."""
    defaults = {"aten::relu": (0, None), "aten::relu6": (0, 6), "aten::hardtanh": (-1, 1), "aten::clamp": (None, None)}
    if step.op not in defaults or len(step.args) > 3 or step.keywords.keys() - {"min", "max", "min_val", "max_val"}:
        return None
    ends = [*step.args[1:], *defaults[step.op][len(step.args[1:]) :]]
    for name, value in step.keywords.items():
        ends[name.startswith("max")] = value
    lo, hi = (unbounded if end is None else end for end, unbounded in zip(ends, UNBOUNDED, strict=True))
    return (lo, hi) if isinstance(lo, int | float) and isinstance(hi, int | float) and lo <= hi else None


def clamped(call: Call, y: Held, ends: Ends) -> Held:
    if ends == UNBOUNDED:
        return y
    lo, hi = ends
    if limit := INTEGER_TYPES.get(call.y.dtype):
        lo, hi = (min(max(end, limit[0]), limit[1]) for end in ends)
        unknown_unless(lo == math.floor(lo) and hi == math.floor(hi), "it clamps integers to fractions")
        lo, hi = int(lo), int(hi)
    return Held(call.emit(Clamp(lo, hi), y.index), y.view)


def _clamp(call: Call, x: Value, *ends: object, **keywords: object) -> Held:
    found = activation(call.step)
    unknown_unless(found and x.dtype == call.y.dtype, "its ends are not constants in order, or it changes the type")
    return clamped(call, Held(call.read(x, call.view(x)), call.view(x)), found or UNBOUNDED)


def extreme(call: Call, a: Value, b: Value) -> Held:
    unknown_unless(a.dtype == b.dtype == call.y.dtype, "its operands differ in type")
    return call.elementwise(Extreme(least=call.step.op.lower().endswith("minimum")), a, b)


def _named(kernel: Kernel, names: str) -> dict[str, Kernel]:
    """Lowering turns each view into a copy."""
    return {f"aten::{name}{ending}": kernel for name in names.split() for ending in ("", "_copy")}


COPIES = {
    **_named(same, "_to alias clone contiguous detach lift_fresh to"),
    **dict.fromkeys(("dim_order_ops::_clone_dim_order", "dim_order_ops::_to_dim_order_copy"), same),
    "aten::dropout": _dropout,
}
MOVES = {
    **COPIES,
    **_named(reshape, "_unsafe_view flatten reshape squeeze unflatten unsqueeze view"),
    **_named(_expand, "expand"),
    **_named(permute, "permute"),
    **_named(_transpose, "t transpose"),
    **_named(_slice, "slice"),
    **_named(_select, "select"),
    **dict.fromkeys(("aten::cat", "aten::concat"), concatenate),
    **dict.fromkeys(("aten::maximum", "aten::minimum"), extreme),
    "aten::max_pool2d": max_pool,
}
"""Those that do to integers what they do to the floats that those stand for."""

CLAMPS = "aten::clamp", "aten::hardtanh", "aten::relu", "aten::relu6"

KERNELS: dict[str, Kernel] = {
    **MOVES,
    **_named(_split, "chunk split split_with_sizes"),
    **dict.fromkeys(CLAMPS, _clamp),
    **dict.fromkeys(("executorch_prim::et_view", "memory::view"), _same_bytes),
    "aten::constant_pad_nd": _constant_pad,
    "aten::max_pool2d_with_indices": _max_pool_with_indices,
    "aten::pad": _pad,
}
