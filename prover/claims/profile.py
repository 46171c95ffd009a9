"""A profile says which stages must fit what on one target. These are the tables of its TOML file."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Literal, get_args

import msgspec

from prover import limits
from prover.claims.formulas import names_in
from prover.claims.layer import SIZES
from prover.runtimes import FORMATS
from prover_encodings.algebra import Interval, signed, unsigned
from prover_encodings.operators import by_name
from prover_encodings.sites import INTEGER_TYPES, Mac, Role

VERSION = 1
STAGE_KINDS = tuple(role.value for role in Role if role is not Role.PROBE)

Count = Annotated[int, msgspec.Meta(ge=1)]
Operands = Literal["centred", "stored", "signed", "unsigned"]
Format = Literal["whg", "tflite", "onnx", "qonnx", "tosa", "pt2", "pte"]
Sums = Literal["wrapping", "saturating"]


class _Table(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Condition(_Table, frozen=True):
    """A node meets it if it meets every key that is given."""

    ops: tuple[str, ...] | None = None
    source_ops: tuple[str, ...] | None = None
    input: tuple[str, ...] | None = None
    weights: tuple[str, ...] | None = None
    sum_bits: tuple[int, ...] | None = None
    depthwise: bool | None = None
    dilated: bool | None = None
    shared: bool | None = None
    kernel: tuple[int, ...] | None = None
    most_taps: int | None = None
    formats: tuple[Format, ...] | None = None
    other_source_ops: tuple[str, ...] = ()
    formula: str | None = None

    def __post_init__(self) -> None:
        if self.formula is not None:
            _expect_formula(self.formula)
        for dtype in (*(self.input or ()), *(self.weights or ())):
            _expect_among(dtype, list(INTEGER_TYPES), "type")
        for op in self.ops or ():
            _expect_among(op, list(by_name()), "operator")


_PROBE_KEYS = {
    "pairs": ("input", "weights", "bias", "distance", "taps", "channel_first", "restart"),
    "running": ("input", "weights", "bias", "first"),
    "any-order": ("input", "weights", "bias"),
    "weight-total": (),
    "reduced-product": (),
    "shifted-sum": (),
    "normalised-sum": (),
    "last-pixel": (),
    "formula": ("formula",),
}


class Probe(_Table, frozen=True):
    """An intermediate of a sum that the target has and the format does not, or a formula of a layer's sizes."""

    name: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9_.]+$")]
    kind: Literal[
        "pairs", "running", "any-order", "weight-total", "reduced-product", "shifted-sum", "normalised-sum",
        "last-pixel", "formula",
    ]  # fmt: skip
    input: Operands = "centred"
    weights: Operands = "centred"
    bias: bool = False
    distance: Count = 1
    taps: tuple[Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(min_length=1)], ...] = ()
    channel_first: bool = False
    first: Count | None = None
    restart: bool = False
    formula: str = ""

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self)[2:]:
            if getattr(self, field.name) != field.default and field.name not in _PROBE_KEYS[self.kind]:
                raise ValueError(f"a probe of kind `{self.kind}` has no `{field.name}`")
        if self.kind == "formula":
            _expect_formula(self.formula)

    def suits(self, mac: Mac) -> bool:
        if self.kind in ("formula", "normalised-sum"):
            return self.kind == "normalised-sum" and mac.prefix == "softmax"
        return mac.weighted or self.kind in ("running", "any-order")


class Remedy(_Table, frozen=True):
    """One that helps only some of a rule's nodes."""

    remedy: str
    when: Condition


