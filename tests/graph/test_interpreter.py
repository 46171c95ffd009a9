"""The exact interpreter against the naive reference."""

import itertools
import random

import numpy as np
import pytest

import prover
from prover.graph.program import Program
from prover.graph.run import Run
from tests.support import reference
from tests.support.networks import OPERATORS, Network, as_array, random_network, seeded


def assert_agrees(network, batch):
    """Every site of every run of a batch, element by element."""
    arrays = {place: np.stack([as_array(inputs[place]) for inputs in batch]) for place in range(len(network.inputs))}
    program = Program(network.graph, {place: values.shape[1:] for place, values in arrays.items()})
    run = Run(program, arrays)
    for number, inputs in enumerate(batch):
        tensors, expected = reference.run(network.steps, inputs)
        assert {(node, site.name) for node, site in program.sites()} == expected.keys()
        for node, site in program.sites():
            values = expected[node, site.name]
            if site.stage.primitive.stored:
                found = run.value(site.stage)
                assert reference.tensor(found[number % len(found)].tolist()) == values, (network, node, site.name)
            elif (found := run.extremes(site.stage)) is None:
                assert not values
            else:
                for pick, value, at in (min, found.lo, found.lo_at), (max, found.hi, found.hi_at):
                    place = np.unravel_index(at[number], site.stage.shape)
                    assert value[number] == pick(values.values()) == values[place], (network, node, site.name)
    outputs = prover.run(network.graph, {str(place): values[-1] for place, values in arrays.items()})
    assert [reference.tensor(output.tolist()) for output in outputs.values()] == tensors[len(arrays) :]


@pytest.mark.parametrize("huge", [False, True], ids=["small values", "past 64 bits"])
@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@seeded(40)
@pytest.mark.slow
def test_random_networks(free, huge, rng):
    network = random_network(rng, free, huge)
    shapes = rng.choice(network.sizes)
    assert_agrees(network, [network.sample(shapes, rng) for _ in range(3)])


@seeded(40)
def test_the_same_sizes_are_refused(rng):
    network = random_network(rng, free=True)
    for shapes in (network.sized(rng.randint(1, 5), rng.randint(1, 5)) for _ in range(5)):
        inputs = network.sample(shapes, rng)
        if network.suits(shapes):
            assert_agrees(network, [inputs])
        else:
            with pytest.raises(prover.InputError) as refusal:
                prover.run(network.graph, {str(place): as_array(values) for place, values in enumerate(inputs)})
            assert refusal.value.code == "geometry_mismatch"


@pytest.mark.parametrize(("stride", "kernel", "dilation"), list(itertools.product((2, 3), (1, 2, 5), (1, 2))))
def test_every_phase_of_a_transposed_convolution(stride, kernel, dilation):
    rng = random.Random(0)
    weights = np.arange(1, 4 * kernel**2 + 1).reshape(2, 2, kernel, kernel).tolist()
    for padding, extra in itertools.product(range(min(kernel, 3)), range(stride)):
        arguments = {"stride": stride, "dilation": dilation, "padding": padding, "output_padding": extra}
        network = Network([((2, None, None), -99, 99)], [("conv_transpose", [0], {"weights": weights, **arguments})])
        assert_agrees(network, [network.sample([(2, 2, 3)], rng)])


def test_a_broken_register_wraps():
    network = Network([((1,), 0, 2**62)], [("dense", [0], {"weights": [[3]], "shift": 1})])
    assert_agrees(network, [[{(0,): 2**62}]])
    assert prover.run(network.graph, {"0": [2**62]})["1"].tolist() == [-(2**61)]


def test_the_random_networks_use_every_operator_of_the_builder():
    used = {operator for seed in range(80) for operator, _, _ in random_network(random.Random(seed)).steps}
    methods = {name for name in vars(prover.Builder) if not name.startswith("_")} - {
        "input",
        "constant",
        "build",
        "state",
        "assign",
    }
    assert used == set(OPERATORS) == methods
