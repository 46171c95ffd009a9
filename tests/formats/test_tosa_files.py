"""The forms and versions of a file, what is not modelled, and what is refused."""

import json
import re

import numpy as np
import pytest

import prover
from prover.errors import InputError
from prover.graph.program import Program
from prover.graph.run import run_graph
from tests.support.tosa_files import Tosa, packed, read
from tests.support.tosa_reference import compiled, first_failure


def clamped(type="INT8", lo=-5, hi=7, shape=(3,)):
    g = Tosa()
    g.op("CLAMP", [g.input(type, *shape)], type, shape, min_val=packed(type, [lo]), max_val=packed(type, [hi]))
    return g


def _numbered(text):
    for name, code in {"CLAMP": 11, "ClampAttribute": 11, "INT8": 3}.items():
        text = text.replace(f'"{name}"', str(code))
    return text


SPELLINGS = {
    "bare keys": lambda text: re.sub(r'"(\w+)":', r"\1:", text),
    "bare enums": lambda text: re.sub(r'"(CLAMP|ClampAttribute|INT8)"', r"\1", text),
    "numeric enums": _numbered,
    "single quotes": lambda text: text.replace('"', "'"),
    "comments": lambda text: "/* a: b\n{ */" + text.replace("\n", " // it's c: d\n"),
    "trailing commas": lambda text: re.sub(r"([^\[{\s])(\s*[\]}])", r"\1,\2", text),
    "hex": lambda text: text.replace("251", "0xFB"),
    "quoted numbers": lambda text: text.replace("251", '"251"'),
    "nulls": lambda text: text.replace('"shapes": []', '"shapes": null'),
    "a title": lambda text: "operators/clamp {draft}/test.json\n\n" + text,
    "old line ends": lambda text: "a title\r" + text.replace("\n", "\r"),
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_flatc_s_liberties_change_nothing(spelling):
    text = SPELLINGS[spelling](clamped().text())
    assert text != clamped().text()
    assert run_graph(read(text), {"t0": [-100, 0, 100]})["t1"].tolist() == [-5, 0, 7]


def test_a_name_may_look_like_a_bare_value():
    assert read(clamped().text().replace("t0", "serving: input // 0")).labels[0] == "serving: input // 0"


def test_the_sample_is_read_literally_with_a_warning(shared):
    graph = prover.load(shared / "data/tosa/table_2x5x13x14x10_i8.txt")
    (warning,) = graph.warnings
    assert "every odd entry" in warning
    x = np.resize([-128, -127, -126], (2, 5, 13, 14, 10))
    assert run_graph(graph, {"input-0": x})["result-0"].ravel()[:3].tolist() == [-97, -1, -97]


@pytest.mark.parametrize("entries", [range(-128, 128), [0] * 256])
def test_an_ordinary_table_gets_no_warning(entries):
    g = Tosa((0, 50))
    g.op("TABLE", [g.input("INT8", 2)], "INT8", (2,), table=list(entries))
    assert g.graph().warnings == ()


def test_a_version_that_was_left_out_is_told_by_the_nesting():
    g = Tosa((0, 50))
    g.op("MUL", [g.input("INT32"), g.input("INT32")], "INT32", (), shift=1)
    for tree in ({"version": {}, "blocks": g.tree()["regions"][0]["blocks"]}, {"regions": g.tree()["regions"]}):
        assert run_graph(read(json.dumps(tree)), {"t0": 3, "t1": 3})["t2"] == 5


def test_a_release_candidate_is_read_by_name_and_refused_by_number():
    g = Tosa()
    x = g.input("INT8", 1)
    g.op("NEGATE", [x], "INT8", (1,), input1_zp=1, output_zp=10)
    g.op("REVERSE", [g.output], "INT8", (1,), axis=0)
    text = g.text().replace("ReverseAttribute", "AxisAttribute")
    assert run_graph(read(text), {x: [3]})[g.output].tolist() == [8]
    with pytest.raises(InputError, match="release candidate"):
        read(text.replace('"INT8"', "4"))


def test_operators_may_come_in_any_order():
    g = Tosa()
    g.op("ABS", [g.op("SUB", [g.input("INT32"), g.const("INT32", 5)], "INT32", ())], "INT32", ())
    tree = g.tree()
    g.operators.reverse()
    assert run_graph(read(json.dumps(tree)), {"t0": 2})["t3"] == 3


def test_an_open_batch_needs_a_shape():
    text = clamped(shape=(-1, 2)).text()
    with pytest.raises(InputError, match="--shape"):
        read(text)
    assert [tensor.shape for tensor in read(text, shapes={"": (4, 2)}).tensors] == [(4, 2), (4, 2)]
    with pytest.raises(InputError, match=r"is \?x2, which cannot be 4x3"):
        read(text, shapes={"t0": (4, 3)})


def test_ends_keep_their_zero_points_and_int4_its_range():
    g = Tosa()
    g.rescale(g.input("INT8", 2), "INT8", [1 << 30], [30], zeros=(-3, 9))
    assert [tensor.zero_point for tensor in g.graph().tensors[:2]] == [-3, 9]
    g.op("IDENTITY", [g.input("INT4", 2)], "INT4", (2,))
    graph = g.graph()
    assert graph.tensors[graph.inputs[1]].input_range == (-7, 7)


def test_data_may_follow_the_flatbuffer(tmp_path):
    g = Tosa()
    g.const("INT16", [-2, 300])
    data = bytes(g.tensors["t0"].pop("data"))
    g.tensors["t0"] |= {"offset": 1000, "size": len(data)}
    head = compiled(g.text(), tmp_path).read_bytes()
    assert run_graph(read(head.ljust(1000, b"\0") + data), {})["t0"].tolist() == [-2, 300]


@pytest.mark.parametrize(
    ("op", "types", "harmless"),
    [
        ("TANH", ["FP32", "FP32"], True),
        ("ADD", ["BF16", "BF16", "BF16"], True),
        ("CAST", ["FP16", "INT8"], True),
        ("POW", ["FP32", "FP32", "FP32"], False),
        ("CUSTOM", ["FP32", "FP32"], False),
    ],
)
def test_only_float_operators_without_requirements_cost_nothing(op, types, harmless):
    g = Tosa()
    g.op(op, [g.input(type, 2) for type in types[:-1]], types[-1], (2,))
    (node,) = g.graph().nodes
    assert (node.operator.computes, node.operator.modelled, node.source_op) == (False, harmless, op)


@pytest.mark.parametrize("type", ["FP16", "FP32", "BF16"])
def test_a_gather_of_floats_still_has_its_requirement(type):
    g = Tosa()
    g.op("GATHER", [g.input(type, 1, 2, 1), g.input("INT32", 1, 1)], type, (1, 1, 1))
    assert first_failure(g.graph(), {"t0": np.zeros((1, 2, 1)), "t1": [[2]]}) == "GATHER gather.index"


def test_a_variable_that_another_block_writes_is_not_its_initial_value():
    g, other = Tosa(), Tosa()
    g.op("ABS", [g.tensor("INT32", (1,), data=[0] * 4, variable=True)], "INT32", (1,))
    other.tensors[other.const("INT32", [1])]["variable"] = True
    tree = g.tree()
    tree["regions"].append({"name": "reset", "blocks": [other.tree()["regions"][0]["blocks"][0] | {"name": "reset"}]})
    assert [(node.source_op, node.operator.modelled) for node in read(json.dumps(tree)).nodes] == [
        ("VARIABLE", False),
        ("ABS", True),
        ("BLOCK", False),
    ]


def test_what_a_later_version_adds_is_not_modelled():
    g = Tosa((1, 1))
    g.op("ABS", [g.input("INT64")], "INT64", ())
    g.op("ARGMIN", [g.input("INT8", 2)], "INT32", (), axis=0)
    assert [node.operator.modelled for node in g.graph().nodes] == [False, False]


def _conv(g, x="INT8", zero=0, bias=2, shape=(1, 2, 2, 2), **changes):
    attributes = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "INT32"} | changes
    operands = [g.input(x, 1, 3, 3, 1), g.input("INT4", 2, 2, 2, 1), g.input("INT32", bias)]
    g.op("CONV2D", [*operands, g.const(x, [0]), g.const("INT4", [zero])], "INT32", shape, **attributes)


