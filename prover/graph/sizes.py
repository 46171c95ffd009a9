"""Fixed sizes that stand for every height and width.

Windows treat all positions alike, apart from the borders and from a phase that strides repeat.
So the constraints behind an element depend only on its *kind* along each axis: its distance from
either border, up to a margin past which the border is out of reach; its phase; and the phase of
the image's size.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from prover.errors import InputError
from prover.graph.program import Program
from prover_encodings.shapes import filled, fixed, free_axes, is_fixed
from prover_encodings.stage import Stage

_LONGEST_COVER = 159
"""Given up past it: the length of a free axis by which every kind of element must have appeared."""

_LONGEST_SAMPLE = 512
_SAMPLE_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class _Axis:
    rate: Fraction  # elements for each of the input's
    margin: int  # elements from a border past which no tensor's border is in reach


class Sizes:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._free = {i: stage.shape for i, stage in program.inputs.items() if not is_fixed(stage.shape)}
        self._rank = max((shape.count(None) for shape in self._free.values()), default=0)
        self._programs: dict[tuple[int, ...], Program | None] = {(): program}

    def at(self, lengths: tuple[int, ...]) -> Program | None:
        """The program whose inputs have these free lengths, stage for stage; None if they do not suit."""
        if lengths not in self._programs:
            shapes = {}
            for tensor, shape in self._free.items():
                remaining = iter(lengths)
                shapes[tensor] = tuple(next(remaining) if n is None else n for n in shape)
            self._programs[lengths] = self._resized(shapes)
        return self._programs[lengths]

    def of(self, shapes: dict[int, tuple[int, ...]]) -> Program | None:
        """The program whose inputs have these shapes, stage for stage; None if they do not suit."""
        if not self._free:
            return self.program
        sized = self._resized(shapes)
        return sized if sized and self._alike(sized) else None

    def _resized(self, shapes: dict[int, tuple[int, ...]]) -> Program | None:
        try:
            sized = self.program.resized(shapes)
        except InputError:
            return None
        return sized

    @cached_property
    def samples(self) -> list[Program]:
        """Programs to search: one large enough to have an interior, then the smallest."""
        if self.program.is_fixed:
            return [self.program]
        axes = [axis for stage_axes in self._axes for axis in stage_axes or ()]
        roomy = math.ceil(max(((2 * axis.margin + 1) / axis.rate for axis in axes), default=1)) + self._period
        per_pixel = max(
            math.prod(filled(s.shape, 1)) for s in self.program.stages if s.primitive.stored and None in s.shape
        )
        growth = max((axis.rate for axis in axes), default=1)
        roomy = min(roomy, int((_SAMPLE_ELEMENTS / per_pixel) ** (1 / self._rank) / growth) + 1)
        found = [self._first_from(roomy), self._first_from(1)]
        return [p for p in dict.fromkeys(found) if p and self._alike(p)]

    def _first_from(self, least: int) -> Program | None:
        lengths = (tuple([n] * self._rank) for n in range(least, least + _LONGEST_SAMPLE))
        return next(filter(None, map(self.at, lengths)), None) or (self._mixed() if least == 1 else None)

    def _mixed(self) -> Program | None:
        """For inputs that must differ in size, as a codec's latents do: a few small ratios."""
        if not 1 < len(self._free) <= 3:
            return None
        for lengths in itertools.product((1, 2, 4, 8, 16), repeat=len(self._free)):
            shapes = {tensor: filled(shape, n) for (tensor, shape), n in zip(self._free.items(), lengths, strict=True)}
            if sized := self._resized(shapes):
                return sized
        return None

    def _alike(self, sized: Program) -> bool:
        def outline(program: Program) -> list[tuple[type, list[int]]]:
            return [(type(stage.primitive), [arg.index for arg in stage.args]) for stage in program.stages]

        return outline(sized) == outline(self.program)

    @cached_property
    def _axes(self) -> list[list[_Axis] | None]:
        """For each stage, its free axes; None where positions are not all alike."""
        axes: list[list[_Axis] | None] = []
        for stage in self.program.stages:
            sources = [axes[arg.index] for arg in stage.args if not is_fixed(arg.shape)]
            if not sources and is_fixed(stage.shape):
                axes.append([])
                continue
            footprints = stage.primitive.footprints(stage.shapes)
            known = [source for source in sources if source and len(source) == self._rank]
            rates = {tuple(axis.rate for axis in source) for source in known}
            if footprints is None or len(footprints) != self._rank or len(known) != len(sources) or len(rates) > 1:
                axes.append(None)
                continue
            merged = zip(*known, strict=True) if known else [[_Axis(Fraction(1), 0)]] * self._rank
            axes.append([
                _Axis(before[0].rate * f.rate, math.ceil((max(axis.margin for axis in before) + f.reach) * f.rate))
                for before, f in zip(merged, footprints, strict=True)
            ])  # fmt: skip
        return axes

    @cached_property
    def _period(self) -> int:
        """A shift of the input that shifts every tensor by whole elements."""
        return math.lcm(*(axis.rate.denominator for stage_axes in self._axes for axis in stage_axes or ()))

    def cover(self, stage: Stage) -> Iterator[tuple[Program, tuple[int, ...]]] | None:
        """Sizes, each with a position along the stage's free axes, that include every kind there is.

        None if no such list can be given.
        """
        if self.program.is_fixed:
            # A node that is not modelled may have an output of unknown size.
            is_sized = all(is_fixed(before.shape) for before in self.program.ancestors([stage]))
            return iter([(self.program, ())]) if is_sized else None
        axes = self._axes[stage.index]
        if not self.samples or axes is None or None in self._axes:
            return None
        sample = self.samples[-1]
        if not axes or (self._period == 1 and all(axis == _Axis(Fraction(1), 0) for axis in axes)):
            return iter([(sample, (0,) * len(axes))])
        if len(self._free) > 1:
            return None
        ((tensor, shape),) = self._free.items()
        usual = tuple(fixed(sample.inputs[tensor].shape)[axis] for axis in free_axes(shape))
        kinds = [self._kinds(stage, place, axis, usual) for place, axis in enumerate(axes)]
        if not all(kinds):
            return None
        chosen = [(self.at(tuple(n for n, _ in kind)), tuple(p for _, p in kind)) for kind in itertools.product(*kinds)]
        if not all(sized and self._alike(sized) for sized, _ in chosen):
            return None
        return ((sized, position) for sized, position in chosen if sized)

    def _kinds(self, stage: Stage, place: int, axis: _Axis, usual: tuple[int, ...]) -> list[tuple[int, int]]:
        """A length and a position for each kind along one axis; none if there would be too many."""
        period = int(self._period * axis.rate)
        kinds: dict[tuple[int, ...], tuple[int, int]] = {}
        last = _LONGEST_COVER + 1
        for length in range(1, _LONGEST_COVER + 1):
            sized = self.at((*usual[:place], length, *usual[place + 1 :]))
            if sized and not self._alike(sized):
                break
            count = fixed(sized.stages[stage.index].shape)[free_axes(stage.shape)[place]] if sized else 0
            for position in range(count):
                borders = min(position, axis.margin), min(count - 1 - position, axis.margin)
                kinds.setdefault((*borders, position % period, length % self._period), (length, position))
            if count >= 2 * (axis.margin + period):
                last = min(last, length + self._period)
            if length >= last:
                return list(kinds.values())
        return []
