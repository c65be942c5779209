from html.parser import HTMLParser

import numpy as np
import pytest
from typer.testing import CliRunner

import cli
import selection


class Document(HTMLParser):
    """A page as a browser would take it apart."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts, self._open = [], [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs
        if tag not in ("meta", "link"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.texts.append((tuple(self._open), data))

    def within(self, tag):
        return [text for path, text in self.texts if tag in path and text.strip()]

    def text(self, tag="body"):
        return "".join(text for path, text in self.texts if tag in path)


@pytest.fixture(scope="session")
def parse():
    return Document


@pytest.fixture(scope="session")
def occam():
    return lambda *words: CliRunner().invoke(cli.occam, list(map(str, words)))


@pytest.fixture(scope="session")
def mixed():
    """A result with a number, a category and a date among its selected columns."""
    rng, n = np.random.default_rng(0), 300
    days, size, city = rng.integers(0, 800, n), rng.uniform(0, 6, n), rng.integers(0, 3, n)
    price = days / 200 + 2 * np.sin(size) + city + rng.normal(0, 0.2, n)
    price[:4] = np.nan
    columns = {
        "id": np.arange(n),
        "day": np.datetime64("2021-01-01") + days.astype("timedelta64[D]"),
        "size": size,
        "city": np.array(["Bern", "Lima", "Oslo"])[city],
        "noise": rng.normal(size=n),
        "price": price,
    }
    return selection.select_features(columns)


@pytest.fixture
def stored(mixed, tmp_path):
    path = tmp_path / "result.json"
    path.write_text(mixed.to_json())
    return path
