"""Inputs that follow the signs of a linear form, which is how a transform reaches its extremes.

The form is the gradient at silence, where no clamp bites and a gain that follows the signal has no slope of its own.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from prover.analysis.ranges import RangeAnalysis
from prover.graph.program import Program
from prover.graph.run import Run
from prover.search.slopes import slopes
from prover.search.space import Box
from prover_encodings.algebra import Ints
from prover_encodings.floats import Floats, round_to_integers
from prover_encodings.primitives.elementwise import Multiply
from prover_encodings.shapes import fixed, size
from prover_encodings.stage import Stage

_WIDEST = 1 << 62


class Silence:
    """Every input at rest, for some steps. Slopes are at the inputs, side by side, as (run, step, element)."""

    def __init__(self, program: Program, boxes: Mapping[int, Box], steps: int) -> None:
        self._program, self._boxes = program, boxes
        streams = {box.stage: np.broadcast_to(box.neutral, (1, steps, *box.shape)) for box in boxes.values()}
        self._runs = list(Run(program, {}).steps(streams))

    def slopes(self, stage: Stage, pull: Floats) -> Floats:
        """Of a pull on a stage in the last step."""
        pulls, found = {stage: pull}, list[Floats]()
        for run in reversed(self._runs):
            pulls = self._back(run, pulls)
            at_inputs = [pulls.get(box.stage, np.zeros((len(pull), *box.shape))) for box in self._boxes.values()]
            found.insert(0, np.concatenate([each.reshape(len(pull), -1) for each in at_inputs], 1))
            earlier: dict[Stage, Floats] = {}
            for state in pulls.keys() & self._program.states.values():
                after = self._program.nexts[state]
                earlier[after] = earlier.get(after, 0) + pulls[state]
            pulls = earlier
        return np.stack(found, 1).astype(np.float64)

    def _back(self, run: Run, pulls: dict[Stage, Floats]) -> dict[Stage, Floats]:
        for stage in reversed(self._program.ancestors(pulls)):
            if stage in pulls and stage.args and stage not in self._program.nexts and (pull := pulls.pop(stage)).any():
                runs = [1 if arg.data is not None else len(pull) for arg in stage.args]
                args = [
                    np.broadcast_to(run.value(a), (n, *fixed(a.shape))) for a, n in zip(stage.args, runs, strict=True)
                ]
                for arg, slope in zip(stage.args, slopes(stage, pull, 0, *args), strict=True):
                    if slope is not None and arg.data is None:
                        pulls[arg] = pulls.get(arg, 0) + slope
        return pulls

    def moved(self, distances: Floats) -> Floats:
        """As far as the inputs' ranges let them go from rest."""
        ends = (
            np.concatenate([(box.real(getattr(box.bounds, end)) - box.real(box.neutral)).ravel() for box in boxes])
            for boxes in [self._boxes.values()]
            for end in ("lo", "hi")
        )
        return np.clip(distances, *ends)

    def inputs(self, distances: Floats) -> dict[int, Ints]:
        """By tensor, as (run, step, ...)."""
        edges = np.cumsum([size(box.shape) for box in self._boxes.values()])[:-1]
        found = {}
        for (tensor, box), part in zip(self._boxes.items(), np.split(distances, edges, 2), strict=True):
            values = part.reshape(*part.shape[:2], *box.shape) + box.real(box.neutral)
            found[tensor] = box.admitted(round_to_integers(values, "even", (-_WIDEST, _WIDEST)))
        return found


def following_signs(
    silence: Silence, ranges: RangeAnalysis, stages: Sequence[Stage], side: int, elements: Sequence[int]
) -> dict[int, Ints]:
    """For the most promising of some elements of the last of the `stages`, which are all that it reads.

    One input is as loud as can be. Where one gain scales a whole frame up, quieter ones go further: they undo what
    comes before the gain, so that the frame is flat, at a peak just under each power of two.
    """
    top = stages[-1]
    pull = np.zeros((len(elements), size(top.shape)), np.float32)
    pull[np.arange(len(elements)), elements] = side
    form = silence.slopes(top, pull.reshape(len(elements), *fixed(top.shape)))

    choices = [np.sign(form) * _WIDEST]
    for frame in filter(None, map(_scaled_frame, stages)):
        slope = silence.slopes(frame, np.ones((1, *fixed(frame.shape)), np.float32))
        rises, gain = form * slope > 0, np.maximum(np.abs(slope), 1 / _WIDEST)
        for bits in range(1, min(max(map(abs, ranges.ends(frame))).bit_length(), 32) + 1):
            # The frame is rounded down, so a positive sample has nearly a step more room.
            choices.append(np.sign(form) * np.where(rises, np.ceil(2**bits / gain) - 1, (2**bits - 1) // gain))
    moves = map(silence.moved, choices)
    return silence.inputs(np.stack([each[(each * form).sum((1, 2)).argmax()] for each in moves]))


def _scaled_frame(stage: Stage) -> Stage | None:
    """The tensor, if the stage is one times a single value that varies."""
    if isinstance(stage.primitive, Multiply) and all(arg.data is None for arg in stage.args):
        gain, frame = sorted(stage.args, key=lambda arg: size(arg.shape))
        return frame if size(gain.shape) < size(frame.shape) else None
    return None
