"""A LiteRT interpreter with no options, as of ai-edge-litert 2.4.1 on x86-64: XNNPACK, and the optimised kernels.

XNNPACK runs each operator that its delegate takes, and LiteRT's optimised kernels run the rest.
"""

from collections.abc import Mapping
from functools import partial
from typing import ClassVar

from prover.formats.tflite import File
from prover.runtimes.faults import unsupported_unless
from prover.runtimes.litert import LiteRt, check_tensors
from prover.runtimes.litert_default import delegate, floats, linear, optimised, partition
from prover.runtimes.tflite.call import Call, Kernel
from prover.runtimes.tflite.kernels.floats import is_float
from prover.runtimes.xnnpack.arithmetic import Xnnpack
from prover.words import names

_NOT_ON_BOOL = names("REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM")


class LiteRtDefault(LiteRt):
    name = "litert-default"
    title = "LiteRT's default interpreter"
    xnnpack: ClassVar[Xnnpack] = Xnnpack()
    kernels: ClassVar[Mapping[str, Kernel]] = {**LiteRt.kernels, **optimised.KERNELS, **linear.KERNELS}

    def check_file(self, file: File) -> None:
        super().check_file(file)
        if any(name in partition.ON_VARIABLES for name, _ in file.codes):
            for number in range(file.subgraph_count):
                partition.check_variables(file.subgraph(number))

    def check_operator(self, call: Call) -> None:
        """No kernel of LiteRT's prepares an operator that the delegate takes, so their checks are never made."""
        partition.check_inspection(call)
        partition.check_stored_shapes(call)
        if partition.is_delegated(call):
            check_tensors(call)
        else:
            floats.check_halves(call)
            unsupported_unless(call.data_type != "bool" or call.name not in _NOT_ON_BOOL, f"{call.name} on bool")
            super().check_operator(call)

    def kernel(self, call: Call) -> Kernel | None:
        floats.assume_short_sums(call)
        if is_float(call):
            return floats.KERNELS.get(call.name)
        if partition.is_delegated(call):
            return partial(delegate.translate, self.xnnpack)
        return super().kernel(call)


RUNTIME = LiteRtDefault()
