"""Each integer operator's inputs, and the types that they may have."""

# ruff: noqa: SIM905 (lists of names are easier to read as text)

from dataclasses import dataclass

FLOAT_ONLY = frozenset(
    "CEIL COS ERF EXP FFT2D FLOOR LOG RECIPROCAL REDUCE_PRODUCT RFFT2D RSQRT SIGMOID SIN TANH".split()
)
"""POW is not here, because it has requirements on its data."""

FLOAT_TOO = frozenset(
    """ABS ADD ARGMAX AVG_POOL2D CAST CLAMP CONCAT CONV2D CONV3D DEPTHWISE_CONV2D EQUAL FULLY_CONNECTED GREATER
    GREATER_EQUAL IDENTITY MATMUL MAXIMUM MAX_POOL2D MINIMUM MUL NEGATE PAD REDUCE_MAX REDUCE_MIN REDUCE_SUM RESHAPE
    RESIZE REVERSE SELECT SLICE SUB TILE TRANSPOSE TRANSPOSE_CONV2D""".split()
)
"""Nor are GATHER and SCATTER here: their indices have requirements whatever they move."""


@dataclass(frozen=True)
class Signature:
    """`inputs` are inputs in every version, and their `types` are listed with the output's last.
    `parameters` follow them in 1.0, and before that were attributes of the same names."""

    inputs: tuple[str, ...]
    types: tuple[tuple[str, ...], ...]
    parameters: tuple[str, ...]
    ranks: tuple[int, ...]


def _signature(inputs: str, types: list[str], parameters: str = "", ranks: tuple[int, ...] = ()) -> Signature:
    return Signature(
        tuple(inputs.split()), tuple(tuple(row.split()) for row in types), tuple(parameters.split()), ranks
    )


def _rows(pattern: str, types: str) -> list[str]:
    return [pattern.replace("*", type) for type in types.split()]


_SIGNED = "INT8 INT16 INT32"
_PLAIN = f"BOOL {_SIGNED}"
_WEIGHTED = ["INT8 INT8 INT32 INT32", "INT8 INT4 INT32 INT32", "INT16 INT8 INT48 INT48"]
_NARROW, _MOVED = _rows("* *", "INT8 INT16"), _rows("* *", _PLAIN)
_CASTS = [f"{a} {b}" for a in _PLAIN.split() for b in _PLAIN.split() if a != b]
_RESCALES = [f"{a} {b}" for a in f"{_SIGNED} INT48".split() for b in _SIGNED.split()]
_UNSIGNED = ["INT8 UINT8", "INT16 UINT8", "INT16 UINT16", "UINT8 INT8", "UINT8 INT16", "UINT16 INT16"]

_TABLE = {
    "CONV2D DEPTHWISE_CONV2D TRANSPOSE_CONV2D": _signature(
        "input weight bias", _WEIGHTED, "input_zp weight_zp", (4, 4, 1)
    ),
    "CONV3D": _signature("input weight bias", _WEIGHTED, "input_zp weight_zp", (5, 5, 1)),
    "FULLY_CONNECTED": _signature("input weight bias", _WEIGHTED, "input_zp weight_zp", (2, 2, 1)),
    "MATMUL": _signature("A B", ["INT8 INT8 INT32", "INT16 INT16 INT48"], "a_zp b_zp", (3, 3)),
    "AVG_POOL2D": _signature("input", _NARROW, "input_zp output_zp", (4,)),
    "MAX_POOL2D": _signature("input", _NARROW, ranks=(4,)),
    "ARGMAX": _signature("input", _rows("* INT32", "INT8 INT16")),
    "CLAMP": _signature("input", _NARROW),
    "ADD SUB INTDIV MAXIMUM MINIMUM": _signature("input1 input2", ["INT32 INT32 INT32"]),
    "ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR": _signature(
        "input1 input2", _rows("* * *", _SIGNED)
    ),
    "LOGICAL_AND LOGICAL_OR LOGICAL_XOR": _signature("input1 input2", ["BOOL BOOL BOOL"]),
    "EQUAL GREATER GREATER_EQUAL": _signature("input1 input2", ["INT32 INT32 BOOL"]),
    "MUL": _signature("input1 input2", _rows("* * INT32", _SIGNED), "shift"),
    "TABLE": _signature("input1", ["INT8 INT8", "INT16 INT32"], "table"),
    "ABS CLZ": _signature("input1", ["INT32 INT32"]),
    "BITWISE_NOT": _signature("input1", _rows("* *", _SIGNED)),
    "LOGICAL_NOT": _signature("input1", ["BOOL BOOL"]),
    "NEGATE": _signature("input1", _rows("* *", _SIGNED), "input1_zp output_zp"),
    "SELECT": _signature("input1 input2 input3", _rows("BOOL * * *", _PLAIN)),
    "REDUCE_ALL REDUCE_ANY": _signature("input", ["BOOL BOOL"]),
    "REDUCE_MAX REDUCE_MIN": _signature("input", _rows("* *", _SIGNED)),
    "REDUCE_SUM": _signature("input", ["INT32 INT32"]),
    "CONCAT REVERSE TRANSPOSE": _signature("input1", _MOVED),
    "PAD": _signature("input1", _MOVED, "padding pad_const"),
    "RESHAPE": _signature("input1", _MOVED, "new_shape"),
    "SLICE": _signature("input1", _MOVED, "start size"),
    "TILE": _signature("input1", _MOVED, "multiples"),
    "IDENTITY": _signature("input1", _rows("* *", f"{_PLAIN} INT4 INT48")),
    "GATHER": _signature("values indices", _rows("* INT32 *", _PLAIN), ranks=(3, 2)),
    "SCATTER": _signature("values_in indices input", _rows("* INT32 * *", _PLAIN), ranks=(3, 2, 3)),
    "RESIZE": _signature("input", [*_NARROW, "INT8 INT32", "INT16 INT48"], "scale offset border", (4,)),
    "CAST": _signature("input", _CASTS),
    "RESCALE": _signature("input", _RESCALES + _UNSIGNED, "multiplier shift input_zp output_zp"),
}

SIGNATURES = {name: signature for names, signature in _TABLE.items() for name in names.split()}
