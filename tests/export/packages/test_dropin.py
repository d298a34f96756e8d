"""Packages of really verified kernels, used as a stranger would use them."""

import copy
import importlib.util
import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import uuid
import venv
import warnings
from pathlib import Path

import pytest
import torch
from candidate_kit import candidate, problem
from command_line import kernelgrove
from kernelgrove.export import package_kernels
from kernelgrove.generate.authors import rules
from kernelgrove.schemas import TRANSLATION_IDEA, Problem
from torch.utils import cpp_extension

STARTER = Path(__file__).parents[3] / "generate/problems/starters/level2/1_linear_swish_clamp.py"
# Its weights have other names and another order, and it keeps what it derives from them in a global.
CACHING = (
    problem(
        "return x * self.gain.exp() + self.shift",
        init="self.gain = nn.Parameter(torch.randn(1024))\nself.shift = nn.Parameter(torch.randn(1024))",
    ),
    candidate(
        "cpu",
        "y[i] = x[i] * a[i % 1024] + b[i % 1024];",
        """
        if self.a.data_ptr() not in derived:
            derived[self.a.data_ptr()] = self.a.exp()
        y = torch.empty_like(data)
        launch(data.numel(), data, derived[self.a.data_ptr()], self.b, y)
        return y""",
        "const float *x, const float *a, const float *b, float *y",
        init="a, b = torch.randn(1024), torch.randn(1024)\nself.b, self.a = nn.Parameter(b), nn.Parameter(a)",
        top="derived = {}\ntorch.backends.cudnn.benchmark = True",
        arguments="data",
    ).replace('"-O2"', '"-O2", "-march=native"'),
)
NORM = "self.norm = nn.BatchNorm1d(1024)"
THEN_RELU = "y = torch.empty_like(x)\nlaunch(x.numel(), x, y)\nreturn y"
IMPORTED = {
    "caching": CACHING,
    "norm": (
        problem("return self.norm(x).relu()", init=NORM),
        candidate("cpu", forward=f"x = self.norm(x)\n{THEN_RELU}", init=NORM).replace(
            "CDLL(load_inline(", "CDLL(torch.utils.cpp_extension.load_inline("
        ),
    ),
}
STRANGER = """
import importlib.util, os, pathlib, shutil, sys, torch, warnings
assert not shutil.which("c++") and not importlib.util.find_spec("kernelgrove")
import grove_kernels
from kernels import get_local_kernel

installed = grove_kernels.load("1_linear_swish_clamp")
os.chdir(pathlib.Path(sys.argv[1]) / installed.VERIFIED["name"])
local = get_local_kernel(pathlib.Path("."), backend="cpu")  # As its README says.
assert installed.__file__.startswith(sys.prefix) and local.__file__.startswith(sys.argv[1])
for kernel in (installed, local):
    model, reference = (make(*kernel.get_init_inputs()) for make in (kernel.ModelNew, kernel.Model))
    model.load_state_dict(reference.state_dict())
    [x] = kernel.get_inputs()
    with torch.no_grad(), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for value in (x, x, x[:5], x[:7]):
            torch.testing.assert_close(model(value), reference(value))
            print(model.fallback_reason)
    print(sum(one.category is kernel.KernelWarning for one in said), "warning")
try:
    grove_kernels.load("absent")
except LookupError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harvest")
    rows = [{"name": name, "problem": task.code, "kernel": code} for name, (task, code) in IMPORTED.items()]
    starter = Problem.from_code(STARTER.read_text())
    written = rules.write(rules.plan(starter, "cpu", "train"), None, TRANSLATION_IDEA, 0, 0)
    rows.append({"name": STARTER.stem, "level": 2, "problem": starter.code, "kernel": written})
    (folder / "rows.json").write_text(json.dumps(rows))
    done = kernelgrove("import", folder / "rows.json", "--out", folder / "run", "--device=cpu", "--no-compile-baseline")
    assert done.returncode == 0, done.stderr
    assert (folder / "run/kernels/README.md").is_file() and (folder / "run/report.html").is_file()
    # Whether a kernel wins depends on the machine's load, so all are packaged.
    summary = package_kernels([folder / "run"], folder / "best", everything=True)
    assert [best.prebuilt for best in summary.kernels] == [True] * 3, summary
    return folder / "best"


@pytest.fixture
def package(collection, tmp_path, monkeypatch):
    """Imports a copy, with no compiler in reach. `change` edits its files, and `verified` what it was verified on."""
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))

    def load(name="caching", change=lambda folder: None, **verified):
        folder = tmp_path / f"copy_{uuid.uuid4().hex}"
        shutil.copytree(next(collection.glob(f"packages/{name}-*/build/torch-cpu")), folder)
        (folder / "verified.json").write_text(json.dumps(json.loads((folder / "verified.json").read_text()) | verified))
        change(folder)
        spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
        monkeypatch.setitem(sys.modules, folder.name, kernel := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(kernel)
        return kernel

    with torch.no_grad():
        yield load


def reason_after_checking(kernel, model, x=None):
    """Two calls, since the first of each set of weights is special."""
    x = torch.randn(64, 1024) if x is None else x
    reference = kernel.Model().train(model.training)
    reference.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    for _ in range(2):
        torch.testing.assert_close(model(x), reference(x), rtol=1e-4, atol=1e-4)
    return model.fallback_reason


def test_it_works_through_pip_and_the_kernels_library_without_kernelgrove_or_a_compiler(collection, tmp_path):
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    # Our libraries are lent, but not the hook in their folder through which kernelgrove is found.
    lent = tmp_path / "lent"
    lent.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "kernelgrove" not in path.name:
            (lent / path.name).symlink_to(path)
    next(home.glob("lib/*/site-packages")).joinpath("lent.pth").write_text(str(lent))
    environment = {"PATH": str(home / "bin"), "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    source = shutil.copytree(collection, tmp_path / "source")
    install = ["-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", source]
    for words in (install, ["-c", STRANGER, collection / "packages"]):
        done = subprocess.run([home / "bin/python", *words], cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    other = "argument 0 has shape ({}, 32), not the verified (1024, 32)"
    *lines, refusal = done.stdout.splitlines()
    assert lines == ["None", "None", other.format(5), other.format(7), "1 warning"] * 2
    assert "no kernel here is for 'absent'" in refusal


@pytest.mark.parametrize(
    "update",
    [
        lambda model: model.load_state_dict({name: one + 1 for name, one in model.state_dict().items()}),
        lambda model: model.load_state_dict({name: -one for name, one in model.state_dict().items()}, assign=True),
        lambda model: model.gain.mul_(0.5),
        lambda model: model.gain.data[7:9].fill_(3),
        lambda model: setattr(model.gain, "data", torch.randn(2048)[::2]),
        lambda model: model.gain.detach().numpy().fill(2),
        lambda model: model.half().float(),
        lambda model: model.share_memory().gain.data.add_(1),
    ],
    ids=["load", "assign", "in place", "through data", "new data", "numpy", "to", "shared memory"],
)
def test_it_follows_the_weights(package, update):
    kernel = package()
    model = kernel.ModelNew()
    assert list(model.state_dict()) == ["gain", "shift"]
    for _ in range(3):
        assert reason_after_checking(kernel, model) is None
        update(model)


def test_unchanged_weights_cost_neither_a_new_instance_nor_the_reference(package, monkeypatch):
    kernel = package()
    model, x = kernel.ModelNew(), torch.randn(64, 1024)
    with torch.inference_mode():
        expected = model(x)
    monkeypatch.setattr(kernel.Model, "forward", lambda self, x: pytest.fail("the reference ran"))
    model.gain.data_ptr()
    assert torch.equal(model(x=x), expected)
    monkeypatch.setattr(torch, "equal", None)
    torch.testing.assert_close(model(x), expected)


@pytest.mark.parametrize("keeps", [False, True])
def test_an_output_is_copied_only_if_the_kernel_would_overwrite_it(package, monkeypatch, keeps):
    def change(folder):
        code = (folder / "kernel.py").read_text()
        kept = code.replace("torch.empty_like(data)", "derived.setdefault('y', torch.empty_like(data))")
        (folder / "kernel.py").write_text(kept if keeps else code)

    kernel = package(change=change)
    model, inputs = kernel.ModelNew(), torch.randn(3, 64, 1024)
    outputs = [model(inputs[0])]
    if not keeps:
        monkeypatch.setattr(torch.Tensor, "clone", None)
    outputs += map(model, inputs[1:])
    torch.testing.assert_close(torch.stack(outputs), kernel.Model.forward(model, inputs))
    assert model.fallback_reason is None


def test_an_output_is_contiguous_where_the_references_is(package):
    def change(folder):
        code = (folder / "kernel.py").read_text()
        (folder / "kernel.py").write_text(code.replace("return y\n", "return y.T.contiguous().T\n"))

    model = package(change=change).ModelNew()
    assert [model(x).is_contiguous() for x in torch.randn(2, 64, 1024)] == [True, True]
    assert model.fallback_reason is None


def test_copies_and_saved_models_have_their_own_weights(package):
    kernel = package()
    model, file = kernel.ModelNew(), io.BytesIO()
    assert reason_after_checking(kernel, model) is None
    torch.save(model, file)
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        twin.gain.neg_()
        assert reason_after_checking(kernel, twin) is None and reason_after_checking(kernel, model) is None


@pytest.mark.parametrize(
    ("prepare", "x", "reason"),
    [
        (lambda model: model, torch.randn(64, 1024).double(), "is float64"),
        (lambda model: model, torch.randn(1024, 64).T, "has strides"),
        (lambda model: model, torch.randn(64 * 1024 + 1)[1:].view(64, 1024), "boundary"),
        (lambda model: model.eval(), None, r"after \.train\(\)"),
        (lambda model: model.double(), None, "weights' shapes or dtypes"),
    ],
)
def test_what_was_not_verified_goes_to_the_reference_with_one_warning(package, prepare, x, reason):
    kernel = package()
    model = kernel.ModelNew()
    assert reason_after_checking(kernel, model) is None
    with pytest.warns(kernel.KernelWarning, match=reason) as said:
        assert reason_after_checking(kernel, prepare(model), x)
    assert len(said) == 1
    assert reason_after_checking(kernel, model.float().train()) is None


def test_a_default_that_is_spelt_out_still_gets_the_kernel(package):
    def change(folder):
        reference = folder / "reference.py"
        reference.write_text(reference.read_text().replace("(self, x)", "(self, x, scale=1.0, bias=None)"))

    kernel = package(change=change)
    model, x = kernel.ModelNew(), torch.randn(64, 1024)
    for call in (lambda: model(x, 1.0), lambda: model(x, bias=None)):
        call()
        assert model.fallback_reason is None
    with pytest.warns(kernel.KernelWarning, match="other arguments"):
        model(x, 1.0, 2)


def test_other_devices_and_constructor_arguments_go_to_the_reference(package):
    kernel = package("l2")
    with pytest.warns(kernel.KernelWarning, match=r"constructor's arguments \[32, 1024\]"):
        assert kernel.ModelNew(32, 8)(*kernel.get_inputs()).shape == (1024, 8)
    model = kernel.ModelNew(hidden=1024, features=32)
    model(*kernel.get_inputs())
    assert model.fallback_reason is None
    with pytest.warns(kernel.KernelWarning, match="is on meta"):
        model.to("meta")(torch.empty(1024, 32, device="meta"))


def test_it_trains_through_the_reference_and_then_serves_the_new_weights(package):
    kernel = package()
    model = kernel.ModelNew()
    assert reason_after_checking(kernel, model) is None
    with torch.enable_grad(), pytest.warns(kernel.KernelWarning, match="gradients"):
        model(torch.randn(64, 1024)).sum().backward()
    for weight in model.parameters():
        weight.data -= weight.grad * 0.01
    assert reason_after_checking(kernel, model) is None


def test_running_statistics_move_as_the_references_or_else_the_reference_runs(package):
    kernel = package("norm")
    model, reference = kernel.ModelNew(), kernel.Model()
    with warnings.catch_warnings(action="error", category=kernel.KernelWarning):
        for _ in range(3):
            x = torch.randn(64, 1024) + 2
            torch.testing.assert_close(model(x), reference(x))
            torch.testing.assert_close(model.state_dict(), reference.state_dict())
    kernel = package("norm", stale_buffers=["norm.running_mean"])
    with pytest.warns(kernel.KernelWarning, match="does not update .*running_mean"):
        assert reason_after_checking(kernel, kernel.ModelNew())


def test_the_users_process_is_left_as_it_was(package):
    kernel, stock = package(), cpp_extension.load_inline
    torch.manual_seed(1)
    kernel.Model()
    expected = torch.rand(3)
    torch.manual_seed(1)
    model = kernel.ModelNew()
    model(torch.ones(64, 1024))
    assert model.fallback_reason is None and torch.equal(torch.rand(3), expected)
    assert cpp_extension.load_inline is stock and not torch.backends.cudnn.benchmark


def cut_library(folder):
    os.truncate(next(folder.glob("*.so")), 5000)


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        ({"instruction_sets": ["sse2", "avx1024"]}, "tuned to another CPU, which has .*avx1024"),
        ({"change": cut_library}, "is damaged"),
        ({"change": lambda folder: next(folder.glob("*.so")).unlink()}, "no built library"),
    ],
)
def test_a_library_that_cannot_run_here_is_built_or_else_the_reference_runs(package, monkeypatch, obstacle, reason):
    kernel = package(**obstacle)
    with pytest.warns(kernel.KernelWarning, match=rf"{reason}.* needs a C\+\+ compiler"):
        assert reason_after_checking(kernel, kernel.ModelNew())
    if reason == "is damaged":  # One build stands for all.
        monkeypatch.delenv("CXX")
        with pytest.warns(UserWarning, match=f"{reason}.* built here"):
            assert reason_after_checking(kernel, kernel.ModelNew()) is None


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("launch(data.numel()", "launch(y.zero_().numel() // 2", "differs from the reference"),
        ("return y", "raise OSError('no driver')", "raised OSError: no driver"),
        ("#include <math.h>", "#include <absent.h>", "building it failed: .*absent.h"),
    ],
)
def test_a_kernel_that_misfires_here_gives_way_to_the_reference(package, monkeypatch, old, new, reason):
    def change(folder):
        (folder / "kernel.py").write_text((folder / "kernel.py").read_text().replace(old, new))

    monkeypatch.delenv("CXX")
    kernel = package(change=change)
    with warnings.catch_warnings(action="ignore"), pytest.warns(kernel.KernelWarning, match=reason):
        assert reason_after_checking(kernel, kernel.ModelNew())


def counting(folder, kernel_too=True):
    """Both count their calls in the first row of the argument."""
    reference, kernel = folder / "reference.py", folder / "kernel.py"
    reference.write_text(reference.read_text().replace("        return x *", "        x[0] += 1\n        return x *"))
    if kernel_too:
        kernel.write_text(
            kernel.read_text().replace("        y = torch", "        data.data[0] += 1\n        y = torch")
        )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_argument_that_the_reference_updates_is_updated_once_a_call(package, mode):
    kernel = package(change=counting, updated_inputs=["0"], older_checks=False)
    model, reference = kernel.ModelNew(), kernel.Model()
    reference.load_state_dict(model.state_dict())
    with mode():
        ours, theirs = torch.zeros(64, 1024), torch.zeros(64, 1024)
        for calls in (1, 2, 3):
            torch.testing.assert_close(model(ours), reference(theirs))
            assert torch.equal(ours, theirs) and ours[0, 0] == calls and model.fallback_reason is None


@pytest.mark.parametrize("verified", [{"updated_inputs": ["0"], "older_checks": False}, {"older_checks": True}])
def test_a_kernel_that_skips_the_update_gives_way_to_the_reference(package, verified):
    kernel = package(change=lambda folder: counting(folder, kernel_too=False), **verified)
    model, x = kernel.ModelNew(), torch.full((64, 1024), 1000.0)
    with pytest.warns(kernel.KernelWarning, match="does not update its arguments"):
        model(x), model(x)
    assert x[0, 0] == 1002


def test_a_model_with_lazy_layers_gets_the_kernel_once_they_have_their_shapes(package):
    def make_lazy(folder):
        for path in (folder / "reference.py", folder / "kernel.py"):
            path.write_text(path.read_text().replace("nn.BatchNorm1d(1024)", "nn.LazyBatchNorm1d()"))

    kernel = package("norm", change=make_lazy)
    model, x = kernel.ModelNew(), torch.randn(64, 1024)
    with pytest.warns(kernel.KernelWarning):
        expected = model(x)
    torch.testing.assert_close(model(x), expected)
    assert model.fallback_reason is None
