"""The answer of `select features` in sentences: the best subset, its doubts, and the noise."""

import math
from collections import Counter

from occam.ranking.formatting import STANDARD_ERRORS
from occam.wording import counted, first_few, listed
from selection.features.held_out.measures import measure_named
from selection.features.result import (
    DROP,
    KEEP,
    Effect,
    FeaturesResult,
    FeatureVerdict,
    Findings,
    HeldOut,
    Judged,
    NoiseChoice,
    SubsetCandidate,
    scaled,
)

_MAX_CLASSES = 11
_WOULD_HELP = 3.0  # nats, or 20 to 1
_NAMED_DOUBTS = 5  # more are only counted, since the table names them
_MAX_DECIMALS = 6
_SCHEMES = {
    "rows": "On held-out rows",
    "groups": "On held-out groups of {}",
    "repeats": "On held-out rows, each with its repeats,",
    "stretches": "On held-out stretches of rows",
    "later": "On later rows, by {},",
}
_UNITS = {"target": "units of {target}", "logit": "log odds", "log rate": "log rate of {target}"}


def task_sentence(result: FeaturesResult) -> str:
    """Return the target, the task and the types of the columns, as the job took them."""
    task = {
        "regression": "regression",
        "poisson": "counts"
        + (f" per {exposure}" if (exposure := result.spec.get("exposure")) else ""),
        "binary": f"two classes: {listed(result.classes)}",
        "multiclass": f"{len(result.classes)} classes",
        "ordinal": f"ordered classes: {first_few(result.classes, _MAX_CLASSES, ' < ')}",
        "survival": "time to an event",
    }[result.task]
    types = Counter("excluded" if it.verdict == "excluded" else it.type for it in result.features)
    ordered = sorted(types, key=lambda kind: (kind == "excluded", -types[kind]))
    columns = ", ".join(f"{types[kind]:,} {kind}" for kind in ordered)
    return (
        f"Target: {result.target} ({task}). {counted(result.data.n, 'row')}; "
        f"columns: {columns}. Family: {result.family}."
    )


def effect_unit(result: FeaturesResult) -> str:
    """Return what the effects are measured in, as in "units of log(price)"."""
    target = result.target
    if result.noise:
        target = scaled(target, result.noise.chosen.scale, result.noise.chosen.scale_constant)
    if result.task == "ordinal":
        return f"log odds of higher {target}"
    if result.task == "survival":
        return f"log({target})" if result.effect_unit == "log target" else result.effect_unit
    unit = _UNITS.get(result.effect_unit, _UNITS["target"]).format(target=target)
    return f"{unit} of {result.classes[1]}" if result.task == "binary" else unit


def noise_sentence(noise: NoiseChoice) -> str:
    """Return which noise model won, and by how many nats."""
    said = f"The noise model is {noise.chosen.description}"
    if not noise.rivals:
        why = "as --noise asks" if noise.fixed else "since no group or order shows a dependence"
        return f"{said}, {why}."
    nearest = noise.rivals[0]
    plain = next((each for each in noise.rivals if each.plain), nearest)
    if noise.fixed or nearest.gap < 0:
        side = "ahead of" if plain.gap >= 0 else "behind"
        lead = f"{format_nats(abs(plain.gap))} {side} {plain.description}"
        return f"{said}, as the options ask; it is {lead}."
    if plain is nearest:
        return f"{said}, which wins by {format_nats(nearest.gap)} over {nearest.description}."
    return (
        f"{said}, which wins by {format_nats(plain.gap)} over {plain.description} and by "
        f"{format_nats(nearest.gap)} over the next best."
    )


def format_nats(gap: float) -> str:
    """Return a gap with its unit, to a tenth while it is small."""
    return f"{gap:,.{int(gap < 100)}f} nats"


def format_probability(judged: Judged) -> str:
    """Return an inclusion probability to two decimals, never rounded onto a verdict's threshold."""
    if (value := judged.probability) is None:
        raise ValueError(f"a verdict of {judged.verdict} has no probability")
    if judged.verdict == "unsure" and value > DROP:
        value = min(max(value, DROP + 0.01), KEEP - 0.01)
    return f"{value:.2f}"


def effect_words(effect: Effect) -> str:
    """Return an effect's shape, unless it is a minor part whose band allows no effect at all."""
    if effect.part != "value" and not effect.excludes_zero:
        return "could be flat"
    if len(effect.bands) == 1 or effect.about is None:
        return effect.shape
    return f"{effect.shape} for {'' if effect.about[:1].isalpha() else 'class '}{effect.about}"


def format_size(size: float) -> str:
    """Return the size of an effect to three digits, without an exponent where that is readable."""
    return f"{float(f'{size:.3g}'):,.0f}" if 1e3 <= float(f"{size:.3g}") < 1e9 else f"{size:.3g}"


def partners_only(findings: Findings) -> dict[str, list[str]]:
    """Return the selected columns that have no effect of their own, each with its partners."""
    own, pairs = (
        {it.feature for it in findings.effects},
        [it.features for it in findings.interactions],
    )
    partners = {
        each.name: [it for pair in pairs if each.name in pair for it in pair if it != each.name]
        for each in by_strength(findings)[: len(findings.selected)]
    }
    return {name: others for name, others in partners.items() if others and name not in own}


