"""The parts of `torch.export`'s JSON that are read. A union is an object with one key."""

from typing import Any

import msgspec

Union = dict[str, Any]
KEYWORD = 2


class Meta(msgspec.Struct):
    dtype: int
    sizes: list[Union]
    strides: list[Union]
    storage_offset: Union


class Payload(msgspec.Struct):
    path_name: str
    use_pickle: bool
    tensor_meta: Meta | None = None


class Payloads(msgspec.Struct):
    config: dict[str, Payload]


class Argument(msgspec.Struct):
    name: str
    arg: Union
    kind: int | None = None


class Node(msgspec.Struct):
    target: str
    inputs: list[Argument]
    outputs: list[Union]
    metadata: dict[str, str] = {}


class Graph(msgspec.Struct):
    nodes: list[Node]
    tensor_values: dict[str, Meta]
    sym_int_values: dict[str, Union] = {}


class Signature(msgspec.Struct):
    input_specs: list[dict[str, Union]]
    output_specs: list[dict[str, Union]]


class Module(msgspec.Struct):
    graph: Graph
    signature: Signature


class Version(msgspec.Struct):
    major: int


class Versioned(msgspec.Struct):
    schema_version: Version


class Program(msgspec.Struct):
    graph_module: Module
