"""Standard output and error. Whatever becomes of them, the work goes on and its files are written."""

import os
import sys

import click

from prover.cli.failures import Failure

faults: list[Failure] = []
"""Why some of standard output is lost, if it is."""


def open_streams() -> None:
    """One that was closed leads nowhere, so that no file or pipe takes its number."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stderr = sys.stderr or os.fdopen(2, "w")
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def write(text: str, error: bool = False) -> None:
    """A reader that has gone away, as `head` does, is no fault."""
    try:
        click.echo(text, nl=False, err=error, color=True)
    except OSError as fault:
        if not (error or isinstance(fault, BrokenPipeError)):
            faults.append(Failure(f"cannot write to standard output: {fault.strerror}"))
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if error else sys.stdout).fileno())


def complain(failure: Failure) -> None:
    one_line = "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in failure.message)
    write(f"{failure.trace}prove: {one_line}\n", error=True)
