"""The held-out score: each fold is predicted by a selection that has not seen it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from occam import progress
from occam.errors import OccamError
from occam.learner import NotApplicableError, Rows
from occam.ranking.formatting import STANDARD_ERRORS
from occam.record import Note
from occam.subsets.block_design import Array
from selection.dataset.records import Target
from selection.features.families import Reselector
from selection.features.held_out.measures import Measure, measure_for
from selection.features.held_out.row_splits import RowSplits
from selection.features.problem import FeatureProblem, task_of, threads_for
from selection.features.result import HeldOut, Scheme
from selection.predictions import exposure_of

FOLDS = 5
PAST = 0.9  # each forecast covers a tenth of the rows, so the five together cover the later half
BATCHES = 40  # of groups, which the jackknife leaves out in turn
LONG_FOLD = 2000  # rows
ROUNDING = 1e-12  # of a sum: what is left of it when all of it is taken away


@dataclass(frozen=True)
class _Fold:
    """Some held-out rows, with their batches and with the model's and the baseline's guesses."""

    target: Target
    batches: Rows
    guesses: tuple[Array, Array]

    def sums(self, measure: Measure, rows: Rows | None = None) -> Array:
        """Return the measure's sums over some rows or all, as guesses x 2 x classes."""
        rows = np.arange(len(self.batches)) if rows is None else rows
        target = self.target.on(rows)
        return np.reshape([measure.sums(target, each[rows]) for each in self.guesses], (2, 2, -1))

    def losses(self, measure: Measure, whole: Array) -> Array:
        """Return what the sums `whole` lose without each batch.

        In a long fold a batch is large enough to be scored alone, which takes one pass for all.
        """
        is_long, losses = len(self.batches) >= LONG_FOLD, np.zeros((BATCHES, *whole.shape))
        for batch in np.unique(self.batches).tolist():
            rows = np.flatnonzero((self.batches == batch) == is_long)
            found = self.sums(measure, rows) if len(rows) else 0.0
            losses[batch] = found if is_long else whole - found
        if not is_long:
            return losses
        within = losses[:, :, 1:].sum(axis=0)  # pairs within batches are only a part of all pairs
        return np.asarray(losses * whole[:, 1:] / np.where(within > 0, within, 1.0))


def cross_validate(
    problem: FeatureProblem, reselect: Reselector, apart: RowSplits, known: Sequence[str]
) -> tuple[HeldOut | None, list[Note]]:
    """Return the score of the selection on rows that it has not seen, or a note on why it has none.

    `known` names the random effects that a new row may use: those of the selected categories.
    """
    noise = problem.noise or problem.plain_noise
    measure = measure_for(task_of(problem.target, noise), problem.target)
    try:
        if problem.target.row_weights.mean() > 1:  # counts, too many to expand into rows
            raise NotApplicableError("all the observations that a row counts would go at once")
        scheme, splits = _split(apart)
        with progress.reporting(progress.silent), threads_for(problem):
            folds = list(_predict(problem, reselect, measure, splits, apart.splits.groups, known))
        (score, baseline), stderr, lead_stderr = _jackknife(measure, folds)
    except (OccamError, NotApplicableError) as error:
        why = str(error).split(". ")[0].rstrip(".")
        message = f"There is no held-out score. With some rows held out, {why[0].lower()}{why[1:]}."
        return None, [Note(code="no_held_out_score", message=message)]
    lead = score - baseline if measure.higher_is_better else baseline - score
    found = HeldOut(
        measure=measure.name,
        score=score,
        stderr=stderr,
        baseline=baseline,
        beats_baseline=lead > STANDARD_ERRORS * lead_stderr,
        rows=sum(len(each.batches) for each in folds),
        scheme=scheme,
        by=apart.column,
    )
    return found, []


def _predict(
    problem: FeatureProblem,
    reselect: Reselector,
    measure: Measure,
    splits: Sequence[tuple[Rows, Rows]],
    groups: Rows,
    known: Sequence[str],
) -> Iterator[_Fold]:
    """Yield each fold with its predictions, until enough rows or groups have been held out."""
    trivial, scored = measure.trivial(problem.target), 0
    for train, test in splits:
        model, new = reselect(problem.on(train)), problem.on(test)
        codes = {it.name: it.codes for it in (new.noise or new.plain_noise).groups}
        given = {it: codes[it] for it in codes.keys() & known} | exposure_of(new.target)
        prediction = model.predict(new.features, new.n, given)
        units, places = np.unique(groups[test], return_inverse=True)
        guesses = measure.predicted(prediction), trivial[test]
        yield _Fold(new.target, (scored + places) % BATCHES, guesses)
        if (scored := scored + len(units)) >= reselect.enough:
            return


def _split(apart: RowSplits) -> tuple[Scheme, list[tuple[Rows, Rows]]]:
    """Return what is held out, and the training and the held-out rows of each fold.

    A column of times can carry a trend into the future, so only the past may predict. The order of
    the rows is no column, and there each stretch is predicted from both sides.
    """
    splits = apart.splits
    if apart.scheme == "later":
        return "later", splits.orderings(PAST, FOLDS)
    if (count := min(FOLDS, int(splits.groups.max()) + 1)) < 2:
        raise NotApplicableError("none would be left to learn from")
    return apart.scheme, splits.folds(count)


def _jackknife(measure: Measure, folds: Sequence[_Fold]) -> tuple[list[float], float, float]:
    """Return the model's and the baseline's score, the error of the first and that of their gap.

    With s_b the score without batch b of B, the squared error is (B - 1) times the variance of the
    s_b. A group lies in one batch, so its rows do not count as independent.
    """
    sums = [each.sums(measure) for each in folds]
    total = np.sum(sums, axis=0)
    if not np.isfinite(total).all() or not total[:, 1].any():
        raise NotApplicableError(f"the {measure.name} is not defined")
    losses = np.sum([it.losses(measure, own) for it, own in zip(folds, sums, strict=True)], axis=0)
    rests = total - losses[np.unique(np.concatenate([each.batches for each in folds]))]
    rests[rests < ROUNDING * total] = 0.0
    partial = [_scores(measure, rest) for rest in rests if rest[:, 1].any()]
    if len(partial) < 2:
        raise NotApplicableError(f"too few are left to give the {measure.name} an error")
    model, baseline = np.transpose(partial) * np.sqrt(len(partial) - 1)
    return _scores(measure, total), float(model.std()), float((model - baseline).std())


def _scores(measure: Measure, sums: Array) -> list[float]:
    return [float(np.mean(top[all_ > 0] / all_[all_ > 0]) ** measure.power) for top, all_ in sums]
