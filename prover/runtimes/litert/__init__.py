"""LiteRT with its reference kernels, as of ai-edge-litert 2.4.1 on x86-64."""

from collections.abc import Mapping
from itertools import takewhile
from typing import ClassVar

import numpy as np

from prover.formats.reading.call import unknown_unless
from prover.formats.tflite import File, FileTensor
from prover.runtimes.faults import STOPS, doubted_unless, refuted_outside, refuted_unless, unsupported_unless
from prover.runtimes.litert import catalogue, kernels, linear, lstm
from prover.runtimes.tflite.call import Call, Kernel
from prover.runtimes.tflite.kernels import preparation
from prover.runtimes.tflite.kernels.table import REFERENCE
from prover.runtimes.tflite.runtime import Runtime
from prover.words import names

_MOST_AXES = dict.fromkeys((*preparation.BROADCASTING, "REVERSE_V2", "SQUEEZE", "TRANSPOSE"), 8)
_MOST_AXES |= dict.fromkeys(("BATCH_MATMUL", "PAD", "PADV2"), 5)

_SYMMETRIC = preparation.SYMMETRIC | names(
    """ADD BATCH_TO_SPACE_ND CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE EXP EXPAND_DIMS FULLY_CONNECTED LEAKY_RELU MEAN
    MIRROR_PAD REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU6 SPACE_TO_BATCH_ND SUB SUM TRANSPOSE_CONV"""
)
_ALIKE = names("BATCH_TO_SPACE_ND EXPAND_DIMS MIRROR_PAD PACK REDUCE_MAX REDUCE_MIN SPACE_TO_BATCH_ND UNPACK")
_MAY_ASSIGN = names("ASSIGN_VARIABLE CALL_ONCE IF STABLEHLO_CASE STABLEHLO_COMPOSITE WHILE")
_TAKE_SPARSE = names("DENSIFY FULLY_CONNECTED")

_NEWER_TYPES = names("type19 type20 type21 type22")
"""int2, uint4 and two floats of 8 bits, of which the reader has only the numbers."""


class LiteRt(Runtime):
    name = "litert"
    title = "LiteRT"
    resizes = True
    builtins = frozenset(catalogue.VERSIONS)
    kernels: ClassVar[Mapping[str, Kernel]] = {
        **REFERENCE,
        **kernels.KERNELS,
        **linear.KERNELS,
        "LSTM": lstm.one_step,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm.lstm,
    }
    versions: ClassVar[Mapping[str, range]] = catalogue.VERSIONS
    """Of the builtin operators in its resolver."""

    def check_codes(self, file: File) -> None:
        for name, version in file.codes:
            catalogue.check_code(name, version, self.versions)
        for x in (x for subgraph in file.stored_subgraphs() for x in subgraph.tensors):
            unsupported_unless(x.dtype in _NEWER_TYPES or not x.dtype.startswith("type"), f"a tensor of {x.dtype}")

    def check_file(self, file: File) -> None:
        for x in (x for subgraph in file.stored_subgraphs() for x in subgraph.tensors):
            _check_tensor(x)
        for operator in takewhile(lambda operator: operator.name not in _MAY_ASSIGN, file.operators):
            refuted_unless(
                "variable", operator.name != "READ_VARIABLE", "a variable must be assigned before it is read", STOPS
            )
        kernels.check_svdf_states(file)

    def check_operator(self, call: Call) -> None:
        catalogue.check_code(call.name, call.version, self.versions)
        catalogue.check_kernel(call)
        check_tensors(call)
        refuted_unless("bias", call.name != "CONV_2D" or call.optional(2), "it must have a bias", STOPS)
        preparation.check_any_type(call)
        preparation.check_axes(call, _MOST_AXES)
        if call.name in _SYMMETRIC:
            preparation.check_symmetry(call)
        if call.name in _ALIKE or (call.name, call.data_type) == ("CONCATENATION", "int8"):
            preparation.check_all_alike(call)

    def check_subgraphs(self, call: Call, subgraphs: list[File]) -> None:
        """It lets a subgraph share buffers with its operator, and goes wrong where two then meet."""
        if call.name == "IF":
            for file in subgraphs:
                computed = [i for i in file.outputs if i not in file.inputs and file.tensors[i].data is None]
                unknown_unless(
                    len(set(computed)) == len(computed),
                    "a branch gives one tensor twice, and LiteRT writes it only once",
                )
            return
        body = subgraphs[1]
        for place, output in enumerate(body.outputs):
            overwritten = [old for old, new in zip(body.inputs[:place], body.outputs, strict=False) if old != new]
            unknown_unless(
                output not in overwritten, "its body hands an input on to a later place, and LiteRT overwrites it first"
            )

    def quantisation(self, x: FileTensor) -> tuple[np.float32, int]:
        """Of several, it sees none."""
        return (x.scales[0], int(x.zero_points[0])) if len(x.scales) == 1 and len(x.zero_points) else (np.float32(0), 0)


def check_tensors(call: Call) -> None:
    for x in (*call.given, *call.outputs):
        _check_tensor(x)
        doubted_unless(not x.sparse or call.name in _TAKE_SPARSE, f"tensor {x.name!r} is sparse")


def _check_tensor(x: FileTensor) -> None:
    """It checks every tensor when it opens a file."""
    refuted_unless("state", not x.preset, f"its state {x.name!r} must have no data in the file", STOPS)
    refuted_unless("shape", not x.negative, f"the stored shape of tensor {x.name!r} must have no length of -1", STOPS)
    refuted_unless("buffer", not x.shortfall, f"the buffer of tensor {x.name!r} must hold all its values", STOPS)
    if len(x.scales):
        rule = f"tensor {x.name!r} must have as many zero points as scales"
        refuted_outside("zero_points", len(x.zero_points), (len(x.scales), len(x.scales)), rule, STOPS)
    if len(x.scales) and x.shape:
        axis, count = x.quantised_axis, len(x.scales)
        refuted_outside(
            "axis", axis, (0, len(x.shape) - 1), f"tensor {x.name!r} must have the axis that its scales name", STOPS
        )
        rule = f"tensor {x.name!r} must have one scale, or one for each index of axis {axis}"
        refuted_unless("scales", count in (1, x.shape[axis]), rule, STOPS)


RUNTIME = LiteRt()
