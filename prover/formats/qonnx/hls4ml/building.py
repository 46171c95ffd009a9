"""Writes a design's layers as operators."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from prover.errors import InputError
from prover.formats.hls4ml.config import Config
from prover.formats.hls4ml.precision import Precision
from prover.formats.onnx.reader import graph_of
from prover.formats.onnx.scope import Scope
from prover.formats.onnx.translation import with_inputs
from prover.formats.onnx.values import Value
from prover.formats.reading.call import NotModelled, unknown_unless
from prover.graph.model import Graph
from prover_encodings.algebra import Interval
from prover_encodings.errors import InvalidOperator, NeedsShape
from prover_encodings.operators.conversion import Foreign

from ..context import Network, with_types
from ..datatypes import DataType
from ..signals import MOST, Signal
from ..steps import as_floats, rounded
from . import elementwise, sums
from .cleanup import QUANTISERS, cleaned, op_of
from .datapath import Datapath, Fixed, Register
from .fusion import fuse
from .layers import ACTIVATIONS, AFFINE, CONVOLUTIONS, Design, HlsLayer
from .parsing import parsed
from .scales import move_scales

_BUILDERS: dict[str, Callable[..., Fixed]] = {
    **dict.fromkeys(ACTIVATIONS, elementwise.activation),
    **dict.fromkeys(AFFINE, elementwise.affine),
    **dict.fromkeys(CONVOLUTIONS, sums.convolution),
    **dict.fromkeys(("GlobalPooling1D", "GlobalPooling2D"), sums.global_pool),
    **dict.fromkeys(("Pooling1D", "Pooling2D"), sums.pool),
    **dict.fromkeys(("ZeroPadding1D", "ZeroPadding2D"), elementwise.padding),
    "Concatenate": elementwise.concatenation,
    "Dense": sums.dense,
    "Merge": elementwise.merge,
    "Reshape": elementwise.reshape,
    "Resize": elementwise.resize,
    "Transpose": elementwise.transpose,
}
_FLOAT_ROUNDINGS = {
    "TRN": ("floor", 0),
    "TRN_ZERO": ("truncate", 0),
    "RND": ("floor", 1),
    "RND_ZERO": ("half_inward", 0),
    "RND_INF": ("away", 0),
    "RND_MIN_INF": ("ceil", 1),
    "RND_CONV": ("even", 0),
}
"""How a float is rounded, and to how many more bits than the type has, which a cast then takes off."""

_WIDEST_INPUT = MOST >> 3


@dataclass(frozen=True)
class _Lost:
    """Stands for the result of a layer that is not modelled, and for all that follows from it."""

    layer: HlsLayer
    reason: str


def build(exact: Scope, network: Network, config: Config) -> tuple[Graph, list[Register]]:
    """`exact` is the model as QONNX has it. There are registers only if the configuration is provisional."""
    design = parsed(exact, cleaned(exact, config), config)
    move_scales(design)
    fuse(design)
    builder = _Builder(exact, network, design)
    for layer in design.layers:
        builder.add(layer)
    return builder.finish(), builder.registers


def _in_steps(path: Datapath, x: Value, kind: Precision, limit: Interval) -> Fixed:
    """Floats within a limit, ready to be cast to a type."""
    mode, extra = _FLOAT_ROUNDINGS[kind.rounding]
    exponent, (lo, hi) = kind.exponent - extra, (float(end << extra) for end in limit)
    return Fixed(rounded(path.call, Signal(x).then("divide", 2.0**exponent), lo, hi, mode), exponent)


class _Builder:
    def __init__(self, exact: Scope, network: Network, design: Design) -> None:
        self.exact, self.network, self.design = exact, network, design
        self.scope = with_inputs(exact.file, network.options, 1 if exact.has_batch else None)
        self.results: dict[HlsLayer, Fixed | _Lost] = {}
        self.input_types: dict[str, DataType] = {}
        self.registers: list[Register] = []
        if not design.config.io_type:
            text = "hls4ml builds it for Vitis or Vivado with io_parallel; a project's hls4ml_config.yml would say"
            self.scope.draft.assume("default", text)

    def add(self, layer: HlsLayer) -> None:
        operands = [self.results[source] for source in layer.inputs]
        if lost := next((x for x in operands if isinstance(x, _Lost) and x.reason), None):
            self.results[layer] = lost
        elif layer.kind == "Constant":
            self.results[layer] = _Lost(layer, "")
        else:
            try:
                self.results[layer] = self._built(layer, [x for x in operands if isinstance(x, Fixed)])
            except (NotModelled, NeedsShape) as error:
                reason = self.scope.ask_for_shape() if isinstance(error, NeedsShape) else str(error)
                is_constant = len(operands) == 1 and isinstance(operands[0], _Lost) and not layer.doubt
                self.results[layer] = _Lost(layer, "" if is_constant else reason)
            except InvalidOperator as error:
                raise InputError(f"node {layer.node.name!r} ({layer.node.op!r}): {error}") from None

    def _built(self, layer: HlsLayer, operands: list[Fixed]) -> Fixed:
        config, known = self.design.config, self.exact.values
        unknown_unless(not layer.doubt, layer.doubt)
        unknown_unless(
            config.backend.lower() in ("", "vitis", "vivado", "vivadoaccelerator"), f"of the backend {config.backend}"
        )
        unknown_unless(config.io_type in ("", "io_parallel", "io_stream"), f"of the IOType {config.io_type}")
        unknown_unless(not config.own_flow, f"the configuration's {config.own_flow} changes what hls4ml builds")
        unknown_unless(len(operands) == len(layer.inputs), "hls4ml cannot take its constant in")
        unknown_unless(layer.kind in ("Input", *_BUILDERS), "hls4ml has no such layer")
        inputs = [replace(known[name], tensor=None) if name in known else None for name in layer.node.inputs]
        path = Datapath(self.design, layer, self.scope.call(layer.node, inputs), self.registers)
        result = self._input(path) if layer.kind == "Input" else _BUILDERS[layer.kind](path, *operands)
        if layer in self.design.outputs.values() or (layer.tensor in known and layer.kind != "Input"):
            self._name(path, result)
        return result

    def _name(self, path: Datapath, result: Fixed) -> None:
        """Its integers, and the floats that they stand for. A bit leaves the design as 0 or 1."""
        layer, tensors = path.layer, self.scope.draft.tensors
        outputs = [name for name, last in self.design.outputs.items() if last is layer]
        name, signal = "".join(outputs[:1]) or layer.tensor, result.signal.then("multiply", 2.0**result.exponent)
        if result.root.tensor is not None and not tensors[result.root.tensor].name:
            self.scope.change(result.root, name=f"{name}.levels")
        if outputs and result.kind.is_binary:
            signal = signal.then("add", 1).then("divide", 2)
        for each in outputs or [name]:
            self.scope.values[each] = as_floats(path.call, signal)
            self.scope.change(self.scope.values[each], name=each)

    def _input(self, path: Datapath) -> Fixed:
        """Unless the file, the user or a run says what it holds, it is taken to hold only values of its type."""
        name, options = path.layer.node.name, self.network.options
        value, kind = self.scope.values[name], path.layer.result or path.config.default
        unknown_unless(
            value.dtype == "float32" and -100 < kind.exponent < 60,
            "it is no float32, or its type is too fine or coarse",
        )
        unknown_unless(max(map(abs, kind.limit)) < _WIDEST_INPUT, "its type is too wide")
        is_free = options.supplied is not None or {"", name} & options.ranged or name in options.fed
        if name not in options.fed and (stated := self.network.types.get(name)):
            self._assume_type(name, stated)
        elif not is_free:
            if path.config.provisional and (wider := self._for_its_quantiser(name, kind)) != kind:
                kind = kind if path.layer.settings.singles_out("result") else path.note("result", wider)
            self._assume_type(name, DataType(str(kind), kind.limit, unit=2.0**kind.exponent))
            return path.cast(_in_steps(path, value, kind, kind.limit), kind)
        levels = _in_steps(path, value, kind, (-_WIDEST_INPUT, _WIDEST_INPUT))
        if path.config.provisional:
            site = len(self.scope.draft.nodes), "result"
            self.registers.append(Register(path.layer.place("result"), kind, site, may_shrink=False))
        return path.cast(levels, kind, "result")

    def _assume_type(self, name: str, kind: DataType) -> None:
        self.input_types[name] = kind
        self.scope.draft.assume("input-range", f"input {name!r} holds only values of its type, {kind.name}")

    def _for_its_quantiser(self, name: str, kind: Precision) -> Precision:
        """Wide enough for all that the model tells apart in an input."""
        for node in self.exact.readers[name]:
            if node.op in ("Flatten", "Reshape", "Transpose"):
                kind = self._for_its_quantiser(node.outputs[0], kind)
            elif op_of(node) in QUANTISERS and (signal := self.network.signals.get(node.outputs[0])):
                least, most = signal.span
                kind = kind.widened((kind.level(float(least.min())), kind.level(float(most.max()))), kind.exponent)
        return kind

    def finish(self) -> Graph:
        for name, last in self.design.outputs.items():
            if isinstance(lost := self.results[last], _Lost):
                node, reason = lost.layer.node, lost.reason or "it is a constant"
                self.scope.call(node, ()).warn_not_modelled(reason)
                shaped = Value("float32", self.exact.values[name].shape)
                (value,) = self.scope.unknown([], [shaped], Foreign(reason=reason), node.name, node.proto.op_type)
                self.scope.values[name] = value
                self.scope.change(value, name=name)
        return with_types(graph_of(self.scope), self.input_types)
