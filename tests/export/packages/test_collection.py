"""Which kernels become packages, and what the folder says of the rest."""

import json
import sys
import tomllib
from pathlib import Path
from unittest import mock

import pytest
from kernelgrove.cli.main import app
from kernelgrove.export import package_kernels
from kernelgrove.schemas import InputError, Library, Problem, Rechecked, SearchEnded
from synthetic_runs import RunBuilder, kernel, problem, verdict
from typer.testing import CliRunner


def winner(run, of, first, second=None, seed=1, hardware="Made-up GPU", **measured):
    candidate = run.add(run.search(of, hardware), kernel(seed), first, **measured)
    if second:
        run.recheck(candidate, second, **measured)
    return candidate


def source_of(out, best):
    return (out / best.path / ("build/torch-cuda/kernel.py" if best.packaged else "")).read_text()


def test_only_a_sure_lead_is_packaged_and_every_other_best_kernel_is_kept_with_the_reason(run, tmp_path):
    cases = {
        "fast": (2, 1.9),
        "slow": (0.5, 0.5),
        "noisy": (1.3, 1.005),
        "once": (3, None),
        "refuted": (2, "incorrect"),
    }
    for seed, (name, speedups) in enumerate(cases.items()):
        winner(run, problem(f"x + {seed}", name=name), *speedups, seed=seed)
    run.search(problem("x * 0", name="constant"), verifiable=False)
    passed_over = run.search(problem("x @ x", name="product"))
    run.records.append(SearchEnded(search_id=passed_over.id, rounds=0, reason="the rules have nothing for it: why"))
    out = tmp_path / "out"
    summary = package_kernels([run.save()], out)

    assert {best.problem: best.path.rpartition("/")[0] for best in summary.kernels} == {
        "fast": "packages",
        "slow": "not-packaged/slower-than-pytorch",
        "noisy": "not-packaged/within-the-noise",
        "once": "not-packaged/measured-once",
    }
    readme = (out / "README.md").read_text()
    for best in summary.kernels:
        assert source_of(out, best) == kernel(list(cases).index(best.problem))
        assert best.path in readme and (best.caveat or "1.90x") in readme
    reasons = {name.split()[0]: reason.partition(":")[0] for name, reason in summary.without_kernel.items()}
    assert reasons == {
        "constant": "unverifiable",
        "refuted": "no candidate was verified",
        "product": "the rules have nothing for it",
    }

    everything = package_kernels([run.path], out, everything=True)
    assert all(best.packaged for best in everything.kernels) and not (out / "not-packaged").exists()
    slow = next(best for best in everything.kernels if best.problem == "slow")
    assert "slower than PyTorch" in (out / slow.path / "README.md").read_text()


def test_each_hardware_and_precision_has_its_own_winner_across_runs(run, tmp_path):
    later = RunBuilder(tmp_path / "later", start=9000.0)
    winner(run, problem(), 2, 2, seed=1)
    winner(run, problem(), 9, seed=2)
    winner(run, problem(), 4, 4, seed=3, precision="reduced")
    winner(later, problem(), 3, 3, seed=4)
    winner(later, problem(), 5, 5, seed=5, noise=0.9)
    winner(later, problem(), 1.5, 1.5, seed=6, hardware="Other GPU")
    out = tmp_path / "out"
    kernels = package_kernels([run.save(), later.save()], out).kernels
    assert {(best.hardware, best.precision): source_of(out, best) for best in kernels} == {
        ("Made-up GPU", "fp32"): kernel(4),
        ("Made-up GPU", "reduced"): kernel(3),
        ("Other GPU", "fp32"): kernel(6),
    }
    assert len({json.loads(path.read_text())["id"] for path in out.rglob("metadata.json")}) == 3


