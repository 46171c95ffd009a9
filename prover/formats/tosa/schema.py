"""What the numbers in a file stand for, which differs between 0.x and 1.x.

A name's code is its place in a list. A table is its fields in slot order, as `name:kind`, where a
kind in brackets is a vector and a capitalised one is another table.
"""

# ruff: noqa: SIM905 (lists of names are easier to read as text)

from collections.abc import Mapping
from dataclasses import dataclass

Version = tuple[int, int]


@dataclass(frozen=True)
class Numbering:
    """`attributes` holds the fields that the translation reads, by the code of their table."""

    types: list[str]
    operators: list[str]
    attributes: Mapping[int, str]


RESIZE_MODES = "UNKNOWN NEAREST BILINEAR".split()
ROUNDING_MODES = "UNKNOWN SINGLE_ROUND INEXACT_ROUND DOUBLE_ROUND".split()

TABLES = {
    "Graph": "version:Version regions:[Region]",
    "Version": "_major:i32 _minor:i32 _patch:i32 _draft:bool",
    "Region": "name:string blocks:[Block]",
    "Block": "name:string operators:[Operator] tensors:[Tensor] inputs:[string] outputs:[string] shapes:[Shape]",
    "Operator": "op:u32 attribute_type:u8 attribute:Attribute inputs:[string] outputs:[string]",
    "Tensor": "name:string shape:[i32] type:u32 data:[u8] variable:bool is_unranked:bool variable_name:string"
    " offset:u64 size:u64",
    "Shape": "name:string rank:u32 data:[u8]",
}

_BINARY = """ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT
    LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE"""
_LAYOUT = """REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER
    SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP"""

EARLY = Numbering(
    "UNKNOWN BOOL UINT8 INT4 INT8 INT16 INT32 INT48 FP32 UINT16 FP16 BF16 SHAPE".split(),
    f"""UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FULLY_CONNECTED MATMUL MAX_POOL2D TRANSPOSE_CONV2D
    CLAMP RESERVED SIGMOID TANH {_BINARY} ABS BITWISE_NOT CEIL CLZ EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT
    SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ANY REDUCE_ALL {_LAYOUT} FFT2D RFFT2D ERF DIM CONST_SHAPE CONCAT_SHAPE
    ADD_SHAPE SUB_SHAPE MUL_SHAPE DIV_SHAPE""".split(),
    {
        1: "pad:[i32] kernel:[i32] stride:[i32] input_zp:i32 output_zp:i32 accum_dtype:u32",
        2: "pad:[i32] stride:[i32] dilation:[i32] input_zp:i32 weight_zp:i32",
        3: "out_pad:[i32] stride:[i32] output_shape:[i32] input_zp:i32 weight_zp:i32",
        4: "padding:[i32] pad_const_int:i32",
        5: "axis:i32",
        6: "new_shape:[i32]",
        7: "start:[i32] size:[i32]",
        8: "multiples:[i32]",
        9: "scale:[i16] offset:[i16] border:[i16] mode:u32",
        10: "min_int:i32 max_int:i32",
        11: "input_zp:i32 output_zp:i32 multiplier:[i32] shift:[i32] scale32:bool double_round:bool per_channel:bool"
        " input_unsigned:bool output_unsigned:bool",
        12: "shift:i32",
        13: "round:bool",
        14: "then_branch:string else_branch:string",
        15: "cond_branch:string body_branch:string",
        16: "perms:[i32]",
        17: "table:[i16]",
        18: "a_zp:i32 b_zp:i32",
        19: "input_zp:i32 weight_zp:i32",
        20: "input1_zp:i32 output_zp:i32",
    },
)

_OPERATORS = f"""UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D
    TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH {_BINARY} ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE
    RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY {_LAYOUT} VARIABLE VARIABLE_WRITE
    VARIABLE_READ CONST_SHAPE MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE
    ADD_SHAPE SUB_SHAPE MUL_SHAPE SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE
    DIV_CEIL_SHAPE DIV_FLOOR_SHAPE ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE
    RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED ROW_GATHER MATMUL_T ARGMIN""".split()

# From 1.0 on, each operator has a table of its own, with the operator's code.
_OWN_TABLES = {
    "ARGMAX CONCAT REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_SUM REVERSE": "axis:i32",
    "AVG_POOL2D": "kernel:[i32] stride:[i32] pad:[i32] acc_type:u32",
    "MAX_POOL2D": "kernel:[i32] stride:[i32] pad:[i32]",
    "CONV2D CONV3D DEPTHWISE_CONV2D": "pad:[i32] stride:[i32] dilation:[i32] local_bound:bool acc_type:u32",
    "TRANSPOSE_CONV2D": "out_pad:[i32] stride:[i32] local_bound:bool acc_type:u32",
    "CLAMP": "min_val:[u8] max_val:[u8]",
    "ARITHMETIC_RIGHT_SHIFT": "round:bool",
    "TRANSPOSE": "perms:[i32]",
    "RESIZE": "mode:u32",
    "COND_IF": "then_graph:string else_graph:string",
    "WHILE_LOOP": "cond_graph:string body_graph:string",
    "CAST": "input_unsigned:bool",
    "RESCALE": "scale32:bool rounding_mode:u32 per_channel:bool input_unsigned:bool output_unsigned:bool",
}

STABLE = Numbering(
    """UNKNOWN BOOL INT4 INT8 INT16 INT32 INT48 FP32 FP16 BF16 SHAPE FP8E4M3 FP8E5M2 FP6E2M3 FP6E3M2 FP4E2M1 FP8UE8M0
    INT64 MXINT8""".split(),
    _OPERATORS,
    {_OPERATORS.index(name): fields for names, fields in _OWN_TABLES.items() for name in names.split()},
)


def numbering_of(version: Version) -> Numbering | None:
    """None between 0.90 and 1.0, when the schema changed often under one version number."""
    return EARLY if version <= (0, 90) else STABLE if version >= (1, 0) else None
