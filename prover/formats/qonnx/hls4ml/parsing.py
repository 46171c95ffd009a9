"""Makes hls4ml's first layers of a model's nodes."""

import math
from dataclasses import replace

import msgspec
import numpy as np
from onnx import helper

from prover.formats.hls4ml.config import Config, Settings
from prover.formats.hls4ml.precision import BINARY, Precision
from prover.formats.onnx.protos import Array
from prover.formats.onnx.scope import FileNode, Scope
from prover.formats.reading.call import NotModelled, unknown_unless

from .cleanup import QUANTISERS, Cleaned, is_channels_last, op_of, rank_of
from .layers import Constant, Design, HlsLayer, derived

_KINDS = {
    **dict.fromkeys(("Add", "Div", "Max", "Min", "Mul", "Sub", "Sum"), "Merge"),
    **dict.fromkeys(("AveragePool", "MaxPool"), "Pooling{}D"),
    **dict.fromkeys(("Flatten", "Reshape"), "Reshape"),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), "GlobalPooling{}D"),
    **dict.fromkeys(("IntQuant", "Quant"), "Quant"),
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh"), "Activation"),
    **{op: op for op in ("BatchNormalization", "BipolarQuant", "Conv", "MatMul", "Resize", "Softmax", "Transpose")},
    "Concat": "Concatenate",
    "LeakyRelu": "ParametrizedActivation",
    "Pad": "ZeroPadding{}D",
}
_WITH_OPERANDS = "Concatenate", "Conv", "MatMul", "Merge"
_KEEP_CHANNELS_LAST = "BatchNormalization", "Conv", "LeakyRelu", "MaxPool", "Relu", "Sigmoid", "Tanh"
_KEEP_IT_WITH_SCALARS = "Add", "Div", "Mul", "Quant", "Sub"


def parsed(exact: Scope, model: Cleaned, config: Config) -> Design:
    parser = _Parser(exact, model, config)
    for name in (exact.draft.tensors[index].name for index in exact.draft.inputs):
        node = FileNode.of(helper.make_node("Input", [], [name], name))
        parser.add(HlsLayer(Settings(config, model.names[name], "Input"), node, []))
    for node in model.nodes:
        parser.parse(node)
    design = parser.design
    design.outputs = {name: parser.operand(name) for name in exact.outputs}
    parser.expand_quantisers()
    if model.is_converted:
        parser.restore_layout()
    return design


