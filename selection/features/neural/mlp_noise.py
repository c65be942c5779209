"""The noise model of `--family mlp`, chosen by the additive search about the linearised network.

Where the truth is not additive, an additive model takes its own lack of fit for gross errors, a
spread or another scale, and overstates the noise beside any random effects. So the search is run
again with the linearised network as its only term.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from occam.laplace.models.gelu_perceptron import Inputs
from occam.subsets.block_design import Array
from occam.subsets.censored_likelihood import CensoredResponse
from occam.subsets.noise_models import TargetTransform
from occam.subsets.noise_parameters import noise_occam_factor
from selection.dataset.records import Feature
from selection.features.additive.term_space import TermSpace
from selection.features.additive.terms import MIN_WAVES, Columns, Line, MainTerm
from selection.features.additive_family import ADDITIVE
from selection.features.neural.mlp_evidence import PerceptronMode
from selection.features.noise.noise_choice import choose_noise
from selection.features.noise.noise_likelihood import NoiseLikelihood
from selection.features.noise.noise_names import describe_noise, noise_name
from selection.features.noise.noise_proposals import series_on_offer
from selection.features.problem import ChosenNoise, FeatureProblem
from selection.features.result import NoiseCandidate

MAX_MOVE = 0.5  # posterior deviations by which a parameter may move without another training
MIN_CORRELATION = 0.99  # of a spread's old and new scores, without another training


def noise_likelihood(problem: FeatureProblem) -> tuple[NoiseLikelihood, float]:
    """Return the problem's noise model at its own parameters, and the Occam term of those."""
    observations = problem.observations()
    point = observations.point
    target, effects = observations.at(point)
    deviation = target.unit / target.scaling[1] if isinstance(target, CensoredResponse) else 1.0
    covariance = problem.anchor.covariance if problem.anchor else np.zeros((0, 0))
    occam = noise_occam_factor(observations, point, covariance)
    return NoiseLikelihood(target, deviation**2, effects), occam


def noise_about(network: PerceptronMode, x: Inputs, problem: FeatureProblem) -> ChosenNoise:
    """Return the best noise model about a network of one output. `x` has all rows of `problem`."""
    linearised = network.model.linearise(network.weights, x)
    jacobian = linearised.jacobian()[:, 0] * network.precision.rsqrt()
    fitted = linearised.outputs[:, 0].cpu().numpy()
    rows = np.arange(problem.n, dtype=np.float64)
    number = Feature("fitted", "numeric", problem.features[0].rule, fitted)
    # On another scale the target is a curve of the fitted values, whose line the tangent has.
    bends = MainTerm.fit(number, MIN_WAVES).columns({number.name: fitted}, slice(None))[1:]
    line = Line.fit(fitted).columns(fitted)
    bends -= bends @ line.T / problem.n * line
    terms = [_TabulatedTerm.of("tangent", jacobian.T.cpu().numpy())]
    terms += [_TabulatedTerm.of("bends", bends)] if len(bends) else []
    features = tuple(
        replace(number, name=each.feature, values=rows, forced=each is terms[0]) for each in terms
    )
    # Only the real columns can tell a table that is merely sorted from a series.
    offered = {each.name for each in series_on_offer(problem, ())}
    orders = tuple(replace(it, sorted_by=()) for it in problem.orderings if it.name in offered)
    about = replace(
        problem,
        features=features,
        orderings=orders,
        max_features=None,
        interactions=0,
        hyperprior=None,
    )
    found = choose_noise(TermSpace(about, terms), lambda space: space)[1]
    names = {"features": [problem.features[at].name for at in network.variances]}
    return replace(found, compared=[each.model_copy(update=names) for each in found.compared])


