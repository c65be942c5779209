"""The search for the noise model, together with the subset of terms.

Each step changes one part of the model: the rows set aside, the distribution or scale, a random
intercept or a series. A change is taken if it raises the evidence times the prior, and the subset
is then searched again. On a large table, a rival that has lost is not tried again.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from occam.errors import InputError
from occam.subsets.noise_models import DRIFT_SD, SERIAL_SD, NoiseModel, group_sd
from selection.features.additive.refinement import finer_terms
from selection.features.additive.term_space import TermSpace
from selection.features.noise.gross_errors import first_guesses, gross_errors_of, possible_errors
from selection.features.noise.noise_fit import FIRST_PRIOR, Flags, NoiseFit, NoiseFitter, allows
from selection.features.noise.noise_names import (
    ROW_ORDER,
    describe_noise,
    noise_name,
    noise_parameters,
)
from selection.features.noise.noise_proposals import (
    SCREEN_Z,
    DependenceProposal,
    distributions_and_scales,
    groups_of,
    may_have,
    more_groups,
    other_series,
    varies_between,
    with_drift,
    with_missingness,
    with_spread_or_zeros,
)
from selection.features.problem import ChosenNoise, Relevance
from selection.features.result import NoiseCandidate

MAX_TRIED = 3  # of the groupings, and of the series, at one step
MAX_PASSES = 4  # over all kinds of change; the first nearly always finds the model
MAX_REVIEWS = 5  # of the rows set aside, each of which can uncover more errors
CLOSE, CLOSE_A_ROW = 30.0, 15.0  # nats, and more for each row aside, that a review might make up
LARGE = 4000  # rows from which a rival that has lost is not tried again
FEW_ROWS, FEW_COLUMNS = 200, 10  # as in a table of rates by a few factors
SAME_SHARE = 0.5  # there, rows aside are not reviewed again for a change of this share of them
RULED_OUT_A_ROW = 0.1  # nats behind, before the pairs and the random effects are in
_NEEDS = {
    "spread": "needs normal noise, and a column that explains the target. Leave it out.",
    "zeros": "needs counts. Add poisson or negative-binomial.",
    "groups": "needs a column that groups the rows. Name one with --group-by.",
    "serial": "needs a time order. Name it with --order-by.",
}

_Step = Callable[[NoiseFit], NoiseFit]


def has_kind(fitted: NoiseFit, kind: NoiseModel) -> bool:
    """Return whether a fit has the distribution and the scale of `kind`."""
    own = fitted.noise
    return (own.distribution, own.scale.name) == (kind.distribution, kind.scale.name)


def with_dependence_of(kind: NoiseModel, own: NoiseModel) -> NoiseModel:
    """Return a distribution and scale with the groups, the series and the gaps of `own`."""
    values = dict(own.values)
    if (kind.distribution == "normal") != (own.distribution == "normal"):  # other units
        for key in SERIAL_SD, DRIFT_SD, *(group_sd(each.name) for each in own.groups):
            values.pop(key, None)
    gaps = own.gaps if kind.distribution == "normal" else None
    return replace(kind, groups=own.groups, series=own.series, gaps=gaps, values=values)


def _log_posterior(candidate: NoiseCandidate) -> float:
    return candidate.log_evidence + candidate.log_prior


class NoiseSearch:
    """The state of one search: the models compared so far, and those ruled out."""

    def __init__(self, space: TermSpace) -> None:
        self.fitter, self.problem = NoiseFitter(space), space.problem
        self.target = self.problem.target.values.astype(np.float64)
        self.nothing_aside = np.zeros(self.problem.n, np.bool_)
        self.is_settled, self.is_large = self.problem.noise is not None, self.problem.n >= LARGE
        self.possible_errors = self.nothing_aside
        robust = may_have(self.problem, "robust") and not self.is_settled
        if robust and self.problem.target.task in ("regression", "poisson"):
            self.possible_errors = possible_errors(self.target)
        self._compared: dict[str, NoiseCandidate] = {}
        self._ruled_out: set[str] = set()
        self._lost: dict[_Step, tuple[NoiseFit, dict[str, NoiseCandidate]]] = {}
        self._verified: NoiseFit | None = None  # the model that a whole pass left unchanged
        self._is_final = False  # whether the pairs have been screened

    def start(self) -> NoiseFit:
        """Return the best model after one pass from each guess at the gross errors."""
        found = []
        for aside in first_guesses(self.target, self.possible_errors):
            self._ruled_out = set()
            found.append((self.improve(self.fitter.reselect(self._first(aside))), self._ruled_out))
        best, self._ruled_out = max(found, key=lambda each: self.rank(each[0]))
        self._verified = self._verified if len(found) == 1 else None
        return best

    def refined(self, best: NoiseFit) -> NoiseFit:
        """Return the fit with finer curves for those of its columns that need them."""
        if not (finer := finer_terms(best.space, best.subset, best.expansion.slope)):
            return best
        self.fitter = NoiseFitter(self.fitter.whole.with_mains(finer))
        return self.fitter.reselect(self.fitter.fit(best.noise, best.aside, best.settings, best))

    def _first(self, aside: Flags) -> NoiseFit:
        """Return the plainest model without these rows, fitted with the forced terms."""
        problem, settings = self.problem, dict.fromkeys(self.fitter.whole.forced, FIRST_PRIOR)
        if problem.noise:
            return self.fitter.fit(problem.noise, aside, settings)
        given = tuple(groups_of(it) for it in problem.groupings if it.role == "given")
        # A Poisson that does not hold would have the first search select every column.
        place = -1 if problem.target.task == "poisson" else 0
        kind = distributions_and_scales(problem, self.target[~aside])[place]
        return self.fitter.fit(replace(kind, groups=given), aside, settings)

    def improve(self, best: NoiseFit) -> NoiseFit:
        """Return the model after one pass over all kinds of change."""
        start = best
        if not (self.is_large and self._is_final):
            self._compared = {}
        if self.is_settled:
            return best
        for step in self._with_gaps, self._with_other_errors, self._with_other_kind:
            best = self._unless_tried(step, best)
        drifts = [self._with_drift] if self._is_final or not self.is_large else []
        for step in self._with_groups, self._with_series, *drifts:
            while (better := self._unless_tried(step, best)) is not best:
                best = better
        if best is start:
            best = self._best_of(best, self._simpler(best))
        self._verified = best if best is start else None
        return best

    def _unless_tried(self, step: _Step, best: NoiseFit) -> NoiseFit:
        """Return the model after one kind of change, unless that has already lost to `best`."""
        if self.is_large:  # what has lost there is ruled out
            return step(best)
        winner, compared = self._lost.get(step, (None, {}))
        if winner is not best:
            earlier, self._compared = self._compared, {}
            winner, compared, self._compared = step(best), self._compared, earlier
            if winner is best:
                self._lost[step] = best, compared
        self._compared |= compared
        return winner

    def _with_gaps(self, best: NoiseFit) -> NoiseFit:
        fit, options = self.fitter.fit, with_missingness(best)
        return self._best_of(best, (fit(it, best.aside, best.settings, best) for it in options))

    def _with_other_errors(self, best: NoiseFit) -> NoiseFit:
        return self._best_of(best, [self.with_errors_reviewed(best)])

    def _with_other_kind(self, best: NoiseFit) -> NoiseFit:
        return self._best_of(best, self._other_kinds(best))

    def _with_groups(self, best: NoiseFit) -> NoiseFit:
        return self._with_dependence(best, more_groups(best))

    def _with_series(self, best: NoiseFit) -> NoiseFit:
        return self._with_dependence(best, other_series(best))

    def _with_drift(self, best: NoiseFit) -> NoiseFit:
        return self._with_dependence(best, with_drift(best))

    def converge(self, best: NoiseFit) -> NoiseFit:
        """Return a model that no single change improves."""
        if self._verified is not best or self.is_large:
            self._compared, self._is_final, self._verified = {}, True, None
        for _ in range(MAX_PASSES):
            if self._verified is not best:
                best = self.improve(best)
        return best

    def outcome(self, best: NoiseFit, space: TermSpace) -> ChosenNoise:
        """Return the rows and the noise of `best`, and its rivals."""
        if missing := self._missing_parts(best):
            raise InputError(f"--noise: {min(missing)} {_NEEDS[min(missing)]}")
        compared, chosen = self._compared, self._candidate(best)
        compared[chosen.description] = chosen

        def listed(noise: NoiseModel, aside: Flags) -> NoiseCandidate:
            key = describe_noise(noise, int(aside.sum()), self.problem.target)
            if key not in compared or compared[key].features != chosen.features:
                compared[key] = self._candidate(self.fitter.fit(noise, aside, best.settings, best))
            return compared[key]

        if not self.is_settled:
            listed(self.problem.plain_noise, self.nothing_aside)
        gains = {}
        for grouping in self.problem.groupings:
            others = tuple(each for each in best.noise.groups if each.name != grouping.name)
            if others != best.noise.groups or grouping.role == "category":
                both = (*others, groups_of(grouping)), others
                has, lacks = (listed(replace(best.noise, groups=it), best.aside) for it in both)
                chance = math.exp(-np.logaddexp(0, _log_posterior(lacks) - _log_posterior(has)))
                gains[grouping.name] = Relevance(
                    chance, has.fit - lacks.fit, has.occam - lacks.occam
                )
        ordered = sorted(
            compared.values(), key=lambda each: (each is not chosen, -_log_posterior(each))
        )
        gaps = [
            it.model_copy(update={"gap": _log_posterior(chosen) - _log_posterior(it)})
            for it in ordered
        ]
        return ChosenNoise(space.problem, best.rows, gaps, gains)

    def _key(self, fitted: NoiseFit) -> str:
        return describe_noise(fitted.noise, int(fitted.aside.sum()), self.problem.target)

    def _missing_parts(self, fitted: NoiseFit) -> frozenset[str]:
        """Return the parts that `--noise` names, and that the model has not."""
        asked = frozenset() if self.is_settled else self.problem.noise_parts or frozenset()
        return asked.intersection(_NEEDS).difference(noise_name(fitted.noise, True).split("+"))

    def rank(self, fitted: NoiseFit) -> tuple[int, float]:
        """Return a sort key: first the parts that `--noise` names, then the log posterior."""
        return -len(self._missing_parts(fitted)), self.fitter.log_posterior(fitted)

    def _best_of(self, best: NoiseFit, rivals: Iterable[NoiseFit]) -> NoiseFit:
        """Return `best`, or the rival that beats it with its subset searched again."""
        winner, self._compared[self._key(best)] = best, self._candidate(best)
        for rival in rivals:
            self._compared[self._key(rival)] = self._candidate(rival)
            winner = max(winner, rival, key=self.rank)
        return best if winner is best else max(self.fitter.reselect(winner), winner, key=self.rank)

    def with_errors_reviewed(self, fitted: NoiseFit) -> NoiseFit:
        """Return the fit with those rows aside that are gross errors under it."""
        seen = [fitted]
        for _ in range((1 if self.is_large else MAX_REVIEWS) if self.possible_errors.any() else 0):
            last, aside = seen[-1], gross_errors_of(seen[-1], self.possible_errors)
            if any(
                (aside != each.aside).sum() <= SAME_SHARE * aside.sum() * self.is_large
                for each in seen
            ):
                break
            seen.append(self.fitter.fit(last.noise, aside, last.settings, last))
        return seen[-1]

    def _other_kinds(self, best: NoiseFit) -> Iterator[NoiseFit]:
        """Yield each distribution and scale, and again with a spread where its residuals ask."""
        leader, margin = self.fitter.log_posterior(best), CLOSE + CLOSE_A_ROW * best.aside.sum()
        reached = {}
        for kind in distributions_and_scales(self.problem, self.target[best.rows]):
            if (name := noise_name(kind, False)) in self._ruled_out:
                continue
            fits = self._of_kind(kind, best)
            if kind.distribution == "poisson" and fits[0] is not best and self._is_small():
                fits[0] = self.fitter.reselect(fits[0])
            reached[name] = max(map(self.fitter.log_posterior, fits))
            leader = max(leader, reached[name])
            for fitted in fits:
                close = fitted is not best and self.fitter.log_posterior(fitted) > leader - margin
                again = close and (best.aside.any() or not self.is_large)
                yield self.with_errors_reviewed(fitted) if again else fitted
        if self.is_large and self._is_final:
            self._ruled_out |= reached.keys()
        elif self.is_large:  # random effects, yet to come, can make up all that a Poisson lacks
            least = leader - RULED_OUT_A_ROW * self.problem.n
            self._ruled_out |= {name for name in reached if reached[name] < least} - {"poisson"}

    def _is_small(self) -> bool:
        """Return whether another model's dispersion may have taken up all that the columns say.

        A Poisson then needs columns of its own, which elsewhere costs a search that takes them all.
        """
        return self.problem.n <= FEW_ROWS and len(self.problem.features) <= FEW_COLUMNS

    def _of_kind(self, kind: NoiseModel, best: NoiseFit) -> list[NoiseFit]:
        """Return `best` under another distribution or scale, also with a spread or extra zeros."""
        own, noise, fit = best.noise, with_dependence_of(kind, best.noise), self.fitter.fit
        if not has_kind(best, kind):
            even = fit(noise, best.aside, best.settings, best)
        elif own.spread is None and not own.zeros:
            even = best
        else:
            return [best, fit(noise, best.aside, best.settings, best)]
        if (self.is_large and not self._is_final) or not (shaped := with_spread_or_zeros(even)):
            return [even]
        return [even, fit(shaped, even.aside, even.settings, even)]

    def _with_dependence(self, best: NoiseFit, options: Iterable[DependenceProposal]) -> NoiseFit:
        """Return `best`, or one of the likeliest `options` that beats it.

        Columns that wander, or describe the groups, soak up what the new part would explain. So it
        is also fitted without those, and the search may then take them back.
        """
        wanted = -math.inf if self._missing_parts(best) else SCREEN_Z
        likely = [it for it in options if max(it.residual_score, it.raw_score) > wanted]
        likely.sort(key=lambda each: -each.residual_score - each.raw_score)
        fitter, winner = self.fitter, best
        for option in likely[:MAX_TRIED]:
            key = describe_noise(option.noise, 0, self.problem.target)
            if key in self._ruled_out or (self.is_large and winner is not best):
                continue
            sparse = self._without_confounded(best, option)
            if len(sparse) < len(best.subset):
                fitted = fitter.reselect(fitter.fit(option.noise, best.aside, sparse, best))
                winner = max(winner, fitted, key=self.rank)
            if winner is best or not self.is_large:
                fitted = fitter.fit(option.noise, best.aside, best.settings, best)
                winner = max(winner, self._best_of(best, [fitted]), key=self.rank)
            if winner is best and self.is_large:
                self._ruled_out.add(key)
        return winner

    def _without_confounded(
        self, best: NoiseFit, option: DependenceProposal
    ) -> dict[int, tuple[int, int]]:
        """Return the priors of the terms that cannot take the place of the new part."""
        whole, features = self.fitter.whole, {it.name: it for it in self.problem.features}
        own = {each.name for each in option.noise.groups}
        names = whole.features(best.subset - whole.forced)
        alike = {it for it in names if varies_between(features[it], option.codes)}
        if alike <= own and option.residual_score < SCREEN_Z:
            return best.settings  # a number's own curve fits it, and it describes no other column
        return {
            at: setting
            for at, setting in best.settings.items()
            if at in whole.forced or not alike.issuperset(whole.terms[at].features)
        }

    def _simpler(self, best: NoiseFit) -> Iterator[NoiseFit]:
        """Yield the model without each of its parts."""
        noise, given = best.noise, [it.name for it in self.problem.groupings if it.role == "given"]
        simpler = [
            replace(noise, groups=tuple(each for each in noise.groups if each is not groups))
            for groups in noise.groups
            if groups.name not in given
        ]
        if series := noise.series:
            fast = replace(series, drift_step=None) if series.drift else None
            simpler.append(replace(noise, series=fast))
        if noise.gaps:
            simpler.append(replace(noise, gaps=None))
        options = [(each, best.aside) for each in simpler]
        if best.aside.any() and allows(noise, self.target).all():
            options.append((noise, self.nothing_aside))
        for each, aside in options:
            key = describe_noise(each, int(aside.sum()), self.problem.target)
            if not (self.is_large and key in self._compared):
                yield self.fitter.fit(each, aside, best.settings, best)

    def _candidate(self, fitted: NoiseFit) -> NoiseCandidate:
        """Return a fit as the result lists it."""
        noise, (fit, occam), aside = fitted.noise, fitted.fit_and_occam, int(fitted.aside.sum())
        names = fitted.space.features(fitted.subset)
        return NoiseCandidate(
            name=noise_name(noise, aside > 0),
            description=self._key(fitted),
            plain=noise_name(noise, aside > 0) == noise_name(self.problem.plain_noise, False),
            distribution=noise.distribution,
            scale=noise.scale.name,
            scale_constant=noise.scale.constant,
            groups=[each.name for each in noise.groups],
            order=(noise.series.name or ROW_ORDER) if noise.series else None,
            set_aside=aside,
            parameters=noise_parameters(noise, fitted.tuned.deviation),
            log_evidence=fit + occam,
            fit=fit,
            occam=occam,
            log_prior=self.fitter.log_posterior(fitted) - fit - occam,
            features=[it.name for it in self.problem.features if it.name in names],
        )
