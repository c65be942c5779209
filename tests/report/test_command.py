import json
import shlex
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import probing
import selection
from occam import InputError
from occam.jobs.appendix import rerun_command
from occam.report.figures import file_stems
from selection.kinds import FEATURES


def test_python_writes_a_results_folder_and_reads_it_back(mixed, tmp_path):
    names = [path.name for path in mixed.write(str(tmp_path / "out"))]
    assert names == ["result.json", "ranking.csv", "report.html", "tables.md", "tables.tex"]
    assert selection.FeaturesResult.read(tmp_path / "out").to_json() == mixed.to_json()
    with pytest.raises(InputError, match="RankResult reads"):
        probing.RankResult.read(tmp_path / "out/result.json")
    with pytest.raises(InputError, match="is a file"):
        mixed.write(tmp_path / "out/result.json")


def test_the_report_goes_beside_the_result(occam, stored, parse):
    assert occam("report", stored.parent).exit_code == 0
    page = parse(stored.with_name("report.html").read_text(encoding="utf-8"))
    assert page.within("h1") == ["Which columns explain price?"]


def test_figures_in_each_format(occam, stored, tmp_path):
    formats = ["--format", "svg", "--format", "PDF,png"]
    assert occam("report", stored, "--figures", tmp_path / "f", *formats).exit_code == 0
    assert (tmp_path / "f/bayes-factors.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "f/effect-size.png").read_bytes().startswith(b"\x89PNG")
    assert "Oslo" in ElementTree.parse(tmp_path / "f/effect-city.svg").getroot().itertext()
    assert not stored.with_name("report.html").exists()


def test_file_names_are_safe_and_distinct():
    stems = file_stems(["../a", "A", "a-2", "?", "काल" * 99])
    assert stems[:4] == ["a", "a-2", "a-2-2", "figure"]
    assert len(stems[4].encode()) <= 120


@pytest.mark.filterwarnings("error")
def test_a_letter_that_no_font_has_gets_one_note(occam, stored, tmp_path):
    stored.write_text(stored.read_text().replace("Oslo", "\U0003fffd"), encoding="utf-8")
    for suffix, notes in ("png", 1), ("svg", 0):
        run = occam("report", stored, "--figures", tmp_path / suffix, "--format", suffix)
        assert (run.exit_code, run.stderr.count("No installed font has")) == (0, notes)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda doc: json.dumps(doc)[:500], "JSON breaks at line 1"),
        (lambda doc: "", "JSON breaks"),
        (lambda doc: "[" * 100_000, "not JSON"),
        (lambda doc: "[1]", "no schema and kind"),
        (lambda doc: json.dumps(doc | {"schema": 2}), "Upgrade Occam"),
        (lambda doc: json.dumps(doc | {"kind": "select.stars"}), "'select.stars'"),
        (lambda doc: json.dumps(doc | {"features": 3}), "features: Input should be"),
        (lambda doc: json.dumps(doc | {"explained": float("nan")}), "finite"),
        (lambda doc: json.dumps(doc | {"candidates": []}), "do not agree"),
        (lambda doc: json.dumps(doc | {"rankings": {}}), "do not agree"),
        (lambda doc: json.dumps(doc).replace('"probability": 1.0', '"p": 1'), "do not agree"),
    ],
)
def test_a_bad_result_gets_one_line(damage, cause, occam, stored):
    stored.write_text(damage(json.loads(stored.read_text())))
    run = occam("report", stored)
    assert run.exit_code == 2
    assert cause in run.stderr
    assert str(stored) in run.stderr
    assert run.stderr.count("\n") == 1
    assert list(stored.parent.iterdir()) == [stored]


def test_bad_calls_change_nothing(occam, stored):
    before = stored.read_bytes()
    for flags, cause in [
        (["--out", stored], "overwrite the input"),
        (["--out", stored.parent], "is a folder"),
        (["--figures", stored], "is a file"),
        (["--format", "pdf"], "Add --figures"),
        (["--figures", stored.parent, "--format", "jpg"], "unknown format"),
    ]:
        run = occam("report", stored, *flags)
        assert (run.exit_code, cause in run.stderr) == (2, True)
    assert stored.read_bytes() == before


def test_the_reports_command_runs_the_job_again(occam, parse, tmp_path):
    data = tmp_path / "it's a table.csv"
    np.savetxt(data, np.random.default_rng(0).normal(size=(60, 4)), delimiter=";")
    flags = ["--no-header", "--sep", ";", "--exclude", "c1", "--keep", "c2", "--seed", "4"]
    assert occam("select", "features", data, *flags, "--out", tmp_path).exit_code == 0
    command = parse((tmp_path / "report.html").read_text(encoding="utf-8")).text("code")
    again = json.loads(occam(*shlex.split(command)[1:], "--json").stdout)
    first = json.loads((tmp_path / "result.json").read_text())
    assert (again["spec"], again["features"]) == (first["spec"], first["features"])


def test_awkward_words_in_a_command():
    command = rerun_command(FEATURES.name, FEATURES.spec, {"data": "-a.csv", "sep": "\t"})
    assert command == r"occam select features --sep $'\x09' -- -a.csv"


def test_a_failing_report_costs_neither_the_new_numbers_nor_the_old_result(mixed, tmp_path):
    broken = replace(FEATURES, view="math:sqrt")
    with pytest.raises(TypeError):
        broken.write(mixed, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ranking.csv", "result.json"]
    old = {path: path.read_bytes() for path in mixed.write(tmp_path)}
    with pytest.raises(TypeError, match="unreported-"):
        broken.write(mixed.model_copy(update={"target": "other"}), tmp_path)
    assert {path: path.read_bytes() for path in old} == old
    assert selection.FeaturesResult.read(next(tmp_path.glob("unreported-*"))).target == "other"


def test_the_commands_load_nothing_heavy():
    heavy = {"matplotlib", "jinja2", "sklearn", "polars", "numpy", "torch"}
    code = f"import sys, cli, selection; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
