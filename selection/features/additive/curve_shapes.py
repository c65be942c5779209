"""A word or two for the shape of a curve, such as "rises, levels off" or "peaks near 40"."""

from collections.abc import Callable
from datetime import date, timedelta

import numpy as np

from occam.subsets.block_design import Array
from selection.features.additive.terms import YEAR

TAIL = 0.02  # the share of rows at each end that is ignored: few rows hold it up
CLOSE = 0.85  # the share of a curve's variance that a simple shape must explain to name it
EXACT = 0.98  # and the share below which that shape is called uneven
NEARLY = 0.92  # and that below which two or three turns are named instead
TURN = 0.06  # the share that a turning point must add to be mentioned, or CLOSE of what is left
MOSTLY = 0.6  # the share that a rise or a fall must explain for the curve not to be wavy
SLIGHT = 0.2  # of a curve's range: a turn whose shorter side moves less is not mentioned
BALANCED = 0.4  # the shorter side over the longer, below which the longer one is named first
NARROW, NARROW_BALANCED = 0.25, 0.7  # the same, where the shorter side has so little of the axis
TURNING_TAIL = 0.5  # of the rest's range: a tail that turns back need not dwarf it to be seen
STRAIGHT = 0.99  # the correlation with x from which a curve is called a line
LOPSIDED = 0.2  # the share of a rise that is left to one half of the range
SWING = 0.3  # the share of a curve's range that it must move on both sides of a turn
ROUGH_TURNS, ROUGH_SWING = 7, 0.1  # a rough curve has this many turns, of this smaller share


def curve_words(x: Array, heights: Array, dates: bool = False, margins: Array | None = None) -> str:
    """Return the shape of a curve in words, of which the first says what dominates its plot.

    `x` holds evenly spaced quantiles of the rows, and `margins` half the band's width at each.
    """
    kept = _telling_part(x, heights, margins)
    x, heights = _by_rows_and_width(x[kept], heights[kept])
    if np.ptp(heights) == 0:
        return "flat"

    def place(at: int) -> str:
        return _place(float(x[at]), np.ptp(x), dates)

    humps = {"peak": _peaked(heights), "dip": _peaked(-heights)}
    hump = max(humps, key=lambda each: humps[each][0])
    share, top = humps[hump]
    trend, upwards = max(
        ("rises", heights), ("falls", -heights), key=lambda it: _explained(it[1], _rising(it[1]))
    )
    steady = _explained(upwards, _rising(upwards))
    bends = _turning_points(heights, SWING * np.ptp(heights))
    full_wave = bends == sorted([heights.argmin(), heights.argmax()])
    if full_wave or (
        len(bends) in (2, 3) and max(share, steady) < NEARLY and not is_rough(heights)
    ):
        return _turn_words(heights, bends, place)
    before, after = (float(np.ptp(each)) for each in (heights[: top + 1], heights[top:]))
    is_hump = share > CLOSE and share - steady >= min(TURN, CLOSE * (1 - steady))
    if is_hump and min(before, after) >= SLIGHT * np.ptp(heights):
        return _hump_words(hump, before, after, (x[top] - x[0]) / np.ptp(x), place(top))
    if steady > CLOSE:
        return trend + _pace(x, upwards)
    return f"mostly {trend}" if steady > MOSTLY else "wavy"


def _telling_part(x: Array, heights: Array, margins: Array | None) -> slice:
    """Return the curve without its tails, unless one is credible and large beside the rest."""
    first, last = int(TAIL * len(x)), len(x) - 1 - int(TAIL * len(x))
    if x[first] == x[last]:
        return slice(None)
    if margins is not None:
        bulk = heights[first : last + 1]

        def counts(end: int, cut: int) -> bool:
            step = heights[end] - heights[cut]
            turns_back = step * (heights[cut] - bulk.mean()) < 0
            return bool(
                abs(step) > max(np.ptp(bulk) * (TURNING_TAIL if turns_back else 1), margins[end])
            )

        first, last = (
            end if counts(end, cut) else cut for end, cut in ((0, first), (len(x) - 1, last))
        )
    return slice(first, last + 1)


def _by_rows_and_width(x: Array, heights: Array) -> tuple[Array, Array]:
    """Return the curve at points that stand for equal parts, half of the rows and half of the axis.

    By rows alone, a small bend among crowded rows would outweigh a long rise that fills the plot.
    """
    if len(np.unique(x)) <= 2:
        return x, heights
    even = np.linspace(0, 1, len(x))
    shares = (even + (x - x[0]) / np.ptp(x)) / 2
    return np.interp(even, shares, x), np.interp(even, shares, heights)


