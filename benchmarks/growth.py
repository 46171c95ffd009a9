"""Time and peak memory for some jobs, and for each at ten times the size: `python benchmarks/growth.py`."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import PROVE, print_table, side_by_side

import prover
from tests.support.tflite_files import write
from tests.support.tflite_layers import Layer
from tests.support.tflite_recurrent import Draw, lstm

Job = Callable[[Path, int], list[object]]
"""Writes its files into a folder, at some scale, and returns the arguments for `prove`."""


def decoder(folder: Path, scale: int) -> list[object]:
    channels, rng, net = round(192 * scale**0.5), np.random.default_rng(0), prover.Builder()
    x = net.input(channels, -128, 127)
    for _ in range(4):
        weights = rng.integers(-127, 128, (channels, channels, 5, 5), np.int8)
        scaling = {"multiplier": rng.integers(1 << 14, 1 << 15, channels), "offset": 1 << 25, "shift": 26}
        x = net.clamp(net.conv_transpose(x, weights, stride=2, padding=2, output_padding=1, **scaling), 0, 255)
    prover.save(net.build(x), folder / "decoder.whg")
    return [folder / "decoder.whg", "--profile", "acc32"]


def chain(folder: Path, scale: int) -> list[object]:
    rng, net = np.random.default_rng(0), prover.Builder()
    x = net.input(8, -128, 127)
    for _ in range(100 * scale):
        x = net.clamp(net.conv(x, rng.integers(-127, 128, (8, 8, 3, 3)), padding=1, shift=9), -128, 127)
    prover.save(net.build(x), folder / "chain.whg")
    return [folder / "chain.whg", "--profile", "acc32"]


def audit(folder: Path, scale: int) -> list[object]:
    model = Path(str(chain(folder, scale)[0]))
    prover.certify(model, out=folder / "chain.json", timeout=600)
    return ["audit", folder / "chain.json", model]


def vectors(folder: Path, scale: int) -> list[object]:
    def tensor(values: np.ndarray) -> dict[str, list[str]]:
        return {"shape": list(map(str, values.shape)), "data": list(map(str, values.ravel()))}

    rng, lines = np.random.default_rng(0), []
    for number in range(50 * scale):
        net, x = prover.Builder(), rng.integers(0, 100, (2, 4, 4))
        prover.save(net.build(*net.subpos_split(net.input(2, -number, 100))), folder / "split.whg")
        decode = {
            "inputs": [tensor(x)],
            "expect": {"outputs": [tensor(x[:, p >> 1 :: 2, p & 1 :: 2]) for p in range(4)]},
        }
        graph = (folder / "split.whg").read_bytes().hex()
        lines.append(
            json.dumps(
                {"id": str(number), "graph": graph, "load": "ok", "profiles": ["acc32", "acc64"], "decodes": [decode]}
            )
        )
    (folder / "split.vectors").write_text("\n".join(lines))
    return ["conform", folder / "split.vectors"]


def recurrent(folder: Path, scale: int) -> list[object]:
    (folder / "lstm.tflite").write_bytes(write(lstm(Draw(0), steps=200 * scale, cells=64)))
    return [folder / "lstm.tflite", "--runtime", "micro"]


def stream(folder: Path, scale: int) -> list[object]:
    net = prover.Builder()
    x, total = net.input([1], 0, 1000, name="x"), net.state([0], bits=32)
    after = net.dense(net.concat([total, x]), [[15, 16]], shift=4)
    net.assign(total, after)
    prover.save(net.build(after), folder / "leaky.whg")
    np.savez(folder / "stream.npz", x=np.random.default_rng(0).integers(0, 1000, (2000 * scale, 1)))
    return ["run", folder / "leaky.whg", folder / "stream.npz", "-o", folder / "out.npz"]


def models(folder: Path, scale: int) -> list[object]:
    for number in range(20 * scale):
        layer = Layer("CONV_2D", (1, 16, 16, 32), outputs=32, kernel=(3, 3), per_channel=True, offset=number)
        (folder / f"{number}.tflite").write_bytes(layer.write())
    return [folder]


JOBS: dict[str, Job] = {
    "Decoder, 3.7 million weights": decoder,
    "200 nodes": chain,
    "Certificate of 200 nodes": audit,
    "50 vectors": vectors,
    "LSTM of 200 steps a call": recurrent,
    "Running a stream of 2,000 steps": stream,
    "20 models, on five runtimes each": models,
}


def row(title: str, job: Job) -> list[str]:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        commands = {"one": [*PROVE, *job(Path(small), 1)], "ten": [*PROVE, *job(Path(large), 10)]}
        one, ten = side_by_side(commands, repeats=1).values()
    return [
        title,
        f"{one.seconds:.2f}",
        f"{one.megabytes:.0f}",
        f"{ten.seconds / one.seconds:.1f}",
        f"{ten.megabytes / one.megabytes:.1f}",
    ]


if __name__ == "__main__":
    header = ["Job", "Seconds", "Peak MB", "Time at 10 times", "Memory at 10 times"]
    print_table(header, (row(*pair) for pair in JOBS.items()))
