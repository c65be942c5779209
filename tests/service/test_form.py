"""The form of Occam's own kinds: its description, and an analyst's use of it in a real browser."""

from contextlib import closing
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pytest
from playwright.sync_api import expect

import cli
from occam.jobs.spec import Flag, Repeated
from occam.service.form import describe_form
from selection.kinds import FEATURES
from tests.service.servers import Server

MARKUP, COMMA, TARGET = "<img src=x onerror=alert(1)>", "size, m²", "家賃 --seed"


class LaterSpec(FEATURES.spec):
    heading = "Weights"

    weigh_by: Annotated[Repeated, Flag("COLUMN")] = []
    """Weigh the rows by this column. Repeatable."""
    rounding: Literal["up", "down"] = "up"


def test_a_new_option_gets_a_control_and_a_folded_group():
    form = describe_form(replace(FEATURES, spec_type=f"{__name__}:LaterSpec"))
    weigh_by, rounding = (each for each in form.fields if each.place == "Weights")
    assert (weigh_by.label, weigh_by.type, weigh_by.many) == ("Weigh by", "column", True)
    assert weigh_by.help == "Weigh the rows by this column."
    assert (rounding.default, rounding.choices) == ("up", [("up", "up"), ("down", "down")])


@pytest.mark.parametrize("kind", cli.KINDS, ids=lambda kind: kind.name)
def test_every_option_has_a_field_and_few_are_unfolded(kind):
    fields = describe_form(kind).fields
    assert {each.name for each in fields} == set(kind.spec.model_fields) - {"checkpoint", "force"}
    assert 2 <= sum(each.place == "question" for each in fields) <= 4
    assert len({each.label for each in fields}) == len(fields)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("form")
    settings = {"OCCAM_CACHE_DIR": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}
    with closing(
        Server(folder, "--allow-model", "none", program="cli:occam", **settings)
    ) as server:
        yield server.start()


def choose_file(page, name, lines, field="#upload"):
    file = {"name": name, "mimeType": "text/plain", "buffer": "\n".join(lines).encode()}
    page.locator(field).set_input_files(file)


def run(page, server):
    """Return the job that the form then makes."""
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#job")).to_be_visible()
    return server.job(page.url.partition("#")[2])


def test_a_file_that_is_chosen_before_the_form_has_loaded_is_kept(server, page):
    held = []
    page.route("**/form.json", lambda route: held.append(route))
    with page.expect_request("**/form.json"):
        page.goto(server.url)
    choose_file(page, "early.csv", ["x,y", "1,2", "3,5", "4,9"])
    held[0].continue_()
    expect(page.locator("#preview th bdi")).to_have_text(["x", "y"])


def test_from_a_table_to_its_report(server, page):
    x = np.random.default_rng(0).normal(size=(80, 4)).round(3)
    rows = [
        f"{a};{'ab'[int(b > 0)]};{2 * a + d:.3f};{c};{row}" for row, (a, b, c, d) in enumerate(x)
    ]
    page.goto(server.url)
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#form-error")).to_have_text("Data: choose a file first.")
    choose_file(page, "家賃 2024.csv", [f"{MARKUP};kind;{TARGET};{COMMA};id", *rows])
    heads = page.locator("#preview th")
    expect(heads.locator("bdi")).to_have_text([MARKUP, "kind", TARGET, COMMA, "id"])
    types = ["number", "2 categories", "number", "number", "identifier"]
    expect(heads.locator("small")).to_have_text(types)
    assert page.locator("#new :is(select, input[type=text]):visible").count() <= 6

    page.get_by_label("Target").select_option("kind")
    page.get_by_label("First row").select_option(label="No header")
    expect(heads.locator("bdi")).to_have_text(["c1", "c2", "c3", "c4", "c5"])
    expect(page.locator("#dropped")).to_contain_text("kind")
    page.get_by_label("First row").select_option(label="Column names")
    page.get_by_label("Target").select_option(TARGET)
    for name in (COMMA, TARGET):
        page.get_by_label("Columns to leave out").select_option(name)

    page.get_by_text("Common options").click()
    page.get_by_label("Family").select_option("linear")
    page.get_by_label("Max features").fill("few")
    page.get_by_text("Common options").click()
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#form-error")).to_have_text(
        "Max features: give a whole number, not 'few'."
    )
    expect(page.get_by_label("Max features")).to_be_focused()
    page.get_by_label("Max features").fill("2")

    failed = run(page, server)
    said = f"'{TARGET}' is the target, so it cannot be given to “Columns to leave out”."
    expect(page.locator("#job-error")).to_have_text(said)
    page.evaluate("sessionStorage.clear()")  # as a colleague would come to it
    page.reload()
    page.get_by_role("link", name="Correct and run again").click()
    expect(heads).to_have_count(5)
    page.get_by_role("button", name=f"Take off {TARGET}").click()
    job = run(page, server)
    assert job["spec"] == failed["spec"] | {"exclude": [COMMA]}
    options = {"target": TARGET, "header": True, "family": "linear", "max_features": 2}
    assert job["spec"] | options == job["spec"]
    expect(page.frame_locator("#report").locator("body")).to_contain_text(MARKUP)
    expect(page.locator("#jobs b").first).to_have_text(f"家賃 2024.csv · {TARGET}")
    result = server.client.get(f"/v1/jobs/{job['id']}/result").json()
    assert (result["target"], result["selected"]) == (TARGET, [MARKUP])


def test_the_file_stays_and_nothing_runs_in_its_place(server, page):
    texts = [f"The {'dog' if row % 2 else 'cat'} sat on mat {row}.,{row % 2}" for row in range(60)]
    page.goto(server.url)
    page.get_by_label("Probe encoders").check()
    expect(page.locator("#run-data")).to_have_text("on the built-in example data")
    expect(
        page.get_by_label("Property", exact=True).locator("option", has_text="upos")
    ).to_be_attached()
    page.get_by_label("Select features").check()
    choose_file(page, "تقييمات.csv", ['text,"pet, kind"', *texts])
    page.get_by_label("Extract vectors").check()
    expect(page.locator("#preview th bdi")).to_have_text(["text", "pet, kind"])
    page.reload()
    expect(page.locator("#run-data")).to_have_text("on تقييمات.csv")
    expect(page.locator("#preview th")).to_have_count(2)
    page.get_by_label("Property", exact=True).select_option("pet, kind")
    vectors = ["2 2", "dog 1 0", "cat 0 1"]
    choose_file(page, "wörter.vec", vectors, "#question-fields [type=file]")
    job = run(page, server)
    assert sorted(job["uploads"].values()) == ["wörter.vec", "تقييمات.csv"]
    expect(page.locator("#job-title")).to_have_text("تقييمات.csv · pet, kind · wörter.vec")
    assert server.finished(job["id"])["error"] is None
    assert server.client.get(f"/v1/jobs/{job['id']}/result").json()["data"]["n"] == 60

    server.client.delete(f"/v1/files/{job['spec']['data'][5:37]}")
    page.get_by_role("link", name="Edit and run again").click()
    expect(page.locator("#run-data")).to_have_text("Cannot use تقييمات.csv")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#form-error")).to_contain_text("It has been deleted")
    assert server.client.get("/v1/jobs").json()["jobs"][0]["id"] == job["id"]
