"""The noise models that are worth fitting beside a fitted one.

Score tests on the residuals decide only what is tried. The evidence decides what is taken.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from occam.errors import InputError
from occam.subsets.block_design import Array, Indices
from occam.subsets.noise_models import (
    SERIAL_LENGTH,
    Missingness,
    NoiseModel,
    RandomIntercepts,
    Series,
    TargetTransform,
)
from occam.subsets.survival_times import FLEXIBLE, TIME_LAWS
from selection.dataset.records import Feature, GroupColumn, Ordering, cells
from selection.features.additive.terms import MainTerm
from selection.features.fitted_noise import Spread
from selection.features.noise.noise_fit import NoiseFit, allows
from selection.features.noise.noise_names import describe_order, noise_name
from selection.features.problem import FeatureProblem
from selection.features.spec import NOISE_EXTRAS

SCREEN_Z = 2.5  # the z-score of a screen. It decides only what is tried, not what is taken
SPREAD_ROWS, SPREAD_ROWS_A_WEIGHT = 50, 4  # with fewer, a fitted mean gives its row's noise away
LARGEST_COUNT = 10_000  # of a median: larger whole numbers are amounts
MANY_ZEROS = 0.05  # the share of counts from which extra zeros are tried
NEIGHBOURS = 4  # states of a series, within which a wandering column hardly changes
DRIFT_LENGTHS = 4  # a state of a drift lasts so many correlation lengths of its series
DRIFT_STATES = 30  # with fewer to each series, a drift cannot be told from a trend or an intercept

WINDOWS = (1, 4, 16)  # earlier states that each one is compared with: short memories, and long
TREND_DEGREE = 3  # of the curve that a number is allowed before its values count as groups
WANDERS = 0.6  # a column wanders whose near rows differ by under this share of the usual variance
STRIDE = 20  # a long stride is this share of the rows
MIN_STEPS = 10  # of a series: with fewer, a z-score means little
MEASURED_VALUES = 30  # a column with fewer may be a factor that the rows cycle through


@dataclass(frozen=True)
class DependenceProposal:
    """A noise model with one more way in which its rows depend on each other."""

    noise: NoiseModel
    codes: Indices
    """Rows that the new part moves together."""
    residual_score: float
    """The new part's z-score among the residuals."""
    raw_score: float
    """Its z-score among the targets. Columns that wander or describe groups can hide the first."""


def may_have(problem: FeatureProblem, part: str) -> bool:
    """Return whether `--noise` leaves room for this part."""
    return problem.noise_parts is None or part in problem.noise_parts


def groups_of(grouping: GroupColumn) -> RandomIntercepts:
    """Return the groups of a column. A row without one has an effect all of its own."""
    codes = grouping.codes.astype(np.intp)
    codes[codes < 0] = max(len(grouping.rule.names), codes.max() + 1) + np.arange((codes < 0).sum())
    return RandomIntercepts(grouping.name, codes, is_column=grouping.role != "replicates")


def distributions_and_scales(problem: FeatureProblem, values: Array) -> list[NoiseModel]:
    """Return the distributions and scales that suit these targets, the plain one first."""
    target, parts = problem.target, problem.noise_parts
    plain = problem.plain_noise
    if target.classes:
        found = [plain]
    elif plain.follow_up:
        names = [name for name in TIME_LAWS if name != FLEXIBLE or plain.follow_up.may_bend]
        found = [replace(plain, distribution=name) for name in names]
    elif target.task == "poisson":
        found = [NoiseModel("poisson"), NoiseModel("negative binomial")]
    else:
        found = [NoiseModel("normal", scale) for scale in TargetTransform.suited_to(values)]
        if _may_be_counts(problem, values):
            found += [NoiseModel("negative binomial"), NoiseModel("poisson")]
    if parts is None:
        return found
    named = parts.difference(NOISE_EXTRAS, ["independent"])
    fixed = [each for each in found if not named or noise_name(each, False) in named][:1]
    if not fixed:
        choices = ", ".join(noise_name(each, False) for each in found)
        raise InputError(
            f"--noise: {min(named)} does not suit the target {target.name!r}. Use one of {choices}."
        )
    return fixed


def _may_be_counts(problem: FeatureProblem, values: Array) -> bool:
    if problem.target.precisions is not None:
        return False
    if problem.target.censored is not None or not allows(NoiseModel("poisson"), values).all():
        return False
    if problem.noise_parts is not None:
        return True
    usual = problem.may_count and np.median(values) <= LARGEST_COUNT
    return bool(usual and np.gcd.reduce(np.minimum(values, 2**53).astype(np.int64)) == 1)


