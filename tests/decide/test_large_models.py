"""What keeps the search of a large model short: patches, likely pairs, freed values and an early end."""

import json

import numpy as np
import pytest

import prover
from prover.decide import depths
from prover.graph.program import Program
from prover.graph.run import Run
from prover.search.cropping import Crop
from prover.verdicts.export import Export
from prover_checker import evidence, runs
from prover_checker.errors import Rejected
from prover_encodings import stage as stages
from prover_encodings.floats import to_ordinals
from prover_encodings.operators.accumulation import subsums
from prover_encodings.primitives import subsums as inside
from prover_encodings.primitives.sources import Input
from prover_encodings.window import Slide, Taps
from tests.support.documents import command
from tests.support.evidence import Stages


def convolutions(seed):
    """Random windows, strides and borders, with a residual sum and a join."""
    rng, net = np.random.default_rng(seed), prover.Builder()
    x = net.input([2, *rng.integers(90, 120, 2).tolist()], 0, 9)
    for _ in range(2):
        kernel, stride, dilation = rng.integers(1, [4, 3, 3], (2, 3)).T.tolist()
        padding = rng.integers(0, 3, 4).tolist()
        x = net.relu(
            net.conv(x, rng.integers(-3, 4, (2, 2, *kernel)), stride=stride, dilation=dilation, padding=padding)
        )
        x = net.add(x, net.max_pool(x, 3, stride=1, padding=1))
    return Program(net.build(net.dense(net.concat([x, net.relu(x)]), [[1, -2, 3, -1]])))


def assert_patches_give_the_elements(program, top, rng):
    (image,) = program.inputs.values()
    crop, values = Crop.of(program, image, top), rng.integers(*image.primitive.limit, image.shape, endpoint=True)
    values = to_ordinals(rng.standard_normal(image.shape)) if image.is_float else values
    whole = Run(program, {}).given({image: values[None]}).value(top).ravel()
    for element in 0, len(whole) - 1, *rng.integers(len(whole), size=12):
        patch, own = crop.around(element)
        assert values[patch].size <= values.size // 2
        run = Run(crop.program, {}).given({crop.program.stages[image.index]: values[patch][None]})
        assert run.value(crop.program.stages[top.index]).ravel()[own] == whole[element]


@pytest.mark.parametrize("seed", range(8))
def test_an_element_has_the_same_value_on_its_patch(seed):
    program = convolutions(seed)
    assert_patches_give_the_elements(program, program.stages[-1], np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("name", "layer", "moves"),
    [
        ("nxp_dperson_shufflenetv2.tflite", 2, {"Pad"}),
        ("onnxzoo_shufflenet_v2_int8.onnx", 9, {"Transpose", "Reshape", "Concatenate", "Slice"}),
    ],
)
def test_a_patch_goes_through_the_moves_of_a_published_model(shared, name, layer, moves):
    program = Program(prover.load(next(shared.glob(f"data/*/{name}"))))
    top = [site.stage for _, site in program.sites() if site.name == "conv.acc"][layer]
    assert moves <= {type(stage.primitive).__name__ for stage in program.ancestors([top])}
    assert_patches_give_the_elements(program, top, np.random.default_rng(0))


@pytest.mark.parametrize("spoil", ["a mask", "a flat vector", "a whole pool", "a trimmed edge", "a constant"])
def test_there_is_no_patch_where_places_are_not_alike(spoil):
    net = prover.Builder()
    x = net.conv(net.input([1, 40, 40], 0, 9), [[[[2]]]])
    x = {
        "a mask": lambda: net.multiply(x, net.constant(np.arange(1600).reshape(1, 40, 40))),
        "a flat vector": lambda: net.reshape(x, [1600]),
        "a whole pool": lambda: net.average_pool(x, 40),
        "a trimmed edge": lambda: net.conv(x, np.ones((1, 1, 3, 3), int), padding=(1, -1, 1, -1)),
        "a constant": lambda: net.constant([1]),
    }[spoil]()
    program = Program(net.build(x))
    assert Crop.of(program, program.stages[0], program.stages[-1]) is None


