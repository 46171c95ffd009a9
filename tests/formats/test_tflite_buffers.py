"""CIRCULAR_BUFFER against TFLite Micro, call by call."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import prover
from prover.graph.run import run_graph
from tests.support.tflite_files import Op, T, constant, model, pack, write
from tests.support.tflite_recurrent import Draw, state, svdf
from tests.support.tflite_runtimes import read
from tests.support.tflite_streams import CALL_ONCE, Variable, run_stream, seeded_stream, write_subgraphs


def slots(count, depth=2, zero=0):
    return T("int8", (1, count, 1, depth), 1.0, zero)


def kept(count, depth=2, zero=0):
    return state("int8", (1, count, 1, depth), 1.0, zero)


def buffer(x, y, period=None):
    options = bytes(flexbuffers.Dumps({"cycles_max": period})) if period is not None else b""
    return Op("CUSTOM:CIRCULAR_BUFFER", [x], [y], custom_options=options)


def summed(x, y, weight=1, bias=0):
    weights = constant(np.full((y.shape[3], *x.shape[1:]), weight), "int8", 1.0)
    operands = [x, weights, constant([bias] * y.shape[3], "int32", 1.0)]
    return Op("CONV_2D", operands, [y], "Conv2D", {"padding": 1, "strideH": 1, "strideW": 1})


def one(count, period=None, memory=None):
    memory = memory or kept(count)
    return write(buffer(slots(1), memory, period), summed(memory, T("int8", (1, 1, 1, 2), 5.0)))


def two():
    first, between, second = kept(3), slots(1), kept(4)
    return write(buffer(slots(1), first), summed(first, between), buffer(between, second, 3), summed(second, slots(1)))


def around_a_filter():
    """One state is updated both before the buffer and after it."""
    before, after = svdf(Draw(0)), svdf(Draw(0))
    after.inputs[4] = before.inputs[4]
    return write(before, buffer(slots(1), kept(2), 3), after)


def around_a_variable():
    v, x, memory, old, total = Variable(), slots(1), kept(2), slots(1), slots(1)
    start, y = Variable(), slots(1)
    main = [CALL_ONCE, v.open, v.read(old), v.assign(x), buffer(x, memory), summed(memory, total), v.assign(total)]
    set_up = [start.open, start.assign(constant([[[[3, 4]]]], "int8", 1.0))]
    return write_subgraphs([*main[:3], Op("ADD", [old, x], [y], "Add"), *main[3:]], set_up)


MODELS = {
    "five slots never pause": one(5),
    "four slots pause every other call": one(4),
    "a period of 1": one(4, 1),
    "a period of 3": one(5, 3),
    "a period of 0 is no option": one(4, 0),
    "a variable tensor starts at its zero point": one(3, 1, kept(3, zero=9)),
    "no variable tensor": one(4, memory=slots(4)),
    "two in a row": two(),
    "around a filter": around_a_filter(),
    "around a variable": around_a_variable(),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_stream_is_the_runtimes(name):
    graph = read(MODELS[name])
    assert all(node.operator.modelled for node in graph.nodes)
    streams = {name: values // 4 for name, values in seeded_stream(graph).items()}
    ours, theirs = run_graph(graph, streams), run_stream("micro", MODELS[name], streams)
    for place, index in enumerate(graph.outputs):  # which nothing sets until a call has gone all the way
        np.testing.assert_array_equal(ours[graph.labels[index]][5:], theirs[f"output {place}"][5:], strict=True)


def near_the_top(memory, period, spare):
    return read(
        write(
            buffer(slots(1, 1), memory, period),
            summed(memory, T("int8", (1, 1, 1, 1), 1e8), 127, (1 << 31) - 1 - spare),
        )
    )


def test_only_a_call_that_goes_on_can_fail(tmp_path):
    report = prover.prove(near_the_top(kept(2, 1), 4, 1000), out=tmp_path).to_dict()
    (claim,) = (claim for claim in report["claims"] if claim["site"] == "conv.acc")
    assert (claim["verdict"], claim["failure"]["steps"]) == ("refuted", 4)


@pytest.mark.slow
def test_a_buffer_that_nothing_sets_may_hold_anything():
    def verdict(memory):
        graph = prover.load(near_the_top(memory, 2, 1000), input_ranges={"": (-128, 0)})
        return prover.prove(graph, timeout=3).verdict

    assert verdict(kept(3, 1)) == "proved"
    assert verdict(slots(3, 1)) != "proved"


def test_litert_has_no_such_kernel(child):
    graph = read(one(5), "litert")
    assert graph.missing_kernel == "LiteRT has no kernel for CUSTOM:CIRCULAR_BUFFER"
    assert "CIRCULAR_BUFFER" in child.run("litert stream", one(5), seeded_stream(graph, 1))


@pytest.mark.parametrize("options", [b"\x01", b"\xff\xff\xff\xff"])
def test_a_period_that_cannot_be_read_is_not_modelled(options):
    tree = model(Op("CUSTOM:CIRCULAR_BUFFER", [slots(1)], [slots(4)], custom_options=options))
    assert not read(pack(tree)).nodes[0].operator.modelled