def with_spread_or_zeros(fitted: NoiseFit) -> NoiseModel | None:
    """Return the model with extra zeros or with a spread, if its residuals seem to ask for that."""
    problem, noise = fitted.whole.problem, fitted.noise
    if noise.is_of_counts:
        many = np.mean(problem.target.values == 0) >= MANY_ZEROS or problem.noise_parts is not None
        return replace(noise, zeros=True) if many and may_have(problem, "zeros") else None
    return replace(noise, spread=_scores_of_means(fitted)) if _may_spread(fitted) else None


def _scores_of_means(fitted: NoiseFit) -> Array:
    return Spread.among(fitted.means[fitted.rows]).scores_of(fitted.means)


def _may_spread(fitted: NoiseFit) -> bool:
    """Return whether the residuals' size seems to follow the mean, or `--noise` says so."""
    problem = fitted.whole.problem
    if (
        fitted.noise.distribution != "normal"
        or not may_have(problem, "spread")
        or not fitted.subset
    ):
        return False
    if problem.noise_parts is not None:
        return True
    weights = fitted.mode.precision.effective_parameters
    if len(fitted.rows) < max(SPREAD_ROWS, SPREAD_ROWS_A_WEIGHT * weights):
        return False
    sizes = fitted.residual_sizes()
    scores = _scores_of_means(fitted)[fitted.rows]
    products = (sizes - sizes.mean()) * [each - each.mean() for each in (scores, scores**2)]
    errors = np.linalg.norm(products, axis=1)
    return bool((np.abs(products.sum(axis=1)) > SCREEN_Z * errors).any())


def with_missingness(fitted: NoiseFit) -> Iterator[NoiseModel]:
    """Yield the model with more noise where a selected number is missing, if it lacks that."""
    noise = fitted.noise
    if noise.distribution == "normal" and may_have(fitted.whole.problem, "missing"):
        gaps = _missingness(fitted)
        if gaps and not (noise.gaps and gaps.shares.keys() <= noise.gaps.shares.keys()):
            yield replace(noise, gaps=gaps)


def _missingness(fitted: NoiseFit) -> Missingness | None:
    """Return the rows in which a selected number is missing, by the variance of its term."""
    shares, totals, start = {}, np.zeros(len(fitted.aside)), 1
    for at in sorted(fitted.subset):
        term, width = fitted.whole.terms[at], fitted.whole.design.blocks[at].width
        weights = fitted.mode.weights[start : (start := start + width)]
        if (
            isinstance(term, MainTerm)
            and (lacks := np.isnan(fitted.whole.data[term.feature])).any()
        ):
            values = weights @ fitted.whole.design.block(at).columns(slice(None))
            shares[term.feature] = float(values[~lacks].var())
            totals += lacks * shares[term.feature]
    if not totals.any():
        return None
    usual = float(totals[totals > 0].mean())
    return Missingness({name: each / usual for name, each in shares.items()}, totals / usual)


def more_groups(fitted: NoiseFit) -> Iterator[DependenceProposal]:
    """Yield the model with each further random intercept."""
    problem, present = fitted.whole.problem, [each.name for each in fitted.noise.groups]
    others = [each for each in problem.groupings if each.name not in present]
    both = _residuals(fitted) if others else ()
    for grouping in others:
        groups, ordered = groups_of(grouping), grouping.role == "number"
        scores = (_group_score(it, groups.codes[fitted.rows], ordered) for it in both)
        noise = replace(fitted.noise, groups=(*fitted.noise.groups, groups))
        yield DependenceProposal(noise, groups.codes, *scores)


