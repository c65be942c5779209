import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import pytest

from benchmarks import __main__ as command
from benchmarks.catalogue import BENCHMARKS, GROUPS
from benchmarks.harness.benchmark import Benchmark
from benchmarks.harness.findings import Table, at_least, at_most, markdown
from benchmarks.harness.measure import whole_command
from benchmarks.harness.needs import DataFile, Library
from benchmarks.harness.page import block_of, publish, summary
from benchmarks.harness.runner import run_all

TOYS = """
import os
from benchmarks.harness.findings import Table, at_least

def fine(run):
    yield Table(["Size", "Threads"], [[run.size(100, quick=1), os.environ.get("MKL_NUM_THREADS")]])
    yield at_least("Gain", 3, 2, "x")

def kernels(run):
    yield os.environ.get("OPENBLAS_CORETYPE", "Its own kernels.")

def broken(run):
    yield "Half an answer."
    raise ValueError("no good")
"""
FIRST = Benchmark("first", "toys:fine", "The first", one_thread=True)
SECOND = Benchmark("second", "toys:fine", "The second")


@pytest.fixture
def page(tmp_path, monkeypatch):
    (tmp_path / "toys.py").write_text(TOYS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    file = tmp_path / "page.md"
    block = "Before {0}.\n<!-- begin {0} -->\nOld.\n<!-- end {0} -->\n"
    file.write_text("".join(map(block.format, ("summary", "first", "second"))))
    return file


def writer(page):
    return partial(publish, page, summarised=[FIRST, SECOND])


@pytest.mark.parametrize(
    ("verdict", "measured", "met"),
    [
        (at_least("", 165.2, 100, "x", 0), "165x", True),
        (at_least("", 100, 100, "x", 0), "100x", True),
        (at_least("", 99.96, 100, "x", 0), "99.96x", False),
        (at_least("", float("nan"), 1), "nan", False),
        (at_most("", 8.8, 12, "x"), "8.8x", True),
        (at_most("", 12.04, 12, "x"), "12.04x", False),
    ],
)
def test_a_verdict_follows_from_the_unrounded_figure(verdict, measured, met):
    assert (verdict.measured, verdict.met) == (measured, met)
    assert ("missed" in verdict.cells()[-1]) != met


def test_a_row_cannot_slip_under_the_wrong_columns():
    with pytest.raises(ValueError, match="a cell for each"):
        Table(["a", "b"], [[1]])


def test_a_rerun_changes_its_own_block_and_its_own_rows_of_the_summary(page):
    write = writer(page)
    write("first", markdown([at_least("A", 3, 2), Table(["n"], [[r"\1"]]), at_most("B", 3, 2)]))
    assert "| `second` | The second |  |  | not measured |" in page.read_text()
    before = block_of(page.read_text(), "first")
    write("second", markdown([at_least("C", 1, 2)]))
    write("second", markdown([at_least("C", 5, 2)]))
    text = page.read_text()
    assert block_of(text, "first") == before
    assert block_of(text, "summary").splitlines()[2:] == [
        "| `first` | A | at least 2 | 3.0 | met |",
        "| `first` | B | at most 2 | 3.0 | **missed** |",
        "| `second` | C | at least 2 | 5.0 | met |",
    ]
    assert text.count("Before") == 3


def test_a_failure_loses_only_its_own_figures(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    broken = replace(SECOND, function="toys:broken")
    assert run_all([broken, FIRST], tmp_path, False, writer(page)) == ["second"]
    assert block_of(page.read_text(), "second") == "Old."
    assert "| 100 | 1 |" in block_of(page.read_text(), "first")
    assert "<sub>`first`: " in block_of(page.read_text(), "first")


def test_what_is_missing_is_named_before_anything_runs(page, tmp_path, capsys):
    needs = DataFile("absent.csv", "its makers"), Library("absent", "pip install absent")
    lost = run_all([FIRST, replace(SECOND, needs=needs)], tmp_path, False, writer(page))
    file, library, *_ = capsys.readouterr().err.splitlines()
    assert lost == ["second"]
    assert file.endswith("absent.csv is missing. Get it from its makers.")
    assert library == "Skipping second: absent is not installed. Run: pip install absent"


def test_a_quick_run_only_prints(page, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "PAGE", page)
    monkeypatch.setattr(command, "_compile", lambda: None)
    monkeypatch.setattr(command, "GROUPS", {"speed": (FIRST,)})
    monkeypatch.setitem(command.CHOICES, "first", (FIRST,))
    before = page.read_bytes()
    assert command.main([str(tmp_path), "--quick", "first"]) == 0
    assert "| 1 | 1 |" in capsys.readouterr().out
    assert page.read_bytes() == before
    assert command.main([str(tmp_path), "first"]) == 0
    assert page.read_bytes() != before


def test_no_peer_is_held_to_an_older_processor(page, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    run_all([Benchmark("first", "toys:kernels", "The first")], tmp_path, False, writer(page))
    assert "Its own kernels." in page.read_text()


def test_peak_memory_is_the_commands_own():
    ballast = b"x" * 2**28
    small = whole_command(sys.executable, "-S", "-c", "print('hello')")
    large = whole_command(sys.executable, "-S", "-c", "b'x' * 2**27")
    assert small.output == "hello\n"
    assert small.peak_gib < 1 / 16 < 1 / 8 < large.peak_gib < len(ballast) / 2**30
    with pytest.raises(subprocess.CalledProcessError):
        whole_command(sys.executable, "-S", "-c", "raise SystemExit(3)")


def test_the_page_has_every_block_and_a_summary_that_agrees_with_them():
    text = command.PAGE.read_text(encoding="utf-8")
    for each in BENCHMARKS:
        assert block_of(text, each.name)
        assert find_spec(each.function.partition(":")[0])
    assert block_of(text, "summary") == summary(text, GROUPS["speed"])
    assert len(command.CHOICES) == len(BENCHMARKS) + len(GROUPS), "a name is used twice"
