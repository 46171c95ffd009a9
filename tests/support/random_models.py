"""Random model files of every format, most with state, loops or both. Each comes with the options that read it."""

import random

import numpy as np

import prover
from prover.formats import whg
from tests.support.flow_onnx import onnx_of
from tests.support.flow_programs import INT32, by
from tests.support.flow_tflite import tflite_of
from tests.support.flow_tosa import tosa_of
from tests.support.networks import random_network
from tests.support.onnx_extremes import Extreme
from tests.support.tflite_cases import CASES
from tests.support.tflite_extremes import extreme_model
from tests.support.tflite_files import write
from tests.support.tflite_recurrent import Draw, any_lstm, any_svdf

_CONSTANTS = (*range(-3, 9), *INT32, INT32[1] - 10, 1 << 16, 1 << 26, -(1 << 30))
_RANGES = "0:1", "-2:5", "3:3", "-8:8"


def _steps(m, values, variables, rng, depth):
    """Loops count down, so they end."""
    values = list(values)

    def pick():
        return m.const(rng.choice(_CONSTANTS)) if rng.random() < 0.3 else rng.choice(values)

    def part():
        own = rng.random()
        return lambda m, *given: _steps(m, given, variables, random.Random(own), depth - 1)[-2:]

    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["sum", "sum", *["read", "write"] * bool(variables), *["branch", "loop"] * bool(depth)])
        if kind == "sum":
            values.append(m.op(rng.choice(["add", "sub", "mul", "min", "max"]), pick(), pick()))
        elif kind == "read":
            values.append(m.read(rng.choice(variables)))
        elif kind == "write":
            m.write(variable := rng.choice(variables), m.op(rng.choice(["add", "max"]), m.read(variable), pick()))
        elif kind == "branch":
            values += m.branch(m.op("gt", pick(), pick()), values[-3:], part(), part())
        else:

            def body(m, i, *rest, turn=part()):  # noqa: B008
                return [by(m, "sub", i, 1), *turn(m, i, *rest)]

            start = [by(m, "min", pick(), rng.choice([2, 3, 40])), pick(), pick()]
            values += m.loop(start, lambda m, i, *_: by(m, "gt", i, 0), body)
    return values


def _program(rng, most_variables):
    def program(m, x, y):
        variables = [m.variable(rng.choice(_CONSTANTS)) for _ in range(rng.randint(0, most_variables))]
        return by(m, "add", _steps(m, [x, y], variables, rng, rng.randint(1, 3))[-1], 0)

    return program


def _narrowed(rng):
    return [f"--input-range={rng.choice(_RANGES)}"] if rng.random() < 0.7 else []


def tflite_program(rng):
    return "m.tflite", tflite_of(_program(rng, 2)), ["--runtime", rng.choice(["micro", "litert"]), *_narrowed(rng)]


def tosa_program(rng):
    text = tosa_of(_program(rng, 2)).text()
    return "m.json", text.encode() if isinstance(text, str) else text, _narrowed(rng)


def onnx_program(rng):
    model = onnx_of(_program(rng, 0))
    fed_back = ["--state", f"{model.graph.output[0].name}={model.graph.input[0].name}"]
    return "m.onnx", model.SerializeToString(), fed_back if rng.random() < 0.4 else _narrowed(rng)


def whg_machine(rng):
    """Its states may stand still, be read by nothing, or be all that it computes with."""

    def number():
        return rng.choice([rng.randint(-4, 4)] * 4 + [rng.choice([-1, 1]) * (2 ** rng.choice([7, 31, 62, 63]) - 1)])

    def row():
        return [number() for _ in range(width)]

    net, width, lo = prover.Builder(), rng.randint(1, 2), rng.randint(-3, 1)
    x = net.input([width], lo, lo + rng.choice([0, 1, 3, 255]))
    states = [net.state([rng.randint(-4, 4)] * width, bits=rng.choice([8, 16, 32, 64])) for _ in range(2)]
    values = [x, *states]
    for _ in range(rng.randint(1, 5)):
        a, b, kind = rng.choice(values), rng.choice(values), rng.choice(["dense", "dense", "clamp", "table", "join"])
        if kind == "dense":
            values.append(
                net.dense(a, [row() for _ in range(width)], row(), multiplier=number(), shift=rng.randint(0, 3))
            )
        elif kind == "clamp":
            values.append(net.clamp(a, *sorted([number(), number()])))
        elif kind == "table":
            values.append(net.table(a, [number() for _ in range(4)], -1))
        else:
            values.append(rng.choice([net.add, net.subtract, net.multiply])(a, b))
    for state in states:
        net.assign(state, rng.choice([value for value in values if value != state]))
    return "m.whg", whg.write(net.build(values[-1])), []


def whg_network(rng):
    return "m.whg", whg.write(random_network(rng, free=rng.random() < 0.3, huge=rng.random() < 0.7).graph), []


def tflite_operator(rng):
    """Read for either runtime, which may have no kernel for it."""
    name = rng.choice(sorted(CASES))
    made_for = rng.choice([runtime for runtime, types in CASES[name][1].items() if types])
    data = write(extreme_model(name, made_for, rng.randrange(1 << 20)))
    return "m.tflite", data, ["--runtime", rng.choice([made_for, "micro", "litert"])]


def tflite_cell(rng):
    draw, runtimes = Draw(rng.randrange(1 << 20), wild=rng.random() < 0.5), ["micro", "litert"]
    cell = rng.choice([any_lstm, any_svdf, any_svdf])(draw, rng.choice(runtimes))
    return "m.tflite", write(cell), ["--runtime", rng.choice(runtimes), *_narrowed(rng)]


def onnx_layer(rng):
    return "m.onnx", Extreme(rng.randrange(1 << 20)).model().SerializeToString(), []


MAKERS = tflite_program, whg_machine, onnx_program, tosa_program, tflite_cell, whg_network, tflite_operator, onnx_layer


def random_model(seed):
    """A file's name, its bytes and its options."""
    with np.errstate(all="ignore"):
        return MAKERS[seed % len(MAKERS)](random.Random(seed))
