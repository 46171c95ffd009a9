"""TFLite Micro's fourteen signal operators on integers, each written as a plug-in would write it."""

from functools import partial

from flatbuffers import flexbuffers

from prover.formats.reading.call import unknown_unless
from prover.plugins.description import Description
from prover.runtimes.faults import MISCOMPUTES, STOPS, refuted_unless
from prover.runtimes.micro.signal import buffers, fft, filter_bank, scaling
from prover.runtimes.tflite.call import Call, Kernel, Translation
from prover.runtimes.tflite.described import custom_options, described
from prover.words import counted
from prover_encodings.algebra import signed_bits

_TENSORS = {
    scaling.window: "int16 int16/1 -> int16",
    scaling.auto_scale: "int16/1 -> int16/1 int32/0",
    fft.rfft: "T -> T",
    fft.irfft: "T -> T",
    filter_bank.energy: "int16/1 -> uint32/1",
    filter_bank.bank: "uint32/1 int16/1 int16/1 int16/1 int16/1 int16/1 -> uint64/1",
    filter_bank.square_root: "uint64/1 int32/0 -> uint32/1",
    filter_bank.spectral_subtraction: "uint32/1 -> uint32/1 uint32/1",
    filter_bank.pcan: "uint32/1 uint32/1 int16/1 -> uint32/1",
    filter_bank.log: "uint32/1 -> int16/1",
    buffers.delay: "int16 -> int16",
    buffers.framer: "int16 -> int16 bool/0",
    buffers.stacker: "int16/1 -> int16/1 bool/0",
    buffers.overlap_add: "T -> T",
}
"""What each kernel asks of its operands and results: a type, and after a slash a number of axes."""

_TYPES = {0: "float32", 2: "int32", 7: "int16"}
"""By the option `T`."""


def _kernel(description: Description, call: Call) -> Translation:
    unknown_unless(not call.resized, "the shapes of its tensors are those that the file stores")
    options = _options(description, call)
    for tensors, wanted in zip((call.inputs, call.outputs), _TENSORS[description].split("->"), strict=True):
        counts = f"it must have {len(wanted.split())} such tensors, not {len(tensors)}"
        refuted_unless("tensors", len(tensors) == len(wanted.split()) and None not in tensors, counts, STOPS)
        for x, (dtype, _, rank) in zip(filter(None, tensors), (w.partition("/") for w in wanted.split()), strict=True):
            dtype = _TYPES[options["T"]] if dtype == "T" else dtype
            refuted_unless("type", x.dtype == dtype, f"tensor {x.name!r} must be {dtype}, not {x.dtype}", STOPS)
            rule = f"tensor {x.name!r} must have {counted(int(rank or 0), 'axis')}"
            refuted_unless("axes", rank in ("", str(len(x.shape))), rule, STOPS)
    return described(call, description, options)


def _options(description: Description, call: Call) -> dict[str, int]:
    """A kernel takes them by their place among the sorted keys, whatever those are. Only `T` is found by name."""
    names = sorted(description.option_names)
    if not names:
        return {}
    stored = custom_options(call)
    unknown_unless(stored is not None, "its options are no FlexBuffers map")
    assert stored is not None
    refuted_unless("options", len(stored) >= len(names), f"it must have the options {', '.join(names)}", MISCOMPUTES)
    values = list(stored.values())[: len(names)]
    bits = 8 * min(flexbuffers.GetRoot(call.custom_options).AsMap.ByteWidth, 4)  # each is read as signed, at that width
    unknown_unless(
        all(isinstance(n, int) and signed_bits(n) <= bits for n in values), "an option is not stored as an int32"
    )
    options = dict(zip(names, map(int, values), strict=True))
    if "T" in options:
        options["T"] = stored.get("T", 0)
        refuted_unless(
            "type", isinstance(options["T"], int) and options["T"] in _TYPES, "its option T must be a type", STOPS
        )
    return options


KERNELS: dict[str, Kernel] = {f"CUSTOM:{each.name}": partial(_kernel, each) for each in _TENSORS}
