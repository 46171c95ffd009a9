"""Describes a WHG network from numpy arrays."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prover.errors import InputError, within
from prover.graph.draft import Draft, Output
from prover.graph.model import Graph, Tensor
from prover.graph.program import checked
from prover.words import counted
from prover_encodings.algebra import contains, signed
from prover_encodings.errors import InvalidOperator
from prover_encodings.operators import linear, movement, pointwise, pooling
from prover_encodings.operators.base import Operator
from prover_encodings.operators.requantisers import Shift
from prover_encodings.window import Slide

Pair = int | Sequence[int]
P = ParamSpec("P")
R = TypeVar("R")


def _checking(method: Callable[P, R]) -> Callable[P, R]:
    @wraps(method)
    def checked_method(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(*args, **kwargs)
        except InvalidOperator as error:
            raise InputError(f"{method.__name__}: {error}") from None

    return checked_method


class Builder:
    """Each method adds a node and returns a handle to its result; `build` returns the graph.

    Tensors are channels x height x width, or flat vectors. Weights are laid out as in PyTorch.
    Requantisation is `((acc * multiplier + offset) >> shift) + zero_point`, where each of the first
    three is one value or one for each output channel. Padding is one number, (height, width), or
    (top, bottom, left, right).
    """

    def __init__(self) -> None:
        self._draft = Draft()

    def input(self, shape: int | Sequence[int | None], lo: int, hi: int, *, name: str = "") -> int:
        """A number of channels leaves height and width free; a sequence gives the whole shape."""
        lengths = (shape, None, None) if isinstance(shape, int | np.integer) else shape
        whole = tuple(None if n is None else _whole(n) for n in lengths)
        return self._draft.input(Tensor(name, "int64", whole, limit=(_whole(lo), _whole(hi))))

    def state(self, initial: ArrayLike, *, bits: int = 64, name: str = "") -> int:
        """A tensor of 8, 16, 32 or 64 signed bits that lasts from one step of a stream to the next. See `assign`."""
        values = _whole_numbers(initial)
        if bits not in (8, 16, 32, 64) or not values.size:
            raise InputError("a state has at least one value, of 8, 16, 32 or 64 bits")
        if not contains(signed(bits), (int(values.min()), int(values.max()))):
            raise InputError(f"a state's initial value does not fit its {bits} bits")
        return self._draft.state(Tensor(name, f"int{bits}", values.shape, values.astype(f"int{bits}")))

    def assign(self, state: int, value: int) -> None:
        """Makes a value the state's in the next step, and claims that it fits."""
        own = self._tensor(state)
        if state not in self._draft.states or self._draft.states[state].next != state:
            raise InputError(f"tensor {own.name or state} is no state, or has been assigned already")
        if self._tensor(value).dtype != own.dtype:
            store = pointwise.Requantise(Shift((1,), (0,), (0,)), self._channel_axis(value))
            (value,) = self._draft.node(store, [value], Output(own.dtype), name=f"{own.name or state}.next")
        self._draft.assign(state, value)

    def constant(self, values: ArrayLike) -> int:
        return self._draft.constant(_whole_numbers(values))

    @_checking
    def conv(
        self, x: int, weights: ArrayLike, bias: ArrayLike = 0, *, stride: Pair = 1, padding: Pair = 0,
        dilation: Pair = 1, groups: int = 1, multiplier: ArrayLike = 1, offset: ArrayLike = 0, shift: ArrayLike = 0,
        zero_point: int = 0, name: str = "",
    ) -> int:  # fmt: skip
        """The weights are (outputs, channels of a group, height, width)."""
        kernel = _whole_numbers(weights, rank=4)
        operator = linear.Conv(
            _window(kernel.shape[2:], stride, padding, dilation),
            groups=groups,
            weight_axes=(0, 2, 3, 1),
            requantiser=_shift(multiplier, offset, shift, zero_point),
        )
        return self._node(operator, name, x, self.constant(kernel), self.constant(bias))

    @_checking
    def conv_transpose(
        self, x: int, weights: ArrayLike, bias: ArrayLike = 0, *, stride: Pair = 1, padding: Pair = 0,
        output_padding: Pair = 0, dilation: Pair = 1, groups: int = 1, multiplier: ArrayLike = 1,
        offset: ArrayLike = 0, shift: ArrayLike = 0, zero_point: int = 0, name: str = "",
    ) -> int:  # fmt: skip
        """The weights are (inputs, outputs of a group, height, width)."""
        kernel = _whole_numbers(weights, rank=4)
        if groups < 1 or len(kernel) % groups:
            raise InvalidOperator(f"{counted(len(kernel), 'channel')} cannot be split into {counted(groups, 'group')}")
        by_group = kernel.reshape(groups, -1, *kernel.shape[1:]).transpose(0, 2, 3, 4, 1)
        operator = linear.ConvTranspose(
            _window(kernel.shape[2:], stride, padding, dilation, output_padding),
            groups=groups,
            requantiser=_shift(multiplier, offset, shift, zero_point),
        )
        return self._node(
            operator, name, x, self.constant(by_group.reshape(-1, *by_group.shape[2:])), self.constant(bias)
        )

    @_checking
    def dense(
        self, x: int, weights: ArrayLike, bias: ArrayLike = 0, *, multiplier: ArrayLike = 1, offset: ArrayLike = 0,
        shift: ArrayLike = 0, zero_point: int = 0, name: str = "",
    ) -> int:  # fmt: skip
        """The weights are (outputs, inputs). On an image it acts on the channels of each pixel."""
        operator = linear.Dense(self._channel_axis(x), requantiser=_shift(multiplier, offset, shift, zero_point))
        return self._node(operator, name, x, self.constant(_whole_numbers(weights, rank=2)), self.constant(bias))

    @_checking
    def requantise(
        self, x: int, *, multiplier: ArrayLike = 1, offset: ArrayLike = 0, shift: ArrayLike = 0, zero_point: int = 0,
        name: str = "",
    ) -> int:  # fmt: skip
        return self._node(
            pointwise.Requantise(_shift(multiplier, offset, shift, zero_point), self._channel_axis(x)), name, x
        )

    def relu(self, x: int, *, name: str = "") -> int:
        return self._node(pointwise.Relu(), name, x)

    @_checking
    def leaky_relu(self, x: int, multiplier: int, shift: int, *, name: str = "") -> int:
        """`(x * multiplier) >> shift` below 0."""
        return self._node(pointwise.LeakyRelu(_one(multiplier), _one(shift)), name, x)

    @_checking
    def clamp(self, x: int, lo: int, hi: int, *, name: str = "") -> int:
        return self._node(pointwise.Clamp(_one(lo), _one(hi)), name, x)

    def add(self, a: int, b: int, *, name: str = "") -> int:
        return self._node(pointwise.Add(), name, a, b)

    def subtract(self, a: int, b: int, *, name: str = "") -> int:
        return self._node(pointwise.Subtract(), name, a, b)

    def multiply(self, a: int, b: int, *, name: str = "") -> int:
        return self._node(pointwise.Multiply(), name, a, b)

    @_checking
    def table(self, x: int, entries: ArrayLike, first: int = 0, *, name: str = "") -> int:
        """`entries[x - first]`; an input past either end reads that end."""
        table = _whole_numbers(entries)
        if table.ndim > 1:
            raise InvalidOperator(
                f"the entries must be one list, which serves every channel, not {counted(table.ndim, 'axis')}"
            )
        return self._node(pointwise.Table(_tuple(table), _one(first)), name, x)

    @_checking
    def max_pool(self, x: int, kernel: Pair, *, stride: Pair | None = None, padding: Pair = 0, name: str = "") -> int:
        return self._node(pooling.MaxPool(_window(kernel, stride or kernel, padding)), name, x)

    @_checking
    def average_pool(
        self, x: int, kernel: Pair, *, stride: Pair | None = None, padding: Pair = 0, name: str = ""
    ) -> int:
        return self._node(pooling.AveragePool(_window(kernel, stride or kernel, padding)), name, x)

    def concat(self, parts: Sequence[int], axis: int = 0, *, name: str = "") -> int:
        return self._node(movement.Concat(axis), name, *parts)

    @_checking
    def reshape(self, x: int, shape: Sequence[int], *, name: str = "") -> int:
        """The input's shape must be fixed."""
        if None in self._tensor(x).shape:
            raise InvalidOperator("the height and width are free; give the graph's input a whole shape")
        return self._node(movement.Reshape(_tuple(shape)), name, x)

    def pixel_shuffle(self, x: int, factor: int, *, name: str = "") -> int:
        return self._node(movement.PixelShuffle(_whole(factor)), name, x)

    @_checking
    def subpos_split(self, x: int, order: Sequence[int] = (0, 1, 2, 3), *, name: str = "") -> list[int]:
        self._tensor(x)
        return self._draft.node(movement.SubposSplit(_tuple(order)), [x], *[Output("int64")] * 4, name=name)

    def build(self, *outputs: int) -> Graph:
        for output in outputs:
            self._tensor(output)
        return checked(self._draft.finish(outputs))

    def _node(self, operator: Operator, name: str, *inputs: int) -> int:
        for handle in inputs:
            self._tensor(handle)
        with within(f"node {len(self._draft.nodes)}"):
            return self._draft.node(operator, inputs, Output("int64", name))[0]

    def _tensor(self, handle: int) -> Tensor:
        if not (isinstance(handle, int) and 0 <= handle < len(self._draft.tensors)):
            raise InputError(f"{handle!r} is not a tensor of this builder; `constant` makes one from an array")
        return self._draft.tensors[handle]

    def _channel_axis(self, x: int) -> int:
        return -3 if len(self._tensor(x).shape) == 3 else -1


