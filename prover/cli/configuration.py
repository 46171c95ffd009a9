"""`prove.toml`, or `[tool.prove]` in `pyproject.toml`. Its keys are the command's own options, which click checks."""

import glob
import os
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import click

from prover.claims.profile import nearest
from prover.claims.profile_files import built_in_names
from prover.cli.options import FOR_THE_RUN, Options, long_name
from prover.cli.slips import near
from prover.errors import InputError, within
from prover.formats.files import read_text
from prover.formats.models import file_and_array

VERSION = 1
_OWN_KEYS = "version", "models", "paths"


@dataclass(frozen=True)
class Override:
    """Options for the models that a pattern finds, or that lie in a folder which it finds."""

    pattern: str
    folder: Path
    options: Options

    @cached_property
    def _places(self) -> set[Path]:
        return {Path(os.path.abspath(path)) for path in _expanded(self.pattern, self.folder)}

    def covers(self, model: Path) -> bool:
        whole = Path(os.path.abspath(model))
        return not self._places.isdisjoint([whole, file_and_array(whole)[0], *whole.parents])


@dataclass(frozen=True)
class Configuration:
    path: Path
    patterns: tuple[str, ...]
    options: Options
    overrides: tuple[Override, ...]

    def models(self) -> list[Path]:
        """A pattern that finds nothing is a slip, and would let its models go unchecked."""
        if not self.patterns:
            raise InputError(f'{self.path}: it names no model; add a line such as models = ["models/"]')
        found = {pattern: _expanded(pattern, self.path.parent) for pattern in self.patterns}
        for pattern in (pattern for pattern, paths in found.items() if not paths):
            raise InputError(f"{self.path}: models: {pattern!r} matches no file{self._hint(pattern)}")
        return [path for paths in found.values() for path in paths]

    def _hint(self, pattern: str) -> str:
        beside = glob.glob(str(Path(pattern).parent / "*"), root_dir=self.path.parent)
        beside = beside or glob.glob("*", root_dir=self.path.parent)
        return f"; did you mean {nearest(pattern, beside)!r}?" if beside else ""

    def expect_overrides_used(self, models: list[Path]) -> None:
        for pattern in (each.pattern for each in self.overrides if not any(map(each.covers, models))):
            meant = nearest(pattern, [Path(os.path.relpath(model, self.path.parent)).as_posix() for model in models])
            raise InputError(f"{self.path}: paths: {pattern!r} matches none of the models; the nearest is {meant!r}")

    def options_of(self, model: Path) -> Options:
        """A later pattern's option replaces an earlier one's."""
        return {name: value for each in self.overrides if each.covers(model) for name, value in each.options.items()}


def _expanded(pattern: str, folder: Path) -> list[Path]:
    if os.path.lexists(file_and_array(folder / pattern)[0]):
        return [folder / pattern]
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]


def repository_root() -> Path:
    """The working folder, if that is in no repository."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def find_configuration(command: click.Command) -> Configuration | None:
    """The nearest. One can load a plug-in, so none outside the repository is looked at."""
    here, root = Path.cwd(), repository_root()
    for folder in (folder for folder in (here, *here.parents) if folder.is_relative_to(root)):
        for path in (Path(os.path.relpath(folder / name)) for name in ("prove.toml", "pyproject.toml")):
            if os.path.lexists(path) and (found := _read(path, command)):
                return found
    return None


def read_configuration(path: Path, command: click.Command) -> Configuration:
    if found := _read(path, command):
        return found
    raise InputError(f"{path}: it has no [tool.prove]")


def _read(path: Path, command: click.Command) -> Configuration | None:
    with within(path):
        text = read_text(path) if path.name != "pyproject.toml" or os.path.getsize(path) else ""
        try:
            table: Any = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"it is not TOML: {error}") from None
        if path.name == "pyproject.toml" or list(table) == ["tool"]:
            table = _own_table(_table(table.get("tool", {}), "tool"), is_shared=path.name == "pyproject.toml")
        elif isinstance(table.get("prove"), dict):
            raise InputError("its keys need no table; take out the line [prove]")
        return None if table is None else _configuration(path, _table(table, "tool.prove"), command)


def _own_table(tools: dict[str, Any], is_shared: bool) -> object:
    """A file that `is_shared` has other tools' tables, whose names may be like ours."""
    if "prove" in tools:
        return tools["prove"]
    for name, table in tools.items():
        is_like_ours = near(name, ["prove", "whg-prover"]) and isinstance(table, dict) and "models" in table
        if is_like_ours or not is_shared:
            raise InputError(f"there is no table [tool.{name}]; did you mean [tool.prove]?")
    return None


