"""A node as a profile sees it: its types, and the sizes that a formula can name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from prover.claims.formulas import evaluate
from prover.graph.model import Graph, Node
from prover_encodings.algebra import signed_bits
from prover_encodings.operators.averages import RescaledSum
from prover_encodings.operators.linear import Linear
from prover_encodings.operators.movement import Transpose
from prover_encodings.shapes import Shape, is_fixed, size
from prover_encodings.sites import INTEGER_TYPES, Mac, Recorder, Role, type_limit
from prover_encodings.stage import Stage
from prover_encodings.window import Slide, Taps


class Lacking(Exception):
    """A node has no such size, as a pool has no bias."""


class Undecided(Exception):
    """A formula has no one value at a node. The message says why."""


@dataclass(frozen=True)
class ClaimedNode:
    graph: Graph
    index: int
    at: Recorder

    @property
    def node(self) -> Node:
        return self.graph.nodes[self.index]

    def value(self, formula: str) -> int:
        try:
            return evaluate(formula, lambda name: int(SIZES[name](self)))
        except ZeroDivisionError:
            raise Undecided(f"{formula!r} divides by 0") from None

    @property
    def sum_bits(self) -> int:
        """The width of the format's own accumulator."""
        return next((signed_bits(*s.limit) for s in self.at.sites if s.role is Role.ACC and s.limit), 0)

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.at.mac.taps.kernel if self.at.mac else ()

    @property
    def is_depthwise(self) -> bool:
        mac = self.at.mac
        return mac is not None and bool(self.kernel) and mac.weights.shape == (mac.taps.groups, *self.kernel, 1)

    @property
    def is_dilated(self) -> bool:
        return self.at.mac is not None and any(slide.dilation > 1 for slide in self.at.mac.taps.window)

    @property
    def is_shared(self) -> bool:
        """Whether the input or a result is anything but a link from one node to one other."""
        graph, node = self.graph, self.node
        return any(
            t not in graph.producers or t in graph.outputs or sum(n.inputs.count(t) for n in graph.nodes) != 1
            for t in (*node.inputs[:1], *node.outputs)
        )

    @property
    def mac(self) -> Mac:
        """The weighted sum."""
        return _present(self.at.mac)

    @property
    def sum(self) -> Mac:
        """The weighted sum, or else the first."""
        return self.at.mac or _present(next(iter(self.at.sums), None))

    @property
    def requantiser(self) -> Any:
        return _present(getattr(self.node.operator, "requantiser", None))

    @property
    def exponents(self) -> tuple[int, ...]:
        """For each factor of the requantiser, the least `e` such that it is below `2^e`."""
        if factors := getattr(self.requantiser, "factor", None):
            return tuple(math.frexp(factor)[1] for factor in factors)
        return _present(getattr(self.requantiser, "exponent", None))

    def undecided_unless_fixed(self) -> None:
        """By the graph's own shapes, so that a search at some size of a free input sees the same rules."""
        if not all(is_fixed(operand.shape) for operand in self.at.inputs):
            raise Undecided("it depends on a free length; give --shape")


def _present(part: Any) -> Any:
    if part is None:
        raise Lacking
    return part


def _operand(layer: ClaimedNode, place: int) -> Shape:
    return _present(layer.at.inputs[place].shape if place < len(layer.at.inputs) else None)


def _result(layer: ClaimedNode) -> Shape:
    return _present(next(iter(layer.at.outputs), None)).shape


def _length(layer: ClaimedNode, axis: int, place: int = 0) -> int:
    """Axes that an operand lacks have length 1."""
    shape = _operand(layer, place)
    length = shape[axis] if -len(shape) <= axis else 1
    if length is None:
        raise Undecided("it depends on a free length; give --shape")
    return length


def _elements(layer: ClaimedNode) -> int:
    layer.undecided_unless_fixed()
    return size(_operand(layer, 0))


def _output_elements(layer: ClaimedNode) -> int:
    layer.undecided_unless_fixed()
    return size(_result(layer))


def _kept_axes(layer: ClaimedNode) -> int:
    """How many of the first axes a transposition leaves in place."""
    operator = layer.node.operator
    if not isinstance(operator, Transpose):
        raise Lacking
    return next((place for place, axis in enumerate(operator.axes) if axis != place), len(operator.axes))


def _reduced(layer: ClaimedNode, axis: int) -> int:
    """The length of an axis that a mean or sum runs along, and 1 for any other."""
    operator = layer.node.operator
    if not isinstance(operator, RescaledSum):
        raise Lacking
    return _length(layer, axis) if axis + len(_operand(layer, 0)) in operator.axes else 1


def _taps(layer: ClaimedNode) -> Taps:
    """Of the sum, or of a pool that has none."""
    if layer.at.sums:
        return layer.sum.taps
    return Taps(_present(getattr(layer.node.operator, "window", None)), getattr(layer.node.operator, "axis", -1))


def _slide(layer: ClaimedNode, axis: int) -> Slide:
    """The operator's own, since a sum may be written in a mirror."""
    window = getattr(layer.node.operator, "window", None) or _taps(layer).window
    return _present((Slide(1), *window)[axis] if window else None)


def _of_slide(layer: ClaimedNode, axis: int, field: str) -> int:
    return getattr(_slide(layer, axis), field)


