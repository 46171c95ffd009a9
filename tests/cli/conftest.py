import pytest

import prover
from tests.support.documents import command


@pytest.fixture
def prove(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    return lambda *arguments: command(capsys, *arguments)


@pytest.fixture
def hard(tmp_path):
    """With `--bits 20` its first sum is proved at once. Its second holds too, as a large prime has no
    factors, but nothing here can show that."""
    net = prover.Builder()
    a, b = (net.input([1], 2, 2**31) for _ in range(2))
    easy = net.dense(net.clamp(a, 0, 9), [[3]])
    hit = net.table(net.multiply(a, b), [0, 1, 0], first=2**61 - 2)
    prover.save(net.build(easy, net.dense(hit, [[2**20]])), tmp_path / "hard.whg")
    return tmp_path / "hard.whg"
