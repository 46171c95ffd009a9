"""What a user most likely meant, for slips that would otherwise get a message about something else."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click


def near(word: str, choices: Iterable[str]) -> str | None:
    """Only if one is near enough to have been meant."""
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), 1, 0.7)), None)


class Word(click.Choice[str]):
    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        meant = near(str(value), self.choices)
        return (
            f"it cannot be {value!r}; did you mean {meant!r}?"
            if meant
            else super().get_invalid_choice_message(value, ctx)
        )


def expect_no_command(word: str, commands: Iterable[str]) -> None:
    """A first word that is no command is taken for a model."""
    if word.isalpha() and not os.path.lexists(word) and (meant := near(word, commands)):
        raise click.UsageError(f"there is no file or command {word!r}; did you mean {meant!r}?")


def misnamed_configuration() -> str:
    """A hint, if the working folder has one."""
    names = (path.name for path in Path().glob("*[Pp][Rr][Oo][Vv][Ee]*") if path.is_file())
    found = sorted(name for name in names if name.lower().endswith((".toml", ".yml", ".yaml", ".ini", ".toml.txt")))
    return f"; is {found[0]!r} meant? It must be TOML, and called prove.toml or given to --config" if found else ""
