import numpy as np
import pytest
from matplotlib.figure import Figure

from occam.ranking.gaps import rank_candidates
from occam.report.html import render_html
from occam.result import Data, Provenance
from probing.kinds import RANK
from probing.result import ProbeCandidate, ProbeRanking, RankResult

pytestmark = pytest.mark.filterwarnings("error")


def candidate(ranking, encoder, layer, evidence, baseline=False):
    return ProbeCandidate(
        ranking=ranking,
        property=ranking,
        name=f"{encoder} {layer}",
        encoder=encoder,
        layer=layer,
        probe="linear",
        baseline=baseline,
        log_evidence=evidence,
        fit=evidence / 4,
        occam=3 * evidence / 4,
        curvature="exact",
        converged=True,
    )


def ranked(properties, encoders, layers):
    """Neighbouring layers differ by five nats, and the baselines lie a thousand below."""
    candidates = []
    for name in properties:
        found = [
            candidate(name, encoder, layer, -200.0 - 30 * place + 5 * (layer or 0))
            for place, encoder in enumerate(encoders)
            for layer in layers
        ]
        found.append(candidate(name, "labels-only", None, -1500.0, baseline=True))
        found.append(candidate(name, "word-identity", None, -1200.0, baseline=True))
        candidates += rank_candidates(found, {}, 100)
    return RankResult(
        spec={"model": encoders, "property": properties},
        data=Data(source="corpus", fingerprint="0", n=100),
        rankings={name: ProbeRanking(n=100, fingerprint="0") for name in properties},
        candidates=candidates,
        provenance=Provenance(versions={}, device="cpu", seconds={}),
    )


def test_close_layers_and_far_baselines_can_both_be_read():
    plots = {plot.name: plot for plot in RANK.describe(ranked(["Tense"], ["a"], range(3))).plots()}
    plots["Tense gap by layer"].draw(figure := Figure())
    axes = figure.axes[0]
    assert list(axes.lines[0].get_ydata()) == [-10, -5, 0]
    to_axes = axes.transData + axes.transAxes.inverted()
    heights = to_axes.transform([(0, gap) for gap in (-1310, -10, -5, 0)])[:, 1]
    assert 0 < heights[0] < heights[-1] < 1
    assert np.diff(heights).min() > 0.1


def test_several_properties_and_encoders(parse):
    encoders = ["_first", "$a^$", "<i>"]
    page = parse(render_html(RANK.describe(ranked(["Tense", "Case"], encoders, range(13)))))
    assert {"Tense: verdict", "Case: ranking"} <= set(page.within("h2"))
    assert {f"{name}, linear" for name in encoders} <= set(page.within("svg"))
    assert "i" not in page.tags
    assert page.within("details").count("<i>") == 2 * 13


def test_more_encoders_than_colours_get_further_figures():
    plots = RANK.describe(ranked(["Tense"], list("abcdefgh"), range(2))).plots()
    assert [plot.name for plot in plots].count("Tense evidence by layer") == 2


def test_arrays_have_no_layers(occam, tmp_path, parse):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 120)
    good = rng.normal(size=(120, 4)) + 2 * labels[:, None]
    np.savez(tmp_path / "a.npz", labels=labels, good=good, bad=rng.normal(size=(120, 4)))
    flags = ["--representations", tmp_path / "a.npz", "--probe", "linear", "--out", tmp_path]
    assert occam("probe", "rank", *flags).exit_code == 0
    page = parse((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "good with a linear probe best explains" in page.text()
    assert "labels-only" in page.within("svg")
    assert "Layer" not in page.within("svg")


@pytest.mark.parametrize(
    ("encoders", "labels"),
    [
        (["some-lab/tiny", "mbert"], ["tiny, linear", "mbert, linear"]),
        (["one/tiny", "two/tiny"], ["one/tiny, linear", "two/tiny, linear"]),
    ],
)
def test_an_owner_is_named_only_to_tell_encoders_apart(encoders, labels):
    plots = {plot.name: plot for plot in RANK.describe(ranked(["Tense"], encoders, [0])).plots()}
    plots["Tense fit against Occam"].draw(figure := Figure())
    assert [text.get_text() for text in figure.legends[0].get_texts()] == labels
