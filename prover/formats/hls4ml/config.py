"""What a configuration says of types. It is YAML or JSON: a project's whole file, or only its `HLSConfig`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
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

_OPTIONS = "compression", "conv_implementation", "implementation", "reuse_factor", "skip", "table_size"
_OWN_FLOWS = "Flows", "Optimizers", "SkipOptimizers"


class Section(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`precisions` are its types by variable, and `attributes` those given as `accum_t` and the like.

    It `is_bare` if it has a `Precision` with nothing in it, which still hides that of its layer's type.
    """

    precisions: Mapping[str, str] = {}
    attributes: Mapping[str, str] = {}
    strategy: str = ""
    options: Mapping[str, str] = {}
    is_bare: bool = False

    def updated(self, nearer: "Section") -> "Section":
        return Section(
            nearer.precisions if nearer.precisions or nearer.is_bare else self.precisions,
            {**self.attributes, **nearer.attributes},
            nearer.strategy or self.strategy,
            {**self.options, **nearer.options},
        )


class Config(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """It is `provisional` if its types are about to be sized anew.

    Only a project's file has a `backend` and an `io_type`. `own_flow` is a key by which it changes
    how hls4ml rewrites a model.
    """

    model: Section
    types: Mapping[str, Section] = {}
    names: Mapping[str, Section] = {}
    provisional: bool = False
    backend: str = ""
    io_type: str = ""
    own_flow: str = ""

    def of_model(self, variable: str) -> Precision | None:
        with within(f"the hls4ml {variable} type"):
            return precision.parse(self.model.precisions.get(variable, "auto"))

    @property
    def default(self) -> Precision:
        return self.of_model("default") or Precision(16, -10)

    def section(self, name: str, kind: str) -> Section:
        """That of a layer's name, over that of its class."""
        return self.types.get(kind, Section()).updated(self.names.get(name, Section()))


@dataclass(frozen=True)
class Settings:
    """What a configuration says of one layer, whose class is `kind`.

    A layer that hls4ml makes of another has `inherited` that one's section.
    """

    config: Config
    name: str
    kind: str
    inherited: Section | None = None

    @cached_property
    def _sections(self) -> list[Section]:
        """The nearest first."""
        named, typed = _find(self.config.names, self.name), _find(self.config.types, self.kind)
        if (inherited := self.inherited) is not None:
            # A section with no types of its own takes the layer's default away.
            keeps_default = inherited.precisions or inherited.is_bare
            kept = {key: text for key, text in named.precisions.items() if keeps_default or key != "default"}
            named = named.updated(msgspec.structs.replace(inherited, precisions=kept | dict(inherited.precisions)))
        return [named, typed, self.config.model]

    @cached_property
    def _attributes(self) -> Section:
        if self.inherited is None:
            return self.config.section(self.name, self.kind)
        return self.config.types.get(self.kind, Section()).updated(self.inherited)

    def _entry(self, variable: str) -> tuple[str, str]:
        tables = (section.precisions for section in self._sections)
        entries = ((key, table[key]) for table in tables for key in (variable, "default") if key in table)
        return next(entries, ("default", "fixed<16,6>"))

    def _parsed(self, variable: str, text: str) -> Precision | None:
        with within(f"the hls4ml {variable} type of {self.name!r}"):
            return precision.parse(text)

    def precision(self, variable: str) -> Precision | None:
        """None where hls4ml is to infer it. Only an accumulator's may be given as an attribute too."""
        if variable == "accum" and self.has_attribute(variable):
            return self.attribute(variable)
        return self._parsed(variable, self._entry(variable)[1])

    def singles_out(self, variable: str) -> bool:
        """Whether the variable has a type of its own, and not a default."""
        key, text = self._entry(variable)
        return key == variable and self._parsed(variable, text) is not None

    def has_attribute(self, variable: str) -> bool:
        return variable in self._attributes.attributes

    def attribute(self, variable: str) -> Precision | None:
        return self._parsed(variable, self._attributes.attributes.get(variable, "auto"))

    def option(self, key: str, default: str = "") -> str:
        return self._attributes.options.get(key, default)

    def common_option(self, key: str, default: str = "") -> str:
        """One that the model may give for all its layers."""
        return next((section.options[key] for section in self._sections if key in section.options), default)

    @property
    def strategy(self) -> str:
        return next((section.strategy for section in self._sections if section.strategy), "latency")


def _find(sections: Mapping[str, Section], name: str) -> Section:
    return next((section for key, section in sections.items() if key.lower() == name.lower()), Section())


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
    texts = {_snake_case(key): str(text) for key, text in table.items() if isinstance(key, str) and text is not None}
    attributes = {key.removesuffix("_t"): text for key, text in texts.items() if key.endswith("_t")}
    options = {key: texts[key].lower() for key in _OPTIONS if key in texts}
    is_bare = "Precision" in table and not precisions
    return Section(dict(precisions), attributes, texts.get("strategy", "").lower(), options, is_bare)


def _snake_case(key: str) -> str:
    return re.sub("(?<=[^_])(?=[A-Z])", "_", key).lower()


def config_of(document: Document, provisional: bool = False) -> Config:
    layers = layers_of(document)
    types, names = (
        {str(name): _section(value, f"{key}: {name}") for name, value in _table(layers.get(key), key).items()}
        for key in ("LayerType", "LayerName")
    )
    model = _table(layers.get("Model"), "Model")
    backend, io_type = (str(document.get(key) or "") for key in ("Backend", "IOType"))
    own_flows = [key for key in _OWN_FLOWS if layers.get(key)] + ["BitExact"] * bool(model.get("BitExact"))
    return Config(_section(model, "Model"), types, names, provisional, backend, io_type, "".join(own_flows[:1]))


def read_document(path: Path) -> Document:
    from .documents import parse_document  # YAML is slow to import

    with within(path):
        document = _table(parse_document(read_text(path)), "an hls4ml configuration")
        config_of(document)
    return document


def read_config(path: str | Path | None) -> Config | None:
    return None if path is None else config_of(read_document(Path(path)))


def build_options(path: Path) -> str:
    """As JSON, the part of a file that decides what hls4ml builds."""
    from .documents import document_text

    document = read_document(path)
    options = {key: document.get(key) for key in ("Backend", "IOType")} | {"HLSConfig": layers_of(document)}
    with within(path):
        return document_text(options, as_json=True)