@pytest.mark.parametrize("axis", [-1, -3])
@pytest.mark.parametrize("groups", [1, 2])
def test_the_likely_pairs_hold_the_furthest(monkeypatch, axis, groups):
    rng, shape = np.random.default_rng(groups), (7, 6, 6) if axis == -1 else (6, 7, 6)
    taps, weights = (
        Taps((Slide(3, before=1, after=1), Slide(1)), axis, groups),
        rng.integers(-128, 128, (4, 3, 1, 6 // groups)),
    )
    count = weights[0].size
    pairs = np.pad(np.arange(count), (0, count % 2), constant_values=-1).reshape(-1, 2)
    top = subsums(
        stages.Stage(Input((0, 255)), (), shape), stages.constant(weights), taps, inside.Groups(pairs), fill=200
    )
    args = rng.integers(0, 256, (3, *shape)), weights[None], np.zeros((1, 1), int)
    expected = top.primitive.extremes(top.shapes, *args)
    monkeypatch.setattr(inside, "_PIECE", 1)
    monkeypatch.setattr(inside, "_CACHED", 100)
    monkeypatch.setattr(inside.Subsums, "_pieces", None)
    found = top.primitive.extremes(top.shapes, *args)
    for field in "lo", "hi":
        assert getattr(found, field).tolist() == getattr(expected, field).tolist()
        for run, place in enumerate(getattr(found, f"{field}_at")):
            reads, factors, _ = top.primitive.reads(top.shapes, int(place))
            terms = np.pad(args[0][run].flat[reads], (0, len(factors) - len(reads)), constant_values=200)
            assert terms @ weights.flat[factors] == getattr(found, field)[run]


@pytest.mark.parametrize(("element", "complaint"), [(0, "does not break"), (4, "cannot be 4"), (-1, "cannot be -1")])
def test_the_checker_looks_where_it_is_told_and_takes_nothing_on_trust(element, complaint):
    program = Stages()
    x, weights = program.input([2, 2], 0, 9), program.constant([[1, 2]])
    top = program.stage("terms", [x, weights], [2, 1, 2], window=(), axis=-1, groups=1)
    example = evidence.Counterexample({x: np.array([[1, 1], [1, 9]])}, {})
    replay, claim = runs.Replay(tuple(program), (), example, lambda: None), evidence.Claim(0, "term", top, (0, 15))
    replay.check(claim, {}, 3)
    with pytest.raises(Rejected, match=complaint):
        replay.check(claim, {}, element)


def test_freed_values_are_worked_out_again(monkeypatch):
    program, last = convolutions(0), -1
    (image,) = program.inputs.values()
    values = np.random.default_rng(0).integers(0, 10, (1, *image.shape))
    kept = Run(program, {}).given({image: values})
    expected = [kept.value(stage) for stage in program.stages if stage.primitive.stored][::-1]
    monkeypatch.setattr("prover.graph.run._LARGE", 1)
    monkeypatch.setattr(runs, "_LARGE", 1)
    ours, theirs = Run(program, {}).given({image: values}), runs.Run(Export(program).stages, {0: values}, lambda: None)
    theirs.value(program.stages[last].index)
    assert len(theirs.values) < len(program.ancestors([program.stages[last]]))
    for stage, value in zip([s for s in program.stages if s.primitive.stored][::-1], expected, strict=True):
        assert np.array_equal(ours.value(stage), value)
        assert np.array_equal(theirs.value(stage.index), value)


@pytest.fixture
def large(monkeypatch, tmp_path):
    """Both its sums overflow 12 bits. Only the first is near, and the second counts as a minute's search."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(depths, "_LARGE", 4)
    monkeypatch.setattr(depths, "_SECONDS_A_PRODUCT", 10)
    net = prover.Builder()
    first = net.clamp(net.dense(net.input([2], 0, 255), [[-50, -50], [1, 1]]), 0, 255)
    prover.save(net.build(net.dense(first, [[0, 100]])), "large.whg")
    return "large.whg", "--bits", 12, "--json"


def claims(capsys, *arguments):
    return json.loads(command(capsys, *arguments).out)["claims"]


def test_a_large_model_is_left_once_refuted_and_says_what_would_go_on(capsys, large):
    first, second = claims(capsys, *large)
    assert (first["verdict"], second["verdict"]) == ("refuted", "unknown")
    wanted = second["reason"].partition("--timeout ")[2].split()[0]
    assert [claim["verdict"] for claim in claims(capsys, *large, "--timeout", wanted)] == ["refuted"] * 2


def test_a_baseline_gets_every_fault_of_a_large_model(capsys, large):
    assert [claim["verdict"] for claim in claims(capsys, *large, "--save-baseline", "known.json")] == ["refuted"] * 2