class Rule(_Table, frozen=True):
    """Of the rules that name one stage of one node, the last counts."""

    stages: tuple[str, ...] = ()
    probe: Probe | None = None
    bits: Annotated[int, msgspec.Meta(ge=1, le=limits.MOST_BITS)] | None = None
    signed: bool = True
    lo: int | None = None
    hi: int | None = None
    sums: Sums | None = None
    order: Literal["any", "taps"] = "any"
    layers: tuple[str, ...] | None = None
    nodes: tuple[int, ...] | None = None
    when: Condition = Condition()
    unless: tuple[Condition, ...] = ()
    about: str = ""
    remedy: str = ""
    unconfirmed: str = ""
    required: bool | None = None
    also: Remedy | None = None

    def __post_init__(self) -> None:
        if bool(self.stages) == bool(self.probe):
            raise ValueError("a rule needs either `stages` or `probe`")
        if (self.lo is None, self.hi is None) != (self.bits is not None,) * 2 and not self._is_requirement:
            raise ValueError("a rule needs either `bits`, or `lo` and `hi`")
        if self.limit[0] > self.limit[1]:
            raise ValueError(f"lo {self.lo} is above hi {self.hi}")
        for stage in self.stages:
            if not re.search(r"[.*]", stage):
                _expect_among(stage, [*STAGE_KINDS, "in", "out"], "kind of stage")

    @property
    def _is_requirement(self) -> bool:
        """A formula with no limit must be true."""
        return bool(self.probe and self.probe.formula) and self.bits is self.lo is self.hi is None

    @property
    def limit(self) -> Interval:
        if self._is_requirement:
            return 1, 1
        return (signed if self.signed else unsigned)(self.bits) if self.bits else (self.lo or 0, self.hi or 0)

    def without_words(self) -> "Rule":
        """All that decides what it claims."""
        return msgspec.structs.replace(self, about="", remedy="", required=None, also=None)


class Doubt(_Table, frozen=True):
    """Nodes of which the profile does not know that the target gets them right. `about` says why."""

    when: Condition
    about: str


class Profile(_Table, frozen=True, eq=False):
    """`native` adds the format's own claims. `runtime` adds that one to the run, with its own claims.
    A weighted sum that meets none of the conditions in `requires` is outside what the profile knows.
    A node that meets a condition in `fallback` has the format's own claims.

    Reading a file resolves `include`. The first included profile's rules come before the file's own,
    and each further one, followed by those again, is a profile `beside` this one.

    Two profiles are equal if they claim the same under one name, however they word it.
    """

    version: int = VERSION
    name: str = ""
    about: str = ""
    source: str = ""
    not_covered: tuple[str, ...] = ()
    not_covered_in: dict[str, tuple[str, ...]] = {}
    include: tuple[str, ...] = ()
    native: bool = False
    sums: Sums = "wrapping"
    runtime: str | None = None
    requires: tuple[Condition, ...] = ()
    rule: tuple[Rule, ...] = ()
    fallback: tuple[Condition, ...] = ()
    unknown: tuple[Doubt, ...] = ()
    beside: tuple["Profile", ...] = ()

    def __post_init__(self) -> None:
        if self.runtime is not None:
            _expect_among(self.runtime, list(FORMATS), "runtime")
        for name in self.not_covered_in:
            _expect_among(name, list(get_args(Format)), "format")

    def leaves_out(self, format: str | None = None) -> tuple[str, ...]:
        """What it does not cover in a model of that format or, with none, of any."""
        own = (line for name, lines in self.not_covered_in.items() if format in (None, name) for line in lines)
        return *self.not_covered, *own

    def _meaning(self) -> tuple[object, ...]:
        rules = tuple(rule.without_words() for rule in self.rule)
        doubts = tuple(doubt.when for doubt in self.unknown)
        return self.name, self.native, self.runtime, self.requires, rules, self.fallback, doubts, self.beside

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and self._meaning() == other._meaning()

    def __ne__(self, other: object) -> bool:
        return not self == other  # a Struct has its own, which does not ask `__eq__`

    def __hash__(self) -> int:
        return hash(self._meaning())


def nearest(word: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    return by_lower[difflib.get_close_matches(word.lower(), by_lower, 1, 0)[0]]


def _expect_among(word: str, choices: list[str], what: str) -> None:
    if word not in choices:
        raise ValueError(f"there is no {what} `{word}`; did you mean `{nearest(word, choices)}`?")


def _expect_formula(formula: str) -> None:
    for name in names_in(formula):
        _expect_among(name, list(SIZES), "size")
