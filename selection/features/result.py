"""The result of `select features`. Evidences are in nats; bands are pointwise and hold 95%."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from occam.record import Record
from occam.result import Candidate, Result
from selection.dataset.spec import Task
from selection.kinds import FEATURES

KEEP, DROP = 0.9, 0.1
"""A verdict is `keep` from this probability up, and `drop` from that one down. But a column
that is selected, or in a credible set or a group, is never dropped."""

FULL, EMPTY = "(full)", "(empty)"
"""The names of the subset of all columns, and of that of none."""

Verdict = Literal["keep", "unsure", "drop", "excluded"]


class Judged(Record):
    """The verdict on a column or a pair, and its evidence, which is null for an excluded column."""

    verdict: Verdict
    probability: float | None = None
    """The posterior probability of being in the model, over all subsets."""
    log_bayes_factor: float | None = None
    """The log Bayes factor, given the other selected features: delta_fit + delta_occam."""
    delta_fit: float | None = None
    delta_occam: float | None = None
    reason: str


class FeatureVerdict(Judged):
    """One input column. Its figures cover its own term and the interactions that it is in."""

    name: str
    type: str
    """numeric, categorical or date; or, of an excluded column, identifier, text or constant."""


class Interaction(Judged):
    """A pair of columns in the best subset."""

    features: tuple[str, str]


class JointColumn(Judged):
    """One column's place in the joint term, judged beside any effect of its own."""

    name: str
    length_scale: float
    """The change in the column, in its standard deviations, over which the joint effect turns."""


class JointMap(Record):
    """The joint term's mean over the rows, in the cells of a grid of its three surest columns."""

    features: list[str]
    bins: list[list[str]]
    """For each of `features`, the labels of its ranges or levels."""
    means: list[float | None]
    """One for each cell, with the last feature varying fastest. Null where there is no row."""
    counts: list[int]
    of: str | None = None
    """With more than two classes, the one whose logit this is: that which varies most."""
    size: float
    """The standard deviation of the term over all rows."""


class Joint(Judged):
    """One smooth function of several columns together, beyond their separate effects."""

    features: list[str]
    columns: list[JointColumn]
    """The same columns, the one with the most evidence first."""
    rank: int
    """The number of its basis functions."""
    map: JointMap


class Group(Record):
    """Columns that carry the same signal, so that any one of them would do."""

    features: list[str]
    selected: str
    probability: float
    """The probability that at least one of them is in the model."""
    least_correlation: float | None = None
    """That of the two least related columns. Null in a result of release 0.1.0."""


class CredibleSet(Record):
    """Columns of which at least one matters, with a probability of 0.95 or more."""

    members: list[str]
    """The one that represents the set, and then the others by how much each adds. Any excluded
    copies of them come last."""
    coverage: float
    """The probability that at least one of them is in the model."""
    least_correlation: float
    """That of the two least related members, without its sign. It is 1 for a single column."""


class FalseDiscoveries(Record):
    """How many of the selected columns are expected to be false."""

    findings: int
    """The selected columns that --keep does not force. Each stands for its group, if it has one."""
    expected_share: float
    """The posterior expected share of findings of which no column is in the model."""


class Band(Record):
    """An effect at each of its points, as a departure from its average over the rows."""

    label: str | None = None
    """The class whose logit this is; null for a numeric target."""
    mean: list[float]
    lower: list[float]
    upper: list[float]


class Residuals(Record):
    """The partial residuals of a curve: its height at each point, plus what the model misses."""

    x: list[float]
    y: list[float]
    counts: list[int] = Field([])
    """The number of rows that each point averages. Empty where the points are single rows."""


class Effect(Record):
    """One part of a selected feature's effect: a curve over `x`, or a value for each level."""

    feature: str
    part: Literal["value", "missing", "weekday", "season", "hour"] = "value"
    """`value` comes first. A date's is its trend, and its calendar terms follow."""
    kind: Literal["term", "partial dependence"] = "term"
    """A term of an additive model, or a network's mean over the rows with this column set."""
    x: list[float] = Field([])
    """Ascending. Days since 1970 for a trend; the day of the year or the hour for those parts."""
    rug: list[float] = Field([])
    """Evenly spaced quantiles of the rows' x."""
    levels: list[str] = Field([])
    counts: list[int] = Field([])
    """The number of rows at each level."""
    bands: list[Band]
    """One, or with more than two classes one for each."""
    shape: str
    """A word or two for the shape of the band that varies most."""
    about: str | None = None
    """The label of the band that varies most."""
    size: float
    """The standard deviation of that band over the rows."""
    residuals: Residuals | None = None
    """Those of that band, if it is a curve of one column."""

    @property
    def main_band(self) -> Band:
        """The band that varies most."""
        return next(band for band in self.bands if band.label == self.about)

    @property
    def excludes_zero(self) -> bool:
        """Whether some band leaves out zero at some point."""
        return any(max(band.lower) > 0 or min(band.upper) < 0 for band in self.bands)


