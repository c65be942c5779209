"""Labelled vectors in an .npz file: `probe extract` writes one, and `--representations` reads it.

labels                      a class or a number for each example; all that is required
groups, forms, ids, texts   optional, with an entry for each example
matched_sets                optional: each example's matched set, such as a minimal pair
occam                       optional: an `NpzDescription` as JSON
any other name              a representation, N x d
"""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from occam import limits, progress
from occam.errors import InputError, suggest
from occam.jobs.journal import Journal
from occam.record import Record
from occam.store.npz_members import read_member
from occam.store.transaction import output_path
from probing.data.examples import (
    Codes,
    EncodedExamples,
    Labels,
    ProbeExamples,
    Representation,
    integer_codes,
)
from probing.data.label_rules import check_spread, classes_note, regression_note
from probing.data.matching import MAX_SET, NOT_AT_ALL
from probing.data.sampling import choose_examples, shared_effect, units_of_groups
from probing.result import WrittenArray, WrittenFile
from probing.spec import RepresentationSpec

LABELS, GROUPS, FORMS, IDS, TEXTS, ABOUT = "labels", "groups", "forms", "ids", "texts", "occam"
MATCHED_SETS = "matched_sets"
COLUMNS = (LABELS, GROUPS, FORMS, IDS, TEXTS, MATCHED_SETS)
"""The arrays with one entry for each example."""
VERSION = 1  # of the format; a later one is refused, with advice to upgrade
_Update = Callable[[bytes | memoryview], None]
_REMEDY = "Write it with numpy.savez(path, labels=y, name=x)."


class NpzDescription(Record):
    """What `probe extract` says of its file, as JSON in the array `occam`."""

    version: Annotated[int, Field(ge=1)]
    property: str = LABELS
    task: Literal["auto", "classification", "regression"] = "auto"
    arrays: list[WrittenArray] = []
    grouped_by: str | None = None
    """What the array `groups` stands for, if its groups have a random effect."""
    class_totals: dict[str, int] = {}
    """The size of each class in the data that the file's rows were sampled from."""


