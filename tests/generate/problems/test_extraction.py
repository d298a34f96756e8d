"""Taking a whole model apart. tests/export/packages/test_harvest.py does so with a real transformers model."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kernelgrove.cli.main import app
from kernelgrove.generate.problems.extraction import extract, parse_size
from kernelgrove.generate.problems.extraction.records import ExtractionTask
from kernelgrove.generate.problems.extraction.sizes import SizeFormula, fit, probe_sizes
from kernelgrove.generate.problems.extraction.subjects import Subject
from kernelgrove.generate.problems.extraction.worker import take_apart
from kernelgrove.schemas import InputError
from kernelgrove.schemas.varying import SizeRange, varying_sizes
from torch import nn
from typer.testing import CliRunner

WHOLE_MODEL = """
import pathlib, torch
from torch import nn

VARYING = {{"tokens": (1, 300)}}


class Norm(nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(32)), eps

    def forward(self, x):
        return self.weight * (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, True) + self.eps)).to(x.dtype)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(m for eps in (1e-5, 1e-5, 1e-3) for m in (Norm(eps), nn.Linear(32, 32))))
        self.to(torch.bfloat16)
        try:
            pathlib.Path({outside!r}).touch()
        except OSError:
            pass

    def forward(self, x):
        return self.layers(x)