class _Parser:
    def __init__(self, exact: Scope, model: Cleaned, config: Config) -> None:
        self.exact, self.model, self.config = exact, model, config
        self.design = Design(config, model.is_converted)
        self.writers: dict[str, HlsLayer] = {}
        self.transposes = {node.outputs[0]: node for node in model.transposes}
        self.first_settings: dict[FileNode, Settings] = {}

    def add(self, layer: HlsLayer) -> None:
        layer.tensor = layer.node.outputs[0]
        self.design.layers.append(layer)
        self.writers |= dict.fromkeys(layer.node.outputs, layer)
        self.first_settings[layer.node] = layer.settings

    def operand(self, name: str) -> HlsLayer:
        if name in self.writers:
            return self.writers[name]
        if transpose := self.transposes.get(name):
            quantiser = self.writers[transpose.inputs[0]]
            stored, axes = quantiser.inputs[0].constants["value"], transpose.get("perm", ()) or None
            for layer in quantiser, quantiser.inputs[0]:
                for key, constant in layer.constants.items():
                    shaped = constant.data.reshape((1,) * (stored.data.ndim - constant.data.ndim) + constant.data.shape)
                    layer.constants[key] = Constant(np.transpose(shaped, axes))
            return quantiser
        node = FileNode.of(helper.make_node("Constant", [], [name], name))
        layer = HlsLayer(Settings(self.config, name, "Constant"), node, [])
        layer.constants["value"] = Constant(np.atleast_1d(self.model.constants[name]))
        self.design.layers.append(layer)
        return layer

    def constant(self, node: FileNode, place: int) -> Array:
        name = (*node.inputs, *[""] * place)[place]
        unknown_unless(name in self.model.constants, f"input {place} is not a plain constant")
        return np.atleast_1d(self.model.constants[name])

    def parse(self, node: FileNode) -> None:
        op = op_of(node)
        if op in ("Dropout", "Identity") and len(node.outputs) == 1:
            self.writers[node.outputs[0]] = self.operand(node.inputs[0])
            return
        rank = rank_of(self.exact, "".join(node.inputs[:1]))
        kind = _KINDS.get(op, "").format(rank - 2)
        operands = node.reads if kind in _WITH_OPERANDS else node.reads[:1]
        layer = HlsLayer(Settings(self.config, self.model.names[node], kind), node, [*map(self.operand, operands)], op)
        layer.axis = -1 if is_channels_last(node) or rank < 2 else 1 - rank
        self.add(layer)
        try:
            unknown_unless(
                kind and (node.op == op or is_channels_last(node) or op in QUANTISERS), "hls4ml's is not known"
            )
            self._complete(layer, rank)
        except NotModelled as error:
            layer.doubt = str(error)

    def _complete(self, layer: HlsLayer, rank: int) -> None:
        node = layer.node
        if self.model.is_converted and rank > 2:
            unknown_unless(self._keeps_channels_last(layer), "give the model as qonnx-to-channels-last writes it")
        if layer.kind in ("Resize", "Transpose"):
            layer.typed_by = self.first_settings.get(layer.inputs[0].node)
        if layer.kind in ("BipolarQuant", "Quant"):
            names = ("scale", "zero", "bits") if layer.kind == "Quant" else ("scale",)
            layer.constants = {name: Constant(self.constant(node, place)) for place, name in enumerate(names, 1)}
        if layer.kind == "BatchNormalization":
            gamma, beta, mean, variance = (self.constant(node, place) for place in range(1, 5))
            with np.errstate(all="ignore"):
                scale = gamma / np.sqrt(variance + node.get("epsilon", 1e-5))
                bias = beta - scale * mean
            shape = (-1, *(1,) * (-1 - layer.axis))
            layer.constants = {"scale": Constant(scale.reshape(shape)), "bias": Constant(bias.reshape(shape))}

    def _keeps_channels_last(self, layer: HlsLayer) -> bool:
        """Whether qonnx would leave no Transpose beside it. Such a one has a type, and keeps layers from fusing."""
        node = layer.node
        readers = self.exact.readers[node.outputs[0]]
        if len(self.exact.readers[node.inputs[0]]) > 1:
            return False
        if layer.kind == "Reshape":
            return len(readers) == 1 and readers[0].op in ("Gemm", "MatMul") and node.op == "Flatten"
        if layer.function in _KEEP_IT_WITH_SCALARS:
            constants = [self.model.constants.get(name) for name in node.inputs[1:]]
            is_weights = node.inputs[0] in self.model.constants
            return is_weights or all(data is not None and data.size == 1 for data in constants)
        return node.op in _KEEP_CHANNELS_LAST or node.inputs[0] in self.model.constants

    def restore_layout(self) -> None:
        """qonnx ends an image with a Transpose, which here only has to give it a type."""
        for name, last in self.design.outputs.items():
            if rank_of(self.exact, name) > 2:
                layer = HlsLayer(Settings(self.config, "Transpose_1", "Transpose"), last.node, [], "cast")
                layer.typed_by = self.first_settings.get(last.node)
                self.design.insert(layer, last)

    def expand_quantisers(self) -> None:
        """A type holds a scale that is one power of two. Any other is applied by layers around the quantiser."""
        quantisers = [
            layer for layer in self.design.layers if layer.kind in ("BipolarQuant", "Quant") and not layer.doubt
        ]
        leaked: dict[str, str] = {}
        for layer in sorted(quantisers, key=lambda layer: _exponent(layer) is None):
            try:
                self._expand(layer, leaked)
            except NotModelled as error:
                layer.doubt = str(error)

    def _expand(self, layer: HlsLayer, leaked: dict[str, str]) -> None:
        """hls4ml writes a quantiser's type into a section that the whole class shares, if it has none of its own.

        That is `leaked` to the layers that apply other quantisers' scales.
        """
        design, origin, source = self.design, layer.settings, layer.inputs[0]
        exponent, scale = _exponent(layer), layer.constants["scale"].data
        zero = layer.constants["zero"].data if layer.kind == "Quant" else np.array(0)
        unknown_unless(exponent is None or not zero.any(), "hls4ml drops a zero point if the scale is a power of two")
        kind = _precision(layer, exponent or 0)
        own, of_class = self.config.names.get(origin.name), self.config.types.get(origin.kind)
        shares = layer.kind == "Quant" and of_class and of_class.precisions and not (own and own.precisions)

        def affine(suffix: str, scale: Array, bias: Array) -> HlsLayer:
            settings = derived(origin, f"{origin.name}_{suffix}", "ApplyAlpha")
            if shares and settings.inherited:
                precisions = {**settings.inherited.precisions, **leaked}
                settings = replace(
                    settings, inherited=msgspec.structs.replace(settings.inherited, precisions=precisions)
                )
            constants = {"scale": Constant(scale), "bias": Constant(bias)}
            return HlsLayer(settings, layer.node, [], constants=constants, origin=origin)

        if source.kind == "Constant":
            stored = source.constants["value"]
            unknown_unless(
                stored.quantiser is None and design.uses(layer) == 1, "its constant is quantised or used twice"
            )
            is_scaled = exponent is None and not kind.is_binary
            source.constants["value"] = Constant(stored.data / scale + zero if is_scaled else stored.data, kind)
            design.remove(layer)
            if exponent is None:
                design.insert(affine("rescale", scale, -zero * scale), source)
            return
        if exponent is None:
            design.unknown_unless_one_reader(layer)
            if not kind.is_binary:
                design.unknown_unless_one_reader(source)
                name = source.tensor
                design.insert(first := affine("scale", 1 / scale, zero), source)
                source.tensor, first.tensor = name, ""
            design.insert(affine("rescale", scale, -zero * scale), layer)
        elif shares:
            leaked["result"] = str(kind)
        layer.origin, layer.settings = origin, derived(origin, f"{origin.name}_act", "Activation")
        layer.function, layer.quantiser, layer.constants = "sign" if kind.is_binary else "linear", kind, {}