@dataclass(frozen=True)
class NpzArray:
    """One array of an .npz file, read when it is needed."""

    path: Path
    name: str
    is_checked: bool = False
    """Whether this job has already read it whole, and found its checksum right."""

    def load(self) -> NDArray[Any]:
        """Return the array. Nothing is unpickled."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                return read_member(archive, f"{self.name}.npy", self.is_checked)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{self} holds Python objects, which only pickle reads. "
                    "Convert it with .astype(str) or .astype(float) before saving."
                ) from None
            raise InputError(f"{self} is damaged ({error}). {_REMEDY}") from None

    def __str__(self) -> str:
        return f"{self.path}: the array {self.name!r}"


@dataclass(frozen=True, eq=False)
class NpzContents:
    """The sampled examples of an .npz file, and its representations."""

    fingerprint: str
    examples: ProbeExamples
    representations: list[Representation]
    forms: Codes | None
    """The word type of every row of the file, sampled or not."""


def read_npz(path: Path, spec: RepresentationSpec, journal: Journal) -> NpzContents:
    """Check every array of the file, and return its examples, sampled as `spec` says."""
    names = _array_names(path)
    about = (
        _read_description(NpzArray(path, ABOUT))
        if ABOUT in names
        else NpzDescription(version=VERSION, grouped_by="group")
    )
    controls = {each.name: each.control for each in about.arrays}
    labels = _read_column(NpzArray(path, LABELS))
    digest = hashlib.sha256(repr(labels.tolist()).encode())
    columns, representations = {LABELS: labels}, []
    if (given := spec.given_column()) is not None and given not in names:
        known = suggest(given, ["word", *names])
        raise InputError(f"--given {given}: {path} has no such array. {known}")
    if spec.match_by not in (None, NOT_AT_ALL):
        raise InputError(
            f"--match-by {spec.match_by} does not go with --representations. "
            f"Add an array {MATCHED_SETS!r} to {path}."
        )
    with _hashing_aside(digest.update) as add:
        for name in names:
            stored = NpzArray(path, name)
            if name in (*COLUMNS, given):
                columns[name] = _read_column(stored, len(labels))
                add(repr((name, columns[name].tolist())).encode())
            elif name != ABOUT:
                vectors = _read_vectors(stored, len(labels))
                add(repr((name, vectors.shape, vectors.dtype.str)).encode())
                add(np.ascontiguousarray(vectors).data)
                width, checked = vectors.shape[1], NpzArray(path, name, is_checked=True)
                control = controls.get(name)
                representations.append(Representation(name, None, width, checked, control=control))
    representations = _with_poolings(representations, about.arrays)
    representations = [_as_asked(each, spec.sentence_pooling, path) for each in representations]
    if all(each.control for each in representations):
        only = ", only controls" if representations else ""
        raise InputError(f"{path} has labels but no representation{only}. {_REMEDY}")
    if FORMS not in columns and (spec.one_per_type or "identity" in spec.control):
        flag = "--one-per-type" if spec.one_per_type else "--control identity"
        raise InputError(f"{flag} needs each example's word. Add an array {FORMS!r} to {path}.")
    forms = integer_codes(columns[FORMS].tolist()) if FORMS in columns else None
    examples = _sample_examples(about, columns, spec, journal)
    return NpzContents(digest.hexdigest(), examples, representations, forms)


@contextmanager
def _hashing_aside(update: _Update) -> Iterator[_Update]:
    """Yield `update` on another thread, so that one array is hashed while the next is read."""
    pending: list[Future[None]] = []

    def add(content: bytes | memoryview) -> None:
        while pending:
            pending.pop().result()
        pending.append(thread.submit(update, content))

    with ThreadPoolExecutor(1) as thread:
        yield add
        add(b"")


def _with_poolings(
    arrays: Sequence[Representation], written: Sequence[WrittenArray]
) -> list[Representation]:
    """Return the arrays, with those that differ only in their pooling as one representation."""
    found = {each.name: each for each in arrays}
    for each in written:
        if each.name in found and each.pooling is not None:
            first = found[each.name]
            poolings = {each.pooling: first.vectors} | {
                pooling: found.pop(name).vectors
                for pooling, name in each.other_poolings.items()
                if name in found and found[name].width == first.width
            }
            poolings = poolings if len(poolings) > 1 else {}
            found[each.name] = replace(first, pooling=each.pooling, poolings=poolings)
    return list(found.values())


def _as_asked(offer: Representation, pooling: str, path: Path) -> Representation:
    """Return the representation under the pooling that a flag names, if one does."""
    if pooling in offer.poolings:
        return offer.pooled(pooling)
    if pooling in ("auto", offer.pooling) or offer.control:
        return offer
    raise InputError(
        f"--sentence-pooling {pooling}: {path} does not hold that pooling of {offer.name!r}. "
        "Leave the option out, or give it to `probe extract`."
    )


def _array_names(path: Path) -> list[str]:
    """Return the names of the file's arrays but `labels`, having checked that it has those."""
    if not path.is_file():
        raise InputError(f"--representations {path}: there is no such file. Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
    except zipfile.BadZipFile:
        members = []
    if not members:
        raise InputError(f"{path} is not an .npz file. {_REMEDY}")
    limits.INPUT_BYTES.check(sum(member.file_size for member in members), f"{path}, unpacked,")
    names = list(dict.fromkeys(member.filename.removesuffix(".npy") for member in members))
    if LABELS not in names:
        raise InputError(f"{path} has no array named {LABELS!r}. {suggest(LABELS, names)}")
    return [name for name in names if name != LABELS]


def _read_description(stored: NpzArray) -> NpzDescription:
    text = str(stored.load())
    try:
        fields = json.loads(text)
        version = fields.get("version") if isinstance(fields, dict) else None
        if not isinstance(version, int) or version <= VERSION:
            return NpzDescription.model_validate(fields)
    except (ValueError, RecursionError):
        raise InputError(
            f"{stored} is not the description that `probe extract` writes under that name. "
            "Run it again, or give the array another name."
        ) from None
    raise InputError(
        f"{stored.path} has format version {version}, and this version of Occam reads up to "
        f"{VERSION}. Upgrade Occam."
    )


def _read_column(stored: NpzArray, count: int | None = None) -> NDArray[Any]:
    values = stored.load()
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    sized = values.ndim == 1 and (len(values) > 1 if count is None else len(values) == count)
    if not sized or values.dtype.kind not in "biufSU":
        raise InputError(
            f"{stored} has shape {values.shape} and type {values.dtype}. Give one number or string "
            f"for each of {'two or more' if count is None else f'the {count:,}'} examples."
        )
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "backslashreplace")
    if values.dtype.kind == "f":
        _check_finite(stored, values)
    return values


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


