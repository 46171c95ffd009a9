"""Quantises and lowers models with torchao and ExecuTorch, and records what they give. It needs a Python with both.

    python tests/support/torch_export.py FOLDER [NAME...]

For each model and back end there are NAME.BACKEND.pt2, .pte and .npz. On XNNPACK and with no delegate, the outputs
are those of ExecuTorch's runtime. For Cortex-M they are those of its operators in Python.
"""

import copy
import sys
import traceback
from pathlib import Path

import executorch.kernels.quantized  # noqa: F401
import numpy as np
import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn
from torch.nn import functional
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Of(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *x):
        return self.function(self, *x)


def resnet18():
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True)


def _residual(m, x):
    x = functional.max_pool2d(m.norm(m.a(x)).relu_(), 3, 2, 1)
    y = functional.relu6(m.b(x))
    y += x
    return m.head(functional.adaptive_avg_pool2d(y.relu_(), 1).flatten(1))


def _moves(m, x):
    y = torch.cat([m.a(x), m.b(x)], 1)
    return m.head(y.permute(0, 2, 3, 1)[:, 1:5].reshape(-1, 8))


def _arithmetic(m, a, b):
    return (a - b) * b, functional.hardtanh(a * a, 0.25, 1.5), a + 1.5


def _gate(m, x):
    y = m.a(x)
    return functional.avg_pool2d(y * torch.sigmoid(m.b(functional.adaptive_avg_pool2d(y, 1))), 3, 2, 1)


IMAGE, ALL = [(1, 3, 12, 12)], "xnnpack cortex_m portable"
MODELS = {
    "residual": (
        lambda: Of(
            _residual,
            a=nn.Conv2d(3, 8, 3, 2, 1, bias=False),
            norm=nn.BatchNorm2d(8),
            b=nn.Conv2d(8, 8, 3, padding=1, groups=2),
            head=nn.Linear(8, 5),
        ),
        IMAGE,
        f"{ALL} external helium explicit tosa tosa16",
    ),
    "moves": (
        lambda: Of(_moves, a=nn.Conv2d(3, 6, 3, groups=3), b=nn.Conv2d(3, 2, 2, dilation=2), head=nn.Linear(8, 3)),
        IMAGE,
        "xnnpack per_tensor",
    ),
    "arithmetic": (lambda: Of(_arithmetic), [(2, 32), (2, 32)], ALL),
    "gate": (lambda: Of(_gate, a=nn.Conv2d(3, 4, 3), b=nn.Conv2d(4, 4, 1)), IMAGE, "xnnpack cortex_m"),
    "row": (
        lambda: nn.Sequential(nn.Conv1d(4, 6, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(48, 4)),
        [(2, 4, 16)],
        "xnnpack explicit",
    ),
    "transposed": (lambda: nn.Sequential(nn.ConvTranspose2d(3, 4, 3, 2, 1, 1), nn.ReLU()), IMAGE, "xnnpack"),
    "dense": (
        lambda: nn.Sequential(nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 4), nn.Softmax(-1)),
        [(2, 3, 32)],
        f"{ALL} dynamic int4 methods resizable tosa16",
    ),
    "plain": (
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.ReLU()),
        IMAGE,
        "xnnpack cortex_m tosa16 ethos_u",
    ),
    "resnet18": (resnet18, [(1, 3, 224, 224)], "xnnpack cortex_m onnx"),
}
CORTEX_M = "cortex_m", "helium", "explicit"


def _arm_spec(backend):
    from executorch.backends.arm.ethosu import EthosUCompileSpec
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

    if backend == "ethos_u":
        return EthosUCompileSpec("ethos-u55-128")
    return TosaCompileSpec("TOSA-1.0+INT" + "+int16" * (backend == "tosa16"))


def _quantiser(backend):
    if backend in CORTEX_M:
        from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer

        return CortexMQuantizer(use_explicit_layout=True) if backend == "explicit" else CortexMQuantizer()
    if backend in ("tosa", "tosa16", "ethos_u"):
        from executorch.backends.arm import quantizer as arm

        wide = backend == "tosa16"
        config = arm.get_symmetric_a16w8_quantization_config() if wide else arm.get_symmetric_quantization_config()
        return (arm.EthosUQuantizer if backend == "ethos_u" else arm.TOSAQuantizer)(_arm_spec(backend)).set_global(
            config
        )
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    options = {"weight_qmin": -8, "weight_qmax": 7} if backend == "int4" else {}
    config = xnnpack.get_symmetric_quantization_config(
        is_per_channel=backend != "per_tensor", is_dynamic=backend in ("dynamic", "int4"), **options
    )
    return xnnpack.XNNPACKQuantizer().set_global(config)


