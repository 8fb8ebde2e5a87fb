import os

import psutil
import pytest

from manyclass import LocalCluster
from tests.rig.rig import Rig


@pytest.fixture(autouse=True, scope="session")
def no_ambient_server():
    """Tests reach only the servers that they start."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MANYCLASS_")]:
            patch.delenv(name)
        yield


@pytest.fixture
def rig(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with Rig(tmp_path) as rig:
        yield rig
    assert set(psutil.Process().children(recursive=True)) <= before, "a process was left behind"


@pytest.fixture(scope="session")
def cluster():
    """One embedded cluster of two single-threaded workers, for every test that only trains."""
    with LocalCluster(workers=2, threads=1) as cluster:
        yield cluster