def _sample_examples(
    about: NpzDescription,
    columns: dict[str, NDArray[Any]],
    spec: RepresentationSpec,
    journal: Journal,
) -> ProbeExamples:
    name, labels = about.property, columns[LABELS]
    task = about.task if spec.task == "auto" else spec.task
    fractional = labels.dtype.kind == "f" and bool((labels != labels.round()).any())
    if task == "regression" and labels.dtype.kind == "U":
        raise InputError("--task regression needs numbers, and the labels are strings.")
    numeric = task == "regression" or (task == "auto" and fractional)
    classes = None if numeric else [_class_name(each) for each in labels.tolist()]
    if classes is None:
        journal.notes.append(regression_note(name, task))
    elif task == "auto" and labels.dtype.kind != "U":
        journal.notes += classes_note(name, len(set(classes)))
    forms = columns[FORMS].tolist() if FORMS in columns else None
    pairs = _minimal_pairs(columns)
    rows, totals = choose_examples(
        name,
        len(labels),
        spec,
        journal,
        classes=classes,
        forms=forms,
        pairs=pairs,
        totals=about.class_totals,
    )
    if classes is None:
        check_spread(name, labels[rows])
        chosen = Labels(labels[rows].astype(np.float64))
    else:
        chosen = Labels.of_classes([classes[row] for row in rows])
    kept = {each: values[rows].tolist() for each, values in columns.items()}
    pairs = None if pairs is None else integer_codes(kept[MATCHED_SETS])
    units = units_of_groups(kept.get(GROUPS, rows.tolist()), pairs)
    if not units.any():
        raise InputError(f"The array {GROUPS!r} puts all examples in one group. Leave it out.")
    has_effect = about.grouped_by is not None and pairs is None
    given = spec.given_column()
    return ProbeExamples(
        property=name,
        labels=chosen,
        rows=rows,
        units=units,
        forms=integer_codes(kept[FORMS]) if FORMS in kept else None,
        ids=list(map(str, kept.get(IDS, rows.tolist()))),
        texts=list(map(str, kept.get(TEXTS, []))),
        matched_sets=None if spec.match_by == NOT_AT_ALL else pairs,
        effect=shared_effect(str(about.grouped_by), units, len(units)) if has_effect else None,
        given_values=None if given is None else integer_codes(kept[given]),
        whole_texts=()
        if FORMS in kept
        else [str(it).split(" | ", 1) for it in kept.get(TEXTS, [])],
        class_totals=totals,
    )


