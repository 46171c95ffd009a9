"""Random ONNX models on the real onnxruntime, for each of our runtimes. ONNX_MODELS multiplies how many are drawn.

Whatever is proved loads, runs and gives the results of `prove run`; so does what only overflows a pair or a lane.
Whatever is unsupported, or said to be refused, is refused.
"""

import os
from collections import Counter

import numpy as np
import onnx
import pytest

import prover
from prover.errors import InputError
from prover.graph.run import run_graph
from prover_encodings.operators.faults import FAILURES, NoKernel
from tests.support.onnx_cpus import run_on
from tests.support.onnx_extremes import Extreme
from tests.support.onnx_layers import Chain, drawn
from tests.support.onnx_models import read, samples
from tests.support.onnx_optimised import Layered

TIMES = int(os.environ.get("ONNX_MODELS", 1))
RUNTIMES = ["onnxruntime", *(pytest.param(name, marks=pytest.mark.slow) for name in ("x86-avx2", "arm-neon"))]


def layers(seed):
    model, inputs = drawn(seed)
    return model, [inputs]


def chains(seed):
    net = Chain(seed)
    return net.model(), list(samples(read(net.model(), {"x": net.shape}), seed))


def extremes(seed):
    model = Extreme(seed).model()
    return model, list(samples(read(model), seed))


def rewritten(seed):
    model = Layered(seed).built
    return model, list(samples(read(model), seed))[:2]


KINDS = {layers: 70, chains: 20, extremes: 100, rewritten: 50}


def steps_allowed(graph):
    """Float sums and curves have no one result, and may move the next quantisation by a step."""
    operators = [node.operator for node in graph.nodes]
    is_rough = any(op.name.startswith(("float_", "qlinear_softmax")) or getattr(op, "slack", 0) for op in operators)
    scales = [max(op.scale) for op in operators if op.name == "dequantise"]
    return max([1, *scales]) * 1.001 if is_rough else 0


def outcome(model, inputs, real, runtime):
    """`real` is as `run_on` gives it."""
    graph = read(model, {name: array.shape for name, array in inputs[0].items()}, runtime=runtime)
    faults = [node.operator for node in graph.nodes if isinstance(node.operator, FAILURES)]
    if any(isinstance(fault, NoKernel) or "refuses" in fault.rule or "an error" in fault.rule for fault in faults):
        assert isinstance(real, str), faults
        return "refused"
    if not all(node.operator.modelled for node in graph.nodes):
        return "faulty or not modelled"
    assert not isinstance(real, str), real
    casts = [graph.tensors[node.outputs[0]].dtype for node in graph.nodes if node.operator.name == "truncate"]
    if "uint32" in casts and prover.prove(graph, timeout=5).verdict != "proved":
        return "undefined"  # x86's vectors and their tail give different values for a float that does not fit
    for arrays, theirs in zip(inputs, real, strict=True):
        try:
            ours = run_graph(graph, arrays)
        except InputError:  # such as a float64, which may be anything
            return "not computed"
        for name, values in ours.items():
            values = np.where(np.isnan(theirs[name]), np.nan, values)  # a run holds no NaN
            np.testing.assert_allclose(values, theirs[name], 0, steps_allowed(graph), err_msg=name)
    return "within a step" if steps_allowed(graph) else "equal"


def outcomes_of(cases, results, runtime):
    found = Counter()
    for (label, case), real in zip(cases.items(), results, strict=True):
        try:
            found[outcome(*case, real, runtime)] += 1
        except AssertionError as error:
            error.add_note(str(label))
            raise
    print(runtime, dict(found))
    return found


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.long
def test_drawn_models_load_and_run_as_we_say(runtime):
    cases = {(kind.__name__, seed): kind(seed) for kind, count in KINDS.items() for seed in range(count * TIMES)}
    found = outcomes_of(cases, run_on(runtime, cases.values()), runtime)
    assert found["equal"] > len(cases) / 2 and found["refused"]
    differing = 0
    for model, (inputs,) in map(layers, range(KINDS[layers])):
        runs = [run_graph(read(model, runtime=name), inputs).values() for name in (runtime, "onnxruntime")]
        differing += not all(map(np.array_equal, *runs))
    assert differing >= 5 or runtime == "onnxruntime"


def test_a_counterexample_is_refused_just_where_its_claim_says_so():
    cases, verdicts = [], Counter()
    for model in (Extreme(seed).model() for seed in range(60 * TIMES)):
        report = prover.prove(read(model), timeout=5)
        verdicts[report.verdict] += 1
        cases += [(model, result) for result in report.claims if result.counterexample]
    reals = run_on("onnxruntime", [(model, [result.counterexample.inputs]) for model, result in cases])
    for (_, result), real in zip(cases, reals, strict=True):
        assert isinstance(real, str) == any(
            words in result.claim.rule for words in ("an error", "refuses", "no kernel")
        )
    assert verdicts["proved"] > verdicts.total() / 3 and verdicts["refuted"] > verdicts.total() / 20


@pytest.mark.slow
def test_with_dot_products_only_the_claimed_lanes_wrap():
    """`onnxruntime` has the depthwise lanes as claims, whose values are those of `arm-neon`."""
    cases, wrapping = [layers(seed) for seed in range(140 * TIMES)], 0
    for (model, (inputs,)), (real,) in zip(cases, run_on("arm-dot", cases), strict=True):
        graph = read(model)
        is_claimed = any(getattr(node.operator, "pairs", None) for node in graph.nodes)
        ours = run_graph(read(model, runtime="arm-neon") if is_claimed else graph, inputs)
        np.testing.assert_array_equal(*ours.values(), *real.values())
        wrapping += not np.array_equal(*run_graph(graph, inputs).values(), *real.values())
    assert wrapping


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["onnxruntime", "x86-avx2", "arm-neon"])
@pytest.mark.long
def test_every_shared_model_runs_as_on_the_runtime(shared, runtime):
    cases = {}
    for path in (
        path for folder in ("edges", "faults", "reported") for path in (shared / "data" / folder).glob("*.onnx")
    ):
        graph = prover.load(path)
        if graph.source == "onnx":
            model, stem = onnx.load(path), path.stem.removesuffix("_overflow").removesuffix("_fault")
            shapes = {graph.tensors[i].name: tuple(n or 3 for n in graph.tensors[i].shape) for i in graph.inputs}
            witnesses = [
                path.with_name(name) for name in (f"{stem}_witness.npz", f"{path.stem}_witness.npz", f"{stem}.npz")
            ]
            inputs = [dict(np.load(file)) for file in witnesses if file.exists()][:1]
            cases[path.name] = model, inputs or list(samples(read(model, shapes)))
    found = outcomes_of(cases, run_on(runtime, cases.values()), runtime)
    assert found["equal"] > len(cases) / 2


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["onnxruntime", "x86-avx2", "arm-neon"])
@pytest.mark.long
def test_shufflenet_runs_bit_for_bit_up_to_its_float_mean(shared, runtime):
    model = onnx.load(shared / "data/models/onnxzoo_shufflenet_v2_int8.onnx")
    graph = read(model, runtime=runtime)
    last = [node for node in graph.nodes if node.operator.name == "conv"][-1]
    model.graph.output.append(onnx.ValueInfoProto(name=(name := graph.tensors[last.outputs[0]].name)))
    inputs = list(samples(graph))[:2]
    for arrays, real in zip(inputs, *run_on(runtime, [(model, inputs)]), strict=True):
        np.testing.assert_array_equal(run_graph(graph, arrays, every_tensor=True)[name], real[name])