def test_a_package_tells_its_trail_as_text(run, tmp_path):
    root = winner(run, problem(), 0.5)
    run.add(root, kernel(2), 0.7, idea="A dead end.")
    run.recheck(run.add(root, kernel(3), 2, idea="Tile it |\n<b>well</b>."), 2)
    [best] = package_kernels([run.save()], tmp_path / "out").kernels
    folder = tmp_path / "out" / best.path
    trail = json.loads((folder / "measurements.json").read_text())["trail"]
    assert [(step["round"], step["speedup"]) for step in trail] == [(0, 0.5), (1, 2)]
    assert "| Tile it \\| &lt;b>well&lt;/b>. |" in (folder / "README.md").read_text()


def test_kernelbench_layout_holds_only_its_own_full_size_problems(run, tmp_path):
    labels = {"level": 2, "origin": "KernelBench"}
    winner(run, problem("x + 1", number=7, **labels), 2, 2, seed=7)
    winner(run, problem("x + 2", number=8, variant_of="larger", **labels), 2, 2)
    winner(run, problem("x + 3", number=9, level=2, origin="kernelgrove"), 2, 2)
    package_kernels([run.save()], tmp_path / "out")
    files = {path.name: path.read_text() for path in (tmp_path / "out").glob("kernelbench/*/*")}
    assert files == {"level_2_problem_7_sample_0_kernel.py": kernel(7)}


def test_the_kernelbench_recipe_names_the_card_and_the_backend_and_what_may_be_refused(run, tmp_path):
    labels = {"level": 1, "origin": "KernelBench"}
    winner(run, problem("x + 1", number=1, **labels), 2, 2, precision="reduced")
    run.recheck(run.add(run.search(problem("x + 2", number=2, **labels)), "@triton.jit\ndef f(): ...\n", 2), 2)
    package_kernels([run.save()], tmp_path / "out")
    readme = " ".join((tmp_path / "out/README.md").read_text().split())
    for folder, backend in (("reduced-level1", "cuda"), ("fp32-level1-triton", "triton")):
        assert f"{folder} dataset_src=local level=1 \\ backend={backend} 'gpu_arch=[\"Hopper\"]'" in readme
    assert "| 1 | its precision class, reduced, allows more than 1e-4 |" in readme and "| 2 | " not in readme


@pytest.mark.parametrize("name", ["../../up", "1", "模型", 'a "b"\n' * 50])
def test_any_problem_name_gives_a_name_that_the_kernels_library_takes(run, tmp_path, name):
    from kernels._rust import Metadata

    winner(run, Problem.from_code(problem().code, name), 2, 2)
    [best] = package_kernels([run.save()], tmp_path / "out").kernels
    metadata = Metadata.read_from_file(tmp_path / "out" / best.path / "build/torch-cuda/metadata.json")
    assert metadata.name.python_name.isidentifier()


def test_nothing_private_gets_into_a_package(run, tmp_path):
    (tmp_path / "secret").write_text("not the run's")
    libraries = [Library(sources_id="a", file="../secret"), Library(sources_id="b", file="libraries/lost.so")]
    run.recheck(winner(run, problem(), 2), 2, libraries=libraries)
    run.recheck(run.add(run.search(problem("x + 1")), kernel(1) + "# /home/someone/work\n", 2), 2)
    kernels = package_kernels([run.save()], tmp_path / "out", everything=True).kernels
    assert sorted((best.packaged, best.prebuilt) for best in kernels) == [(False, False), (True, False)]
    assert not list((tmp_path / "out").rglob("*.so"))


def test_the_command_replaces_only_its_own_files(run, tmp_path):
    winner(run, problem(), 2, 2)
    out = tmp_path / "out"
    command = ["package", str(run.save()), "--out", str(out)]
    assert "1 packaged" in CliRunner().invoke(app, command).stdout
    (out / "notes.txt").write_text("mine")
    winner(run, problem(), 3, 3, seed=2)
    run.save()
    [best] = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["kernels"]
    assert best["speedup"] == 3 and (out / "notes.txt").read_text() == "mine"
    assert [path.read_text() for path in out.rglob("kernel.py")] == [kernel(2)]

    with pytest.raises(InputError, match="neither an empty folder"):
        package_kernels([run.path], run.path)
    with pytest.raises(InputError, match="is not a run"):
        package_kernels([out], tmp_path / "other")


