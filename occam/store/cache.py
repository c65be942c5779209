"""The cache on disk: its layout, locks and checksums. `eviction` bounds its size.

An entry is kept under a hash of what it was computed from. The cache owns only these names,
whatever else is beside them:

    arrays-v1/KEY/entry.json      the manifest: what the entry is, and a checksum for each layer
    arrays-v1/KEY/layer-N.npy     one row a word, span or text; see `cached_arrays`
    graphs-v1/KEY/entry.json      the same for an exported model, with a checksum for each file
    graphs-v1/KEY/graph.*         its files; see `cached_graphs`
    locks-v1/KEY.lock             held while an entry is written or removed
    leases-v1/                    the entries that running jobs need; see `leases`
    receipts-v1/                  the outputs that Occam has written; see `receipts`
    facts-v1/KEY.json             small answers that are slow to find again

The manifest is written last, and no file is read unless the manifest lists its checksum. So a
reader needs no lock, and whatever a killed process leaves is swept away by the next writer. This
module does not import NumPy, so that `occam cache` starts quickly.
"""

import errno
import hashlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, cast

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from occam import progress
from occam.errors import OccamError
from occam.record import Note
from occam.store.files import PARTIAL_SUFFIX, atomic_path, cache_folder

FORMAT = 1
MANIFEST = "entry.json"
_KEY = re.compile(r"[0-9a-f]{64}")
_FILE = rf"entry\.json|layer-\d+\.npy|graph\.[a-z.]+|{_KEY.pattern}\.json"
_OUR_FILE = re.compile(rf"{_FILE}|\.({_FILE})\.[0-9a-f]+{re.escape(PARTIAL_SUFFIX)}")


_CHUNK_BYTES = 2**20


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


T = TypeVar("T")

CLOCK_TICK_SECONDS = 2  # the coarsest file times: a file this new could change again unnoticed


def content_key(*parts: object) -> str:
    """Return the SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def entry_folder(key: str) -> Path:
    """Return the folder of the vectors that have this key."""
    return cache_folder() / f"arrays-v{FORMAT}" / key


def graph_folder(key: str) -> Path:
    """Return the folder of the exported model that has this key."""
    return cache_folder() / f"graphs-v{FORMAT}" / key


def entry_folders() -> list[Path]:
    """Return the folders of all entries, whole or not."""
    found = chain(*(cache_folder().glob(f"{kind}-v{FORMAT}/*") for kind in ("arrays", "graphs")))
    return sorted(path for path in found if _KEY.fullmatch(path.name) and path.is_dir())


def layer_path(entry: Path, layer: int) -> Path:
    """Return the file of one layer in an entry's folder."""
    return entry / f"layer-{layer}.npy"


def _facts_folder() -> Path:
    return cache_folder() / f"facts-v{FORMAT}"


def our_files(folder: Path) -> list[Path]:
    """Return those files of a folder whose names the cache owns."""
    try:
        return [path for path in folder.iterdir() if _OUR_FILE.fullmatch(path.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def entry_lock(entry: Path) -> BaseFileLock:
    """Return an entry's lock, which the system releases if its holder dies.

    The lock's file is never removed, since that would race with the next holder.
    """
    return FileLock(entry.parents[1] / f"locks-v{FORMAT}" / f"{entry.name}.lock")


def write_sealed(path: Path, content: object) -> None:
    """Write `content` as JSON, together with its own checksum."""
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"content": content, "checksum": content_key(content)}))


def read_sealed(path: Path) -> Any:
    """Return what `write_sealed` wrote, or None if the file is absent or damaged."""
    try:
        stored = json.loads(path.read_bytes())
        return stored["content"] if stored["checksum"] == content_key(stored["content"]) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


class EntryDescription(BaseModel):
    """What an entry holds, as `occam cache` shows it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    model: str
    aliases: tuple[str, ...]
    """Every name that `occam cache clear --model` takes for it."""
    revision: str
    words: int
    """The number of rows: words, spans or texts."""
    width: int
    pooling: str
    precision: str
    backend: str = "torch"


class EntryManifest(BaseModel):
    """An entry's record of itself. A file counts once it is listed here, and not before."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    description: EntryDescription
    checksums: dict[int, int]
    """The checksum of each layer's file."""
    notes: tuple[Note, ...]
    files: dict[str, int] = {}
    """The checksums of a graph's files, by name."""


