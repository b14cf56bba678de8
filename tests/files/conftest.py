import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text, with its line endings untouched, or bytes."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
