"""Draws one-operator models that keep a state. A wild one has scales, zero points and biases from far and wide."""

import numpy as np

from tests.support.tflite_files import Op, T, constant

TANH, RELU = 4, 1


def state(dtype, shape, scale, zero=0):
    return T(dtype, shape, scale, zero, fields={"isVariable": True})


class Draw:
    def __init__(self, seed, wild=False):
        self.random, self.wild = np.random.default_rng(seed), wild

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def sometimes(self):
        return self.wild and self.random.random() < 0.08

    def scale(self, usual):
        return float(usual * 2 ** self.random.uniform(*((-30, 24) if self.sometimes() else (-1, 1))))

    def zero(self, dtype="int8"):
        if self.sometimes():
            return self.pick(-128, 127, 300, -40000)
        return int(self.random.integers(-128, 128)) if dtype == "int8" else 0

    def weights(self, shape, scale, dtype="int8", most=127):
        values = self.random.integers(-most - 1, most + 1, shape)
        return constant(values, dtype, self.scale(scale), 3 * (self.sometimes() and self.sometimes()))

    def bias(self, count, dtype="int32", most=3000, scale=1.0):
        most = (1 << 31) - 70000 if self.sometimes() else most
        return constant(self.random.integers(-most, most, count), dtype, scale)


def lstm(draw, dtype="int8", parts=(), batch=1, steps=1, cells=5, exponent=-11, **options):
    """`parts` may hold "coupled", "peephole", "norm" and "projection"."""
    features, outputs = draw.pick(1, 4, 7), cells - 2 if "projection" in parts and "peephole" not in parts else cells
    wide, lengths = dtype == "int16", (steps, batch) if options.get("timeMajor") else (batch, steps)
    finer = 256 if wide else 1
    x = T(dtype, (*lengths, features), draw.scale(0.02 / finer), draw.zero(dtype))
    h = state(dtype, (batch, outputs), draw.scale(1 / 128 / finer), draw.zero(dtype))
    c = state("int16", (batch, cells), 2.0**exponent, draw.zero("int16"))

    def each_gate(make, wanted=True):
        return [make() if wanted and (gate or "coupled" not in parts) else None for gate in range(4)]

    weights = each_gate(lambda: draw.weights((cells, features), 0.008))
    recurrent = each_gate(lambda: draw.weights((cells, outputs), 0.008))
    peepholes = each_gate(lambda: draw.weights(cells, 2.0**-16, "int16", 32767), "peephole" in parts)[:3]
    biases = each_gate(lambda: draw.bias(cells, "int64" if wide else "int32", 9000 * finer))
    norms = each_gate(lambda: draw.weights(cells, 2.0**-13, "int16", 20000), "norm" in parts)
    projection = [None, None]
    if "projection" in parts:
        projection = [draw.weights((outputs, cells), 0.005), draw.pick(None, draw.bias(outputs))]
    inner = [T("int16", (0,), draw.scale(2.0**-12)) for _ in range(4)]
    inner.append(T("int8", (0,), *draw.pick((h.scale, h.zero), (draw.scale(1 / 128), draw.zero()))))
    inputs = [x, *weights, *recurrent, *peepholes, *biases, *projection, h, c, *norms]
    y, options = T(dtype, (*lengths, outputs), h.scale, h.zero), {"fusedActivationFunction": TANH} | options
    return Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [y], "UnidirectionalSequenceLSTM", options, inner)


def any_lstm(draw, runtime):
    parts = [p for p in ("coupled", "peephole", "norm", "projection") if runtime == "litert" and draw.pick(0, 0, 1)]
    return lstm(
        draw,
        draw.pick("int8", "int16") if runtime == "micro" else "int8",
        parts,
        batch=draw.pick(1, 3),
        steps=draw.pick(1, 1, 2, 3),
        cells=draw.pick(4, 5, 8),
        exponent=draw.pick(-20, -16, -11.4, -8, 0) if draw.sometimes() else draw.pick(*range(-15, -8)),
        timeMajor=draw.pick(False, True),
        cellClip=draw.pick(0, 1e-6, 0.4, 10, 1e6),
        projClip=draw.pick(0, 0.3),
    )


def svdf(draw, dtype="int16", batch=1, rank=1, units=3, taps=4, **options):
    features, filters, finer = draw.pick(1, 6), units * rank, 64 if dtype == "int16" else 1
    x = T("int8", (batch, features), draw.scale(0.02), draw.zero())
    memory = state(dtype, (batch, filters * taps), draw.scale(0.04 / finer), draw.pick(0, 0, 0, -5))
    times = draw.weights((filters, taps), 0.005 / finer, dtype, 127 * finer)
    bias = draw.bias(units, scale=float(np.float32(memory.scale) * np.float32(times.scale)))
    inputs = [x, draw.weights((filters, features), 0.004), times, bias, memory]
    y = T("int8", (batch, units), draw.scale(0.03), draw.zero())
    return Op("SVDF", inputs, [y], "SVDF", {"rank": rank, "fusedActivationFunction": RELU} | options)


def any_svdf(draw, runtime):
    dtype = draw.pick("int8", "int16") if runtime == "micro" else "int16"
    return svdf(draw, dtype, batch=draw.pick(1, 2), rank=draw.pick(1, 2, 3), taps=draw.pick(1, 2, 9))
