"""Which of a configuration's layers a node is.

hls4ml needs a model that qonnx has cleaned up, which numbers the nodes of each operator from 0.
"""

import graphlib

from prover.errors import InputError
from prover.formats.hls4ml.config import Config
from prover.formats.onnx.scope import Scope, Source

_CLEANED = {"Conv": "Conv", "Gemm": "MatMul", "MatMul": "MatMul"}


def _sums_in_line(scope: Scope) -> list[Source] | None:
    """The sums in running order, if each reads the one before, so that no clean-up can order them otherwise."""
    needs = {node: [scope.writers[name] for name in node.inputs if name in scope.writers] for node in scope.nodes}
    depths: dict[Source, int] = {}
    sums = []
    for node in graphlib.TopologicalSorter(needs).static_order():
        depths[node] = max((depths[other] for other in needs[node]), default=0) + (node.proto.op_type in _CLEANED)
        sums += [node] * (node.proto.op_type in _CLEANED)
    return sums if [depths[node] for node in sums] == list(range(1, len(sums) + 1)) else None


def layer_names(scope: Scope, config: Config, node: Source) -> tuple[str, ...]:
    """The first is the one to look up. Where the configuration does not show which will be used, there are two."""
    own = {other: other.name for other in scope.nodes if other.proto.op_type in _CLEANED}
    cleaned, kinds = dict(own), []
    for other in _sums_in_line(scope) or ():
        kinds.append(_CLEANED[other.proto.op_type])
        cleaned[other] = f"{kinds[-1]}_{kinds.count(kinds[-1]) - 1}"
    if node not in own:
        return (node.name,)
    listed = {name for name, section in config.names.items() if "accum" in {**section.precisions, **section.attributes}}
    own_hits, cleaned_hits = (len(config.names.keys() & names.values()) for names in (own, cleaned))
    chosen = own if own_hits > cleaned_hits else cleaned
    lost = [name for name in listed if name.partition("_")[0] in ("Conv", "MatMul")]
    if lost := sorted(set(lost) - {*own.values(), *cleaned.values()}):
        raise InputError(f"the hls4ml configuration has a layer {lost[0]!r}; give the model that it was made for")
    if own_hits or cleaned_hits or own[node] in cleaned.values():
        return (chosen[node],)
    return cleaned[node], own[node]
