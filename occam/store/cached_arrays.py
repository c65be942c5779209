"""An encoder's layers in the cache: .npy files written a few rows at a time, and memory-mapped."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Float, Float32, Int

from occam.errors import OccamError
from occam.record import Note
from occam.store.cache import (
    MANIFEST,
    EntryDescription,
    EntryManifest,
    check_room,
    checksum,
    entry_folder,
    is_whole,
    layer_path,
    locked_for_writing,
    mark_used,
    read_manifest,
    sweep,
    tidy,
    write_manifest,
)
from occam.store.eviction import evict, hold
from occam.store.files import atomic_path

DTYPE = np.dtype("<f4")


@dataclass(frozen=True)
class StoredArray:
    """A float32 matrix in the cache. It pickles as its path, so tasks can carry it cheaply."""

    path: Path

    def load(self) -> Float32[np.ndarray, "rows width"]:
        """Return the matrix, read-only and memory-mapped."""
        try:
            array: np.ndarray = np.load(self.path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise OccamError(
                f"{self.path} was cleared or damaged while in use. Run again to rebuild it."
            ) from error
        return array


class RowWriter:
    """Fills the rows of a new .npy file, in any order. Threads may write different rows at once.

    It writes to the file and not to a memory map, whose pages would count against the process, and
    under which a full disk is a bus error rather than an exception. The file is open only during a
    write, since a deep model's layers and sites outnumber the files that a process may hold.
    """

    def __init__(self, path: Path, rows: int, width: int) -> None:
        self.path, self.width = path, width
        self.restart(rows)

    def restart(self, rows: int) -> None:
        """Empty the file, and expect this many rows."""
        header = {"descr": DTYPE.str, "fortran_order": False, "shape": (rows, self.width)}
        with self.path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            self._start = file.tell()
        self._written = np.zeros(rows, dtype=bool)

    @property
    def size(self) -> int:
        """The number of bytes that all its rows take."""
        return len(self._written) * self.width * DTYPE.itemsize

    @property
    def complete(self) -> bool:
        """Whether every row has been written."""
        return bool(self._written.all())

    def write(self, rows: Int[np.ndarray, " n"], values: Float[np.ndarray, "n width"]) -> None:
        """Write `values` as the rows numbered `rows`."""
        values = np.ascontiguousarray(values, dtype=DTYPE)
        run_starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        with self.path.open("r+b") as file:
            for first, stop in pairwise([*run_starts, len(rows)]):
                file.seek(self._start + int(rows[first]) * self.width * DTYPE.itemsize)
                file.write(values[first:stop].data)
        self._written[rows] = True


def make_room(writers: Collection[RowWriter]) -> None:
    """Evict old entries until the writers' rows fit, and raise `OSError` on a full disk."""
    needed = sum(writer.size for writer in writers)
    evict(needed)
    check_room(next(iter(writers)).path.parent, needed)


@dataclass(frozen=True)
class WantedLayers:
    """Some layers of one entry of the cache."""

    key: str
    description: EntryDescription
    widths: Mapping[int, int]
    """The width of each layer that is wanted."""


ComputeLayers = Callable[[Mapping[str, Mapping[int, RowWriter]]], Mapping[str, Sequence[Note]]]
"""Writes every row of the layers that it is handed by key, and returns each entry's notes."""


@dataclass(frozen=True)
class FetchedLayers:
    """The layers of one entry that `fetch_layers` was asked for, and how it came by them."""

    layers: dict[int, StoredArray]
    notes: tuple[Note, ...]
    """The notes of the computation, however long ago it ran."""
    cached: bool
    """Whether nothing had to be computed."""
    repaired: bool
    """Whether anything was damaged, and was computed again."""


def fetch_layers(wanted: Sequence[WantedLayers], compute: ComputeLayers) -> list[FetchedLayers]:
    """Return the `wanted` layers: from disk where they are whole, else from one call of `compute`.

    The entries are safe from eviction until the enclosing `using_cache` ends.
    """
    for each in wanted:
        hold(entry_folder(each.key))
    entries = {each.key: _Entry(each) for each in wanted}  # no lock: readers need not wait
    with ExitStack() as locks:
        for key in sorted(entries):  # in one order, or two runs could wait for each other
            if entries[key].lacking:
                work = "computing the same vectors"
                locks.enter_context(locked_for_writing(entry_folder(key), work))
                entries[key] = _Entry(entries[key].wanted)  # its last holder may have done the work
        if incomplete := [entry for entry in entries.values() if entry.lacking]:
            for entry in incomplete:
                locks.callback(tidy, entry.folder)
                tidy(entry.folder)
            sweep()
            _complete(incomplete, compute)
    return [entries[each.key].fetched() for each in wanted]


class _Entry:
    """An entry as it was found on disk, and the wanted layers that it lacked."""

    def __init__(self, wanted: WantedLayers) -> None:
        self.wanted, self.folder = wanted, entry_folder(wanted.key)
        manifest = read_manifest(self.folder)
        self.listed = manifest.checksums if manifest else {}
        self.notes = manifest.notes if manifest else ()
        self.paths = {layer: layer_path(self.folder, layer) for layer in wanted.widths}
        self.lacking = [
            n for n in sorted(self.paths) if not is_whole(self.paths[n], self.listed.get(n))
        ]
        self.damaged = (
            bool(self.listed.keys() & self.lacking)
            if manifest
            else (self.folder / MANIFEST).exists()
        )

    def fetched(self) -> FetchedLayers:
        if not self.lacking:
            mark_used(self.folder)
        arrays = {layer: StoredArray(path) for layer, path in self.paths.items()}
        return FetchedLayers(arrays, self.notes, cached=not self.lacking, repaired=self.damaged)


def _complete(entries: Sequence[_Entry], compute: ComputeLayers) -> None:
    """Compute and store the layers that the entries lack. The caller holds their locks."""
    writers: dict[str, dict[int, RowWriter]] = {}
    with ExitStack() as renames:
        for entry in entries:
            entry.folder.mkdir(parents=True, exist_ok=True)
            rows, widths = entry.wanted.description.words, entry.wanted.widths
            writers[entry.wanted.key] = {
                n: RowWriter(renames.enter_context(atomic_path(entry.paths[n])), rows, widths[n])
                for n in entry.lacking
            }
        every = [writer for own in writers.values() for writer in own.values()]
        make_room(every)
        notes = compute(writers)
        if not all(writer.complete for writer in every):
            raise RuntimeError("Some rows of a cache entry were never computed.")
        for entry in entries:
            entry.notes = tuple(notes[entry.wanted.key])
            entry.listed |= {n: checksum(it.path) for n, it in writers[entry.wanted.key].items()}
    for entry in entries:
        manifest = EntryManifest(
            description=entry.wanted.description, checksums=entry.listed, notes=entry.notes
        )
        write_manifest(entry.folder, manifest)