def get_inputs(tokens=64):
    return [torch.randn(tokens, 32, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
"""
RANGES = {"batch": SizeRange(1, 4, 2), "tokens": SizeRange(1, 50, 12)}


def loaded(code):
    exec(code, defined := {})
    return defined


class Around(nn.Module):
    """Calls a layer twice, with a product in between."""

    def __init__(self, layer, arguments=lambda x: (x,)):
        super().__init__()
        self.layer, self.arguments, self.linear = layer, arguments, nn.Linear(8, 8)

    def forward(self, x):
        return [self.layer(*self.arguments(self.linear(x))) for _ in range(2)], object()


class Lambda(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def forward(self, x, other=None):
        return self.function(self, x, other)


def apart(model):
    def caller(sizes):
        x = torch.randn(sizes["batch"], sizes["tokens"], 8)
        return lambda: model(x)

    task = ExtractionTask(device="cpu", dtype=None, sizes={}, min_share=0)
    with torch.no_grad():
        return take_apart(Subject(model.eval(), RANGES, {None: caller}), task)


def test_the_command_writes_each_distinct_layer_once_from_inside_the_sandbox(tmp_path):
    (tmp_path / "home").mkdir()
    (model := tmp_path / "home/model.py").write_text(WHOLE_MODEL.format(outside=str(tmp_path / "escaped")))
    command = ["extract", str(model), "--out", str(tmp_path / "out"), "--device=cpu", "--min-share=0", "--json"]
    found = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
    assert {layer["name"]: layer["places"] for layer in found["layers"]} == {
        "norm": ["layers.0", "layers.2"],
        "norm_v2": ["layers.4"],
    }
    assert [(left["layer"], left["calls"]) for left in found["left"]] == [("Linear", 3)]
    assert 0 < found["share"] < 1 < found["ceiling"] and not (tmp_path / "escaped").exists()

    code = (tmp_path / "out/norm_v2.py").read_text()
    problem, whole = loaded(code), loaded(model.read_text().replace("touch()", "exists()"))
    [x] = problem["get_inputs"](tokens=7)
    assert varying_sizes(code) == {"tokens": (1, 300, 64)} and (x.shape, x.dtype) == ((7, 32), torch.bfloat16)
    assert torch.equal(problem["Model"]()(x), whole["Model"]().layers[4](x))


def test_a_block_is_chosen_whole_where_its_parts_fuse_and_works_in_either_mode():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution = nn.Conv1d(8, 8, 3, padding=1)
            self.norm, self.act, self.dropout = nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout()

        def forward(self, x):
            y = self.dropout(self.norm(self.convolution(x)))
            y += x
            return self.act(y)

    found = apart(Around(nn.Sequential(Block(), Block()), lambda x: (x.transpose(1, 2),)))
    layer = next(layer for layer in found.layers if layer.name == "block")
    problem = loaded(layer.code)
    [x], model = problem["get_inputs"](batch=3, tokens=5), problem["Model"]()
    assert layer.layer == "Block" and x.shape == (3, 8, 5) and x.stride() == (40, 1, 8)
    assert torch.equal(model.train()(x), model.eval()(x))


def test_numbers_and_axes_that_follow_from_the_sizes_are_written_as_such():
    def halves(self, x, other):
        return (x.view(len(x) * 2, 4).sigmoid() * other[0][: len(x) * 2, None]).sum(-1)

    def arguments(x):
        return x.flatten(0, 1), (torch.rand(x.numel() // 4), None)

    [layer] = apart(Around(Lambda(halves), arguments)).layers
    problem = loaded(layer.code)
    x, other = problem["get_inputs"](rows=7)
    assert layer.varying == varying_sizes(layer.code) == {"rows": (1, 200, 24)}
    assert torch.equal(problem["Model"]()(x, other), halves(None, x, other))


@pytest.mark.parametrize(
    ("layer", "arguments", "reason"),
    [
        (Lambda(lambda _, x, __: x.exp() + 1 if x.sum() < 1e9 else x), None, "reads a tensor's values"),
        (Lambda(lambda _, x, __: x.exp_() + 1), None, "changes an argument"),
        (Lambda(lambda _, x, __: x.exp() * x.shape[1] ** -0.5), None, "depends on the sizes"),
        (Lambda(lambda _, x, __: x.exp() + 1 if x.shape[1] > 1 else x), None, "do not give its results again"),
        (Lambda(lambda _, x, __: x.exp() + torch.rand_like(x)), None, "do not give its results again"),
        (Lambda(lambda self, x, _: x.exp() * self.mask, mask=torch.eye(8)[0]), None, "holds a mask"),
        (Lambda(lambda _, x, __: x.exp() + 1), lambda x: (x[..., :4],), "a slice"),
        (Lambda(lambda _, x, __: x.exp() + 1), lambda x: (x, range(3)), "takes a range"),
    ],
)
def test_a_layer_that_cannot_stand_alone_is_left_with_the_reason(layer, arguments, reason):
    found = apart(Around(layer, arguments or (lambda x: (x,))))
    assert not found.layers and any(reason in left.reason for left in found.left), found


@given(st.integers(1, 9), st.sets(st.sampled_from(list(RANGES)), min_size=1), st.integers(-9, 9))
def test_a_formula_is_found_again_from_its_values(factor, names, offset):
    formula, probes = SizeFormula(factor, tuple(sorted(names)), offset), probe_sizes(RANGES)
    assert fit([formula.at(probe) for probe in probes], probes) == formula
    assert eval(str(formula), {"batch": 3, "tokens": 41}) == formula.at({"batch": 3, "tokens": 41})
    assert fit([formula.at(probe) + probe["tokens"] ** 2 for probe in probes], probes) is None


def test_bad_input_is_refused_with_the_cause(tmp_path):
    (model := tmp_path / "model.py").write_text(WHOLE_MODEL.format(outside="none"))
    for given_model, options, message in (
        (tmp_path / "absent.py", {}, "does not exist"),
        (tmp_path, {}, "has no config.json"),
        (model, {"dtype": "float16"}, "sets its own dtypes"),
        (model, {"min_share": 2}, "--min-share"),
        (model, {"sizes": {"rows": (1, 9, 3)}}, "its sizes are tokens"),
    ):
        with pytest.raises(InputError, match=message):
            extract(given_model, tmp_path / "out", device="cpu", **options)
    assert not (tmp_path / "out").exists()
    assert parse_size("tokens=1:5:9") == ("tokens", (1, 9, 5)) and parse_size("batch=8") == ("batch", (8, 8, 8))
    for text in ("tokens", "tokens=0", "tokens=1:9", "tokens=9:5:1"):
        with pytest.raises(InputError, match="as in tokens=1:512:4096"):
            parse_size(text)
