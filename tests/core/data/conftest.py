import pytest

from manyclass_core.data.read import ReadOptions, read_rows
from manyclass_core.data.readers import source


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def read(folder):
    """Write text or bytes to a file with this suffix, and read it back as rows."""

    def read(content, suffix, **options):
        path = folder / f"data{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(path, ReadOptions(**options))

    return read


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Text files arrive a line or two at a time."""
    monkeypatch.setattr(source, "BLOCK_BYTES", 8)