def _table(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{key} must be a table")
    return value


def _configuration(path: Path, table: dict[str, Any], command: click.Command) -> Configuration:
    if table.get("version", VERSION) != VERSION:
        raise InputError(f"it has version {table['version']!r}, and this release reads version {VERSION}")
    with within("models"):
        patterns = tuple(_texts(table.get("models", [])))
    keys = _Keys(command, path.parent)
    options = keys.options({key: value for key, value in table.items() if key not in _OWN_KEYS}, is_for_all=True)
    overrides = []
    for pattern, own in _table(table.get("paths", {}), 'paths, as in [paths."models/*.onnx"],').items():
        with within(f"paths.{pattern!r}"):
            overrides.append(Override(pattern, path.parent, keys.options(_table(own, "it"), is_for_all=False)))
    return Configuration(path, patterns, options, tuple(overrides))


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if any(type(each) not in (str, int, float) or each == "" or "\0" in str(each) for each in values):
        raise InputError(f"it cannot be {value!r}; give a string or a number")
    return list(map(str, values))


class _Keys:
    """Gives each key to the option of that name."""

    def __init__(self, command: click.Command, folder: Path) -> None:
        options = (each for each in command.params if isinstance(each, click.Option) and each.name != "config")
        self._options = {long_name(option).removeprefix("--"): option for option in options}
        self._command, self._folder = command, folder

    def options(self, table: dict[str, Any], is_for_all: bool) -> Options:
        found = {}
        for key, value in table.items():
            option = self._options.get(key)
            if not is_for_all and (key in _OWN_KEYS or (option and option.name in FOR_THE_RUN)):
                raise InputError(f"{key!r} is for the whole run; put it before the first [paths] table")
            if option is None:
                meant = nearest(key, [*self._options, *_OWN_KEYS])
                raise InputError(f"there is no key {key!r}; did you mean {meant!r}?")
            with within(key):
                found[str(option.name)] = self._parsed(option, value)
        return found

    def _parsed(self, option: click.Option, value: object) -> object:
        try:
            return self._command.make_context("prove", self._words(option, value)).params[str(option.name)]
        except click.BadParameter as error:
            raise InputError(error.message) from None

    def _words(self, option: click.Option, value: object) -> list[str]:
        """`false` is as if the option were not given."""
        if value is False:
            return []
        if option.is_flag:
            if value is not True:
                raise InputError("it must be true or false")
            return [long_name(option)]
        if isinstance(value, list | dict) and not option.multiple:
            raise InputError("it takes only one value")
        if isinstance(value, dict) and "=" in (option.metavar or ""):
            value = [f"{name}={text}" for name, each in value.items() for text in _texts(each)]
        return [f"{long_name(option)}={self._resolved(option, text)}" for text in _texts(value)]

    def _resolved(self, option: click.Option, text: str) -> str:
        if isinstance(option.type, click.Choice) and text not in option.type.choices:
            raise InputError(f"it cannot be {text!r}; did you mean {nearest(text, option.type.choices)!r}?")
        path = self._folder / text
        if option.name == "profiles":
            is_file = text not in built_in_names() and (path.suffix or path.is_file())
            return os.path.join(self._folder, text) if is_file else text
        return str(path) if isinstance(option.type, click.Path) else text
