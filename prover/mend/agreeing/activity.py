"""What a layer's input is usually like. It only steers the choice between changes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from prover.clock import Deadline
from prover.comparison.hunting import noise
from prover.data import Data
from prover.editing.layer import Place
from prover.graph.inputs import Inputs, bind_inputs
from prover.graph.run import Endless, Run
from prover.mend.bench import by_tap
from prover.mend.version import View
from prover.search.space import input_boxes
from prover_encodings.floats import Floats
from prover_encodings.primitives.base import Fidelity
from prover_encodings.shapes import size

_MOST_INPUTS, _STEPS = 32, 8


@dataclass(frozen=True)
class Activity:
    """Of the centred input, as (group, tap)."""

    mean: Floats
    variance: Floats


def activities(view: View, places: Sequence[Place], data: Data, seed: int, deadline: Deadline) -> dict[Place, Activity]:
    """On the user's data, or else on noise. A layer that no run shows is taken to see values about 0."""
    program, macs = view.program, {place: mac for place in places if (mac := view.mac(place))}
    moments: dict[Place, list[Floats]] = {place: [] for place in macs}
    shown = [
        p
        for p, mac in macs.items()
        if program.fidelity[mac.x.index] > Fidelity.NONE and mac.x not in program.loops.around
    ]
    for inputs in _inputs(view, data, seed):
        if deadline.left <= 0 and any(moments.values()):
            break
        with suppress(Endless):
            run = Run.single(program, inputs)
            for place in shown:
                x = np.moveaxis(run.value(macs[place].x).astype(float), macs[place].taps.axis, -1)
                rows = x.reshape(-1, x.shape[-1])
                moments[place].append(np.stack([rows.mean(0), (rows**2).mean(0)]))

    found = {}
    for place, mac in macs.items():
        mean, square = np.mean(moments[place], 0) if moments[place] else np.array([[0.0], [900.0]])
        found[place] = Activity(by_tap(mac, mean), by_tap(mac, square - mean**2 + 1))
    return found


def _inputs(view: View, data: Data, seed: int) -> Iterator[Inputs]:
    if data.inputs:
        spread = data.inputs[:: -(-len(data.inputs) // _MOST_INPUTS)]
        yield from (bind_inputs(view.graph, each.arrays) for each in spread)
        return
    random, boxes = np.random.default_rng(seed), input_boxes(view.program, view.ranges)
    shapes = {tensor: (*(_STEPS,) * bool(view.graph.states), *box.shape) for tensor, box in boxes.items()}
    for _ in range(_MOST_INPUTS // 2):
        rows = {tensor: noise(random, 2, size(shape)) for tensor, shape in shapes.items()}
        for row in range(2):
            yield {tensor: box.values(rows[tensor][row].reshape(shapes[tensor])) for tensor, box in boxes.items()}
