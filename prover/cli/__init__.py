"""The command line. Little but click is imported until a command runs, so that `--help` is instant."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from prover import interrupts
from prover.cli import slips, streams
from prover.cli.commands import commands
from prover.cli.failures import INTERNAL_ERROR, UNKNOWN, Failure
from prover.guard import guarded
from prover.solver import stop_all


def execute(arguments: Sequence[str]) -> int:
    """Runs a command line, and returns its exit code."""
    streams.faults.clear()
    code = _execute(arguments)
    for fault in streams.faults[:1]:
        streams.complain(fault)
        return code if code == INTERNAL_ERROR else fault.code
    return code


def _execute(arguments: Sequence[str]) -> int:
    try:
        with guarded():
            return int(commands.main(list(arguments), "prove", standalone_mode=False, obj=arguments) or 0)
    except SystemExit:  # click's answer to a broken pipe
        if {"-h", "--help", "--version"} & set(arguments):
            return 0
        failure = Failure("a pipe was closed")
    except click.exceptions.NoArgsIsHelpError as error:
        streams.write(f"{error.format_message()}\n\n", error=True)
        hint = slips.misnamed_configuration()
        failure = Failure(f"no model is named, and there is no prove.toml or [tool.prove] to name one{hint}")
    except click.ClickException as error:
        failure = Failure(error.format_message())
    except OSError as error:
        failure = Failure(f"{error.filename or ''}: {error.strerror or error}".removeprefix(": "))
    except (click.Abort, KeyboardInterrupt):
        failure = Failure("interrupted", UNKNOWN)
    except Exception as error:
        failure = Failure.of(error)
    streams.complain(failure)
    return failure.code


def main() -> NoReturn:
    # The products are small, and BLAS's threads cost more to start and to spin than they save.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    streams.open_streams()
    interrupts.listen(signal.SIGINT, signal.SIGTERM)
    # Importing and lowering make many objects and next to no garbage.
    gc.set_threshold(2_000_000)
    sys.setswitchinterval(0.0005)  # the threads that feed the solvers should not wait long for their turn
    code = execute(sys.argv[1:])
    interrupts.defer_from_now()
    stop_all()
    gc.freeze()  # spares the collector a last pass
    if interrupts.received() == signal.SIGTERM:  # its sender expects to see the process die of it
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    sys.exit(code)
