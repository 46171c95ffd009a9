"""The user's own inputs, from arrays as people save them: stacked or single, with or without a batch axis, in
integers or in floats. A recording is cut into frames."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prover.errors import InputError, Refusal, within
from prover.formats import wav
from prover.formats.files import entries_under
from prover.formats.npz import Arrays, read_arrays
from prover.formats.reading.inputs import fits
from prover.graph.inputs import bind_inputs, named_inputs
from prover.graph.model import Graph, Tensor
from prover.sources.source import Model, Reading, open_model
from prover.words import counted
from prover_encodings.algebra import contains
from prover_encodings.shapes import Shape, describe, fixed, is_fixed, size
from prover_encodings.sites import INTEGER_TYPES

DataSource = str | os.PathLike[str] | Mapping[str, ArrayLike] | NDArray[Any]
"""A file, a folder of files, or what a file would hold."""

_SUFFIXES = ".npz", ".npy", wav.SUFFIX
_USUAL_CLIPPING = 0.05  # of a calibrated input's values


@dataclass(frozen=True, eq=False)
class Named:
    """Arrays, and where they came from."""

    name: str
    arrays: Arrays
    is_recording: bool = False
    """If so, its one array is (channel, sample), with a full scale of 1."""


@dataclass
class Data:
    """Each of `inputs` is one run's arrays, or one stream's, by input label and in the model's own types.
    Those `outside` the inputs' ranges are only named."""

    inputs: list[Named] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def load_data(sources: Iterable[DataSource]) -> tuple[Named, ...]:
    """The contents of each file, whatever the model."""
    loaded, sources = list[Named](), list(sources)
    for number, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            loaded += map(load_file, _files(Path(source)))
        else:
            arrays = source if isinstance(source, Mapping) else {"": source}
            name = f"data[{number}]" if len(sources) > 1 else "data"
            with within(name):
                loaded.append(Named(name, {key: _array(values) for key, values in arrays.items()}))
    return tuple({each.name: each for each in loaded}.values())


def load_file(path: Path) -> Named:
    return Named(str(path), {"": wav.read_wav(path)}, True) if wav.is_wav(path) else Named(str(path), read_arrays(path))


def _array(values: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"it is not an array: {error}") from None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := [file for file in entries_under(path)[0] if file.suffix.lower() in _SUFFIXES]:
        return found
    raise InputError(f"{path}: the folder holds no .npz, .npy or .wav file")


def data_for(graph: Graph, files: Iterable[Named]) -> Data:
    data, first_cause = Data(), ""
    for file in files:
        with within(file.name):
            groups = _framed(graph, file) if file.is_recording else _groups(graph, file, data.warnings)
            inputs = [each for group in groups for each in _inputs(graph, group, data)]
        for each in inputs:
            try:
                with within(each.name):
                    data.inputs.append(Named(each.name, named_inputs(graph, bind_inputs(graph, each.arrays))))
            except Refusal as refusal:
                if refusal.code != "out_of_range":
                    raise
                data.outside.append(each.name)
                first_cause = first_cause or str(refusal)
    if count := len(data.outside):
        share = f"{count} of your {counted(count + len(data.inputs), 'input')}"
        data.warnings.append(f"left out, since the claims do not speak of them: {share}; {first_cause}")
    return data


def _framed(graph: Graph, file: Named) -> list[Named]:
    """Each channel in frames of the input's size, one after the other. Silence fills up the last."""
    free = [index for index in graph.inputs if graph.tensors[index].data is None]
    if len(free) != 1:
        raise InputError(f"a recording needs a model with one input, and this has {len(free)}")
    (channels,), tensor, label = file.arrays.values(), graph.tensors[free[0]], graph.labels[free[0]]
    if not is_fixed(tensor.shape):
        raise InputError(f"input {label!r} is {describe(tensor.shape)}, so a frame has no size; fix it with --shape")
    if tensor.dtype == "int16" or (tensor.is_integer and not tensor.scale):
        channels = wav.pcm16(channels)
    frames = np.pad(channels, [(0, 0), (0, -channels.shape[1] % size(tensor.shape))])
    names = [file.name] if len(frames) == 1 else [f"{file.name}:channel {n + 1}" for n in range(len(frames))]
    return [
        Named(name, {label: row.reshape(-1, *fixed(tensor.shape))}) for name, row in zip(names, frames, strict=True)
    ]


