"""From fitted probes to a ranking's candidates, with a note for each that needs care."""

from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import JsonValue

from occam.errors import first_few
from occam.evidence.likelihoods import Gaussian
from occam.jobs.journal import Journal
from occam.standings import gap_stderr, rank_candidates
from probing.baselines import word_identity
from probing.plan import Plan
from probing.probes import ProbeFit
from probing.result import LABELS_ONLY, ProbeCandidate
from probing.study import Examples

_LARGE_SPREAD = 5.0  # nats
_LARGE_IMBALANCE = 1e4  # one dimension a hundred times as wide as a typical one
_TINY_CLASS = 5
_MAX_NAMED = 6
_EDGES = {
    "strong prior": "at a prior that switches the weights off: the probe found nothing.",
    "weak prior": "at the weakest prior, so the evidence may be higher beyond it.",
    "noise floor": "at the floor under the noise: the probe reproduces the labels almost exactly.",
}


def rank_fits(
    plan: Plan, probes: Sequence[ProbeFit], baselines: Sequence[ProbeFit], journal: Journal
) -> list[ProbeCandidate]:
    examples = plan.examples
    # Baselines come first, so that a probe that only ties with one does not rank above it.
    scored = [(_candidate(examples.property, fit, baseline=True), fit.scores) for fit in baselines]
    if examples.forms is not None:
        scored.append(word_identity(examples, examples.forms, plan.folds))
    scored += [(_candidate(examples.property, fit, baseline=False), fit.scores) for fit in probes]
    by_unit = {
        each.name: np.bincount(examples.units, scores).astype(np.float64) for each, scores in scored
    }
    ranked = rank_candidates([each for each, _ in scored], by_unit, len(examples.rows))
    _note_caveats(examples, ranked, probes, journal)
    best = next(each for each in ranked if not each.baseline)
    return [
        each.model_copy(update={"probe_gap_stderr": gap_stderr(best, each, by_unit)})
        for each in ranked
    ]


def _candidate(name: str, fit: ProbeFit, *, baseline: bool) -> ProbeCandidate:
    representation, evidence = fit.task.representation, fit.evidence
    probe, hyperparameters = fit.task.architecture.name, _hyperparameters(fit)
    if baseline and representation.encoder == LABELS_ONLY:
        probe = "intercept"
        del hyperparameters["prior_precision"]
    return ProbeCandidate(
        ranking=name,
        name=f"baseline {representation.name}" if baseline else _name(fit),
        property=name,
        encoder=representation.encoder,
        layer=representation.layer,
        probe=probe,
        baseline=baseline,
        log_evidence=evidence.log_evidence,
        fit=evidence.fit,
        occam=evidence.occam,
        occam_prior=evidence.occam_prior,
        occam_curvature=evidence.occam_curvature,
        stderr=evidence.stderr,
        seed_spread=fit.seed_spread,
        curvature=evidence.curvature,
        converged=evidence.converged,
        at_edge=evidence.at_edge,
        hyperparameters=hyperparameters,
        effective_parameters=evidence.effective_parameters,
    )


def _hyperparameters(fit: ProbeFit) -> dict[str, JsonValue]:
    precisions = fit.prior.weights
    per_layer = fit.task.options.structure == "layer" and len(precisions) > 1
    found: dict[str, JsonValue] = {
        "prior_precision": list(precisions) if per_layer else precisions[0],
        "intercept_precision": fit.prior.biases[-1],
    }
    if len(precisions) > 1:
        found["hidden_bias_precision"] = fit.prior.biases[0]
    if isinstance(fit.likelihood, Gaussian):
        found["noise"] = fit.likelihood.noise * fit.task.labels.spread
    return found


def _note_caveats(
    examples: Examples,
    ranked: Sequence[ProbeCandidate],
    probes: Sequence[ProbeFit],
    journal: Journal,
) -> None:
    def note(code: str, found: Iterable[str], message: str) -> None:
        if names := list(dict.fromkeys(found)):
            listed = first_few(names, _MAX_NAMED)
            journal.note(code, f"{examples.property}: {message.format(listed)}")

    note(
        "not_converged",
        (each.name for each in ranked if not each.converged),
        "the fit of {} did not converge, so that evidence is not to be relied on. "
        "Try --scale per-dimension, another --seed, or a fixed --prior-precision.",
    )
    note(
        "constant_representation",
        (fit.task.representation.name for fit in probes if fit.constant),
        "all rows of {} are equal, so its evidence is that of the labels alone.",
    )
    note(
        "dominant_dimension",
        (fit.task.representation.name for fit in probes if fit.imbalance > _LARGE_IMBALANCE),
        "in {} a few dimensions, or the mean, dwarf the rest and can hide them from a probe. "
        "Compare with --scale per-dimension.",
    )
    # Random vectors and a lookup table are expected on an edge, and `at_edge` still records it.
    for edge, meaning in _EDGES.items():
        note(
            "prior_at_edge",
            (_name(fit) for fit in probes if fit.evidence.edge == edge and not fit.constant),
            f"for {{}} the search ended on its edge, {meaning}",
        )
    note(
        "seed_spread",
        (
            f"{each.name} ({each.seed_spread:.1f} nats)"
            for each in ranked
            if (each.seed_spread or 0) > _LARGE_SPREAD
        ),
        "the evidence of {} varies with the seed. The median run is shown; --restarts adds runs.",
    )
    counts = examples.labels.summary().class_counts or {}
    note(
        "tiny_classes",
        (label for label, count in counts.items() if count < _TINY_CLASS),
        f"the Laplace approximation is rough for classes with under {_TINY_CLASS} examples: {{}}. "
        "--min-class-count leaves them out.",
    )


def _name(fit: ProbeFit) -> str:
    return f"{fit.task.representation.name} {fit.task.architecture.name}"
