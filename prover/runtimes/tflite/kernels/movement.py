"""Operators that reshape, reorder, join or pad a tensor."""

import math
from collections.abc import Iterable

import numpy as np
from tflite import MirrorPadMode

from prover.errors import bad_input_unless
from prover.formats.reading import regrouping
from prover.formats.reading.call import axis_of, unknown_unless
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_outside, refuted_unless
from prover.runtimes.multipliers import away
from prover.runtimes.tflite.call import MOVABLE, QUANTISED, Call, Kernel, Operand, Translation
from prover.runtimes.tflite.kernels.curves import tabulated
from prover.runtimes.tflite.kernels.scaling import no_activation
from prover_encodings.operators.movement import Concat, Pad, Reshape, Slice, Transpose
from prover_encodings.shapes import describe


def moved(call: Call) -> Operand:
    """The first input, which has the outputs' type."""
    call.typed(call[0], among=MOVABLE)
    return call[0]


def reshaped(x: Operand | Translation, shape: Iterable[int]) -> Translation:
    shape = tuple(shape)
    unknown_unless(0 not in shape, "its result is empty")
    return Translation(Reshape(shape), [x])


def _with_unit_axis(x: Operand, axis: int) -> Translation:
    axis = axis_of(axis, len(x.shape) + 1)
    return reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def shape_of(call: Call) -> Translation:
    return Translation(Reshape((-1,)), [np.array(call[0].shape, np.int32)])


def reshape(call: Call) -> Translation:
    given = call.optional(1)
    if call.keeps_shapes:
        shape = list(call.output.stored_shape)
    elif given and len(given.shape) == 1 and given.dtype == "int32":
        shape = given.integers()
    else:
        shape = call.listed("NewShape")
    count, listed = math.prod(moved(call).shape), math.prod(shape)
    fits = count % listed == 0 if shape.count(-1) == 1 and listed else count == listed or (shape, count) == ([0], 1)
    if not call.resized:  # or else the fault is the user's
        refuted_unless(
            "shape", fits, f"its new shape, {describe(tuple(shape))}, must hold its input's {count} values", STOPS
        )
    return reshaped(call[0], () if (shape, count) == ([0], 1) else shape)


def squeeze(call: Call) -> Translation:
    x = moved(call)
    axes = {axis_of(axis, len(x.shape)) for axis in call.listed("SqueezeDims")}
    return reshaped(x, (n for axis, n in enumerate(x.shape) if not (axis in axes if axes else n == 1)))


def expand_dims(call: Call) -> Translation:
    return _with_unit_axis(moved(call), call[1].integer())


def transpose(call: Call) -> Translation:
    x = moved(call)
    return Translation(Transpose(tuple(axis_of(axis, len(x.shape)) for axis in call[1].integers())), [x])


def _on_scale_of(y: Operand, x: Operand) -> Operand | Translation:
    """Only the uint8 kernel rescales what it joins. It does so in float32."""
    if x.dtype != "uint8" or (np.array_equal(x.scales, y.scales) and x.zero == y.zero):
        return x
    factor = x.scale * (1 / np.float32(y.scale))
    return tabulated(x, away(np.arange(256, dtype=np.float32) * factor + -x.zero * factor) + y.zero)


def _parts(call: Call) -> list[Operand]:
    parts = [call[place] for place in range(len(call.inputs))]
    call.typed(*parts, among=MOVABLE)
    unknown_unless(len(parts) <= Concat.arity[1], f"it has more than {Concat.arity[1]} inputs")
    return parts


def concatenation(call: Call) -> Translation:
    no_activation(call)
    parts = [_on_scale_of(call.output, x) for x in _parts(call) if 0 not in x.shape]
    return Translation(Concat(call.option("Axis")), parts)


def pack(call: Call) -> Translation:
    return Translation(Concat(call.option("Axis")), [_with_unit_axis(x, call.option("Axis")) for x in _parts(call)])


def _pairs(operand: Operand, count: int) -> tuple[tuple[int, int], ...]:
    values = operand.integers()
    bad_input_unless(len(values) == 2 * count, f"tensor {operand.name!r} does not hold {count} pairs")
    return tuple(zip(values[::2], values[1::2], strict=True))


