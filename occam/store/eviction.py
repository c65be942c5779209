"""Listing and removing the entries of the cache, and keeping it within its size."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import Timeout

from occam import limits
from occam.store.cache import (
    MANIFEST,
    EntryDescription,
    entry_folders,
    entry_lock,
    graph_folder,
    our_files,
    read_manifest,
    tidy,
)
from occam.store.files import user_path
from occam.store.leases import leased_keys, no_new_leases, take_lease


@dataclass(frozen=True)
class CacheEntry:
    """One entry, as found on disk."""

    folder: Path
    description: EntryDescription | None
    """None while it is first written, and if its manifest is damaged."""
    layers: tuple[int, ...]
    size: int
    """The size of its files, in bytes."""
    last_used: datetime

    @property
    def kind(self) -> str:
        """`vectors` or `graph`."""
        return "graph" if self.folder == graph_folder(self.folder.name) else "vectors"

    def is_of(self, model: str) -> bool:
        """Return whether `model`, a short name, a hub id or a path, names this entry's model."""
        names = {model.casefold(), str(user_path(model).resolve()).casefold()}
        aliases = self.description.aliases if self.description else ()
        return any(alias.casefold() in names for alias in aliases)


def entries() -> list[CacheEntry]:
    """Return all entries, the most recently used first."""
    return sorted(_read_entries(), key=lambda entry: entry.last_used, reverse=True)


def _read_entries() -> Iterator[CacheEntry]:
    for folder in entry_folders():
        manifest = read_manifest(folder)
        try:
            sizes = [path.stat().st_size for path in our_files(folder)]
            used = (folder / MANIFEST if manifest else folder).stat().st_mtime
        except FileNotFoundError:  # another process is just renaming or removing it
            continue
        if sizes:
            yield CacheEntry(
                folder=folder,
                description=manifest.description if manifest else None,
                layers=tuple(sorted(manifest.checksums)) if manifest else (),
                size=sum(sizes),
                last_used=datetime.fromtimestamp(used, UTC),
            )


def remove(chosen: Sequence[CacheEntry]) -> list[CacheEntry]:
    """Delete those of the `chosen` entries that no running job needs, and return them."""
    if not chosen:
        return []
    with no_new_leases():
        leased = leased_keys()
        return [each for each in chosen if each.folder.name not in leased and _removed(each)]


def _removed(entry: CacheEntry) -> bool:
    try:
        with entry_lock(entry.folder).acquire(blocking=False):
            (entry.folder / MANIFEST).unlink(missing_ok=True)
            tidy(entry.folder)
    except Timeout:
        return False
    return True


def hold(entry: Path) -> None:
    """Keep an entry until the running job ends, and then bring the cache back to its size."""
    limits.CACHE_BYTES.value  # noqa: B018 (a mistyped size is reported before the work)
    take_lease(entry, evict)


def evict(incoming: int = 0) -> None:
    """Delete the least recently used entries until `incoming` more bytes fit in the cache's size.

    Entries that running jobs need stay, even past that size. One that is larger than the whole
    cache cannot be kept in any case, so it goes first and displaces no other.
    """
    size = limits.CACHE_BYTES.value
    with suppress(OSError):  # a read-only cache still serves
        found = entries()
        remove([each for each in found if each.size > size])
        keepable = [each for each in found if each.size <= size]
        excess = sum(each.size for each in keepable) + (incoming if incoming <= size else 0) - size
        while excess > 0 and keepable:
            excess -= sum(each.size for each in remove([keepable.pop()]))
