import pytest

from prover.cli import execute
from tests.support.proofs import runs


@pytest.fixture(scope="session")
def bundles(tmp_path_factory):
    """A folder that makes each of `runs` when its bundle is first asked for."""

    class Bundles:
        folder = tmp_path_factory.mktemp("bundles")
        commands = runs(folder)

        def __truediv__(self, name):
            if name in self.commands and not (self.folder / name).exists():
                arguments = [*self.commands[name][1:], "--proof", self.folder / name, "--out", self.folder / "out"]
                assert execute([*map(str, arguments), "--json"]) == (self.commands[name][0] == "replay")
            return self.folder / name

    return Bundles()
