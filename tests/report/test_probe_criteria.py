"""The views of `probe rank` under another criterion, with controls, and with many properties."""

import io

import pytest
from matplotlib.figure import Figure
from rich.console import Console

from occam.ranking.gaps import rank_candidates
from occam.report.terminal import TerminalReport
from occam.result import CriterionInfo, Data, Provenance
from probing.kinds import RANK
from probing.result import HeldOutPredictions, ProbeCandidate, ProbeRanking, RankResult

pytestmark = pytest.mark.filterwarnings("error")


def candidate(name, encoder, layer, evidence, bound, **fields):
    return ProbeCandidate(
        ranking=name,
        property=name,
        name=f"{encoder} {layer}",
        encoder=encoder,
        **{"layer": layer, "probe": "linear", "baseline": False, "converged": True} | fields,
        log_evidence=evidence,
        fit=evidence / 2,
        occam=evidence / 2,
        curvature="exact",
        criteria={"pac-bayes": bound},
        criteria_info={"pac-bayes": CriterionInfo(higher_is_better=False)},
    )


def ranked(criterion, names=("p",), **fields):
    """The evidence falls with the layer, or in a second property rises, and the bound improves."""
    candidates = []
    for slope, name in zip((-10, 10), names, strict=False):
        found = [candidate(name, "a", it, -100 + slope * it, 0.3 - 0.1 * it) for it in range(3)]
        found += [
            candidate(name, "a", "mean", -105, 0.35),
            candidate(name, "a (untrained)", 0, -70, 0.4, control="untrained"),
            candidate(name, "labels-only", None, -500, 0.6, baseline=True),
            candidate(name, "word-identity", None, -300, None, baseline=True),
        ]
        candidates += rank_candidates(found, {}, 100, criterion)
    ranking = ProbeRanking(n=100, fingerprint="0", criterion=criterion, **fields)
    return RankResult(
        spec={},
        data=Data(source="corpus", fingerprint="0", n=100),
        rankings=dict.fromkeys(names, ranking),
        candidates=candidates,
        provenance=Provenance(versions={}, device="cpu", seconds={}),
    )


def printed(result):
    Console(file=(text := io.StringIO()), width=80).print(TerminalReport(RANK.describe(result)))
    return " ".join(text.getvalue().split())


def drawn(result, name):
    next(plot for plot in RANK.describe(result).plots() if plot.name == name).draw(
        figure := Figure()
    )
    return figure.axes[0]


def test_the_terminal_speaks_in_the_criterion():
    text = printed(ranked("pac-bayes"))
    assert "2 a 1 linear 0.200 0.100 -110.0" in text
    assert "7 word-identity n/a -300.0" in text
    assert "Sorted by pac-bayes (lower is better)" in text
    assert "pac-bayes by layer: a, linear probe 0.100" in text
    assert "By pac-bayes, layer 2 of a with a linear probe is the best" in text
    assert "The evidence prefers layer 0 of a with a linear probe, by 20.0 nats" in text


def test_the_plots_show_the_criterion():
    axes = drawn(ranked("pac-bayes"), "p gap by layer")
    assert list(axes.lines[0].get_ydata()) == pytest.approx([-0.2, -0.1, 0])
    assert "nats" not in axes.get_ylabel()
    assert axes.get_xticklabels()[-1].get_text() == "mean"


def test_a_control_is_not_called_the_winner():
    text = printed(ranked("evidence"))
    assert "Layer 0 of a with a linear probe is the best representation" in text
    assert "0.433 bits an example behind the best untrained encoder" in text


def test_the_heat_map_marks_each_propertys_best_layer():
    axes = drawn(ranked("evidence", names=("p", "q")), "a property by layer")
    assert [it.get_position() for it in axes.texts if it.get_text() == "●"] == [(0, 0), (2, 1)]


def test_many_classes_show_the_most_confused():
    confusion = {f"c{it}": {f"c{it}": 5} for it in range(30)} | {"c29": {"c29": 1, "c28": 4}}
    found = HeldOutPredictions(
        candidate="a 0", source="folds", n=150, accuracy=0.97, confusion=confusion
    )
    result = ranked("evidence", class_counts=dict.fromkeys(confusion, 5), predictions=found)
    axes = drawn(result, "p confusion")
    assert [each.get_text() for each in axes.get_yticklabels()[:2]] == ["c29", "c28"]
    assert {each.get_position(): each.get_text() for each in axes.texts}[1, 0] == "4"
