"""A joint term without one of its columns, and the evidence for a subset that has such a variant.

A variant keeps the term's landmarks, so that the luck of their choice favours neither. Its length
scales are tuned again, since columns that are alike can make up for each other.
"""

import math
from dataclasses import dataclass, field

from occam.subsets.block_design import Subset
from occam.subsets.gaussian_process import Lengths
from occam.subsets.noise_tuning import NoiseTuningFitter, TunedNoise
from selection.features.additive.joint_term import JointTerm
from selection.features.additive.term_space import TermSpace
from selection.features.joint.column_search import ColumnSearch

UNTUNED_LEAD = 3.0  # nats between two like variants, which tuning their noise does not make up


@dataclass(frozen=True)
class Variants:
    """Builds and fits terms in place of the joint term of `subset`."""

    space: TermSpace
    subset: Subset
    search: ColumnSearch
    _fits: dict[tuple[int, Subset], tuple[JointTerm, TunedNoise]] = field(default_factory=dict)
    """By the term's identity, which stays its own for as long as the term is kept here."""

    def narrower(self, term: JointTerm, lengths: Lengths) -> JointTerm:
        """Return `term` over the columns of `lengths` alone, with those length scales or its own.

        The tuning takes the rows as independent. Where they are not, it may bend the columns that
        stay to fit the noise, and the one that left would then seem to be needed.
        """
        tuned, noise = self._with_lengths(term, lengths), self.space.subsets.observations.noise
        if not (noise.groups or noise.series):
            return tuned
        own = self.search.lengths_of(term)
        kept = self._with_lengths(term, {at: own[at] for at in lengths})
        fitted = [(each, *self._fitted(each, frozenset())) for each in (tuned, kept)]
        firsts = [subsets.fit(blocks).log_evidence for _, subsets, blocks in fitted]
        for first, (each, subsets, blocks) in zip(firsts, fitted, strict=True):
            if first > max(firsts) - UNTUNED_LEAD:
                self._fits[id(each), frozenset()] = each, subsets.tuned(blocks)
        close = (each for each in (tuned, kept) if (id(each), frozenset()) in self._fits)
        return max(close, key=lambda each: self.fit(each).log_evidence)

    def _with_lengths(self, term: JointTerm, lengths: Lengths) -> JointTerm:
        new = {self.search.axes[at].feature: math.exp(it) for at, it in lengths.items()}
        inputs = [
            each.model_copy(update={"length": new[each.axis.feature]})
            for each in term.inputs
            if each.axis.feature in new
        ]
        return JointTerm.fit(inputs, self.space.data)

    def fit(self, term: JointTerm, leaving: Subset = frozenset()) -> TunedNoise:
        """Return the evidence with `term` as the joint term, and without the blocks `leaving`."""
        if (key := (id(term), leaving)) not in self._fits:
            subsets, blocks = self._fitted(term, leaving)
            self._fits[key] = term, subsets.tuned(blocks)
        return self._fits[key][1]

    def _fitted(self, term: JointTerm, leaving: Subset) -> tuple[NoiseTuningFitter, Subset]:
        """Return a fitter of that model alone and its blocks, before its noise is tuned."""
        space, settings = self.space, self.space.subsets.fit(self.subset).settings
        (joint,) = (at for at in self.subset if isinstance(space.terms[at], JointTerm))
        others = self.subset - leaving - {joint}
        subsets = space.only(others, [term])
        priors = dict(enumerate(settings[at] for at in [*sorted(others), joint]))
        subsets.fit_from(priors)
        return subsets, frozenset(priors)
