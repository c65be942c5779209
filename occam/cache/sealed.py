"""Small JSON files that carry their own checksum."""

import json
from pathlib import Path
from typing import Any

from occam.cache.layout import content_key
from occam.files import atomic_path


def write_sealed(path: Path, content: object) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"content": content, "checksum": content_key(content)}))


def read_sealed(path: Path) -> Any:
    """What was written, or None if the file is absent or damaged."""
    try:
        stored = json.loads(path.read_bytes())
        return stored["content"] if stored["checksum"] == content_key(stored["content"]) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