def _exponent(layer: HlsLayer) -> int | None:
    """Of a quantiser's scale, if its type can hold that."""
    scale = layer.constants["scale"].data
    mantissa, exponent = math.frexp(scale.flat[0])
    if mantissa != 0.5 or (scale != scale.flat[0]).any() or (layer.kind == "BipolarQuant" and exponent != 1):
        return None
    return exponent - 1


def _precision(layer: HlsLayer, exponent: int) -> Precision:
    if layer.kind == "BipolarQuant":
        return BINARY
    node, bits = layer.node, layer.constants["bits"].data
    signed, narrow, mode = node.get("signed", 1), node.get("narrow", 1), node.get("rounding_mode", "ROUND")
    unknown_unless(
        node.has("signed") and node.has("narrow"), "hls4ml has other defaults for signed and narrow than QONNX"
    )
    unknown_unless(node.has("rounding_mode"), "hls4ml needs it to have a rounding_mode")
    unknown_unless(bits.size == 1 and (bits > 1 or not signed), "hls4ml has no such bit width")
    unknown_unless(signed or not narrow, "hls4ml has no narrow unsigned type")
    unknown_unless(mode in ("FLOOR", "ROUND"), f"hls4ml has no rounding mode {mode}")
    rounds = mode == "ROUND"
    return Precision(
        int(bits.item()), exponent, bool(signed), "RND_CONV" if rounds else "TRN", "SAT_SYM" if narrow else "SAT"
    )
