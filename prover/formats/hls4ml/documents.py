"""YAML as hls4ml writes it. Its tags name Python objects, which are carried along and never built."""

import json
from dataclasses import dataclass
from typing import Any

import yaml

from prover.errors import InputError


@dataclass(frozen=True, eq=False)
class _Tagged:
    node: yaml.Node


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


_Loader.add_multi_constructor("", lambda loader, tag, node: _Tagged(node))
_Dumper.add_representer(_Tagged, lambda dumper, tagged: tagged.node)


def parse_document(text: str) -> Any:
    try:
        # JSON may be indented with tabs, which YAML refuses.
        return yaml.load(text.replace("\t", " ") if text.lstrip().startswith("{") else text, _Loader)
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"it is not valid YAML: {' '.join(str(error).split())[:200]}") from None


def document_text(document: Any, as_json: bool) -> str:
    if not as_json:
        return yaml.dump(document, Dumper=_Dumper, sort_keys=False)
    try:
        return json.dumps(document, indent=2) + "\n"
    except (TypeError, ValueError):
        raise InputError("the hls4ml configuration holds what JSON cannot; write it as .yml") from None
