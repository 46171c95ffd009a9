"""A profile: a TOML file that says which stages must fit what."""

import difflib
import re
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, get_args, get_type_hints

import msgspec

from prover import limits
from prover.claims.formulas import names_in
from prover.claims.layer import SIZES
from prover.errors import InputError, within
from prover.formats.files import read_text
from prover_encodings.algebra import Interval, signed, unsigned
from prover_encodings.operators import by_opcode
from prover_encodings.sites import INTEGER_TYPES, Mac, Role

BUILT_IN = Path(__file__).with_name("profiles")
VERSION = 1
STAGE_KINDS = tuple(role.value for role in Role if role is not Role.PROBE)

Count = Annotated[int, msgspec.Meta(ge=1)]
Operands = Literal["centred", "stored", "signed", "unsigned"]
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
    formats: tuple[Literal["whg", "tflite", "onnx", "qonnx", "tosa"], ...] | None = None
    other_source_ops: tuple[str, ...] = ()
    formula: str | None = None

    def __post_init__(self) -> None:
        if self.formula is not None:
            _expect_formula(self.formula)
        for dtype in (*(self.input or ()), *(self.weights or ())):
            _expect_among(dtype, list(INTEGER_TYPES), "type")
        for op in self.ops or ():
            _expect_among(op, [operator.name for operator in by_opcode().values()], "operator")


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
    """`native` adds the format's own claims. A weighted sum that meets none of the conditions in
    `requires`, or a TFLite model read for another `runtime`, is outside what the profile knows.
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
    include: tuple[str, ...] = ()
    native: bool = False
    sums: Sums = "wrapping"
    runtime: Literal["micro", "litert"] | None = None
    requires: tuple[Condition, ...] = ()
    rule: tuple[Rule, ...] = ()
    fallback: tuple[Condition, ...] = ()
    unknown: tuple[Doubt, ...] = ()
    beside: tuple["Profile", ...] = ()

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


_TABLES: dict[str, type[_Table]] = {
    "": Profile, "rule": Rule, "probe": Probe, "when": Condition, "unless": Condition, "requires": Condition,
    "fallback": Condition, "also": Remedy, "unknown": Doubt,
}  # fmt: skip


def _words(annotation: object) -> list[str]:
    """The strings that a `Literal` allows, wherever it lies in a type."""
    return [annotation] if isinstance(annotation, str) else [w for arg in get_args(annotation) for w in _words(arg)]


def _explained(error: msgspec.ValidationError) -> str:
    """msgspec's message, with tables counted from 1 and with the nearest right word."""
    message, _, path = str(error).partition(" - at `$.")
    path = re.sub(r"\[(\d+)\]", lambda m: f" {int(m[1]) + 1}", path.rstrip("`"))
    *_, parent, key = ["", *re.sub(r" \d+", "", path).split(".")]
    if unknown := re.match(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        word, keys = unknown[1], _TABLES[key].__struct_fields__
        # TOML puts every key after a [[rule]] into that rule.
        misplaced = key == "rule" and word in Profile.__struct_fields__
        advice = "put it before the first [[rule]]" if misplaced else f"did you mean {nearest(word, keys)!r}?"
        message = f"there is no key {word!r}{' in a rule' * misplaced}; {advice}"
    elif invalid := re.match(r"Invalid enum value (.*)", message, re.DOTALL):
        words = _words(get_type_hints(_TABLES[parent])[key])
        message = f"it cannot be {invalid[1]}; did you mean {nearest(invalid[1], words)!r}?"
    elif re.match(r"Expected `array[ |a-z]*`, got", message):
        message = "write [[rule]], with two brackets" if path == "rule" else "it must be a list, in square brackets"
    return f"{path}: {message}" if path else message


def _as_written(text: str, name: str) -> Profile:
    try:
        table = tomllib.loads(text)
        if isinstance(table.get("version"), int) and table["version"] != VERSION:
            raise InputError(f"it has version {table['version']!r}, and this release reads version {VERSION}")
        if "beside" in table:
            raise InputError("there is no key 'beside'; did you mean 'include'?")
        profile = msgspec.convert(table, Profile)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"it is not TOML: {error}") from None
    except msgspec.ValidationError as error:
        raise InputError(_explained(error)) from None
    except ValueError as error:  # a number of thousands of digits
        raise InputError(str(error)) from None
    if not (profile.rule or profile.include or profile.native):
        raise InputError("it has no [[rule]]")
    rules = (
        msgspec.structs.replace(rule, sums=rule.sums or profile.sums, unless=rule.unless + profile.fallback)
        for rule in profile.rule
    )
    return msgspec.structs.replace(profile, name=profile.name or name, rule=tuple(rules))


def _resolved(profile: Profile) -> Profile:
    """Each included profile counts whole: only the file's own rules take the place of its rules."""
    first, *others = [_on_top_of(built_in(name), profile) for name in dict.fromkeys(profile.include)] or [profile]
    return msgspec.structs.replace(first, beside=tuple(others))


def _on_top_of(base: Profile, profile: Profile) -> Profile:
    return msgspec.structs.replace(
        profile,
        include=(),
        rule=base.rule + profile.rule,
        native=profile.native or base.native,
        runtime=profile.runtime or base.runtime,
        requires=profile.requires or base.requires,
        fallback=base.fallback + profile.fallback,
        unknown=base.unknown + profile.unknown,
        not_covered=profile.not_covered + base.not_covered,
    )


def parse_profile(text: str, name: str) -> Profile:
    return _resolved(_as_written(text, name))


def is_required(rule: Rule) -> bool:
    """Whether a rule must pick out something. A built-in one, or a copy of it, is meant for many models."""
    return rule.without_words() not in _built_in_rules() if rule.required is None else rule.required


@cache
def _built_in_rules() -> frozenset[Rule]:
    return frozenset(rule.without_words() for name in built_in_names() for rule in built_in(name).rule)


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


@cache
def built_in(name: str) -> Profile:
    if name not in built_in_names():
        raise InputError(f"there is no profile {name!r}; did you mean {nearest(name, built_in_names())!r}?")
    return parse_profile(read_text(BUILT_IN / f"{name}.toml"), name)


def load_profile(name_or_file: str | Path) -> Profile:
    path = Path(name_or_file)
    if isinstance(name_or_file, str) and (name_or_file in built_in_names() or not (path.suffix or path.is_file())):
        return built_in(name_or_file)
    with within(path):
        return parse_profile(read_text(path), path.stem)
