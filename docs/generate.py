"""Rewrites the manual's tables that come from the code. A page marks each as `REGION` says."""

import ast
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from prover import runtimes
from prover.claims.profile_files import built_in, built_in_names
from prover.cli.commands import commands
from prover.formats import signatures
from prover.formats.models import C_SUFFIXES
from prover.formats.onnx import catalogue, floats
from prover.formats.qonnx import finn
from prover.formats.tosa import control as tosa_control
from prover.formats.tosa.signatures import FLOAT_ONLY, FLOAT_TOO, SIGNATURES
from prover.runtimes.executorch import floats as torch_floats
from prover.runtimes.executorch import moves, quantising
from prover.runtimes.executorch.cmsis_nn import cortex_m
from prover.runtimes.executorch.xnnpack import delegate
from prover.runtimes.tflite import control, harmless, variables
from prover.runtimes.tflite.runtime import Runtime

ROOT = Path(__file__).resolve().parents[1]
REGION = re.compile(r"^<!-- generated: ([\w ]+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)

Table = Iterator[tuple[str, ...]]
"""The heading, and then the rows."""


def command_list() -> Table:
    yield "Command", "What it does"
    for name, command in commands.commands.items():
        context = click.Context(command)
        arguments = (piece for each in command.params for piece in each.get_usage_pieces(context))
        needed = (f"{each.opts[0]} {each.metavar}" for each in command.params if _is_needed_option(each))
        words = "prove", "" if name == "model" else name, *arguments, *needed
        yield f"`{' '.join(filter(None, words))}`", _first_paragraph(command.help)


def _is_needed_option(parameter: click.Parameter) -> bool:
    return isinstance(parameter, click.Option) and parameter.required


def _first_paragraph(docstring: str | None) -> str:
    return " ".join((docstring or "").split("\n\n")[0].split())


def options() -> Table:
    takers = defaultdict[tuple[str, str], list[str]](list)
    names = {("prove" if name == "model" else name): command for name, command in commands.commands.items()}
    for name, command in names.items():
        for option in command.params:
            if isinstance(option, click.Option):
                takers[_usage(option), _meaning(option)].append(name)
    yield "Option", "Meaning", "Commands"
    for (usage, meaning), some in sorted(takers.items(), key=lambda row: row[0][0].lstrip("`-")):
        others = [name for name in names if name not in some]
        yield usage, meaning, ", ".join(some) if len(some) <= len(others) else f"all but {', '.join(others)}"


def _usage(option: click.Option) -> str:
    choices = "|".join(option.type.choices) if isinstance(option.type, click.Choice) else ""
    words = ", ".join(option.opts), option.metavar or choices, "..." if option.multiple else ""
    return f"`{' '.join(filter(None, words))}`"


def _meaning(option: click.Option) -> str:
    has_default = option.show_default and option.default is not None
    return f"{option.help} Default: `{option.default}`." if has_default else f"{option.help}"


def file_kinds() -> Table:
    unread = (suffix for suffixes in signatures.UNREAD_SUFFIXES.values() for suffix in suffixes.split())
    yield "Files", "Known by", "Which"
    yield "Read", "Suffix", _listed(f"`{suffix}`" for suffix in signatures.MODEL_SUFFIXES)
    yield "Searched for C arrays", "Suffix", _listed(f"`{suffix}`" for suffix in C_SUFFIXES)
    yield "No reader", "Suffix", _listed(f"`{suffix}`" for suffix in unread)
    yield "No reader", "First bytes, under any name or in a C array", _listed(signatures.UNREAD_HEADS)


def runtime_list() -> Table:
    yield "Format", "Runtime", "Covered", "What it is"
    for format, usual in runtimes.USUAL.items():
        for name, runtime in _runtimes_of(format).items():
            home = next(module for module, _ in _modules_with("\nRUNTIME") if module.RUNTIME is runtime)
            covered = "by default" if name in usual else "if named"
            yield f"`.{format}`", f"`{name}`", covered, _first_paragraph(home.__doc__)


def _runtimes_of(format: str) -> dict[str, Any]:
    names = *runtimes.USUAL[format], *(name for name, formats in runtimes.FORMATS.items() if format in formats)
    return {name: runtimes.called(name, format) for name in names}


def profiles() -> Table:
    yield "Profile", "What it claims"
    for name in built_in_names():
        yield f"`{name}`", built_in(name).about


def tflite_operators() -> Table:
    every: dict[str, Runtime] = _runtimes_of("tflite")
    exact = {*control.ROLES, *variables.ON_VARIABLES}.union(*(runtime.kernels for runtime in every.values()))
    yield "Read as", "Runtimes that have them", "Operators"
    for how, operators in ("Integer kernels", exact), ("Only floats or moves", harmless.OPERATORS - exact):
        groups = defaultdict[tuple[str, ...], list[str]](list)
        for operator in operators:
            having = tuple(f"`{name}`" for name, runtime in every.items() if _has(runtime, operator))
            groups[having].append(operator)
        for having in sorted(filter(None, groups), key=lambda having: (-len(having), having)):
            yield how, "all" if len(having) == len(every) else ", ".join(having), _listed(groups[having])


def _has(runtime: Runtime, operator: str) -> bool:
    return operator in (runtime.kernels if operator.startswith("CUSTOM:") else runtime.builtins)


def onnx_operators() -> Table:
    packages = "prover.formats.onnx.", "prover.runtimes.onnxruntime."
    modules = [module for module, _ in _modules_with("\nHANDLERS") if module.__name__.startswith(packages)]
    names = set(catalogue.CONTROL).union(*(module.HANDLERS for module in modules if module is not floats))
    microsoft = {name for name in names if name.startswith("com.microsoft.")}
    yield "Kind", "Operators"
    yield "On integers; moves and conversions, on float32 too", _listed(names - microsoft)
    yield "In the domain `com.microsoft`", _listed(name.rpartition(".")[2] for name in microsoft)
    yield "Arithmetic on float32", _listed(floats.HANDLERS)


def tosa_operators() -> Table:
    yield "Kind", "Operators"
    yield "On integers", _listed(SIGNATURES.keys() - FLOAT_TOO)
    yield "On integers or floats", _listed(FLOAT_TOO)
    yield "On floats", _listed(FLOAT_ONLY)
    yield "Branches and loops", _listed(tosa_control.TRANSLATORS)


def qonnx_operators() -> Table:
    modules = (module for module, _ in _modules_with("\nTRANSLATORS") if module.__package__ == "prover.formats.qonnx")
    yield "Kind", "Operators"
    yield "QONNX's and ONNX's", _listed(name for module in modules for name in module.TRANSLATORS)
    yield "FINN's hardware nodes", _listed(finn.TRANSLATORS)


def pytorch_operators() -> Table:
    yield "File", "Runs on", "Operators"
    for name, back_end in _runtimes_of("pt2").items():
        fused = (op for op in back_end.kernels if op.startswith("fused::"))
        yield "`.pt2`", f"`{name}`, between quantisers", _torch_names(fused)
    yield "`.pte`", "`xnnpack`, as nodes of the delegate", _torch_names(delegate.KERNELS)
    yield "`.pte`", "`cmsis-nn`, as `cortex_m` operators", _torch_names(cortex_m.kernels(cortex_m.Build.PLAIN))
    yield "Both", "Portable kernels of `quantized_decomposed`", _torch_names(quantising.KERNELS)
    yield "Both", "Portable kernels that move or clamp values", _torch_names(moves.KERNELS)
    yield "Both", "Portable kernels on float32, with no claims", _torch_names(torch_floats.KERNELS)


def _torch_names(operators: Iterable[str]) -> str:
    """Without their namespaces, and without the variants that lowering makes of them."""
    names = {op.partition("::")[2] for op in operators}
    variants = {name + ending for name in names for ending in ("_copy", "_nhwc")}
    return ", ".join(f"`{name}`" for name in sorted(names - variants))


def packages() -> Table:
    """Each after all that it may import."""
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (each["layers"] for each in contracts if each.get("containers") == ["prover"])
    inner = (f"prover.{name}" for layer in reversed(layers) for name in layer.split(" | "))
    yield "Package", "Job"
    for module in map(import_module, ("prover_checker", "prover_encodings", *inner)):
        if hasattr(module, "__path__"):
            yield f"`{module.__name__}`", _first_paragraph(module.__doc__)


def limits(outcome: str) -> Table:
    """Of each constant whose docstring begins with that outcome and "past it:"."""
    rows, opening = [], f"{outcome} past it: "
    for module, tree in _modules_with(" past it: "):
        for statement, after in pairwise(tree.body):
            match statement, after:
                case ast.Assign([ast.Name(name)]), ast.Expr(ast.Constant(str(text))) if text.startswith(opening):
                    what = " ".join(text.removeprefix(opening).removesuffix(".").split())
                    rows.append((what[0].upper() + what[1:], _figure(name, getattr(module, name))))
    yield "What", "Limit"
    yield from sorted(rows, key=lambda row: (row[0].startswith("In "), row))


def _figure(name: str, n: int) -> str:
    if name.endswith("_BYTES"):
        return f"{n / 2**30:g} GiB" if n >= 2**30 else f"{n / 2**20:g} MiB"
    return f"2^{n.bit_length() - 1}" if n >= 2**16 and n.bit_count() == 1 else f"{n:,}"


@cache
def _modules_with(words: str) -> list[tuple[ModuleType, ast.Module]]:
    found = []
    for package in ROOT / "prover", ROOT / "encodings" / "prover_encodings":
        for path in sorted(package.rglob("*.py")):
            if words in (source := path.read_text()):
                name = ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
                found.append((import_module(name), ast.parse(source)))
    return found


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


TABLES: dict[str, Callable[[], Table]] = {
    "commands": command_list,
    "options": options,
    "files": file_kinds,
    "runtimes": runtime_list,
    "profiles": profiles,
    "tflite": tflite_operators,
    "onnx": onnx_operators,
    "tosa": tosa_operators,
    "qonnx": qonnx_operators,
    "pytorch": pytorch_operators,
    "packages": packages,
    "refused": partial(limits, "Refused"),
    "not modelled": partial(limits, "Not modelled"),
    "given up": partial(limits, "Given up"),
}


def rewritten(page: str) -> str:
    def region(found: re.Match[str]) -> str:
        heading, *rows = TABLES[found[1]]()
        cells = ([cell.replace("|", r"\|") for cell in row] for row in (heading, ["---"] * len(heading), *rows))
        lines = "".join(f"| {' | '.join(row)} |\n" for row in cells)
        return f"<!-- generated: {found[1]} -->\n{lines}\n<!-- end -->"

    return REGION.sub(region, page)


if __name__ == "__main__":
    for path in (ROOT / "docs").glob("*.md"):
        path.write_text(rewritten(path.read_text()))
