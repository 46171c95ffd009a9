"""FINN's hardware nodes, each against the QONNX nodes that FINN makes it from, run by qonnx."""

import itertools

import numpy as np
import onnx
import pytest

import prover
from tests.support.documents import command
from tests.support.qonnx_models import HARDWARE, Net, oracle, sums, wrapped

VALUES = {"BIPOLAR": [-1, 1], "BINARY": [0, 1], "INT2": range(-2, 2), "UINT2": range(4), "INT4": range(-8, 8)}
WEIGHTS = np.array([[1, -2], [1, 1], [-1, 1]])


def unit(net, op, *operands, **attributes):
    domain = HARDWARE + {"_hls": ".hls", "_rtl": ".rtl"}.get(op[-4:], "")
    return net(op, *operands, domain=domain, backend="fpgadataflow", **attributes)


def same(folder, x, kind, hardware, plain):
    """Each function adds its nodes to a network with that input."""
    ours, theirs, inputs = Net(), Net(), {"x": x.astype(np.float32)}
    first, second = hardware(ours, ours.input(x.shape)), plain(theirs, theirs.input(x.shape, kind))
    expected = oracle(wrapped(theirs.save(folder, "plain.onnx")), inputs)[second]
    np.testing.assert_array_equal(prover.run(ours.save(folder), inputs)[first], expected, strict=False)
    assert prover.run(ours.save(folder), inputs)[first].shape == expected.shape
    assert prover.prove(ours.save(folder)).verdict == "proved"


def steps(net, y, table, output):
    scale, bias = (2.0, -1.0) if output == "BIPOLAR" else (1.0, -2.0)
    return net("MultiThreshold", y, table, out_dtype=output, out_scale=scale, out_bias=bias, data_layout="NHWC")


def activation(rng, output, channels):
    """Thresholds for an output type, and the attributes that go with them."""
    table = np.sort(rng.integers(0, 6, (channels, 1 if output == "BIPOLAR" else 3)))
    options = {"outputDataType": output, "noActivation": int(output == "INT16"), "ActVal": -2}
    return [] if output == "INT16" else [table], options


@pytest.mark.parametrize(
    ("op", "inputs", "weights", "output"),
    [
        ("MVAU_hls", "INT4", "INT2", "INT2"),
        ("MVAU_rtl", "UINT2", "INT4", "INT16"),
        ("MVAU", "BIPOLAR", "BIPOLAR", "BIPOLAR"),
        ("MatrixVectorActivation", "BINARY", "BINARY", "INT16"),
        ("StreamingFCLayer_Batch", "UINT2", "BIPOLAR", "INT2"),
    ],
)
def test_matrix_vector_unit(tmp_path, op, inputs, weights, output):
    rng = np.random.default_rng(0)
    x, matrix = rng.choice(VALUES[inputs], (1, 3, 3, 8)), rng.choice(VALUES[weights], (8, 4))
    table, options = activation(rng, output, 4)
    options |= {"inputDataType": inputs, "weightDataType": weights, "binaryXnorMode": int(inputs == "BINARY")}

    def plain(net, x):
        if inputs == weights == "BIPOLAR":
            y = net("XnorPopcountMatMul", net("Relu", x), np.maximum(matrix, 0))
        else:
            y = net("XnorPopcountMatMul" if inputs == "BINARY" else "MatMul", x, matrix)
        return steps(net, y, *table, output) if table else y

    same(tmp_path, x, inputs, lambda net, x: unit(net, op, x, matrix, *table, MW=8, MH=4, **options), plain)


def windows(net, x, kind, **options):
    types = {"inputDataType": kind, "outputDataType": kind}
    return unit(net, "ConvolutionInputGenerator_rtl", x, ConvKernelDim=[2, 3], Stride=[2, 1], **types, **options)


@pytest.mark.parametrize(
    ("op", "kind", "output"),
    [("VVAU_hls", "INT2", "INT2"), ("VectorVectorActivation", "INT4", "INT16"), ("VVAU", "BIPOLAR", "BIPOLAR")],
)
def test_vector_vector_unit_is_a_depthwise_convolution(tmp_path, op, kind, output):
    rng = np.random.default_rng(0)
    x, kernel = rng.choice(VALUES[kind], (1, 5, 5, 4)), rng.choice(VALUES[kind], (4, 1, 2, 3))
    table, options = activation(rng, output, 4)
    options |= {"inputDataType": kind, "weightDataType": kind, "Channels": 4, "Kernel": [2, 3], "PE": 2}

    def plain(net, x):
        y = net("Conv", net("Transpose", x, perm=[0, 3, 1, 2]), kernel, group=4, strides=[2, 1])
        y = net("Transpose", net("Div", net("Add", y, 6), 2) if kind == "BIPOLAR" else y, perm=[0, 2, 3, 1])
        return steps(net, y, *table, output) if table else y

    def hardware(net, x):
        return unit(net, op, windows(net, x, kind, depthwise=1), kernel, *table, **options)

    same(tmp_path, x, kind, hardware, plain)


