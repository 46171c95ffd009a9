"""An input and its outputs as a C header, to try on a board. Names from the model are only ever in string literals."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prover.graph.model import Graph, State
from prover.replay.results import Broken
from prover.replay.values import Values

_PREAMBLE = """\
/* Written by `prove replay`. Start a new interpreter. For each of the PROVE_STEPS steps, copy each
 * prove_input_N[step] into input N, invoke it, and compare output N with:
 *   prove_predicted_N[step]   what we say that PROVE_RUNTIME gives
 *   prove_exact_N[step]       what it would give if nothing overflowed
 * Those are there if PROVE_HAS_PREDICTED_N and PROVE_HAS_EXACT_N are 1. Elements are in row-major order.
 * An input with a PROVE_INPUT_N_FED_BY has only its first step here, and then takes that output.
 * Behind float operators a device may differ a little; `prove replay --recorded` knows by how much. */
#ifndef PROVE_REPLAY_H
#define PROVE_REPLAY_H

#include <math.h>
#include <stdint.h>
"""


def c_header(
    model: str,
    graph: Graph,
    inputs: Mapping[int, NDArray[Any]],
    fed: Sequence[State],
    values: Values,
    broken: Broken | None,
) -> bytes:
    """`inputs` are by tensor number, which is their place in the model. All arrays have a leading axis of steps."""
    fault = f"{broken.site} of {broken.node_place}: {broken.rule}".removesuffix(": ") if broken else ""
    lines = [
        _PREAMBLE,
        f"#define PROVE_MODEL {_string(model)}",
        f"#define PROVE_RUNTIME {_string(graph.runtime)}",
        f"#define PROVE_EXACT_FROM {_string(values.exact_from or graph.runtime)}",
        f"#define PROVE_BROKEN_CLAIM {_string(fault)}",
        f"#define PROVE_STEPS {max(map(len, inputs.values()), default=1)}",
    ]
    for place, (index, steps) in enumerate(sorted(inputs.items())):
        lines += ["", *_described(f"INPUT_{place}", graph.labels[index], steps)]
        lines += [f"#define PROVE_INPUT_{place}_FED_BY {graph.outputs.index(s.next)}" for s in fed if s.tensor == index]
        lines += _array(f"prove_input_{place}", steps, steps.dtype)
    for place, index in enumerate(graph.outputs):
        found = {"predicted": values.predicted.get(index), "exact": values.exact.get(index)}
        known = next((steps for steps in found.values() if steps is not None), None)
        lines += ["", *_described(f"OUTPUT_{place}", graph.labels[index], known)]
        for kind, each in found.items():
            is_there = each is not None and each.size > 0
            lines.append(f"#define PROVE_HAS_{kind.upper()}_{place} {int(is_there)}")
            if each is not None and is_there:
                lines += _array(f"prove_{kind}_{place}", each, graph.tensors[index].numpy_type)
    return "\n".join([*lines, "", "#endif", ""]).encode()


def _described(what: str, name: str, steps: NDArray[Any] | None) -> Iterator[str]:
    yield f"#define PROVE_{what}_NAME {_string(name)}"
    if steps is not None:
        yield f"#define PROVE_{what}_LENGTH {steps[0].size}"


def _string(text: str) -> str:
    """A question mark could start a trigraph."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'


def _array(name: str, steps: NDArray[Any], dtype: np.dtype[Any]) -> Iterator[str]:
    kind = _c_type(steps, dtype)
    yield f"static const {kind} {name}[{len(steps)}][{steps[0].size}] = {{"
    for step in steps.reshape(len(steps), -1):
        literals = ", ".join(_literal(value, kind) for value in step.tolist())
        yield from textwrap.wrap(
            f"{{{literals}}},", 120, initial_indent="  ", subsequent_indent="   ", break_on_hyphens=False
        )
    yield "};"


def _c_type(values: NDArray[Any], dtype: np.dtype[Any]) -> str:
    """An exact value need not fit its tensor's type."""
    if dtype.kind == "f":
        return "float"
    for each in np.dtype("uint8") if dtype.kind == "b" else dtype, np.dtype("int64"):
        if np.iinfo(each).min <= int(values.min()) and int(values.max()) <= np.iinfo(each).max:
            return f"{each.name}_t"
    return "double"


def _literal(value: int | float, kind: str) -> str:
    if kind == "float":
        return f"{value:.8e}f" if math.isfinite(value) else "INFINITY" if value > 0 else "-INFINITY"
    if kind == "double":
        return repr(float(value))
    return "INT64_MIN" if value == -(1 << 63) else f"{int(value)}{'u' * (kind == 'uint64_t')}"
