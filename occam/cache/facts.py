"""Small answers that are slow to find and never change."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from occam.cache.layout import content_key, facts_folder
from occam.cache.sealed import read_sealed, write_sealed

T = TypeVar("T")

CLOCK_TICK_SECONDS = 2  # the coarsest file times: a file this new could change again unnoticed


def remembered(question: object, find: Callable[[], T]) -> T:
    """The answer that `find` gave to `question` before, or gives now. Both must suit JSON."""
    path = facts_folder() / f"{content_key(question)}.json"
    if (known := read_sealed(path)) is not None:
        return cast(T, known)
    answer = find()
    with suppress(OSError):  # an unwritable cache costs only time here
        write_sealed(path, answer)
    return answer


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, which is read again only if it has been touched."""

    def digest() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    status = path.stat()
    if time.time() - max(status.st_mtime, status.st_ctime) < CLOCK_TICK_SECONDS:
        return digest()
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return remembered(("sha256", str(path.resolve()), stamp), digest)