def recheck_with(run, candidate, speedup, stale_buffers=(), **timing):
    found = verdict(speedup)
    found = found.model_copy(update={"timing": found.timing.model_copy(update=timing), "stale_buffers": stale_buffers})
    run.records.append(Rechecked(candidate_id=candidate.id, time=5000, verdict=found))


def test_a_kernel_must_win_through_its_drop_in_and_keep_running_statistics(run, tmp_path):
    cases = {
        "launch-bound": {"candidate_ms": 0.005, "launch_ms": 0.005},
        "device-bound": {"candidate_ms": 0.009, "launch_ms": 0.005},
        "stale": {"stale_buffers": ("running_mean",)},
    }
    for seed, (name, measured) in enumerate(cases.items()):
        recheck_with(run, winner(run, problem(f"x + {seed}", name=name), 1.3, seed=seed), 1.3, **measured)
    kernels = {best.problem: best for best in package_kernels([run.save()], tmp_path / "out").kernels}
    assert {name: best.path.rpartition("/")[0] for name, best in kernels.items()} == {
        "launch-bound": "not-packaged/not-through-the-drop-in",
        "device-bound": "packages",
        "stale": "not-packaged/stale-buffers",
    }
    assert kernels["launch-bound"].drop_in_speedup < 1 and kernels["device-bound"].drop_in_speedup == pytest.approx(1.3)


@pytest.mark.parametrize("speedup", [1.5, 0.5])
def test_a_name_stands_for_the_latest_version_of_an_edited_problem(run, tmp_path, install, speedup):
    winner(run, old := problem("x + 1", name="my_model"), 3, 3)
    for seed in (1, 2):
        winner(run, problem(f"x * {seed}", name="namesake"), 2, 2)
    run.records.append(run.records[0].model_copy(update={"time": 2000}))
    winner(run, new := problem("x + 2", name="my_model"), speedup, speedup)
    package_kernels([run.save()], tmp_path / "out")
    kernels = install(tmp_path / "out")
    with mock.patch.object(kernels.index, "import_package", lambda entry: entry["problem_id"]):
        assert kernels.load(old.id) == old.id
        with pytest.raises(LookupError, match="names several problems"):
            kernels.load("namesake")
        if speedup > 1:
            assert kernels.load("my_model") == new.id
        else:
            with pytest.raises(LookupError, match="has been edited, and its latest version has no package"):
                kernels.load("my_model")


def test_a_collection_keeps_the_name_that_it_is_given(run, tmp_path):
    winner(run, problem(), 2, 2)
    out = tmp_path / "out"
    package_kernels([run.save()], out)
    for options in (["--name", "llama-kernels"], []):
        assert CliRunner().invoke(app, ["package", str(run.path), "--out", str(out), *options]).exit_code == 0
        project = tomllib.loads((out / "pyproject.toml").read_text())
        assert project["project"]["name"] == "llama-kernels" and (out / "llama_kernels/index.json").is_file()
        assert "grove_kernels" not in str(project) + (out / "README.md").read_text() + str(list(out.iterdir()))
    for name in ("../up", "torch", "json", "packages", "", "2fast"):
        with pytest.raises(InputError, match="cannot name a collection"):
            package_kernels([run.path], out, name=name)


def test_a_library_that_was_cut_short_is_not_packaged(run, tmp_path):
    whole = Path(sys.executable).resolve().read_bytes()
    for seed, content in enumerate((whole, whole[:-1], b"")):
        library = Library(sources_id="a", file=f"{seed}.so")
        run.recheck(winner(run, problem(f"x + {seed}", name=f"p{seed}"), 2, seed=seed), 2, libraries=[library])
        (run.save() / library.file).write_bytes(content)
    assert [best.prebuilt for best in package_kernels([run.path], tmp_path / "out").kernels] == [True, False, False]
    assert len(list((tmp_path / "out").rglob("*.so"))) == 1
