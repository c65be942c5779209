"""What a reader needs of a report: clear labels, no empty plot, and words and commands to use."""

import io
import shlex
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Text

from occam.record import Note
from occam.report.document import Plot
from occam.report.figures import drawn
from occam.report.html import render_html
from occam.report.point_labels import label_points
from selection.kinds import FEATURES, MODEL
from selection.networks.network_results import Trace

SAMPLES = Path(__file__).parents[1] / "compatibility/samples/0.1.0/results"
UPLOAD = f"file:{'a1' * 16}"


def ink(figure):
    """Which pixels are not white."""
    figure.savefig(image := io.BytesIO(), format="png", dpi=figure.dpi)
    image.seek(0)
    return imread(image)[::-1, :, :3].min(axis=2) < 0.9


@pytest.mark.parametrize("seed", range(4))
def test_a_label_covers_no_marker_and_no_other_label(seed):
    x, y = np.random.default_rng(seed).lognormal(size=(2, 40))
    figure = Figure((4.4, 2.9), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, y, "D", markersize=5)
    label_points(axes, [(x[at], y[at], f"column number {at}") for at in range(16)])
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(each) for each in axes.texts if each.get_text()]
    assert len(boxes) >= 5
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    for each in axes.texts:
        each.set_visible(False)
    inked = ink(figure)
    for left, bottom, right, top in (each.extents.round().astype(int) for each in boxes):
        assert not inked[bottom:top, left:right].any()


def test_a_label_steps_aside_for_a_line():
    axes = Figure((4.4, 2.9)).subplots()
    (line,) = axes.plot([0, 1], [0.5, 0.5], "--")
    axes.plot(0.5, 0.5, "o")
    label_points(axes, [(0.5, 0.5, "on the line")])
    height = axes.transData.transform(line.get_xydata())[0, 1]
    assert not axes.texts[0].get_window_extent().containsy(height)


@pytest.mark.parametrize("precision", [1.0, 3.0])
def test_a_run_of_one_round_shows_each_precision_on_a_labelled_axis(precision):
    precisions = {name: [precision] for name in ("0.weight", "0.bias", "2.weight")}
    trace = Trace(candidate="mlp", epochs=[20], log_evidence=[-5], precisions=precisions)
    result = MODEL.result.read(SAMPLES / "select.model").model_copy(update={"traces": [trace]})
    plot = next(each for each in MODEL.describe(result).plots() if each.name == "training mlp")
    plot.draw(figure := Figure(plot.size))
    axes, inked = figure.axes[1], ink(figure)
    assert any(axes.get_ylim()[0] <= tick <= axes.get_ylim()[1] for tick in axes.get_yticks())
    places = np.array([axes.transData.transform(line.get_xydata())[0] for line in axes.lines])
    assert np.diff(places[:, 0]).min() > 5
    for x, y in places.round().astype(int):
        assert inked[y - 4 : y + 5, x - 1 : x + 2].any()


def test_notes_are_sentences_without_their_codes(mixed, parse):
    note = Note(code="some_code", message="Something was assumed.")
    html = render_html(FEATURES.describe(mixed.model_copy(update={"notes": [note]})))
    assert note.message in parse(html).within("p")
    assert note.code not in html


@pytest.mark.parametrize(
    ("data", "shown"), [(f"{UPLOAD}/my data.csv", "my data.csv"), (UPLOAD, "DATA_FILE")]
)
def test_the_command_names_an_upload_as_a_file(data, shown, mixed, parse):
    result = mixed.model_copy(update={"spec": mixed.spec | {"data": data}})
    html = render_html(FEATURES.describe(result))
    assert shlex.split(parse(html).text("code"))[:4] == ["occam", "select", "features", shown]
    assert "paths of your copies" in html


@pytest.mark.filterwarnings("error")
def test_a_figure_without_axes_is_drawn_without_a_warning():
    plot = Plot("words", "Only words.", lambda figure: figure.text(0.1, 0.5, "Nothing"), (4, 3))
    with drawn(plot) as figure:
        assert ink(figure).any()
