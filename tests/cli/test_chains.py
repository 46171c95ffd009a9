"""`--then`, and recordings in and out."""

import json
import wave

import numpy as np
import onnx
import pytest

import prover
from tests.support import signal_models as signal
from tests.support.onnx_models import Net
from tests.support.tflite_files import Op, T, write


@pytest.fixture
def saved(tmp_path):
    def save(name, *ops):
        (tmp_path / name).write_bytes(write(*ops))
        return tmp_path / name

    return save


def gain(weight, length=4):
    return signal.window(T("int16", (length,)), [weight] * length)


def relu(scale, zero=0, dtype="int8"):
    return Op("RELU", [T(dtype, (4,), scale, zero)], [T(dtype, (4,), scale, zero)])


@pytest.mark.parametrize(("weight", "code"), [(4095, 0), (4096, 1)])
@pytest.mark.parametrize("length", [4, 12])
def test_the_first_model_decides_what_the_second_gets(prove, saved, weight, code, length):
    first, second = saved("a.tflite", gain(weight)), saved("b.tflite", signal.auto_scale(T("int16", (length,))))
    assert prove(second).code == 1
    ran = prove(first, "--then", second, "--json", "--proof", "proof")
    assert ran.code == prove("check", "proof", "--model", first, "--then", second).code == code
    for claim in (claim for claim in json.loads(ran.out)["claims"] if claim["verdict"] == "refuted"):
        assert np.load(claim["counterexample"])["t0"].shape[-1] == 4
        assert prove("explain", first, claim["counterexample"], "--then", second).code == 1
    assert "not about" in prove("check", "proof", "--model", first).out


def test_a_longer_input_holds_the_last_outputs(saved):
    models = saved("a.tflite", gain(2048, 2)), saved("b.tflite", gain(8192, 6)), saved("c.tflite", gain(-4096, 6))
    graph = prover.load(models[0], then=models[1:])
    (found,) = prover.run(graph, {"t0": np.arange(2, 18, 2).reshape(4, 2)}).values()
    assert (-found).tolist() == [[0, 0, 0, 0, 2, 4], [0, 0, 2, 4, 6, 8], [2, 4, 6, 8, 10, 12], [6, 8, 10, 12, 14, 16]]


@pytest.mark.parametrize(("scale", "zero", "code"), [(0.5, 3, 0), (0.501, 3, 1), (0.5, 4, 1)])
def test_scales_that_differ_refute_the_join(prove, saved, scale, zero, code):
    ran = prove(saved("a.tflite", relu(0.5, 3)), "--then", saved("b.tflite", relu(scale, zero)))
    assert ran.code == code and ("join.scale" in ran.out) == bool(code)


@pytest.mark.parametrize(("scale", "code"), [(0.5, 0), (0.25, 1)])
def test_formats_may_differ(prove, saved, scale, code):
    net = Net()
    net("QuantizeLinear", net.input("float32", [4]), np.float32(scale), np.int8(3))
    onnx.save(net.model(), "a.onnx")
    ran = prove("a.onnx", "--then", saved("b.tflite", relu(0.5, 3)))
    assert ran.code == code and "b.tflite runs on micro" in ran.out


def test_what_does_not_fit_is_an_error(prove, saved):
    first = saved("a.tflite", gain(1))
    for op, words in (relu(1.0), "is int8, but"), (gain(1, 6), "no whole number"):
        ran = prove(first, "--then", saved("b.tflite", op))
        assert ran.code == 2 and words in ran.err and "b.tflite" in ran.err
    assert prove("fix", first, "--then", first, "-o", "c.tflite").code == 2


@pytest.mark.parametrize(("hi", "verdict"), [(10, "proved"), (11, "refuted")])
def test_the_range_of_an_input_becomes_a_claim(tmp_path, hi, verdict):
    for name, ends in ("a", (0, hi)), ("b", (0, 10)):
        net = prover.Builder()
        prover.save(net.build(net.relu(net.input([2], *ends))), tmp_path / f"{name}.whg")
    report = prover.prove(prover.load(tmp_path / "a.whg", then=tmp_path / "b.whg"), bits=64)
    assert [claim.verdict for claim in report.claims if claim.site == "fed.value"] == [verdict]


def test_a_float_that_is_handed_on_is_not_taken_to_be_convertible(prove, saved):
    huge = Op("DEQUANTIZE", [T("int8", (4,), 1e9)], [T("float32", (4,))])
    second = saved("b.tflite", Op("QUANTIZE", [T("float32", (4,))], [T("int8", (4,), 1.0)]))
    assert prove(second, "--runtime", "micro").code == 0
    assert prove(saved("a.tflite", huge), "--then", second, "--runtime", "micro").code == 1


def recorded(name, channels, subtype="PCM_16", format="WAV"):
    import soundfile

    soundfile.write(name, np.transpose(channels) / 32768, 44100, subtype, format=format)


@pytest.mark.parametrize("kind", [("PCM_16", "WAV"), ("PCM_24", "WAVEX"), ("FLOAT", "WAV")])
def test_a_recording_is_cut_into_frames(prove, saved, kind):
    samples = [5, -6, 32767, 8, 9, -32768]
    recorded("in.WAV", [samples], *kind)
    assert prove("run", saved("a.tflite", gain(4096)), "in.WAV", "-o", "out.npz").code == 0
    assert np.load("out.npz")["t2"].tolist() == [samples[:4], [*samples[4:], 0, 0]]


def test_a_counterexample_comes_from_a_recording_and_is_written_as_one(prove, saved, tmp_path):
    model, loud = saved("a.tflite", signal.auto_scale(T("int16", (4,)))), [1, 2, 3, 4, 5, -32768, 7, 8]
    (tmp_path / "clips").mkdir()
    recorded("clips/a.wav", [[0] * 8, loud])
    ran = prove(model, "--data", "clips")
    assert ran.code == 1 and "a.wav:channel 2[1]" in ran.out
    with wave.open("out/0-peak-hi.wav") as file:
        assert np.frombuffer(file.readframes(99), "<i2").tolist() == loud[4:]
    assert prove("explain", model, "out/0-peak-hi.wav").code == 1


def test_a_damaged_recording_gets_one_message(prove, saved, tmp_path):
    (tmp_path / "a.wav").write_bytes(b"RIFF....WAVEfmt ")
    ran = prove(saved("a.tflite", gain(1)), "--data", "a.wav")
    assert ran.code == 2 and ran.err.startswith("prove: a.wav: it cannot be read as a WAV file")
