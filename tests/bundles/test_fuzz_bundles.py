"""Changes one value in a bundle's files, and mends the hashes. Both commands reject it, or prove only what is true."""

import io
import json
import random
from collections import defaultdict

import numpy as np
import pytest

from prover_checker import bundle
from tests.support.bundles import copy_of, mend, two_kernels, whg_check
from tests.support.documents import command, replaced
from tests.support.soundness import assert_claims_hold

BOTH = "--runtime", "micro", "--runtime", "litert"
ANYTHING = [None, True, False, 0, -1, 1 << 70, 0.5, float("nan"), "", "a\nb\0", "../", "proved", [], [[]], {}, {"": 0}]


def places(value, path=(), field=()):
    """Each path, its value, and a name that the same field of every record has."""
    entries = value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    for key, inner in entries:
        name = (*field, "*" if type(key) is int or field[-1:] == ("files",) else key)
        yield [*path, key], inner, name
        yield from places(inner, (*path, key), name)


def near(value):
    match value:
        case int():
            return [value - 1, value + 1, float(value), str(value), [value]]
        case [*entries]:
            return [entries[1:], entries + entries[-1:], entries[::-1]]
        case {**entries}:
            fewer = [{k: v for k, v in entries.items() if k != key} for key in entries]
            return [*fewer[:8], *(entries | {key: "proved"} for key in ("type", "\0", "../", "runtimes/"))]
    return []


def changed_arrays(path, rng):
    arrays = dict(np.load(path))
    name = rng.choice(list(arrays))
    old = arrays[name]
    cast = [old.astype(dtype) for dtype in (bool, "f4", "f8", "u8", ">i4", "c8", "U9", "m8[s]", object)]
    arrays[name] = rng.choice([*cast, old[None], old.ravel()[:0], old.ravel()[0], ~old, old // 2])
    np.savez(data := io.BytesIO(), **arrays)
    return f"array {name} as {arrays[name].dtype} {arrays[name].shape}", data.getvalue()


def changes(folder, count, rng):
    """Each a file, a description and new bytes. The files take turns, and a file's fields do."""
    by_file = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.rglob("*.json")):
        for place, value, field in places(json.loads(path.read_text())):
            by_file[path][field].append((place, value))
    turns = {path: rng.sample(list(fields.values()), len(fields)) for path, fields in by_file.items()}
    files = [*turns, *(path for path in sorted(folder.rglob("*.npz")) if np.load(path).files)]
    for number in range(count):
        if (path := files[number % len(files)]) not in turns:
            yield path, *changed_arrays(path, rng)
            continue
        place, value = rng.choice(turns[path][number // len(files) % len(turns[path])])
        new = rng.choice(rng.choice([ANYTHING, near(value) or ANYTHING]))
        yield (
            path,
            f"{place} as {str(new)[:99]!r}",
            json.dumps(replaced(json.loads(path.read_text()), place, new)).encode(),
        )


def fuzz(capsys, folder, question, is_true, count):
    kept = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for path, change, data in changes(folder, count, random.Random(folder.name)):
        what = f"{path.relative_to(folder)}: {change}"
        path.write_bytes(data)
        if path.name != "manifest.json":
            mend(folder)
        code, out = whg_check(capsys, folder)
        assert "rejected" not in out.splitlines()[-1] or (code, out.count("\n")) == (1, 1), what
        if code == 0 and path.name != "statement.json":
            for _, _, files in bundle.parts(*bundle.read_files(folder)):
                assert_claims_hold(bundle.read_evidence(files))
        ran = command(capsys, "check", folder, "--model", *question, "--timeout", 20)
        assert ran.code in (1, 3) or ran.refuses() or (ran.code == 0 and is_true), f"{what}: {ran.err}"
        for each in path, folder / "manifest.json":
            each.write_bytes(kept[each])


@pytest.mark.parametrize("count", [26, pytest.param(260, marks=pytest.mark.slow)])
@pytest.mark.parametrize("bits", [16, 17])
@pytest.mark.long
def test_a_bundle_with_parts(capsys, tmp_path, bits, count):
    (model := tmp_path / "m.tflite").write_bytes(two_kernels())
    question, folder = (model, *BOTH, "--bits", bits), tmp_path / f"bits{bits}"
    assert command(capsys, *question, "--proof", folder, "--out", tmp_path / "out").code == (bits == 16)
    fuzz(capsys, folder, question, bits == 17, count)


@pytest.mark.parametrize("count", [14, pytest.param(140, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["every-input", "linear", "stream"])
@pytest.mark.long
def test_a_bundle_of_one_part(bundles, capsys, tmp_path, name, count):
    method, *question = bundles.commands[name]
    fuzz(capsys, copy_of(bundles / name, tmp_path), question, method != "replay", count)
