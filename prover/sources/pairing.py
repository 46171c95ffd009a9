"""Which sides a comparison has: two files, or one on its first runtime against each other one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from prover.errors import InputError, within
from prover.sources.joining import Joint, joined
from prover.sources.source import Model, Opened, Reading, Second, Source, open_runtimes


@dataclass(frozen=True)
class Pairing:
    """Two sides, with what a report calls them."""

    a: Source
    b: Source
    names: tuple[str, str]
    at: tuple[str, ...]
    joint: Joint

    @property
    def source(self) -> Source:
        return replace(self.a, graph=self.joint.graph, second=Second(self.b.sha256, self.b.reading, self.at))


@dataclass(frozen=True)
class Pairings:
    """Those of one run. The `unsupported` runtimes have none, each for its reason."""

    name: str
    each: Sequence[Pairing]
    unsupported: Mapping[str, str] = field(default_factory=dict)


def pairings(model: Model, other: Model | None, reading: Reading, at: Sequence[str], hashed: bool = False) -> Pairings:
    if other is not None:
        a, b = _two_files(model, other, reading, hashed)
        name = f"{a.name} and {b.name}"
        return Pairings(name, [_pairing(name, a, b, (_title(a), _title(b)), at)])
    opened = open_runtimes(model, reading, hashed)
    if reading.hls4ml:
        plain = open_runtimes(model, msgspec.structs.replace(reading, hls4ml=None), hashed).first()
        return Pairings(opened.name, [_pairing(opened.name, plain, opened.first(), ("qonnx", "hls4ml"), at)])
    return of_runtimes(opened, at)


def of_runtimes(opened: Opened, at: Sequence[str]) -> Pairings:
    first, others, unsupported = _one_file(opened)
    each = [_pairing(opened.name, first, b, (first.graph.runtime, b.graph.runtime), at) for b in others]
    return Pairings(opened.name, each, unsupported)


def _title(side: Source) -> str:
    return f"{side.name} on {side.graph.runtime}" if side.graph.runtime else side.name


def _pairing(name: str, a: Source, b: Source, names: tuple[str, str], at: Sequence[str]) -> Pairing:
    with within(name):
        return Pairing(a, b, names, tuple(at), joined(a.graph, b.graph, at))


def _two_files(model: Model, other: Model, reading: Reading, hashed: bool) -> tuple[Source, Source]:
    """One name serves each file that it can run; two go in order."""
    names = (reading.runtime,) if isinstance(reading.runtime, str) else reading.runtime or ()
    if len(names) > 2:
        raise InputError(f"two files take at most two runtimes, not {len(names)}")
    sides = []
    for file, name in zip((model, other), names * 2 if len(names) == 1 else names or (None, None), strict=True):
        opened = open_runtimes(file, msgspec.structs.replace(reading, runtime=name), hashed)
        if len(names) == 2 and name not in opened.possible and opened.possible != ("",):
            raise InputError(f"{opened.name}: {name} does not run it; the runtimes go in the order of the files")
        sides.append(opened.first())
    _expect_used(names, [side.graph.runtime for side in sides], "either file")
    return sides[0], sides[1]


def _expect_used(names: Sequence[str], used: Sequence[str], what: str) -> None:
    for name in names:
        if name not in used:
            raise InputError(f"--runtime: {name} does not run {what}")


def _one_file(opened: Opened) -> tuple[Source, list[Source], dict[str, str]]:
    """The others are those that are named, or else the usual ones that can run the model."""
    if len(opened.possible) < 2:
        raise InputError(f"{opened.name}: it has only one arithmetic, so give a second file to compare it with")
    _expect_used(opened.reading.runtimes, opened.possible, opened.name)
    if opened.are_named and len(opened.chosen) > 1:
        first, *others = map(opened.source, opened.chosen)
        return first, others, {}
    first = opened.first()
    others = [opened.source(name) for name in opened.usual if name != first.graph.runtime]
    if able := [each for each in others if not each.graph.missing_kernel]:
        return (
            first,
            able,
            {each.graph.runtime: each.graph.missing_kernel for each in others if each.graph.missing_kernel},
        )
    return first, others, {}
