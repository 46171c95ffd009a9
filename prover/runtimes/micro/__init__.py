"""TFLite Micro with its portable kernels, as of tflite-micro 0.dev20261023182759."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from prover.formats.tflite import File, FileTensor
from prover.runtimes.faults import MISCOMPUTES, STOPS, doubted_unless, refuted_outside, refuted_unless
from prover.runtimes.micro import catalogue, circular_buffer, decode, firmware, kernels, linear, loading, lstm, signal
from prover.runtimes.tflite.call import Call, Kernel, Operand, Translation
from prover.runtimes.tflite.kernels import preparation
from prover.runtimes.tflite.kernels.table import REFERENCE
from prover.runtimes.tflite.runtime import Runtime
from prover.words import names
from prover_encodings.shapes import describe

_MOST_AXES = dict.fromkeys((*preparation.BROADCASTING, "CONCATENATION", "REVERSE_V2"), 6)
_MOST_AXES |= dict.fromkeys(("BATCH_MATMUL", "BROADCAST_TO", "PAD", "PADV2", "SLICE", "TRANSPOSE"), 5)
_MOST_AXES |= dict.fromkeys(("BATCH_TO_SPACE_ND", "L2_NORMALIZATION", "SPACE_TO_BATCH_ND", "STRIDED_SLICE"), 4)

_SYMMETRIC = preparation.SYMMETRIC | {"SQUARED_DIFFERENCE"}
_IGNORE_ZEROS = names("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV")
"""On int16, these take every zero point for 0."""

_ALIKE = names("AVERAGE_POOL_2D MAX_POOL_2D REDUCE_MAX REDUCE_MIN")
_SET_SHAPES = names("DEPTH_TO_SPACE GATHER GATHER_ND L2_POOL_2D SPACE_TO_DEPTH")
"""These few write their result's lengths over those of the file."""


class Micro(Runtime):
    name = "micro"
    title = "TFLite Micro"
    resizes = False
    asserts: ClassVar[bool] = False
    """Whether a verdict is for a build with assertions. If not, it says so wherever one would fail."""

    builtins = catalogue.OPERATORS
    kernels: ClassVar[Mapping[str, Kernel]] = {
        **REFERENCE,
        **kernels.KERNELS,
        **linear.KERNELS,
        **signal.KERNELS,
        circular_buffer.NAME: circular_buffer.kernel,
        decode.NAME: decode.kernel,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm.lstm,
    }

    def rewritten(self, file: File) -> File:
        return circular_buffer.rewritten(file)

    def check_codes(self, file: File) -> None:
        catalogue.check_codes(file)

    def check_file(self, file: File) -> None:
        loading.check_file(file, self)

    def check_operator(self, call: Call) -> None:
        catalogue.check_kernel(call)
        loading.check_tensors(call)
        preparation.check_any_type(call)
        preparation.check_axes(call, _MOST_AXES)
        if (call.name, call.data_type) == ("PRELU", "float32"):
            refuted_outside(
                "axes", max(len(x.shape) for x in call.given), (0, 4), "on floats it may have at most 4 axes", STOPS
            )
        if call.name in _SYMMETRIC:
            preparation.check_symmetry(call)
        if call.name in _IGNORE_ZEROS:
            preparation.check_symmetry(call, MISCOMPUTES)
        if call.name in _ALIKE or (call.name, call.data_type) == ("CONCATENATION", "int8"):
            preparation.check_all_alike(call)
        if call.name == "DEPTHWISE_CONV_2D":
            linear.check_depth_multiplier(call)
        if call.name == "UNIDIRECTIONAL_SEQUENCE_LSTM":
            lstm.check_parts(call)
        if call.name == "SLICE":
            is_alike = len({x.dtype for x in call.given[1:]}) <= 1
            refuted_unless("type", is_alike, "its starts and its sizes must have one type", MISCOMPUTES)
        firmware.check_axes(call)

    def kernel(self, call: Call) -> Kernel | None:
        if cause := self.failed_assertion(call):
            refuted_unless("assertion", not self.asserts, f"it must not be {cause}", STOPS)
            call.draft.assume("runtime", f"{self.title} is built with NDEBUG, since an assertion stops at {cause}")
        return super().kernel(call)

    def failed_assertion(self, call: Call) -> str | None:
        return firmware.failed_assertion(call)

    def check_shape(self, call: Call, stored: Operand, shape: tuple[int, ...]) -> None:
        if not call.keeps_shapes or stored.negative:
            return
        has_axes, count, room = len(shape) <= len(stored.shape), math.prod(shape), math.prod(stored.shape)
        shapes = f"{describe(shape)}, and not the {describe(stored.shape)} that the file stores"
        rule = f"its result must have its true shape, {shapes}, since nothing is resized"
        if call.name == "BATCH_MATMUL":
            refuted_unless("shape", has_axes and count == room, rule, STOPS)
        elif call.name == "EMBEDDING_LOOKUP":
            refuted_unless("shape", has_axes and count <= room, rule, STOPS)
        elif not (call.name in _SET_SHAPES and len(shape) == len(stored.shape)):
            refuted_unless("shape", count == room or (call.name in _SET_SHAPES and has_axes), rule, MISCOMPUTES)
            doubted_unless(False, f"the shape of its result is {shapes}")

    def quantisation(self, x: FileTensor) -> tuple[np.float32, int]:
        """Of several, it sees the first."""
        return (x.scales[0], int(x.zero_points[0])) if len(x.scales) and len(x.zero_points) else (np.float32(0), 0)


def portable(call: Call) -> Translation:
    """What the portable kernel makes of an operator with one result, for the runtimes that are built on this one."""
    found = Micro.kernels[call.name](call)
    assert isinstance(found, Translation)
    return found


RUNTIME = Micro()
