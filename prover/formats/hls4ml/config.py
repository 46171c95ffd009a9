"""What a configuration says of types. It is YAML or JSON: a project's whole file, or only its `HLSConfig`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from prover.errors import InputError, within
from prover.formats.files import read_text

from . import precision
from .precision import Precision

Document = dict[Any, Any]

# What hls4ml gives a model when it lists the layers by name.
DEFAULTS: Document = {
    "Model": {
        "Precision": {"default": "fixed<16,6>", "result": "auto", "accum": "auto"},
        "ReuseFactor": 1,
        "Strategy": "Latency",
    }
}


class Section(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Types by variable. `attributes` are those given as `accum_t` and the like, which win over any other."""

    precisions: Mapping[str, str] = {}
    attributes: Mapping[str, str] = {}
    strategy: str = ""


class Config(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """It is `provisional` if its accumulators are about to be sized anew, so that how they round is no matter."""

    model: Section
    types: Mapping[str, Section] = {}
    names: Mapping[str, Section] = {}
    provisional: bool = False

    def _sections(self, name: str, op: str, kind: str) -> Iterator[Section]:
        """The nearest first. hls4ml turns a node into a layer of some `kind`, which inherits the node's section."""
        inherited = self.names.get(name) or self.types.get(op)
        renamed = f"{kind}_{name}".lower()
        yield from filter(None, [inherited])
        yield from (section for key, section in self.names.items() if key.lower() == renamed)
        yield from (section for key, section in self.types.items() if key.lower() == kind.lower())
        yield self.model

    def precision(self, variable: str, name: str, op: str, kind: str) -> Precision | None:
        """None where hls4ml is to infer it."""
        sections = list(self._sections(name, op, kind))
        texts = [section.attributes.get(variable) for section in sections]
        texts += [section.precisions.get(key) for section in sections for key in (variable, "default")]
        with within(f"the hls4ml {variable} type of {name!r}"):
            return precision.parse(next(filter(None, texts), "fixed<16,6>"))

    def of_model(self, variable: str) -> Precision | None:
        with within(f"the hls4ml {variable} type"):
            return precision.parse(self.model.precisions.get(variable, "auto"))

    @property
    def default(self) -> Precision:
        return self.of_model("default") or Precision(16, -10)

    def of_input(self, name: str) -> Precision:
        """The clean-up that hls4ml needs calls a model's input `global_in`."""
        known = next((key for key in (name.replace(".", "_"), "global_in") if key in self.names), name)
        return self.precision("result", known, "Input", "Input") or self.default

    def strategy(self, name: str, op: str, kind: str) -> str:
        return next((s.strategy for s in self._sections(name, op, kind) if s.strategy), "latency")


def layers_of(document: Document) -> Document:
    """The part that holds `Model`, `LayerType` and `LayerName`."""
    inner = _table(document.get("HLSConfig", document), "HLSConfig")
    if not inner.keys() & {"Model", "LayerType", "LayerName"}:
        raise InputError("it is not an hls4ml configuration: it has no Model, LayerType or LayerName")
    return inner


def _table(value: object, place: str) -> Document:
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{place} must be a mapping")
    return value or {}


def _section(value: object, place: str) -> Section:
    table = _table(value, place)
    given = table.get("Precision")
    precisions = {"default": given} if isinstance(given, str) else _table(given, f"{place}: Precision")
    if not all(isinstance(text, str) for pair in precisions.items() for text in pair):
        raise InputError(f"{place}: each precision must be text, such as fixed<16,6>")
    texts = {key: text for key, text in table.items() if isinstance(key, str) and isinstance(text, str)}
    attributes = {key.removesuffix("_t"): text for key, text in texts.items() if key.endswith("_t")}
    return Section(dict(precisions), attributes, texts.get("Strategy", "").lower())


def config_of(document: Document, provisional: bool = False) -> Config:
    layers = layers_of(document)
    types, names = (
        {str(name): _section(value, f"{key}: {name}") for name, value in _table(layers.get(key), key).items()}
        for key in ("LayerType", "LayerName")
    )
    return Config(_section(layers.get("Model"), "Model"), types, names, provisional)


def read_document(path: Path) -> Document:
    from .documents import parse_document  # YAML is slow to import

    with within(path):
        document = _table(parse_document(read_text(path)), "an hls4ml configuration")
        config_of(document)
    return document


def read_config(path: str | Path | None) -> Config | None:
    return None if path is None else config_of(read_document(Path(path)))
