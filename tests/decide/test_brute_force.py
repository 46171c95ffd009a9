"""Whole runs on random networks, against trying every input in the naive reference."""

import copy
from dataclasses import replace

import pytest

import prover
from prover.graph.model import Tensor
from tests.support.networks import Network, layered_network, random_network, seeded

huge_or_not = pytest.mark.parametrize("huge", [False, True], ids=["small values", "past 64 bits"])


def bits_of(lo, hi):
    return next(bits for bits in range(1, 300) if -(2 ** (bits - 1)) <= lo and hi < 2 ** (bits - 1))


def overflows(network):
    return any(bits_of(*ends) > 64 for ends in network.ends.values())


def assert_true(network, report):
    """Nothing in a report is false. It is also complete, if all inputs can be tried and no register breaks."""
    for result in report.claims:
        key, limit, place = result.claim.key, result.claim.limit, (network, result.claim)
        lo, hi = network.ends.get(key, result.proved)
        assert result.proved[0] <= lo <= hi <= result.proved[1], place
        if result.verdict == "proved" and limit:
            assert limit[0] <= lo <= hi <= limit[1], place
        if result.verdict == "refuted":
            failure = result.counterexample
            assert network.replay(failure.inputs)[key][failure.index] == failure.value, place
            assert not limit[0] <= failure.value <= limit[1], place
        if result.verdict == "unknown" and network.is_fixed and key in network.ends:
            assert overflows(network) and limit[0] <= lo <= hi <= limit[1], place
        for witness in result.witnessed.values():
            assert witness.value in network.replay(witness.sample.arrays)[key].values(), place


def budget(network):
    """A claim that is true only because a register wraps, or only at the sizes tried, may never be settled."""
    return 60 if network.is_fixed and not overflows(network) else 1.5


def with_sums(rng, free=False, huge=False):
    while True:
        network = random_network(rng, free, huge)
        if sum_bits(network):
            return network


def sum_bits(network):
    return {key: bits_of(*ends) for key, ends in network.ends.items() if key[1].endswith(".acc")}


@seeded(20)
@pytest.mark.slow
def test_bits(rng):
    network = with_sums(rng)
    needed = sum_bits(network)
    for bits in {max(needed.values()), max(rng.choice(list(needed.values())) - 1, 1)}:
        report = prover.prove(network.graph, bits=bits)
        assert_true(network, report)
        verdicts = {result.claim.key: result.verdict for result in report.claims}
        assert verdicts == {key: "proved" if n <= bits else "refuted" for key, n in needed.items()}
        assert report.exit_code == (bits < max(needed.values()))


@huge_or_not
@seeded(6)
def test_bits_with_free_height_and_width(huge, rng):
    network = with_sums(rng, free=True, huge=huge)
    needed = max(sum_bits(network).values())
    report = prover.prove(network.graph, bits=max(needed - 1, 1), timeout=budget(network))
    assert_true(network, report)
    assert report.verdict != "proved" or needed == 1


def profile_bits(profile, site):
    """The width that a profile gives a site, as the manual defines the profiles."""
    stage = site.rpartition(".")[2]
    if profile == "npu" and stage in ("x", "w"):
        return 16 if stage == "x" else 8
    is_narrow = site.startswith(("in", "out")) or stage in ("w", "bias", "term", "partial", "acc")
    return 32 if is_narrow and profile != "acc64" else 64


@pytest.mark.parametrize("profile", ["native", "acc64", "acc32", "npu"])
@seeded(4)
@pytest.mark.slow
def test_profiles(profile, rng):
    network = random_network(rng, huge=True)
    report = prover.prove(network.graph, profiles=[profile], timeout=budget(network))
    assert_true(network, report)
    rules = "acc64" if profile == "native" else profile
    fits = all(bits_of(*ends) <= profile_bits(rules, site) for (_, site), ends in network.ends.items())
    assert report.verdict == ("proved" if fits else "refuted"), network


@seeded(12)
@pytest.mark.slow
def test_widths(rng):
    network = with_sums(rng)
    report = prover.widths(network.graph)
    assert_true(network, report)
    for result in report.claims:
        if result.site.endswith(".acc"):
            assert bits_of(*result.proved) == bits_of(*result.reached) == sum_bits(network)[result.claim.key], network


def spans(certificate):
    for node, entry in enumerate(certificate["graphs"][0]["nodes"]):
        yield from (((node, name), span) for name, span in entry["intermediates"].items())
        for place, out in enumerate(entry["out"]):
            yield from (((node, f"out.{place}" if place else "out"), span) for span in (out, out["result"]))


