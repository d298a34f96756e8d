"""How problems come into a run: grown, traced in the sandbox, and not qualified if the rules have nothing for them."""

import dataclasses
import json

from kernelgrove.cli.terminal import show_best
from kernelgrove.generate import Settings, run
from kernelgrove.generate.driver.summary import Best
from kernelgrove.generate.problems import with_graphs
from kernelgrove.schemas import Problem, Qualification, read_run
from standins import stand_in_tools

MODULE = """import torch
class {name}(torch.nn.Module):
    def forward(self, x):
        {body}
def get_inputs():
    return [torch.rand([4, 4])]
def get_init_inputs():
    return [[], {{}}]
"""


def test_a_run_of_real_modules(cluster, tmp_path, capsys):
    bodies = {
        "Gate": "return x * x.sigmoid()",
        "Square": "return x @ x.T",
        "Writer": f"open({str(tmp_path / 'written')!r}, 'w'); return x.exp()",
    }
    rows = [{"python_code": MODULE.format(name=name, body=body)} for name, body in bodies.items()]
    (source := tmp_path / "book.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = Settings(sources=source, device="cuda", rounds=0, attempts=1, recheck=False)
    tools = dataclasses.replace(stand_in_tools(), with_graphs=with_graphs)

    summary = run(tmp_path / "run", settings, tools=tools)
    records = list(read_run(tmp_path / "run"))
    gate, square, writer = (one for one in records if isinstance(one, Problem))
    assert (gate.name, square.name, writer.name) == ("Gate_grown", "Square_grown", "Writer")
    assert gate.graph and square.graph and writer.graph is None and not (tmp_path / "written").exists()
    assert {one.problem_id for one in records if isinstance(one, Qualification)} == {gate.id, writer.id}
    assert summary.verified == 1 and "the rules have nothing for it" in summary.best[1].note

    assert run(tmp_path / "run", settings, tools=tools) == summary
    assert len(list(read_run(tmp_path / "run"))) == len(records) + 2  # The command's start and its stop.

    many = tuple(Best(problem_id=str(n), problem=f"p{n}", speedup=n or None) for n in range(1000))
    show_best(summary.model_copy(update={"best": many}))
    lines = capsys.readouterr().out.splitlines()[-12:]
    assert lines[1].startswith("p999") and "best 10 of 1,000 problems. 999 have a verified kernel" in lines[-1]
