"""Resource variables, against the real runtimes."""

import numpy as np
import pytest

from prover.cli import execute
from tests.support.tflite_catalogue import assert_true
from tests.support.tflite_files import Op, T, constant
from tests.support.tflite_runtimes import RUNTIMES, read
from tests.support.tflite_streams import CALL_ONCE, Variable, assert_same_stream, write_subgraphs


def row(length=3):
    return T("int8", (1, length), 0.5, 3)


def stored(*values):
    return constant([values], "int8", 0.5, 3)


def set_up(value=None, **names):
    v = Variable(**names)
    return [v.open, v.assign(value or stored(1, -2, 100))]


def added(a, b, y):
    return Op("ADD", [a, b], [y], "Add")


def running_total(v):
    old, new = row(), row()
    return [v.open, v.read(old), added(old, row(), new), v.assign(new), added(new, old, row())]


def read_after_assigning():
    v, x, before, after = Variable(), row(), row(), T("int8", (1, 3), 0.25, -7)
    return [CALL_ONCE, v.open, v.read(before), v.assign(x), v.read(after), added(before, after, row())], set_up()


def swapped():
    a, b, from_a, from_b, total = Variable("v", "a"), Variable("v", "b"), row(), row(), row()
    reads = [CALL_ONCE, a.open, b.open, a.read(from_a), b.read(from_b)]
    ops = [*reads, added(from_a, row(), total), a.assign(from_b), b.assign(total), added(from_a, from_b, row())]
    return ops, set_up(container="a") + set_up(stored(5, 6, 7), container="b")


def computed_start():
    start = row()
    return [CALL_ONCE, *running_total(Variable())], [added(stored(1, 2, 3), stored(9, 9, 9), start), *set_up(start)]


def two_handles():
    v, w, old = Variable(), Variable(), row()
    return [CALL_ONCE, v.open, w.open, v.read(old), w.assign(row()), added(old, old, row())], set_up()


MACHINES = {
    "a running total": ([CALL_ONCE, *running_total(Variable())], set_up()),
    "read after it is assigned": read_after_assigning(),
    "two that swap": swapped(),
    "a start that is computed": computed_start(),
    "two handles": two_handles(),
}


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", MACHINES)
def test_a_stream_is_the_runtimes(name, runtime):
    if (name, runtime) == ("two that swap", "micro"):
        pytest.skip("its Python package makes room for one variable of each name")
    data = write_subgraphs(*MACHINES[name])
    graph = read(data, runtime)
    assert graph.states and not graph.warnings and not graph.assumptions
    assert_same_stream(data, graph)


def test_a_variable_that_is_never_assigned_again_is_a_constant():
    v, old = Variable(), row()
    graph = read(write_subgraphs([CALL_ONCE, v.open, v.read(old), added(old, row(), row())], set_up()))
    assert not graph.states and all(node.operator.modelled for node in graph.nodes)
    assert any(np.array_equal(tensor.data, [[1, -2, 100]]) for tensor in graph.tensors)


def assigned(value):
    v, old = Variable(), row()
    return [CALL_ONCE, v.open, v.read(old), v.assign(value), added(old, old, row())], set_up()


MISUSED = {
    "variable 'v' is read before it has a value": (running_total(Variable()),),
    "variable 'w' is read before it has a value": ([CALL_ONCE, *running_total(Variable("w"))], set_up()),
    "variable 'v' is read before": ([*running_total(Variable()), CALL_ONCE], set_up()),
    "a variable of int8 1x3 is assigned int8 1x4": assigned(row(4)),
    "a variable of int8 1x3 is assigned int16 1x3": assigned(T("int16", (1, 3), 0.5)),
    "it reads int8 1x2 as int8 1x3": ([CALL_ONCE, *running_total(Variable())], set_up(stored(1, 2))),
}


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("reason", MISUSED)
def test_a_misused_variable_is_not_proved(child, reason, runtime):
    """The runtimes differ on these, so none is an error in the file."""
    data = write_subgraphs(*MISUSED[reason])
    assert reason in read(data, runtime).warnings[0]
    is_unset = (runtime, reason[:12]) == ("litert", "variable 'v'")
    assert assert_true(child, data, runtime) == ("stops" if is_unset else "unknown")


def test_a_call_of_no_subgraph_is_one_line(tmp_path, capsys):
    path, complaint = tmp_path / "model.tflite", "it cannot call subgraph 1 of 1"
    path.write_bytes(write_subgraphs([CALL_ONCE, *running_total(Variable())]))
    assert execute([str(path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line


def passed_on():
    v = Variable()
    return [CALL_ONCE, *running_total(v), Op("CUSTOM:reset", [v.handle], [])], set_up()


def set_up_late():
    v = Variable()
    return [v.open, v.assign(row()), CALL_ONCE, v.read(row())], set_up()


OUT_OF_SIGHT = {
    "a handle is passed on": passed_on(),
    "subgraph 2 uses them too": ([CALL_ONCE, *running_total(Variable())], set_up(), set_up()),
    "CALL_ONCE comes after a variable has a value": set_up_late(),
    "a name lacks its container": ([CALL_ONCE, *running_total(Variable())], set_up(container="a")),
}


@pytest.mark.parametrize("reason", OUT_OF_SIGHT)
def test_a_variable_that_may_change_out_of_sight_is_not_modelled(reason):
    graph = read(write_subgraphs(*OUT_OF_SIGHT[reason]))
    assert not graph.states and reason in graph.warnings[0]
    assert not any(node.operator.modelled for node in graph.nodes if "VARIABLE" in node.source_op)
