"""Whether `select model` finds a planted family, and how its criteria track held-out digits."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.data import DIGITS
from benchmarks.harness.benchmark import Run
from benchmarks.harness.findings import Findings, Table, at_least
from benchmarks.harness.measure import worker_pool
from occam.jobs.executor import InPlace
from occam.laplace import OnlineSettings, Posterior
from occam.ranking.criteria.options import CriteriaSpec
from occam.ranking.criteria.scoring import compute_criteria
from occam.ranking.splits import Splits
from selection import select_model
from selection.networks.estimators import Estimator
from selection.networks.model.model_job import estimators_of
from selection.networks.network_job import start_job
from selection.networks.network_specs import ModelSpec
from selection.networks.network_training import NetworkEstimator

PLANTED_ROWS, PLANTED_SEEDS = 200, 10
IMAGES, TEST_IMAGES, IMAGE_SEEDS = (250, 1000, 4000), 1000, 3
NETWORKS = (
    *("mlp:4", "mlp:8", "mlp:16", "mlp:32", "mlp:16:gelu", "mlp:16x16"),
    *("cnn:1", "cnn:2", "cnn:4", "cnn:4:gelu", "cnn:2x4", "cnn:4x8"),
)
CRITERIA = ("evidence", "clml", "bma", "validation")
PLANTED_COLUMNS = ("Planted", "Right family selected", "Right family first by evidence")
LIGHT = {"curvature": "kron", "refine": False, "polish_steps": 200}


def planted_trial(truth: str, seed: int, options: dict) -> dict:
    """Five normal inputs. The non-linear target bends one and multiplies two."""
    random = np.random.default_rng(seed)
    x, slopes = random.normal(size=(PLANTED_ROWS, 5)), random.normal(size=5)
    signal = x @ slopes if truth == "linear" else np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3]
    y = signal / signal.std() + 0.5 * random.normal(size=len(x))
    result = select_model((x, y), seed=seed, restarts=1, **options)
    candidates = result.candidates
    line = next(each for each in candidates if each.family == "linear")
    rival = next(each for each in candidates if each.family != "linear")
    return {
        "selected": result.selected,
        "winner": candidates[0].name,
        "lead": line.log_evidence - rival.log_evidence,
        "unconverged": sum(not each.converged for each in candidates),
        "fits": len(candidates),
    }


def planted(run: Run) -> Findings:
    seeds, options = run.size((PLANTED_SEEDS, {}), quick=(1, {"model": "linear,gp"}))
    rows, right = [], {"selected": [], "winner": []}
    for truth in ("linear", "non-linear"):
        runs = [planted_trial(truth, seed, options) for seed in range(seeds)]
        for choice, counts in right.items():
            counts.append(sum((each[choice] == "linear") == (truth == "linear") for each in runs))
        leads = [each["lead"] for each in runs]
        unconverged, fits = (sum(each[key] for each in runs) for key in ("unconverged", "fits"))
        shares = [f"{counts[-1]} of {seeds}" for counts in right.values()]
        span = f"{min(leads):.1f} to {max(leads):.1f}"
        rows.append([truth.capitalize(), *shares, span, f"{unconverged} of {fits}"])
    yield Table([*PLANTED_COLUMNS, "Lead of `linear`, nats", "Unconverged fits"], rows)
    for title, counts in zip(PLANTED_COLUMNS[1:], right.values(), strict=True):
        yield at_least(f"{title}, in the worse case", 100 * min(counts) / seeds, 90, "%", 0)


class ShortRounds(NetworkEstimator):
    defaults = OnlineSettings(round_steps=30, tolerance=0.01)


@dataclass(frozen=True)
class Trained:
    estimator: Estimator
    posterior: Posterior

    def fitted(self) -> Posterior:
        return self.posterior

    def learn(self, rows: np.ndarray) -> Posterior:
        return self.estimator.train(rows, self.estimator.spec.seed)[1]


def small_digits(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """The middle 20 x 20 pixels, which hold the digit, averaged down to 10 x 10."""
    table = np.loadtxt(file, delimiter=",", dtype=np.float32)
    middle = table[:, :-1].reshape(-1, 28, 28)[:, 4:24, 4:24]
    return middle.reshape(-1, 1, 10, 2, 10, 2).mean((3, 5)), table[:, -1].astype(int)


def scored(digits: tuple[np.ndarray, ...], seed: int, size: int, network: str) -> dict:
    """The job's own training and criteria, with test images that none of them sees."""
    order = np.random.default_rng(seed).permutation(len(digits[1]))
    chosen = np.concatenate([order[:size], order[-TEST_IMAGES:]])
    options = {"model": network, "seed": seed, "task": "multiclass"}
    spec = ModelSpec.for_data(digits, options | LIGHT)
    job = start_job(spec, InPlace(), (digits[0][chosen], digits[1][chosen]))
    (estimator,), rows = estimators_of(job, {}), np.arange(size)
    estimator = ShortRounds(**vars(estimator))
    posterior = estimator.train(rows, seed)[1]
    splits = Splits(job.examples.groups, rows, seed=seed)
    figures = compute_criteria(
        Trained(estimator, posterior), splits, CRITERIA[1:], CriteriaSpec(orderings=1)
    )
    test = posterior.at_mode(job.examples.rows[size:])
    return {
        "evidence": posterior.log_evidence,
        **{name: figures[name].value for name in CRITERIA[1:]},
        "test": float(test.log_prob.mean()),
        "accuracy": float(np.mean(test.guess == test.truth)),
        "converged": posterior.converged and figures["clml"].reason is None,
    }


def images(run: Run) -> Findings:
    digits, rows = small_digits(run.data / DIGITS.path), []
    sizes, seeds, networks = run.size(
        (IMAGES, IMAGE_SEEDS, NETWORKS), quick=([60], 1, NETWORKS[:1])
    )
    with worker_pool() as pool:
        pending = {
            (size, seed): [pool.submit(scored, digits, seed, size, each) for each in networks]
            for size, seed in product(sizes, range(seeds))
        }
    for (size, seed), futures in pending.items():
        runs = [each.result() for each in futures]
        accuracies = [each["accuracy"] for each in runs]
        correlations = [correlation(runs, name) for name in CRITERIA]
        span = f"{min(accuracies):.0%} to {max(accuracies):.0%}"
        rows.append(
            [f"{size:,}", seed, *correlations, span, sum(not it["converged"] for it in runs)]
        )
    names = ["Evidence", *(f"`{name}`" for name in CRITERIA[1:])]
    yield Table(
        ["Images", "Seed", *names, "Test accuracy", "Networks with an unconverged fit"], rows
    )


def correlation(runs: list[dict], name: str) -> str:
    pairs = [(run[name], run["test"]) for run in runs if run[name] is not None]
    counted = "" if len(pairs) == len(runs) else f" (of {len(pairs)})"
    return f"{spearmanr(pairs).statistic:+.2f}{counted}" if len(pairs) > 2 else "n/a"