def arrays_in(path: Path, model: Model, reading: Reading) -> Arrays:
    """For one run. A recording's frames are the steps of a stream, or a stack of calls."""
    recording = load_file(path)
    if not recording.is_recording:
        return recording.arrays
    graph = open_model(model, reading).graph
    if (count := len(recording.arrays[""])) > 1:
        raise InputError(f"{recording.name}: it has {count} channels, and a run takes one")
    data = data_for(graph, [recording])
    if data.outside:
        raise InputError(data.warnings[-1].partition("; ")[2])
    first = data.inputs[0].arrays
    return first if graph.states else {name: np.stack([each.arrays[name] for each in data.inputs]) for name in first}


def audio_input(graph: Graph, files: Iterable[Named]) -> str:
    """The label of a model's one input, if that takes 16-bit samples: the user's, or any that have no scale."""
    free = [index for index in graph.inputs if graph.tensors[index].data is None]
    if len(free) != 1 or graph.tensors[free[0]].dtype != "int16":
        return ""
    is_raw = graph.source in ("tflite", "onnx") and graph.tensors[free[0]].scale is None
    return graph.labels[free[0]] if is_raw or any(file.is_recording for file in files) else ""


def _groups(graph: Graph, file: Named, warnings: list[str]) -> list[Named]:
    """A file's arrays under the inputs' labels. For a single input, any array that has its shape will do."""
    arrays, labels = file.arrays, [graph.labels[index] for index in graph.inputs]
    free = {graph.labels[index]: graph.tensors[index] for index in graph.inputs if graph.tensors[index].data is None}
    if not (arrays and free):
        raise InputError("it holds no array" if free else "the model has no input")
    if len(free) == 1 and free.keys().isdisjoint(arrays):
        ((label, tensor),) = free.items()
        keys = [key for key, array in arrays.items() if _layout(graph, tensor, array.shape)]
        choices = [{label: key} for key in keys or list(arrays)[:1]]
    else:
        choices = [_keys(list(free), labels, arrays)]
    used = {*labels, *(key for choice in choices for key in choice.values())}
    if unused := [repr(key) for key in arrays if key not in used]:
        warnings.append(f"{file.name}: no input takes {', '.join(unused)}")
    return [
        Named(
            ":".join([file.name, *choice.values()]) if len(choices) > 1 else file.name,
            {label: arrays[key] for label, key in choice.items()},
        )
        for choice in choices
    ]


def _keys(free: Sequence[str], labels: Sequence[str], arrays: Arrays) -> dict[str, str]:
    """Each input's array: that of its name, or else the next of those that `numpy.savez` has numbered."""
    numbered = [key for key in (f"arr_{n}" for n in range(len(arrays))) if key in arrays and key not in labels]
    for inputs in free, labels:
        unnamed = [label for label in inputs if label not in arrays]
        if not unnamed or len(unnamed) == len(numbered):
            by_place = dict(zip(unnamed, numbered, strict=False))
            return {label: by_place.get(label, label) for label in free}
    found = "one array with no name" if "" in arrays else ", ".join(map(repr, arrays))
    wanted = f"{', '.join(map(repr, free))}, under those names or in that order"
    raise InputError(f"it holds {found}, but the model needs an .npz with an array for each of {wanted}")


def _exactly(found: tuple[int, ...], declared: Shape) -> tuple[int, ...] | None:
    return found if fits(declared, found) else None


def _but_for_ones(found: tuple[int, ...], declared: Shape) -> tuple[int, ...] | None:
    """Axes of length 1, such as a batch or a grey image's channel, change no element's place."""
    if is_fixed(declared):
        return fixed(declared) if [n for n in found if n != 1] == [n for n in declared if n != 1] else None
    return _exactly((1, *found), declared) if declared[0] == 1 else None


