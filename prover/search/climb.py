"""Pushes elements of a stage up or down, on as little of the input as they read."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.clock import Deadline
from prover.graph.program import Program
from prover.search.ascent import Ascent, Climb, ClimbResult
from prover.search.cropping import Crop
from prover.search.space import Box
from prover.search.surrogate import SurrogateCache
from prover_encodings.stage import Stage


class Climber:
    def __init__(self, program: Program, ranges: RangeAnalysis, boxes: Iterable[Box]) -> None:
        self.program, self._ranges, self._boxes = program, ranges, list(boxes)
        self._cache = SurrogateCache(program, ranges, [*(box.stage for box in self._boxes), *program.states.values()])
        self._whole = Ascent(self._cache, ranges, self._boxes)
        self._crops: dict[Stage, tuple[Crop, Ascent] | None] = {}

    def _cropped(self, stage: Stage) -> tuple[Crop, Ascent] | None:
        if stage not in self._crops:
            self._crops[stage] = None
            box = self._boxes[0] if len(self._boxes) == 1 and not self.program.nexts else None
            if box and (crop := Crop.of(self.program, box.stage, stage)):
                patch = box.cropped(crop.program.stages[box.stage.index])
                if patch:
                    self._crops[stage] = crop, Ascent(self._cache.cropped(crop.program), self._ranges, [patch])
        return self._crops[stage]

    def plan(self, stage: Stage, seconds: float, length: int = 0) -> tuple[int, int, int]:
        """The runs, steps and rounds of moves that take roughly so long on an ordinary machine."""
        ascent = cropped[1] if (cropped := self._cropped(stage)) else self._whole
        return ascent.plan(ascent.program.stages[stage.index], seconds, length)

    def climb(self, task: Climb, deadline: Deadline) -> ClimbResult:
        if not (cropped := self._cropped(self.program.stages[task.stage])):
            return self._whole.climb(task, deadline)
        (crop, ascent), (box,) = cropped, self._boxes
        patches, elements = zip(*map(crop.around, task.elements), strict=True)
        leaf = box.stage.index
        starts = tuple({leaf: start[leaf][patch]} for start, patch in zip(task.starts, patches, strict=False))
        found = ascent.climb(replace(task, elements=elements, starts=starts), deadline)
        images = np.stack([box.neutral] * len(found.runs)).astype(np.result_type(box.neutral, found.best[leaf]))
        for image, run, values in zip(images, found.runs, found.best[leaf], strict=True):
            image[patches[run]] = values
        return replace(found, best={leaf: images})
