"""Operators that reshape, reorder, join or pad a tensor."""

from collections.abc import Iterable

import numpy as np
from tflite import MirrorPadMode

from prover.formats.reading import regrouping
from prover.formats.reading.call import need
from prover.formats.tflite.call import MOVABLE, QUANTISED, Call, Operand, Translation, axis_of, translates, valid
from prover.formats.tflite.curves import tabulated
from prover.formats.tflite.faults import MISCOMPUTES, STOPS, fit
from prover.formats.tflite.preparation import check_alike
from prover.formats.tflite.scaling import away, no_activation
from prover_encodings.operators.movement import Concat, Pad, Reshape, Slice, Transpose


def moved(call: Call) -> Operand:
    """The first input, which has the outputs' type."""
    call.typed(call[0], among=MOVABLE)
    return call[0]


def reshaped(x: Operand | Translation, shape: Iterable[int]) -> Translation:
    shape = tuple(shape)
    need(0 not in shape, "its result is empty")
    return Translation(Reshape(shape), [x])


def _with_unit_axis(x: Operand, axis: int) -> Translation:
    axis = axis_of(axis, len(x.shape) + 1)
    return reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@translates(SHAPE="ShapeOptions")
def shape_of(call: Call) -> Translation:
    return Translation(Reshape((-1,)), [np.array(call[0].shape, np.int32)])


@translates(RESHAPE="ReshapeOptions")
def reshape(call: Call) -> Translation:
    given = call.optional(1)
    if call.trusts_shapes:
        return reshaped(moved(call), call.output.shape)
    if given and len(given.shape) == 1 and given.dtype == "int32":
        return reshaped(moved(call), given.integers())
    return reshaped(moved(call), call.listed("NewShape") or call.output.shape)


@translates(SQUEEZE="SqueezeOptions")
def squeeze(call: Call) -> Translation:
    x = moved(call)
    axes = {axis_of(axis, len(x.shape)) for axis in call.listed("SqueezeDims")}
    return reshaped(x, (n for axis, n in enumerate(x.shape) if not (axis in axes if axes else n == 1)))


@translates("EXPAND_DIMS")
def expand_dims(call: Call) -> Translation:
    return _with_unit_axis(moved(call), call[1].integer())


@translates("TRANSPOSE")
def transpose(call: Call) -> Translation:
    x = moved(call)
    if call.micro:
        fit("axis", min(call[1].integers(), default=0), (0, len(x.shape)), "its axes must not be negative", STOPS)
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
    need(len(parts) <= Concat.arity[1], f"it has more than {Concat.arity[1]} inputs")
    return parts


@translates(CONCATENATION="ConcatenationOptions")
def concatenation(call: Call) -> Translation:
    no_activation(call)
    if call.micro:
        fit("inputs", len(call.inputs), (1, 10), "it may have at most 10 inputs", STOPS)
    parts = [_on_scale_of(call.output, x) for x in _parts(call) if 0 not in x.shape]
    return Translation(Concat(call.option("Axis")), parts)


@translates(PACK="PackOptions")
def pack(call: Call) -> Translation:
    return Translation(Concat(call.option("Axis")), [_with_unit_axis(x, call.option("Axis")) for x in _parts(call)])


def _pairs(operand: Operand, count: int) -> tuple[tuple[int, int], ...]:
    values = operand.integers()
    valid(len(values) == 2 * count, f"tensor {operand.name!r} does not hold {count} pairs")
    return tuple(zip(values[::2], values[1::2], strict=True))


def _padded(call: Call, widths: tuple[tuple[int, int], ...], fill: Operand | None = None) -> Translation:
    x, y = moved(call), call.output
    need(not fill or fill.dtype == x.dtype, "its padding value has another type")
    quantised = x.dtype in QUANTISED and (call.micro or x.dtype == "uint8" or len(x.scales))
    if fill and quantised and not (call.micro and x.dtype == "int16"):
        check_alike(call, fill, y)
    zero = call.quantisation(y)[1] if quantised and not fill else 0
    if call.micro and y.dtype == "int16":
        fit("zero_point", zero, (0, 0), "its int16 output's zero point must be the 0 that it pads with", MISCOMPUTES)
    fit("zero_point", zero, y.limit, "the zero point that it pads with must fit its type", MISCOMPUTES)
    return Translation(Pad(widths), [x, fill or np.array(zero, y.dtype)])


@translates("PAD", "PADV2")
def pad(call: Call) -> Translation:
    return _padded(call, _pairs(call[1], len(call[0].shape)), call.optional(2))


@translates(MIRROR_PAD="MirrorPadOptions")
def mirror_pad(call: Call) -> Translation:
    x, reflects = moved(call), call.option("Mode") == MirrorPadMode.REFLECT
    widths = _pairs(call[1], len(x.shape))
    for width, length in zip(widths, x.shape, strict=True):
        rule = "it must pad no more than it can mirror"
        fit("padding", max(*width, 0), (0, max(length - reflects, 0)), rule, MISCOMPUTES)
    return Translation(Pad(widths, "reflect" if reflects else "symmetric"), [x])


def _regrouped(x: Operand | Translation, steps: regrouping.Regrouping) -> Translation:
    valid(min(steps.split) > 0, "its block does not suit its input")
    return reshaped(Translation(Transpose(steps.order), [reshaped(x, steps.split)]), steps.shape)


def _image(call: Call, *blocks: int) -> tuple[int, ...]:
    need(len(call[0].shape) == 4 and len(blocks) == 2, "its input is not an image of four axes")
    valid(min(blocks) > 0, "its block is empty")
    return moved(call).shape


@translates(SPACE_TO_DEPTH="SpaceToDepthOptions")
def space_to_depth(call: Call) -> Translation:
    r = call.option("BlockSize")
    return _regrouped(call[0], regrouping.space_to_depth("NHWC", _image(call, r, r), r))


@translates(DEPTH_TO_SPACE="DepthToSpaceOptions")
def depth_to_space(call: Call) -> Translation:
    r = call.option("BlockSize")
    return _regrouped(call[0], regrouping.depth_to_space("NHWC", _image(call, r, r), r))


@translates("SPACE_TO_BATCH_ND")
def space_to_batch(call: Call) -> Translation:
    n, h, w, c = _image(call, *call[1].integers())
    (r, s), (rows, columns) = call[1].integers(), _pairs(call[2], 2)
    if call.micro:
        rule = "it must not pad, since the kernel never sets the value that it pads with"
        fit("padding", max(*rows, *columns, 0), (0, 0), rule, MISCOMPUTES)
    h, w = (h + sum(rows)) // r, (w + sum(columns)) // s
    steps = regrouping.regroup("n hr ws c", "rsn h w c", n=n, h=h, w=w, c=c, r=r, s=s)
    return _regrouped(_padded(call, ((0, 0), rows, columns, (0, 0))), steps)


@translates("BATCH_TO_SPACE_ND")
def batch_to_space(call: Call) -> Translation:
    n, h, w, c = _image(call, *call[1].integers())
    (r, s), ((top, bottom), (left, right)) = call[1].integers(), _pairs(call[2], 2)
    valid(min(top, bottom, left, right, h * r - bottom, w * s - right) >= 0, "a crop is negative or too large")
    steps = regrouping.regroup("rsn h w c", "n hr ws c", n=n // (r * s), h=h, w=w, c=c, r=r, s=s)
    whole = _regrouped(call[0], steps)
    return Translation(Slice(((0, None, 1), (top, h * r - bottom, 1), (left, w * s - right, 1), (0, None, 1))), [whole])