def _resize(g, scale=(2, 1, 2, 1), offset=(0, 0), border=(0, 0), mode="BILINEAR"):
    shapes = [g.shape(*values) for values in (scale, offset, border)]
    g.op("RESIZE", [g.input("INT8", 1, 2, 2, 1), *shapes], "INT32", (1, 3, 3, 1), mode=mode)


ERRORS = {
    "RESIZE.*scale_n 2049": lambda g: _resize(g, scale=(2049, 1024, 2, 1)),
    "RESIZE.*scale_d 32 must be below": lambda g: _resize(g, scale=(2, 32, 2, 1)),
    "RESIZE.*scale_d 3 must divide": lambda g: _resize(g, scale=(2, 3, 2, 1)),
    "RESIZE.*offset -3": lambda g: _resize(g, offset=(0, -3)),
    "RESIZE.*border 2": lambda g: _resize(g, border=(2, 0)),
    "RESIZE.*NEAREST cannot turn INT8 into INT32": lambda g: _resize(g, mode="NEAREST"),
    "PAD.*must not be negative": lambda g: g.op("PAD", [g.input("INT8", 2), g.shape(-1, 1), "t0"], "INT8", (2,)),
    "CONV2D.*cannot turn INT16, INT4, INT32 into INT32": lambda g: _conv(g, x="INT16"),
    "CONV2D.*weight_zp must be 0 for INT4": lambda g: _conv(g, zero=1),
    "CONV2D.*bias must have 1 or 2 values": lambda g: _conv(g, bias=3),
    "CONV2D.*output must have shape 1x2x2x2, not 1x2x3x2": lambda g: _conv(g, shape=(1, 2, 3, 2)),
    "CONV2D.*stride 2 must divide": lambda g: _conv(g, stride=[2, 1]),
    r"CONV2D.*stride \[0, 1\] must be at least 1": lambda g: _conv(g, stride=[0, 1], shape=(1, 0, 2, 2)),
    "CONV2D.*must not be negative": lambda g: _conv(g, pad=[-1, 1, 0, 0]),
    "CONV2D.*acc_type must be INT32": lambda g: _conv(g, acc_type="INT48"),
    "CONV2D.*unknown field `strides`": lambda g: _conv(g, strides=[1, 1]),
    "CONST.*INT4 runs from -7 to 7": lambda g: g.const("INT4", [1, -8]),
    "CONST.*needs 8 bytes": lambda g: g.tensors[g.const("INT32", [1])].update(shape=[2]),
    "ADD.*one rank": lambda g: g.op("ADD", [g.input("INT32", 2), g.input("INT32")], "INT32", (2,)),
    "ADD.*inputs are input1, input2, but it has 1": lambda g: g.op("ADD", [g.input("INT32")], "INT32", ()),
    "MUL.*input shift is missing": lambda g: g.op("MUL", [g.input("INT8"), g.input("INT8")], "INT32", ()),
    "TABLE.*shape 256, not 128": lambda g: g.op("TABLE", [g.input("INT8"), g.input("INT8", 128)], "INT8", ()),
    "RESCALE.*scale32 must be false": lambda g: g.rescale(g.input("INT48"), "INT8", [1], [9]),
    "RESCALE.*multiplier must have shape 3": lambda g: g.rescale(g.input("INT8", 3), "INT8", [1, 1], [9, 9]),
    "RESCALE.*0 or 32768": lambda g: g.rescale(g.input("INT16"), "INT8", [1], [9], (1, 0), input_unsigned=True),
    "RESHAPE.*6 elements": lambda g: g.op("RESHAPE", [g.input("INT8", 6), g.shape(4, -1)], "INT8", (4, -1)),
    "TILE.*more than 268435456 elements": lambda g: g.op("TILE", [g.input("INT8", 9), g.shape(1 << 40)], "INT8", (-1,)),
    "TANH.*only takes floats": lambda g: g.op("TANH", [g.input("INT8")], "INT8", ()),
    "COND_IF.*condition must be a BOOL": lambda g: g.op("COND_IF", [g.input("BOOL", 2)], "INT8", ()),
    "FROB.*no such operator": lambda g: g.op("FROB", [g.input("INT8")], "INT8", ()),
    "ABS.*neither an input nor": lambda g: g.op("ABS", [g.tensor("INT32", ())], "INT32", ()),
    "cycle through operator 0": lambda g: g.op("ABS", ["t0"], "INT32", ()),
    "each length must be at least 1": lambda g: g.op("ABS", [g.input("INT32", 0)], "INT32", (0,)),
}


