"""onnxruntime 1.32.0's CPU kernels, with VNNI or with Arm's dot products. Where those two differ, a run has VNNI's."""

from collections.abc import Mapping
from typing import ClassVar

import msgspec

from prover.formats.models import ReadOptions
from prover.formats.onnx.reader import graph_of, translation
from prover.formats.onnx.scope import File
from prover.graph.model import Graph
from prover_encodings.operators.inner_registers import Pairs, RawSum
from prover_encodings.operators.onnxruntime import Affine, QLinearAdd, QLinearMultiply
from prover_encodings.operators.onnxruntime_neon import NeonAdd, NeonMultiply

from . import neon, vnni
from .optimisers import ARM, X86, Optimiser
from .products import Product
from .session import Session

Products = Mapping[Optimiser, Product]
"""One sum, on each kind of CPU where it has an integer kernel."""

Binary = QLinearAdd | QLinearMultiply | NeonAdd | NeonMultiply


class OnnxRuntime:
    name: ClassVar[str] = "onnxruntime"

    optimisers: ClassVar[tuple[Optimiser, ...]] = X86, ARM
    """One for each kind of CPU that a verdict covers. A run follows the first."""

    conversions_saturate: ClassVar[bool] = False
    """If not, a float that does not fit an int32 becomes -2^31."""

    def graph(self, model: File, options: ReadOptions) -> Graph:
        return graph_of(translation(model, options, lambda: Session(self)), self.name)

    def pairs(self, products: Products) -> Pairs | None:
        """How the kernel adds products in an int16, if it does."""
        lanes = neon.depthwise_lanes(products[ARM]) if ARM in products else None
        return lanes and msgspec.structs.replace(lanes, rule=f"on Arm, {lanes.rule}", elsewhere=True)

    def raw_sum(self, products: Products) -> tuple[RawSum | None, bool]:
        """How it adds them in a saturating int32, if it does; and whether that is modelled in full."""
        return vnni.raw_sum(products[X86]) if X86 in products else (None, True)

    def binary(self, op: str, a: Affine, b: Affine, y: Affine, offset: int) -> Binary:
        """QLinearAdd or QLinearMul. `offset` is 128 if it holds their int8 tensors as uint8."""
        return (QLinearAdd if op == "Add" else QLinearMultiply)(a, b, output=y, offset=offset)


RUNTIME = OnnxRuntime()
