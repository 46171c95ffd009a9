"""A user's plug-in files. Their code runs only through `load_plugins`, on paths that the user has given."""

import hashlib
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from prover.clock import OutOfTime
from prover.errors import InputError
from prover.graph.model import Assumption
from prover.plugins.description import Description, described_by
from prover.plugins.op import Declined, Fault, Traced
from prover.plugins.value import Declared
from prover_encodings.errors import InvalidOperator


class Plugin(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Stands for a file's contents. It has no path, so nothing can be loaded because a bundle holds it."""

    name: str
    sha256: str


@dataclass(frozen=True)
class Plugged:
    """A description from a plug-in."""

    description: Description
    plugin: Plugin
    path: Path

    @property
    def assumption(self) -> Assumption:
        file = f"the plug-in {self.plugin.name} (SHA-256 {self.plugin.sha256})"
        return Assumption("plugin", f"the device computes {self.description.name} as {file} describes it")

    def traced(
        self, inputs: Sequence[Declared | None], outputs: Sequence[Declared], options: Mapping[str, Any]
    ) -> Traced:
        code = getattr(self.description.function, "__code__", None)
        with _running(self.path, code.co_firstlineno if code and code.co_filename == str(self.path) else 1):
            return self.description.traced(inputs, outputs, options)


_LOADED: dict[Plugin, list[Plugged]] = {}


def load_plugin(path: Path, source: bytes) -> Plugin:
    plugin = Plugin(path.name, hashlib.sha256(source).hexdigest())
    name = f"prover_plugin_{plugin.sha256}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    with _running(path, 1):
        code = compile(source, str(path), "exec", dont_inherit=True)
        descriptions = described_by(partial(exec, code, vars(module)))
    # One that it only imports is not covered by its hash.
    own = [each for each in descriptions if getattr(each.function, "__module__", "") == name]
    if not own:
        raise InputError(f"{path}: it describes no operator; mark a function of its own with @prover.operator(NAME)")
    _LOADED[plugin] = [Plugged(description, plugin, path) for description in own]
    return plugin


def operators_of(plugins: Iterable[Plugin]) -> dict[str, Plugged]:
    operators: dict[str, Plugged] = {}
    for plugin in dict.fromkeys(plugins):
        if plugin not in _LOADED:
            raise InputError(
                f"it was read with the plug-in {plugin.name} (SHA-256 {plugin.sha256}); give that --plugin"
            )
        for plugged in _LOADED[plugin]:
            if (other := operators.setdefault(plugged.description.name, plugged)) is not plugged:
                raise InputError(f"{plugged.description.name} is described twice, in {other.path} and {plugged.path}")
    return operators


@contextmanager
def _running(path: Path, usual_line: int) -> Iterator[None]:
    """Turns a mistake into one message with its line. What a plug-in prints stays out of the report."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Fault, Declined, OutOfTime, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        cause = str(error) if isinstance(error, InvalidOperator | InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines, cause = [error.lineno], error.msg
        raise InputError(f"{path}, line {(lines and lines[-1]) or usual_line}: {cause[:400]}") from None
