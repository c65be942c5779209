"""Columns that repeat another in other units, rounded, or under other labels."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selection.dataset.records import Feature, cells

Floats = NDArray[np.float64]


EXACT = 1e-4  # standard deviations: what six significant digits, or float32, can be off by
COARSEST_STEP = 0.35  # standard deviations; coarser rounding loses over 1% of the variance
MIN_DISTINCT = 10  # fewer values can line up by chance
SKETCH_SIZE = 32  # numbers that stand in for a column in the search for near copies
_BLOCK = 256  # columns whose sketches are compared with all others at once
_MAX_TRIES = 8  # a spectrum has hundreds of close neighbours, and a copy would be among the closest


def exclude_duplicate_columns(features: Sequence[Feature]) -> list[Feature]:
    """Return the features with all but one of each set of copies excluded.

    The one that stays is the one that `--keep` names, else the finest, else the first by name.
    """
    usable = [feature for feature in features if feature.excluded is None]
    scaled = [_Standardised.of(feature) for feature in usable if feature.values is not None]
    scaled.sort(key=lambda each: _preference(each.feature, each.distinct))
    reasons = dict(_rescaled(scaled))
    sizes = {len(feature.levels) for feature in usable if feature.codes is not None}
    coded = [feature for feature in usable if feature.codes is not None] + [
        each.feature
        for each in scaled
        if each.feature.name not in reasons
        and not sizes.isdisjoint((each.distinct, each.distinct + 1))  # one more, for missing
        and _could_be_codes(each)
    ]
    relabelled = dict(_relabelled(sorted(coded, key=_preference)))
    for name, (original, _) in reasons.items():
        if original in relabelled:
            reasons[name] = relabelled[original][0], "a copy of {!r} under other labels"
    reasons |= relabelled
    excluded = {name: reason.format(original) for name, (original, reason) in reasons.items()}
    return [
        replace(
            each,
            values=None,
            codes=None,
            excluded=excluded[each.name],
            copy_of=reasons[each.name][0],
        )
        if each.name in excluded
        else each
        for each in features
    ]


def partition_digest(labels: NDArray[Any]) -> bytes:
    """Return a digest that is equal for columns that divide the rows alike."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return hashlib.sha256(first[inverse].tobytes()).digest()


@dataclass(frozen=True)
class _Standardised:
    """A numeric feature with the centre and spread that standardise it."""

    feature: Feature
    size: float
    centre: float
    spread: float
    distinct: int
    step: float
    """How finely it may have been rounded, in standard deviations; 0 if that is no excuse."""

    @classmethod
    def of(cls, feature: Feature) -> "_Standardised":
        """Return the summary of a numeric feature that is not constant."""
        present = np.sort(cells(feature)[~np.isnan(cells(feature))])
        size = float(max(-present[0], present[-1]))
        present /= size  # so that squares neither overflow nor vanish
        gaps, spread = np.diff(present), float(present.std())
        gaps = gaps[gaps > 0]
        step = float(gaps.min()) / spread
        excused = step <= COARSEST_STEP and len(gaps) + 1 >= MIN_DISTINCT
        return cls(feature, size, float(present.mean()), spread, len(gaps) + 1, step * excused)

    def scores(self) -> Floats:
        """Return the values at mean 0 and standard deviation 1."""
        return np.asarray((cells(self.feature) / self.size - self.centre) / self.spread)


def _could_be_codes(scaled: _Standardised) -> bool:
    """Return whether numbers may only label categories: two values, or 1, 2, 3, ..."""
    values = cells(scaled.feature)
    steps = np.diff(np.unique(values[~np.isnan(values)]))
    counts_up = bool(np.all(steps == 1)) and scaled.distinct * 2 <= len(values)
    return scaled.feature.type == "numeric" and (scaled.distinct == 2 or counts_up)


def _preference(feature: Feature, distinct: int = 0) -> tuple[bool, bool, int, int, str]:
    # A date has calendar terms, and categories can take any shape.
    return not feature.forced, feature.type == "numeric", -distinct, len(feature.name), feature.name