def _lowered(program, backend):
    if backend in CORTEX_M:
        from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
        from executorch.backends.cortex_m.target_config import CortexM, CortexMTargetConfig

        kept = [torch.ops.aten.linear.default, torch.ops.aten.hardsigmoid.default, torch.ops.aten.hardswish.default]
        edge = to_edge(program, compile_config=EdgeCompileConfig(preserve_ops=kept, _check_ir_validity=False))
        target = CortexMTargetConfig(cpu=CortexM.M55 if backend == "helium" else CortexM.M0PLUS)
        passes = CortexMPassManager(
            edge.exported_program(), target_config=target, use_explicit_layout=backend == "explicit"
        )
        edge._edge_programs["forward"] = passes.transform()
        return edge
    if backend == "portable":
        return to_edge_transform_and_lower(program)
    if backend == "ethos_u":
        from executorch.backends.arm.ethosu import EthosUPartitioner

        return to_edge_transform_and_lower(program, partitioner=[EthosUPartitioner(_arm_spec(backend))])
    if backend.startswith("tosa"):
        from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

        return to_edge_transform_and_lower(program, partitioner=[TOSAPartitioner(_arm_spec(backend))])
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    if backend == "external":
        from executorch.exir.passes.external_constants_pass import delegate_external_constants_pass_unlifted

        module = program.module(check_guards=False)
        delegate_external_constants_pass_unlifted(module, lambda _: "weights")
        program = torch.export.export(module, program.example_inputs[0])
    programs = {"first": program, "second": copy.deepcopy(program)} if backend == "methods" else program
    constants = {"classes": 4} if backend == "methods" else None
    return to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()], constant_methods=constants)


def _as_onnx(model, inputs, stem):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        left = iter([{"x": inputs[0].numpy()}])

        def get_next(self):
            return next(self.left, None)

    torch.onnx.export(model, inputs, f"{stem}.float", input_names=["x"], dynamo=False)
    quantization.quantize_static(f"{stem}.float", stem, Reader())  # with a scale for each channel, a layer would wrap


def export(name, backend, folder):
    torch.manual_seed(0)
    make, shapes, _ = MODELS[name]
    model, stem = make().eval(), folder / f"{name}.{backend}"
    example, inputs = (tuple(torch.randn(shape) for shape in shapes) for _ in range(2))
    if backend == "onnx":
        _as_onnx(model, example, stem)
        return
    if backend in ("cortex_m", "helium") and len(shapes[0]) == 4:
        example, inputs = (tuple(x.to(memory_format=torch.channels_last) for x in each) for each in (example, inputs))
    free = ({1: torch.export.Dim("rows", max=8)},) if backend == "resizable" else None
    prepared = prepare_pt2e(
        torch.export.export(model, example, dynamic_shapes=free).module(check_guards=False), _quantiser(backend)
    )
    prepared(*example)
    program = torch.export.export(convert_pt2e(prepared), example, dynamic_shapes=free)
    torch.export.save(program, f"{stem}.pt2")
    simulated = program.module()(*inputs)
    edge = _lowered(program, backend)
    outputs = edge.exported_program().module()(*inputs) if backend in CORTEX_M else simulated
    finished = edge.to_executorch(ExecutorchBackendConfig())
    Path(f"{stem}.pte").write_bytes(finished.buffer)
    finished.write_tensor_data_to_file(str(folder))
    if backend in ("xnnpack", "portable", "per_tensor", "dynamic", "int4"):
        outputs = Runtime.get().load_program(finished.buffer).load_method("forward").execute(inputs)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    arrays = {f"input_{place}": x for place, x in enumerate(inputs)}
    arrays |= {f"output_{place}": y for place, y in enumerate(outputs)}
    np.savez(f"{stem}.npz", **{key: value.detach().numpy() for key, value in arrays.items()})


if __name__ == "__main__":
    failures = 0
    for wanted in sys.argv[2:] or MODELS:
        name, _, only = wanted.partition(".")
        for backend in [only] if only else MODELS[name][2].split():
            try:
                export(name, backend, Path(sys.argv[1]))
            except Exception:
                failures += 1
                print(f"FAILED {name}.{backend}: {traceback.format_exc(-2)}", flush=True)
    sys.exit(bool(failures))
