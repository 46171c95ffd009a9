"""What the TFLite drivers need of a file: names for its tensors, and a way to show more of them."""

import struct
from collections import Counter
from collections.abc import Sequence

import tflite

_OUTPUTS_FIELD = 8  # its place in a subgraph's vtable


class Outline:
    """Of the main subgraph. A tensor with no name of its own is called `#` and its number."""

    def __init__(self, data: bytes) -> None:
        self._data, self._graph = data, tflite.Model.GetRootAs(data, 0).Subgraphs(0)
        graph = self._graph
        stored = [(graph.Tensors(i).Name() or b"").decode(errors="replace") for i in range(graph.TensorsLength())]
        counts = Counter([*stored, "", *(f"#{index}" for index in range(len(stored)))])
        self.names = [name if counts[name] == 1 else f"#{index}" for index, name in enumerate(stored)]
        self.inputs: list[int] = [graph.Inputs(place) for place in range(graph.InputsLength())]
        self.outputs: list[int] = [graph.Outputs(place) for place in range(graph.OutputsLength())]

    def numbers(self, names: Sequence[str]) -> list[int]:
        """Of those that are not outputs."""
        wanted = set(names)
        return [index for index, name in enumerate(self.names) if name in wanted and index not in self.outputs]

    def with_outputs(self, more: Sequence[int]) -> bytes:
        """The file with a longer list of outputs. That goes at its end, so all else stays where it is."""
        if not more:
            return self._data
        data, outputs = bytearray(self._data + bytes(-len(self._data) % 4)), [*self.outputs, *more]
        field = self._graph._tab.Pos + self._graph._tab.Offset(_OUTPUTS_FIELD)
        struct.pack_into("<I", data, field, len(data) - field)
        return bytes(data) + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs)
