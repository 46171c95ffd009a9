"""Writes types into a configuration."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .config import Document, layers_of
from .precision import Precision


@dataclass(frozen=True)
class Place:
    """Where hls4ml looks for a type: in the section of a layer of some class, under `Precision` or as an attribute.

    A project's file has a `copy` of that section, under the name of the layer that hls4ml made of it.
    """

    name: str
    kind: str
    variable: str
    is_attribute: bool = False
    copy: str = ""


def narrowed(document: Document, types: Iterable[tuple[Place, Precision]]) -> Document:
    """A copy, with all else as it was. YAML's aliases share tables, so none is changed in place."""
    layers = dict(layers_of(document))
    names = layers["LayerName"] = dict(layers.get("LayerName") or {})
    sharing: defaultdict[tuple[str, str], list[tuple[Place, Precision]]] = defaultdict(list)
    for place, precision in types:
        sharing[place.name, place.variable].append((place, precision))
    for users in sharing.values():
        place, text = users[0][0], str(_holding([precision for _, precision in users]))
        of_class = (layers.get("LayerType") or {}).get(place.kind) or {}
        for name in (place.name, *[place.copy] * (place.copy in names)):
            section = names[name] = dict(names.get(name) or {})
            if place.is_attribute:
                section[f"{place.variable}_t"] = text
            else:
                given = section.get("Precision", of_class.get("Precision")) or {}
                section["Precision"] = ({"default": given} if isinstance(given, str) else given) | {
                    place.variable: text
                }
    return document | {"HLSConfig": layers} if "HLSConfig" in document else layers


def _holding(types: Sequence[Precision]) -> Precision:
    """One type for layers that share a section."""
    finest = min(types, key=lambda precision: precision.exponent)
    for other in types:
        finest = finest.widened(other.limit, other.exponent)
    return finest