def _minimal_pairs(columns: dict[str, NDArray[Any]]) -> Codes | None:
    """Return each row's set, if the file has sets, having checked that they are matched."""
    if MATCHED_SETS not in columns:
        return None
    pairs, labels = (integer_codes(columns[each].tolist()) for each in (MATCHED_SETS, LABELS))
    sizes, ones = np.bincount(pairs), np.bincount(pairs, labels)
    if labels.max() > 1 or sizes.max() > MAX_SET or not ((ones > 0) & (ones < sizes)).all():
        raise InputError(
            f"Each value of the array {MATCHED_SETS!r} must mark 2 to {MAX_SET} examples, with "
            f"both of two classes. Call the array {GROUPS!r} if it only says which belong together."
        )
    return pairs


def _class_name(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def npz_paths(path: Path, rankings: Sequence[str]) -> list[Path]:
    """Return the file of each ranking: `path` itself for one, else with its name appended."""
    if len(rankings) == 1:
        return [path]
    names = _distinct_names([re.sub(r"\W+", "-", name).strip("-") for name in rankings])
    return [path.with_stem(f"{path.stem}-{name}") for name in names]


def write_npz(path: Path, study: EncodedExamples) -> WrittenFile:
    """Write one ranking's examples and representations, holding one array at a time."""
    examples, representations = study.examples, study.representations
    columns, written = dict(_example_columns(examples)), _describe_arrays(representations)
    about = NpzDescription(
        version=VERSION,
        property=examples.ranking(),
        task="classification" if examples.labels.classes else "regression",
        arrays=written,
        grouped_by=examples.effect.name if examples.effect else None,
        class_totals=dict(examples.class_totals),
    )
    with (
        output_path(path) as scratch,
        zipfile.ZipFile(scratch, "w") as archive,
        progress.stage(f"Writing {path.name}", len(written)) as advance,
    ):
        for name, values in (columns | {ABOUT: np.array(about.model_dump_json())}).items():
            _write_array(archive, name, values)
        for array, representation in zip(written, representations, strict=True):
            _write_array(archive, array.name, representation.vectors.load()[examples.rows])
            for pooling, name in array.other_poolings.items():
                _write_array(archive, name, representation.poolings[pooling].load()[examples.rows])
            advance(1)
    return WrittenFile(
        path=str(path), ranking=examples.ranking(), arrays=written, columns=[*columns]
    )


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write an .npz file without dates in it, so that equal arrays make equal files."""
    with output_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, values in arrays.items():
            _write_array(archive, name, values)


def array_names(names: Sequence[str]) -> list[str]:
    """Return distinct names for arrays, without the slashes that make folders in an archive."""
    plain = [re.sub(r"[/\\]+", "_", name).lstrip("._~") for name in names]
    return _distinct_names(plain, [*COLUMNS, ABOUT])


def _describe_arrays(representations: Sequence[Representation]) -> list[WrittenArray]:
    names = array_names([each.name for each in representations])
    return [
        WrittenArray(
            name=name,
            encoder=it.encoder,
            layer=it.layer,
            site=it.site,
            head=it.head,
            pooling=it.pooling,
            other_poolings={each: f"{name} ({each})" for each in it.poolings if each != it.pooling},
            width=it.width,
            control=it.control,
        )
        for name, it in zip(names, representations, strict=True)
    ]


def _example_columns(examples: ProbeExamples) -> Iterator[tuple[str, NDArray[Any]]]:
    values, classes = examples.labels.values, examples.labels.classes
    yield LABELS, values if classes is None else np.array(classes)[values]
    yield IDS, np.array(examples.ids)
    yield TEXTS, np.array(examples.texts)
    yield GROUPS, examples.units
    if examples.forms is not None:
        yield FORMS, examples.forms
    if examples.matched_sets is not None:
        yield MATCHED_SETS, examples.matched_sets


def _write_array(archive: zipfile.ZipFile, name: str, values: NDArray[Any]) -> None:
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
        np.save(member, values, allow_pickle=False)


def _distinct_names(names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    """Return `names` made distinct in any letter case, which some file systems ignore."""
    taken, found = set(reserved), []
    for name in names:
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        found.append(name)
    return found