def nchw(operate):
    return lambda net, x: net("Transpose", operate(net, net("Transpose", x, perm=[0, 3, 1, 2])), perm=[0, 2, 3, 1])


INT4 = {"inputDataType": "INT4"}
TABLE, FACTORS = np.arange(12).reshape(4, 3) - 6, np.array([1, -2, 0, 3])
POOL = {"InputDataType": "INT4", "OutputDataType": "INT4", "Channels": 4}
OTHERS = {
    "thresholding": (
        lambda net, x: unit(
            net, "Thresholding_hls", x, TABLE, **INT4, weightDataType="INT4", outputDataType="INT2", ActVal=-2
        ),
        lambda net, x: steps(net, x, TABLE, "INT2"),
    ),
    "writable_thresholds": (
        lambda net, x: unit(
            net,
            "Thresholding_rtl",
            x,
            TABLE,
            **INT4,
            weightDataType="INT4",
            outputDataType="INT2",
            ActVal=-2,
            runtime_writeable_weights=1,
        ),
        lambda net, x: steps(net, x, TABLE, "INT2"),
    ),
    "padded_windows": (
        lambda net, x: windows(
            net, unit(net, "FMPadding_hls", x, Padding=[1, 0, 2, 1], **INT4), "INT4", Dilation=[1, 2]
        ),
        lambda net, x: net(
            "Im2Col",
            x,
            kernel_size=[2, 3],
            stride=[2, 1],
            dilations=[1, 2],
            pad_amount=[1, 0, 2, 1],
            input_shape="(1, 6, 6, 4)",
        ),
    ),
    "max_pool": (
        lambda net, x: unit(net, "StreamingMaxPool_Batch", x, PoolDim=[2, 3], dataType="INT4"),
        nchw(lambda net, x: net("MaxPool", x, kernel_shape=[2, 3], strides=[2, 3])),
    ),
    "pool": (
        lambda net, x: unit(net, "Pool_hls", windows(net, x, "INT4"), Function="MaxPool", KernelSize=[2, 3], **POOL),
        nchw(lambda net, x: net("MaxPool", x, kernel_shape=[2, 3], strides=[2, 1])),
    ),
    "average_pool": (
        lambda net, x: unit(
            net,
            "Pool_Batch",
            windows(net, x, "INT4"),
            Function="QuantAvgPool",
            KernelSize=[2, 3],
            AccumBits=7,
            Size=3,
            **POOL,
        ),
        nchw(
            lambda net, x: net("Floor", net("Div", net("Conv", x, np.ones((4, 1, 2, 3)), group=4, strides=[2, 1]), 8))
        ),
    ),
    "global_sum": (
        lambda net, x: unit(net, "GlobalAccPool_hls", x, **INT4),
        lambda net, x: net("ReduceSum", x, net.ints([1, 2])),
    ),
    "channelwise_add": (
        lambda net, x: unit(
            net, "ChannelwiseOp_hls", x, FACTORS, Func="add", **INT4, paramDataType="INT3", outputDataType="INT5"
        ),
        lambda net, x: net("Add", x, FACTORS),
    ),
    "channelwise_mul": (
        lambda net, x: unit(
            net, "ChannelwiseOp_Batch", x, FACTORS, Func="mul", **INT4, paramDataType="INT3", outputDataType="INT6"
        ),
        lambda net, x: net("Mul", x, FACTORS),
    ),
    "branches": (
        lambda net, x: unit(
            net,
            "AddStreams_hls",
            *unit(net, "DuplicateStreams_hls", unit(net, "StreamingFIFO_rtl", x, dataType="INT4"), outputs=2, **INT4),
            **INT4,
        ),
        lambda net, x: net("Add", x, x),
    ),
    "concat": (
        lambda net, x: unit(net, "StreamingConcat_hls", x, x, **INT4),
        lambda net, x: net("Concat", x, x, axis=3),
    ),
    "down_sampler": (
        lambda net, x: unit(net, "DownSampler_hls", x, Stride=2, **INT4),
        nchw(lambda net, x: net("MaxPool", x, kernel_shape=[1, 1], strides=[2, 2])),
    ),
    "up_sampler": (
        lambda net, x: unit(net, "UpsampleNearestNeighbour_hls", x, OFMDim=12, IFMDim=6, **INT4),
        lambda net, x: net("Resize", x, "", [1, 2, 2, 1], mode="nearest"),
    ),
    "label_select": (
        lambda net, x: unit(net, "LabelSelect_hls", x, K=1, **INT4),
        lambda net, x: net("Cast", net("ArgMax", x, axis=3), to=1),
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_the_other_nodes(tmp_path, name):
    same(tmp_path, np.random.default_rng(0).integers(-8, 8, (1, 6, 6, 4)), "INT4", *OTHERS[name])


def layer(table=((-1, 0, 3), (0, 1, 2)), weights=WEIGHTS, **changes):
    """Its sums lie in -6..6."""
    net = Net()
    types = {"inputDataType": "UINT2", "weightDataType": "INT2", "outputDataType": "UINT2", "accDataType": "INT4"}
    unit(net, "MVAU_hls", net.input((1, 3), "UINT2"), weights, table, MW=3, MH=2, **types | changes)
    return net


@pytest.mark.parametrize(
    ("changes", "broken"),
    [
        ({}, []),
        ({"accDataType": "INT3"}, ["matmul.acc"]),
        ({"accDataType": "UINT8", "table": [[0, 1, 2]]}, ["matmul.acc"]),
        ({"table": [[0, 1, 8]]}, ["thresholds"]),
        ({"ActVal": 1}, ["output"]),
        ({"outputDataType": "BIPOLAR"}, ["output"]),
        ({"noActivation": 1, "outputDataType": "INT3"}, ["output"]),
        ({"inputDataType": "INT2"}, ["input"]),
        ({"weightDataType": "TERNARY"}, ["weights"]),
        ({"weightDataType": "BIPOLAR", "weights": np.eye(3, 2)}, ["weights"]),
        ({"runtime_writeable_weights": 1}, ["matmul.acc"]),
        ({"runtime_writeable_weights": 1, "accDataType": "INT6"}, []),
    ],
)
def test_each_declared_type_is_a_claim(tmp_path, changes, broken):
    report = prover.prove(layer(**changes).save(tmp_path))
    assert [result.site for result in report.claims if result.verdict != "proved"] == broken
    assert report.verdict == ("refuted" if broken else "proved")


def test_writable_weights_are_any_of_their_type_but_a_run_keeps_the_stored_ones(tmp_path):
    path = layer(runtime_writeable_weights=1).save(tmp_path)
    (result,) = sums(prover.prove(path))
    found = result.counterexample
    assert result.proved == (-18, 9) and set(found.inputs["c0"].flat) <= {-2, -1, 0, 1}
    assert (found.inputs["x"] @ found.inputs["c0"])[found.index] == found.value
    for inputs, weights in (found.inputs, found.inputs["c0"]), ({"x": found.inputs["x"]}, WEIGHTS):
        acc = prover.run(path, inputs, every_tensor=True)["MVAU_hls_0_out0.acc"]
        np.testing.assert_array_equal(acc, inputs["x"] @ weights)


def test_thresholding_may_take_floats(tmp_path):
    net, types = Net(), {"inputDataType": "FLOAT32", "weightDataType": "FLOAT32", "outputDataType": "UINT2"}
    y = unit(net, "Thresholding_rtl", net.input((1, 3)), [[-0.5, 0.25, 1.5]], **types)
    assert prover.run(net.save(tmp_path), {"x": [[-0.6, 0.25, 9]]})[y].tolist() == [[0, 2, 3]]
    assert prover.prove(net.save(tmp_path)).verdict == "proved"


def broken(folder, net):
    report = prover.prove(net.save(folder))
    assert not report.not_modelled
    return [result.site for result in report.claims if result.verdict != "proved"]


@pytest.mark.parametrize(
    ("op", "changes", "sites"),
    [
        ("Thresholding_rtl", {}, []),
        ("Thresholding_hls", {"inputDataType": "INT5"}, ["comparand"]),
        ("Thresholding_rtl", {"inputDataType": "INT5"}, ["comparand"]),
        # The RTL unit saturates an unsigned input.
        ("Thresholding_hls", {"inputDataType": "UINT8", "weightDataType": "UINT3"}, ["comparand"]),
        ("Thresholding_rtl", {"inputDataType": "UINT8", "weightDataType": "UINT3"}, []),
        ("Thresholding_rtl", {"inputDataType": "UINT2", "table": [-1, 1, 2]}, ["thresholds.sign"]),
        ("Thresholding_hls", {"inputDataType": "UINT2", "table": [-1, 1, 2]}, ["thresholds.sign"]),
        ("Thresholding_rtl", {"weightDataType": "UINT4", "table": [0, 1, 8]}, ["thresholds.sign"]),
        ("Thresholding_rtl", {"table": [2, 0, 1]}, ["order"]),
        ("Thresholding", {"table": [2, 0, 1]}, ["order"]),
        ("Thresholding", {"table": [2, 0, 1], "preferred_impl_style": "hls"}, []),
        ("Thresholding_rtl", {"table": [0]}, ["steps"]),
        ("Thresholding_rtl", {"table": [0, 1]}, []),
        ("Thresholding_rtl", {"table": [0, 1], "inputDataType": "UINT2"}, ["padding"]),
        ("Thresholding_rtl", {"table": [0, 1], "weightDataType": "UINT4"}, ["padding"]),
        ("Thresholding_rtl", {"table": [0, 1], "PE": 2}, ["lanes"]),
        ("Thresholding_rtl", {"table": [0, 1], "PE": 2, "outputDataType": "INT2", "ActVal": -1}, []),
        ("Thresholding_hls", {"table": [0], "outputDataType": "BIPOLAR", "ActVal": -1}, ["ActVal"]),
    ],
)
def test_each_unit_treats_a_thresholding_s_types_in_its_own_way(tmp_path, op, changes, sites):
    net, options = Net(), {**INT4, "weightDataType": "INT4", "outputDataType": "UINT2", "table": [0, 1, 2]} | changes
    unit(net, op, net.input((1, 2)), [options.pop("table")], **options)
    assert broken(tmp_path, net) == sites


@pytest.mark.parametrize(
    ("changes", "sites"),
    [
        ({}, []),
        ({"weightDataType": "UINT4", "weight": 8}, ["weights.sign"]),
        ({"weightDataType": "UINT4"}, []),
        ({"weightDataType": "INT9"}, ["weights.bits"]),
        ({"inputDataType": "UINT9"}, ["input.bits"]),
        ({"runtime_writeable_weights": 1}, ["weights.narrow"]),
        ({"runtime_writeable_weights": 1, "weight": -8}, []),
    ],
)
def test_the_rtl_matrix_unit_has_limits_of_its_own(tmp_path, changes, sites):
    net, options = Net(), {**INT4, "weightDataType": "INT4", "outputDataType": "INT16", "weight": 7} | changes
    unit(
        net,
        "MVAU_rtl",
        net.input((1, 2)),
        np.full((2, 1), options.pop("weight")),
        MW=2,
        MH=1,
        noActivation=1,
        **options,
    )
    assert broken(tmp_path, net) == sites


@pytest.mark.parametrize(
    ("op", "options", "sites"),
    [
        ("AddStreams_hls", {"inputDataType": "INT32"}, []),
        ("AddStreams_hls", {**INT4, "outputDataType": "INT4"}, ["output"]),
        ("StreamingEltwise_hls", {"inputDataType0": "UINT4", "inputDataType1": "UINT2", "eltwiseOp": "Sub"}, []),
        (
            "StreamingEltwise_hls",
            {"inputDataType0": "BINARY", "inputDataType1": "BINARY", "eltwiseOp": "Sub"},
            ["add.acc"],
        ),
        ("StreamingEltwise_hls", {"inputDataType0": "UINT4", "inputDataType1": "INT4"}, ["types", "add.acc"]),
    ],
)
def test_a_sum_of_streams_must_fit_the_type_that_finn_gives_it(tmp_path, op, options, sites):
    net = Net()
    unit(net, op, net.input((1, 2)), net.input((1, 2), name="y"), **options)
    assert broken(tmp_path, net) == sites


def test_a_unit_that_takes_a_bipolar_bit_for_a_number_is_not_modelled(tmp_path):
    net = Net()
    unit(net, "LabelSelect_hls", net.input((1, 2)), K=1, inputDataType="BIPOLAR")
    report = prover.prove(net.save(tmp_path))
    assert report.verdict == "unknown" and "whose bit it takes for a number" in report.warnings[0]


def written(folder, capsys, net):
    """The attributes of each node after `prove widths -o`, which changes no output."""
    path, output = net.save(folder), folder / "sized.onnx"
    assert command(capsys, "widths", path, "-o", output, "--out", folder / "out").code == 0
    assert prover.prove(output).verdict == "proved"
    for x in itertools.product((0, 1, 3), repeat=3):
        before, after = (prover.run(model, {"x": np.array([x], np.float32)}) for model in (path, output))
        assert all(np.array_equal(before[name], after[name]) for name in before)
    return [{a.name: a.s.decode() for a in node.attribute} for node in onnx.load(output).graph.node]


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"accDataType": "INT2"}, "INT4"),
        ({"table": [[-900, 0, 900]]}, "INT4"),
        ({"weights": [[1, 0], [0, 1], [0, 0]], "table": [[-5, 1, 3]]}, "UINT2"),
        # Clipped to 3, the last threshold would fire.
        ({"weights": [[1, 0], [0, 1], [0, 0]], "table": [[-5, 1, 4]]}, "UINT3"),
    ],
)
@pytest.mark.slow
def test_the_written_accumulator_is_the_narrowest_that_keeps_every_threshold_s_effect(tmp_path, capsys, changes, kind):
    assert written(tmp_path, capsys, layer(**changes))[0]["accDataType"] == kind


