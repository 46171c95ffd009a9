"""A model's inputs, and the lengths of their symbolic dimensions."""

from collections.abc import Container, Mapping, Sequence

import onnx

from prover.errors import InputError
from prover.formats.reading.inputs import shapes_by_name, take_default, take_given
from prover.graph.draft import Draft
from prover.graph.model import Tensor
from prover_encodings.shapes import Shape

from .protos import TYPE_NAMES, UNKNOWN_TYPE, declared_shape, text


def input_tensors(
    draft: Draft, infos: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, tuple[int, ...]], batch: int | None
) -> list[Tensor]:
    """A length that is given for a named dimension holds wherever that name is used. A first dimension
    that is still free gets the length `batch`, unless its name is that of a later axis too."""
    given = shapes_by_name([text(info.name) for info in infos], shapes)
    symbols: dict[str, int] = {}
    for info in infos:
        if info.name in given:
            take_given(draft, info.name, declared_shape(info.type), given[info.name])
            symbols.update((name, n) for name, n in zip(_symbols(info), given[info.name], strict=False) if name)
    inner = {name for info in infos for name in _symbols(info)[1:] if name}
    return [
        Tensor(
            info.name,
            TYPE_NAMES.get(info.type.tensor_type.elem_type, UNKNOWN_TYPE),
            given[info.name] if info.name in given else _resolved(draft, info, symbols, inner, batch),
        )
        for info in infos
    ]


def _symbols(info: onnx.ValueInfoProto) -> list[str]:
    """The name of each dimension, or ""."""
    return [dim.dim_param for dim in info.type.tensor_type.shape.dim]


def _resolved(
    draft: Draft, info: onnx.ValueInfoProto, symbols: Mapping[str, int], inner: Container[str], batch: int | None
) -> Shape:
    declared, names = declared_shape(info.type), _symbols(info)
    if declared is None and info.type.HasField("tensor_type"):
        raise InputError(f"input {info.name!r} has no shape; give one with --shape")
    shape = tuple(symbols.get(name) if n is None else n for name, n in zip(names, declared or (), strict=True))
    take_given(draft, info.name, declared or (), shape)
    if shape[:1] != (None,) or names[0] in inner or batch is None:
        return shape
    take_default(draft, info.name, shape, (batch, *shape[1:]))
    return batch, *shape[1:]
