import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The folder of other people's configs, traces and reports, which the project does not carry."""
    folder = os.environ.get("INFERPLAN_CORPUS")
    if not folder:
        pytest.skip("INFERPLAN_CORPUS does not name the folder of reference files")
    return Path(folder).resolve()