def _hump_words(hump: str, before: float, after: float, left: float, place: str) -> str:
    """Return the words for one peak or dip, given how far the curve moves on either side.

    `left` is the share of the axis that lies before it.
    """
    is_narrow = (left if before < after else 1 - left) < NARROW
    if min(before, after) >= (NARROW_BALANCED if is_narrow else BALANCED) * max(before, after):
        return f"{hump}s near {place}"
    trend = "rises" if (before > after) == (hump == "peak") else "falls"
    return f"{trend} {'to' if before > after else 'from'} a {hump} near {place}"


def cycle_words(x: Array, heights: Array, part: str) -> str:
    """Return the shape of a curve that ends where it starts, in words.

    `x` is the hour, or the day of the year from 0.
    """
    if np.ptp(heights) == 0:
        return "flat"
    lowest = int(heights.argmin())
    order = np.r_[lowest : len(x), : lowest + 1]
    peaks = sorted(x[order[_turning_points(heights[order], SWING * np.ptp(heights))[::2]]])
    places = [_clock(at) if part == "hour" else _calendar_day(at) for at in peaks]
    return f"peaks near {' and '.join(places)}" if len(places) <= 2 else "wavy"


def is_rough(curve: Array) -> bool:
    """Return whether a curve turns so often that it may be fitting clusters of rows."""
    return len(_turning_points(curve, ROUGH_SWING * np.ptp(curve))) >= ROUGH_TURNS


def _turning_points(curve: Array, swing: float) -> list[int]:
    """Return the peaks and dips from which the curve moves by over `swing` on both sides."""
    found, low, high, direction = [], 0, 0, 0
    for at, height in enumerate(curve):
        low, high = at if height < curve[low] else low, at if height > curve[high] else high
        if direction <= 0 and height - curve[low] > swing:
            found.append(low)
            direction, high = 1, at
        elif direction >= 0 and curve[high] - height > swing:
            found.append(high)
            direction, low = -1, at
    return found[1:]  # the first is only where the curve set out from


def _turn_words(curve: Array, bends: list[int], place: Callable[[int], str]) -> str:
    words = ("peaks", "dips") if curve[bends[0]] > curve[bends[1]] else ("dips", "peaks")
    if len(bends) == 2:
        return f"{words[0]} near {place(bends[0])}, {words[1]} near {place(bends[1])}"
    return f"{words[0]} near {place(bends[0])} and {place(bends[2])}"


def _clock(hour: float) -> str:
    return f"{round(hour) % 24:02}:00"


def _calendar_day(day: float) -> str:
    moment = date(1970, 1, 1) + timedelta(days=round(day))
    return f"{moment.day} {moment:%b}"


def _rising(curve: Array) -> Array:
    """Return the nearest curve that never falls, by isotonic regression's min-max formula."""
    sums, at = np.concatenate([[0.0], np.cumsum(curve)]), np.arange(len(curve))
    lengths = at - at[:, None] + 1
    means = np.where(lengths > 0, (sums[1:] - sums[:-1, None]) / np.maximum(lengths, 1), np.inf)
    lowest = np.minimum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
    return np.asarray(np.where(lengths > 0, lowest, -np.inf).max(axis=0))


def _peaked(curve: Array) -> tuple[float, int]:
    """Return how much of the curve one hump explains, and where its top is."""
    top = int(curve.argmax())
    hump = np.concatenate([_rising(curve[: top + 1])[:-1], -_rising(-curve[top:])])
    return _explained(curve, hump), top


def _explained(curve: Array, simple: Array) -> float:
    return float(1 - np.mean((curve - simple) ** 2) / curve.var())


def _pace(x: Array, curve: Array) -> str:
    """Return the words that follow "rises" or "falls", given a rising curve."""
    shares, rising = (x - x[0]) / np.ptp(x), _rising(curve)
    if np.corrcoef(shares, curve)[0, 1] > STRAIGHT:
        return " steadily" if len(np.unique(x)) > 2 else ""
    halfway = (float(np.interp(0.5, shares, rising)) - rising[0]) / np.ptp(rising)
    if halfway > 1 - LOPSIDED:
        return ", levels off"
    if halfway < LOPSIDED:
        return " late"
    return " unevenly" if _explained(curve, rising) < EXACT else ""


def _place(x: float, span: float, dates: bool) -> str:
    """Return `x` as text, to the precision that a smooth curve can claim."""
    if dates:
        day = date(1970, 1, 1) + timedelta(days=x)
        return f"{day:%b %Y}" if span > YEAR else day.isoformat()
    return rounded(x, span, digits=2)


def rounded(x: float, span: float, digits: int) -> str:
    """Return `x` to so many digits of `span`. Four figures get no comma: they may be a year."""
    value = round(x, digits - 1 - int(np.floor(np.log10(span))))
    return f"{value:z{',' * (abs(value) >= 1e4)}.10g}"
