"""What the optimiser does with int8 tensors, which depends on the kind of CPU that the runtime was built for."""

from collections.abc import Sequence
from dataclasses import dataclass

from prover.formats.onnx.values import BYTES
from prover.formats.reading.scaling import Scaling


@dataclass(frozen=True)
class Optimiser:
    """Unless it `keeps_int8`, it makes uint8 of each int8 tensor that it can, and fuses few layers of the others."""

    place: str
    keeps_int8: bool

    def held(self, found: Scaling) -> str:
        """The type that a tensor has there."""
        return "uint8" if found.is_link and found.dtype == "int8" and not self.keeps_int8 else found.dtype

    def fuses_layer(self, op: str, scalings: Sequence[Scaling]) -> bool:
        """By the types of its input, its weights and, if that is quantised, its result."""
        x, weights, *y = types = list(map(self.held, scalings))
        takes_int8 = (self.keeps_int8 or op == "Gemm") and weights == "int8"
        return set(types) <= set(BYTES) and set(y) <= {x} and (x == "uint8" or takes_int8)

    def fuses_alike(self, scalings: Sequence[Scaling]) -> bool:
        """Any other kernel needs one type for all its tensors."""
        return len(set(map(self.held, scalings))) == 1


X86, ARM = EVERY = Optimiser("on x86", keeps_int8=False), Optimiser("on Arm", keeps_int8=True)