def _side(layer: ClaimedNode, axis: int) -> int:
    """A window along one axis has a height of 1."""
    _slide(layer, axis)
    layer.undecided_unless_fixed()
    return (1, *_taps(layer).spatial(_operand(layer, 0)))[axis] or 1


def _output_side(layer: ClaimedNode, axis: int) -> int:
    return _slide(layer, axis).outputs(_side(layer, axis))


def _channels(layer: ClaimedNode) -> int:
    return _taps(layer).channels(layer.sum.x.shape if layer.at.sums else _operand(layer, 0))


def _pixels(layer: ClaimedNode) -> int:
    layer.undecided_unless_fixed()
    taps = _taps(layer)
    lengths = taps.spatial(_operand(layer, 0)) if taps.window else ()
    return math.prod(slide.outputs(n or 1) for slide, n in zip(taps.window, lengths, strict=True))


def _batch(layer: ClaimedNode) -> int:
    layer.undecided_unless_fixed()
    taps = _taps(layer)
    return size(taps.channels_last(layer.sum.x.shape if layer.at.sums else _operand(layer, 0))[: -1 - len(taps.window)])


def _has_bias(layer: ClaimedNode) -> bool:
    """A reader stands a lone 0 in for a bias that the file does not have."""
    bias = layer.mac.bias.data
    return len(layer.at.inputs) > 2 and (_operand(layer, 2) != () or bias is None or bool(bias.any()))


def _bias_bits(layer: ClaimedNode) -> int:
    has_operand = layer.mac and len(layer.at.inputs) > 2
    return signed_bits(*type_limit(layer.at.inputs[2].dtype)) if has_operand else 0


def _is_offset(zero: Stage) -> bool:
    return zero.data is None or bool(np.any(zero.data))


def _weight_zero(layer: ClaimedNode) -> list[Stage]:
    return list(layer.at.operands[4:5]) if isinstance(layer.node.operator, Linear) else []


def _is_clamped(layer: ClaimedNode) -> bool:
    return layer.requantiser.clamp not in (None, type_limit(layer.at.outputs[0].dtype))


def _along_both_axes(name: str, function: Callable[..., int]) -> dict[str, Callable[[ClaimedNode], int]]:
    return {name.format(side): partial(function, axis=axis) for side, axis in (("height", -2), ("width", -1))}


SIZES: dict[str, Callable[[ClaimedNode], int]] = {
    # Of the operands, whatever the node.
    "rank": lambda layer: len(_operand(layer, 0)),
    "elements": _elements,
    **{f"axis_{n}": partial(_length, axis=-n) for n in range(1, 5)},
    "other_rank": lambda layer: len(_operand(layer, 1)),
    **{f"other_axis_{n}": partial(_length, axis=-n, place=1) for n in range(1, 5)},
    "output_rank": lambda layer: len(_result(layer)),
    "output_elements": _output_elements,
    "float_input": lambda layer: any(operand.dtype not in INTEGER_TYPES for operand in layer.at.inputs[:1]),
    "kept_axes": _kept_axes,
    **{f"reduced_{n}": partial(_reduced, axis=-n) for n in range(1, 5)},
    # Of a window.
    "batch": _batch,
    "channels": _channels,
    "pixels": _pixels,
    "positions": lambda layer: math.prod(_taps(layer).kernel),
    **_along_both_axes("{}", _side),
    **_along_both_axes("output_{}", _output_side),
    **_along_both_axes("kernel_{}", partial(_of_slide, field="kernel")),
    **_along_both_axes("stride_{}", partial(_of_slide, field="stride")),
    **_along_both_axes("dilation_{}", partial(_of_slide, field="dilation")),
    "pad_top": partial(_of_slide, axis=-2, field="before"),
    "pad_bottom": partial(_of_slide, axis=-2, field="after"),
    "pad_left": partial(_of_slide, axis=-1, field="before"),
    "pad_right": partial(_of_slide, axis=-1, field="after"),
    # Of a sum.
    "taps": lambda layer: size(layer.sum.weights.shape[1:]),
    "groups": lambda layer: layer.sum.taps.groups,
    "output_channels": lambda layer: size(layer.sum.weights.shape[:1]),
    "has_bias": _has_bias,
    "bias_bits": _bias_bits,
    "variable_weights": lambda layer: layer.mac.stored_weights.data is None,
    "variable_bias": lambda layer: layer.mac.bias.data is None,
    "variable_input_zero": lambda layer: layer.mac.x_zero.data is None,
    "variable_weight_zero": lambda layer: any(zero.data is None for zero in _weight_zero(layer)),
    "input_offset": lambda layer: _is_offset(layer.mac.x_zero),
    "weight_offset": lambda layer: any(map(_is_offset, _weight_zero(layer))),
    "in_floats": lambda layer: getattr(layer.node.operator, "in_floats", False),
    "exact_on_x86": lambda layer: getattr(layer.node.operator, "exact_on_x86", False),
    # Of a requantisation.
    "output_zero": lambda layer: layer.requantiser.zero_point,
    "factors": lambda layer: len(layer.exponents),
    "exponent": lambda layer: max(layer.exponents),
    "clamped": _is_clamped,
}
"""By the name that a formula uses. docs/profiles.md says what each means."""
