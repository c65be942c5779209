"""Maximising a costly function of one log hyperparameter in few evaluations.

Steps from 0 in both directions bracket the maximum, and interpolation then closes in on it.
A function that knows roughly its slope is climbed first, and a sharp peak then needs no bracket.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from occam.laplace.lockstep import abreast

Floats = NDArray[np.float64]

# A walk crosses dips of up to this depth, since the evidence can have a second maximum.
_DIP_NATS, _DIP_SHARE = 15.0, 0.02
_FLAT_NATS = 0.5  # steps that change less are doubled
_MAX_REFINEMENTS = 12
_RESOLUTION = 0.002  # no two evaluations lie closer together
_NEAR_TOP = 50  # tolerances, within which a second point makes an interpolation trustworthy
_MAX_CLIMBS = 8
_SHORTEST_CLIMB, _LONGEST_CLIMB = 0.2, 1.3  # in steps
# The rest's slope is a share of `rise`, which grows from about a quarter, for separable classes,
# towards 1. The first step guesses it, and secants then measure it. Until three points have also
# measured how fast its logit grows, that is taken as usual, and at its most to bound the gain.
_FIRST_SHARES, _USUAL_DRIFT, _MOST_DRIFT = (0.23, 0.36), 0.25, 0.6
_USUAL_RATE, _LEAST_RATE = 0.5, 0.03  # at which the log ratio of the two slopes falls
_BOUND_TOLERANCES = 2.5  # that the bound may reach, since it is seldom met


@dataclass(frozen=True)
class Evaluation:
    """The function at one point, with whatever else is known of it there."""

    value: float
    ceiling_below: float = np.inf
    ceiling_above: float = np.inf
    """The most that the function can be hoped to reach on either side of this point."""
    term: tuple[float, float] | None = None
    """A negative term of `value` whose slope is known too, and that slope."""
    rise: float | None = None
    """A positive number to which the slope of the rest of `value` is locally proportional."""


@dataclass(frozen=True)
class Optimum:
    """The best point that was evaluated."""

    position: float
    value: float
    converged: bool


def maximise(
    function: Callable[[float], Evaluation],
    low: float,
    high: float,
    step: float,
    tolerance: float,
    in_any_order: bool = False,
) -> Optimum:
    """Return the maximum on [low, high], which holds 0, to within `tolerance` of its value.

    If the function may be evaluated `in_any_order`, a batch walks in both directions at once.
    """
    trials = {0.0: function(0.0)}
    if (peak := _climb(function, trials, low, high, step, tolerance)) is not None:
        return peak
    each, ways = abreast if in_any_order else map, [(high, step), (low, -step)]
    list(each(lambda way: _walk(function, trials, *way), ways))
    converged = False
    for _ in range(_MAX_REFINEMENTS):
        proposal = _propose(trials, tolerance)
        if proposal is None:
            converged = True
            break
        trials[proposal] = function(proposal)
    best = max(trials, key=lambda at: trials[at].value)
    # On a plateau that runs to the boundary, a bump of no height is not an interior maximum.
    for end in (high, low):
        if end in trials and trials[end].value > trials[best].value - tolerance:
            return Optimum(end, trials[end].value, converged)
    return Optimum(best, trials[best].value, converged)


def _climb(
    function: Callable[[float], Evaluation],
    trials: dict[float, Evaluation],
    low: float,
    high: float,
    step: float,
    tolerance: float,
) -> Optimum | None:
    """Return the point where the rest rises as fast as `term` falls, if that is a sharp peak.

    A peak is sharp if a walk from it would give up within two steps. Any other is left to the
    walks, which look for a second one.
    """
    at = 0.0
    for _ in range(_MAX_CLIMBS):
        here, slope = trials[at], _slope_at(at, trials, _USUAL_DRIFT)
        if slope is None:
            return None
        bound = _slope_at(at, trials, _MOST_DRIFT) or slope
        is_near = any(0 < abs(each - at) <= step for each in trials)
        if is_near and slope.gain < tolerance and bound.gain < _BOUND_TOLERANCES * tolerance:
            best = max(trials, key=lambda each: trials[each].value)
            is_sharp = slope.loss(2 * step) > _dip(here.value) and abs(best - at) <= step
            return Optimum(best, trials[best].value, converged=True) if is_sharp else None
        if slope.move > 0 and 2 * step * (here.rise or 0) < _dip(here.value):
            return None  # the peak ahead can only be flatter
        shortest = _SHORTEST_CLIMB * step * (len(trials) == 1 or not is_near)
        length = min(max(abs(slope.move), shortest), _LONGEST_CLIMB * step)
        at += math.copysign(length, slope.move)
        if not low < at < high or min(abs(at - each) for each in trials) < _RESOLUTION:
            return None
        trials[at] = function(at)
    return None


class _Slope(NamedTuple):
    """A slope `rise` - `fall`, where the log of their ratio falls at a steady `rate`."""

    rise: float
    fall: float
    rate: float

    @property
    def move(self) -> float:
        """How far away the peak is."""
        return math.log(self.rise / self.fall) / self.rate

    @property
    def gain(self) -> float:
        """How much higher the peak is."""
        return (self.rise - self.fall) * self.move / 2

    def loss(self, distance: float) -> float:
        """Return how much is lost this far from the peak, on its gentler side."""
        return self.fall * (distance + math.expm1(-self.rate * distance) / self.rate)


def _slope_at(at: float, trials: dict[float, Evaluation], drift: float) -> _Slope | None:
    """Return the slope, with the share of `rise` in it from secants through the nearest points."""
    known = []
    for each in sorted(trials, key=lambda each: abs(each - at))[:3]:
        trial = trials[each]
        if trial.rise is None or trial.term is None or trial.rise <= 0 or trial.term[1] >= 0:
            return None
        known.append((each, trial.value - trial.term[0], trial.rise, -trial.term[1]))
    (_, rest, rise, fall), *others = known
    if not others:
        misfit = (rest - trials[at].value) / fall - 1  # what `term` has besides the penalty
        return _Slope(float(np.interp(misfit, (0.5, 1), _FIRST_SHARES)) * rise, fall, _USUAL_RATE)
    shares = [(it[1] - rest) / (it[0] - at) / math.sqrt(it[2] * rise) for it in others]
    if min(shares) <= 0:
        return None
    (near, _, near_rise, near_fall), room = others[0], max(0.0, 1 - shares[0])
    drift *= room
    if len(others) > 1 and abs(span := others[1][0] - near) > _RESOLUTION:
        drift = min(max(0.0, 2 * math.log(shares[1] / shares[0]) / span), room)
    rate = math.log(near_rise / near_fall * fall / rise) / (at - near) - drift
    return _Slope(
        shares[0] * math.exp(drift * (at - near) / 2) * rise, fall, max(rate, _LEAST_RATE)
    )


def _dip(best: float) -> float:
    return _DIP_NATS + _DIP_SHARE * abs(best)


def _walk(
    function: Callable[[float], Evaluation],
    trials: dict[float, Evaluation],
    end: float,
    step: float,
) -> None:
    at = max(trials) if step > 0 else min(trials)
    while (end - at) * step > 0:
        here, best = trials[at], max(trial.value for trial in trials.values())
        ceiling = here.ceiling_above if step > 0 else here.ceiling_below
        if here.value < best and ceiling < best:
            return
        if here.value < best - _dip(best):
            return
        at = min(at + step, end) if step > 0 else max(at + step, end)
        trials[at] = function(at)
        if abs(trials[at].value - here.value) < _FLAT_NATS:
            step *= 2


def _propose(trials: dict[float, Evaluation], tolerance: float) -> float | None:
    """Return the next point between the best one's neighbours, or None if little is left."""
    values = {at: trial.value for at, trial in trials.items()}
    positions = sorted(values)
    index = max(range(len(positions)), key=lambda each: values[positions[each]])
    best = positions[index]
    bracket = positions[max(0, index - 1) : index + 2]
    if values[best] - min(values[at] for at in bracket) < tolerance:
        return None
    others = sorted(set(positions) - set(bracket), key=lambda at: abs(at - best))
    knots = bracket + others[: 4 - len(bracket)]
    grid = np.linspace(bracket[0], bracket[-1], 401)
    curve = _interpolate({at: trials[at] for at in sorted(knots)}, grid)
    peak, gain = float(grid[curve.argmax()]), float(curve.max()) - values[best]
    if gain > tolerance and min(abs(peak - at) for at in positions) > _RESOLUTION:
        return peak
    # Interpolation is trusted only once it has a second point near the top.
    nearest = min((at for at in bracket if at != best), key=lambda at: abs(at - best))
    nudge = abs(nearest - best) / 4
    if values[best] - values[nearest] < _NEAR_TOP * tolerance or nudge < _RESOLUTION:
        return None
    upward = best == bracket[0] or best < peak
    return best + nudge if upward else best - nudge


