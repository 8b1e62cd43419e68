import gc
import os
from pathlib import Path

import pytest

# Prices age, and no test may depend on the day that it runs. Child processes inherit this.
os.environ["INFERPLAN_TODAY"] = "2026-07-01"

OBJECTS_BETWEEN_COLLECTIONS = 100_000  # as `inferplan plan` has it


def pytest_collection_finish():
    """Left alone, Python spends a tenth of the suite's time searching modules and live requests for cycles."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    """Keeps the probe of this machine out of the user's real cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def corpus():
    """The folder of other people's configs, traces and reports, which the project does not carry."""
    folder = os.environ.get("INFERPLAN_CORPUS")
    if not folder:
        pytest.skip("INFERPLAN_CORPUS does not name the folder of reference files")
    return Path(folder).resolve()
