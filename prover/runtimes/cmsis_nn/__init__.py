"""TFLite Micro 90b983c2 with CMSIS-NN 99f736a6, built in plain C, with DSP or with MVE.

A limit or a fault of any of the three builds is a claim. A run gives what the plain C build does.
"""

from collections.abc import Mapping
from typing import ClassVar

from prover.formats.tflite import File
from prover.runtimes.cmsis_nn import kernels, linear, recurrent, scratch
from prover.runtimes.faults import STOPS, refuted_outside, unsupported_unless
from prover.runtimes.micro import Micro
from prover.runtimes.tflite.call import Call, Kernel
from prover.runtimes.tflite.kernels import preparation
from prover.runtimes.tflite.kernels.linear import LAYERS
from prover.words import names

_SYMMETRIC = names("ADD CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED")
_PACKED_OFFSETS = names("ADD BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MUL SVDF TRANSPOSE_CONV")


class CmsisNn(Micro):
    name = "cmsis-nn"
    title = "CMSIS-NN"
    asserts = True
    kernels: ClassVar[Mapping[str, Kernel]] = {
        **Micro.kernels,
        **kernels.KERNELS,
        **linear.KERNELS,
        **recurrent.KERNELS,
    }

    def rewritten(self, file: File) -> File:
        return super().rewritten(scratch.counted(file))

    def check_operator(self, call: Call) -> None:
        if call.name in (*LAYERS, "BATCH_MATMUL") and (weights := call.optional(1)):
            types = f"{call.data_type} with {weights.dtype} weights"
            unsupported_unless(weights.dtype in _weight_types(call), f"{call.name} on {types}")
        super().check_operator(call)
        if call.name in _SYMMETRIC:
            preparation.check_symmetry(call)
        if call.name in ("BATCH_MATMUL", "FULLY_CONNECTED"):
            refuted_outside(
                "axes", len(call.output.shape), (2, 4), "the result of a matrix product must have 2 to 4 axes", STOPS
            )
        if call.name in ("MAXIMUM", "MINIMUM"):
            refuted_outside(
                "axes", len(call.output.shape), (0, 4), "it may have at most 4 axes, whatever its type", STOPS
            )

    def kernel(self, call: Call) -> Kernel | None:
        if call.name in _PACKED_OFFSETS:
            preparation.unknown_unless_zero_points_fit(call)
        return super().kernel(call)

    def failed_assertion(self, call: Call) -> str | None:
        is_own = call.name == "DEPTHWISE_CONV_2D" and call.data_type != "float32"
        return None if is_own else super().failed_assertion(call)


def _weight_types(call: Call) -> tuple[str, ...]:
    if call.name == "BATCH_MATMUL" or call.data_type not in ("int8", "int16"):
        return (call.data_type,)
    return ("int8", "int4") if call.data_type == "int8" and call.name != "TRANSPOSE_CONV" else ("int8",)


RUNTIME = CmsisNn()
