"""Checks a certificate of a Euclidean norm, which bounds a weighted sum of squares as Parseval's identity does.

The certificate names a *root* stage, and a weight for each of its elements. The argument has two steps:

1. `energy` bounds the sum of the weighted squares of all the root's elements.
2. The certificate's own stage adds up squares of those elements. That is at most the energy, times the greatest ratio
   of one of its own weights to the root's.

Any positive weights give a true bound. It is tight if they make the root's linear map orthogonal.
"""

from dataclasses import replace

import numpy as np

from .affine import ROUNDING, Affine, Forms, whole_cone
from .cones import Cone
from .errors import Tick, require
from .evidence import Certificate, Norm, Program
from .forms import Form, forms_of
from .integers import Array, Bounds


def root_forms(program: Program, certificate: Certificate, root: int, tick: Tick) -> Forms:
    return Forms(whole_cone(program, replace(certificate, stage=root, known=certificate.premises[root])), tick)


def reach(program: Program, certificate: Certificate, norm: Norm, tick: Tick) -> Bounds:
    """The ends of each element of the certificate's stage, as flat floats. It says nothing from below."""
    weights = np.broadcast_to(norm.weights, program[norm.root].shape).ravel().astype(np.float64)
    total = energy(root_forms(program, certificate, norm.root, tick), weights, tick)

    cone = whole_cone(program, replace(certificate, leaves=(*certificate.leaves, norm.root)))
    squares = [index for index in cone.steps if _is_square(program, index)]
    sizes = [index for index in cone.steps if program[index].op == "absolute"]
    forms = forms_of(cone, {*cone.leaves, *squares, *sizes})
    require(norm.root in cone.leaves, f"stage {cone.top} does not read the root of its norm")

    top = forms[cone.top]
    on_root = np.zeros((len(top.offset), len(weights)))
    terms = [top.offset.astype(np.float64)[:, None]]
    for index, matrix in top.matrices.items():
        factors = matrix.astype(np.float64)
        if index in squares:  # which only lower the sum where their factors are negative
            np.add.at(on_root.T, _squared_elements(cone, forms, index, norm.root), np.maximum(factors, 0).T)
        else:
            lo, hi = (end.astype(np.float64) for end in cone.bounds(index))
            terms.append(np.maximum(factors * lo, factors * hi))
    every = np.concatenate([*terms, (on_root / weights).max(1, keepdims=True) * total], 1)
    hi = every.sum(1) + ROUNDING * np.abs(every).sum(1)
    require(np.isfinite(hi).all() and every.shape[1] <= 1 << 16, f"the norm for stage {cone.top} is too large")
    return Bounds(np.full(len(hi), -np.inf), hi)


def _is_square(program: Program, index: int) -> bool:
    return program[index].op == "multiply" and len(set(program[index].args)) == 1


def _squared_elements(cone: Cone, forms: dict[int, Form], square: int, root: int) -> Array:
    """For each of the cone's elements of a square, the element of the root whose square it is."""
    operand = cone.steps[square][0]
    source, places = operand.source, operand.places[:, 0]
    if source in cone.steps and cone.program[source].op == "absolute":
        operand = cone.steps[source][0]
        source, places = operand.source, operand.places[places, 0]
    complaint = f"stage {square} squares something other than an element of stage {root}"
    require(operand.values is None and forms[source].matrices.keys() == {root}, complaint)
    rows = np.abs(forms[source].matrices[root][places].astype(np.float64))
    require((rows.sum(1) == 1).all() and not forms[source].offset[places].any(), complaint)
    return cone.elements[root][rows.argmax(1)]


def energy(forms: Forms, weights: Array, tick: Tick) -> float:
    """Bounds the weighted sum of the squares of `forms.top`.

    Its root is kept under `sqrt(x' Q x + slack) + errors`, for the variables `x`; by the triangle inequality, rounding
    errors add to that root. The last variables go first. A signed register never enlarges a value, so the square of
    one that it keeps is at most that of its source, once `2ab <= a^2 + b^2` has rid Q of its products with others.
    """
    magnitudes = np.maximum(np.abs(forms.lo), np.abs(forms.hi))
    quadratic = np.zeros((len(magnitudes),) * 2)
    slack = errors = 0.0

    def add_squares(form: Affine, factors: Array) -> None:
        nonlocal slack, errors
        width = form.matrix.shape[1]
        require(len(factors) <= 1 << 16, "a norm has too many elements")
        quadratic[:width, :width] += form.matrix.T @ (factors[:, None] * form.matrix)
        slack += ROUNDING * (factors @ form.size**2 + magnitudes @ np.abs(quadratic) @ magnitudes)
        errors += np.sqrt(factors @ (np.abs(form.offset) + form.error) ** 2)

    add_squares(forms.top, weights)
    for first, source, (least, most) in reversed(forms.wraps):
        tick()
        if least == -most - 1:
            own = slice(first, first + len(source.offset))
            products = (np.abs(quadratic[own]) + np.abs(quadratic[:, own]).T) / 2 * (1 + ROUNDING)
            quadratic[np.diag_indices(len(magnitudes))] += products.sum(0)
            quadratic[own], quadratic[:, own] = 0, 0
            add_squares(source, products.sum(1))
    most_left = magnitudes @ np.abs(quadratic) @ magnitudes
    return float((np.sqrt(most_left + slack) + errors) ** 2 * (1 + ROUNDING))
