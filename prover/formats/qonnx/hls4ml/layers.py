"""hls4ml's layers, and the edits that its passes make to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from prover.formats.hls4ml.config import Config, Settings
from prover.formats.hls4ml.narrowing import Place
from prover.formats.hls4ml.precision import Precision
from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import FileNode
from prover.formats.reading.call import NotModelled, unknown_unless

from ..curves import compressed

AFFINE = "ApplyAlpha", "BatchNormalization"
CONVOLUTIONS = "Conv1D", "Conv2D", "DepthwiseConv1D", "DepthwiseConv2D"
SUMS = "Dense", *CONVOLUTIONS
ACTIVATIONS = "Activation", "ParametrizedActivation", "Softmax"


@dataclass(frozen=True, eq=False)
class Constant:
    """`data` is as the file has it, before any `quantiser`. A `precision` is one that hls4ml fixes itself."""

    data: Array
    quantiser: Precision | None = None
    precision: Precision | None = None

    @property
    def quantised(self) -> Array:
        kind = self.quantiser
        if kind is None:
            return self.data
        if kind.is_binary:
            return np.where(self.data >= 0, 1, -1)
        levels = np.clip(self.data * 2.0**-kind.exponent, float(kind.limit[0]), float(kind.limit[1]))
        return (np.floor if kind.rounding == "TRN" else np.rint)(levels) * 2.0**kind.exponent

    @property
    def is_clipped(self) -> bool:
        return bool(self.quantiser and (np.abs(self.quantised - self.data) > 2.0**self.quantiser.exponent).any())

    def is_by_channel(self, axis: int) -> bool:
        return all(n == 1 for place, n in enumerate(compressed(self.data).shape[::-1], 1) if -place != axis)

    def is_all(self, value: int) -> bool:
        return bool((self.data == value).all())


@dataclass(eq=False)
class HlsLayer:
    """Its constants broadcast against the file's tensors, whose channels lie on `axis`."""

    settings: Settings
    node: FileNode
    inputs: list[HlsLayer]
    function: str = ""
    constants: dict[str, Constant] = field(default_factory=dict)
    axis: int = -1

    origin: Settings | None = None
    """Those of the node, if hls4ml has made another layer of that."""

    tensor: str = ""
    """The file's name for its result, if the file has that."""

    quantiser: Precision | None = None
    """A quantiser's type, which takes the place of its result's."""

    typed_by: Settings | None = None
    """Those of an earlier node, if it has that one's result type."""

    fused: list[HlsLayer] = field(default_factory=list)
    """The later layers that it took in, as it may only while its result has no type."""

    is_widened: bool = False
    """Whether it has taken in an earlier layer whose constants were by element."""

    doubt: str = ""
    """Why it is not modelled."""

    @property
    def kind(self) -> str:
        return self.settings.kind

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def result(self) -> Precision | None:
        """None if it is left to be inferred."""
        return self.quantiser or (self.typed_by or self.settings).precision("result")

    def place(self, variable: str, is_attribute: bool = False) -> Place:
        """Where a type must be written for this layer to get it."""
        source = self.typed_by if variable == "result" and self.typed_by else self.origin
        if source is None or (source is self.origin and self.has_siblings and not self.inherits(variable)):
            return Place(self.name, self.kind, variable, is_attribute)
        return Place(source.name, source.kind, variable, is_attribute, self.name * (source is self.origin))

    @property
    def is_by_element(self) -> bool:
        """Whether hls4ml holds its constants once for each element, and not for each channel."""
        return self.kind == "ApplyAlpha" or self.is_widened

    @property
    def has_siblings(self) -> bool:
        """A quantiser becomes up to three layers."""
        return self.origin is not None and self.origin.kind in ("BipolarQuant", "Quant")

    def inherits(self, variable: str) -> bool:
        return self.settings.inherited is not None and variable in self.settings.inherited.precisions

    def become(self, kind: str, prefix: str) -> None:
        """Turns it into a layer of another class, which inherits its section."""
        self.origin, self.settings = self.settings, derived(self.settings, f"{prefix}_{self.name}", kind)


def derived(origin: Settings, name: str, kind: str) -> Settings:
    return Settings(origin.config, name, kind, origin.config.section(origin.name, origin.kind))


Pass = Callable[["Design", HlsLayer], bool]
"""Says whether it changed the design."""


@dataclass
class Design:
    """The layers in running order, and the model's outputs by name."""

    config: Config
    is_converted: bool
    layers: list[HlsLayer] = field(default_factory=list)
    outputs: dict[str, HlsLayer] = field(default_factory=dict)

    @property
    def is_streamed(self) -> bool:
        return self.config.io_type == "io_stream"

    def readers(self, layer: HlsLayer) -> list[HlsLayer]:
        return [other for other in self.layers for source in other.inputs if source is layer]

    def uses(self, layer: HlsLayer) -> int:
        return len(self.readers(layer)) + sum(output is layer for output in self.outputs.values())

    def redirect(self, old: HlsLayer, new: HlsLayer) -> None:
        for reader in self.readers(old):
            if reader is not new:
                reader.inputs = [new if source is old else source for source in reader.inputs]
        self.outputs = {name: new if output is old else output for name, output in self.outputs.items()}

    def remove(self, layer: HlsLayer) -> None:
        """Its readers get its input."""
        self.redirect(layer, layer.inputs[0])
        self.layers.remove(layer)

    def absorb(self, layer: HlsLayer) -> None:
        """The layer before it does its work."""
        before = layer.inputs[0]
        before.tensor, before.fused = layer.tensor, [*before.fused, layer]
        self.remove(layer)

    def insert(self, layer: HlsLayer, after: HlsLayer) -> None:
        self.redirect(after, layer)
        layer.inputs, layer.tensor, after.tensor = [after], after.tensor, ""
        self.layers.insert(self.layers.index(after) + 1, layer)

    def unknown_unless_one_reader(self, layer: HlsLayer) -> None:
        """hls4ml joins a new layer only to the first reader that has the old one as its first operand."""
        is_first = all(reader.inputs[0] is layer for reader in self.readers(layer))
        unknown_unless(self.uses(layer) <= 1 and is_first, "hls4ml loses a scale at a branch, or in a second operand")

    def rewrite(self, *passes: Pass) -> None:
        """As hls4ml does, it goes back to the first pass after each change."""
        while any(self._apply(each, layer) for each in passes for layer in self.layers):
            pass

    def _apply(self, each: Pass, layer: HlsLayer) -> bool:
        try:
            return not any(one.doubt for one in (layer, *layer.inputs)) and each(self, layer)
        except NotModelled as error:
            layer.doubt = str(error)
            return False
