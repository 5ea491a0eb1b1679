import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pyxc.ir.text import parse
from pyxc.lower import pipeline
from pyxc.runtime import cache
from pyxc.runtime.iree_compile import compile_module
from pyxc.runtime.targets import TARGETS
from tests.helpers import count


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
    with pytest.warns(UserWarning, match="cannot write to its cache") as caught:
        _ = [cache.store(key, b"program") for key in ("key", "another")]
    assert len(caught) == 1
    assert cache.load("key") is None


def test_a_full_disk_only_warns_and_leaves_no_draft(folder, monkeypatch):
    def fill_up(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.warns(UserWarning, match="No space left"):
        cache.store("key", b"program")
    assert not cache.entries()


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setenv("PYXC_CACHE_MEGABYTES", "0.01")
    for age, key in enumerate("abc"):
        cache.store(key, bytes(3000))
        os.utime(folder / "programs" / f"{key}.program", (age, age))
    cache.load("a")
    cache.store("d", bytes(3000))
    assert [key for key in "abcd" if cache.load(key)] == ["a", "c", "d"]


def test_keys_keep_their_parts_apart():
    assert cache.key_of("ab", "c") != cache.key_of("a", "bc")


def test_a_graph_that_is_being_compiled_is_waited_for(compiled):
    source = pipeline.iree_stablehlo(
        parse("graph(%x: f32[3]) {\n %y = neg %x\n return %y }"), "cpu"
    )
    with ThreadPoolExecutor(3) as pool:
        programs = pool.map(
            lambda _: compile_module(source, TARGETS["cpu"], TARGETS["cpu"].local_variant()),
            range(3),
        )
    assert len(set(programs)) == count("compiles") == 1
