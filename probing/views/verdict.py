"""A ranking in plain sentences: what won, by how much, and what cannot be told from it."""

import math
from collections.abc import Sequence

from probing.result import LABELS_ONLY, RANDOM_VECTORS, WORD_IDENTITY, ProbeCandidate
from probing.views.table import nats

_BASELINES = {
    LABELS_ONLY: "the labels alone",
    RANDOM_VECTORS: "random vectors",
    WORD_IDENTITY: "word identity",
}
_STANDARD_ERRORS = 2
_SLIGHT_NATS = 1.0  # a Bayes factor under 3 is no preference, however precisely it is known
_CHANCE_NATS = 3.0  # e^-3 is 5%
_MAX_NAMED = 4


def verdict(candidates: Sequence[ProbeCandidate], n: int) -> list[str]:
    """`candidates` are one ranking's, best first, on `n` examples."""
    probes = [each for each in candidates if not each.baseline]
    baselines = {each.encoder: each for each in candidates if each.baseline}
    best, floor = probes[0], baselines[LABELS_ONLY]
    # Were the labels noise, each probe would gain k nats with a probability under e^-k.
    chance = floor.log_evidence + _CHANCE_NATS + math.log(len(probes))
    if best.log_evidence < chance:
        found = f"No representation explains {best.property} clearly better than the labels alone."
        lookup = baselines.get(WORD_IDENTITY)
        if lookup is None or lookup.log_evidence < chance:
            return [found]
        return [found, f"Word identity does, by {_bits(lookup, floor, n):.3f} bits an example."]
    sentences = [_winner(best, baselines, n), _non_linearity(probes, chance), _ties(candidates)]
    return [sentence for sentence in sentences if sentence]


def is_tied(candidate: ProbeCandidate) -> bool:
    """Whether another sample of the data could well put it first."""
    return _within_error(candidate.gap, candidate.gap_stderr)


def _within_error(gap: float, stderr: float | None) -> bool:
    return gap < max(_SLIGHT_NATS, _STANDARD_ERRORS * (stderr or 0))


def _winner(best: ProbeCandidate, baselines: dict[str, ProbeCandidate], n: int) -> str:
    gains = {
        words: _bits(best, baselines[name], n)
        for name, words in _BASELINES.items()
        if name in baselines
    }
    ahead = [(gain, words) for words, gain in gains.items() if gain >= 0]
    listed = [
        f"{gain:.3f}{' bits an example' if index == 0 else ''} over {words}"
        for index, (gain, words) in enumerate(ahead)
    ]
    behind = [f"{-gain:.3f} to {words}" for words, gain in gains.items() if gain < 0]
    probe = "a linear probe" if best.probe == "linear" else f"an {best.probe.replace('mlp', 'MLP')}"
    standing = "is the best representation for" if behind else "best explains"
    caveat = "" if best.converged else " (a fit that did not converge)"
    return (
        f"{_place(best)} with {probe}{caveat} {standing} {best.property}: it gains {_join(listed)}"
        f"{', but loses ' + _join(behind) if behind else ''}."
    )


def _non_linearity(probes: Sequence[ProbeCandidate], chance: float) -> str:
    linear = next((each for each in probes if each.probe == "linear"), None)
    network = next((each for each in probes if each.probe != "linear"), None)
    if linear is None or network is None:
        return ""
    if not (linear.converged and network.converged):
        return "Whether it takes a non-linear probe is open, as a leading fit did not converge."
    gap = abs(linear.log_evidence - network.log_evidence)
    margin = f"{nats(gap)} nats behind"
    if linear.rank < network.rank:
        doubt = ", which is within error" if _within_error(gap, network.probe_gap_stderr) else ""
        return f"A linear probe is enough: the best MLP tried is {margin}{doubt}."
    if linear.log_evidence >= chance and _within_error(gap, linear.probe_gap_stderr):
        return f"The best linear probe is {margin}, within error, so it may be enough."
    return f"It takes a non-linear probe: the best linear one is {margin}."


def _ties(candidates: Sequence[ProbeCandidate]) -> str:
    first, tied = candidates[0], [each for each in candidates[1:] if is_tied(each)]
    subject = _BASELINES[first.encoder] if first.baseline else "the winner"
    if any(each.gap_stderr is None for each in candidates):
        return "One sentence is too little to say which candidates can be told apart."
    if not tied:
        return f"Every other candidate is more than two standard errors behind {subject}."
    layers: dict[tuple[str, str], list[int]] = {}
    names = []
    for each in sorted(tied, key=lambda each: not each.baseline):
        if each.baseline:
            names.append(_BASELINES[each.encoder])
        elif each.layer is None:
            names.append(f"{each.encoder} ({each.probe})")
        else:
            layers.setdefault((each.encoder, each.probe), []).append(each.layer)
    for (encoder, probe), found in layers.items():
        numbers = ", ".join(map(str, sorted(found)))
        names.append(f"{encoder} layer{'s' if len(found) > 1 else ''} {numbers} ({probe})")
    if len(names) > _MAX_NAMED:
        names[_MAX_NAMED:] = ["others"]
    return f"On this sample, {subject} cannot be told apart from {_join(names)}."


def _place(candidate: ProbeCandidate) -> str:
    if candidate.layer is None:
        return candidate.encoder
    return f"Layer {candidate.layer} of {candidate.encoder}"


def _bits(candidate: ProbeCandidate, baseline: ProbeCandidate, n: int) -> float:
    return (candidate.log_evidence - baseline.log_evidence) / n / math.log(2)


def _join(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
