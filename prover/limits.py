"""How large an input may be. Each limit is well above what real models need."""

from prover_encodings.shapes import MOST_AXES, MOST_ELEMENTS

MOST_MODEL_BYTES = 2 << 30
MOST_TEXT_BYTES = 256 << 20
MOST_NESTING = 64
MOST_NODES = 1 << 18
MOST_TENSORS = 1 << 20
MOST_BITS = 256

__all__ = [
    "MOST_AXES",
    "MOST_BITS",
    "MOST_ELEMENTS",
    "MOST_MODEL_BYTES",
    "MOST_NESTING",
    "MOST_NODES",
    "MOST_TENSORS",
    "MOST_TEXT_BYTES",
]
MOST_TURNS = 1 << 20  # of one loop, in a run
