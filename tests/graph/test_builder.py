"""The builder takes numbers as they are meant, or refuses them."""

import numpy as np
import pytest

import prover

MISTAKES = {
    "a table for each channel": lambda net, x: net.table(x, [[1, 2], [3, 4]]),
    "a table as a column": lambda net, x: net.table(x, [[1], [2]]),
    "ragged weights": lambda net, x: net.dense(x, [[1, 2], [3]]),
    "a fraction among huge numbers": lambda net, x: net.dense(x, np.array([[1, 0.5]], object)),
    "a matrix of shifts": lambda net, x: net.dense(x, [[1, 1]] * 4, shift=[[1, 2], [3, 4]]),
    "a zero point for each channel": lambda net, x: net.dense(x, [[1, 1]] * 2, shift=1, zero_point=[1, 2]),
    "a clamp for each channel": lambda net, x: net.clamp(x, [0, 1], [2, 3]),
    "a range that is not whole": lambda net, x: net.input([2], 0, 0.5),
    "a length that is not whole": lambda net, x: net.input([2.5], 0, 1),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_what_has_no_meaning_is_refused(mistake):
    net = prover.Builder()
    with pytest.raises(prover.InputError, match=r"expected|one list"):
        MISTAKES[mistake](net, net.input([2], 0, 3))


def test_a_table_starts_at_first():
    net = prover.Builder()
    graph = net.build(net.table(net.input([4], -9, 9, name="x"), np.array([5, 6, 7]), first=-1, name="y"))
    assert prover.run(graph, {"x": [-9, -1, 0, 9]})["y"].tolist() == [5, 5, 6, 7]
