"""TFLite Micro lays its tensors over each other in one arena. These are the cases in which that may lose a value."""

import math
from itertools import combinations

import numpy as np

from prover.formats.tflite import File, FileTensor
from prover.runtimes.faults import STOPS, doubted_unless, refuted_outside
from prover.runtimes.micro import circular_buffer

_PLAN = "OfflineMemoryAllocation"


def check_arena(file: File) -> None:
    lives = _lifetimes(file)
    for operator in file.operators:
        for index in operator.outputs if operator.name == circular_buffer.NAME else ():
            y, (first, last) = file.tensors[index], lives[index]
            is_alone = first == 1 and last == len(file.operators) and all(end >= 1 for _, end in lives.values())
            doubted_unless(
                y.variable or is_alone, f"buffer {y.name!r} is no variable tensor, so others may be laid over it"
            )
    if _PLAN in file.metadata:
        _check_plan(file, lives)


def _lifetimes(file: File) -> dict[int, tuple[int, int]]:
    """From the first operator that needs a tensor to the last, counted from 1."""
    end = len(file.operators)
    uses = [file.inputs, *((*operator.inputs, *operator.outputs) for operator in file.operators)]
    lives: dict[int, tuple[int, int]] = {}
    for time, indices in *enumerate(uses), (end, file.outputs):
        for index in (index for index in indices if index >= 0 and file.tensors[index].data is None):
            lives[index] = (0, end) if file.tensors[index].variable else (lives.get(index, (time,))[0], time)
    return lives


def _check_plan(file: File, lives: dict[int, tuple[int, int]]) -> None:
    """The file may fix each tensor's offset, after a header of three words. The runtime takes them on trust."""
    words = file.metadata[_PLAN][: len(file.metadata[_PLAN]) // 4 * 4].view(np.int32).tolist()
    count = sum(len(subgraph.tensors) for subgraph in file.stored_subgraphs())
    doubted_unless(len(words) >= 3, "its memory plan is cut short")
    refuted_outside("plan", words[2], (count, count), "its memory plan must have an offset for each tensor", STOPS)
    offsets = words[3:]
    doubted_unless(len(offsets) >= count, "its memory plan is cut short")
    doubted_unless(max(offsets[len(file.tensors) : count], default=-1) < 0, "its memory plan covers several subgraphs")
    # Vela has planned the NPU's memory: its scratch tensor spans the others, and an output may reuse an input's place.
    on_npus = [{*each.inputs, *each.outputs} for each in file.operators if each.name == "CUSTOM:ethos-u"]
    for a, b in combinations(sorted((index for index in lives if offsets[index] >= 0), key=offsets.__getitem__), 2):
        if any({a, b} <= tensors for tensors in on_npus):
            continue
        meet = lives[a][0] <= lives[b][1] and lives[b][0] <= lives[a][1]
        if meet and offsets[a] + _bytes(file.tensors[a]) > offsets[b]:
            pair = f"{file.tensors[a].name!r} and {file.tensors[b].name!r}"
            doubted_unless(False, f"its memory plan lays tensors {pair} over each other while both are needed")


def _bytes(x: FileTensor) -> int:
    """A type that numpy lacks is given the most."""
    return math.prod(x.shape) * (np.dtype(x.dtype).itemsize if x.dtype in np.sctypeDict else 4)
