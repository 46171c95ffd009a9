"""Small models to replay, and their files."""

from pathlib import Path

import numpy as np

from tests.support.tflite_files import Op, T, constant, model, pack


def three_sums(second=20, names=True):
    """y = x + 10 + second + 30, on int32."""
    tensors = [T("int32", (3,)) for _ in range(4)]
    terms = zip(tensors, (10, second, 30), tensors[1:], strict=False)
    tree = model(*(Op("ADD", [x, constant([n] * 3)], [y], "Add") for x, n, y in terms))
    for tensor in () if names else tree.subgraphs[0].tensors:
        tensor.name = ""
    return pack(tree)


def saved(data, name="model.tflite"):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
    return name


def arrays(name, *unnamed, **named):
    np.savez(name, *unnamed, **named)
    return name
