"""The committed JSON Schemas describe what is really written."""

import json
from pathlib import Path

import jsonschema
import pytest
from kernelgrove.schemas import FORMAT_VERSION
from kernelgrove.schemas.json_schemas import FOLDER, json_schemas

STORED_LOG = Path(__file__).parent / "format_1" / "log"


def test_the_files_are_current():
    committed = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.iterdir()}
    assert committed == json_schemas(), "run `make schemas`"


def test_each_kind_of_line_validates_against_its_schema():
    lines = [json.loads(line) for line in (STORED_LOG / "000002.jsonl").read_text().splitlines()]
    lines += [json.loads(line) for line in (STORED_LOG / "000001.jsonl").read_text().splitlines()[:-1]]
    for line in {line["kind"]: line for line in lines}.values():
        validator = jsonschema.Draft202012Validator(json.loads((FOLDER / f"log-{line['kind']}.json").read_text()))
        validator.validate({**line, "format": FORMAT_VERSION})
        with pytest.raises(jsonschema.ValidationError):
            validator.validate({**line, "format": FORMAT_VERSION + 1})
