"""The command line. Only click is imported until a command runs, so that `--help` is instant."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from prover.cli.commands import commands
from prover.errors import InputError
from prover.solver import stop_all

BAD_INPUT, INTERNAL_ERROR, UNKNOWN = 2, 4, 3


def _complain(message: str) -> None:
    one_line = "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in message)
    click.echo(f"prove: {one_line}", err=True)


def execute(arguments: Sequence[str]) -> int:
    """Runs a command line, and returns its exit code."""
    try:
        return int(commands.main(list(arguments), "prove", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        _complain(error.format_message())
    except InputError as error:
        _complain(str(error))
    except OSError as error:
        _complain(f"{error.filename or ''}: {error.strerror or error}".removeprefix(": "))
    except MemoryError:
        _complain("there is not enough memory for this input")
    except (click.Abort, KeyboardInterrupt):
        _complain("interrupted")
        return UNKNOWN
    except Exception:
        import traceback

        traceback.print_exc()
        _complain("internal error; no verdict was reached")
        return INTERNAL_ERROR
    return BAD_INPUT


def main() -> NoReturn:
    # The products are small, and BLAS's threads cost more to start and to spin than they save.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing and lowering make many objects and next to no garbage.
    gc.set_threshold(200_000)
    sys.setswitchinterval(0.0005)  # the threads that feed the solvers should not wait long for their turn
    code = execute(sys.argv[1:])
    stop_all()
    gc.freeze()  # spares the collector a last pass
    sys.exit(code)
