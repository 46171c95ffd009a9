"""TFLite Micro's signal operators, against the real runtime and against recordings of it."""

import json

import numpy as np
import pytest

import prover
from tests.conftest import SHARED
from tests.support import signal_models as signal
from tests.support.documents import command
from tests.support.tflite_files import T, constant, write

NAMES = (
    *("Window", "FftAutoScale", "Rfft", "Irfft", "Energy", "FilterBank", "FilterBankSquareRoot"),
    *("FilterBankSpectralSubtraction", "PCAN", "FilterBankLog", "Delay", "Framer", "Stacker", "OverlapAdd"),
)
FOLDER = SHARED / "data/signal"
INDEX = json.loads((FOLDER / "index.json").read_text()) if FOLDER.is_dir() else []
CASES = [
    pytest.param(case, id=case["file"], marks=[pytest.mark.slow] * case["file"].startswith(("frontend", "noise_f")))
    for case in INDEX
    if not case["file"].startswith("acme")
]


@pytest.fixture
def saved(tmp_path):
    def save(*ops):
        (tmp_path / "model.tflite").write_bytes(write(*ops))
        return tmp_path / "model.tflite"

    return save


def assert_runs_as_micro(path, seed, steps=12):
    graph, random = prover.load(path), np.random.default_rng(seed)
    streams = {graph.labels[i]: signal.stream(graph.tensors[i], steps, random) for i in graph.inputs}
    ours = list(prover.run(graph, streams).values())
    theirs = signal.on_micro(path.read_bytes(), streams.values(), len(ours))
    written = ours[-1] if ours[-1].dtype == bool else slice(None)
    np.testing.assert_array_equal(ours[-1].ravel(), theirs[-1].ravel())
    np.testing.assert_array_equal(ours[0][written], theirs[0][written], strict=True)


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 40), marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_an_operator_runs_as_the_real_kernel_does_wraps_and_all(saved, name, seeds):
    for seed in seeds:
        assert_runs_as_micro(saved(signal.drawn(name, np.random.default_rng(seed))), seed)


def test_a_lost_peak_is_lost_as_the_real_kernel_loses_it(saved):
    path = saved(signal.auto_scale(T("int16", (4,))))
    frames = np.stack(np.meshgrid(*[np.array([-32768, -900, -5, 0, 70], np.int16)] * 4), -1).reshape(-1, 4)[::3]
    ours = prover.run(path, {"t0": frames}).values()
    for found, real in zip(ours, signal.on_micro(path.read_bytes(), [frames], 2), strict=True):
        np.testing.assert_array_equal(found.ravel(), real.ravel())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.long
def test_a_recorded_model_runs_as_recorded_and_gets_its_verdict(case):
    graph = prover.load(FOLDER / case["file"])
    for name in filter(None, (case["inputs"], case["witness"])):
        if (recorded := FOLDER / name.replace(".npz", "_expected.npz")).exists():
            found = prover.run(graph, dict(np.load(FOLDER / name)))
            for output, values in np.load(recorded).items():
                np.testing.assert_array_equal(found[output], values, strict=True)
    assert prover.prove(graph, timeout=120).verdict == {"safe": "proved", "faulty": "refuted"}[case["truth"]]


@pytest.mark.slow
def test_the_published_front_end_has_two_faults_that_the_real_runtime_shows(shared, capsys, tmp_path):
    model = FOLDER / "published/audio_preprocessor_int8.tflite"
    report = prover.prove(model, timeout=120, out=tmp_path)
    failed = [claim for claim in report.claims if claim.verdict != "proved"]
    assert [(claim.site, claim.verdict) for claim in failed] == [("peak", "refuted"), ("butterfly", "refuted")]
    for claim in failed:
        ran = command(capsys, "replay", model, claim.counterexample.sample.path, "--runtime", "micro")
        assert ran.code == 0 and claim.site in ran.out, ran.out


@pytest.mark.parametrize(("up", "verdict"), [(11, "proved"), (13, "refuted")])
def test_only_the_norm_shows_that_the_subtraction_fits(saved, up, verdict):
    """Ranges would refuse a shift of 11 too. The FFT itself is safe, since a third of its input is padding."""
    report = prover.prove(saved(*signal.front_end(np.full(40, 4095), 64, up)))
    assert report.verdict == verdict
    assert [claim.site for claim in report.claims if claim.verdict == "refuted"] == ["signal"] * (up > 11)
    assert ("Euclidean norm" in {claim["method"] for claim in report.to_dict()["claims"]}) or up > 11


