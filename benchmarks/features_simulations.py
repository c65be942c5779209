"""Simulated tables whose true features are known. Columns are x0, x1, ... and the target is y."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, ndtr

FRIEDMAN_TRUTH = frozenset(f"x{at}" for at in range(5))
LOGISTIC_SD = np.pi / np.sqrt(3)
STRONG_Z = 8.0  # an effect is strong from this many times noise / sqrt(rows)

SHAPES = (
    lambda x: x,
    lambda x: x,
    lambda x: x**2,
    lambda x: np.sin(2 * x),
    lambda x: np.tanh(2 * x),
    lambda x: (x > 0.3).astype(float),
)


def frame(x: np.ndarray, y: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame({**{f"x{at}": column for at, column in enumerate(x.T)}, "y": y})


def friedman(rows: int, columns: int, seed: int, classes: int = 0) -> pl.DataFrame:
    """Friedman #1 with unit noise; with `classes`, cut at its quantiles."""
    random = np.random.default_rng(seed)
    x = random.random((columns, rows))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    y += random.normal(size=rows)
    if classes:
        y = np.char.add(
            "q", np.digitize(y, np.quantile(y, np.arange(1, classes) / classes)).astype(str)
        )
    return frame(x.T, y)


def noise(rows: int, columns: int, seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    return frame(random.normal(size=(rows, columns)), random.normal(size=rows))


@dataclass(frozen=True)
class Mixed:
    table: pl.DataFrame
    true: frozenset[str]
    strong: frozenset[str]


def mixed(seed: int) -> Mixed:
    """Size, correlation, sparsity, shapes, strengths and task all vary with the seed.

    Neighbouring columns are correlated at 0, 0.5 or 0.8, and one in ten is a near-copy of the one
    before. Each is true with a chance of 5% to 30%, with a deviation of 0.1 to 1 of the noise's.
    """
    random = np.random.default_rng(seed)
    rows, columns = random.choice([150, 400, 1000]), random.choice([10, 20, 30])
    links = np.where(random.random(columns) < 0.1, 0.99, random.choice([0.0, 0.5, 0.8]))
    x = random.normal(size=(columns, rows))
    for at in range(1, columns):
        x[at] = links[at] * x[at - 1] + np.sqrt(1 - links[at] ** 2) * x[at]
    true = np.flatnonzero(random.random(columns) < random.uniform(0.05, 0.3))
    sizes = np.exp(random.uniform(np.log(0.1), 0.0, len(true)))
    signal = np.zeros(rows)
    for at, size in zip(true, sizes, strict=True):
        term = SHAPES[random.integers(len(SHAPES))](x[at])
        signal += random.choice([-1, 1]) * size * (term - term.mean()) / term.std()
    if random.random() < 0.25:
        y = np.where(random.random(rows) < expit(LOGISTIC_SD * signal), "yes", "no")
    else:
        y = signal + random.normal(size=rows)
    seen = np.array([(np.asarray, ndtr, np.exp)[random.integers(3)](column) for column in x])
    strong = true[sizes * np.sqrt(rows) >= STRONG_Z]
    return Mixed(frame(seen.T, y), _names(true), _names(strong))


def _names(places: np.ndarray) -> frozenset[str]:
    return frozenset(f"x{at}" for at in places)
