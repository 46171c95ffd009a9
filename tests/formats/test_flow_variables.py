"""Variables in TOSA, and in the branches and loops of TOSA and TFLite."""

import numpy as np
import pytest

import prover
from prover.errors import InputError
from tests.support import tflite_runtimes
from tests.support.flow_programs import BIG, Overflow, Plain, by
from tests.support.flow_tflite import TfliteMaker, run_calls, tflite_of
from tests.support.flow_tosa import tosa_of
from tests.support.tosa_reference import compiled, reference_stream


class Machine(Plain):
    """Keeps its variables from one run of a program to the next."""

    def __init__(self, program):
        self._program, self._values, self._declared = program, {}, 0

    def variable(self, initial):
        self._declared += 1
        self._values.setdefault(self._declared, initial)
        return self._declared

    def read(self, variable):
        return self._values[variable]

    def write(self, variable, value):
        self._values[variable] = value

    def __call__(self, pair):
        self._declared = 0
        return self._program(self, *np.clip(pair, -8, 8).tolist())


def add_to(m, variable, value, most=None):
    total = m.op("add", m.read(variable), value)
    m.write(variable, total if most is None else by(m, "min", by(m, "max", total, -most), most))


def after(m, x, *variables):
    """Just x. Arm's reference model needs the main block to use each variable."""
    for variable in variables:
        x = m.op("min", x, by(m, "max", m.read(variable), 8))
    return x


def plain(most):
    def program(m, x, y):
        total = m.variable(5)
        add_to(m, total, by(m, "mul", x, BIG), most)
        return m.op("sub", m.read(total), y)

    return program


def in_a_branch(most):
    def program(m, x, y):
        total, step = m.variable(5), m.variable(BIG)

        def then(m, x):
            add_to(m, total, m.op("mul", x, m.read(step)), most)
            return [m.read(total)]

        return m.branch(m.op("gt", x, y), [after(m, x, total, step)], then, lambda m, x: [by(m, "add", x, 1)])[0]

    return program


def in_a_loop(most):
    def program(m, x, y):
        total = m.variable(5)

        def body(m, i, x):
            add_to(m, total, by(m, "mul", x, BIG // 8), most)
            return [by(m, "sub", i, 1), x]

        i, _ = m.loop([y, after(m, x, total)], lambda m, i, x: by(m, "gt", i, 0), body)
        return m.branch(by(m, "gt", i, -9), [i], *[lambda m, i: [m.op("add", i, m.read(total))]] * 2)[0]

    return program


def by_handle(m, x, y):
    """In TFLite the variable's handle is an operand, and the loop's result."""
    total = m.variable(5)

    def body(m, i, total):
        add_to(m, total, i)
        return [by(m, "sub", i, 1), total]

    handle = m.handle(total) if isinstance(m, TfliteMaker) else total
    return m.op("add", x, m.read(m.loop([y, handle], lambda m, i, _: by(m, "gt", i, 0), body)[1]))


MACHINES = [plain, in_a_branch, in_a_loop]
PAIRS = np.random.default_rng(0).integers(-9, 10, (12, 2), np.int32)


def our_stream(graph):
    (outputs,) = prover.run(graph, {graph.labels[i]: PAIRS[:, [n]] for n, i in enumerate(graph.inputs)}).values()
    return outputs.ravel().tolist()


@pytest.mark.parametrize("runtime", ["micro", "litert"])
@pytest.mark.parametrize("program", [in_a_branch(4 * BIG), in_a_loop(4 * BIG), by_handle])
def test_a_stream_equals_the_tflite_runtimes(program, runtime):
    graph = tflite_runtimes.read(data := tflite_of(program), runtime)
    assert len(graph.states) == 1
    theirs = [y.item() for (y,) in run_calls(runtime, data, PAIRS[..., None])]
    assert our_stream(graph) == theirs == list(map(Machine(program), PAIRS))


def test_a_tosa_loop_carries_a_variable():
    """Arm's reference model breaks an assertion of its own when a second turn writes one."""
    program = in_a_loop(4 * BIG)
    assert our_stream(tosa_of(program).graph()) == list(map(Machine(program), PAIRS))


@pytest.mark.parametrize("machine", [plain, in_a_branch])
def test_a_stream_equals_the_tosa_reference_models(machine, tmp_path):
    block = tosa_of(program := machine(4 * BIG))
    graph = prover.load(path := compiled(block.text(), tmp_path))
    assert [graph.labels[state.tensor] for state in graph.states] == ["v0"]
    theirs = reference_stream(path, block, [dict(zip(block.inputs, pair, strict=True)) for pair in PAIRS[..., None]])
    assert our_stream(graph) == theirs == list(map(Machine(program), PAIRS))


@pytest.mark.parametrize("read", [lambda p: tosa_of(p).graph(), lambda p: tflite_runtimes.read(tflite_of(p))])
@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.slow
def test_a_total_is_proved_if_it_is_clamped_and_else_refuted_by_a_stream(machine, read):
    assert prover.prove(read(machine(16 * BIG))).verdict == "proved"
    report = prover.prove(prover.load(read(machine(None)), input_ranges={"": (-8, 8)}))
    failure = next(claim.counterexample for claim in report.claims if claim.counterexample)
    *before, last = np.concatenate(list(failure.inputs.values()), 1)
    run = Machine(machine(None))
    assert len(list(map(run, before))) >= 1
    with pytest.raises(Overflow):
        run(last)


def test_a_tosa_variable_with_no_value_may_be_written_but_not_read():
    def scratch(m, x, y):
        m.write(variable := m.variable(), x)
        return m.op("add", m.read(variable), y)

    graph = tosa_of(scratch).graph()
    assert not graph.states and prover.prove(graph).verdict == "proved"
    with pytest.raises(InputError, match="variable 'v0' is read before it has a value"):
        tosa_of(lambda m, x, y: m.read(m.variable())).graph()


def test_a_tosa_variable_keeps_its_shape():
    block = tosa_of(in_a_branch(None))
    block.regions[0]["blocks"][0]["tensors"] = [t | {"shape": [2]} for t in block.regions[0]["blocks"][0]["tensors"]]
    with pytest.raises(InputError, match="variable 'v0' is declared with two types or shapes"):
        block.graph()


def test_tosas_own_operators_for_variables_are_read_too():
    block = tosa_of(program := plain(4 * BIG))
    for entry in (entry for entry in block.operators if entry["attribute_type"].startswith("Variable")):
        entry["op"] = "VARIABLE_READ" if "Read" in entry["attribute_type"] else "VARIABLE_WRITE"
    block.operators.insert(0, {"op": "VARIABLE", "attribute_type": "VariableAttribute", "outputs": ["v0"]})
    assert our_stream(block.graph()) == list(map(Machine(program), PAIRS))
    block.operators[0]["outputs"] = []
    assert "a VARIABLE does not say which variable it means" in block.graph().warnings[0]


def test_after_a_tosa_branch_that_is_not_modelled_a_variable_may_be_anything():
    def program(m, x, y):
        total, late = m.variable(5), m.variable()

        def then(m, x):
            m.write(total, x), m.write(late, x)
            return [x]

        m.branch(m.op("gt", x, y), [x], then, lambda m, x: [x])
        return by(m, "add", m.read(total), 1)

    report = prover.prove(graph := tosa_of(program).graph(), timeout=0.5)
    assert "it gives a variable its first value" in graph.warnings[0]
    assert {graph.nodes[claim.node].source_op for claim in report.claims if claim.verdict != "proved"} == {"ADD"}
