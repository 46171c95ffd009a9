"""Which input elements a convolution or a pool reads for each output."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from .errors import GeometryMismatch, InvalidOperator, NeedsShape, expect
from .shapes import Shape, describe, fixed

_LONGEST = 1 << 20
"""Refused past it: a window's span, stride, dilation or padding, along one axis."""

_LONGEST_FREE = 256
"""Refused past it: on an axis that `--shape` does not fix, a padded window's span, padding and two strides."""

_MOST_TAPS = 1 << 22
"""Refused past it: taps of a window."""

_MOST_BORDER_TAPS = 1 << 22
"""Refused past it: taps of all the windows at the borders of one padded axis."""


class Slide(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A window along one axis.

    Output `o` and tap `k` read input `o * stride + k * dilation - before`. A transposed window swaps
    input and output in that formula, so `before` and `after` crop its output, or extend it if negative.
    """

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    transposed: bool = False

    def __post_init__(self) -> None:
        expect(min(self.kernel, self.stride, self.dilation) >= 1, "kernel, stride and dilation must be positive")
        longest = max(self.span, self.stride, self.dilation, abs(self.before), abs(self.after))
        expect(longest <= _LONGEST, f"a window's span, stride and padding are limited to {_LONGEST}")

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def outputs(self, length: int) -> int:
        if self.transposed:
            return (length - 1) * self.stride + self.span - self.before - self.after
        return (length + self.before + self.after - self.span) // self.stride + 1

    def slices(self, length: int, tap: int) -> tuple[slice, slice]:
        """The outputs for which a tap lies inside the input, and the inputs that it reads."""
        dense, sparse = (length, self.outputs(length))[:: 1 if self.transposed else -1]
        offset = tap * self.dilation - self.before
        first = max(0, -(offset // self.stride))
        count = max(0, min(dense - 1, (sparse - 1 - offset) // self.stride) - first + 1)
        start = first * self.stride + offset
        pair = slice(first, first + count), slice(start, start + count * self.stride, self.stride)
        return (pair[1], pair[0]) if self.transposed else pair

    def sources(self, length: int, output: int | NDArray[np.intp]) -> NDArray[np.intp]:
        """The input that each tap reads for one output, or for a column of outputs; or -1."""
        offsets = np.arange(self.kernel) * self.dilation - self.before
        if self.transposed:
            source, remainder = np.divmod(output - offsets, self.stride)
            source[remainder != 0] = -1
        else:
            source = output * self.stride + offsets
        return np.where((source >= 0) & (source < length), source, -1)

    @property
    def settled(self) -> int:
        """Past this length, a longer input only repeats its interior."""
        return self.span + 2 * self.stride + abs(self.before) + abs(self.after)

    @property
    def pads(self) -> bool:
        """Whether some tap may lie outside the input."""
        return self.transposed or self.before > 0 or self.after > 0


@dataclass(frozen=True)
class Pattern:
    """A set of taps that lie inside the input together, and an output position where they do."""

    inside: NDArray[np.bool_]
    position: tuple[int, ...]


@lru_cache(maxsize=256)
def _patterns(slide: Slide, length: int | None, maximal: bool) -> list[Pattern]:
    if not slide.pads:
        return [Pattern(np.ones(slide.kernel, bool), (slide.outputs(length) // 2 if length else 0,))]
    found: dict[bytes, Pattern] = {}
    edge = slide.settled if slide.transposed else -(-slide.settled // slide.stride)
    for n in range(2 * slide.settled, 0, -1) if length is None else [length]:
        count = slide.outputs(n)
        middle = range(count // 2, min(count // 2 + (slide.stride if slide.transposed else 1), count))
        outputs = np.array([*middle, *range(min(edge, count)), *range(max(count - edge, edge), count)], np.intp)
        for output, inside in zip(outputs.tolist(), slide.sources(n, outputs[:, None]) >= 0, strict=True):
            if (key := inside.tobytes()) not in found:
                found[key] = Pattern(inside.copy(), (output,))
                if maximal and inside.all():
                    return [found[key]]
    patterns = list(found.values())
    if not maximal:
        return patterns
    masks = np.array([p.inside for p in patterns])
    return [p for p in patterns if masks[:, p.inside].all(1).sum() == 1]


@dataclass(frozen=True)
class Taps:
    """A window over the spatial axes of a tensor whose channels, on `axis`, fall into groups.

    The spatial axes are the last ones other than `axis`; any before them are batch axes. An output
    reads its group's channels under the window, in row-major order with the channel last.
    """

    window: tuple[Slide, ...] = ()
    axis: int = -1
    groups: int = 1

    @classmethod
    def depthwise(cls, window: tuple[Slide, ...], axis: int, shape: Shape) -> "Taps":
        """Each channel of a tensor of that shape is a group of its own, as in a pool."""
        return cls(window, axis, cls(window, axis).channels(shape))

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(slide.kernel for slide in self.window)

    def channels_last(self, shape: Shape) -> Shape:
        rest = list(shape)
        channels = rest.pop(self.axis)
        return (*rest, channels)

    def spatial(self, shape: Shape) -> Shape:
        return self.channels_last(shape)[-1 - len(self.window) : -1]

    def channels(self, shape: Shape) -> int:
        if not (-len(shape) <= self.axis < 0 and len(shape) > len(self.window)):
            raise InvalidOperator(f"shape {describe(shape)} has too few axes")
        (channels,) = fixed((shape[self.axis],))
        expect(self.groups >= 1 and channels % self.groups == 0, f"{channels} channels make no {self.groups} groups")
        return channels

    @lru_cache(maxsize=256)  # noqa: B019 (taps are small values)
    def result(self, shape: Shape, channels: int) -> Shape:
        self.channels(shape)
        expect(math.prod(self.kernel) <= _MOST_TAPS, f"a window has more than {_MOST_TAPS} taps")
        for slide, n in zip(self.window, self.spatial(shape), strict=True):
            if slide.pads and n is None and slide.settled > _LONGEST_FREE:
                raise NeedsShape
            borders = min(slide.outputs(n or 1), 2 * slide.settled) * slide.kernel
            expect(not slide.pads or borders <= _MOST_BORDER_TAPS, "the padded window is too large")
        lengths = [n and slide.outputs(n) for slide, n in zip(self.window, self.spatial(shape), strict=True)]
        if any(n is not None and n < 1 for n in lengths):
            raise GeometryMismatch(f"shape {describe(shape)} is too small for the window")
        result = [*self.channels_last(shape)[: -1 - len(self.window)], *lengths]
        result.insert(len(shape) + self.axis, channels)
        return tuple(result)

    def slices(self, lengths: tuple[int, ...]) -> Iterator[tuple[int, tuple[Any, ...], tuple[Any, ...]]]:
        """For each tap that is ever inside: its number, and where it writes and reads in channels-last arrays."""
        per_axis = [
            [(k, *pair) for k in range(s.kernel) if (pair := s.slices(n, k))[0].stop > pair[0].start]
            for s, n in zip(self.window, lengths, strict=True)
        ]
        for parts in itertools.product(*per_axis):
            tap = 0
            for (k, _, _), length in zip(parts, self.kernel, strict=True):
                tap = tap * length + k
            yield tap, (..., *(p[1] for p in parts), slice(None)), (..., *(p[2] for p in parts), slice(None))

    def spans(self, lengths: Shape) -> bool:
        """Whether the window is just the whole input, so that no loop over its taps is needed."""
        return self.kernel == lengths and not any(
            s.transposed or s.before or s.after or s.span > s.kernel for s in self.window
        )

    def patches(self, x: NDArray[Any], fill: Any = 0) -> NDArray[Any]:
        """What each output position reads: (..., *positions, group, taps of that group)."""
        x = np.moveaxis(x, self.axis, -1)
        lead, lengths = x.shape[: -1 - len(self.window)], x.shape[-1 - len(self.window) : -1]
        outputs = tuple(slide.outputs(n) for slide, n in zip(self.window, lengths, strict=True))
        if all(slide == Slide(1) for slide in self.window):
            return x.reshape(*x.shape[:-1], self.groups, -1)
        grouped = (self.groups, x.shape[-1] // self.groups)
        if self.spans(lengths):
            return x.reshape(*lead, *outputs, -1, *grouped).swapaxes(-3, -2).reshape(*lead, *outputs, self.groups, -1)
        patches = np.full((*lead, *outputs, self.groups, math.prod(self.kernel), grouped[1]), fill, x.dtype)
        for tap, writes, reads in self.slices(lengths):
            part = x[reads]
            patches[(*writes, tap, slice(None))] = part.reshape(*part.shape[:-1], *grouped)
        return patches.reshape(*lead, *outputs, self.groups, -1)

    def scatter(self, patches: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """The transpose of `patches`: adds each entry to the element of `shape` that it came from."""
        if all(slide == Slide(1) for slide in self.window):
            return np.moveaxis(patches.reshape(fixed(self.channels_last(shape))), -1, self.axis)
        result = np.zeros(fixed(self.channels_last(shape)), patches.dtype)
        patches = patches.reshape(*patches.shape[:-1], math.prod(self.kernel), -1)
        if self.spans(self.spatial(shape)):
            return np.moveaxis(patches.swapaxes(-3, -2).reshape(result.shape), -1, self.axis)
        for tap, writes, reads in self.slices(fixed(self.spatial(shape))):
            target = result[reads]
            target += patches[(*writes, tap, slice(None))].reshape(target.shape)
        return np.moveaxis(result, -1, self.axis)

    def sources(self, shape: Shape, result: Shape, element: int) -> tuple[int, NDArray[np.intp]]:
        """One output's channel, and the flat input element that each of its taps reads, or -1."""
        index = [int(i) for i in np.unravel_index(element, fixed(result))]
        channel = index.pop(self.axis)
        per_group = self.channels(shape) // self.groups
        group = channel // (fixed(result)[self.axis] // self.groups)
        batch = len(index) - len(self.window)
        along = zip(self.window, fixed(self.spatial(shape)), index[batch:], strict=True)
        reads = [np.array([i]) for i in index[:batch]] + [slide.sources(n, o) for slide, n, o in along]
        grid = list(np.meshgrid(*reads, group * per_group + np.arange(per_group), indexing="ij"))
        inside = np.all([coordinate >= 0 for coordinate in grid], axis=0)
        grid.insert(len(shape) + self.axis, grid.pop())
        return channel, np.where(inside, np.ravel_multi_index(grid, fixed(shape), mode="clip"), -1).ravel()

    def count_patterns(self, shape: Shape) -> int:
        """At least the number of `patterns`, without listing them."""
        lengths = zip(self.window, self.spatial(shape), strict=True)
        return math.prod(s.kernel**2 + 1 if n is None else min(s.outputs(n), 2 * s.span + 1) for s, n in lengths)

    @lru_cache(maxsize=16)  # noqa: B019
    def patterns(self, shape: Shape, maximal: bool = False) -> list[Pattern]:
        """Every kind of border and phase, at any size that `shape` allows; or those inside no other."""
        per_axis = [_patterns(s, n, maximal) for s, n in zip(self.window, self.spatial(shape), strict=True)]
        patterns = []
        for parts in itertools.product(*per_axis):
            inside = np.ones(1, bool)
            for part in parts:
                inside = np.outer(inside, part.inside).ravel()
            patterns.append(Pattern(inside, tuple(part.position[0] for part in parts)))
        return patterns

    def pads(self) -> bool:
        """Whether some tap may lie outside the input."""
        return any(slide.pads for slide in self.window)