def by_strength(findings: Findings) -> list[FeatureVerdict]:
    """Return the columns that were not excluded: the selected first, and then the surest first."""
    selected = set(findings.selected)
    return sorted(
        (each for each in findings.features if each.verdict != "excluded"),
        key=lambda each: (
            each.name not in selected,
            -round(each.probability or 0.0, 2),
            -(each.log_bayes_factor or 0.0),
        ),
    )


def selection_conclusion(result: FeaturesResult) -> str:
    """Return the best subset, how well it fits, and which verdicts are in doubt."""
    clean = result.without_leakage
    if clean is None:
        return f"{_best(result, result)} {_doubts(result)}{_capped(result, result)}"
    verb = "gives" if len(clean.leaks) == 1 else "give"
    leak = f"{listed(clean.leaks)} {verb} {result.target} away, so trust the second selection."
    return f"{leak} {_best(result, clean)} {_doubts(clean)}{_capped(result, clean)}"


def criterion_conclusion(result: FeaturesResult, criterion: str) -> str:
    """Return where the selected subset stands under a criterion other than the evidence."""
    best = selected_subset(result)
    if best.rank == 1:
        return f"The selected subset also leads by {criterion}."
    place = f"ranks {best.rank} of {len(result.candidates)} by {criterion}"
    if best.gap is None:
        place = f"has no {criterion}"
    elif best.gap_stderr and best.gap > STANDARD_ERRORS * best.gap_stderr:
        place += ", more than two standard errors behind the leader"
    elif best.gap_stderr:
        place += ", within two standard errors of the leader"
    return (
        f"The selected subset {place}. --criterion only sorts the subsets: the selection, the "
        "verdicts and what is saved go by the evidence."
    )


def selected_subset(result: FeaturesResult) -> SubsetCandidate:
    """Return the most probable subset, which need not rank first."""
    return next(each for each in result.candidates if each.selected)


def _best(result: FeaturesResult, findings: Findings) -> str:
    judged = by_strength(findings)
    rate = result.spec.get("fdr")
    if not findings.selected and rate is not None:
        return f"No column explains {result.target} surely enough for --fdr {rate}."
    if not findings.selected:
        return f"No column explains {result.target} well enough to pay for itself."
    names = listed([each.name for each in judged[: len(findings.selected)]])
    count = f"{len(findings.selected):,} of {counted(len(judged), 'column')}"
    subject = "The best subset has" if rate is None else f"--fdr {rate} selects"
    fit = "" if result.held_out else f" and {_own_fit(result, findings)}"
    return f"{subject} {count} ({names}){fit}."


def _own_fit(result: FeaturesResult, findings: Findings) -> str:
    """Return the fit to the rows themselves, which is all that a result without a score has."""
    if result.survival:
        return f"has a concordance of {findings.explained:.2f} in these rows"
    share = _percent(findings.explained)
    if result.amounts or not (counts := result.rankings[result.target].class_counts):
        return f"explains {share} of the variance in these rows"
    commonest = _percent(max(counts.values()) / sum(counts.values()))
    return f"gets {share} of these rows right, of which the commonest class has {commonest}"


def held_out_sentence(held_out: HeldOut, set_aside: int = 0) -> str:
    """Return the held-out score beside the baseline's, and a warning if it is no better.

    The rows that were `set_aside` are those predicted worst, so the sentence owns up to them.
    """
    measure = measure_named(held_out.measure)
    digits = (measure and measure.digits) or _digits(held_out.stderr or held_out.baseline / 100)
    score = f"{held_out.score:{digits}} \N{PLUS-MINUS SIGN} {held_out.stderr:{digits}}"
    if not held_out.stderr:  # a perfect score shows no error, however few rows it rests on
        score = f"{held_out.score:{digits}} (in {counted(held_out.rows, 'row')})"
    wording = measure.wording if measure else "the model's {name} is {score}, against {baseline}"
    said = wording.format(
        name=held_out.measure, score=score, baseline=f"{held_out.baseline:{digits}}"
    )
    warning = "" if held_out.beats_baseline else ". That is not clearly better"
    if set_aside:
        said += f", leaving out {counted(set_aside, 'gross error')}"
    scheme = _SCHEMES[held_out.scheme].format(held_out.by)
    return f"{scheme} {said}{warning}."


def _digits(stderr: float) -> str:
    """Return the format that shows two digits of this error."""
    decimals = 1 - math.floor(math.log10(stderr or 1.0))
    return f",.{max(decimals, 0)}f" if abs(decimals) <= _MAX_DECIMALS else ".3g"


def _doubts(findings: Findings) -> str:
    unsure = [each.name for each in by_strength(findings) if each.verdict == "unsure"]
    if not unsure:
        return "No verdict is in doubt."
    sure = sum(group.probability >= KEEP for group in findings.groups)
    which = "a group" if sure == 1 else f"each of {sure} groups"
    why = f", though they do call for one from {which} of stand-ins" if sure else ""
    names = listed(unsure) if len(unsure) <= _NAMED_DOUBTS else counted(len(unsure), "column")
    return f"The data leave {names} in doubt{why}."


def _capped(result: FeaturesResult, findings: Findings) -> str:
    """Under a cap, a column can be dropped for want of room and not of evidence."""
    if len(findings.selected) != result.spec.get("max_features"):
        return ""
    rest = by_strength(findings)[len(findings.selected) :]
    wanted = [each.name for each in rest if (each.log_bayes_factor or 0.0) > _WOULD_HELP]
    return f" --max-features leaves out {listed(wanted)}, which would help." if wanted else ""


def _percent(share: float) -> str:
    return "over 99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"
