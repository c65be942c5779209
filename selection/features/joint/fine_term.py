"""A joint term at full resolution, which predictions gain once the columns are chosen.

The search fits hundreds of subsets, so its joint term has few landmarks. A prediction needs few
fits, and can afford a landmark for every row of a table of moderate size. The fine term reads the
selected columns, and changes no verdict.

It must earn its place beside the noise model: where like rows lie next to each other, it could
otherwise repeat a series along them. Once it has, a series along the file's rows is left out of the
fit. A new row has no place in that order, so what the columns can say of the series is theirs.
The random effect of repeated rows is left out from the start. Only its columns can tell that a new
row is one more repeat, so the term must be free to learn that effect.
"""

from dataclasses import dataclass, replace

import numpy as np

from occam import limits
from occam.subsets.block_design import Array, Subset
from occam.subsets.gaussian_process import Points, landmark_rows, spread_rows
from occam.subsets.noise_models import NoiseModel
from selection.features.additive.joint_term import JointTerm, axis_of
from selection.features.additive.term_space import TermSpace
from selection.features.joint.column_search import (
    MOST_COLUMNS,
    ColumnSearch,
    WorkingRegression,
    even_lengths,
)
from selection.features.noise.noise_fit import NoiseFitter

MOST_WEIGHTS = 1000  # of the term: their covariance is stored, in 8 MB
RANK_WORK = 1.2e9  # rows x weights^2 of the term: some ten seconds for its tuning and its fits
LEAST_WEIGHTS = 200  # a table too long for so many has little to gain over the search's term
FIRST_RANK = 300  # landmarks with which the length scales are tuned at first
NEIGHBOURS = 3
SCREEN_Z = 1.0  # low, since flexible terms leave neighbours' residuals less alike than chance
DECISIVE = 5.0  # nats that the term must gain, with its length scales paid for


@dataclass(frozen=True)
class FineTerm:
    """The term, last in a space whose other terms are numbered as in the search."""

    term: JointTerm
    space: TermSpace
    log_bayes_factor: float
    """Beside the selected terms, under their noise model."""

    @property
    def block(self) -> Subset:
        """The term's place, alone in a subset."""
        return frozenset({len(self.space.terms) - 1})


def fine_term(space: TermSpace, best: Subset) -> FineTerm | None:
    """Return the fine term over the columns of `best`, or None unless the evidence is decisive."""
    noise = space.subsets.solution(best).noise
    if len(named := tuple(each for each in noise.groups if each.is_column)) < len(noise.groups):
        space = _under(replace(noise, groups=named), space, best)
    if (term := _proposal(space, best)) is None:
        return None
    offered, at = space.with_pairs([*space.pairs, term], frozenset()), len(space.terms)
    offered.subsets.fit_from(space.subsets.fit(best).settings)
    if (gain := float(offered.subsets.scan(best, [at])[0])) < DECISIVE:
        return None
    noise = space.subsets.solution(best).noise
    if noise.series and noise.series.name is None:
        noise = replace(noise, series=None)
    offered.subsets.fit(best | {at}, best)
    return FineTerm(term, _under(noise, offered, best | {at}), gain)


def _under(noise: NoiseModel, space: TermSpace, subset: Subset) -> TermSpace:
    """Return `space` under another noise model, which is tuned for `subset`."""
    fitter, none_aside = NoiseFitter(space), np.zeros(space.problem.n, np.bool_)
    return fitter.space_of(fitter.fit(noise, none_aside, space.subsets.fit(subset).settings))


def _proposal(space: TermSpace, best: Subset) -> JointTerm | None:
    """Return the term with its length scales tuned, unless the residuals look like noise."""
    problem = space.problem
    axes = {at: axis_of(problem.features[at]) for at in space.strongest_first(best)[:MOST_COLUMNS]}
    room = (limits.dense_matrix().value / 8) ** 0.5 - space.subsets.size(best)
    weights = min(MOST_WEIGHTS, (problem.effort * RANK_WORK / problem.n) ** 0.5, room)
    if len(axes) < 2 or not problem.interactions or weights < LEAST_WEIGHTS:
        return None
    regression = _beside_all_terms(space, best)
    search = ColumnSearch(space, regression, axes)
    if _likeness_of_neighbours(search.evidence.points, regression.residuals) < SCREEN_Z:
        return None
    lengths, rank = even_lengths(list(axes)), int(weights) // space.subsets.likelihood.outputs
    first = landmark_rows(search.evidence.scaled(lengths), min(FIRST_RANK, rank))
    lengths = search.tuned(lengths, first).lengths
    choose = spread_rows if rank >= len(regression.rows) else landmark_rows
    return search.term(lengths, choose(search.evidence.scaled(lengths), rank))


def _beside_all_terms(space: TermSpace, best: Subset) -> WorkingRegression:
    """Return the working regression, with the search's joint term among the other terms."""
    regression, subsets = WorkingRegression.of(space, best), space.subsets
    data = {name: values[regression.rows] for name, values in space.data.items()}
    others, outputs = [regression.others], subsets.likelihood.outputs
    for at, setting in subsets.fit(best).settings.items():
        if space.terms[at].kind == "joint":
            variances = subsets.grid.prior({at: setting})[outputs::outputs, None]
            others.append(np.sqrt(variances) * space.terms[at].columns(data, slice(None)))
    return replace(regression, others=np.vstack(others))


def _likeness_of_neighbours(points: Points, residuals: Array) -> float:
    """Return the z-score of the products of each row's residual with those of its nearest rows."""
    distances = (points**2).sum(axis=0) - 2 * points.T @ points
    np.fill_diagonal(distances, np.inf)
    count = min(NEIGHBOURS, len(distances) - 1)
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    products = (residuals[:, :, None] * residuals[:, nearest]).sum(axis=0)
    spread = np.sqrt(2 * (products**2).sum())  # a pair of rows often counts twice
    return float(products.sum() / spread) if spread else 0.0
