"""Reads profiles, built in or the user's own, and says what is wrong with one that cannot be read."""

import hashlib
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import get_args, get_type_hints

import msgspec

from prover.claims.profile import VERSION, Condition, Doubt, Probe, Profile, Remedy, Rule, nearest
from prover.errors import InputError, within
from prover.formats.files import read_text

BUILT_IN = Path(__file__).with_name("profiles")
_TABLES: dict[str, type[msgspec.Struct]] = {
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
    if not (profile.rule or profile.include or profile.native or profile.runtime):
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
        not_covered_in={
            name: profile.not_covered_in.get(name, ()) + base.not_covered_in.get(name, ())
            for name in profile.not_covered_in | base.not_covered_in
        },
    )


def parse_profile(text: str, name: str) -> Profile:
    return _resolved(_as_written(text, name))


def is_required(rule: Rule) -> bool:
    """Whether a rule must pick out something. A copy of one that is or was built in is meant for many models."""
    if rule.required is not None:
        return rule.required
    bare = rule.without_words()
    is_built_in = any(bare in _built_in_rules(name) for name in built_in_names())
    return not is_built_in and rule_digest(bare) not in _retired_rules()


def rule_digest(rule: Rule) -> str:
    return hashlib.sha256(msgspec.json.encode(rule.without_words(), order="sorted")).hexdigest()[:16]


@cache
def _retired_rules() -> frozenset[str]:
    lines = read_text(BUILT_IN.with_name("retired_rules.txt")).splitlines()
    return frozenset(digest for line in lines if not line.startswith("#") for digest in line.split()[1:])


@cache
def _built_in_rules(name: str) -> frozenset[Rule]:
    return frozenset(rule.without_words() for rule in built_in(name).rule)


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