def _interpolate(trials: dict[float, Evaluation], grid: Floats) -> Floats:
    """Return a polynomial on `grid`, after taking out any term whose slopes are known."""
    knots = np.array(list(trials))
    values, known = np.array([trial.value for trial in trials.values()]), np.zeros_like(grid)
    terms = [trial.term for trial in trials.values() if trial.term and trial.term[0] < 0]
    if len(terms) == len(knots):
        levels, slopes = np.array(terms).T
        values -= levels
        known = -np.exp(_hermite(knots, np.log(-levels), slopes / levels, grid))
    curve: Floats = known + np.polynomial.Polynomial.fit(knots, values, len(knots) - 1)(grid)
    return curve


def _hermite(knots: Floats, values: Floats, slopes: Floats, grid: Floats) -> Floats:
    """Return the cubic spline with these slopes. Importing SciPy's outlasts a whole search."""
    left = np.clip(np.searchsorted(knots, grid) - 1, 0, len(knots) - 2)
    width, rise = np.diff(knots)[left], np.diff(values)[left]
    t = (grid - knots[left]) / width
    bend = (1 - t) * (slopes[left] * width - rise) - t * (slopes[left + 1] * width - rise)
    curve: Floats = values[left] + t * rise + t * (1 - t) * bend
    return curve
