"""Convolutions, matrix products and pools."""

from prover.formats.reading.inputs import fits
from prover.formats.tosa.operation import Operation, constant_of, error_if
from prover.formats.tosa.values import BITS, Value
from prover.words import counted
from prover_encodings.operators.accumulation import Accumulator
from prover_encodings.operators.linear import Conv, ConvTranspose, Dense, MatMul
from prover_encodings.operators.pooling import MaxPool
from prover_encodings.operators.rescaling import ScaledAveragePool
from prover_encodings.operators.scattering import ScatteredConvTranspose
from prover_encodings.window import Slide


def convolution(op: Operation) -> None:
    x, weights = op.inputs[:2]
    (batch, *lengths, channels), groups, weight_axes = x.dims, 1, tuple[int, ...]()
    if op.name == "DEPTHWISE_CONV2D":
        *kernel, depth, multiplier = weights.dims
        outputs, groups, weight_axes = depth * multiplier, channels, (2, 0, 1, 3)
    else:
        outputs, *kernel, depth = weights.dims
    operands = _weighted(op, channels, depth, outputs)
    if weight_axes:
        operands[1] = op.reshaped(weights, (*kernel, outputs, 1))
    window = _window(op, tuple(kernel), _positive("dilation", op.attributes.dilation, len(kernel)))
    conv = Conv(window, -1, groups, weight_axes=weight_axes, accumulator=_accumulator(op, op.output.type))
    op.emit(conv, operands, (batch, *_outputs(window, lengths), outputs))


def transposed_convolution(op: Operation) -> None:
    (batch, *lengths, channels), (outputs, *kernel, depth) = op.inputs[0].dims, op.inputs[1].dims
    operands = _weighted(op, channels, depth, outputs)
    pads, strides = _pairs("out_pad", op.attributes.out_pad, 2), _positive("stride", op.attributes.stride, 2)
    window = []
    for taps, stride, (before, after) in zip(kernel, strides, pads, strict=True):
        error_if(min(before, after) <= -taps, f"out_pad {min(before, after)} must be above minus the kernel's {taps}")
        window.append(Slide(taps, stride, 1, -before, -after, transposed=True))
    shape = (batch, *(slide.outputs(n) for slide, n in zip(window, lengths, strict=True)), outputs)
    stated = op.attributes.output_shape
    declared = tuple(None if n == -1 else n for n in stated or ())
    error_if(stated and not fits(declared, shape), f"output_shape must be {list(shape)}, not {list(stated)}")
    # Up to 0.90, the output starts as the bias and each input position is added into it.
    scattered = op.version <= (0, 90)
    kind = ScatteredConvTranspose if scattered else ConvTranspose
    op.emit(kind(tuple(window), -1, accumulator=_accumulator(op, op.output.type, scattered)), operands, shape)


def fully_connected(op: Operation) -> None:
    (batch, channels), (outputs, depth) = op.inputs[0].dims, op.inputs[1].dims
    error_if(op.translation.document.is_stable, "TOSA 1.0 has no such operator")
    dense = Dense(accumulator=_accumulator(op, op.output.type))
    op.emit(dense, _weighted(op, channels, depth, outputs), (batch, outputs))


def matmul(op: Operation) -> None:
    a, b = op.inputs[:2]
    batches = {a.dims[0], b.dims[0]} - ({1} if op.version > (1, 0) else set())  # 1.1 broadcasts
    error_if(len(batches) > 1, f"A has a batch of {a.dims[0]}, but B of {b.dims[0]}")
    error_if(a.dims[2] != b.dims[1], f"A has {counted(a.dims[2], 'column')}, but B has {counted(b.dims[1], 'row')}")
    operands = [a, b, constant_of("bias", 0, op.output.type), op.zero_point("a_zp", a), op.zero_point("b_zp", b)]
    op.emit(
        MatMul(accumulator=_accumulator(op, op.output.type)), operands, (max(batches, default=1), a.dims[1], b.dims[2])
    )


def pool(op: Operation) -> None:
    x = op.inputs[0]
    batch, *lengths, channels = x.dims
    window = _window(op, _positive("kernel", op.attributes.kernel, 2), (1, 1))
    for s in window:
        error_if(
            max(s.before, s.after) >= s.kernel, f"pad {max(s.before, s.after)} must be below the kernel's {s.kernel}"
        )
    shape = (batch, *_outputs(window, lengths), channels)
    if op.name == "MAX_POOL2D":
        op.emit(MaxPool(window, -1), [x], shape)
    else:
        _accumulator(op, "INT32")
        zero_points = op.zero_point("input_zp", x), op.zero_point("output_zp", op.output)
        op.emit(ScaledAveragePool(window), [x, *zero_points], shape)


def _weighted(op: Operation, channels: int, depth: int, outputs: int) -> list[Value]:
    x, weights, bias = op.inputs[:3]
    error_if(depth != channels, f"the input has {counted(channels, 'channel')}, but the weight has {depth}")
    error_if(bias.dims[0] not in (1, outputs), f"the bias must have 1 or {outputs} values, not {bias.dims[0]}")
    return [x, weights, bias, op.zero_point("input_zp", x), op.zero_point("weight_zp", weights)]


def _accumulator(op: Operation, type: str, bias_first: bool = False) -> Accumulator:
    """Versions differ in which operators state their accumulator, but the types leave no choice."""
    stated = op.translation.document.type_name(op.attributes.acc_type or op.attributes.accum_dtype)
    optional = op.name == "MATMUL" or not op.translation.document.is_stable
    error_if(stated != type and not (optional and stated == "UNKNOWN"), f"acc_type must be {type}, not {stated}")
    return Accumulator(BITS[type], term_bits=0, bias_first=bias_first)


def _positive(name: str, values: tuple[int, ...], count: int) -> tuple[int, ...]:
    error_if(len(values) != count, f"{name} must have {count} values, not {len(values)}")
    error_if(min(values) < 1, f"{name} {list(values)} must be at least 1")
    return values


def _pairs(name: str, values: tuple[int, ...], count: int) -> list[tuple[int, int]]:
    error_if(len(values) != 2 * count, f"{name} must have {2 * count} values, not {len(values)}")
    return list(zip(values[::2], values[1::2], strict=True))


def _window(op: Operation, kernel: tuple[int, ...], dilation: tuple[int, ...]) -> tuple[Slide, ...]:
    strides, pads = (
        _positive("stride", op.attributes.stride, len(kernel)),
        _pairs("pad", op.attributes.pad, len(kernel)),
    )
    error_if(min(op.attributes.pad) < 0, f"pad {list(op.attributes.pad)} must not be negative")
    return tuple(Slide(k, s, d, *pad) for k, s, d, pad in zip(kernel, strides, dilation, pads, strict=True))


def _outputs(window: tuple[Slide, ...], lengths: list[int]) -> list[int]:
    for slide, length in zip(window, lengths, strict=True):
        travel = length + slide.before + slide.after - slide.span
        error_if(travel < 0, f"the window spans {slide.span}, which is more than the padded input")
        error_if(travel % slide.stride, f"stride {slide.stride} must divide the padded input less the window, {travel}")
    return [slide.outputs(length) for slide, length in zip(window, lengths, strict=True)]


TRANSLATORS = {
    "CONV2D": convolution,
    "CONV3D": convolution,
    "DEPTHWISE_CONV2D": convolution,
    "TRANSPOSE_CONV2D": transposed_convolution,
    "FULLY_CONNECTED": fully_connected,
    "MATMUL": matmul,
    "AVG_POOL2D": pool,
    "MAX_POOL2D": pool,
}
