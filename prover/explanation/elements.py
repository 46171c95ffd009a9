"""Single elements of one run."""

from dataclasses import dataclass

import numpy as np

from prover.explanation.story import Index, Number
from prover.graph.run import Run
from prover_encodings.floats import from_ordinals
from prover_encodings.primitives.subsums import AnyOrder, Subsums, Terms
from prover_encodings.primitives.sums import Dot
from prover_encodings.shapes import fixed
from prover_encodings.stage import Stage

SUMS = Dot, Subsums, Terms


def flat(stage: Stage, index: Index) -> int:
    return int(np.ravel_multi_index(index, fixed(stage.shape))) if index else 0


def index_of(stage: Stage, element: int) -> Index:
    return tuple(int(i) for i in np.unravel_index(element, fixed(stage.shape)))


def value_at(run: Run, stage: Stage, element: int) -> int:
    if stage.primitive.stored:
        return int(run.value(stage).flat[element])
    products, start = summands(run, stage, element)
    return sum(product.value for product in products) + start


def number(stage: Stage, value: int) -> Number:
    """A float in the fewest digits that tell it from its neighbours."""
    return float(str(from_ordinals(np.array(value))[()])) if stage.is_float else value


@dataclass(frozen=True)
class Product:
    """`source` is the element of the sum's input, or None for padding."""

    source: int | None
    x: int
    weight: int

    @property
    def value(self) -> int:
        return self.x * self.weight


def summands(run: Run, stage: Stage, element: int) -> tuple[list[Product], int]:
    """The products that one element of a sum adds up, and the value that it starts from."""
    primitive, reads = stage.primitive, stage.primitive.reads(stage.shapes, element)
    assert reads is not None
    xs, weights, *rest = (run.value(arg).flat[read].tolist() for arg, read in zip(stage.args, reads, strict=True))
    products = list(map(Product, reads[0].tolist(), xs, weights))
    if not isinstance(primitive, Subsums):
        return products, 0
    products += [Product(None, primitive.fill, weight) for weight in weights[len(xs) :]]
    if not isinstance(primitive.family, AnyOrder):
        return products, rest[0][0]
    side = 1 if element % 2 else -1
    return [p for p in products if side * p.value > 0], side * max(side * rest[0][0], 0)
