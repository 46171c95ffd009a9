"""Einsum on integers. The runtime takes the operands from left to right, as sums and matrix products."""

import math
from dataclasses import dataclass

from prover.formats.onnx.integers import product
from prover.formats.onnx.scope import Call
from prover.formats.onnx.values import Value
from prover.formats.reading.call import unknown_unless
from prover_encodings.errors import expect
from prover_encodings.operators.movement import Transpose
from prover_encodings.operators.onnx_integers import IntegerReduce
from prover_encodings.shapes import fixed

_ELLIPSIS = "01234567"
"""Labels for the axes that `...` stands for, which line up at their ends."""


@dataclass(frozen=True)
class _Labelled:
    value: Value
    labels: str

    @property
    def lengths(self) -> dict[str, int]:
        return dict(zip(self.labels, fixed(self.value.dims), strict=True))


def einsum(call: Call) -> Value:
    unknown_unless({value.dtype for value in call.given} in ({"int32"}, {"int64"}), f"it multiplies {call[0].dtype}")
    operands, output = _parsed(call)
    result = operands[0]
    for place, operand in enumerate(operands[1:], 2):
        later = output + "".join(x.labels for x in operands[place:])
        a, b = _summed(call, result, later + operand.labels), _summed(call, operand, later + result.labels)
        result = _multiplied(call, a, b, later)
    return _grouped(call, _summed(call, result, output), *output)


def _parsed(call: Call) -> tuple[list[_Labelled], str]:
    """The operands, and the result's labels."""
    left, arrow, output = call.get("equation", "").replace(" ", "").partition("->")
    terms = left.split(",")
    expect(len(terms) == len(call.given), "its equation does not suit its operands")
    operands, unnamed = [], ""
    for term, value in zip(terms, call.given, strict=True):
        count = len(value.dims) - len(term.replace("...", "")) if "..." in term else 0
        dots = _ELLIPSIS[len(_ELLIPSIS) - count :]
        labels, unnamed = term.replace("...", dots), max(unnamed, dots, key=len)
        expect(len(labels) == len(value.dims), "its equation does not suit its operands")
        unknown_unless(len(set(labels)) == len(labels), "it takes a diagonal")
        operands.append(_Labelled(value, labels))
    if not arrow:
        output = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    output, axes = output.replace("...", unnamed), {axis for x in operands for axis in x.lengths.items()}
    unknown_unless(len(dict(axes)) == len(axes), "it broadcasts")
    expect(len(set(output) & dict(axes).keys()) == len(output), "its result has a label twice, or one of no operand")
    return operands, output


def _summed(call: Call, x: _Labelled, wanted: str) -> _Labelled:
    """Over the axes whose labels are not wanted."""
    axes = tuple(axis for axis, label in enumerate(x.labels, -len(x.labels)) if label not in wanted)
    if not axes:
        return x
    kept = "".join(label for label in x.labels if label in wanted)
    total = call.emit(IntegerReduce("sum", axes), x.value, zero=0)
    return _Labelled(call.reshaped(total, tuple(x.lengths[label] for label in kept)), kept)


def _multiplied(call: Call, a: _Labelled, b: _Labelled, wanted: str) -> _Labelled:
    batch = "".join(label for label in a.labels if label in b.labels and label in wanted)
    depth = "".join(label for label in a.labels if label in b.labels and label not in wanted)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)
    y = product(call, _grouped(call, a, batch, rows, depth), _grouped(call, b, batch, depth, columns))
    labels, lengths = batch + rows + columns, a.lengths | b.lengths
    return _Labelled(call.reshaped(y, tuple(lengths[label] for label in labels)), labels)


def _grouped(call: Call, x: _Labelled, *groups: str) -> Value:
    """With one axis for each group of labels."""
    (ordered,) = call.move(Transpose(tuple(map(x.labels.index, "".join(groups)))), x.value)
    return call.reshaped(ordered, tuple(math.prod(x.lengths[label] for label in group) for group in groups))
