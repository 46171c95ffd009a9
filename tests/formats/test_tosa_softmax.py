"""The softmax of the converted micro_speech model, which intervals cannot prove."""

import pytest

import prover


@pytest.mark.slow
@pytest.mark.long
def test_micro_speech_is_predictable(shared):
    report = prover.prove(shared / "data/tosa/tflite_micro_speech/graph.tosa", timeout=600)
    assert report.verdict == "proved"
    assert "every input of its cone" in {result.method for result in report.claims}
