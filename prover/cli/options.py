"""Options that several commands share."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from prover.cli.slips import Word
from prover.runtimes import FORMATS

Decorator = Callable[[Any], Any]
Options = dict[str, Any]
"""Parsed, by the names of their parameters."""

FOR_THE_RUN = frozenset(
    {"jobs", "scheduler", "as_json", "verbose", "baseline", "save_baseline"}
    | {"out", "output", "proof", "html", "junit", "sarif", "markdown"}
)
"""The other options may differ from model to model."""

PATH = click.Path(path_type=Path, readable=False)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def long_name(option: click.Parameter) -> str:
    return max(option.opts, key=len)


def spelled(options: Options) -> list[str]:
    """The words that give those of some options which choose the claims or say how to read a model."""
    words = []
    for option in together(claims, reading)(click.Command(None)).params[::-1]:
        name, value = long_name(option), options.get(str(option.name))
        for text in _texts(name, value) if value else ():
            words += [f"{name}={text}"] if text.startswith("-") or name == "--runtime" else [name, text]
    return words


def _texts(name: str, value: Any) -> list[str]:
    if name == "--state":
        return [f"{output}={fed}" for fed, output in value.items()]
    if isinstance(value, dict):
        joint = "x" if name == "--shape" else ":"
        return [f"{key}=" * bool(key) + joint.join(map(str, each)) for key, each in value.items()]
    return list(map(str, value)) if isinstance(value, tuple) else [str(value)]


def _number(text: str) -> int | float:
    return int(text) if re.fullmatch(r"[-+]?\d{1,80}", text) else float(text)


def _bounds(text: str) -> tuple[int | float, int | float]:
    lo, hi = text.split(":")
    return _number(lo), _number(hi)


def _lengths(text: str) -> tuple[int, ...]:
    return tuple(int(n) for n in re.split("[xX,]", text))


def _by_name(
    parse: Callable[[str], Any],
) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], dict[str, Any]]:
    def callback(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
        parsed = {}
        for text in values:
            name, _, value = text.rpartition("=")
            try:
                parsed[name] = parse(value)
            except ValueError:
                raise click.BadParameter(f"{text!r} is not of the form {parameter.metavar}") from None
        return parsed

    return callback


def _feedback(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.split("=") for text in values]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise click.BadParameter(f"it is not of the form {parameter.metavar}")
    if len(feedback := {name: output for output, name in pairs}) < len(set(values)):
        raise click.BadParameter("an input can take only one output")
    return feedback


def _seconds(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if math.isnan(value) or value < 0:
        raise click.BadParameter(f"{value} is not a number of seconds")
    return value


def timeout(default: float = 60, help: str = "The whole budget for a model, reading it included.") -> Decorator:
    return click.option(
        "--timeout",
        type=float,
        default=default,
        callback=_seconds,
        metavar="SECONDS",
        show_default=True,
        help=help,
    )


def tolerance(default: int | None) -> Decorator:
    return click.option(
        "--tolerance",
        type=click.IntRange(0, 1 << 64),
        default=default,
        metavar="STEPS",
        show_default=True,
        help="How far apart the outputs may be.",
    )


def output(what: str, required: bool = True) -> Decorator:
    return click.option("-o", "--output", type=PATH, required=required, metavar="FILE", help=f"Where to write {what}.")


reading = together(
    click.option(
        "--runtime",
        multiple=True,
        type=Word(list(FORMATS)),
        metavar="NAME",
        help=f"Cover only this runtime, and not every usual one: {', '.join(FORMATS)}.",
    ),
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        callback=_by_name(_lengths),
        metavar="[NAME=]1x3x224x224",
        help="Fix an input's free dimensions.",
    ),
    click.option(
        "--input-range",
        "input_ranges",
        multiple=True,
        callback=_by_name(_bounds),
        metavar="[NAME=]LO:HI",
        help="The values that the named input, or every input, may take, in its own type.",
    ),
    click.option(
        "--state",
        "feedback",
        multiple=True,
        callback=_feedback,
        metavar="OUTPUT=INPUT",
        help="Carry an output to an input, from each step of a stream to the next.",
    ),
    click.option("--then", type=PATH, multiple=True, metavar="MODEL", help="Feed the outputs to this model."),
    click.option(
        "--plugin", "plugins", type=PATH, multiple=True, metavar="FILE", help="Run Python that describes operators."
    ),
    click.option("--hls4ml", type=PATH, metavar="FILE", help="Claim the types of a QONNX model's configuration."),
)
ignore = click.option(
    "--ignore",
    multiple=True,
    metavar="PATTERN",
    help="Set aside an operator, a layer or LAYER:SITE, as an assumption; * matches any text.",
)
claims = together(
    click.option("--cert", type=PATH, metavar="FILE", help="Decide all that a certificate claims."),
    click.option(
        "--profile",
        "profiles",
        multiple=True,
        metavar="NAME|FILE",
        help="Decide a target's claims; see `prove profiles`.",
    ),
    click.option(
        "--bits", type=click.IntRange(1, 256), metavar="N", help="Claim that every accumulator fits N signed bits."
    ),
    click.option("--kernels", type=PATH, metavar="DIR", help="Claim that Ascend's precompiled kernels suffice."),
    ignore,
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print only the report, one line a model.")
verbose = click.option("-v", "--verbose", is_flag=True, help="Show every row.")
junit = click.option("--junit", type=PATH, metavar="FILE", help="Write JUnit XML.")
html = click.option("--html", type=PATH, metavar="FILE", help="Write a self-contained page.")
findings = together(
    click.option("--sarif", type=PATH, metavar="FILE", help="Write the findings as SARIF, for code scanning."),
    click.option("--markdown", type=PATH, metavar="FILE", help="Write the findings as Markdown, for a job's summary."),
)
baselines = together(
    click.option("--baseline", type=PATH, metavar="FILE", help="Fail only on findings that are not in this file."),
    click.option("--save-baseline", type=PATH, metavar="FILE", help="Record this run's findings as a baseline."),
)
out = click.option(
    "--out",
    type=PATH,
    default="out",
    metavar="DIR",
    show_default=True,
    help="Where the inputs found go, with a folder for each of several models.",
)
proof = click.option("--proof", type=PATH, metavar="DIR", help="Write a bundle for `prove check`.")
at = click.option(
    "--at", multiple=True, metavar="TENSOR", help="Compare there, or in front of an operator such as SOFTMAX."
)
seed = click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed the search for counterexamples."
)
data = click.option(
    "--data",
    type=PATH,
    multiple=True,
    metavar="FILE|DIR",
    help="Your own inputs, as .npz, .npy or .wav, to start from.",
)
deciding = together(
    reading,
    data,
    timeout(),
    seed,
    click.option("--exhaustive", is_flag=True, help="Give Z3 every channel, not only those nearest the limits."),
    click.option("--jobs", type=click.IntRange(1, 1024), default=1, metavar="N", help="Use N processes."),
    click.option("--scheduler", metavar="ADDRESS", help="Use a Dask cluster."),
    out,
    proof,
    as_json,
    html,
    junit,
    findings,
    verbose,
)
