import pytest

from prover.replay import bench
from prover.replay.real import run_real
from tests.support.documents import command


@pytest.fixture
def replay(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: command(capsys, "replay", *arguments)


@pytest.fixture
def mislead(monkeypatch):
    """Gives the real runtime another model than the one that we read, so that what we say of it is wrong."""
    return lambda other: monkeypatch.setattr(bench, "run_real", lambda _, *rest, **kw: run_real(other, *rest, **kw))
