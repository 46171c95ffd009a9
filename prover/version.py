"""Names the very code that is running, which a release's number does not."""

import hashlib
from functools import cache
from importlib import import_module
from pathlib import Path


@cache
def digest(*packages: str) -> str:
    hashed = hashlib.sha256()
    for package in packages:
        for path in sorted(Path(import_module(package).__path__[0]).rglob("*")):
            if path.suffix in (".py", ".toml"):
                hashed.update(path.read_bytes())
    return hashed.hexdigest()[:16]


def release() -> str:
    from importlib.metadata import version

    return version("whg-prover")


def fingerprint() -> str:
    """Of all the code behind a verdict."""
    return digest("prover", "prover_encodings", "prover_checker")