def simpler_noises(chosen: ChosenNoise, posed: FeatureProblem) -> Iterator[ChosenNoise]:
    """Yield normal noise without its scale and spread, and then also with all rows.

    A network's tangent favours the model that it was trained under, so these get networks too.
    """
    noise, first = chosen.problem.observations().noise, chosen.compared[0]
    if noise.distribution != "normal" or posed.noise or posed.noise_parts is not None:
        return
    plain = replace(noise, scale=TargetTransform(), spread=None)
    if noise.scale != plain.scale or noise.spread is not None:
        simpler = replace(chosen.problem, noise=plain, anchor=None)
        _, found = ADDITIVE.choose_noise_and_pairs(simpler)
        words = {
            "name": noise_name(plain, first.set_aside > 0),
            "description": describe_noise(plain, first.set_aside, posed.target),
            "set_aside": first.set_aside,
        }
        compared = [found.compared[0].model_copy(update=words)]
        yield replace(chosen, problem=found.problem, compared=compared)
    if first.set_aside:
        parts = frozenset(noise_name(plain, robust=False).split("+"))
        yield ADDITIVE.choose_noise_and_pairs(replace(posed, noise_parts=parts))[1]


def with_rival(chosen: ChosenNoise, rival: ChosenNoise, gap: float) -> ChosenNoise:
    """Return `chosen` with a rival whose own network lost by `gap`."""
    (first, *others), lost = chosen.compared, rival.compared[0]
    if lost.description == first.description:
        return chosen
    evidence = first.log_evidence + first.log_prior - gap - lost.log_prior
    lost = _shifted(lost, evidence - lost.log_evidence, 0.0).model_copy(update={"gap": gap})
    others = [lost, *(each for each in others if each.description != lost.description)]
    return replace(chosen, compared=[first, *sorted(others, key=lambda each: each.gap)])


def with_evidence(
    chosen: ChosenNoise, features: list[str], fit: float, occam: float
) -> ChosenNoise:
    """Return `chosen` with a network's evidence, and with its rivals as far behind as before."""
    changes = fit - chosen.compared[0].fit, occam - chosen.compared[0].occam
    first, *others = (_shifted(each, *changes) for each in chosen.compared)
    return replace(chosen, compared=[first.model_copy(update={"features": features}), *others])


def _shifted(candidate: NoiseCandidate, fit: float, occam: float) -> NoiseCandidate:
    """Return the candidate with these nats added to its fit and its Occam term."""
    evidence, occam = candidate.log_evidence + fit + occam, min(candidate.occam + occam, 0.0)
    terms = {"log_evidence": evidence, "fit": evidence - occam, "occam": occam}
    return candidate.model_copy(update=terms)


def is_equivalent(before: ChosenNoise, after: ChosenNoise) -> bool:
    """Return whether networks that were trained under `before` will do for `after`."""
    same = before.compared[0].description == after.compared[0].description
    if not same or not np.array_equal(before.rows, after.rows):
        return False
    old, new = before.problem.observations(), after.problem.observations()
    scores = old.noise.spread, new.noise.spread
    if scores[0] is not None and scores[1] is not None and not _are_alike(scores[0], scores[1]):
        return False
    assert after.problem.anchor is not None
    limits = MAX_MOVE * np.sqrt(after.problem.anchor.covariance.diagonal())
    return bool((np.abs(new.point - old.point) <= limits).all())


def _are_alike(first: Array, second: Array) -> bool:
    return bool(first @ second >= MIN_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second))


class _TabulatedTerm(MainTerm, arbitrary_types_allowed=True):
    """A term whose columns are given for every row. Its feature holds the rows' numbers."""

    table: np.ndarray

    @classmethod
    def of(cls, name: str, columns: Array) -> "_TabulatedTerm":
        centred = columns - columns.mean(axis=1, keepdims=True)
        size = math.sqrt(centred.var(axis=1).sum()) or 1.0
        return cls(feature=name, parts=[Line(mean=0, sd=1)], table=centred / size)

    def columns(self, data: Columns, rows: slice) -> Array:
        return self.table[:, data[self.feature][rows].astype(np.intp)]

    def shapes(self) -> Array:
        return np.ones((1, len(self.table)))
