"""Which layers `apply` swaps, and which calls reach a kernel. Here the kernels are stand-ins."""

import contextlib
import copy
import functools
import gc
import inspect
import io
import sys
import types
import warnings
from unittest import mock

import pytest
import torch
from torch import nn
from torch.func import functional_call

pytestmark = pytest.mark.filterwarnings("ignore:.*running the PyTorch reference")


def problem(forward, inputs="torch.randn(tokens, 8)", init="pass", arguments="x", top=""):
    return f"""import torch
VARYING = {{"tokens": (1, 200)}}
{top}
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        {init}

    def forward(self, {arguments}):
        return {forward}

def get_inputs(tokens=16):
    return [{inputs}]

def get_init_inputs():
    return []
"""


NORM = problem(
    "x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps) * self.gain + self.shift",
    init="self.shift, self.gain = (torch.nn.Parameter(torch.randn(8)) for _ in range(2)); self.eps = 1e-5",
)
ROTATE = problem(
    "x * angle.cos(), x * angle.sin()",
    "torch.randn(8, tokens).T, torch.randn(tokens, 1)",
    arguments="x, angle",
    top='FUNCTION = "rotate"',
)


class Norm(nn.Module):
    """The problem's computation, with other names, another order of weights and another spelling."""

    def __init__(self, epsilon=1e-5, dtype=torch.float32):
        super().__init__()
        self.weight, self.bias = (nn.Parameter(torch.randn(8, dtype=dtype)) for _ in range(2))
        self.config = types.SimpleNamespace(epsilon=epsilon)
        self.dropout = nn.Dropout()

    def forward(self, hidden, unused=None):
        scale = (torch.mean(torch.pow(hidden, 2), dim=-1, keepdim=True) + self.config.epsilon).rsqrt()
        return self.dropout(torch.mul(hidden, scale) * self.weight + self.bias)


class NormWithAShortcut(Norm):
    def forward(self, x):
        return x if len(x) == 1 else super().forward(x)


class NormThatRemembers(Norm):
    def forward(self, x):
        self.last = x
        return super().forward(x)


def rotate(x, angle):
    return x * angle.cos(), x * angle.sin()


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = Norm(), nn.Linear(8, 1)

    @decorated
    def forward(self, x, *, scale=2):
        first, second = rotate(self.norm(x).T.contiguous().T, angle=self.linear(x))
        return (first + scale * second).contiguous()


def test_layers_are_matched_by_what_they_compute(collect):
    kernels = collect({"norm": NORM, "rotate": ROTATE})
    layers = {
        "same": Norm(),
        "eps": Norm(1e-6),
        "narrow": Norm(dtype=torch.float16),
        "shortcut": NormWithAShortcut(),
        "state": NormThatRemembers(),
        "hooked": Norm(),
        "other": nn.LayerNorm(8),
        "dropping": Norm(),
    }
    model = nn.ModuleDict(layers).eval()
    model.dropping.train()
    model.hooked.dropout.register_forward_hook(lambda *_: None)
    applied = kernels.apply(model)
    assert list(applied.swapped) == ["same"] and [name[:6] for name in applied.unused] == ["rotate"]
    expected = {
        "eps": "1e-06) where the kernel has add(step 2.0, 1e-05)",
        "narrow": "float16",
        "shortcut": "another path at some sizes",
        "state": "keeps state",
        "hooked": "hooks",
        "other": "no kernel here",
    }
    assert all(reason in applied.left[name] for name, reason in expected.items()), applied
    assert "Swapped: 1" in str(applied) and not hasattr(model.state, "last")
    assert kernels.apply(model).left["same"] == "it is swapped already"


