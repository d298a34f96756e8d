"""The graph decides splits and exclusion, and the card says what was compared."""

import json
import tarfile
from pathlib import Path

from command_line import kernelgrove
from kernelgrove.export.dataset.families import Families
from kernelgrove.generate.problems import load_problems
from kernelgrove.schemas.families import family, split_of
from kernelgrove.schemas.graphs import kernelbench_graphs
from synthetic_runs import kernel, problem


def traced(expression, number, **labels):
    graph = number if isinstance(number, str) else f"g1-{number:016x}"
    return problem(expression).model_copy(update={"graph": graph, **labels})


def test_spellings_share_a_split_and_the_dataset_is_a_source_by_split(export, run):
    for number in range(6):
        for spelling in ("x.relu()", "torch.relu(x)"):
            found = traced(spelling + ".sin()" * number, number, origin="someone/nets", license="BSD-3-Clause")
            run.add(run.search(found), kernel(0), 2.0)
    folder = export(run.save(), test_share=0.5).folder
    splits = {split: load_problems([str(folder)], split=split) for split in ("train", "test")}
    assert sum(map(len, splits.values())) == len(load_problems([str(folder)])) == 12
    for split, problems in splits.items():
        assert {split_of(one.graph, 0.5) for one in problems} == {split}
        assert {(one.origin, one.license) for one in problems} == {("someone/nets", "BSD-3-Clause")}
    assert "| someone/nets | 12 | BSD-3-Clause |" in (folder / "README.md").read_text().replace("\\", "")


def test_a_problem_without_a_graph_keeps_its_family_and_newer_ones_join_it():
    old = problem("x.relu()", 8)
    problems = [old, traced("x.relu()", 1), traced("torch.relu(x)", 1), traced("x.sin()", 2)]
    families = Families({one.id: one for one in problems}, (), None)
    assert [families.of(one.id) for one in problems] == [family(old.code)] * 3 + [problems[3].graph]


def test_the_card_warns_of_kernelbench_under_another_name(export, run):
    for found in (traced("x.relu()", min(kernelbench_graphs())), traced("x.sin()", 1), problem("x.cos()")):
        run.add(run.search(found), kernel(0), 2.0)
    card = (export(run.save()).folder / "README.md").read_text()
    assert "**Warning.** 1 of the problems here are KernelBench problems" in card
    assert "levels 1 to 3 | 2 |" in card and "for want of a graph | 1 |" in card


def test_exclusion_sees_through_spelling_in_a_run_that_stored_no_graphs(tmp_path):
    with tarfile.open(Path(__file__).parents[3] / "examples/crfm.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (product,) = load_problems(["crfm"], ids=[1])
    (benchmark := tmp_path / "product.py").write_text(product.code.replace("a @ b", "torch.matmul(a, b.T)"))
    run = tmp_path / "crfm"
    done = kernelgrove("export", run, "--out", tmp_path / "out", "--exclude", benchmark, "--json")
    overlap = json.loads(done.stdout)["overlap"]
    assert (overlap["excluded"], overlap["benchmark_traced"], overlap["problems"], overlap["traced"]) == (1, 1, 5, 5)
    assert not any("matmul" in one.name for one in load_problems([str(tmp_path / "out")]))
