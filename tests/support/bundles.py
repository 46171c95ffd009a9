"""Ways to alter a proof bundle, and to run the checker alone on one."""

import hashlib
import json
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

from prover_checker.__main__ import main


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