class PairEffect(Effect):
    """Two columns together, their own effects included. A band's label is a value of `given`."""

    given: str
    of: str | None = None
    """The class whose logit this is; null for a numeric target."""


class SubsetCandidate(Candidate):
    """One subset of the columns and pairs, with its evidence."""

    features: list[str]
    interactions: list[tuple[str, str]] = Field([])
    joint: list[str] = Field([])
    """The columns of its joint term, if it has one."""
    occam_scales: float = 0.0
    """The part of `occam_prior` that pays for tuning the terms' priors. The evidence at the best
    priors, which the audit and the learning curves start from, is log_evidence less this."""
    selected: bool = False
    """Whether this is the most probable subset, or under --fdr that of the findings. Ranks follow
    the criterion, without the prior."""
    allowed: bool = True
    """False for a reference model that --keep or --max-features forbids. Its probability is 0,
    and its log_prior is -1e9, which stands for minus infinity."""


class NoiseCandidate(Record):
    """One noise model with one subset of columns. All that are listed explain the same rows."""

    name: str
    """Its parts, as `--noise` takes them."""
    description: str
    plain: bool = False
    """Whether it is the task's usual model, of independent rows."""
    distribution: Literal[
        "normal",
        "poisson",
        "negative binomial",
        "categorical",
        "ordinal",
        "weibull",
        "log-normal",
        "log-logistic",
        "flexible hazard",
    ]
    scale: Literal["identity", "sqrt", "log", "logit", "asinh"] = "identity"
    scale_constant: float = 0.0
    """What sqrt and log add to the target first, or what asinh divides it by."""
    groups: list[str] = Field([])
    """The columns that have a random intercept."""
    order: str | None = None
    """The column along which the noise is correlated, `(rows)` for the rows' order, or null."""
    set_aside: int = 0
    """How many rows it takes as gross errors."""
    parameters: dict[str, float] = Field({})
    log_evidence: float
    """fit + occam. Rows that are set aside pay for their values in `fit`."""
    fit: float
    occam: float
    log_prior: float
    """The log prior of the noise model and the subset together."""
    features: list[str] = Field([])
    """The columns that were the best when it was tried."""
    gap: float = 0.0
    """Nats behind the chosen model, in log_evidence + log_prior."""


class NoiseChoice(Record):
    """The noise model of a selection, and those that it was compared with."""

    chosen: NoiseCandidate
    rivals: list[NoiseCandidate] = Field([])
    """The other noise models that were fitted, the closest first."""
    fixed: bool = False
    """Whether `--noise` named it."""
    set_aside: list[int] = Field([])
    """The lines of the source whose targets are taken as gross errors."""


class TaskCandidate(Record):
    """One reading of the target, with its best columns and noise model, and without pairs."""

    task: Task
    rows: int
    """How many rows were compared: a sample, in a long table."""
    log_evidence: float
    """The log probability of the recorded values."""
    log_prior: float
    """The log prior of the reading, its noise model and its subset together."""
    features: list[str]
    gap: float = 0.0
    """Nats behind the chosen reading, in log_evidence + log_prior. It is negative for plain classes
    that lead, but by too little to give up the order of numbers."""


class RiskGroup(Record):
    """The fitted rows at one level of predicted risk."""

    name: str
    rows: int
    events: int
    median: float | None
    """Their Kaplan-Meier median, or null if it is not reached."""
    observed: list[float]
    """Their Kaplan-Meier survival at `times`, for as long as any of them is followed."""
    predicted: list[float]
    """The mean of their predicted survival at `times`."""


class Survival(Record):
    """How the events of a survival target were read, and the curves of the fitted rows."""

    event: str | None
    """The column of --event, or null where the times themselves mark the censored rows."""
    event_values: list[str]
    censored_values: list[str]
    events: int
    longest: float
    """The longest follow-up."""
    times: list[float]
    reported_times: list[float]
    """Those of `times` at which reports and predictions give survival by default."""
    risk_groups: list[RiskGroup]