def read_manifest(entry: Path) -> EntryManifest | None:
    """Return an entry's manifest, or None if it is absent or damaged."""
    content = read_sealed(entry / MANIFEST)
    return None if content is None else EntryManifest.model_validate(content)


def write_manifest(entry: Path, manifest: EntryManifest) -> None:
    """Replace an entry's manifest in one step. The caller holds the lock."""
    write_sealed(entry / MANIFEST, manifest.model_dump(mode="json"))


def is_whole(path: Path, expected: int | None) -> bool:
    """Return whether the file exists and has the `expected` checksum."""
    try:
        return expected is not None and checksum(path) == expected
    except OSError:
        return False


def checksum(path: Path) -> int:
    """Return a file's CRC-32, which catches accidents and is quick enough for every read."""
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            total = zlib.crc32(chunk, total)
    return total


@contextmanager
def locked_for_writing(entry: Path, work: str) -> Iterator[None]:
    """Hold an entry's lock, and explain a cache that cannot be written in one line.

    `work` says what another run that holds the lock is doing, for the message shown while waiting.
    """
    with _write_errors():
        lock = entry_lock(entry)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            with progress.stage(f"Waiting for another run that is {work}"):
                lock.acquire()
        try:
            yield
        finally:
            lock.release()


def check_room(folder: Path, needed: int) -> None:
    """Raise `OSError` if the disk of `folder` has under `needed` bytes free."""
    if needed > (free := shutil.disk_usage(folder).free):
        raise OSError(errno.ENOSPC, f"{needed:,} bytes are needed and {free:,} are free")


@contextmanager
def _write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise OccamError(
            f"Cannot write to the cache in {cache_folder()}: {error.strerror}. "
            "Make room with `occam cache clear`, or set OCCAM_CACHE_DIR to another folder."
        ) from error


def mark_used(folder: Path) -> None:
    """Record that the entry in `folder` was used just now."""
    with suppress(OSError):  # a read-only cache still serves
        os.utime(folder / MANIFEST)


def forget_facts() -> None:
    """Delete all that `remembered` has stored."""
    for path in our_files(_facts_folder()):
        path.unlink(missing_ok=True)


def sweep() -> None:
    """Tidy every entry that nobody is writing to."""
    for folder in entry_folders():
        if _leftovers(folder) or not any(folder.glob("*")):
            with suppress(OSError), entry_lock(folder).acquire(blocking=False):  # Timeout is one
                tidy(folder)


def tidy(folder: Path) -> None:
    """Remove those of our files that the manifest does not list. The caller holds the lock."""
    for path in _leftovers(folder):
        path.unlink(missing_ok=True)
    with suppress(OSError):  # unless it is empty
        folder.rmdir()


def _leftovers(folder: Path) -> set[Path]:
    manifest = read_manifest(folder)
    listed = {layer_path(folder, layer) for layer in manifest.checksums} if manifest else set()
    listed |= {folder / name for name in manifest.files} if manifest else set()
    return set(our_files(folder)) - listed - {folder / MANIFEST}


def remembered(question: object, find: Callable[[], T]) -> T:
    """Return what `find` answered to `question` before, or answers now. Both must suit JSON."""
    path = _facts_folder() / f"{content_key(question)}.json"
    if (known := read_sealed(path)) is not None:
        return cast(T, known)
    answer = find()
    with suppress(OSError):  # an unwritable cache costs only time here
        write_sealed(path, answer)
    return answer


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file, which is read again only if it has been touched."""

    def digest() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    status = path.stat()
    if time.time() - max(status.st_mtime, status.st_ctime) < CLOCK_TICK_SECONDS:
        return digest()
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return remembered(("sha256", str(path.resolve()), stamp), digest)
