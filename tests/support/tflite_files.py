"""Writes small .tflite files."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


@dataclass(eq=False)
class T:
    """A tensor. Without data, and if no operator writes it, it is an input of the graph."""

    dtype: str
    shape: tuple
    scale: object = None
    zero: int = 0
    data: object = None
    axis: int = 0
    fields: dict = field(default_factory=dict)


def constant(values, dtype="int32", scale=None, zero=0, axis=0):
    data = np.array(values, "int8" if dtype == "int4" else dtype)
    return T(dtype, data.shape, scale, zero, data, axis)


@dataclass
class Op:
    """`options` are the fields of the schema's table called `table` + "Options"."""

    name: str
    inputs: list
    outputs: list
    table: str = ""
    options: dict = field(default_factory=dict)
    intermediates: list = field(default_factory=list)
    custom_options: bytes = b""


def _filled(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(table, name), f"{kind} has no field {name}"
        setattr(table, name, value)
    return table


def _bytes(tensor):
    raw = np.frombuffer(tensor.data.tobytes(), np.uint8)
    if tensor.dtype == "int4":
        halves = np.append(raw & 15, np.zeros(len(raw) % 2, np.uint8))
        return halves[::2] | halves[1::2] << 4
    return raw


def _tensor(tensor, number, buffers):
    quantisation = None
    if tensor.scale is not None:
        scales = np.ravel(tensor.scale).tolist()
        quantisation = _filled(
            "QuantizationParameters",
            scale=scales,
            zeroPoint=[tensor.zero] * len(scales),
            quantizedDimension=tensor.axis,
        )
    if tensor.data is not None:
        buffers.append(_filled("Buffer", data=_bytes(tensor)))
    fields = {
        "name": f"t{number}",
        "shape": [int(n) for n in tensor.shape],
        "type": getattr(schema.TensorType, tensor.dtype.upper()),
        "buffer": 0 if tensor.data is None else len(buffers) - 1,
        "quantization": quantisation,
    }
    return _filled("Tensor", **fields | tensor.fields)


def model(*ops):
    """The object tree, for tests that change it before `pack`. Tensors are called t0, t1, ... in order of use."""
    tensors = list(dict.fromkeys(t for op in ops for t in (*op.inputs, *op.outputs, *op.intermediates) if t))
    read, written = ({t for op in ops for t in getattr(op, side)} for side in ("inputs", "outputs"))
    buffers, codes, operators = [_filled("Buffer")], [], []

    def numbers(some):
        return [tensors.index(t) if t else -1 for t in some]

    for op in ops:
        name, _, custom = op.name.partition(":")
        code, table = getattr(schema.BuiltinOperator, name), f"{op.table}Options"
        codes.append(_filled("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom))
        codes[-1].version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has no version 1 of it
        options = {"builtinOptionsType": getattr(schema.BuiltinOptions, table, 0)}
        options["builtinOptions"] = _filled(table, **op.options) if op.table else None
        ends = {"inputs": numbers(op.inputs), "outputs": numbers(op.outputs)}
        ends |= {"intermediates": numbers(op.intermediates) or None, "customOptions": list(op.custom_options) or None}
        operators.append(_filled("Operator", opcodeIndex=len(codes) - 1, **ends, **options))
    graph = _filled(
        "SubGraph",
        tensors=[_tensor(t, number, buffers) for number, t in enumerate(tensors)],
        inputs=numbers(t for t in tensors if t.data is None and t in read - written and "isVariable" not in t.fields),
        outputs=numbers(t for t in tensors if t in written and t not in read),
        operators=operators,
    )
    return _filled("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)


def pack(tree):
    builder = flatbuffers.Builder(1024)
    builder.Finish(tree.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write(*ops):
    return pack(model(*ops))