def other_series(fitted: NoiseFit) -> Iterator[DependenceProposal]:
    """Yield the model with each other series in place of its own."""
    problem, own = fitted.whole.problem, fitted.noise.series
    if not may_have(problem, "serial"):
        return
    residuals, raw = _residuals(fitted)
    for series in series_on_offer(problem, fitted.noise.groups):
        if own is None or describe_order(series) != describe_order(own):
            kept = series.on(fitted.rows)
            score = _serial_score(residuals, kept)
            raw_score = _serial_score(raw, kept) if own is None else score
            values = {} if own is None else {SERIAL_LENGTH: 2.0}
            noise = replace(fitted.noise, series=series, values={**fitted.noise.values, **values})
            yield DependenceProposal(noise, series.states[0] // NEIGHBOURS, score, raw_score)


def with_drift(fitted: NoiseFit) -> Iterator[DependenceProposal]:
    """Yield the model with a second, slower autoregression, if its series is long enough."""
    if (series := fitted.noise.series) is None or series.drift:
        return
    step = max(NEIGHBOURS, round(DRIFT_LENGTHS * math.exp(fitted.noise.values[SERIAL_LENGTH])))
    series = replace(series, drift_step=step)
    assert series.drift is not None
    codes, gaps = series.drift.states
    if len(gaps) >= DRIFT_STATES * (1 + np.isinf(gaps).sum()):
        yield DependenceProposal(replace(fitted.noise, series=series), codes, 0.0, math.inf)


def _residuals(fitted: NoiseFit) -> tuple[Array, Array]:
    """Return the residuals, and the targets' ranks or classes less their groups' means."""
    target = fitted.space.problem.target
    if target.unordered_classes:
        raw = np.eye(len(target.classes))[1:, target.values.astype(np.intp)]
    else:
        raw = np.searchsorted(np.sort(target.values), target.values)[None].astype(np.float64)
    for groups in fitted.noise.groups:
        codes = groups.codes[fitted.rows] + 1
        sizes = np.maximum(np.bincount(codes), 1)
        raw = np.array([each - (np.bincount(codes, each) / sizes)[codes] for each in raw])
    return fitted.expansion.slope, raw


def _group_score(residuals: Array, codes: Indices, ordered: bool = False) -> float:
    """Return the z-score of the residuals' products within groups, summed over the outputs.

    Where the codes are `ordered` as a number is, a smooth effect of that number is removed first.
    """
    residuals, codes = residuals[:, codes >= 0], codes[codes >= 0]
    if ordered:
        powers = np.vander(2 * codes / codes.max() - 1, TREND_DEGREE + 1)
        residuals = residuals - (powers @ np.linalg.lstsq(powers, residuals.T)[0]).T
    products = variance = 0.0
    for each in residuals - residuals.mean(axis=1, keepdims=True):
        sums, squares = np.bincount(codes, each), np.bincount(codes, each**2)
        products += float((sums**2 - squares).sum())
        variance += 2 * float((squares**2).sum() - (each**4).sum())
    return products / variance**0.5 if variance > 0 else 0.0


def _serial_score(residuals: Array, series: Series) -> float:
    """Return the largest z-score of the residuals' products with those just before them."""
    codes, gaps = series.states
    if np.isfinite(gaps).sum() < MIN_STEPS:
        return 0.0
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    sums = np.array([np.bincount(codes + 1, each)[1:] for each in centred])
    places, before = np.arange(sums.shape[1]), np.cumsum(sums, axis=1) - sums
    firsts = np.maximum.accumulate(np.where(np.r_[True, np.isinf(gaps)], places, 0))
    scores = [_group_score(residuals, codes)]
    for window in WINDOWS:
        products = (sums * (before - before[:, np.maximum(places - window, firsts)])).sum(axis=0)
        scores.append(float(products.sum() / (np.linalg.norm(products) or 1.0)))
    return max(scores)


def varies_between(feature: Feature, codes: Indices) -> bool:
    """Return whether a feature is nearly constant within these groups, and so confounded."""
    values = cells(feature)
    known = ~np.isnan(values) & (codes >= 0)
    values, codes = values[known] / (np.abs(values[known]).max(initial=0) or 1.0), codes[known]
    sizes = np.bincount(codes)
    if (free := len(codes) - np.count_nonzero(sizes)) < 1:
        return False
    within = values - (np.bincount(codes, values) / np.maximum(sizes, 1))[codes]
    return bool(within @ within / free < WANDERS * values.var())


def series_on_offer(
    problem: FeatureProblem, groups: Sequence[RandomIntercepts]
) -> Iterator[Series]:
    """Yield each order of the rows as one series, and as one for each group or panel."""
    for ordering in problem.orderings:
        if _is_merely_sorted(problem, ordering):
            continue
        panels = {
            name: RandomIntercepts(name, codes.astype(np.intp)) for name, codes in ordering.panels
        }
        for within in None, *(panels | {each.name: each for each in groups}).values():
            series = Series.along(ordering.name, ordering.times, within)
            if np.isfinite(series.states[1]).any():
                yield series


def _is_merely_sorted(problem: FeatureProblem, ordering: Ordering) -> bool:
    """Return whether the order comes from a feature, and no other feature wanders along it.

    An autoregression could then only take over that feature's effect, as it could not in the same
    rows shuffled.
    """
    is_time = any(each.name == ordering.name for each in problem.features)
    if ordering.given or is_time or not ordering.sorted_by:
        return False
    order = np.argsort(ordering.times, kind="stable")
    others = (each for each in problem.features if each.name not in ordering.sorted_by)
    return not any(_wanders(each.values[order]) for each in others if each.values is not None)


def _wanders(values: Array) -> bool:
    """Return whether a measurement moves in small steps. A design's factors jump or stay."""
    values = values[~np.isnan(values)]
    stride = max(2, len(values) // STRIDE)
    if len(np.unique(values)) < MEASURED_VALUES:
        return False
    values = values / np.abs(values).max()
    steps, strides = np.diff(values), values[stride:] - values[:-stride]
    return bool(2 * np.count_nonzero(steps) > len(steps) and steps.var() < WANDERS * strides.var())
