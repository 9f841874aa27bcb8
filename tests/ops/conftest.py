import pytest

from minfer.ops import tuning_cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    path = tmp_path / "tuning.json"
    monkeypatch.setattr(tuning_cache, "path_for", lambda gpu: path)
    tuning_cache._plans.cache_clear()
    yield path
    tuning_cache._plans.cache_clear()
