"""Settles the shapes of a model's inputs, and records what that takes for granted.

A declared shape has None for a free length, and is None if the rank is free as well.
"""

from collections.abc import Mapping, Sequence

from prover.errors import InputError
from prover.graph.draft import Draft
from prover.graph.model import Assumption
from prover_encodings.shapes import Shape, describe


def fits(declared: Shape | None, shape: Sequence[int | None]) -> bool:
    if declared is None:
        return True
    return len(declared) == len(shape) and all(n in (None, m) for n, m in zip(declared, shape, strict=True))


def shapes_by_name(names: Sequence[str], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """`--shape` for inputs of those names. The name "" stands for a model's only input."""
    listed = ", ".join(map(repr, names))
    named = {}
    for name, shape in shapes.items():
        if name in names:
            named[name] = tuple(shape)
        elif name:
            raise InputError(f"--shape names {name!r}, but the inputs are {listed}")
        elif len(names) == 1:
            named.setdefault(names[0], tuple(shape))
        else:
            raise InputError(f"--shape needs the name of one of the inputs {listed}")
    return named


def narrowing(name: str, declared: Shape | None, shape: Shape) -> list[Assumption]:
    """What `--shape` assumes of an input: nothing, if it only repeats the declared shape."""
    if declared is not None and not fits(declared, shape):
        raise InputError(f"--shape: input {name!r} is {describe(declared)}, which cannot be {describe(shape)}")
    return [] if shape == declared else [_has_shape(name, shape)]


def take_given(draft: Draft, name: str, declared: Shape | None, shape: Shape) -> None:
    """For a shape that comes from `--shape`."""
    for assumption in narrowing(name, declared, shape):
        draft.assume(assumption.kind, assumption.text, name)


def take_default(draft: Draft, name: str, declared: Shape, shape: Shape) -> None:
    """For free lengths that the reader has filled in. The first is the batch."""
    if shape[:1] != declared[:1]:
        draft.assume("batch", f"the free batch of input {name!r} is taken as {shape[0]}", name)
    if shape[1:] != declared[1:]:
        draft.assume("shape", _has_shape(name, shape).text, name)


def _has_shape(name: str, shape: Shape) -> Assumption:
    return Assumption("shape", f"input {name!r} has shape {describe(shape)}", name)
