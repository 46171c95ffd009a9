"""Files with several entries."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import prover
from prover.errors import InputError
from tests.support.tflite_files import Op, T, constant, pack
from tests.support.tflite_runtimes import read
from tests.support.tflite_streams import CALL_ONCE, Variable, write_subgraphs


def signed(*subgraphs, entry=1):
    """One subgraph besides the main one gets a signature."""
    tree, signature = schema.ModelT.InitFromPackedBuf(write_subgraphs(*subgraphs), 0), schema.SignatureDefT()
    signature.signatureKey, signature.subgraphIndex = "second", entry
    for field in "inputs", "outputs":
        end = schema.TensorMapT()
        end.name, end.tensorIndex = field, next(iter(getattr(tree.subgraphs[-1], field)), 0)
        setattr(signature, field, [end])
    tree.signatureDefs = [signature]
    return pack(tree)


def plus(number):
    return [Op("ADD", [T("int32", (2,)), constant([number, 0])], [T("int32", (2,))], "Add")]


def test_each_entry_is_claimed_and_replays_on_the_runtime():
    assert prover.prove(read(signed(plus(0), plus(0)), "litert")).verdict == "proved"
    data = signed(plus(0), plus(1))
    graph = read(data, "litert")
    (broken,) = (claim for claim in prover.prove(graph).claims if claim.verdict == "refuted")
    x = broken.counterexample.inputs[graph.labels[graph.inputs[1]]]
    runtime = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    assert broken.node == 1 and runtime.get_signature_runner("second")(inputs=x)["outputs"][0] == -(2**31)


def test_an_entry_that_may_change_a_variable_is_not_modelled():
    v, w, u = Variable(), Variable(), Variable()
    main = [CALL_ONCE, v.open, v.read(old := T("int32", (2,))), Op("ADD", [T("int32", (2,)), old], [T("int32", (2,))])]
    set_up = [w.open, w.assign(constant(np.zeros(2, int)))]
    graph = read(signed(main, set_up, [u.open, u.assign(T("int32", (2,)))], entry=2), "litert")
    assert not any(node.operator.modelled for node in graph.nodes if "VARIABLE" in node.source_op)


def test_a_signature_needs_its_subgraph():
    with pytest.raises(InputError, match="there is no subgraph 5"):
        read(signed(plus(0), plus(0), entry=5))
