"""Each operator against Arm's reference model: the same outputs, and the same inputs found unpredictable."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from prover.graph.inputs import bind_inputs, named_inputs
from prover.graph.program import Program
from prover.graph.run import Run, run_graph
from prover_encodings.primitives.sources import Choice
from tests.support.tosa_files import Tosa, ends, packed
from tests.support.tosa_reference import UNPREDICTABLE, VALID, compiled, first_failure, reference_run

RNG = np.random.default_rng


def _random(type, *shape):
    lo, hi = ends(type)
    return RNG(0).integers(lo, hi + 1, shape)


def _operand(g, variable, type, values):
    return g.input(type, *np.shape(values)) if variable else g.const(type, values)


def _masked(g, type, mask, *shape):
    """A variable that is sometimes legal as a shift or an index, and sometimes not."""
    return g.op("BITWISE_AND", [g.input(type, *shape), g.const(type, np.full([1] * len(shape), mask))], type, shape)


def binary(g, op, type, result=None):
    g.op(op, [g.input(type, 2, 1), g.input(type, 1, 3)], result or type, (2, 3))


def unary(g, op, type, result=None):
    g.op(op, [g.input(type, 2, 3)], result or type, (2, 3))


def shift(g, op, type, mask, attributes):
    g.op(op, [g.input(type, 8, 1), _masked(g, type, mask, 1, 2)], type, (8, 2), **attributes)


def multiply(g, type, amount):
    last = _masked(g, "INT8", 0x21, 1) if amount is None else g.const("INT8", [amount])
    g.op("MUL", [g.input(type, 3), g.input(type, 3), last], "INT32", (3,))


def negate(g, type, variable):
    zeros = [_operand(g, variable, type, [zero * (type == "INT8")]) for zero in (-100, 27)]
    g.op("NEGATE", [g.input(type, 6), *zeros], type, (6,))


def table(g, type, variable):
    entries = _random(type, 256 if type == "INT8" else 513)
    g.op("TABLE", [g.input(type, 3), _operand(g, variable, type, entries)], "INT8" if type == "INT8" else "INT32", (3,))


def reduction(g, op, type, axis):
    shape = [3, 4, 2]
    shape[axis : axis + 1] = [] if op == "ARGMAX" else [1]
    g.op(op, [g.input(type, 3, 4, 2)], "INT32" if op == "ARGMAX" else type, shape, axis=axis, **_nan_mode(op))


def _nan_mode(op):
    return {"nan_mode": "PROPAGATE"} if op in ("ARGMAX", "REDUCE_MAX", "REDUCE_MIN") else {}


def indexed(g, op, indices):
    values = g.input("INT16", 2, 7, 3)
    places = _masked(g, "INT32", 7, 2, 2) if indices is None else g.const("INT32", indices)
    if op == "GATHER":
        g.op(op, [values, places], "INT16", (2, 2, 3))
    else:
        g.op(op, [values, places, g.input("INT16", 2, 2, 3)], "INT16", (2, 7, 3))


def convolution(g, op, types, variable):
    x_type, w_type, result = types
    x, weights, shape, attributes = {
        "CONV2D": (
            (1, 5, 4, 2),
            (3, 2, 2, 2),
            (1, 3, 3, 3),
            {"pad": [1, 0, 0, 1], "stride": [2, 1], "dilation": [1, 2]},
        ),
        "CONV3D": (
            (1, 2, 3, 3, 2),
            (3, 2, 1, 2, 2),
            (1, 2, 2, 2, 3),
            {"pad": [0, 1, 0, 0, 0, 0], "stride": [1, 2, 1], "dilation": [1, 1, 1]},
        ),
        "DEPTHWISE_CONV2D": (
            (2, 3, 3, 2),
            (2, 2, 2, 3),
            (2, 3, 2, 6),
            {"pad": [1, 0, 0, 0], "stride": [1, 1], "dilation": [1, 1]},
        ),
        "TRANSPOSE_CONV2D": ((1, 3, 2, 2), (3, 3, 2, 2), (1, 8, 4, 3), {"out_pad": [-1, 2, 0, -1], "stride": [2, 3]}),
    }[op]
    operands = [
        g.input(x_type, *x),
        _operand(g, variable, w_type, _random(w_type, *weights)),
        g.const(result, _random("INT16", 1 if variable else shape[-1])),
        *(_operand(g, variable and type == "INT8", type, [-9 * (type == "INT8")]) for type in (x_type, w_type)),
    ]
    g.op(op, operands, result, shape, acc_type=result, **attributes)


def matmul(g, type, result):
    zeros = [_operand(g, type == "INT8", type, [0]) for _ in range(2)]
    g.op("MATMUL", [g.input(type, 2, 3, 4), g.input(type, 2, 4, 2), *zeros], result, (2, 3, 2))


def average_pool(g, type):
    zeros = [_operand(g, type == "INT8", type, [0]) for _ in range(2)]
    window = {"kernel": [3, 2], "stride": [1, 2], "pad": [2, 1, 1, 0], "acc_type": "INT32"}
    g.op("AVG_POOL2D", [g.input(type, 1, 4, 5, 2), *zeros], type, (1, 5, 3, 2), **window)


def rescale(g, source, target, shifts, zeros, attributes):
    multipliers = [m >> (0 if attributes.get("scale32", True) else 16) for m in (2**31 - 1, 2**30, 1234567890)]
    g.rescale(g.input(source, 2, 3), target, multipliers[: len(shifts)], shifts, zeros, **attributes)


def variable_rescale(g):
    parameters = [g.input("INT32", 2), _masked(g, "INT8", 63, 2), g.input("INT8", 1), g.input("INT8", 1)]
    flags = {"scale32": True, "rounding_mode": "DOUBLE_ROUND", "per_channel": True}
    g.op("RESCALE", [g.input("INT8", 2, 2), *parameters], "INT8", (2, 2), **flags)


def resize(g, mode, result):
    shapes = [g.shape(4, 3, 5, 2), g.shape(-3, 1), g.shape(1, 3)]
    g.op("RESIZE", [g.input("INT16", 1, 3, 3, 2), *shapes], result, (1, 5, 7, 2), mode=mode)


def padding(g):
    g.op("PAD", [g.input("INT8", 2, 2), g.shape(1, 0, 0, 2), g.input("INT8", 1)], "INT8", (3, 4))


_SHIFTS = [
    ("LOGICAL_LEFT_SHIFT", {}),
    ("LOGICAL_RIGHT_SHIFT", {}),
    *(("ARITHMETIC_RIGHT_SHIFT", {"round": rounds}) for rounds in (False, True)),
]
_WEIGHTED = [("INT8", "INT8", "INT32"), ("INT8", "INT4", "INT32"), ("INT16", "INT8", "INT48")]
_CONVOLUTIONS = ["CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"]

ALWAYS_VALID = [
    *((binary, op, "INT32", "BOOL") for op in ("EQUAL", "GREATER", "GREATER_EQUAL")),
    *((binary, f"BITWISE_{gate}", type) for gate in ("AND", "OR", "XOR") for type in ("INT8", "INT32")),
    *((binary, f"LOGICAL_{gate}", "BOOL") for gate in ("AND", "OR", "XOR")),
    (unary, "CLZ", "INT32"),
    (unary, "BITWISE_NOT", "INT16"),
    (unary, "LOGICAL_NOT", "BOOL"),
    *((unary, "CAST", *pair) for pair in (("INT32", "INT8"), ("INT16", "BOOL"), ("BOOL", "INT8"))),
    *((multiply, type, 0) for type in ("INT16", "INT32")),
    (multiply, "INT32", 63),
    *((negate, "INT8", variable) for variable in (False, True)),
    (negate, "INT16", False),
    *((table, "INT8", variable) for variable in (False, True)),
    *((reduction, op, "INT8", axis) for axis, op in enumerate(("ARGMAX", "REDUCE_MAX", "REDUCE_MIN"))),
    *((reduction, op, "BOOL", 2) for op in ("REDUCE_ANY", "REDUCE_ALL")),
    *((indexed, op, [[6, 0], [2, 3]]) for op in ("GATHER", "SCATTER")),
    *((convolution, op, types, True) for op in _CONVOLUTIONS for types in _WEIGHTED),
    *((convolution, op, _WEIGHTED[1], False) for op in _CONVOLUTIONS),
    (matmul, "INT8", "INT32"),
    (matmul, "INT16", "INT48"),
    *((average_pool, type) for type in ("INT8", "INT16")),
    (rescale, "INT32", "INT32", [32, 40, 62], (0, 0), {"rounding_mode": "DOUBLE_ROUND"}),
    (rescale, "INT16", "INT16", [31], (-32768, 0), {"input_unsigned": True}),
    (rescale, "INT8", "INT8", [31, 30, 32], (-3, -56), {"output_unsigned": True}),
    (rescale, "INT16", "INT16", [14], (0, -32768), {"output_unsigned": True, "scale32": False}),
    (resize, "BILINEAR", "INT48"),
    (resize, "NEAREST", "INT16"),
    (padding,),
]
SOMETIMES_VALID = [
    *((binary, op, "INT32") for op in ("ADD", "SUB", "INTDIV")),
    (unary, "ABS", "INT32"),
    *((shift, op, type, mask, more) for op, more in _SHIFTS for type, mask in (("INT8", 15), ("INT32", 63))),
    *((multiply, "INT32", amount) for amount in (7, None)),
    (negate, "INT32", False),
    *((table, "INT16", variable) for variable in (False, True)),
    (reduction, "REDUCE_SUM", "INT32", 1),
    *((indexed, op, None) for op in ("GATHER", "SCATTER")),
    (rescale, "INT32", "INT16", [20, 31, 20], (0, 0), {}),
    (rescale, "INT48", "INT8", [16, 20, 18], (0, 100), {"scale32": False}),
    (variable_rescale,),
]
NEVER_VALID = [
    (indexed, "GATHER", [[0, 7], [0, 0]]),
    (indexed, "SCATTER", [[1, 2], [3, 3]]),
    (rescale, "INT8", "INT8", [63], (0, 0), {}),
    (rescale, "INT8", "INT8", [1], (0, 0), {"scale32": False}),
]
CASES = [
    pytest.param(case, outcomes, id="-".join(str(getattr(part, "__name__", part)) for part in case))
    for cases, outcomes in (
        (ALWAYS_VALID, {VALID}),
        (SOMETIMES_VALID, {VALID, UNPREDICTABLE}),
        (NEVER_VALID, {UNPREDICTABLE}),
    )
    for case in cases
]


@pytest.mark.parametrize(("case", "outcomes"), CASES)
@pytest.mark.slow
def test_agrees_with_the_reference_model(case, outcomes, tmp_path):
    g, rng, seen = Tosa(), RNG(1), []
    case[0](g, *case[1:])
    graph, path = g.graph(), compiled(g.text(), tmp_path)
    for _ in range(200):
        arrays = named_inputs(graph, bind_inputs(graph, g.sample(rng)))
        ours = UNPREDICTABLE if first_failure(graph, arrays) else VALID
        if seen.count(ours) < 4:
            outcome, expected = reference_run(path, arrays, [g.output], tmp_path)
            assert outcome == ours, arrays
            for name, values in expected.items():
                np.testing.assert_array_equal(run_graph(graph, arrays)[name], values)
            seen.append(ours)
        if len(seen) >= 4 * len(outcomes):
            break
    assert set(seen) == outcomes


@pytest.mark.parametrize(("type", "legal", "illegal"), [("INT32", 63, 64), ("INT32", 0, -1), ("INT16", 0, 1)])
def test_the_shift_of_a_product_has_a_range_that_the_reference_model_does_not_check(type, legal, illegal):
    g = Tosa()
    g.op("MUL", [g.input(type), g.input(type), g.input("INT8", 1)], "INT32", ())
    assert first_failure(g.graph(), {"t0": 3, "t1": 3, "t2": [legal]}) is None
    assert first_failure(g.graph(), {"t0": 3, "t1": 3, "t2": [illegal]}) == "MUL mul.shift"


def test_the_least_int32_cannot_be_divided_by_minus_one():
    g = Tosa()
    g.op("INTDIV", [g.input("INT32"), g.input("INT32")], "INT32", ())
    assert first_failure(g.graph(), {"t0": -(2**31), "t1": -1}) == "INTDIV out"
    assert first_failure(g.graph(), {"t0": -(2**31), "t1": 1}) is None


@pytest.mark.parametrize(("version", "failure"), [((0, 90), None), ((1, 0), "LOGICAL_LEFT_SHIFT shift.amount")])
def test_logical_shifts_reach_31_in_any_type_before_1_0(version, failure):
    g = Tosa(version)
    g.op("LOGICAL_LEFT_SHIFT", [g.input("INT8"), g.input("INT8")], "INT8", ())
    assert first_failure(g.graph(), {"t0": 1, "t1": 31}) == failure


def test_a_variable_zero_point_must_be_zero_unless_its_tensor_has_eight_bits():
    g = Tosa()
    negate(g, "INT16", variable=True)
    arrays = {"t0": [0], "t1": [0], "t2": [1] * 6}
    assert first_failure(g.graph(), arrays) is None
    assert first_failure(g.graph(), arrays | {"t1": [1]}) == "NEGATE zero_point"


@pytest.mark.parametrize("version", [(0, 50), (0, 90), (1, 0)])
def test_transposed_convolution_adds_in_the_order_of_its_version(version):
    """Before 1.0 the bias comes first and input positions rise; from then on taps rise and it comes last."""
    g, rng = Tosa(version), RNG(2)
    weights, bias = rng.integers(-128, 128, (1, 3, 3, 2)), 20_000
    operands = [g.input("INT8", 1, 3, 3, 2), g.const("INT8", weights), g.const("INT32", [bias])]
    zeros = [g.const("INT8", [0]) for _ in range(2 * version[0])]
    window = {"out_pad": [-2, -2, -2, -1], "stride": [1, 1], "acc_type": "INT32"}
    g.op("TRANSPOSE_CONV2D", operands + zeros, "INT32", (1, 1, 2, 1), **window)
    program = Program(g.graph())
    for x in rng.integers(-128, 128, (10, 1, 3, 3, 2)):
        sums = []
        for ox in range(2):
            places = list(itertools.product(range(3), range(ox, 3)))
            terms = [
                int(x[0, iy, ix, c] * weights[0, 2 - iy, 2 + ox - ix, c])
                for iy, ix in (places[::-1] if version[0] else places)
                for c in range(2)
            ]
            sums += itertools.accumulate(terms, initial=0 if version[0] else bias)
        found = Run.single(program, {0: x}).extremes(program.nodes[0].site("convT.partial").stage)
        assert (found.lo[0], found.hi[0]) == (min(sums), max(sums))


@pytest.mark.parametrize(
    ("target", "multiplier", "shift", "zero"), [("INT32", 2**31 - 1, 32, 0), ("INT8", 2**30, 54, -9)]
)
def test_inexact_rounding_allows_exactly_the_results_that_the_specification_does(target, multiplier, shift, zero):
    g = Tosa()
    g.rescale(g.input("INT32", 300), target, [multiplier], [shift], (0, zero), rounding_mode="INEXACT_ROUND")
    x = np.concatenate(
        [RNG(3).integers(-(2**31), 2**31, 100), (np.arange(-100, 100) << 23) + RNG(4).integers(-99, 99, 200)]
    )
    program = Program(g.graph())
    (choice,) = (stage for stage in program.stages if isinstance(stage.primitive, Choice))
    for side, rounded in ((-1, math.ceil), (1, math.floor)):
        run = Run.single(program, {0: x}, {choice: lambda _, usual, side=side: usual.astype(np.int64) + side * 2**40})
        reals = [Fraction(int(v) * multiplier, 2**shift) for v in x]
        allowed = [rounded(e + zero + side * (Fraction(1, 2) + (3 * abs(e) + abs(e + zero)) / 2**24)) for e in reals]
        np.testing.assert_array_equal(run.value(program.tensors[1])[0], np.clip(allowed, *ends(target)))


def test_a_cast_of_1_1_may_read_its_input_as_unsigned():
    g = Tosa((1, 1))
    g.op("CAST", [g.input("INT8", 3)], "INT32", (3,), input_unsigned=True)
    assert run_graph(g.graph(), {"t0": [-128, -1, 127]})["t1"].tolist() == [128, 255, 127]


def test_more_tensors_can_be_joined_than_one_node_takes():
    g = Tosa()
    x = g.input("INT8", 2)
    g.op("CONCAT", [x] * 300, "INT8", (600,), axis=0)
    assert run_graph(g.graph(), {x: [1, 2]})[g.output].tolist() == [1, 2] * 300


def test_casts_from_and_to_float32_agree_with_the_reference_model(tmp_path):
    g = Tosa()
    x = g.input("FP32", 7)
    bounds = {"min_val": packed("INT8", [-128]), "max_val": packed("INT8", [100]), "nan_mode": "PROPAGATE"}
    clamped = g.op("CLAMP", [g.op("CAST", [x], "INT8", (7,))], "INT8", (7,), **bounds)
    g.op("CAST", [clamped], "FP32", (7,))
    arrays = {x: np.array([-1e9, -2.5, -0.5, 0.5, 1.5, 99.6, 1e9], np.float32)}
    _, expected = reference_run(compiled(g.text(), tmp_path), arrays, [g.output], tmp_path)
    np.testing.assert_array_equal(run_graph(g.graph(), arrays)[g.output], expected[g.output])
