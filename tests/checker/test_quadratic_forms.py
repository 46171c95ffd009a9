"""The test for a positive form, on forms whose least value is known exactly."""

import numpy as np
import pytest

from prover_checker.quadratics import is_positive


def shown(form, magnitudes):
    form, magnitudes = np.array(form, float), np.array(magnitudes, float)
    return is_positive(form, magnitudes, magnitudes @ np.abs(form) @ magnitudes)


def squares(seed, count):
    """A sum of squares with whole factors, so that floats hold it exactly. It is 0 at one point of whole numbers."""
    rng = np.random.default_rng(seed)
    factors, point = rng.integers(-999, 1000, (2 * count, count)), rng.integers(0, 256, count)
    rows = np.column_stack([-factors @ point, factors])
    return (rows.T @ rows).astype(float), np.array([1, *[255] * count], float)


@pytest.mark.parametrize("count", [1, 3, 40, 200])
@pytest.mark.parametrize("seed", range(3))
def test_a_form_that_touches_zero_is_not_positive(seed, count):
    form, magnitudes = squares(seed, count)
    corner = np.zeros_like(form)
    corner[0, 0] = 1
    assert not shown(form, magnitudes) and not shown(form - corner, magnitudes)
    assert shown(form + corner * 1e-6 * (magnitudes @ np.abs(form) @ magnitudes), magnitudes)


def test_a_form_that_only_rounding_would_make_definite_is_not_positive():
    """At (1, 2^40, 2^40) it is far below 0, though its least eigenvalue is within rounding of 0."""
    nearly = 1 + 2.0**-52
    assert not shown([[1, 0, 0], [0, 1, -nearly], [0, -nearly, 1]], [1, 2**40, 2**40])


@pytest.mark.parametrize("rest", [[[0, 0], [0, -1]], [[0, -1], [-1, 0]]], ids=["a negative square", "a linear term"])
def test_what_has_no_square_is_not_overlooked(rest):
    form = np.array(rest) + np.diag([1, 0])
    assert not shown(form, [1, 1])
    assert shown(form, [1, 0])


def test_a_wrong_factorisation_shows_nothing(monkeypatch):
    monkeypatch.setattr(np.linalg, "cholesky", lambda matrix: np.eye(len(matrix)))
    assert not shown([[1, -2], [-2, 1]], [1, 1])


def test_the_rounding_of_cancelled_terms_counts():
    assert is_positive(np.eye(1), np.ones(1), 1e6) and not is_positive(np.eye(1), np.ones(1), 1e16)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_an_overflow_shows_nothing(value):
    assert not shown([[value, 0], [0, 1]], [1, 1]) and not shown([[1, 0], [0, value]], [1, 1])