def restated(certificate, ranges):
    """With other ranges, and the figures that follow from them. It claims no profile."""
    certificate = copy.deepcopy(certificate)
    nodes = certificate["graphs"][0]["nodes"]
    for (node, site), span in spans(certificate):
        lo, hi = ranges.get((node, site), (int(span["lo"]), int(span["hi"])))
        span.update(lo=str(lo), hi=str(hi), bits=str(bits_of(lo, hi)))
        nodes[node]["fits"] = []
        if site.endswith(".term"):
            nodes[node]["k_c"] = str((2**31 - 1) // max(-lo, hi, 1))
    certificate["verdict"].update(acc32=False, acc64=False, npu=False)
    return certificate


@huge_or_not
@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@seeded(6)
@pytest.mark.slow
def test_a_graphs_own_certificate_is_true_and_so_is_a_looser_one(free, huge, rng):
    network = random_network(rng, free, huge)
    own = prover.certify(network.graph)
    looser = {key: (int(s["lo"]) - rng.randint(0, 9), int(s["hi"]) + rng.randint(0, 9)) for key, s in spans(own)}
    for certificate in own, restated(own, looser):
        report = prover.audit(certificate, network.graph)
        assert_true(network, report)
        assert report.verdict == "proved", (network, report.reason)


@seeded(15)
@pytest.mark.slow
def test_exact_ranges_are_proved_and_one_step_tighter_is_refuted(rng):
    network = random_network(rng)
    exact = restated(prover.certify(network.graph), network.ends)
    report = prover.audit(exact, network.graph)
    assert_true(network, report)
    assert report.verdict == "proved", (network, report.reason)
    key = rng.choice([key for key, _ in spans(exact) if key in network.ends])
    lo, hi = network.ends[key]
    tighter = rng.choice([(lo + 1, max(hi, lo + 1)), (min(lo, hi - 1), hi - 1)])
    report = prover.audit(restated(exact, {key: tighter}), network.graph)
    assert_true(network, report)
    assert {result.claim.key for result in report.claims if result.verdict != "proved"} == {key}
    assert report.verdict == "refuted"


def with_idle_input(graph):
    """Nothing reads it, but it leaves too many inputs to try them all."""
    idle = Tensor("idle", "int64", (2,))
    return replace(graph, tensors=(*graph.tensors, idle), inputs=(*graph.inputs, len(graph.tensors)))


@pytest.mark.parametrize("make", [layered_network, random_network], ids=["layers", "any operators"])
@seeded(5)
@pytest.mark.slow
def test_ranges_near_the_exact_ones_when_not_every_input_can_be_tried(make, rng):
    network = make(rng)
    graph, keys = with_idle_input(network.graph), [key for key in network.ends if key[1].endswith((".acc", "out"))]
    near = {}
    for key in rng.sample(keys, min(len(keys), 2)):
        (lo, hi), (below, above) = network.ends[key], rng.choices([-1, 0, 0, 3], k=2)
        near[key] = lo - below, max(hi + above, lo - below)
    assert_true(network, prover.audit(restated(prover.certify(graph), near), graph))


@seeded(4)
def test_tight_ranges_with_free_height_and_width(rng):
    network = random_network(rng, free=True)
    tighter = {key: rng.choice([(lo + 1, hi + 1), (lo - 1, hi - 1)]) for key, (lo, hi) in network.ends.items()}
    report = prover.audit(restated(prover.certify(network.graph), tighter), network.graph, timeout=budget(network))
    assert_true(network, report)
    assert report.verdict != "proved"


@pytest.mark.parametrize(
    ("weights", "lo", "hi", "bits"),
    [([[9, 9, 9], [9, -70, 9], [9, 9, 9]], 1, 2, 9), ([[-60, 0, 0], [0, 130, 0], [0, 0, -60]], 1, 1, 9)],
)
def test_a_sum_that_is_widest_in_an_image_of_one_pixel(weights, lo, hi, bits):
    network = Network([((1, None, None), lo, hi)], [("conv", [0], {"weights": [[weights]], "padding": 1})])
    assert prover.prove(network.graph, bits=bits).verdict == "proved"
    report = prover.prove(network.graph, bits=bits - 1)
    assert_true(network, report)
    assert report.verdict == "refuted"
    assert report.claims[0].counterexample.inputs["0"].shape == (1, 1, 1)