def _padded(call: Call, widths: tuple[tuple[int, int], ...], fill: Operand | None = None) -> Translation:
    x, y = moved(call), call.output
    unknown_unless(not fill or fill.dtype == x.dtype, "its padding value has another type")
    zero = call.quantisation(y)[1] if x.dtype in QUANTISED and not fill else 0
    refuted_outside("zero_point", zero, y.limit, "the zero point that it pads with must fit its type", MISCOMPUTES)
    return Translation(Pad(widths), [x, fill or np.array(zero, y.dtype)])


def pad(call: Call) -> Translation:
    return _padded(call, _pairs(call[1], len(call[0].shape)), call.optional(2))


def mirror_pad(call: Call) -> Translation:
    x, reflects = moved(call), call.option("Mode") == MirrorPadMode.REFLECT
    widths = _pairs(call[1], len(x.shape))
    for width, length in zip(widths, x.shape, strict=True):
        rule = "it must pad no more than it can mirror"
        refuted_outside("padding", max(*width, 0), (0, max(length - reflects, 0)), rule, MISCOMPUTES)
    return Translation(Pad(widths, "reflect" if reflects else "symmetric"), [x])


def _regrouped(x: Operand | Translation, steps: regrouping.Regrouping) -> Translation:
    bad_input_unless(min(steps.split) > 0, "its block does not suit its input")
    return reshaped(Translation(Transpose(steps.order), [reshaped(x, steps.split)]), steps.shape)


def _image(call: Call, *blocks: int) -> tuple[int, ...]:
    unknown_unless(len(call[0].shape) == 4 and len(blocks) == 2, "its input is not an image of four axes")
    bad_input_unless(min(blocks) > 0, "its block is empty")
    return moved(call).shape


def space_to_depth(call: Call) -> Translation:
    r = call.option("BlockSize")
    return _regrouped(call[0], regrouping.space_to_depth("NHWC", _image(call, r, r), r))


def depth_to_space(call: Call) -> Translation:
    r = call.option("BlockSize")
    return _regrouped(call[0], regrouping.depth_to_space("NHWC", _image(call, r, r), r))


def space_to_batch(call: Call) -> Translation:
    n, h, w, c = _image(call, *call[1].integers())
    (r, s), (rows, columns) = call[1].integers(), _pairs(call[2], 2)
    h, w = (h + sum(rows)) // r, (w + sum(columns)) // s
    steps = regrouping.regroup("n hr ws c", "rsn h w c", n=n, h=h, w=w, c=c, r=r, s=s)
    return _regrouped(_padded(call, ((0, 0), rows, columns, (0, 0))), steps)


def batch_to_space(call: Call) -> Translation:
    n, h, w, c = _image(call, *call[1].integers())
    (r, s), ((top, bottom), (left, right)) = call[1].integers(), _pairs(call[2], 2)
    bad_input_unless(
        min(top, bottom, left, right, h * r - bottom, w * s - right) >= 0, "a crop is negative or too large"
    )
    steps = regrouping.regroup("rsn h w c", "n hr ws c", n=n // (r * s), h=h, w=w, c=c, r=r, s=s)
    whole = _regrouped(call[0], steps)
    return Translation(Slice(((0, None, 1), (top, h * r - bottom, 1), (left, w * s - right, 1), (0, None, 1))), [whole])


KERNELS: dict[str, Kernel] = {
    "BATCH_TO_SPACE_ND": batch_to_space,
    "CONCATENATION": concatenation,
    "DEPTH_TO_SPACE": depth_to_space,
    "EXPAND_DIMS": expand_dims,
    "MIRROR_PAD": mirror_pad,
    "PACK": pack,
    "PAD": pad,
    "PADV2": pad,
    "RESHAPE": reshape,
    "SHAPE": shape_of,
    "SPACE_TO_BATCH_ND": space_to_batch,
    "SPACE_TO_DEPTH": space_to_depth,
    "SQUEEZE": squeeze,
    "TRANSPOSE": transpose,
}
