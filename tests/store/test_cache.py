import errno
import os
import shutil
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from occam import progress
from occam.errors import OccamError
from occam.store import cache
from occam.store.cache import content_key
from occam.store.cached_arrays import WantedLayers, fetch_layers
from occam.store.eviction import entries
from occam.store.files import cache_folder
from tests.store.cache_entries import NOTE, get, is_right


def stored(cache_dir):
    return sorted(path.name for path in cache_dir.glob("arrays-v1/*/*"))


def never(layers):
    pytest.fail(f"computed {layers}")


def test_arrays_are_read_only_memory_maps():
    fetched = get([0, 2])
    array = fetched.layers[2].load()
    assert is_right(fetched)
    assert (type(array), array.dtype, array.flags.writeable) == (np.memmap, np.float32, False)


def test_a_subset_is_a_hit_and_other_layers_are_added():
    computed = []
    assert not get([0, 1, 2], halfway=computed.append).cached
    subset = get([2, 0], halfway=never)
    assert (subset.cached, subset.notes, list(subset.layers)) == (True, (NOTE,), [2, 0])
    more = get([1, 5], halfway=computed.append)
    assert (computed, more.cached, more.repaired) == ([[0, 1, 2], [5]], False, False)
    assert is_right(get([0, 1, 2, 5], halfway=never))


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "flipped early": lambda path: flip(path, 20),
    "flipped late": lambda path: flip(path, -100),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(("file", "rebuilt"), [("layer-1.npy", [1]), ("entry.json", [0, 1])])
def test_damage_is_found_and_rebuilt(damage, file, rebuilt):
    DAMAGE[damage](get([0, 1]).layers[0].path.with_name(file))
    computed = []
    again = get([0, 1], halfway=computed.append)
    assert (computed, again.repaired, again.notes) == ([rebuilt], True, (NOTE,))
    assert is_right(again)
    assert not get([0, 1], halfway=never).repaired


def test_a_deleted_layer_is_an_error_in_use_and_is_rebuilt_next_time():
    array = get([0]).layers[0]
    array.path.unlink()
    with pytest.raises(OccamError, match="cleared or damaged while in use"):
        array.load()
    assert is_right(get([0]))


def test_rows_that_were_never_written_are_not_stored(cache_dir):
    get([0])
    with pytest.raises(RuntimeError, match="never computed"):
        fetch_layers([WantedLayers(content_key("other"), entries()[0].description, {3: 8})], dict)
    assert stored(cache_dir) == ["entry.json", "layer-0.npy"]


def test_a_disk_that_fills_leaves_earlier_layers_whole(cache_dir):
    def fill(layers):
        raise OSError(errno.ENOSPC, "No space left on device")

    get([0])
    with pytest.raises(OccamError, match=r"No space left on device.*OCCAM_CACHE_DIR"):
        get([1, 2], halfway=fill)
    assert stored(cache_dir) == ["entry.json", "layer-0.npy"]
    assert is_right(get([0], halfway=never))


def test_a_write_that_the_system_refuses_leaves_nothing(cache_dir):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OccamError, match="File too large"):
            get([0, 1])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stored(cache_dir) == []


def test_too_little_room_is_found_before_the_work(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(OccamError, match="25,600 bytes are needed and 1,000 are free"):
        get([0, 1], halfway=never)


def test_a_cache_folder_that_is_a_file(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OCCAM_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(OccamError, match="set OCCAM_CACHE_DIR to another folder"):
        get([0])


def test_the_default_folder_is_the_users_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("OCCAM_CACHE_DIR")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    assert cache_folder() == tmp_path / "occam"


def test_a_second_process_waits_and_then_takes_the_firsts_work(writer):
    @contextmanager
    def release_the_writer(label, total):
        assert label.startswith("Waiting")
        print(file=writer.stdin, flush=True)
        yield None

    with progress.reporting(release_the_writer):
        fetched = get([0, 1], halfway=never)
    assert fetched.cached
    assert is_right(fetched)
    assert writer.stdout.read() == "computed True\n"


def test_other_work_neither_waits_for_a_writer_nor_sweeps_its_files(writer):
    assert is_right(get([0], model="other"))
    assert writer.communicate("\n")[0] == "computed True\n"


def test_ctrl_c_leaves_nothing(writer, cache_dir):
    assert len(stored(cache_dir)) == 2
    writer.send_signal(signal.SIGINT)
    assert writer.wait() != 0
    assert list(cache_dir.glob("arrays-v1/*")) == []


@pytest.mark.parametrize("model", ["tiny", "other"])
def test_what_a_killed_process_left_goes_with_the_next_write(writer, cache_dir, model):
    writer.kill()
    writer.wait()
    assert len(stored(cache_dir)) == 2
    fetched = get([0], model=model)
    assert is_right(fetched)
    assert not fetched.repaired
    assert stored(cache_dir) == ["entry.json", "layer-0.npy"]


def test_a_fact_is_found_once_and_again_if_damaged(cache_dir):
    assert [cache.remembered("depth", lambda n=n: n) for n in (12, 6)] == [12, 12]
    (path,) = cache_dir.glob("facts-v1/*")
    path.write_text(path.read_text().replace("12", "13", 1))
    assert cache.remembered("depth", lambda: 6) == 6


def test_a_remembered_digest_notices_a_rewrite_of_the_same_size(tmp_path, monkeypatch, cache_dir):
    monkeypatch.setattr(cache, "CLOCK_TICK_SECONDS", -1)
    path = tmp_path / "weights"
    path.write_bytes(b"abc")
    os.utime(path, (1, 1))
    assert cache.file_digest(path).startswith("ba7816bf")  # the SHA-256 test vector
    assert len(list(cache_dir.glob("facts-v1/*"))) == 1
    path.write_bytes(b"abd")
    assert not cache.file_digest(path).startswith("ba7816bf")
