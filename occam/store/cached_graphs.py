"""Exported models in the cache, each built once and checked whenever it is used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from occam.store.cache import (
    MANIFEST,
    EntryDescription,
    EntryManifest,
    checksum,
    graph_folder,
    is_whole,
    locked_for_writing,
    mark_used,
    read_manifest,
    sweep,
    tidy,
    write_manifest,
)
from occam.store.eviction import evict, hold

BuildGraph = Callable[[Path], Sequence[str]]
"""Writes files named `graph.*` into a folder, and returns the names of those to keep."""


@dataclass(frozen=True)
class FetchedGraph:
    """The folder of an exported model, and whether a damaged one had to be rebuilt."""

    folder: Path
    repaired: bool


def fetch_graph(key: str, description: EntryDescription, build: BuildGraph) -> FetchedGraph:
    """Return the exported model that has this key, calling `build` if it is absent or damaged."""
    entry = graph_folder(key)
    hold(entry)
    if _is_usable(entry):
        return FetchedGraph(entry, repaired=False)
    with locked_for_writing(entry, "exporting the same model"):
        if _is_usable(entry):  # the last holder of the lock did the work
            return FetchedGraph(entry, repaired=False)
        repaired = (entry / MANIFEST).exists()
        (entry / MANIFEST).unlink(missing_ok=True)
        tidy(entry)  # unlinked, not overwritten: another run may have the weights mapped
        sweep()
        try:
            entry.mkdir(parents=True, exist_ok=True)
            files = {name: checksum(entry / name) for name in build(entry)}
            manifest = EntryManifest(description=description, checksums={}, notes=(), files=files)
            write_manifest(entry, manifest)
        finally:
            tidy(entry)
    evict()
    return FetchedGraph(entry, repaired)


def _is_usable(entry: Path) -> bool:
    manifest = read_manifest(entry)
    if manifest is None or not all(is_whole(entry / n, sum_) for n, sum_ in manifest.files.items()):
        return False
    mark_used(entry)
    return True