def test_a_swap_keeps_the_state_affects_no_other_model_and_can_be_undone(collect, kernel_calls):
    kernels = collect({"norm": NORM, "rotate": ROTATE})
    model, x = nn.Sequential(Mixer(), Mixer()).eval(), torch.randn(37, 8)
    other, parameters, signature = copy.deepcopy(model), list(model.parameters()), inspect.signature(model[0].forward)
    with kernels.apply(model) as applied:
        assert list(applied.swapped) == ["0.rotate", "0.norm", "1.rotate", "1.norm"]
        assert (kernel_calls(model, x), kernel_calls(other, x), applied.fallbacks()) == (4, 0, {})
        torch.testing.assert_close(model(x), other(x))
        torch.testing.assert_close(model.state_dict(), other.state_dict())
        assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
        assert inspect.signature(model[0].forward) == signature
        assert list(inspect.signature(model[0].norm.forward).parameters) == ["hidden", "unused"]

        assert kernel_calls(model, torch.randn(201, 8)) == 0
        assert set(applied.fallbacks().values()) == {"tokens is 201, outside the verified 1 to 200"}
        wrapped = model[1].norm.forward = functools.partial(model[1].norm.forward)
    assert kernel_calls(model, x) == 0 and vars(model[1].norm).pop("forward") is wrapped
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        (lambda model, patch: model.norm.weight.data.mul_(3), 2),
        (lambda model, patch: model.norm.load_state_dict(Norm().state_dict(), assign=True), 2),
        (lambda model, patch: setattr(model.norm.config, "epsilon", 0.5), 1),
        (lambda model, patch: setattr(model.norm, "dropout", nn.Tanh()), 1),
        (lambda model, patch: model.norm.dropout.register_forward_hook(lambda _, __, y: y + 1), 1),
        (lambda model, patch: patch.setattr(sys.modules[__name__], "rotate", lambda x, angle: (x, -x)), 1),
    ],
    ids=["data", "assign", "config", "submodule", "hook", "patched function"],
)
def test_a_later_change_to_a_swapped_layer_is_followed(collect, kernel_calls, monkeypatch, change, calls):
    model, x = Mixer().eval(), torch.randn(5, 8)
    applied, before = collect({"norm": NORM, "rotate": ROTATE}).apply(model), model(x)
    change(model, monkeypatch)
    after = model(x)
    assert kernel_calls(model, x) == calls and not torch.allclose(after, before)
    applied.undo()
    torch.testing.assert_close(after, model(x))


def test_a_copy_of_a_swapped_model_has_its_own_weights(collect, kernel_calls):
    model, x, file = Mixer().eval(), torch.randn(5, 8), io.BytesIO()
    plain = copy.deepcopy(model)
    collect({"norm": NORM, "rotate": ROTATE}).apply(model)
    torch.save(model, file)
    plain.norm.weight.neg_()
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        twin.norm.weight.neg_()
        torch.testing.assert_close(twin(x), plain(x))
        assert kernel_calls(twin.norm, x) == 1 and not torch.allclose(twin(x), model(x))


def test_no_copy_of_the_weights_outlives_apply(collect):
    tracked = """
import weakref

class ModelNew(Model):
    def __init__(self):
        super().__init__()
        torch.instances.append(weakref.ref(self))
"""
    kernels, model = collect({"norm": NORM}, tracked), Norm().eval()
    with mock.patch.object(torch, "instances", instances := [], create=True), contextlib.ExitStack() as stack:
        gc.disable()
        stack.callback(gc.enable)
        kernels.apply(model)
        [kept] = filter(None, (instance() for instance in instances))
    assert (kept.gain.data_ptr(), kept.shift.data_ptr()) == (model.weight.data_ptr(), model.bias.data_ptr())


def test_a_kernel_that_rearranges_its_weights_leaves_the_models_alone(collect, kernel_calls):
    folding = """
class ModelNew(Model):
    folded = False

    def forward(self, x):
        if not self.folded:
            self.gain.data *= 2
            self.folded = True
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps) * self.gain / 2 + self.shift
"""
    model, x = nn.Sequential(Norm(), Norm()).eval(), torch.randn(5, 8)
    plain, applied = copy.deepcopy(model), collect({"norm": NORM}, folding).apply(model)
    for _ in range(2):
        torch.testing.assert_close(model(x), plain(x))
        torch.testing.assert_close(model.state_dict(), plain.state_dict())
        assert len(applied.swapped) == 2 and not applied.fallbacks()
        for one in (model, plain):
            one[1].weight.data.add_(1)


