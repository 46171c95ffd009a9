"""What the checker is given. The program and the claims are the question; nothing else is taken on trust."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .integers import Array, Bounds, Interval

Shape = tuple[Any, ...]  # lengths, with None for one that is free
Program = Sequence["Stage"]
Ranges = Mapping[int, Bounds]  # by stage
Limited = tuple[int, Interval]  # a stage and a limit


@dataclass(frozen=True, eq=False)
class Stage:
    """A tensor of unbounded integers: one primitive, `op`, applied to earlier stages."""

    op: str
    args: tuple[int, ...]
    shape: Shape
    params: Mapping[str, Any]
    guards: tuple[Limited, ...] = ()  # a guarded stage is a register, and holds anything unless these all hold
    node: int | None = None
    loop: int | None = None  # a "final" stage of the innermost loop that it lies in


class Claim(NamedTuple):
    """The stage keeps within the limit for every input."""

    node: int
    site: str
    stage: int
    limit: Interval
    axis: int | None = None  # of its channels
    after: int = 0  # how many requirements a run meets before it gets here


class Ramp(NamedTuple):
    """Says that a stage times `2^scale` is `clamp(slope * root + e, limit)` for some `e` in `error`."""

    root: int
    scale: int
    slope: Array
    error: Bounds
    limit: Bounds
    knees: Bounds
    segments: int  # it is checked on so many even pieces between the knees, and one more at either end


class Quadratic(NamedTuple):
    """Bounds one row in one box of a tree, where the lines do not suffice."""

    box: int  # its place in the tree's splits
    row: int
    multipliers: Array  # as (fact, variable): the ordinals of float32s


class Tree(NamedTuple):
    """How one cone is bounded."""

    slopes: Mapping[int, Array]  # of each ramp, as (above or below, row, element), in 255ths of the steepest
    splits: Array  # for each box, breadth first and lower halves first: the leaf element to halve, or -1
    quadratics: tuple[Quadratic, ...] = ()


class Lines(NamedTuple):
    rows: tuple[tuple[int, int], ...]  # each a channel of the sum, and a side: 1 for above, -1 for below
    ramps: Mapping[int, Ramp]
    trees: tuple[Tree, ...]
    uses: Array  # a tree for each position of the sum, in row-major order, size after size


class Same(NamedTuple):
    """A link that says that stage `b` equals stage `a`."""

    a: int
    b: int


class Windows(NamedTuple):
    """A link between two sums, or two pools."""

    a: int
    b: int
    positions: Array  # for each of those of `b`, that of `a`
    channels: Array  # likewise
    taps: Array  # for each group of `b`, the term of `a` that goes with each of its own
    times: Array  # (2, channel of `b`): what `a` and `b` are multiplied by before they are compared


class Pieces(NamedTuple):
    """A link between two stages that are elementwise functions of related roots."""

    a: int
    b: int
    elements: Array | None  # for each of those of `b`, that of `a`; None if it has the same place
    roots: tuple[tuple[int, int], ...]  # each of `a`, and that of `b` which goes with it
    axes: tuple[int, ...]  # of `b`, along which the functions vary
    aim: Interval  # for `b - a`; the checker looks no closer once it has shown that
    effort: int  # the most boxes that it tries


Link = Same | Windows | Pieces


class Alignment(NamedTuple):
    links: tuple[Link, ...]


class Norm(NamedTuple):
    root: int  # the stage whose elements' squares a certificate's stage adds up
    weights: Array  # a positive one for each of those elements


class Size(NamedTuple):
    shapes: Mapping[int, Shape]  # of the stages that have free lengths
    position: tuple[int, ...]  # along the free axes of a certificate's stage


@dataclass(frozen=True, eq=False)
class Certificate:
    """Says that a stage that is `known` to lie in a range lies in `bounds`, if earlier stages keep to `premises`."""

    method: Literal["every input", "enumeration", "solver", "affine"] | Lines | Norm | Alignment
    stage: int
    bounds: Bounds
    known: Bounds
    premises: Ranges
    leaves: tuple[int, ...]  # where its cones end
    sizes: tuple[Size, ...]  # that these stand for all other sizes is beyond the checker


class Counterexample(NamedTuple):
    inputs: Mapping[int, Array]  # and any float results that it assumes; with state, a first axis counts the steps
    shapes: Mapping[int, Shape]


class Outcome(NamedTuple):
    """What the prover says of a claim."""

    claim: Claim
    verdict: Literal["proved", "refuted", "unknown"]
    counterexample: int | None  # its place in the list
    counts: bool  # false for an alternative that was passed over


class Evidence(NamedTuple):
    program: Program
    requirements: Sequence[Limited]  # after a run breaks one, the rest of it means nothing
    ranges: Ranges  # of every stage but the constants
    certificates: Sequence[Certificate]
    counterexamples: Sequence[Counterexample]
    outcomes: Sequence[Outcome]
    exhaustive: bool
    question: str
    assumptions: Sequence[tuple[str, str]]  # each a kind and a text
    remarks: Sequence[tuple[str, str]]  # verdicts, with reasons, that come from reading the model
