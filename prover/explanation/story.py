"""An explanation as plain data. `to_dict` is the report's "explanation"."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

from prover.formats.npz import Arrays
from prover.verdicts.results import Result, Sample

Index = tuple[int, ...]
Number = int | float

# As in the rest of a report, these stay numbers, and what comes from the graph is a decimal string.
_PLACES_AND_COUNTS = {
    "node",
    "index",
    "channel",
    "channels",
    "top",
    "count",
    "size",
    "before",
    "changed",
    "claims",
    "absorbed",
    "step",
}


@dataclass(frozen=True)
class Step:
    """One element of a site, as a formula of earlier sites: in names, then in numbers."""

    site: str
    formula: str
    numbers: str
    value: int


@dataclass(frozen=True)
class Term:
    """`index` is where `x` lies in the sum's input; padding has none."""

    index: Index | None
    x: int
    weight: int
    product: int


@dataclass(frozen=True)
class Breakdown:
    """`products` is the total of `count` terms, of which `terms` push furthest its way."""

    site: str
    channel: int
    count: int
    products: int
    bias: int
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Cause:
    kind: Literal["bias", "products", "scaling", "constant", "operands"]
    text: str


@dataclass(frozen=True)
class Link:
    """An element of a node's output or, with no node, of an input. Some operators hide which element."""

    node: int | None
    op: str
    name: str
    index: Index | None
    value: Number | None


@dataclass(frozen=True)
class Difference:
    """One tensor under both arithmetics, at the element where they lie furthest apart.

    `top` is the place of the greatest element under each, if the tensor is a row of scores.
    """

    name: str
    size: int
    changed: int
    index: Index
    exact: Number
    target: Number
    top: tuple[int, int] | None = None
    approximate: bool = False


@dataclass(frozen=True)
class Effect:
    """`moves` is None if that cannot be told. `absorbed` is the node that the last difference dies in."""

    moves: bool | None
    arithmetic: str
    local: Difference | None = None
    outputs: tuple[Difference, ...] = ()
    absorbed: int | None = None
    caveat: str = ""


@dataclass(frozen=True)
class Shrunk:
    """`count` elements are not neutral, and `kept` marks them. If it is `minimal`, no one of them can go."""

    input: Sample
    kept: Arrays
    count: int
    before: int
    size: int
    minimal: bool
    value: int
    index: Index


@dataclass(frozen=True)
class Remedy:
    """A change under which `claims` claims are proved for every input, the failing one among them.

    It is `tight` if an input is known to defeat the next smaller change.
    """

    kind: Literal["bits", "bias", "rescale", "input_range"]
    text: str
    claims: int
    tight: bool = False
    bits: int | None = None
    channels: tuple[int, ...] | None = None
    values: tuple[int, ...] | None = None
    options: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Course:
    """The least and the greatest element of a state, or of the failing site, at each of some steps, counted from 1."""

    name: str
    is_state: bool
    step: tuple[int, ...]
    lo: tuple[Number, ...]
    hi: tuple[Number, ...]


@dataclass(frozen=True)
class Failure:
    """The first claim that the input breaks, at `count` of `size` elements if the stage can be held."""

    result: Result
    count: int | None
    size: int
    steps: tuple[Step, ...]
    sum: Breakdown | None
    cause: Cause
    path: tuple[Link, ...]
    effect: Effect
    shrunk: Shrunk
    remedies: tuple[Remedy, ...]
    unproved: tuple[str, ...]
    """The kinds of remedy that were tried and not proved in time."""
    courses: tuple[Course, ...] | None = None


@dataclass(frozen=True)
class Explanation:
    input: str
    summary: str
    failure: Failure | None
    fix: str = ""
    """The command that mends the model, if there is one."""

    def to_dict(self) -> dict[str, Any]:
        document = {"input": self.input, "summary": self.summary, "fails": self.failure is not None}
        if self.failure is None:
            return document
        entry = self.failure.result.to_dict()
        where = {key: entry[key] for key in ("node", "name", "op", "site", "source", "required")}
        # Here "steps" are those of the arithmetic, so a stream's are given as the one that fails.
        found = {"step" if key == "steps" else key: value for key, value in entry["failure"].items()}
        return document | where | found | _plain(self.failure) | ({"fix": self.fix} if self.fix else {})


def _plain(value: Any, key: str = "") -> Any:
    if isinstance(value, Sample):
        return value.path
    if is_dataclass(value):
        items = ((f.name, getattr(value, f.name)) for f in fields(value) if f.name not in ("result", "kept"))
        return {name: _plain(item, name) for name, item in items if name == "moves" or item not in (None, "")}
    if isinstance(value, tuple):
        return [_plain(item, key) for item in value]
    return str(value) if type(value) in (int, float) and key not in _PLACES_AND_COUNTS else value
