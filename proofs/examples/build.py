"""Writes the examples, with nothing but the public API: `python build.py [FOLDER]`.

prove audit synth.cert.json synth.whg          proved
prove audit synth.wrong.cert.json synth.whg    refuted: one accumulator's range is too tight by 1
prove twins.whg --bits 21                      proved, by Z3 where intervals fail
prove needle.whg --bits 16                     refuted, by one input in 2^32
prove biased.whg --profile acc32               refuted, and `prove fix` mends it
"""

import json
import sys
from pathlib import Path

import numpy as np

import prover


def synth() -> prover.Graph:
    """An image decoder whose figures are those of WAI's sample certificate, `int_synth`.

    A certificate adds up all of a channel's weights, but at stride 2 an output pixel meets only those of one
    phase. The channels that set the first node's figures keep to one phase, so an input attains them.
    """
    first = np.zeros((2, 3, 4, 4), int)
    first[:, 0, ::2, ::2] = [[[40, -21], [13, 9]], [[-30, 18], [7, -25]]]
    first[:, 1, 1::2, 1::2] = [[[-40, 11], [26, -6]], [[17, 33], [-22, 8]]]
    first[:, 2] = np.outer([1, 2, 2, 1], [1, 3, -3, -1])
    second = np.zeros((3, 2, 4, 4), int)
    second[0] = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) * np.reshape([3, -4], (2, 1, 1))
    second[1, :, 1:3, 1:3] = [[[40, 25], [-12, 19]], [[-40, 14], [-22, 9]]]
    second[2, :, 1:3, 1:3] = [[[9, -31], [7, -5]], [[28, -11], [-7, 16]]]

    net = prover.Builder()
    x = net.input(2, -128, 127)
    x = net.relu(net.conv_transpose(x, first, [125, 66, -7], stride=2, padding=1, shift=3))
    x = net.conv_transpose(x, second, [0, -48], stride=2, padding=1, shift=4)
    return net.build(net.clamp(x, 0, 255))


def twins() -> prover.Graph:
    """Two equal hidden units, subtracted. The result is always 0, but intervals give it 27 bits."""
    net = prover.Builder()
    x = net.input([4], -32768, 32767, name="x")
    hidden = net.relu(net.dense(x, [[3, -5, 7, 2]] * 2, name="twins"), name="hidden")
    return net.build(net.dense(hidden, [[100, -100]], name="difference"))


def needle() -> prover.Graph:
    """The last sum is 100000 if the four input bytes are the key, and 0 for all others."""
    key = np.array([167, 42, 201, 90])
    mixing = np.array([[3, -7, 2, 5], [-4, 1, 6, -3], [5, 2, -1, -8], [1, 9, 4, 2]])  # invertible
    both_signs = np.concatenate([mixing, -mixing])

    net = prover.Builder()
    x = net.input([4], 0, 255, name="x")
    apart = net.relu(net.dense(x, both_signs, -both_signs @ key, name="offsets"), name="apart")
    hit = net.relu(net.dense(apart, [[-1] * 8], 1, name="nearness"), name="hit")
    return net.build(net.dense(hit, [[100_000]], name="spike"))


def biased() -> prover.Graph:
    """An int8 classifier with a dead channel, whose bias a quantiser has clipped to the end of int32."""
    net = prover.Builder()
    x = net.input([4], -128, 127, name="x")
    weights, bias = [[90, -41, 17, 63], [-12, 7, 30, -5], [-77, 102, 8, -29]], [310, -(2**31), -1204]
    hidden = net.clamp(net.dense(x, weights, bias, shift=8, name="hidden"), 0, 127, name="relu")
    return net.build(net.dense(hidden, [[54, 11, -96], [-70, -3, 88]], shift=7, name="scores"))


def build(folder: Path) -> None:
    for example in synth, twins, needle, biased:
        prover.save(example(), folder / f"{example.__name__}.whg")
    certificate = prover.certify(folder / "synth.whg", out=folder / "synth.cert.json")
    accumulator = certificate["graphs"][0]["nodes"][0]["intermediates"]["convT.acc"]
    accumulator["hi"] = str(int(accumulator["hi"]) - 1)
    (folder / "synth.wrong.cert.json").write_text(json.dumps(certificate, sort_keys=True, separators=(",", ":")))


if __name__ == "__main__":
    build(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
