"""Which input elements a convolution, a matrix product or a pool reads.

The channels lie on `axis` and fall into `groups`. The window slides over the last of the other axes. An output
reads its group's channels under the window: its *terms*, in row-major order with the channel last.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .errors import require
from .evidence import Shape, Stage
from .integers import Array


class Slide(NamedTuple):
    """Output `o` and tap `k` meet input `o * stride + k * dilation - before`; if transposed, the other way round."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    transposed: bool

    def outputs(self, length: int) -> int:
        reach = (self.kernel - 1) * self.dilation
        if self.transposed:
            return (length - 1) * self.stride + reach + 1 - self.before - self.after
        return (length - 1 + self.before + self.after - reach) // self.stride + 1

    def inputs(self, length: int, outputs: Array) -> Array:
        """For each output and, on a new last axis, each tap: the input that they meet, or -1."""
        shifts = np.arange(self.kernel) * self.dilation - self.before
        if self.transposed:
            met = (outputs[..., None] - shifts) // self.stride
            met = np.where(met * self.stride + shifts == outputs[..., None], met, -1)
        else:
            met = outputs[..., None] * self.stride + shifts
        return np.where((met >= 0) & (met < length), met, -1)


@lru_cache(maxsize=256)
def _masks(slide: Slide, length: int | None, fullest: bool) -> list[Array]:
    """Each set of taps that lie inside the input together; with `fullest`, only those that no other includes."""
    if not slide.transposed and slide.before <= 0 and slide.after <= 0:
        return [np.ones(slide.kernel, bool)]
    # Past this length, a stride more only repeats outputs that are far from both borders.
    enough = 2 * (slide.kernel * slide.dilation + abs(slide.before) + abs(slide.after) + slide.stride)
    found = set()
    for n in [min(length, enough + (length - enough) % slide.stride)] if length else range(1, enough + slide.stride):
        found |= {row.tobytes() for row in slide.inputs(n, np.arange(slide.outputs(n))) >= 0}
    masks = np.array([np.frombuffer(row, bool) for row in sorted(found)])
    return [mask for mask in masks if not fullest or masks[:, mask].all(1).sum() == 1]


class Window:
    """That of a stage, on an input of some shape."""

    def __init__(self, stage: Stage, shape: Shape) -> None:
        self.slides = [Slide(*slide) for slide in stage.params["window"]]
        self.groups: int = stage.params["groups"]
        self.axis: int = stage.params["axis"] + len(shape)
        self.shape, self.channels = shape, shape[self.axis]
        self.taps = math.prod(slide.kernel for slide in self.slides)
        self.terms = self.taps * self.channels // self.groups
        self._others = [axis for axis in range(len(shape)) if axis != self.axis]
        self._slide_along = dict(zip(self._others[len(self._others) - len(self.slides) :], self.slides, strict=True))
        self.outputs: int = stage.shape[self.axis]
        self.positions = tuple(stage.shape[axis] for axis in self._others)
        lengths = {axis: shape[axis] and slide.outputs(shape[axis]) for axis, slide in self._slide_along.items()}
        expected = tuple(lengths.get(axis, shape[axis]) for axis in self._others)
        in_groups = self.channels % self.groups == self.outputs % self.groups == 0
        require(self.positions == expected and in_groups, f"a window does not turn {shape} into {stage.shape}")

    def masks(self, fullest: bool) -> list[list[Array]]:
        """Along each axis, for every border, phase and size: which taps lie inside the input."""
        return [_masks(slide, self.shape[axis], fullest) for axis, slide in self._slide_along.items()]

    def locate(self, elements: Array) -> tuple[Array, Array]:
        """The position and the channel of some flat elements of the result."""
        inner = math.prod(self.positions[self.axis :])
        outer, channels = np.divmod(elements // inner, self.outputs)
        return outer * inner + elements % inner, channels

    def element(self, positions: Array, channels: Array) -> Array:
        """The flat elements of the result at some positions and channels."""
        inner = math.prod(self.positions[self.axis :])
        return (positions // inner * self.outputs + channels) * inner + positions % inner

    def sources(self, positions: Array, groups: Array) -> Array:
        """For positions and groups, which broadcast, the flat input element of each term on a new last axis; or -1."""
        place = np.unravel_index(positions, self.positions) if self.positions else ()
        flat, inside = np.zeros((*positions.shape, 1), np.intp), np.ones((*positions.shape, 1), bool)
        for axis, at in zip(self._others, place, strict=True):
            slide = self._slide_along.get(axis)
            met = (slide.inputs(self.shape[axis], at) if slide else at[..., None])[..., None, :]
            flat = (flat[..., None] + met * math.prod(self.shape[axis + 1 :])).reshape(*positions.shape, -1)
            inside = (inside[..., None] & (met >= 0)).reshape(flat.shape)
        width = self.channels // self.groups
        channels = (groups[..., None] * width + np.arange(width)) * math.prod(self.shape[self.axis + 1 :])
        found = np.where(inside[..., None], flat[..., None] + channels[..., None, :], -1)
        return found.reshape(*found.shape[:-2], -1)