Scheme = Literal["rows", "repeats", "groups", "stretches", "later"]


class HeldOut(Record):
    """How well the selection predicts rows that had no part in it, beside a trivial baseline."""

    measure: str
    """Such as `RMSE`, `accuracy` or `AUC`."""
    score: float
    stderr: float
    baseline: float
    """The score of one guess for all rows, such as the mean or the commonest class."""
    beats_baseline: bool
    """Whether the score is better by more than two standard errors of the difference."""
    rows: int
    """How many rows were scored."""
    scheme: Scheme
    """What is held out: single rows, each with its repeats, whole groups, stretches of the file, or
    later times."""
    by: str | None = None
    """The columns that make those groups or tell the time, in quotes."""


class Findings(Record):
    """What one selection found."""

    selected: list[str]
    """The best subset, or under --fdr one column for each finding, in the table's order."""
    features: list[FeatureVerdict]
    """One for each input column but the target, in the table's order."""
    interactions: list[Interaction] = Field([])
    joint: Joint | None = None
    """The joint term of the best subset, if it has one."""
    groups: list[Group] = Field([])
    """Each selected column that has stand-ins, with those."""
    credible_sets: list[CredibleSet] = Field([])
    """The surest first. They share no column."""
    false_discoveries: FalseDiscoveries | None = None
    """Null in a result of release 0.1.0."""
    effects: list[Effect] = Field([])
    pair_effects: list[PairEffect] = Field([])
    probability_stderr: float = 0.0
    """The largest Monte Carlo error of a probability."""
    explained: float
    """On the rows that were fitted: the share of variance explained, or of classes got right.
    For survival times it is the concordance."""


class WithoutLeakage(Findings):
    """A second selection without the leaks, as release 0.1.0 stored it."""

    leaks: list[str]
    """The columns that give the target away, and were left out of this selection."""


class FeaturesResult(Findings, Result, job=FEATURES):
    """Which columns of a table matter, how surely, and in what shape."""

    kind: Literal["select.features"] = "select.features"
    candidates: Sequence[SubsetCandidate]
    """The likeliest subsets, the full model and the empty one, by the ranking's criterion. The
    selected one need not be first: it has the highest evidence plus `log_prior`."""
    target: str
    task: Task
    classes: list[str] = Field([])
    """From lowest to highest, if they are ordered."""
    family: str
    effect_unit: Literal[
        "target",
        "logit",
        "log rate",
        "log target",
        "sqrt target",
        "logit target",
        "asinh target",
        "minus log hazard",
    ]
    noise: NoiseChoice | None = None
    """Null in a result of release 0.1.0, which took the rows as independent."""
    task_choice: list[TaskCandidate] = Field([])
    """The readings of the target that the evidence chose among, the chosen one first."""
    amounts: list[float] = Field([])
    """The number that each class is, where a numeric target is fitted as classes without --task.
    It is then still predicted and scored as a number."""
    survival: Survival | None = None
    held_out: HeldOut | None = None
    """Null where a note says that the rows are too few, and in a result of release 0.1.0."""
    leaks: list[str] = Field([])
    """The columns that restate the target. They are excluded, unless --keep names them."""
    without_leakage: WithoutLeakage | None = None
    """Only in a result of release 0.1.0, whose `selected` holds any leaks: the selection again
    without them."""

    def chosen(self) -> list[Candidate]:
        """Return the selected subset, alone in a list."""
        return [each for each in self.candidates if each.selected]


def pair_name(features: Sequence[str]) -> str:
    """Return the name of an interaction: its columns, joined by a multiplication sign."""
    return " \N{MULTIPLICATION SIGN} ".join(features)


def subset_name(features: Sequence[str], interactions: Sequence[Sequence[str]] = ()) -> str:
    """Return the name of a candidate: its columns and interactions, joined by plus signs."""
    return " + ".join([*features, *map(pair_name, interactions)]) or EMPTY


def scaled(target: str, scale: str, constant: float) -> str:
    """Return the transformed target as a formula, such as `log(price + 1)`."""
    inside = f"{target} {'/' if scale == 'asinh' else '+'} {constant:.3g}" if constant else target
    return target if scale == "identity" else f"{scale}({inside})"
