"""Noise models in words: their names for `--noise`, their descriptions and their parameters."""

import math

from occam.subsets.noise_models import (
    DISPERSION,
    DRIFT_LENGTH,
    GAP_SD,
    SERIAL_LENGTH,
    SPREAD_BEND,
    SPREAD_SLOPE,
    NoiseModel,
    Series,
)
from occam.subsets.survival_times import FLEXIBLE
from occam.wording import counted, listed
from selection.dataset.records import Target
from selection.features.result import scaled

ROW_ORDER = "(rows)"
_DISTRIBUTIONS = {
    "normal": "normal noise",
    "poisson": "Poisson counts",
    "negative binomial": "negative binomial counts",
    "categorical": "class labels",
    "ordinal": "ordered classes under proportional odds",
    "weibull": "Weibull times",
    "log-normal": "log-normal times",
    "log-logistic": "log-logistic times",
    "flexible hazard": "times under proportional hazards of a flexible shape",
}


def noise_name(noise: NoiseModel, robust: bool) -> str:
    """Return the model's parts as `--noise` takes them, such as `log+serial`."""
    kind = (
        "independent"
        if noise.distribution in ("categorical", "ordinal")
        else noise.distribution.replace(" ", "-")
    )
    parts = {
        kind if noise.scale.name == "identity" else noise.scale.name: True,
        "spread": noise.spread is not None,
        "zeros": noise.zeros,
        "missing": bool(noise.gaps),
        "groups": bool(noise.groups),
        "serial": bool(noise.series),
        "robust": robust,
    }
    return "+".join(part for part, has in parts.items() if has).removeprefix("independent+")


def describe_order(series: Series) -> str:
    """Return what a series runs along, such as `date within each store`."""
    order, groups = series.name or "the rows", series.within
    if groups is None:
        return order
    return f"{order} within each {groups.name if groups.is_column else f'set of {groups.name}'}"


def describe_noise(noise: NoiseModel, aside: int, target: Target) -> str:
    """Return a phrase that tells this model from every other."""
    kind, features = _DISTRIBUTIONS[noise.distribution], []
    if noise.scale.name != "identity":
        kind += f" in {scaled(target.name, noise.scale.name, noise.scale.constant)}"
    if noise.spread is not None:
        features.append("a spread that follows the mean")
    if noise.zeros:
        features.append("extra zeros")
    if noise.gaps:
        features.append(f"a larger variance where {listed(noise.gaps.shares, 'or')} is missing")
    if noise.groups:
        features.append(f"a random effect for {listed(sorted(it.name for it in noise.groups))}")
    if series := noise.series:
        speeds = "fast and slow " if series.drift else ""
        features.append(f"{speeds}serial correlation along {describe_order(series)}")
    if aside:
        features.append(f"{counted(aside, 'gross error')} set aside")
    kind = kind if noise.groups or noise.series else f"independent {kind}"
    return f"{kind} with {listed(features)}" if features else kind


def noise_parameters(noise: NoiseModel, deviation: float | None) -> dict[str, float]:
    """Return the fitted parameters as the manual names them. `deviation` is normal noise's."""
    values, unit, series = noise.values, deviation or 1.0, noise.series
    thresholds = {}
    if noise.distribution == "ordinal":
        thresholds = {f"cutpoint:{at}": float(it) for at, it in enumerate(noise.cutpoints(), 1)}
    elif noise.follow_up and noise.distribution != FLEXIBLE:
        unit = noise.time_transform().line[1]
        thresholds = {"sd": unit} if noise.distribution == "log-normal" else {"shape": 1 / unit}
    sds = [unit * math.sqrt(each) for each in noise.effect_variances()]
    found = {"sd": unit * math.sqrt(1 - noise.serial_share if series else 1)} if deviation else {}
    found |= {f"sd:{each.name}": sd for each, sd in zip(noise.groups, sds, strict=False)}
    if series:
        found["serial_sd"] = sds[-1]
        found["serial_correlation"] = math.exp(-math.exp(-values[SERIAL_LENGTH]))
    if series and series.drift_step:
        found["drift_sd"] = sds[-2]
        found["drift_correlation"] = math.exp(-math.exp(-values[DRIFT_LENGTH]) / series.drift_step)
    if noise.distribution == "negative binomial":
        found["dispersion"] = math.exp(values[DISPERSION])
    if noise.zeros:
        found["zero_share"] = noise.zero_share
    if noise.gaps:
        found["missing_sd"] = unit * math.exp(values[GAP_SD])
    if noise.spread is not None:
        found |= {"spread_slope": values[SPREAD_SLOPE], "spread_bend": values[SPREAD_BEND]}
    return thresholds | found
