"""We replace only what we wrote and the user has not changed."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from kernelgrove.cli.main import app
from kernelgrove.cli.outputs import write_outputs
from kernelgrove.export import ExportSettings, export_dataset, package_kernels, write_report
from kernelgrove.export.folder import MANIFEST
from kernelgrove.schemas import InputError, KernelgroveError
from synthetic_runs import RunBuilder, grown_run, kernel, problem
from typer.testing import CliRunner


def win(run, speedup):
    candidate = run.add(run.search(problem(level=1, number=1, origin="KernelBench")), kernel(speedup), speedup)
    run.recheck(candidate, speedup)
    run.save()
    return candidate


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def append(path, text="\n# mine\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)
    return path.read_text()


@pytest.fixture
def out(run):
    """A run folder with its outputs."""
    win(run, 2)
    write_outputs(run.path)
    return run.path


def test_an_edited_card_keeps_its_text_and_loads_the_new_rows(run, out, load, capsys):
    card = out / "dataset/README.md"
    card.write_text(mine := card.read_text().replace("license: mit", "license: other  # asked") + "My notes.\n")
    write_outputs(out)
    assert card.read_text() == mine and "Kept your own README.md" in capsys.readouterr().err
    win(run, 3)
    write_outputs(out)
    assert "license: other  # asked\n" in card.read_text()
    assert card.read_text().partition("\n---\n")[2] == mine.partition("\n---\n")[2]
    assert load(out / "dataset", "steps")["train"]["speedup"] == [3, 2]
    assert "2 verified steps" in (out / "dataset/newer/README.md").read_text()
    card.unlink()
    write_outputs(out)
    assert "2 verified steps" in card.read_text() and not (out / "dataset/newer").exists()


def test_a_resume_keeps_the_options_of_an_export(run, out, capsys):
    export_dataset([out], out / "dataset", ExportSettings(license="apache-2.0", min_speedup=1.5, test_share=0))
    win(run, 1.2)
    write_outputs(out)
    assert "license: apache-2.0" in (out / "dataset/README.md").read_text()
    assert json.loads((out / "dataset/kernelgrove.json").read_text())["configs"]["steps"]["rows"] == 1
    assert export_dataset([out], out / "dataset", ExportSettings(exclude=[problem("-x")])).license == "apache-2.0"
    before = contents(out / "dataset")
    write_outputs(out)
    assert contents(out / "dataset") == before and "exported with --exclude" in capsys.readouterr().err


def test_a_tuned_package_stays_whole_and_is_not_called_verified(run, out):
    [package] = (out / "kernels/packages").iterdir()
    append(package / "build/torch-cuda/kernel.py")
    mine = contents(package)
    win(run, 3)
    for _ in range(2):
        summary = package_kernels([out], out / "kernels")
        assert contents(package) == mine and package.name in summary.notes[0]
    assert "changed by you" in summary.kernels[0].caveat
    assert (out / "kernels/newer/packages" / package.name / "build/torch-cuda/kernel.py").read_text() == kernel(3)


@pytest.mark.parametrize("as_release_0_1_wrote_it", [False, True])
def test_files_that_the_user_added_stay(run, out, as_release_0_1_wrote_it):
    [package], [bench] = (out / "kernels/packages").iterdir(), (out / "kernels/kernelbench").iterdir()
    added = [out / "kernels/packages/mine/kernel.py", package / ".git/HEAD", bench / "eval_results.json"]
    added += [out / "kernels/build/mine.o", out / "dataset/steps/mine.parquet"]
    texts = [append(path) for path in added]
    if as_release_0_1_wrote_it:
        (out / "kernels" / MANIFEST).unlink(), (out / "dataset" / MANIFEST).unlink()
    win(run, 3)
    write_outputs(out)
    assert [path.read_text() for path in added] == texts
    assert (package / "build/torch-cuda/kernel.py").read_text() == kernel(3)
    assert len(list(out.glob("dataset/steps/train-*"))) == 1


def test_outputs_without_a_record_are_refreshed_and_no_edit_is_lost(run, out, load, capsys):
    (out / "kernels" / MANIFEST).unlink(), (out / "dataset" / MANIFEST).unlink()
    (out / "report.html").write_text(page := (out / "report.html").read_text().rpartition("<!--")[0] + "mine")
    [source] = out.rglob("kernel.py")
    card, tuned = append(out / "dataset/README.md"), append(source)
    win(run, 3)
    write_outputs(out)
    assert "copies are in" in capsys.readouterr().err
    write_outputs(out)
    assert "copies are in" not in capsys.readouterr().err
    assert (source.read_text(), (out / "dataset/previous/README.md").read_text()) == (tuned, card)
    assert [path.read_text() for path in out.glob("report.previous-*.html")] == [page]
    assert load(out / "dataset", "steps")["train"]["speedup"] == [3, 2]


@pytest.mark.parametrize("edited", [False, True])
def test_a_page_of_the_users_is_kept(out, edited):
    if not edited:
        (out / "report.html").unlink()
    mine = append(out / "report.html")
    assert "report.newer.html" in write_outputs(out)
    with pytest.raises(InputError, match="not a report as kernelgrove wrote it"):
        write_report([out], out / "report.html")
    assert (out / "report.html").read_text() == mine


def test_nothing_does_not_replace_something(out, tmp_path):
    before, empty = contents(out), RunBuilder(tmp_path / "empty").save()
    with pytest.raises(InputError, match="no verified step"):
        export_dataset([out], out / "dataset", ExportSettings(min_speedup=100))
    with pytest.raises(InputError, match="no kernel is left"):
        package_kernels([empty], out / "kernels")
    assert contents(out) == before


def test_a_refuted_kernel_is_withdrawn_even_if_it_was_the_last(run):
    candidate = win(run, 2)
    write_outputs(run.path)
    run.recheck(candidate, "incorrect")
    write_outputs(run.save())
    assert not (run.path / "kernels/packages").exists() and not (run.path / "dataset/steps").exists()


@pytest.mark.parametrize("name", ["kernels", "dataset"])
def test_a_foreign_folder_is_refused_before_the_search(tmp_path, name):
    append(tmp_path / name / "mine.py")
    with pytest.raises(InputError, match=f"{name} is neither an empty folder"):
        CliRunner().invoke(app, ["run", "--out", str(tmp_path)], catch_exceptions=False)
    assert not (tmp_path / "log").exists()


def test_a_manifest_cannot_reach_outside_its_folder(out):
    mine = append(out / "mine.txt")
    manifest = out / "dataset" / MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"../mine.txt": [""], str(out / "mine.txt"): []}))
    write_outputs(out)
    assert (out / "mine.txt").read_text() == mine


def test_files_of_a_publication_that_died_half_way_are_still_ours(run, out, monkeypatch):
    win(run, 3)
    replace, allowed = Path.replace, iter(range(6))
    with monkeypatch.context() as patch, pytest.raises(KernelgroveError):
        patch.setattr(Path, "replace", lambda *paths: replace(*paths) if next(allowed, -1) >= 0 else os.rmdir(out))
        package_kernels([out], out / "kernels")
    win(run, 4)
    assert package_kernels([out], out / "kernels").notes == ()
    assert [path.read_text() for path in out.rglob("kernel.py")] == [kernel(4)]


def test_the_command_and_python_hold_out_the_same_problems(tmp_path):
    run = grown_run(tmp_path / "run", problems=30, searches=1, rounds=0)
    CliRunner().invoke(app, ["export", str(run), "--out", str(tmp_path / "command")], catch_exceptions=False)
    assert "test" in export_dataset([run], tmp_path / "python").configs["attempts"].splits
    assert contents(tmp_path / "command") == contents(tmp_path / "python")


HANGS_WHILE_EXPORTING = """
import sys
from kernelgrove.export import export_dataset
from kernelgrove.export.dataset import fingerprints, shards
fingerprints.WORTH_WORKERS = 0
shards.ShardWriter.add = lambda *_: (print(flush=True), sys.stdin.read())
export_dataset([sys.argv[1]], sys.argv[2])
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core starts no workers")
def test_a_killed_export_leaves_no_process(tmp_path):
    command = [sys.executable, "-P", "-c", HANGS_WHILE_EXPORTING, grown_run(tmp_path / "run"), tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as export:
        export.stdout.readline()
        children = psutil.Process(export.pid).children(recursive=True)
        export.send_signal(signal.SIGKILL)
    try:
        assert len(children) >= 2
        for _ in range(600):
            _, children = psutil.wait_procs(children, 0.1)
            if not (children := [child for child in children if child.status() != psutil.STATUS_ZOMBIE]):
                break
        assert not children
    finally:
        for child in children:
            child.kill()
