import json
import re
from pathlib import Path

import pytest

from cli import KINDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def fields(schema):
    records = {"": schema, **schema["$defs"]}
    return {name: list(record.get("properties", [])) for name, record in records.items()}


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_the_published_schema_has_todays_fields(kind):
    published = json.loads((ROOT / "docs/schemas" / f"{kind.name}.json").read_text())
    current = kind.result.model_json_schema(mode="serialization")
    assert fields(published) == fields(current), "run `make schemas`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
