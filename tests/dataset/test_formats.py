"""However a table was saved, it gives the dataset that the clean file gives."""

import datetime
import gzip
import io
import sys

import numpy as np
import openpyxl
import polars as pl
import pytest

from selection.dataset import TableSpec, load_dataset

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "id": range(1, 41),
        "price": RNG.normal(0, 3000, 40).round(2),
        "rate": [None, *RNG.random(39).round(3).tolist()],
        "city": RNG.choice(["Zürich", "New York", "Rome"], 40),
        "day": [datetime.date(2024, 1, 1) + datetime.timedelta(7 * at) for at in range(40)],
        "sold": RNG.choice(["yes", "no"], 40),
    }
)
CLEAN = FRAME.write_csv()


def aligned():
    rows = [line.split(",") for line in CLEAN.splitlines()]
    return "".join("".join(f"{cell:<12}" for cell in row) + "\n" for row in rows)


def parquet():
    FRAME.write_parquet(file := io.BytesIO())
    return file.getvalue()


def xlsx():
    book = openpyxl.Workbook()
    for row in [FRAME.columns, *FRAME.rows()]:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "clean": CLEAN,
    "decimal commas": FRAME.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y"),
    "quoted decimal commas": FRAME.write_csv(decimal_comma=True),
    "tab": FRAME.write_csv(separator="\t", date_format="%m/%d/%Y"),
    "pipe": FRAME.write_csv(separator="|", null_value="NA"),
    "aligned": aligned(),
    "quoted": FRAME.write_csv(quote_style="always"),
    "padded": CLEAN.replace(",", " , "),
    "titles": "Sales, by city\nSpring\n\n" + CLEAN.replace("\n", "\n\n"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode()),
    "jsonl": FRAME.write_ndjson(),
    "parquet": parquet(),
    "gzipped parquet": gzip.compress(parquet()),
    "xlsx": xlsx(),
}


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_dataset(tmp_path, monkeypatch, form, piped):
    content = FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form]
    (tmp_path / "data").write_bytes(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    dataset = load_dataset(TableSpec(data="-" if piped else tmp_path / "data"))
    row, price, rate, city, day = dataset.features
    assert [each.name for each in dataset.features] == FRAME.columns[:-1]
    assert row.excluded == "row numbers"
    np.testing.assert_array_equal(price.values, FRAME["price"])
    np.testing.assert_array_equal(rate.values, FRAME["rate"])
    np.testing.assert_array_equal(day.values, FRAME["day"].to_physical())
    assert [city.levels[code] for code in city.codes] == FRAME["city"].to_list()
    assert [dataset.target.classes[at] for at in dataset.target.values] == FRAME["sold"].to_list()
