import pytest

from tests.hub import serving_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving_hub(tmp_path / "hub", monkeypatch) as hub:
        yield hub
