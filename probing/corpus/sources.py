"""From what `--data` says to a corpus."""

from pathlib import Path

from occam.errors import InputError, suggest
from probing.corpus.conllu_reader import NotConlluError
from probing.corpus.sentences import Corpus
from probing.corpus.text_files import NotTextError
from probing.corpus.treebank import read_treebank

ENGLISH = "builtin:en-v1"
_ACCEPTED = f"A corpus is a UTF-8 CoNLL-U file (plain or gzip), a folder of them, or {ENGLISH}."
_REMOTE_PREFIXES = ("ud:", "hf:", "http://", "https://")
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")


def load_corpus(source: str) -> Corpus:
    """Read `builtin:en-v1`, a CoNLL-U file (plain or gzip) or a treebank folder."""
    if source.startswith("builtin:"):
        return _builtin(source)
    if source.startswith(_REMOTE_PREFIXES):
        raise InputError(f"{source} cannot be fetched: download it and give its path. {_ACCEPTED}")
    path = _existing_path(source)
    try:
        return read_treebank(path, source)
    except (NotConlluError, NotTextError) as error:
        is_table = path.name.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES)
        cause = f"{path} is a table, which cannot be read as a corpus." if is_table else error
        raise InputError(f"{cause} {_ACCEPTED}") from None


def _builtin(source: str) -> Corpus:
    if source != ENGLISH:
        raise InputError(f"There is no {source}. {suggest(source, [ENGLISH])} {_ACCEPTED}")
    from probing.corpus.builtin import english  # only those who use it pay for its lexicon

    return english(source)


def _existing_path(source: str) -> Path:
    try:
        path = Path(source).expanduser()
        exists = bool(source) and path.exists()
    except (OSError, RuntimeError) as error:  # too long, forbidden, or under an unknown ~user
        raise InputError(f"{source!r} cannot be opened: {error}. {_ACCEPTED}") from None
    if not exists:
        raise InputError(f"There is no file or folder {source!r}. {_ACCEPTED}")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{source} is a pipe or a device: save it to a file first. {_ACCEPTED}")
    return path
