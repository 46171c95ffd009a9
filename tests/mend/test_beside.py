"""What lies beside a mended model, or behind it in its file, stays whole."""

import io
import shutil
import struct
import subprocess
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema

import prover
from tests.mend.test_files import assert_same_on_onnxruntime, labelled, qdq_pair, tree_of, two_convs
from tests.support.tflite_files import model, pack

MEMBERS = {"labels.txt": b"cat\ndog\n", "größen.txt": b"1\n" * 99}


def save(path, location):
    path.parent.mkdir(exist_ok=True)
    onnx.save(qdq_pair("constants"), path, save_as_external_data=True, location=location, size_threshold=0)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("bits", "taken"), [(17, "out.onnx.data"), (32, "weights")], ids=["mended", "copied"])
@pytest.mark.parametrize("kind", ["file", "link", "folder"])
def test_external_data_takes_no_other_file_s_place(tmp_path, bits, taken, kind):
    save(source := tmp_path / "in/m.onnx", "weights")
    (tmp_path / "theirs").write_bytes(b"another model's")
    make = {"file": lambda to: shutil.copy(tmp_path / "theirs", to), "link": lambda to: to.symlink_to("theirs")}
    make.get(kind, lambda to: to.mkdir())(tmp_path / taken)
    before = contents(tmp_path)
    output = tmp_path / "out.onnx"
    assert prover.fix(source, output, bits=bits).verdict == "proved"
    assert before.items() < (after := contents(tmp_path)).items() and len(after) == len(before) + 2
    assert prover.fix(source, output, bits=bits).verdict == "proved" and contents(tmp_path) == after
    assert prover.prove(output, bits=bits).verdict == "proved"
    onnxruntime.InferenceSession(output)
    assert_same_on_onnxruntime(qdq_pair("constants"), onnx.load(output))


def test_a_renamed_result_keeps_its_data(tmp_path, shared):
    folder = shared / "data/mishaps/external"
    prover.fix(folder / "a.onnx", tmp_path / "out.onnx", bits=16, max_steps=255)
    first = onnx.load((tmp_path / "out.onnx").rename(tmp_path / "first.onnx"))
    prover.fix(folder / "b.onnx", tmp_path / "out.onnx", bits=16, max_steps=255)
    assert (tmp_path / "out.onnx.data").exists()
    assert onnx.load(tmp_path / "first.onnx") == first != onnx.load(tmp_path / "out.onnx")


def test_data_that_is_named_by_way_of_its_own_folder_is_copied_beside_the_output(tmp_path):
    save(source := tmp_path / "in/m.onnx", "weights")
    proto = onnx.load(source, load_external_data=False)
    for entry in (entry for tensor in proto.graph.initializer for entry in tensor.external_data):
        entry.value = entry.value.replace("weights", "../in/weights")
    source.write_bytes(proto.SerializeToString())
    before = contents(tmp_path)
    output = tmp_path / "far/away/out.onnx"
    assert prover.fix(source, output, bits=32).verdict == "proved"
    assert contents(tmp_path).keys() - before.keys() == {output, output.with_name("out.onnx.data")}
    assert_same_on_onnxruntime(qdq_pair("constants"), onnx.load(output))


def test_a_copy_does_not_take_the_name_of_its_data(tmp_path):
    save(source := tmp_path / "in/m.onnx", "weights")
    with pytest.raises(prover.InputError, match="name of the model's external data"):
        prover.fix(source, tmp_path / "weights", bits=32)
    assert not (tmp_path / "weights").exists()


def with_archive(data, compression=zipfile.ZIP_STORED):
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a", compression) as archive:
        archive.comment = b"a comment"
        for name, text in MEMBERS.items():
            archive.writestr(name, text)
    return file.getvalue()


def names_by_offsets(data):
    """As a reader finds them that takes each offset from the start of the file."""
    count, _, place = struct.unpack_from("<HII", data, data.rindex(b"PK\5\6") + 10)
    for _ in range(count):
        assert data[place : place + 4] == b"PK\1\2"
        *lengths, start = struct.unpack_from("<3H8xI", data, place + 28)
        assert data[start : start + 4] == b"PK\3\4"
        yield data[start + 30 : start + 30 + lengths[0]].decode()
        place += 46 + sum(lengths)


@pytest.mark.parametrize(
    "append",
    [with_archive, lambda data: with_archive(data, zipfile.ZIP_DEFLATED), lambda data: data + with_archive(b"")],
    ids=["stored", "deflated", "joined by cat"],
)
def test_an_archive_of_labels_has_its_true_offsets(mended, append):
    _, result = mended(original := append(pack(labelled(model(*two_convs())))), bits=17)
    archive = zipfile.ZipFile(io.BytesIO(result))
    assert {name: archive.read(name) for name in archive.namelist()} == MEMBERS and archive.comment == b"a comment"
    assert len(result) > len(original) and list(names_by_offsets(result)) == list(MEMBERS)


def test_buffers_behind_the_flatbuffer_and_an_archive_behind_them(mended, tmp_path):
    tree, tail = model(*two_convs()), b""
    for buffer in (buffer for buffer in tree.buffers if buffer.data is not None):
        buffer.offset, buffer.size = 4096 + len(tail), len(buffer.data)
        tail += bytes(buffer.data) + bytes(-buffer.size % 16)
        buffer.data = None
    _, result = mended(original := with_archive(pack(tree).ljust(4096, b"\0") + tail), bits=17, runtime="litert")
    assert len(result) > len(original) and list(names_by_offsets(result)) == list(MEMBERS)
    for old, new in zip(tree.buffers, tree_of(result).buffers, strict=False):
        assert new.size == old.size and new.offset == (old.offset and old.offset + len(result) - len(original))
    if shutil.which("unzip"):  # which exits with 1 if an offset is stale
        (tmp_path / "m.zip").write_bytes(result)
        subprocess.run(["unzip", "-tq", tmp_path / "m.zip"], check=True)


def test_the_shared_archive_of_labels(mended, shared):
    _, result = mended(original := (shared / "data/mishaps/labels_archive.tflite").read_bytes())
    assert len(result) > len(original) and list(names_by_offsets(result)) == ["labels.txt"]


def test_an_archive_within_a_buffer_is_left_alone(mended):
    tree = model(*two_convs())
    tree.buffers.append(buffer := schema.BufferT())
    buffer.data = np.frombuffer(archive := with_archive(b""), np.uint8)
    _, result = mended(original := pack(tree), bits=17)
    assert zipfile.is_zipfile(io.BytesIO(original))
    assert bytes(tree_of(result).buffers[len(tree.buffers) - 1].data) == archive and result.endswith(original[-99:])


def test_compiled_code_is_not_moved(mended):
    tree = model(*two_convs())
    tree.operatorCodes.append(code := schema.OperatorCodeT())
    code.builtinCode, code.deprecatedBuiltinCode, code.customCode = 32, 32, "DISPATCH_OP"
    tree.subgraphs[0].operators[1].opcodeIndex = len(tree.operatorCodes) - 1
    report, _ = mended(pack(tree), bits=17, ignore="DISPATCH_OP")
    assert "NPU" in report.unmended[0].reason
