import gc
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"

gc.set_threshold(200_000)  # as the command does: lowering makes many objects and next to no garbage


@pytest.fixture(scope="session")
def shared():
    """The folder of published test data, which is read in place."""
    if not (SHARED / "data").is_dir():
        reason = "the published test data is not at ../shared"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return SHARED


@pytest.fixture(scope="session")
def child():
    """The TFLite runtimes, in a process that may abort."""
    from tests.support.tflite_child import Child

    with Child() as runtimes:
        yield runtimes
