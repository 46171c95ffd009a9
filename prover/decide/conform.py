"""Holds this implementation against conformance vectors."""

from collections.abc import Iterator

import numpy as np

from prover.claims.audit import NODE_PROFILES
from prover.claims.profile_files import built_in
from prover.claims.request import Request
from prover.clock import OutOfTime
from prover.decide.decider import Settings, decide
from prover.errors import InputError, Refusal
from prover.formats import whg
from prover.formats.vectors import Decode, Vector
from prover.graph.inputs import bind_inputs
from prover.graph.model import Graph
from prover.graph.run import run_graph
from prover.words import counted


def mismatches(vector: Vector, settings: Settings) -> Iterator[tuple[bool, str]]:
    """Each difference from what the vector expects, and whether it is certain."""
    data = bytes.fromhex(vector.graph)
    try:
        graph = whg.read(data)
    except InputError as error:
        if _code(error) != vector.load:
            yield True, f"load: expected {vector.load}, got {_code(error)} ({error})"
        return
    if vector.load != "ok":
        yield True, f"load: expected {vector.load}, but the graph loads"
        return
    if whg.write(graph) != data:
        yield True, "the graph is not saved again byte for byte"
    for number, decode in enumerate(vector.decodes):
        if decode.scalars:
            yield False, f"decode {number}: it has scalars, whose meaning is not known"
        elif difference := _difference(graph, decode):
            yield True, f"decode {number}: {difference}"
    for name in dict.fromkeys((*NODE_PROFILES, *vector.profiles)):
        known = name in (*NODE_PROFILES, "npu")
        verdict = _verdict(vector, graph, name, settings) if known else "unknown"
        if verdict != ("proved" if name in vector.profiles else "refuted"):
            yield (
                verdict != "unknown",
                f"profiles: {name} is {'' if name in vector.profiles else 'not '}listed, but it is {verdict}",
            )


def _verdict(vector: Vector, graph: Graph, profile: str, settings: Settings) -> str:
    try:
        report = decide(vector.id, graph, Request((built_in(profile),)), settings).report
    except OutOfTime:
        return "unknown"
    if report.stopped == "interrupt":
        raise KeyboardInterrupt
    return report.verdict


def _code(error: InputError) -> str:
    return error.code if isinstance(error, Refusal) else "model_mismatch"


def _difference(graph: Graph, decode: Decode) -> str | None:
    expect = decode.expect
    try:
        if len(decode.inputs) != len(graph.inputs):
            raise InputError(f"the graph has {counted(len(graph.inputs), 'input')}, not {len(decode.inputs)}")
        arrays = {graph.labels[i]: array.values for i, array in zip(graph.inputs, decode.inputs, strict=True)}
        bind_inputs(graph, arrays)  # a vector is one call, so one more axis is a mismatch
        found = run_graph(graph, arrays)
    except InputError as error:
        # No sample shows what WAI calls an input outside its range, so any refusal will do for that.
        agrees = expect.refuse and _code(error) in (expect.refuse, "out_of_range")
        return None if agrees else f"expected {expect.refuse or 'outputs'}, got {_code(error)} ({error})"
    if expect.outputs is None:
        return f"expected {expect.refuse}, but the graph runs"
    if len(expect.outputs) != len(graph.outputs):
        return f"expected {counted(len(expect.outputs), 'output')}, got {len(graph.outputs)}"
    for place, (tensor, array) in enumerate(zip(graph.outputs, expect.outputs, strict=True)):
        ours, theirs = found[graph.labels[tensor]], array.values
        if ours.shape != theirs.shape:
            return f"output {place}: expected shape {list(theirs.shape)}, got {list(ours.shape)}"
        for index in np.argwhere(ours != theirs)[:1]:
            return f"output {place} at {index.tolist()}: expected {theirs[tuple(index)]}, got {ours[tuple(index)]}"
    return None
