"""Writes the JSON Schemas of the log's records and of the dataset's rows to `schemas/json/`: `make schemas`."""

import json
import typing
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from .base import FORMAT_VERSION
from .rows import CONFIGS, DATASET_FORMAT_VERSION
from .runlog import Record

FOLDER = Path(__file__).parent / "json"


def json_schemas() -> dict[str, str]:
    """The text of each file, by name."""
    schemas = {}
    for record in typing.get_args(Record):
        schema = _schema(record, f"A line of the run log, format {FORMAT_VERSION}.")
        # The log's writer adds the version to each line.
        schema["properties"] = {"format": {"const": FORMAT_VERSION}, **schema["properties"]}
        schema["required"] = ["format", "kind", *schema["required"]]
        schemas[f"log-{record.model_fields['kind'].default}.json"] = schema
    for config, row in CONFIGS.items():
        comment = f"A row of the dataset's config `{config}`, format {DATASET_FORMAT_VERSION}."
        schemas[f"dataset-{config}.json"] = _schema(row, comment)
    return {name: json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}


def _schema(model: type[BaseModel], comment: str) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "$comment": comment, **model.model_json_schema()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for old in FOLDER.glob("*.json"):
        old.unlink()
    for name, text in json_schemas().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
