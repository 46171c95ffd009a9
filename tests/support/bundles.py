"""Ways to alter a proof bundle, and to run the checker alone on one."""

import hashlib
import json
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

from prover_checker.__main__ import main
from tests.support import tflite_files
from tests.support.tflite_files import Op, T, constant


def copy_of(folder, tmp_path):
    return Path(shutil.copytree(folder, tmp_path / folder.name))


def mend(folder):
    """Makes the manifest's hashes those of the files."""
    manifest = json.loads((folder / "manifest.json").read_text())
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "manifest.json"]
    manifest["files"] = {p.relative_to(folder).as_posix(): hashlib.sha256(p.read_bytes()).hexdigest() for p in files}
    (folder / "manifest.json").write_text(json.dumps(manifest))


def edit(folder, name, change):
    document = json.loads((folder / name).read_text())
    change(document)
    (folder / name).write_text(json.dumps(document))
    if name != "manifest.json":
        mend(folder)


def whg_check(capsys, folder):
    """Its exit code and what it prints."""
    capsys.readouterr()
    with patch.object(sys, "argv", ["whg-check", str(folder)]):
        return main(), capsys.readouterr().out


def two_kernels():
    """A TFLite model whose sum needs 17 bits. Micro and LiteRT scale that sum in different ways."""
    x, hidden, y = T("int8", (1, 3), 0.5), T("int8", (1, 2), 40.0), T("int8", (2, 1), 40.0)
    weights, bias = constant([[100, 90, -80], [3, -5, 7]], "int8", 0.3), constant([5, -9], "int32", 0.15)
    dense = Op("FULLY_CONNECTED", [x, weights, bias], [hidden], "FullyConnected")
    return tflite_files.write(dense, Op("RESHAPE", [hidden, constant([2, 1])], [y]))