def test_a_bundle_holds_the_affine_bounds_and_the_norm(saved, capsys, tmp_path):
    model = saved(*signal.front_end(np.full(46, 4095), 64, 11))
    assert command(capsys, model, "--proof", tmp_path / "proof").code == 0
    certificates = (tmp_path / "proof/certificates.json").read_text()
    assert '"affine"' in certificates and '"Norm"' in certificates
    assert command(capsys, "check", tmp_path / "proof", "--model", model).code == 0


def test_the_search_undoes_a_window_to_get_through_auto_scaling(saved):
    hann = np.rint(4095 * np.sin(np.pi * (np.arange(64) + 0.5) / 64) ** 2)
    report = prover.prove(saved(*signal.front_end(hann, 64, 4)))
    assert [claim.site for claim in report.claims if claim.verdict != "proved"] == ["butterfly"]
    assert report.verdict == "refuted"


def test_a_wrap_in_the_fft_is_followed_to_the_output(saved):
    model = saved(signal.rfft(T("int16", (32,)), 32))
    (failed,) = (claim for claim in prover.prove(model).claims if claim.counterexample)
    explained = prover.explain(model, failed.counterexample.sample.arrays, timeout=3).to_dict()["explanation"]
    assert "wrapping at 16 bits" in json.dumps(explained)


@pytest.mark.parametrize("octave", [13, 27])
def test_the_search_finds_a_gain_that_dips_below_zero_once(saved, octave):
    """The parabola `300 - 1200 t + 1196 t^2` has its least value, -1, near the middle of the octave."""
    table = np.zeros(125, int)
    table[4 * octave - 2 : 4 * octave + 1] = 300, -1200, 1196
    levels = [T("uint32", (2,)) for _ in range(3)]
    report = prover.prove(
        saved(signal.custom("SignalPCAN", [*levels[:2], constant(table, "int16")], levels[2:], snr_shift=32))
    )
    assert [(claim.site, claim.counterexample.value) for claim in report.claims if claim.counterexample] == [
        ("gain", -1)
    ]


@pytest.mark.slow
def test_an_unwritten_bin_may_hold_anything(saved):
    """A proof must not take it for the 0 that a run has."""

    def report(start):
        quiet = signal.window(T("int16", (8,)), [1] * 8)
        squares = signal.energy(quiet.outputs[0], start, 4)
        return prover.prove(saved(quiet, squares, signal.subtraction(squares.outputs[0], 10)), timeout=2)

    assert (report(0).verdict, report(1).verdict) == ("proved", "unknown")


def framer(step, size=4):
    tensors = [T("int16", (8,))], [T("int16", (8 // max(step, 1), size)), T("bool", ())]
    return signal.custom("SignalFramer", *tensors, frame_size=size, frame_step=step, prefill=True)


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (signal.rfft(T("int16", (2,)), 2), "no prime factor above 5"),
        (signal.rfft(T("int16", (9,)), 9), "no prime factor above 5"),
        (signal.rfft(T("int16", (14,)), 14), "no prime factor above 5"),
        (signal.rfft(T("int16", (20,)), 16), "at most 16 samples"),
        (signal.window(T("int16", (5,)), [1, 2]), "whole windows"),
        (signal.energy(T("int16", (8,)), 0, 5), "among the 4"),
        (signal.bank(T("uint32", (4,)), [1] * 4, [1] * 4, [0, 3], np.array([2, 2])), "band 1 must lie"),
        (signal.auto_scale(T("int16", (1, 4))), "must have 1 axis"),
        (signal.window(T("int8", (2,)), [1, 2]), "must be int16"),
        (signal.custom("SignalDelay", [T("int16", (2,))], [T("int16", (2,))]), "must have the options delay_length"),
        (framer(0), "its step"),
        (framer(8), "its step"),
    ],
)
def test_constants_that_a_kernel_cannot_take_are_refuted(saved, op, words):
    report = prover.prove(saved(op))
    assert report.verdict == "refuted" and any(words in claim.claim.rule for claim in report.claims)


def test_options_go_by_their_place_among_the_keys(saved):
    op = signal.custom("SignalDelay", [T("int16", (3,))], [T("int16", (3,))], author=1, delay_length=2)
    assert_runs_as_micro(saved(op), 0)