def test_with_no_thresholds_the_output_s_type_is_narrowed_unless_a_stream_s_width_hangs_on_it(tmp_path, capsys):
    for op, kind in ("LabelSelect_hls", "INT4"), ("StreamingFIFO_rtl", "INT32"):
        net = layer(noActivation=1, outputDataType="INT32", accDataType="INT32")
        unit(net, op, "MVAU_hls_0_out0", K=1, inputDataType="INT32")
        first, second = written(tmp_path, capsys, net)
        assert (first["accDataType"], first["outputDataType"], second["inputDataType"]) == ("INT4", kind, kind)


@pytest.mark.parametrize("op", ["Thresholding_hls", "Thresholding_rtl"])
@pytest.mark.parametrize(
    ("table", "writable", "kinds"),
    [
        ([-10, 1, 3], 0, ("UINT2", "UINT2")),
        ([-10, 1, 50], 0, ("UINT2", "UINT3")),
        ([-10, 1, 3], 1, ("INT3", "INT32")),
    ],
)
@pytest.mark.slow
def test_a_thresholding_s_types_follow_the_sum_before_it(tmp_path, capsys, op, table, writable, kinds):
    net = layer(weights=[[1, 0], [0, 1], [0, 0]], noActivation=1, outputDataType="INT32")
    types = {"inputDataType": "INT32", "weightDataType": "INT32", "outputDataType": "UINT2"}
    unit(net, op, "MVAU_hls_0_out0", [table], runtime_writeable_weights=writable, **types)
    second = written(tmp_path, capsys, net)[1]
    assert (second["inputDataType"], second["weightDataType"]) == kinds


