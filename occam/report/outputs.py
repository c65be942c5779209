"""The files of `--out`: result.json, ranking.csv and report.html."""

import csv
import io
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from occam.files import atomic_path
from occam.jobs.kind import JobKind
from occam.result import Result

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_outputs(kind: JobKind[Any, Any], result: Result, folder: Path) -> list[Path]:
    """All files are written in full before any of them appears."""
    contents = {
        folder / "result.json": result.to_json() + "\n",
        folder / "ranking.csv": ranking_csv(result),
    }
    with ExitStack() as stack:
        for path, text in contents.items():
            stack.enter_context(atomic_path(path)).write_text(text, encoding="utf-8", newline="")
    return list(contents)


def ranking_csv(result: Result) -> str:
    """A row for each candidate. Hyperparameters and criteria get a column each."""
    rows = [_flatten(candidate.model_dump()) for candidate in result.candidates]
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_cell, names))
    writer.writerows([_as_cell(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def _flatten(candidate: dict[str, Any]) -> dict[str, Any]:
    flat = {name: value for name, value in candidate.items() if not isinstance(value, dict)}
    for group in ("hyperparameters", "criteria"):
        flat |= {f"{group}.{name}": value for name, value in candidate[group].items()}
    return flat


def _as_cell(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
