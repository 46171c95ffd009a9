"""GPT-2's architecture in ONNX, at any length and in the operators that exporters use, dynamically quantised."""

import numpy as np
import onnx
from onnxruntime.quantization import quantize_dynamic

from tests.support.onnx_models import Net

f32, i64 = np.float32, np.int64


def random_weights(width=32, words=50, layers=2):
    random = np.random.default_rng(0)
    shapes = {"wte.weight": (words, width), "wpe.weight": (64, width)}
    sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for layer in range(layers):
        shapes |= {f"h.{layer}.ln_{n}.{part}": (width,) for n in (1, 2) for part in ("weight", "bias")}
        for name, (inputs, outputs) in sizes.items():
            shapes[f"h.{layer}.{name}.weight"] = inputs * width, outputs * width
            shapes[f"h.{layer}.{name}.bias"] = (outputs * width,)
    return {name: random.uniform(-1, 1, shape).astype(f32) for name, shape in shapes.items()}


class _Gpt2(Net):
    def __init__(self, weights, heads):
        super().__init__(opset=13)
        self.weights, self.heads, self.width = weights, heads, weights["wte.weight"].shape[1]
        ids = self.input("int64", ("batch", "length"), "input_ids")
        self.lengths = self("Shape", ids)
        places = self("Range", i64(0), self("Gather", self.lengths, i64(1)), i64(1))
        x = self("Add", self("Gather", weights["wte.weight"], ids), self("Gather", weights["wpe.weight"], places))
        self.mask = self("LessOrEqual", self("Unsqueeze", places, i64([0])), self("Unsqueeze", places, i64([1])))
        for layer in range(sum(name.endswith("ln_1.bias") for name in weights)):
            x = self("Add", x, self._attention(self._normalised(x, f"h.{layer}.ln_1"), f"h.{layer}.attn"))
            hidden = self._dense(self._normalised(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x = self("Add", x, self._dense(self._gelu(hidden), f"h.{layer}.mlp.c_proj"))

    def _shaped(self, x, *rest):
        return self("Reshape", x, self("Concat", self.lengths, i64(rest), axis=0))

    def _dense(self, x, name):
        weights = self.weights[f"{name}.weight"]
        product = self("MatMul", self("Reshape", x, i64([-1, len(weights)])), weights, name=name)
        return self._shaped(self("Add", product, self.weights[f"{name}.bias"]), weights.shape[1])

    def _normalised(self, x, name):
        centred = self("Sub", x, self("ReduceMean", x, axes=[-1]))
        spread = self("Sqrt", self("Add", self("ReduceMean", self("Pow", centred, f32(2)), axes=[-1]), f32(1e-5)))
        scaled = self("Mul", self("Div", centred, spread), self.weights[f"{name}.weight"])
        return self("Add", scaled, self.weights[f"{name}.bias"])

    def _gelu(self, x):
        inner = self("Mul", self("Add", x, self("Mul", self("Pow", x, f32(3)), f32(0.044715))), f32(0.7978846))
        return self("Mul", self("Mul", x, f32(0.5)), self("Add", self("Tanh", inner), f32(1)))

    def _attention(self, x, name):
        depth, parts = self.width // self.heads, self("Split", self._dense(x, f"{name}.c_attn"), axis=2, outputs=3)
        orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
        query, key, value = (
            self("Transpose", self._shaped(part, self.heads, depth), perm=order)
            for part, order in zip(parts, orders, strict=True)
        )
        scores = self("Where", self.mask, self("Div", self("MatMul", query, key), f32(depth**0.5)), f32(-1e4))
        mixed = self("Transpose", self("MatMul", self("Softmax", scores), value), perm=[0, 2, 1, 3])
        return self._dense(self._shaped(mixed, self.width), f"{name}.c_proj")


def quantised_gpt2(folder, weights, heads, **options):
    net = _Gpt2(weights, heads)
    model = net.model()
    output = onnx.helper.make_tensor_value_info(model.graph.output[0].name, 1, ["batch", "length", net.width])
    model.graph.output[0].CopyFrom(output)
    onnx.save(model, folder / "float.onnx")
    quantize_dynamic(folder / "float.onnx", folder / "gpt2.onnx", op_types_to_quantize=["MatMul"], **options)
    return folder / "gpt2.onnx"