@pytest.mark.parametrize("message", ERRORS)
def test_an_error_names_the_operator_and_the_rule(message):
    g = Tosa()
    ERRORS[message](g)
    with pytest.raises(InputError, match=message):
        g.graph()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"regions": [],\n\n oops}', "not valid JSON.*line 3"),
        ('{"blocks": ' + "[" * 100_000, "nested more than 64"),
        ('{"regions": []}', "no block"),
        ('{"version": {"_minor": 30}, "blocks": []}', "TOSA 0.30 is not supported"),
        ('{"blocks": [{"tensors": [{"data": [256]}]}]}', r"tensors\[0\].data\[0\]"),
        ('{"regions": []}'.encode("utf-16"), "save it as UTF-8"),
        (b"\x08\0\0\0TOSA\xff\xff", "damaged or cut short"),
    ],
    ids=range(7),
)
def test_a_bad_file_gets_one_clear_message(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def _changed(tree, rng):
    """One value somewhere in the tree is replaced or dropped."""
    holder, key = [tree], 0
    while isinstance(holder[key], dict | list) and holder[key] and (holder[key] is tree or rng.random() < 0.97):
        holder = holder[key]
        keys = [k for k in holder if k not in ("version", "data")] if isinstance(holder, dict) else range(len(holder))
        key = keys[rng.integers(len(keys))]
    choices = [
        0,
        1,
        -1,
        2,
        3,
        255,
        2**31 - 1,
        2**70,
        0.5,
        [],
        [1],
        {},
        "INT8",
        "INT48",
        "FP32",
        "SHAPE",
        "PAD",
        "input-0",
    ]
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = choices[rng.integers(len(choices))]
    return json.dumps(tree).encode()


def test_damaged_files_are_read_or_refused(shared):
    rng, outcomes = np.random.default_rng(0), set()
    for path in sorted((shared / "data/tosa").glob("arm[01][08]*/graph.tosa")):
        damaged = [np.frombuffer(path.read_bytes(), np.uint8).copy() for _ in range(4)]
        for data in damaged:
            data[rng.integers(len(data), size=2)] = rng.choice([0, 1, 4, 9, 127, 255], 2)
        texts = [path.with_suffix(".json").read_text()] * 6 if "arm10" in str(path) else []
        for content in (*map(bytes, damaged), *(_changed(json.loads(text), rng) for text in texts)):
            try:
                Program(read(content))
                outcomes.add("read")
            except InputError:
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_a_block_that_only_a_host_could_run_leaves_the_model_unknown():
    tree = clamped().tree()
    (main,) = tree["regions"][0]["blocks"]
    tree["regions"].append({"name": "other", "blocks": [main | {"name": "other"}]})
    graph = read(json.dumps(tree))
    assert [prover.prove(graph, ignore=ignore).verdict for ignore in ([], ["BLOCK"])] == ["unknown", "proved"]
