import pytest

from pyxc.runtime import cache


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("PYXC_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_an_entry_comes_back_whole_or_not_at_all(folder):
    assert cache.load("key") is None
    cache.store("key", b"program")
    assert cache.load("key") == b"program"
    (entry,) = (folder / "programs").iterdir()
    for damaged in (entry.read_bytes()[:-1], b"", entry.read_bytes().replace(b"gram", b"grim")):
        entry.write_bytes(damaged)
        assert cache.load("key") is None


def test_a_cache_that_cannot_be_written_only_warns(folder):
    (folder / "programs").write_text("a file is in the way")
    with pytest.warns(UserWarning, match="cannot write to its cache"):
        cache.store("key", b"program")
    assert cache.load("key") is None


def test_keys_keep_their_parts_apart():
    assert cache.key_of("ab", "c") != cache.key_of("a", "bc")
