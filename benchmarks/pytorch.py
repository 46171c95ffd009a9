"""ResNet-18 as a `.pte` beside the same network in ONNX: `python benchmarks/pytorch.py FOLDER [REPEATS]`.

`python tests/support/torch_export.py FOLDER resnet18` makes the files, and needs ExecuTorch.
"""

import sys
from pathlib import Path

from measure import PROVE, print_table, side_by_side

if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    commands = {
        "ONNX on `onnxruntime`": [*PROVE, folder / "resnet18.onnx", "--runtime", "onnxruntime"],
        "`.pte` for XNNPACK": [*PROVE, folder / "resnet18.xnnpack.pte"],
        "`.pte` for Cortex-M": [*PROVE, folder / "resnet18.cortex_m.pte"],
    }
    costs = side_by_side(commands, int(sys.argv[2]) if sys.argv[2:] else 5)
    base = next(iter(costs.values())).seconds
    rows = ((name, f"{c.seconds:.1f}", f"{c.seconds / base:.2f}", f"{c.megabytes:.0f}") for name, c in costs.items())
    print_table(["ResNet-18", "Seconds", "Against ONNX", "MB"], rows)
