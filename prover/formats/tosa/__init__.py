"""TOSA graphs from 0.50 to 1.0, as JSON or as FlatBuffers.

Both forms are read into one `Document`, and one translation serves every version.
"""

from prover.formats.models import ReadOptions
from prover.formats.tosa.binary import IDENTIFIER, parse_binary
from prover.formats.tosa.block import translate
from prover.formats.tosa.document import Document
from prover.formats.tosa.text import parse_text
from prover.graph.model import Graph


def read(data: bytes, options: ReadOptions) -> Graph:
    tree = parse_binary(data) if data[4:8] == IDENTIFIER else parse_text(data)
    return translate(Document.of(tree), options)
