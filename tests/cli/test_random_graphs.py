"""Random graphs through every command, none of which may end in an internal error.

`RANDOM_GRAPHS=500` makes it a long run, and `RANDOM_GRAPHS=123:124` repeats one seed.
"""

import os
import random
from pathlib import Path

import pytest

from tests.support.random_models import MAKERS, random_model

ASKED = os.environ.get("RANDOM_GRAPHS")
SEEDS = range(*map(int, ASKED.split(":"))) if ASKED else range(len(MAKERS))
TIMEOUT = "--timeout", 2 if ASKED else 0.3
PROFILES = "npu", "cmsis-nn", "x86-avx2", "ethos-u55"
CLAIMS = [(), (), (), ("--bits", 3), ("--bits", 16), ("--profile", "int32-strict", "--bits", 31)]
CLAIMS += [("--profile", name) for name in PROFILES]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_no_command_ends_in_an_internal_error(prove, seed):
    def run(*arguments, codes=(0, 1, 3)):
        ran = prove(*arguments)
        assert ran.code in codes, f"prove {' '.join(map(str, arguments))}\n{ran.out}{ran.err}"
        return ran.code

    model, contents, reading = random_model(seed)
    Path(model).write_bytes(contents)
    claims = random.Random(seed).choice(CLAIMS)
    asked, pages = (*reading, *claims, *TIMEOUT), ("--html", "page.html", "-v")

    run(model, *asked, *pages, "--junit", "junit.xml", "--proof", "proof")
    if Path("proof").exists():
        assert prove("check", "proof", "--model", model, *reading, *claims, "--json").report["verdict"] != "rejected"
    run("widths", model, *reading, *TIMEOUT, *pages, "--out", "widths")
    for found in (*sorted(Path("out").glob("*-[lh][oi].npz"))[:1], *sorted(Path("widths").glob("*-[lh][oi].npz"))[-1:]):
        run("explain", model, found, *asked, *pages, "--out", "shrunk")
        run("run", model, found, *reading, "--all", "-o", "results.npz", codes=(0, 1, 2, 3))
    data = [word for found in sorted(Path("widths").glob("*.npz"))[:1] for word in ("--data", found)]
    run("fix", model, *asked, *data, "--max-steps", 9, "-o", f"mended-{model}")
    if run("certify", model, *reading, "-o", "certificate.json", codes=(0, 3)) == 0:
        run("audit", "certificate.json", model, *reading, *TIMEOUT, codes=(0, 3))
    run("convert", model, *reading, "-o", "converted.whg", codes=(0,))
    run("converted.whg", *claims, *TIMEOUT, "--json", "--out", "converted")


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("edges/svdf_overflow.tflite --runtime litert", 1, "stage kernel.type"),
        ("mishaps/variable.tflite --input-range 0:1", 3, "TFLite Micro has no kernel for NEG on int32"),
        pytest.param("widths mishaps/deep_loop.onnx --input-range=-2:5", 0, "open bits", marks=pytest.mark.slow),
        ("explain mishaps/wide_mend.whg mishaps/wide_mend.npz --bits 3", 1, "first failure: node 7"),
    ],
)
def test_models_that_once_ended_in_one(prove, shared, line, code, words):
    ran = prove(*(shared / "data" / word if "/" in word else word for word in line.split()))
    assert ran.code == code and ran.says(words)
