"""From a name to an `Encoder`, without loading weights."""

import re
from pathlib import Path

from occam.cache.facts import remembered
from occam.errors import InputError
from probing.encoder.checkpoint import CONFIG, folder_revision
from probing.encoder.names import SHORT_NAMES
from probing.encoder.records import Encoder

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def resolve_encoder(name: str) -> Encoder:
    """`name` is a short name, else a folder, else a hub id."""
    folder = _local_folder(name)
    if folder is not None:
        source, revision = str(folder), folder_revision(folder)
    else:
        from probing.encoder.hub import config_folder

        source = SHORT_NAMES.get(name.casefold(), name)
        folder = config_folder(name, source)
        revision = folder.name
    depth, width = remembered(("depth and width", revision), lambda: _shape(name, folder))
    return Encoder(name, source, revision, depth, width)


def _local_folder(name: str) -> Path | None:
    if name.casefold() in SHORT_NAMES:
        return None
    path = Path(name).expanduser()
    if name and (path / CONFIG).is_file():
        return path.resolve()
    if name and path.exists():
        raise InputError(
            f"--model {name} is not a folder with a {CONFIG}. "
            "Name the folder that save_pretrained wrote."
        )
    if "/" in name and not _HUB_ID.fullmatch(name):
        raise InputError(f"--model {name}: there is no such folder. Check the path.")
    return None


def _shape(name: str, folder: Path) -> tuple[int, int]:
    from probing.encoder.loading import read_shape  # imports transformers, which takes seconds

    return read_shape(name, folder)
