"""Getting an entry's layers: from disk where they are whole, else by computing just those."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from occam import progress
from occam.cache.arrays import DTYPE, RowWriter, StoredArray
from occam.cache.layout import MANIFEST, cache_folder, entry_folder, entry_lock, layer_path
from occam.cache.manifest import Description, Manifest, checksum, read_manifest, write_manifest
from occam.cache.upkeep import sweep, tidy
from occam.errors import OccamError
from occam.files import atomic_path
from occam.result import Note

Compute = Callable[[Mapping[int, RowWriter]], Sequence[Note]]
"""Writes every row of the layers that it is handed, and returns its notes."""

_UNWRITABLE = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EROFS,
    errno.EACCES,
    errno.EPERM,
    errno.ENOTDIR,
    errno.EEXIST,
}


@dataclass(frozen=True)
class Fetched:
    layers: dict[int, StoredArray]
    notes: tuple[Note, ...]
    """Those of the computation, however long ago it ran."""
    cached: bool
    """Whether nothing had to be computed."""
    repaired: bool


def fetch(key: str, description: Description, layers: Sequence[int], compute: Compute) -> Fetched:
    entry = entry_folder(key)
    arrays = {layer: StoredArray(layer_path(entry, layer)) for layer in layers}
    manifest = read_manifest(entry)  # without the lock: a reader need not wait for a writer
    if manifest is not None and not _lacking(entry, manifest, layers):
        return _hit(entry, manifest, arrays)
    with _explained(), _locked(entry):
        manifest = read_manifest(entry)  # the last holder of the lock may have done the work
        lacking = _lacking(entry, manifest, layers)
        if manifest is not None and not lacking:
            return _hit(entry, manifest, arrays)
        listed = manifest.checksums if manifest else {}
        repaired = bool(listed.keys() & lacking) if manifest else (entry / MANIFEST).exists()
        tidy(entry)
        sweep()
        try:
            checksums, notes = _write_layers(entry, description, lacking, compute)
            manifest = Manifest(description=description, checksums=listed | checksums, notes=notes)
            write_manifest(entry, manifest)
        finally:
            tidy(entry)
    return Fetched(arrays, notes, cached=False, repaired=repaired)


def _hit(entry: Path, manifest: Manifest, arrays: dict[int, StoredArray]) -> Fetched:
    with suppress(OSError):  # a read-only cache still serves
        os.utime(entry / MANIFEST)
    return Fetched(arrays, manifest.notes, cached=True, repaired=False)


def _lacking(entry: Path, manifest: Manifest | None, layers: Sequence[int]) -> list[int]:
    def whole(layer: int) -> bool:
        if manifest is None or layer not in manifest.checksums:
            return False
        try:
            return checksum(layer_path(entry, layer)) == manifest.checksums[layer]
        except OSError:
            return False

    return [layer for layer in sorted(set(layers)) if not whole(layer)]


def _write_layers(
    entry: Path, description: Description, layers: Sequence[int], compute: Compute
) -> tuple[dict[int, int], tuple[Note, ...]]:
    entry.mkdir(parents=True, exist_ok=True)
    needed = len(layers) * description.words * description.width * DTYPE.itemsize
    if needed > (free := shutil.disk_usage(entry).free):
        raise OSError(errno.ENOSPC, f"{needed:,} bytes are needed and {free:,} are free")
    with ExitStack() as renames:
        scratch = {n: renames.enter_context(atomic_path(layer_path(entry, n))) for n in layers}
        with ExitStack() as files:
            shape = (description.words, description.width)
            writers = {
                layer: RowWriter(files.enter_context(path.open("wb")), *shape)
                for layer, path in scratch.items()
            }
            notes = tuple(compute(writers))
        if not all(writer.complete for writer in writers.values()):
            raise RuntimeError("Some rows of a cache entry were never computed.")
        return {layer: checksum(path) for layer, path in scratch.items()}, notes


@contextmanager
def _locked(entry: Path) -> Iterator[None]:
    lock = entry_lock(entry)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        with progress.stage("Waiting for another run that is computing the same vectors"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise OccamError(
            f"Cannot write to the cache in {cache_folder()}: {error.strerror}. "
            "Make room with `occam cache clear`, or set OCCAM_CACHE_DIR to another folder."
        ) from error
