"""`--representations`: labels and vectors from an .npz file, made anywhere."""

import hashlib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from occam import limits
from occam.errors import InputError, suggest
from occam.jobs.journal import Journal
from probing.sampling import choose_examples
from probing.spec import RankSpec
from probing.study import Examples, Labels, Representation

LABELS = "labels"
_FEW_CLASSES = 4
_HOW = "Write it with numpy.savez(path, labels=y, name=x)."


@dataclass(frozen=True)
class NpzArray:
    path: Path
    name: str

    def load(self) -> NDArray[Any]:
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(f"{self.name}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{self} holds Python objects, which only pickle reads. "
                    "Convert it with .astype(str) or .astype(float) before saving."
                ) from None
            raise InputError(f"{self} is damaged ({error}). {_HOW}") from None

    def __str__(self) -> str:
        return f"{self.path}: the array {self.name!r}"


@dataclass(frozen=True)
class ArrayStudy:
    fingerprint: str
    examples: Examples
    representations: list[Representation]


def study_arrays(path: Path, spec: RankSpec, journal: Journal) -> ArrayStudy:
    names = _array_names(path)
    labels = _read_labels(NpzArray(path, LABELS))
    digest = hashlib.sha256(repr(labels.tolist()).encode())
    representations = []
    for name in names:
        stored = NpzArray(path, name)
        vectors = _read_vectors(stored, len(labels))
        digest.update(repr((name, vectors.shape, vectors.dtype.str)).encode())
        digest.update(np.ascontiguousarray(vectors).data)
        representations.append(Representation(name, None, vectors.shape[1], stored))
    return ArrayStudy(digest.hexdigest(), _examples(labels, spec, journal), representations)


def _array_names(path: Path) -> list[str]:
    """Of the representations."""
    if not path.is_file():
        raise InputError(f"--representations {path}: there is no such file. Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
    except zipfile.BadZipFile:
        members = []
    if not members:
        raise InputError(f"{path} is not an .npz file. {_HOW}")
    limits.INPUT_BYTES.check(sum(member.file_size for member in members), f"{path}, unpacked,")
    names = list(dict.fromkeys(member.filename.removesuffix(".npy") for member in members))
    if LABELS not in names:
        raise InputError(f"{path} has no array named {LABELS!r}. {suggest(LABELS, names)}")
    if len(names) == 1:
        raise InputError(f"{path} has labels but no representation. {_HOW}")
    return [name for name in names if name != LABELS]


def _read_labels(stored: NpzArray) -> NDArray[Any]:
    labels = stored.load()
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or len(labels) < 2 or labels.dtype.kind not in "biufSU":
        raise InputError(
            f"{stored} has shape {labels.shape} and type {labels.dtype}. "
            "Give one number or string for each of two or more examples."
        )
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "backslashreplace")
    if labels.dtype.kind == "f":
        _check_finite(stored, labels)
    return labels


def _read_vectors(stored: NpzArray, count: int) -> NDArray[Any]:
    vectors = stored.load()
    shaped = vectors.ndim == 2 and len(vectors) == count and vectors.size > 0
    if not shaped or vectors.dtype.kind not in "biuf":
        raise InputError(
            f"{stored} has shape {vectors.shape} and type {vectors.dtype}. "
            f"A representation is numbers of shape ({count}, d): a row for each label."
        )
    limits.COLUMNS.check(vectors.shape[1], str(stored))
    _check_finite(stored, vectors)
    return vectors


def _check_finite(stored: NpzArray, values: NDArray[Any]) -> None:
    bad = np.flatnonzero(~np.isfinite(values).reshape(len(values), -1).all(1))
    if len(bad):
        raise InputError(
            f"{stored} has NaN or infinity in {len(bad):,} of its rows, first in row {bad[0]} "
            "(from 0). Mend those rows, or remove them from every array."
        )


def _examples(labels: NDArray[Any], spec: RankSpec, journal: Journal) -> Examples:
    fractional = labels.dtype.kind == "f" and bool((labels != labels.round()).any())
    if spec.task == "regression" and labels.dtype.kind == "U":
        raise InputError("--task regression needs numbers, and the labels are strings.")
    if spec.task == "regression" or (spec.task == "auto" and fractional):
        rows = choose_examples(LABELS, len(labels), spec, journal, classes=None)
        if (labels[rows] == labels[rows[0]]).all():
            raise InputError("The labels are all equal, so there is nothing to explain.")
        journal.note("regression", "The labels are taken as real numbers, so the probes regress.")
        chosen = Labels(labels[rows].astype(np.float64))
    else:
        names = [_class_name(each) for each in labels.tolist()]
        if spec.task == "auto" and labels.dtype.kind != "U" and len(set(names)) > _FEW_CLASSES:
            journal.note(
                "numbers_as_classes",
                f"The labels' {len(set(names)):,} whole numbers are taken as classes. "
                "If they are amounts, use --task regression.",
            )
        rows = choose_examples(LABELS, len(names), spec, journal, classes=names)
        chosen = Labels.of_classes([names[row] for row in rows])
    return Examples(LABELS, chosen, rows, units=np.arange(len(rows)))


def _class_name(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