def _rescaled(scaled: Sequence[_Standardised]) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield each linear copy's name, with its original's and a reason that has a slot for that."""
    if len(scaled) < 2:
        return
    sketches = _sketches(scaled)
    # Rounding to a step s moves a unit vector by s / sqrt(12), so 1 - cos is about s^2 / 24.
    # Six times that leaves room for the sketch's own error.
    slack = np.array([each.step**2 / 4 + 1e-6 for each in scaled], dtype=np.float32)
    stays = np.ones(len(scaled), dtype=bool)
    for start in range(0, len(scaled), _BLOCK):
        stop = min(start + _BLOCK, len(scaled))
        cosines = np.abs(sketches[start:stop] @ sketches[:stop].T)
        for at, cosine in enumerate(cosines, start):
            near = np.flatnonzero(cosine[:at] + slack[:at] >= 1 - slack[at])
            if not len(near) or scaled[at].feature.forced:
                continue
            near = near[stays[near]]
            for other in sorted(near[np.argsort(-cosine[near], kind="stable")[:_MAX_TRIES]]):
                if reason := _relation(scaled[other], scaled[at]):
                    stays[at] = False
                    yield scaled[at].feature.name, (scaled[other].feature.name, reason)
                    break


def _sketches(scaled: Sequence[_Standardised]) -> NDArray[np.float32]:
    """Return count sketches of the columns: short unit vectors that keep their angles."""
    n = len(scaled[0].scores())
    weights, buckets = np.random.default_rng(0).choice([-1.0, 1.0], n), np.arange(n) % SKETCH_SIZE
    sketches = np.empty((len(scaled), SKETCH_SIZE))
    for sketch, each in zip(sketches, scaled, strict=True):
        scores = each.scores()
        scores[np.isnan(scores)] = 0
        sketch[:] = np.bincount(buckets, scores * weights, SKETCH_SIZE)
    lengths = np.maximum(np.linalg.norm(sketches, axis=1, keepdims=True), 1e-300)
    return np.asarray(sketches / lengths, dtype=np.float32)


def _relation(original: _Standardised, copy: _Standardised) -> str | None:
    """Return the reason if one column is a line in the other, exactly or up to rounding."""
    x, y = original.scores(), copy.scores()
    present = ~np.isnan(x)
    if not np.array_equal(present, ~np.isnan(y)):
        return None
    x, y = x[present], y[present]
    y *= np.sign(x @ y)
    worst = np.abs(y - x * (x @ y) / len(x)).max()
    if worst <= EXACT:
        same = np.array_equal(cells(original.feature), cells(copy.feature), equal_nan=True)
        return "a copy of {!r}" if same else "a copy of {!r} on another scale"
    # Each is off by at most half a step; the fitted line may be off by half as much again.
    if worst <= 0.75 * (original.step + copy.step) and _is_rounding(x, y, original, copy):
        return "a copy of {!r} on another scale, up to rounding"
    return None


def _is_rounding(x: Floats, y: Floats, original: _Standardised, copy: _Standardised) -> bool:
    """Return whether two columns order the rows alike, as rounding does and noise does not."""
    order = np.lexsort((y, x))
    x_steps, y_steps = np.diff(x[order]), np.diff(y[order])
    if np.any(y_steps < 0):
        return False
    # On one grid, as with `a` and `a + flag`, the difference is information.
    one_grid = np.isclose(original.step, copy.step, rtol=0.05)
    return not (one_grid and np.any((x_steps == 0) & (y_steps > 0)))


def _relabelled(features: Sequence[Feature]) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield, as `_rescaled` does, the columns that group the rows exactly as another does."""
    originals: dict[bytes, Feature] = {}
    for feature in features:
        original = originals.setdefault(partition_digest(cells(feature)), feature)
        categorical = "categorical" in (original.type, feature.type)
        if original is not feature and categorical and not feature.forced:
            same = original.levels == feature.levels
            reason = "a copy of {!r}" if same else "a copy of {!r} under other labels"
            yield feature.name, (original.name, reason)
