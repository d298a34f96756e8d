"""examples/proof.py needs TRL and an hour. What its figures rest on is checked here: its rows are the short ones."""

import json
import subprocess
import sys
from pathlib import Path

from kernelgrove.generate.authors import rules
from kernelgrove.schemas import TRANSLATION_IDEA, Problem

SCRIPT = Path(__file__).parents[3] / "examples" / "proof.py"


def test_its_problems_have_distinct_graphs_and_short_translations(tmp_path):
    subprocess.run([sys.executable, SCRIPT, tmp_path, "--only", "synth", "--problems", "12"], check=True)
    rows = [json.loads(line) for line in (tmp_path / "problems.jsonl").read_text().splitlines()]
    assert len({row["graph"] for row in rows}) == 12
    for row in rows:
        kernel = rules.write(rules.plan(Problem.from_code(row["code"]), "cpu"), None, TRANSLATION_IDEA, 0, 0)
        assert '"""' not in row["code"] and "float v = " in kernel and len(kernel) < 1600
