"""Sample files for the tests of formats and commands, and ways to damage them."""

import json
import struct
from dataclasses import dataclass

import msgspec
import numpy as np

from prover.cli import execute
from tests.conftest import ROOT
from tests.support.networks import Network

EXAMPLES = ROOT / "proofs" / "examples"
STORED = ROOT / "tests" / "formats" / "stored"


def counting(*shape):
    return (np.arange(np.prod(shape)).reshape(shape) * 7 % 11 - 5).tolist()


def every_operator(shape=(2, 4, 4)):
    """With no parameter at its default. `stored/version1.whg` holds it, so it must not change."""
    scaling = {"multiplier": [3, -2], "offset": [1, 2], "shift": [2, 3], "zero_point": -4}
    window = {"stride": (2, 1), "padding": (1, 2, 0, 2), "dilation": (1, 2), "groups": 2}
    steps = [
        ("conv", [0], {"weights": counting(2, 1, 3, 2), "bias": [300, -70000], **window, **scaling}),
        ("conv_transpose", [0], {"weights": counting(2, 2, 2, 3), "stride": 2, "output_padding": (1, 0), **scaling}),
        ("dense", [0], {"weights": counting(4, 2), "bias": 5}),
        ("pixel_shuffle", [3], {"factor": 2}),
        ("subpos_split", [4], {"order": (2, 0, 3, 1)}),
        ("concat", [5, 8], {}),
        ("requantise", [9], scaling),
        ("leaky_relu", [10], {"multiplier": 3, "shift": 4}),
        ("add", [11, 0], {}),
        ("subtract", [12, 9], {}),
        ("multiply", [13, 0], {}),
        ("clamp", [14], {"lo": -90, "hi": 100}),
        ("max_pool", [15], {"kernel": 3, "stride": 1, "padding": 1}),
        ("average_pool", [16], {"kernel": (2, 1)}),
        ("relu", [17], {}),
        ("table", [0], {"entries": [4, -9, 2**40], "first": -1}),
    ]
    return Network([(shape, -8, 7)], steps + [("reshape", [18], {"shape": (16,)})] * (None not in shape))


def with_parameters(data, operator, change):
    """A WHG file in which a function has changed one operator's parameters, as plain data."""
    old = msgspec.msgpack.encode(operator)
    new = msgspec.msgpack.encode(change(msgspec.msgpack.decode(old)))
    assert struct.pack("<I", len(old)) + old in data
    return data.replace(struct.pack("<I", len(old)) + old, struct.pack("<I", len(new)) + new, 1)


def with_extension(data, change):
    start = data.index(b"WHGX")
    body = msgspec.msgpack.encode(change(msgspec.msgpack.decode(data[start + 16 :])))
    return data[: start + 8] + struct.pack("<Q", len(body)) + body


def replaced(document, path, value):
    """A copy of nested lists and dicts. A function for `value` is applied to what was there."""
    if not path:
        return value(document) if callable(value) else value
    copy = dict(document) if isinstance(document, dict) else list(document)
    copy[path[0]] = replaced(document.get(path[0]) if isinstance(copy, dict) else document[path[0]], path[1:], value)
    return copy


def json_objects(text):
    decoder, objects = json.JSONDecoder(), []
    while text := text.lstrip():
        value, end = decoder.raw_decode(text)
        objects.append(value)
        text = text[end:]
    return objects


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)

    def says(self, *phrases):
        """Wherever the lines were wrapped."""
        return all(phrase in " ".join(self.out.split()) for phrase in phrases)

    def refuses(self, *words):
        """Exit 2, with one line that holds the words."""
        return self.code == 2 and len(self.err.splitlines()) == 1 and all(word in self.err for word in words)


def command(capsys, *arguments):
    """Runs `prove` in this process."""
    capsys.readouterr()
    return Ran(execute(list(map(str, arguments))), *capsys.readouterr())
