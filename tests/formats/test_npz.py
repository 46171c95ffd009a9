"""Arrays by name, against numpy's own reader and writer."""

import io

import numpy as np
import pytest

from prover import InputError
from prover.formats.npz import pack_arrays, parse_arrays

ARRAYS = {
    "serving/x:0": np.arange(6, dtype=np.int8).reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3)),
    "größe": np.array(2**64 - 1, np.uint64),
    "mask": np.array([True, False]),
    "scale": np.array([0.5], np.float32),
}


def described(arrays):
    return {name: (array.dtype, array.tolist()) for name, array in arrays.items()}


def saved(save, *args, **kwargs):
    save(file := io.BytesIO(), *args, **kwargs)
    return file.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_it_reads_what_numpy_writes(save):
    assert described(parse_arrays(saved(save, **ARRAYS))) == described(ARRAYS)


def test_a_bare_array_has_no_name():
    assert described(parse_arrays(saved(np.save, ARRAYS["fortran"]))) == described({"": ARRAYS["fortran"]})


def test_numpy_reads_what_it_writes_under_any_name():
    arrays = ARRAYS | {"file": np.array([1]), "allow_pickle": np.array([2]), "x.npy": np.array([3])}
    data = pack_arrays(arrays)
    assert described(np.load(io.BytesIO(data))) == described(parse_arrays(data)) == described(arrays)


def header_only(shape):
    return saved(np.lib.format.write_array_header_1_0, {"descr": "<i8", "fortran_order": False, "shape": shape})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"1,2,3\n", "not an .npz"),
        (saved(np.savez, **ARRAYS)[:-30], "cannot be read"),
        (saved(np.savez, x=np.array([{}], object)), "'x' holds object"),
        (header_only((1 << 30,)), "needs 8589934592 bytes"),
        (header_only((-1,)), "cannot be read"),
    ],
    ids=["text", "cut", "pickled", "a shape past the file's size", "a negative shape"],
)
def test_bad_files(data, words):
    with pytest.raises(InputError, match=words):
        parse_arrays(data)
