"""Arm's tools, as oracles, and the first requirement that a run of ours breaks."""

import json
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from prover.graph.inputs import bind_inputs
from prover.graph.program import Program
from prover.graph.run import Run

VALID, UNPREDICTABLE, ERROR = range(3)


def _tool(name):
    return Path(find_spec("tosa_tools").submodule_search_locations[0], "bin", name)


def compiled(text, folder):
    """The binary form of a 1.0 graph, as flatc writes it."""
    (folder / "graph.json").write_text(text)
    subprocess.run([_tool("flatc"), "-b", "-o", folder, _tool("tosa.fbs"), folder / "graph.json"], check=True)
    return folder / "graph.tosa"


def reference_run(path, arrays, outputs, folder, options=()):
    """The outcome and, if that is valid, the outputs. Arrays must have their tensors' dtypes."""
    for number, array in enumerate(arrays.values()):
        np.save(folder / f"in{number}.npy", array)
    description = {
        "tosa_file": "model.tosa",
        "ifm_name": list(arrays),
        "ifm_file": [f"in{number}.npy" for number in range(len(arrays))],
        "ofm_name": list(outputs),
        "ofm_file": [f"out{number}.npy" for number in range(len(outputs))],
    }
    (folder / "model.tosa").write_bytes(path.read_bytes())
    (folder / "desc.json").write_text(json.dumps(description))
    command = [_tool("tosa_reference_model"), "--test_desc", folder / "desc.json", "--terminate_early", *options]
    outcome = subprocess.run(command, capture_output=True).returncode
    files = zip(outputs, description["ofm_file"], strict=True)
    return outcome, {name: np.load(folder / file) for name, file in files if outcome == VALID}


def first_failure(graph, arrays):
    """As "OPERATOR site", or None if the run is valid."""
    program = Program(graph)
    run = Run.single(program, bind_inputs(graph, arrays))
    for node, site in program.sites():
        found = run.extremes(site.stage) if site.fatal else None
        if found and not site.limit[0] <= found.lo[0] <= found.hi[0] <= site.limit[1]:
            return f"{graph.nodes[node].source_op} {site.name}"
    return None


def published_cases(shared):
    """Each case's folder, and what the index says of it."""
    root = shared / "data/tosa"
    return [(root / name, case) for name, case in json.loads((root / "index.json").read_text())["cases"].items()]


def reference_stream(path, block, steps):
    """The one output of each run. The reference model keeps the variables in files between them."""
    folder, names, results = path.parent, ",".join(block.variables), []
    files = ",".join(f"{name}.npy" for name in block.variables)
    for step, arrays in enumerate(steps):
        options = ["--variable_name", names, "--variable_file", files]
        options += [f"--initialize_variable_tensor_from_numpy={min(step, 1)}"]
        results.append(reference_run(path, arrays, [block.output], folder, options)[1][block.output].item())
    return results
