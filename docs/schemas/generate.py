"""Write the JSON Schema of each kind's result into this folder."""

import json
from pathlib import Path

from cli import KINDS

for kind in KINDS:
    schema = kind.result.model_json_schema(mode="serialization")
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
    path = Path(__file__).with_name(f"{kind.name}.json")
    path.write_text(json.dumps(schema, indent=1) + "\n", encoding="utf-8")
