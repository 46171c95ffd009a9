"""The commands and their arguments. Each returns its exit code."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from prover.cli import options, slips
from prover.cli.options import PATH
from prover.solver import warm_up

if TYPE_CHECKING:
    from prover.cli.configuration import Configuration


class _Commands(click.Group):
    """`prove MODEL` is short for `prove model MODEL`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args and args[0] in (*self.commands, "--version", *ctx.help_option_names)
        if args and not named:
            slips.expect_no_command(args[0], (name for name, each in self.commands.items() if not each.hidden))
        return super().parse_args(ctx, args if named else ["model", *args])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.commands["model"].format_options(ctx, formatter)
        self.format_commands(ctx, formatter)


@click.group(
    cls=_Commands,
    subcommand_metavar="MODEL... | COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="whg-prover")
def commands() -> None:
    """Prove that an integer network cannot overflow, or find the input that makes it.

    A MODEL is a TFLite, ONNX, PyTorch (.pt2), ExecuTorch (.pte), QONNX, TOSA or WHG file, a C array or a folder.
    With none, prove.toml or [tool.prove] names them.
    With no --cert, --profile, --bits or --kernels, the claims are the format's own.

    Exit codes: 0 proved, 1 refuted, 2 bad input, 3 unknown, 4 internal error.
    """


def _verify(arguments: options.Options, configuration: "Configuration | None" = None) -> int:
    warm_up()
    from prover.cli.asking import Wishes
    from prover.cli.verify import verify

    context = click.get_current_context()
    typed = (name for name in arguments if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE)
    return verify(Wishes(arguments, {name: arguments[name] for name in typed}, configuration))


@commands.command(hidden=True)
@click.argument("models", type=PATH, nargs=-1)
@click.option("--config", type=PATH, metavar="FILE", help="Read this configuration, even if models are named.")
@options.claims
@options.deciding
@options.baselines
@click.pass_context
def model(context: click.Context, /, config: Path | None, **arguments: Any) -> int:
    """Decide claims about some models."""
    if arguments["models"] and not config:
        return _verify(arguments)
    from prover.cli.configuration import find_configuration, read_configuration

    if configuration := read_configuration(config, model) if config else find_configuration(model):
        return _verify(arguments, configuration)
    if not context.obj:
        raise click.exceptions.NoArgsIsHelpError(context.find_root())
    hint = slips.misnamed_configuration()
    raise click.UsageError(
        f"Missing argument 'MODELS...', and there is no prove.toml or [tool.prove] to name them{hint}."
    )


@commands.command()
@click.argument("cert", type=PATH)
@click.argument("models", type=PATH, nargs=-1)
@options.ignore
@options.deciding
@options.baselines
def audit(**arguments: Any) -> int:
    """Decide all that a certificate claims.

    With no model, it checks what the certificate implies about itself.
    """
    return _verify(arguments)


@commands.command()
@click.argument("models", type=PATH, nargs=-1, required=True)
@options.output("the proved widths: a profile, a FINN .onnx or an hls4ml .yml", required=False)
@options.ignore
@options.deciding
def widths(**arguments: Any) -> int:
    """Find the fewest bits that each stage needs."""
    return _verify(arguments | {"widths": True})


@commands.command()
@click.argument("model", type=PATH)
@click.argument("inputs", type=PATH, metavar="IN.npz")
@options.claims
@options.reading
@options.timeout()
@options.seed
@options.out
@options.as_json
@options.html
@options.verbose
def explain(**arguments: Any) -> int:
    """Say why a claim fails on an input, and what to change.

    It exits 1 if a claim fails, and 3 if none does: one input is no proof.
    """
    warm_up()
    from prover.cli.explain import explain_input

    return explain_input(**arguments)


@commands.command(short_help="Prove that two runtimes or two models give the same answer.")
@click.argument("model", type=PATH)
@click.argument("other", type=PATH, required=False)
@options.tolerance(0)
@options.at
@options.reading
@options.data
@options.timeout(help="The whole budget.")
@options.seed
@options.out
@options.proof
@options.as_json
@options.html
@options.junit
@options.findings
@options.verbose
def compare(**arguments: Any) -> int:
    """Prove that two runtimes or two models give the same answer, or find an input that differs.

    With one model, its first runtime is compared with each other one. With two, one --runtime serves both, and two
    go in order.
    """
    warm_up()
    from prover.cli.compare import compare

    return compare(**arguments)


@commands.command()
@click.argument("model", type=PATH)
@options.output("the mended model")
@click.option(
    "--max-steps",
    type=click.IntRange(0),
    default=1,
    show_default=True,
    metavar="N",
    help="How far a mend may move its node's output.",
)
@click.option("--agree", is_flag=True, help="Make the runtimes give the same outputs, in place of other claims.")
@options.at
@options.claims
@options.reading
@options.data
@options.timeout(120)
@options.seed
@options.as_json
@options.verbose
def fix(**arguments: Any) -> int:
    """Change a model's constants so that it is proved.

    It exits 0 only if it has written the model, read it back and proved it. Otherwise it writes nothing.
    """
    warm_up()
    from prover.cli.fix import fix

    return fix(**arguments)


@commands.command()
@click.argument("models", type=PATH, nargs=-1, required=True)
@options.output("the certificate")
@options.reading
@options.timeout()
@options.verbose
def certify(**arguments: Any) -> int:
    """Write a `wai-ops/1 bounds` certificate."""
    from prover.cli import tools

    return tools.certify(**arguments)


@commands.command()
@click.argument("model", type=PATH)
@click.argument("inputs", type=PATH, metavar="IN.npz")
@options.output("the outputs, as .npz")
@click.option("--all", "every_tensor", is_flag=True, help="Write every other tensor too.")
@options.reading
def run(**arguments: Any) -> int:
    """Run a model exactly."""
    from prover.cli import tools

    return tools.run(**arguments)


@commands.command(short_help="Check our account of a runtime against the real one.")
@click.argument("model", type=PATH)
@click.argument("inputs", type=PATH, required=False, metavar="[IN.npz]")
@click.option("--recorded", type=PATH, metavar="OUT.npz", help="Compare with outputs from your own device instead.")
@click.option("--c", "header", type=PATH, metavar="FILE", help="Write the input and both outputs as a C header.")
@options.reading
@options.timeout(help="How long one input may take, there and here.")
@options.seed
@options.out
@options.as_json
@options.verbose
def replay(**arguments: Any) -> int:
    """Run a model on the real runtime, and compare its tensors with ours.

    With no input it tries extreme and random ones. It exits 0 if the real runtime does what we say, 1 if not, and 3 if
    it cannot run here.
    """
    from prover.cli.replay import replay

    return replay(**arguments)


@commands.command()
@click.argument("model", type=PATH)
@options.output("the .whg graph")
@options.reading
def convert(**arguments: Any) -> int:
    """Convert a model to a WHG graph."""
    from prover.cli import tools

    return tools.convert(**arguments)


@commands.command()
@click.argument("files", type=PATH, nargs=-1, required=True, metavar="VECTORS...")
@options.timeout()
@options.as_json
def conform(**arguments: Any) -> int:
    """Run WAI conformance vectors."""
    from prover.cli import tools

    return tools.conform(**arguments)


@commands.command()
@click.argument("bundle", type=PATH)
@click.option("--model", type=PATH, metavar="FILE", help="Also check that the bundle is about this file.")
@click.option("--other", type=PATH, metavar="FILE", help="The second file, if the bundle compares two.")
@options.tolerance(None)
@options.at
@click.option("--solver", type=slips.Word(["z3", "cvc5"]), default="z3", help="With cvc5, both must agree.")
@options.reading
@options.claims
@options.timeout(600)
@options.as_json
@options.junit
@options.verbose
def check(**arguments: Any) -> int:
    """Check a proof bundle, taking nothing on its word.

    With --cert, --profile, --bits, --kernels or --tolerance, it must answer just those. With --model, it may assume
    only what --shape, --input-range, --ignore and --at, given here, lead to.
    """
    from prover.cli import tools

    return tools.check(**arguments)


@commands.command()
@options.as_json
def profiles(**arguments: Any) -> int:
    """List the built-in profiles."""
    from prover.cli import tools

    return tools.profiles(**arguments)
