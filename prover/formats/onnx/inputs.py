"""A model's inputs, and the lengths of their symbolic dimensions."""

from collections.abc import Mapping, Sequence

import onnx

from prover.errors import InputError
from prover.graph.model import Tensor
from prover_encodings.shapes import Shape, describe

from .protos import TYPE_NAMES, UNKNOWN_TYPE, declared_shape, text


def input_tensors(infos: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, tuple[int, ...]]) -> list[Tensor]:
    """A length that is given for a named dimension holds wherever that name is used. A first dimension
    that is still free is a batch of 1, unless its name is that of a later axis too."""
    names = [text(info.name) for info in infos]
    if "" in shapes and len(names) != 1:
        raise InputError(f"--shape needs the name of one of the inputs {', '.join(map(repr, names))}")
    given = {name or names[0]: shape for name, shape in shapes.items()}
    if strange := given.keys() - set(names):
        raise InputError(f"--shape names {min(strange)!r}, but the inputs are {', '.join(map(repr, names))}")
    symbols: dict[str, int] = {}
    for info in infos:
        if info.name in given:
            _check(info, given[info.name])
            symbols.update((d.dim_param, n) for d, n in zip(_dims(info), given[info.name], strict=False))
    inner = dict.fromkeys(d.dim_param for info in infos for d in _dims(info)[1:])
    lengths = {name: n for name, n in (inner | symbols).items() if name}
    return [
        Tensor(
            info.name,
            TYPE_NAMES.get(info.type.tensor_type.elem_type, UNKNOWN_TYPE),
            given[info.name] if info.name in given else _resolved(info, lengths),
        )
        for info in infos
    ]


def assumes_a_batch(infos: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether no shape is given, and some first dimension is symbolic."""
    return not shapes and any((declared_shape(info.type) or ())[:1] == (None,) for info in infos)


def _dims(info: onnx.ValueInfoProto) -> Sequence[onnx.TensorShapeProto.Dimension]:
    return info.type.tensor_type.shape.dim


def _check(info: onnx.ValueInfoProto, shape: tuple[int, ...]) -> None:
    declared = declared_shape(info.type)
    if declared is None:
        return
    if len(declared) != len(shape) or any(m not in (None, n) for m, n in zip(declared, shape, strict=True)):
        raise InputError(f"input {info.name!r} has shape {describe(declared)}, which cannot be {describe(shape)}")


def _resolved(info: onnx.ValueInfoProto, symbols: Mapping[str, int | None]) -> Shape:
    declared = declared_shape(info.type)
    if declared is None and info.type.HasField("tensor_type"):
        raise InputError(f"input {info.name!r} has no shape; give one with --shape")
    return tuple(
        symbols.get(dim.dim_param, None if axis else 1) if n is None else n
        for axis, (dim, n) in enumerate(zip(_dims(info), declared or (), strict=True))
    )
