"""Writes accumulators' types into a configuration."""

from collections.abc import Iterable
from dataclasses import dataclass

from prover_encodings.algebra import Interval, contains

from .config import Document, layers_of
from .precision import Precision


@dataclass(frozen=True)
class Register:
    """A sum as hls4ml has it. One unit of the sum is worth `2**exponent`.

    `names` are all that the layer may go by, `op` is its node's operator and `kind` its class. `result` is the
    type that the sum is cast to, unless a quantiser takes its place. If the sum counts agreeing bits among
    `counted` taps, the result is twice the count less that.
    """

    names: tuple[str, ...]
    op: str
    kind: str
    exponent: int
    result: Precision | None
    counted: int = 0

    def result_range(self, limit: Interval) -> Interval:
        return (2 * limit[0] - self.counted, 2 * limit[1] - self.counted) if self.counted else limit

    def precisions(self, proved: Interval) -> dict[str, str]:
        """A result's type is only touched if it is too narrow, since hls4ml fuses layers by whether it has one."""
        types = {"accum": str(Precision.narrowest(proved, self.exponent))}
        results = self.result_range(proved)
        if self.result and not contains(self.result.holds(self.exponent), results):
            types["result"] = str(Precision.narrowest(results, self.exponent))
        return types


def narrowed(document: Document, sums: Iterable[tuple[Register, Interval]]) -> Document:
    """A copy, with all else as it was. YAML's aliases share tables, so none is changed in place."""
    layers = dict(layers_of(document))
    names = layers["LayerName"] = dict(layers.get("LayerName") or {})
    for register, proved in sums:
        types = register.precisions(proved)
        renamed = [key for name in register.names if (key := f"{register.kind}_{name}") in names]
        inherited = (layers.get("LayerType") or {}).get(register.op) or {}
        for name in (*register.names, *renamed):
            section = dict(names.get(name) or {})
            given = section.get("Precision", inherited.get("Precision")) or {}
            section["Precision"] = ({"default": given} if isinstance(given, str) else given) | types
            section |= {f"{key}_t": text for key, text in types.items() if f"{key}_t" in section}
            names[name] = section
    return document | {"HLSConfig": layers} if "HLSConfig" in document else layers
