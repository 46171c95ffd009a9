"""The mended file is the user's own, with nothing lost, and the real runtimes load it."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

import prover
from tests.support.flow_onnx import Graph
from tests.support.onnx_models import SIGNED, Net, runtime
from tests.support.tflite_files import Op, T, constant, model, pack, write
from tests.support.tflite_runtimes import DEFAULT_KERNELS, RUNTIMES, read

ONE, ZERO = np.float32(1), np.uint8(0)
WEIGHTS = np.int8([[126, 126, 126, 126], [1, -3, 5, 7]])
"""The first channel needs 17 or 18 bits, and can be halved without loss."""
PIXELS = np.random.default_rng(0).integers(0, 256, (1, 4, 5, 5), np.uint8)
TFLITE_PIXELS = {"t0": PIXELS.view(np.int8).transpose(0, 2, 3, 1).copy()}


def conv(x, weights, bias):
    y = T("int8", (1, 5, 5, 2), 1000.0)
    return Op("CONV_2D", [x, weights, bias], [y], "Conv2D", {"padding": 1, "strideH": 1, "strideW": 1})


def two_convs(scale=(1.0, 1.0)):
    """They share their constants, and only the first has an input that is large enough to fail."""
    x, quiet = T("int8", (1, 5, 5, 4), 1.0, -128), T("int8", (1, 5, 5, 4), 1.0, 0)
    constants = constant(WEIGHTS.reshape(2, 1, 1, 4), "int8", scale), constant([4, 5], "int32", scale)
    return conv(x, *constants), conv(quiet, *constants)


def tree_of(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def assert_same_on_tflite(before, after, inputs=TFLITE_PIXELS, steps=1):
    for run in (RUNTIMES | DEFAULT_KERNELS).values():
        for old, new in zip(run(before, inputs).values(), run(after, inputs).values(), strict=True):
            assert np.abs(old.astype(int) - new).max() <= steps and len(np.unique(old)) > 5


def test_private_constants_are_changed_where_they_lie(mended):
    _, result = mended(original := write(two_convs()[0]), bits=17)
    assert len(result) == len(original) and 4 < sum(a != b for a, b in zip(original, result, strict=True)) <= 16
    assert_same_on_tflite(original, result)


def test_one_scale_becomes_one_for_each_channel_and_the_weights_keep_their_buffer(mended):
    report, result = mended(original := write(two_convs(1.0)[0]), bits=17)
    old, new = tree_of(original), tree_of(result)
    assert new.subgraphs[0].tensors[1].quantization.scale.tolist() == [2, 1] and report.changes[0].channels == (0,)
    assert len(new.buffers) == len(old.buffers)
    assert_same_on_tflite(original, result)


@pytest.mark.parametrize("shared_part", ["tensor", "buffer"])
def test_shared_tflite_constants_are_copied(mended, shared_part):
    first, second = two_convs()
    if shared_part == "buffer":
        second.inputs[1:] = map(replace, second.inputs[1:])
    tree = model(first, second)
    tensors, (ours, theirs) = tree.subgraphs[0].tensors, (op.inputs for op in tree.subgraphs[0].operators)
    for slot in 1, 2:
        tensors[theirs[slot]].buffer = tensors[ours[slot]].buffer
    report, result = mended(original := pack(tree), bits=17)
    assert [change.node for change in report.changes] == [0]
    assert_same_on_tflite(original, result, TFLITE_PIXELS | {"t4": TFLITE_PIXELS["t0"]})


def labelled(tree, name=b"TFLITE_METADATA"):
    entry, buffer, signature = schema.MetadataT(), schema.BufferT(), schema.SignatureDefT()
    entry.name, entry.buffer, buffer.data = name, len(tree.buffers), np.frombuffer(b"about this model", np.uint8)
    signature.signatureKey = "serve"
    for side in "inputs", "outputs":
        end = schema.TensorMapT()
        end.name, end.tensorIndex = side, getattr(tree.subgraphs[0], side)[0]
        setattr(signature, side, [end])
    tree.buffers.append(buffer)
    tree.metadata, tree.signatureDefs, tree.description = [entry], [signature], "a description"
    return tree


def test_metadata_signatures_and_labels_survive_new_tensors(mended):
    file = io.BytesIO(pack(labelled(model(*two_convs()))))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    _, result = mended(file.getvalue(), bits=17)
    tree = tree_of(result)
    assert bytes(tree.buffers[tree.metadata[0].buffer].data) == b"about this model"
    assert tree.description == b"a description" and len(tree.subgraphs[0].tensors) == 8
    assert zipfile.ZipFile(io.BytesIO(result)).read("labels.txt") == b"cat\ndog\n"
    assert list(Interpreter(model_content=result).get_signature_list()) == ["serve"]  # which verifies the flatbuffer
    old, new = (buffer_starts(data) for data in (file.getvalue(), result))
    assert [start % 16 for start in new] == [start % 16 for start in old] + [0, 0]


def buffer_starts(data):
    root = schema.Model.GetRootAs(data, 0)
    tables = [root.Buffers(n)._tab for n in range(root.BuffersLength()) if root.Buffers(n).DataLength()]
    return [table.Vector(table.Offset(4)) for table in tables]


def test_a_memory_plan_allows_no_new_tensor(mended):
    report, _ = mended(pack(labelled(model(*two_convs()), b"OfflineMemoryAllocation")), bits=17)
    assert "plans the memory" in report.unmended[0].reason


@pytest.mark.parametrize("count", [1, 2])
def test_buffers_behind_the_flatbuffer(mended, count):
    tree = model(*two_convs()[:count])
    inline, tail = pack(tree), b""
    for buffer in tree.buffers[1:]:
        buffer.offset, buffer.size = 4096 + len(tail), len(buffer.data)
        tail, buffer.data = tail + bytes(buffer.data).ljust(16, b"\0"), None
    _, result = mended(pack(tree).ljust(4096, b"\0") + tail, bits=17, runtime="litert")
    inputs = TFLITE_PIXELS | {"t4": TFLITE_PIXELS["t0"]}
    for old, new in zip(*(RUNTIMES["litert"](data, inputs).values() for data in (inline, result)), strict=True):
        assert np.abs(old.astype(int) - new).max() <= 1


@pytest.mark.parametrize("form", ["xxd", "string", "utf-16"])
def test_a_c_array_comes_back_as_one(tmp_path, form):
    data = write(*two_convs())
    numbers, string = ", ".join(map(hex, data)), "".join(f"\\x{byte:02x}" for byte in data)
    body = f'"{string}"' if form == "string" else f"{{{numbers}}}"
    size = len(data) + (form == "string")
    head, encoding = "// r\xe9seau\r\nalignas(16) const unsigned char g[", "utf-16" if form == "utf-16" else "utf-8"
    (tmp_path / "m.cc").write_bytes(f"{head}{size}] = {body};\r\nconst int g_len = {len(data)};\r\n".encode(encoding))
    for name in "out.cc", "out.tflite":
        assert prover.fix(tmp_path / "m.cc", tmp_path / name, bits=17).changes
    text, result = (tmp_path / "out.cc").read_bytes().decode(encoding), (tmp_path / "out.tflite").read_bytes()
    assert text.startswith(f"{head}{len(result) + (form == 'string')}] = ")
    assert text.endswith(f";\r\nconst int g_len = {len(result)};\r\n") and len(result) > len(data)
    assert prover.prove(tmp_path / "out.cc", bits=17).verdict == "proved"


def qdq(net, x, weights, bias):
    result = net("Conv", net("DequantizeLinear", x, ONE, ZERO), weights, bias)
    return net("QuantizeLinear", result, ONE * 1000, ZERO)


def qdq_pair(share):
    """Only the first layer fails. The second shares the DequantizeLinear nodes, or just their constants."""
    net = Net()
    x, scale = net.input("uint8", PIXELS.shape), net.constant(ONE)
    stored = net.constant(WEIGHTS.reshape(2, 4, 1, 1)), net.constant(np.int32([4, 5]))
    first = [net("DequantizeLinear", each, scale) for each in stored]
    second = first if share == "nodes" else [net("DequantizeLinear", each, scale) for each in stored]
    quiet = net("Min", x, np.uint8(99))
    return net.model(qdq(net, x, *first), qdq(net, quiet, *second), net("Mul", net("Cast", x, to=1), scale))


def assert_same_on_onnxruntime(before, after, steps=1, more=()):
    """On pixels so small that no CPU saturates a pair of products."""
    old, new = (runtime(each, settings=SIGNED)({"x": PIXELS // 2, **dict(more)}) for each in (before, after))
    assert all(np.abs(old[name].astype(int) - new[name]).max() <= steps for name in old)
    assert all(len(np.unique(values)) > 5 for values in old.values())


def with_constant_nodes(net):
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in net.graph.initializer] + [*net.graph.node]
    del net.graph.initializer[:], net.graph.node[:]
    net.graph.node.extend(nodes)


def with_ir_3(net):
    net.ir_version = 3
    net.graph.input.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in net.graph.initializer)


def with_listed_values(net):
    for tensor in net.graph.initializer:
        values = numpy_helper.to_array(tensor)
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, values.ravel().tolist()))
        net.graph.value_info.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def without_names(net):
    for node in net.graph.node:
        node.name = ""


@pytest.mark.parametrize("options", [{"bits": 17}, {"profiles": "x86-avx2"}])
@pytest.mark.parametrize(
    ("share", "save"),
    [("nodes", with_constant_nodes), ("nodes", with_ir_3), ("constants", with_listed_values), ("nodes", without_names)],
)
def test_shared_onnx_constants_are_copied(mended, share, save, options):
    save(original := qdq_pair(share))
    helper.set_model_props(original, {"author": "someone"})
    report, result = mended(original, **options)
    assert len({change.node for change in report.changes}) == 1, report.unmended
    assert result.metadata_props == original.metadata_props and result.graph.output == original.graph.output
    assert_same_on_onnxruntime(original, result, report.changes[0].steps)


def test_weights_that_are_also_inputs_stay_so(mended):
    net = Net()
    net("MatMulInteger", net.input("uint8", (5, 4)), weights := net.constant(WEIGHTS.T))
    net.input("int8", (4, 2), weights)
    report, result = mended(net.model(), profiles="x86-avx2")
    assert report.assumptions and result.graph.input[1].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    x = PIXELS[0, :, 0].T.copy()
    assert np.array_equal(*runtime(result)({"x": x}).values(), x.astype(int) @ WEIGHTS.T)


def branches(names):
    outer, sides = Graph(), []
    x = outer.input("uint8", PIXELS.shape, "x")
    for name, weights in zip(names, (WEIGHTS, WEIGHTS[::-1]), strict=True):
        side = Graph(outer)
        side.initialisers.append(numpy_helper.from_array(weights.reshape(2, 4, 1, 1), name))
        sides.append(side.subgraph(side("QLinearConv", x, ONE, ZERO, name, ONE, np.int8(0), ONE * 1000, ZERO)))
    return outer.model(outer("If", outer.input("bool", (), "which"), then_branch=sides[0], else_branch=sides[1]))


def test_layers_in_branches(mended):
    report, result = mended(original := branches("vw"), bits=17)
    assert sorted(change.channels for change in report.changes) == [(0,), (1,)], report.unmended
    for which in True, False:
        assert_same_on_onnxruntime(original, result, more={"which": np.array(which)})
    assert "several subgraphs" in mended(branches("ww"), bits=17)[0].unmended[0].reason


@pytest.mark.parametrize(("one_file", "folder"), [(True, "."), (False, "other")])
@pytest.mark.parametrize("bits", [17, 32])
def test_external_data_goes_with_the_model_and_the_old_stays(tmp_path, one_file, folder, bits):
    original, output = qdq_pair("constants"), tmp_path / folder / "out.onnx"
    external = {"save_as_external_data": True, "all_tensors_to_one_file": one_file, "size_threshold": 0}
    onnx.save(qdq_pair("constants"), tmp_path / "in.onnx", **external)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert bool(prover.fix(tmp_path / "in.onnx", output, bits=bits).changes) == (bits == 17)
    assert all(path.read_bytes() == data for path, data in before.items())
    for path in before if bits == 17 or folder != "." else ():
        path.unlink()
    onnxruntime.InferenceSession(output)
    assert_same_on_onnxruntime(original, onnx.load(output))


def test_the_data_of_an_unread_tensor_is_not_fetched_from_outside_the_folder(tmp_path):
    net = qdq_pair("constants")
    stray = net.training_info.add().algorithm.initializer.add(name="stray", data_type=1, data_location=1)
    stray.external_data.add(key="location", value="../elsewhere")
    (tmp_path / "in").mkdir()
    (tmp_path / "elsewhere").write_bytes(b"1234")
    (tmp_path / "in/m.onnx").write_bytes(net.SerializeToString())
    with pytest.raises(prover.InputError, match="outside the model's folder"):
        prover.fix(tmp_path / "in/m.onnx", tmp_path / "out.onnx", bits=17)


def test_a_sum_that_floats_scale_moves_by_steps_of_the_original_sum(mended):
    net = Net()
    operands = net.input("uint8", (5, 4)), WEIGHTS.T - np.int8([1, 0]), ONE, np.float32([1, 1])
    net("com.microsoft.MatMulIntegerToFloat", *operands)
    report, result = mended(net.model(), bits=17, max_steps=1000)
    before, after = (
        runtime(each)({"x": np.full((5, 4), 255, np.uint8)}).popitem()[1] for each in (net.model(), result)
    )
    assert np.abs(before - after).max() <= report.changes[0].steps < 10


def test_a_converted_model_is_mended_as_its_file_is(tmp_path):
    prover.save(read(original := write(*two_convs(1.0))), tmp_path / "m.whg")
    report = prover.fix(tmp_path / "m.whg", tmp_path / "out.whg", bits=17)
    inputs = TFLITE_PIXELS | {"t4": TFLITE_PIXELS["t0"]}
    ours, theirs = prover.run(tmp_path / "out.whg", inputs), RUNTIMES["micro"](original, inputs)
    assert [(change.kind, change.channels) for change in report.changes] == [("rescale", (0,))]
    assert all(np.abs(ours[name].astype(int) - theirs[name]).max() <= 1 for name in theirs)


def test_a_built_graph_with_free_sizes_and_one_with_state(tmp_path):
    free, kept = prover.Builder(), prover.Builder()
    picture = free.conv(free.input(4, 0, 255), WEIGHTS.reshape(2, 4, 1, 1), padding=1, shift=9, name="y")
    memory = kept.state([0] * 4, bits=16)
    summed = kept.dense(memory, WEIGHTS, shift=9, name="y")
    kept.assign(memory, kept.input([4], 0, 255))
    for graph, x in (free.build(picture), PIXELS[0]), (kept.build(summed), PIXELS.reshape(-1, 4)):
        report = prover.fix(graph, tmp_path / "out.whg", bits=17)
        before, after = (prover.run(each, {"x": x})["y"] for each in (graph, tmp_path / "out.whg"))
        assert np.array_equal(before, after) and report.changes[0].steps == 0 and report.comparisons
