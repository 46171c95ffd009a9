"""Graph files name operators by opcode and their fields by name, so neither may ever change."""

import json
import re
from pathlib import Path

import msgspec

from prover_encodings.operators import by_opcode

STORED = Path(__file__).with_name("stored") / "operators1.json"


def schema():
    """Each struct's fields with their defaults, under its opcode or its path from one."""
    found = {}

    def visit(kind, path):
        if isinstance(kind, msgspec.inspect.StructType):
            path += f"/{kind.tag}" if kind.tag else ""
            for field in kind.fields:
                default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
                found[f"{path}.{field.encode_name}"] = "required" if field.required else repr(default)
                visit(field.type, f"{path}.{field.encode_name}")
        for inner in getattr(kind, "types", ()) or filter(None, [getattr(kind, "item_type", None)]):
            visit(inner, path)

    for opcode, operator in sorted(by_opcode().items()):
        found[f"{opcode:#x}"] = operator.name
        visit(msgspec.inspect.type_info(operator), f"{opcode:#x}")
    return found


def as_stored(default, stored):
    """A struct that is a default may have gained fields that are None, which the files do not hold."""
    return default and re.sub(r", (\w+)=None", lambda found: found[0] * (f"{found[1]}=" in stored), default)


def test_every_operator_and_field_of_version_1_is_still_read_alike():
    stored, now = json.loads(STORED.read_text()), schema()
    assert {key: as_stored(now.get(key), stored[key]) for key in stored} == stored
    added_to_old = [key for key in now.keys() - stored.keys() if key.rpartition(".")[0] in stored]
    assert not [key for key in added_to_old if now[key] == "required"]