def test_a_model_that_its_widths_do_not_mend_is_not_written(tmp_path, capsys):
    path, output = layer(weightDataType="TERNARY").save(tmp_path), tmp_path / "sized.onnx"
    ran = command(capsys, "widths", path, "-o", output, "--out", tmp_path / "out")
    assert ran.code == 1 and "the weights must fit weightDataType" in " ".join(ran.err.split())
    assert not output.exists()


def test_a_model_with_no_type_to_write_says_so(tmp_path, capsys):
    net = Net()
    net("MatMul", net.quant(net.input((1, 3)), 0.3), WEIGHTS)
    ran = command(capsys, "widths", net.save(tmp_path), "-o", tmp_path / "sized.onnx", "--out", tmp_path / "out")
    assert ran.code == 2 and "no sum of this model has a type to write" in ran.err
    assert not (tmp_path / "sized.onnx").exists()


def test_the_table_and_the_page_show_the_bits_saved(tmp_path, capsys):
    page = tmp_path / "page.html"
    ran = command(
        capsys, "widths", layer(accDataType="INT14").save(tmp_path), "--html", page, "--out", tmp_path / "out"
    )
    assert ["MVAU_hls_0", "14", "4", "4", "10"] in [line.split()[1:] for line in ran.out.splitlines()]
    assert "Bits saved" in page.read_text() and '<td class="number">10</td>' in page.read_text()
