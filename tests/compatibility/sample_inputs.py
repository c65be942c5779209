"""The tiny data that the samples are made from. All of it is generated here."""

from pathlib import Path

import numpy as np
import polars as pl

from tests.tiny_models import build_tiny_model

_MOODS = {"good": 1.0, "fine": 0.5, "dull": -0.5, "awful": -1.0}
_NOUNS = ("cat", "cats", "dog", "dogs", "mat")
_VERBS = ("bark", "sat", "sits")
_SIDE = 6

JOB_FILES = {
    "single.yaml": """\
schema: 1
kind: select.features
data: houses.csv
target: sold
exclude: [price, grade, visits]
family: linear
max-features: 1
""",
    "list.yaml": """\
- {kind: probe.rank, model: bert-base, property: [tense, number], one_per_type: true}
- &images
  kind: select.prune
  data: images.npz
  sparsity: 0.5,0.9
- <<: *images
  fine-tune: false
---
data: houses.csv
target: no
jobs:
  - kind: select.model
    model: [linear, "mlp:4"]
  - kind: select.features
    seed: 7
""",
    "matrix.yaml": """\
kind: probe.extract
model: words.vec
data: reviews.csv
text-column: text
min-class-count: 2
max-examples: 12
matrix:
  property: [mood, absent]
""",
}


def write_inputs():
    """Into the working folder."""
    rng = np.random.default_rng(0)
    _houses(rng, 80).write_csv("houses.csv")
    unseen = pl.Series("city", ["Bern", "Oslo", "Köln", "Rome", None])
    between = pl.Series("size", ["0.3 ha", None, "1.7 ha", "3.1 ha", "4.6 ha"])
    _houses(rng, 5).with_columns(unseen, between).write_csv("new-houses.csv")
    _reviews(rng, 60).write_csv("reviews.csv")
    _reviews(rng, 4).write_csv("new-reviews.csv")
    _trial(np.random.default_rng(1), 120).write_csv("trial.csv")
    beyond = pl.Series("a", [0.5, None, 9.0])
    _trial(np.random.default_rng(2), 3).with_columns(beyond).write_csv("new-trial.csv")
    np.savez("images.npz", **_images(rng, 40))
    np.savez("new-images.npz", **_images(rng, 3))
    texts = {"tiny.conllu": _treebank(rng, 16), "new.conllu": _treebank(rng, 2)}
    for name, text in (texts | {"words.vec": _vectors(rng)} | JOB_FILES).items():
        Path(name).write_text(text, encoding="utf-8")
    build_tiny_model(Path("encoder"), layers=2, width=8, window=32)


def _houses(rng, n):
    """Its dates are long and fine enough for a weekday, a season and an hour."""
    hours = rng.integers(0, 20_000, n)
    size, city = rng.integers(0, 5, n) * 1.0, rng.integers(0, 3, n)  # few sizes, so few knots
    worth = hours / 10_000 + np.sin(2 * size) + size * (city - 1)
    noisy = worth + rng.normal(0, 0.5, (2, n))
    return pl.DataFrame(
        {
            "day": (np.datetime64("2021-01-01T00:00") + 60 * hours).astype(str),
            "size": [None if row % 20 == 1 else f"{each} ha" for row, each in enumerate(size)],
            "city": np.array(["Bern", "Köln", "Oslo"])[city],
            "price": (worth + rng.normal(0, 0.2, n)).round(2),
            "sold": np.where(noisy[0] > 1, "yes", "no"),
            "grade": np.array(["low", "middle", "high"])[np.digitize(noisy[1], [0, 2])],
            "visits": rng.poisson(np.exp(worth / 2)),
        }
    )


def _trial(rng, n):
    """Three doses, of which the first has a stand-in, and a target of each further kind."""
    a, (b, c) = rng.integers(-1, 2, n), rng.choice([-1, 1], (2, n))  # so few landmarks
    return pl.DataFrame(
        {
            "a": a,
            "twin": np.where(np.arange(n) % 30, a, b),
            "b": b,
            "c": c,
            "months": (10 * np.exp(a / 2) * rng.weibull(2, n)).round(1) + 0.1,
            "dead": rng.binomial(1, 0.8, n),
            "pain": np.array(["none", "mild", "severe"])[
                np.digitize(a + rng.logistic(size=n), [-1, 1])
            ],
            "yield": (3 * a * b * c + rng.normal(0, 0.3, n)).round(1),
            "load": (0.3 * (a + b + c) + rng.normal(size=n)).round(1),
        }
    )


def _reviews(rng, n):
    words = rng.choice(list(_MOODS), (n, 2))
    scores = np.array([[_MOODS[word] for word in pair] for pair in words])
    texts = [[f"The {rng.choice(_NOUNS)} is {word}." for word in column] for column in words.T]
    return pl.DataFrame(
        {
            "text": texts[0],
            "reply": texts[1],
            "mood": np.where(scores[:, 0] > 0, "glad", "sad"),
            "stars": (3 + 2 * scores[:, 0] + rng.normal(0, 0.3, n)).round(2),
            "stance": np.where(scores.prod(1) > 0, "agrees", "differs"),
        }
    )


def _images(rng, n):
    """A bar that lies or stands."""
    x, y = rng.integers(0, 60, (n, _SIDE, _SIDE), np.uint8), np.arange(n) % 2
    for image, stands, at in zip(x, y, rng.integers(1, _SIDE - 1, n), strict=True):
        (image.T if stands else image)[at] = 255
    return {"x": x, "y": y}


def _treebank(rng, n):
    """Some of its words are spelled out by the encoder, so that pooling matters."""
    blocks = []
    for _ in range(n):
        words = [
            ("the", "DET", 2, "det"),
            (rng.choice([*_NOUNS, "owl"]), "NOUN", 3, "nsubj"),
            (rng.choice([*_VERBS, "ran"]), "VERB", 0, "root"),
        ]
        lines = (
            f"{at}\t{form}\t_\t{tag}\t_\t_\t{head}\t{relation}\t_\t_\n"
            for at, (form, tag, head, relation) in enumerate(words, 1)
        )
        blocks.append(f"# text = {' '.join(word[0] for word in words)}\n{''.join(lines)}\n")
    return "".join(blocks)


def _vectors(rng):
    moods = dict.fromkeys(["the", "is", ".", *_NOUNS], 0.0) | _MOODS
    rows = {word: [3 * mood, *rng.normal(size=2)] for word, mood in moods.items()}
    lines = (f"{word} {' '.join(f'{x:.2f}' for x in row)}\n" for word, row in rows.items())
    return f"{len(rows)} 3\n{''.join(lines)}"