def _layout(graph: Graph, tensor: Tensor, found: tuple[int, ...]) -> tuple[int | None, tuple[int, ...]] | None:
    """How many inputs an array stacks, which is None if it is just one, and the shape of each."""
    own = 1 if graph.states else 0  # a stream's axis of steps
    for match in _exactly, _but_for_ones:
        for leading in range(min(own + 1, len(found)) + 1):
            if (shape := match(found[leading:], tensor.shape)) is not None:
                steps = (found[leading - 1] if leading else 1,) * own
                return found[0] if leading > own else None, (*steps, *shape)
    return None


def _inputs(graph: Graph, group: Named, data: Data) -> Iterator[Named]:
    tensors = {graph.labels[index]: graph.tensors[index] for index in graph.inputs}
    stacks, is_stack = {}, False
    for label, array in group.arrays.items():
        tensor, what = tensors[label], f"the array for input {label!r}"
        layout = _layout(graph, tensor, array.shape)
        if not layout or not array.size:
            kind = "a stream of steps" if graph.states else "an input"
            advice = "; see --shape" * graph.assumes("shape")
            wanted = f"neither {kind} of shape {describe(tensor.shape)} nor a stack of those{advice}"
            raise InputError(f"{what} has shape {describe(array.shape)}, which is {wanted}")
        if array.dtype.kind not in "iubf":
            raise InputError(f"{what} holds {array.dtype}, not integers or floats")
        if tensor.is_integer:
            array, clipped = _integers(tensor, array, what, graph.source)
            if clipped > _USUAL_CLIPPING:
                data.warnings.append(
                    f"{group.name}: {clipped:.0%} of the floats for input {label!r} lie beyond {tensor.dtype} at its"
                    f" scale of {tensor.scale:g}, and are clipped; give integers if they are already quantised"
                )
        stacks[label], is_stack = array.reshape(-1, *layout[1]), is_stack or layout[0] is not None
    counts = {len(stack): label for label, stack in stacks.items()}
    if len(counts) > 1:
        held = " and ".join(f"{count} for input {label!r}" for count, label in counts.items())
        raise InputError(f"its arrays stack different numbers of inputs: {held}")
    for number in range(max(counts)):
        name = f"{group.name}[{number}]" if is_stack else group.name
        yield Named(name, {label: stack[number, ...] for label, stack in stacks.items()})


def _integers(tensor: Tensor, array: NDArray[Any], what: str, source: str) -> tuple[NDArray[Any], float]:
    """In the input's type, with the share of the values that had to be clipped to it."""
    lo, hi = INTEGER_TYPES[tensor.dtype]
    if array.dtype.kind == "f":
        if not np.isfinite(array).all():
            raise InputError(f"{what} holds a NaN or an infinity")
        if tensor.scale:
            steps = _steps(array, tensor.scale, source) + tensor.zero_point
            held = np.clip(steps, lo, np.nextafter(hi + 1.0, 0) // 1)  # a float may not hold `hi` itself
            return held.astype(tensor.numpy_type), float(np.mean(np.abs(held - steps) > 1))
        if np.any(array != np.rint(array)):
            raise InputError(f"{what} holds fractions, and this file has no scale to quantise them by; give integers")
    least, most = int(array.min()), int(array.max())
    if not contains((lo, hi), (least, most)):
        advice = "; give the model's own integers, or floats to quantise" * bool(tensor.scale)
        raise InputError(f"{what} spans {least}..{most}, which does not fit {tensor.dtype}{advice}")
    return array.astype(tensor.numpy_type, copy=False), 0


def _steps(array: NDArray[Any], scale: float, source: str) -> NDArray[np.float64]:
    """As the format's own quantiser rounds: TFLite's ties go away from zero, and ONNX's to even."""
    with np.errstate(over="ignore"):
        quotient = (array.astype(np.float32) / np.float32(scale)).astype(np.float64)
    return np.asarray(np.trunc(quotient + np.copysign(0.5, quotient)) if source == "tflite" else np.rint(quotient))