def test_under_torch_compile_the_kernels_run_as_custom_operators(collect, kernel_calls):
    kernels = collect({"norm": NORM, "rotate": ROTATE})
    model, graphs = Mixer().eval(), []
    plain, applied = copy.deepcopy(model), kernels.apply(model)

    def backend(graph, inputs):
        from torch._dynamo.backends.common import aot_autograd

        return aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph.code) or graph)(graph, inputs)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for tokens, calls in ((5, 2), (77, 2), (300, 0)):
        x = torch.randn(tokens, 8)
        torch.testing.assert_close(compiled(x), plain(x))
        assert kernel_calls(compiled, x) == calls
    assert len(graphs) == 2 and graphs[0].count("ops.grove_kernels") == 2 and "rsqrt" not in graphs[0]

    x, others = torch.randn(5, 8), {"weight": torch.ones(8), "bias": torch.ones(8)}
    with_others = torch.compile(lambda x: functional_call(model.norm, others, x), fullgraph=True, backend=backend)
    torch.testing.assert_close(with_others(x), functional_call(plain.norm, others, x))
    drop_in = torch.compile(kernels.load("norm").ModelNew(), fullgraph=True, backend=backend)
    assert drop_in(x) is not None and kernel_calls(drop_in, x) == 1
    applied.undo()
    assert kernel_calls(compiled, x) == 0


def test_the_kernel_serves_its_whole_range_except_where_it_was_measured_to_lose(collect):
    kernel = collect({"norm": NORM}, speedups={1: 0.8, 16: 1.5, 200: 3}).load("norm")
    model = kernel.ModelNew()

    def reason(*shape):
        model(torch.randn(shape))
        return model.fallback_reason

    assert [reason(tokens, 8) for tokens in (5, 16, 17, 200)] == [None] * 4
    assert all("slower than PyTorch at sizes like these (tokens=1)" in reason(tokens, 8) for tokens in (1, 3))
    assert "outside the verified 1 to 200" in reason(201, 8) and "shape (7, 1)" in reason(7, 1)


def test_shapes_and_numbers_that_follow_from_a_size_are_checked_too(collect):
    code = problem("x * n + y.sum()", "torch.randn(tokens), torch.randn(2 * tokens), tokens + 1", arguments="x, y, n")
    model = collect({"derived": code}).load("derived").ModelNew()
    for length, number, reason in ((14, 8, "None"), (15, 8, "not the verified (14,)"), (14, 17, "verified as 8")):
        model(torch.randn(7), torch.randn(length), number)
        assert reason in str(model.fallback_reason)


@pytest.mark.parametrize(
    ("second", "fixed"),
    [
        ("torch.arange(tokens) + 1", True),
        ("torch.ones_like(torch.randn(tokens))", True),
        ("torch.randint(1, 99, (tokens,), generator=torch.Generator().manual_seed(0))", True),
        ("torch.randint(1, 99, (tokens,))", False),
        ("torch.from_numpy(numpy.random.rand(tokens)).clone()", False),
    ],
)
def test_an_input_that_get_inputs_leaves_fixed_must_have_those_values(collect, second, fixed):
    code = problem("x / lengths", f"torch.randn(tokens), {second}", arguments="x, lengths", top="import numpy")
    kernel = collect({"lengths": code}).load("lengths")
    model, (x, lengths) = kernel.ModelNew(), kernel.get_inputs(tokens=9)
    model(x, lengths)
    assert model.fallback_reason is None
    lengths.data[4] += 1
    torch.testing.assert_close(model(x, lengths), x / lengths)
    assert ("only with the values that get_inputs gives" in str(model.fallback_reason)) == fixed


def test_a_cache_is_found_out_even_if_the_first_call_is_on_zeros(collect):
    caching = """
class ModelNew(Model):
    def forward(self, x):
        return x * vars(self).setdefault("derived", [self.gain.exp()])[0]
"""
    code = problem("x * self.gain.exp()", init="self.gain = torch.nn.Parameter(torch.randn(8))")
    model = collect({"gain": code.replace("VARYING", "UNUSED")}, caching).load("gain").ModelNew()
    model(torch.zeros(16, 8))
    model.gain.data.add_(1)
    torch.testing.assert_close(model(torch.ones(16, 8))[0], model.gain.exp())
    assert model.fallback_reason is None


def test_a_drop_in_notices_a_changed_eps(collect):
    kernel = collect({"norm": NORM}).load("norm")
    model, x = kernel.ModelNew(), torch.randn(5, 8)
    model(x)
    model.eps = 0.1
    with pytest.warns(kernel.KernelWarning, match="eps is 0.1, not the verified 1e-05"):
        torch.testing.assert_close(model(x), kernel.Model.forward(model, x))
    model.eps = 1e-5
    with warnings.catch_warnings(action="error"):
        model(x)
    assert model.fallback_reason is None
