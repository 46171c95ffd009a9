"""How large an input may be. Each limit is well above what real models need.

A limit that concerns one module stands in that module. The manual lists every constant whose docstring begins as these
do, or with "Not modelled past it:".
"""

from prover_encodings.shapes import MOST_AXES, MOST_ELEMENTS

MOST_MODEL_BYTES = 2 << 30
"""Refused past it: a model, or the arrays of an `.npz`."""

MOST_TEXT_BYTES = 256 << 20
"""Refused past it: a certificate, vector file, profile, kernel table, hls4ml configuration or TOSA's JSON."""

MOST_NESTING = 64
"""Refused past it: levels of nesting in TOSA's JSON."""

MOST_NODES = 1 << 18
"""Refused past it: nodes in a graph."""

MOST_TENSORS = 1 << 20
"""Refused past it: tensors in a graph."""

MOST_BITS = 256
"""Refused past it: bits of a claim, or of a number in a certificate."""

MOST_TURNS = 1 << 20
"""Given up past it: turns of a loop in `prove run`."""

__all__ = [
    "MOST_AXES",
    "MOST_BITS",
    "MOST_ELEMENTS",
    "MOST_MODEL_BYTES",
    "MOST_NESTING",
    "MOST_NODES",
    "MOST_TENSORS",
    "MOST_TEXT_BYTES",
    "MOST_TURNS",
]
