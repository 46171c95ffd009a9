"""Models of TFLite Micro's signal operators with random constants, and streams through the real runtime."""

import numpy as np
from flatbuffers import flexbuffers

from tests.support.tflite_files import Op, T, constant

TYPE_CODES = {"int16": 7, "int32": 2}
LENGTHS = 4, 6, 8, 10, 12, 18, 20, 24, 30, 32, 50, 60, 64, 90, 120, 128


def custom(name, inputs, outputs, **options):
    return Op(f"CUSTOM:{name}", inputs, outputs, custom_options=bytes(flexbuffers.Dumps(options)))


def window(x, weights, shift=12):
    return custom("SignalWindow", [x, constant(weights, "int16")], [T("int16", x.shape)], shift=shift)


def auto_scale(x):
    return custom("SignalFftAutoScale", [x], [T("int16", x.shape), T("int32", ())])


def rfft(x, length):
    y = T(x.dtype, (*x.shape[:-1], length + 2))
    return custom("SignalRfft", [x], [y], T=TYPE_CODES[x.dtype], fft_length=length)


def energy(x, start, end):
    return custom("SignalEnergy", [x], [T("uint32", (x.shape[0] // 2,))], start_index=start, end_index=end)


def bank(x, weights, unweights, starts, widths):
    offsets = np.cumsum(widths) - widths
    tables = [constant(table, "int16") for table in (weights, unweights, starts, offsets, widths)]
    return custom("SignalFilterBank", [x, *tables], [T("uint64", (len(starts) - 1,))], num_channels=len(starts) - 1)


def subtraction(x, up, down=14, new=(500, 1100), old=(15884, 15284), least=1200, clamping=False):
    options = {"smoothing": new[0], "alternate_smoothing": new[1], "smoothing_bits": up, "clamping": clamping}
    options |= {"one_minus_smoothing": old[0], "alternate_one_minus_smoothing": old[1], "min_signal_remaining": least}
    outputs = [T("uint32", x.shape), T("uint32", x.shape)]
    name = "SignalFilterBankSpectralSubtraction"
    return custom(name, [x], outputs, spectral_subtraction_bits=down, num_channels=x.shape[0], **options)


def front_end(weights, length, up, **smoothing):
    """From samples to the noise estimate, with four bands of triangles over the bins between the ends."""
    windowed = window(T("int16", (len(weights),)), weights)
    scaled = auto_scale(windowed.outputs[0])
    spectrum = rfft(scaled.outputs[0], length)
    width = (length // 2 - 1) // 4
    squares = energy(spectrum.outputs[0], 1, 4 * width + 1)
    rising = np.tile(np.linspace(0, 4096, width).astype(int), 4)
    summed = bank(squares.outputs[0], 4096 - rising, rising, 1 + width * np.arange(4), np.full(4, width))
    root = custom("SignalFilterBankSquareRoot", [summed.outputs[0], scaled.outputs[1]], [T("uint32", (3,))])
    return windowed, scaled, spectrum, squares, summed, root, subtraction(root.outputs[0], up, **smoothing)


def drawn(name, random):
    """One operator, with constants that its kernel takes."""

    def pick(lo, hi):
        return int(random.integers(lo, hi + 1))

    def shorts(count):
        return random.integers(-32768, 32768, count) >> pick(0, 6)

    n, rows, dtype = pick(1, 7), pick(1, 3), random.choice(["int16", "int32"]).item()
    length, levels = int(random.choice(LENGTHS)), T("uint32", (n,))
    match name:
        case "Window":
            return window(T("int16", (rows, n)), shorts(n), pick(0, 40))
        case "FftAutoScale":
            return auto_scale(T("int16", (n,)))
        case "Rfft":
            return rfft(T(dtype, (rows, pick(length - 3, length))), length)
        case "Irfft":
            tensors = [T(dtype, (rows, length + 2))], [T(dtype, (rows, length))]
            return custom("SignalIrfft", *tensors, T=TYPE_CODES[dtype], fft_length=length)
        case "Energy":
            return energy(T("int16", (2 * n,)), 0, n)
        case "FilterBank":
            widths = random.integers(1, 4, n + 1)
            return bank(T("uint32", (9,)), shorts(30), shorts(30), random.integers(0, 7, n + 1), widths)
        case "FilterBankSquareRoot":
            return custom("Signal" + name, [T("uint64", (n,)), T("int32", ())], [T("uint32", (n,))])
        case "FilterBankSpectralSubtraction":
            new, old = ([pick(-5, 20000), pick(0, 20000)] for _ in range(2))
            return subtraction(levels, pick(0, 33), pick(0, 20), new, old, pick(0, 30000), bool(pick(0, 1)))
        case "PCAN":
            operands = [levels, T("uint32", (n,)), constant(shorts(125), "int16")]
            return custom("SignalPCAN", operands, [T("uint32", (n,))], snr_shift=pick(0, 40))
        case "FilterBankLog":
            options = {"input_correction_bits": pick(0, 8), "output_scale": pick(1, 4000)}
            return custom("Signal" + name, [levels], [T("int16", (n,))], **options)
        case "Delay":
            return custom("SignalDelay", [T("int16", (rows, n))], [T("int16", (rows, n))], delay_length=pick(0, 15))
        case "Framer":
            size, count = pick(n, 4 * n), pick(1, 3)
            tensors = [T("int16", (rows, count * n))], [T("int16", (rows, count, size)), T("bool", ())]
            return custom("SignalFramer", *tensors, frame_size=size, frame_step=n, prefill=bool(pick(0, 1)))
        case "Stacker":
            left, right = pick(0, 3), pick(0, 3)
            options = {"stacker_left_context": left, "stacker_right_context": right, "num_channels": n}
            tensors = [T("int16", (n,))], [T("int16", (n * (left + right + 1),)), T("bool", ())]
            return custom("SignalStacker", *tensors, stacker_step=pick(1, left + right + 1), **options)
    count, step = pick(1, 3), pick(1, n)
    tensors = [T("int16", (rows, count, n))], [T("int16", (rows, count * step))]
    return custom("SignalOverlapAdd", *tensors, T=7, frame_step=step)


def stream(tensor, steps, random):
    """Values of every size, with the ends of the type among them."""
    info, shape = np.iinfo(tensor.dtype), (steps, *tensor.shape)
    values = random.integers(info.min, info.max, shape, tensor.dtype, endpoint=True)
    values >>= (
        random.integers(0, info.bits, shape) * random.integers(0, 2, shape[:1] + (1,) * len(tensor.shape))
    ).astype(tensor.dtype)
    ends = random.choice(np.array([info.min, info.max, 0], tensor.dtype), shape)
    return np.where(random.random(shape) < 0.15, ends, values)


def on_micro(data, streams, outputs):
    """Each output of the real runtime, step after step. `streams` are in the order of the inputs."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    runtime, found = Interpreter.from_bytes(data, arena_size=1 << 20), []
    for step in zip(*streams, strict=True):
        for place, values in enumerate(step):
            runtime.set_input(np.asarray(values), place)
        runtime.invoke()
        found.append([np.array(runtime.get_output(place)) for place in range(outputs)])
    return [np.stack(each) for each in zip(*found, strict=True)]
