"""Small random networks, and configurations for them that are often too narrow."""

import numpy as np

from tests.support.hls4ml_designs import generated
from tests.support.qonnx_models import LAST, Net

ROUNDINGS = "TRN", "TRN_ZERO", "RND", "RND_ZERO", "RND_INF", "RND_MIN_INF", "RND_CONV"
OVERFLOWS = "WRAP", "WRAP", "SAT", "SAT", "SAT_SYM", "SAT_ZERO"


class Draw:
    def __init__(self, seed):
        self.rng, self.net = np.random.default_rng(seed), Net()
        self.is_binary = self.chance(0.2)
        is_image = self.chance(0.4)
        self.shape = self.input_shape = (1, 4, 4, 2) if is_image else (1, self.pick(3, 4, 5))
        x = self.net.input(self.shape)
        x = self.quantiser(x) if self.chance(0.85) else x
        for _ in range(self.pick(1, 2) if is_image else 0):
            x = self.behind(self.convolution(x))
            x = self.pool(x) if self.chance(0.4) and self.shape[1] > 1 else x
        if is_image:
            x, self.shape = self.net("Flatten", x, axis=1), (1, int(np.prod(self.shape)))
        for _ in range(self.pick(0, 1) if is_image else self.pick(1, 2)):
            x = self.behind(self.branches(x) if self.chance(0.25) else self.dense(x))
        if self.chance(0.3):
            self.net(self.pick("Softmax", "Softmax", "Softmax", "Sigmoid", "Tanh"), self.dense(x))

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def scale(self):
        return self.pick(1, 0.5, 0.25, 0.125, 2**-5, 0.3, 0.11)

    def quantiser(self, x, scale=None):
        if self.is_binary and self.chance(0.7):
            return self.net("BipolarQuant", x, self.pick(1, 1, 1, 0.5))
        scale, signed = scale or self.scale(), int(self.chance(0.7))
        zero = self.pick(0, 0, 0, 1) * (scale == 0.3 and isinstance(x, str))
        mode = self.pick("ROUND", "ROUND", "FLOOR")
        return self.net.quant(x, scale, self.pick(2, 3, 4, 6), zero, signed, signed * self.pick(0, 1), mode)

    def weights(self, *shape):
        scale = self.scale()
        values = self.rng.normal(size=shape) * 2 * scale
        return self.quantiser(values, scale) if self.chance(0.9) else values

    def constants(self):
        return self.rng.normal(size=self.shape[-1]) * self.pick(0.5, 2, 20)

    def dense(self, x, outputs=None):
        weights = self.weights(self.shape[-1], outputs := outputs or self.pick(2, 3, 4))
        self.shape = (1, outputs)
        return self.net("MatMul", x, weights)

    def branches(self, x):
        shape = self.shape
        a = self.dense(x, 3)
        self.shape = shape
        b, op = self.dense(x, 3), self.pick("Add", "Add", "Sub", "Mul", "Max", "Concat")
        self.shape = (1, 6 if op == "Concat" else 3)
        return self.net(op, a, b, **{"axis": 1} if op == "Concat" else {})

    def convolution(self, x):
        _, side, _, channels = self.shape
        kernel, pad, stride = min(self.pick(1, 2, 3), side), self.pick(0, 0, 1), self.pick(1, 1, 2)
        groups = self.pick(1, 1, channels)
        outputs, pad = channels if groups > 1 else self.pick(2, 3), pad * (kernel > 1)
        self.shape = (1, *[(side + 2 * pad - kernel) // stride + 1] * 2, outputs)
        operands = [self.weights(outputs, kernel, kernel, channels // groups), self.constants()][: self.pick(1, 1, 2)]
        window = {"kernel_shape": [kernel] * 2, "pads": [pad] * 4, "strides": [stride] * 2, "dilations": [1, 1]}
        return self.net("Conv", x, *operands, group=groups, domain=LAST, **window)

    def pool(self, x):
        stride = self.pick(1, 2)
        self.shape = (1, *[(self.shape[1] - 2) // stride + 1] * 2, self.shape[-1])
        return self.net("MaxPool", x, kernel_shape=[2, 2], strides=[stride] * 2, pads=[0] * 4, domain=LAST)

    def behind(self, x):
        """What lies between one sum and the next."""
        net, is_image = self.net, len(self.shape) > 2
        if not is_image and self.chance(0.2):
            x = net(self.pick("Mul", "Div"), x, self.pick(np.ones(1), np.full(1, 1.7), self.constants()))
        if not is_image and self.chance(0.5):
            bias = net.quant(self.constants(), 2**-4, 12) if self.chance(0.3) else self.constants()
            x = net(self.pick("Add", "Add", "Sub"), x, bias)
        if self.chance(0.5):
            gain, spread = (
                self.rng.uniform(self.pick(0.1, 0.1, -1), 2, self.shape[-1]),
                self.rng.uniform(0.5, 9, self.shape[-1]),
            )
            x = net(
                "BatchNormalization", x, gain, self.constants() / 4, self.constants(), spread, domain=LAST * is_image
            )
        if not self.is_binary and self.chance(0.6):
            x = net("Relu", x) if self.chance(0.8) else net("LeakyRelu", x, alpha=self.pick(0.1, 0.25))
        return self.quantiser(x) if self.chance(0.85) else x

    def precision(self):
        whole, fraction = self.pick(2, 4, 6, 8, 10, 14), self.pick(0, 2, 5, 10)
        modes = f",{self.pick(*ROUNDINGS)},{self.pick(*OVERFLOWS)}" * self.chance(0.7)
        return f"{'u' * self.chance(0.08)}fixed<{whole + fraction},{whole}{modes}>"

    def configuration(self, path):
        """For the cleaned model."""
        default = self.pick("fixed<16,6>", "fixed<20,10>", "fixed<22,14>", "fixed<18,10,RND,SAT>")
        config = generated(path, self.pick("name", "name", "name", "type", "model"), default_precision=default)
        share = self.pick(0, 0.1, 0.3)
        for name, section in (*config.get("LayerName", {}).items(), *config.get("LayerType", {}).items()):
            for variable in ("result", "accum", "bias", "scale", "weight"):
                if self.chance(share) and "_param" not in name:
                    section["Precision"][variable] = self.precision()
            if name.startswith("Softmax"):
                section |= {"Implementation": self.pick("stable", "latency"), "TableSize": self.pick(256, 1024)}
                section |= {
                    f"{table}_t": "fixed<20,9,RND,SAT>" for table in ("exp_table", "inv_inp") if self.chance(0.3)
                }
        config["Model"]["Strategy"] = self.pick("Latency", "Latency", "Resource")
        project = {"Backend": self.pick("Vitis", "Vivado"), "IOType": self.pick("io_parallel", "io_stream")}
        return project | {"HLSConfig": config} if self.chance(0.4) else config

    def inputs(self, count=24):
        """Extreme and random ones, of which some lie outside the default type."""
        reaches = self.rng.choice([0.5, 2, 8, 31.75, 40], count)
        signs = [self.rng.choice([-1, 1], self.input_shape) for _ in reaches]
        shares = [self.rng.random(self.input_shape) if place % 2 else 1 for place in range(count)]
        return [np.float32(reach * sign * share) for reach, sign, share in zip(reaches, signs, shares, strict=True)]