def _whole_numbers(values: ArrayLike, rank: int | None = None) -> NDArray[Any]:
    """In the narrowest signed type that holds them."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("expected integers in rows of one length") from None
    if array.dtype.kind not in "iuO" or array.size == 0:
        raise InputError(f"expected integers, not {counted(array.size, 'value')} of type {array.dtype}")
    if array.dtype.kind == "O":
        array = np.array([_whole(value) for value in array.flat], object).reshape(array.shape)
    if rank not in (None, array.ndim):
        raise InputError(f"the weights need {rank} axes, not {array.ndim}")
    found = int(array.min()), int(array.max())
    for bits in (8, 16, 32, 64):
        if contains(signed(bits), found):
            return array.astype(f"int{bits}")
    raise InputError("a constant does not fit 64 bits")


def _whole(number: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if int(number) == number:
            return int(number)
    raise InputError(f"expected an integer, not {number!r}")


def _tuple(values: ArrayLike) -> tuple[int, ...]:
    """Axes of length 1 are dropped, so that an array shaped to broadcast will do."""
    array = _whole_numbers(values)
    if array.squeeze().ndim > 1:
        raise InputError(f"expected one number or one list, not an array of shape {array.shape}")
    return tuple(array.ravel().tolist())


def _one(value: ArrayLike) -> int:
    first, *others = _tuple(value)
    if any(other != first for other in others):
        raise InputError(f"expected one number, not {1 + len(others)}")
    return first


def _shift(multiplier: ArrayLike, offset: ArrayLike, shift: ArrayLike, zero_point: int) -> Shift:
    return Shift(_tuple(multiplier), _tuple(shift), _tuple(offset), zero_point=_one(zero_point))


def _pair(values: Pair) -> tuple[int, ...]:
    pair = _tuple(values)
    if len(pair) > 2:
        raise InvalidOperator(f"{values} is neither one number nor (height, width)")
    return pair * (2 // len(pair))


def _window(
    kernel: Pair, stride: Pair, padding: Pair, dilation: Pair = 1, output_padding: Pair | None = None
) -> tuple[Slide, ...]:
    """A transposed window is one with an `output_padding`."""
    sides = tuple(_whole_numbers(padding).ravel().tolist())
    pads = sides if len(sides) == 4 else tuple(p for p in _pair(padding) for _ in range(2))
    along = zip(
        _pair(kernel), _pair(stride), _pair(dilation), pads[::2], pads[1::2], _pair(output_padding or 0), strict=True
    )
    return tuple(
        Slide(k, s, d, before, after - extra, output_padding is not None) for k, s, d, before, after, extra in along
    )
