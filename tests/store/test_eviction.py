import json
import os

import pytest
from typer.testing import CliRunner

import cli
from occam import InputError
from occam.store.cache import MANIFEST, content_key, entry_folder
from occam.store.eviction import entries
from occam.store.leases import using_cache
from tests.store.cache_entries import WIDTH, WORDS, get, is_right

LAYER = WORDS * WIDTH * 4


@pytest.fixture
def room(monkeypatch):
    """Sizes the cache for a number of layers, with some room for their manifests."""
    return lambda n: monkeypatch.setenv("OCCAM_MAX_CACHE_BYTES", str(int(1.1 * n * LAYER)))


@pytest.fixture
def cached():
    """Is there before the `writer`, which then reads it and waits."""
    get([0, 1])


def models():
    return sorted(each.description.model for each in entries() if each.description)


def fill(*names):
    for second, name in enumerate(names):
        get([0], model=name)
        os.utime(entry_folder(content_key(name)) / MANIFEST, (second, second))


def test_the_least_recently_used_goes_before_the_new_one_is_written(room):
    room(3)
    fill("a", "b", "c")
    assert get([0], model="a").cached
    meanwhile = []
    get([0], model="d", halfway=lambda _: meanwhile.extend(models()))
    assert (meanwhile, models()) == (["a", "c"], ["a", "c", "d"])


def test_a_job_keeps_all_that_it_needs_and_the_cache_shrinks_when_it_ends(room):
    room(1)
    with using_cache():
        fetched = [get([0], model=name) for name in "abc"]
        assert all(map(is_right, fetched))
    assert len(models()) == 1


def test_an_entry_larger_than_the_cache_serves_its_job_and_displaces_nothing(room):
    room(2)
    fill("a", "b")
    with using_cache():
        assert is_right(get([0, 1, 2], model="large"))
    assert models() == ["a", "b"]


def test_what_another_process_reads_is_neither_evicted_nor_cleared(cached, writer, room):
    room(2)
    get([0, 1], model="other")
    CliRunner().invoke(cli.occam, ["cache", "clear"])
    assert models() == ["tiny"]
    assert writer.communicate("\n")[0] == "cached True\n"


def test_a_killed_job_holds_nothing(cached, writer, room, cache_dir):
    writer.kill()
    writer.wait()
    room(2)
    get([0, 1], model="other")
    assert models() == ["other"]
    assert not list(cache_dir.glob("leases-v1/*.*.lock"))


def test_the_command_states_the_size(monkeypatch):
    assert "at most 21.5 GB" in CliRunner().invoke(cli.occam, ["cache"]).stdout
    monkeypatch.setenv("OCCAM_MAX_CACHE_BYTES", "5000")
    assert (
        json.loads(CliRunner().invoke(cli.occam, ["cache", "--json"]).stdout)["max_bytes"] == 5000
    )


def test_a_mistyped_size_is_found_before_the_work(monkeypatch):
    monkeypatch.setenv("OCCAM_MAX_CACHE_BYTES", "lots")
    with pytest.raises(InputError, match="OCCAM_MAX_CACHE_BYTES"):
        get([0], halfway=lambda _: pytest.fail("the work began"))
