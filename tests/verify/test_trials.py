"""Kernels that are right on ordinary random numbers only, each beside its mended twin."""

import numpy
import pytest
import torch
from candidate_kit import candidate, problem
from kernelgrove.verify.judge.distributions import OWN, SIGNED, harsh_groups, masked
from kernelgrove.verify.judge.drawing import draw
from kernelgrove.verify.judge.modes import Survey
from kernelgrove.verify.judge.weight_sets import one_sided

ROWS = "y = x.new_empty({})\nlaunch(64, x, y)\nreturn y"
EACH = "for (const float *at = x + i * 1024; at < x + i * 1024 + 1024; ++at)"
NORM = "self.norm = nn.LayerNorm(1024)"
LINEAR = "self.linear = nn.Linear(1024, 1024)"
AFTER_LINEAR = {"init": LINEAR, "forward": f"x = self.linear(x)\n{ROWS.format(64)}"}
POOLED = (
    "z, y = nn.functional.layer_norm(x, (1024,)), x.new_empty(32, 1024)\n"
    "launch(y.numel(), z, self.norm.weight, self.norm.bias, y)\nreturn y"
)
CASES = {
    "a_maximum_that_starts_from_zero": (
        problem("return x.amax(1)"),
        {"body": f"float top = CHOICE; {EACH} top = fmaxf(top, *at); y[i] = top;", "forward": ROWS.format(64)},
        ("0", "-INFINITY", "below -900"),
    ),
    "a_maximum_from_zero_over_a_layers_outputs": (
        problem("return self.linear(x).amax(1)", init=LINEAR),
        {"body": f"float top = CHOICE; {EACH} top = fmaxf(top, *at); y[i] = top;", **AFTER_LINEAR},
        ("0", "-INFINITY", "linear.bias moved by -120"),
    ),
    "a_minimum_from_zero_over_a_layers_outputs": (
        problem("return self.linear(x).min(1).values", init=LINEAR),
        {"body": f"float low = CHOICE; {EACH} low = fminf(low, *at); y[i] = low;", **AFTER_LINEAR},
        ("0", "INFINITY", "linear.bias moved by +120"),
    ),
    "a_missing_epsilon": (
        problem("return nn.functional.normalize(x)"),
        {
            "body": f"float sum = 0; {EACH} sum += *at * *at; {EACH} y[at - x] = *at / fmaxf(sqrtf(sum), CHOICE);",
            "forward": ROWS.format("64, 1024"),
        },
        ("0.f", "1e-12f", "all zero"),
    ),
    "a_variance_that_cancels_where_the_reference_breaks_on_the_full_offset": (
        problem("return nn.functional.layer_norm(x, (1024,), eps=0.1) + 0 * (x / 16).exp()"),
        {
            "body": f"""float mean = 0, squares = 0; {EACH} mean += *at / 1024;
                float shift = CHOICE; {EACH} squares += (*at - shift) * (*at - shift) / 1024;
                {EACH} y[at - x] = (*at - mean) / sqrtf(squares - (mean - shift) * (mean - shift) + 0.1f);""",
            "forward": ROWS.format("64, 1024"),
        },
        ("0", "mean", "far above their spread"),
    ),
    "pooling_before_a_norms_gain": (
        problem("return torch.maximum(*self.norm(x).chunk(2))", init=NORM),
        {
            "body": "float a = x[i], b = x[i + 32768], g = w[i % 1024]; y[i] = CHOICE + h[i % 1024];",
            "forward": POOLED,
            "pointers": "const float *x, const float *w, const float *h, float *y",
            "init": NORM,
        },
        ("fmaxf(a, b) * g", "fmaxf(a * g, b * g)", "as training leaves them"),
    ),
    "an_online_softmax_that_takes_minus_infinity_from_itself": (
        problem("return x.logsumexp(1)"),
        {
            "body": f"""float top = CHOICE, sum = 0;
                {EACH} {{ float next = fmaxf(top, *at); sum = sum * expf(top - next) + expf(*at - next); top = next; }}
                y[i] = top + logf(sum);""",
            "forward": ROWS.format(64),
        },
        ("-INFINITY", "-3e38f", "padded with -inf"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_incorrect_and_its_twin_is_verified(verifier, device, case):
    task, parts, (flawed, mended, trial) = CASES[case]
    wrong, right = (
        verifier.verify(task, candidate(device, **parts).replace("CHOICE", way)) for way in (flawed, mended)
    )
    assert wrong.status == "incorrect" and trial in wrong.detail, wrong.detail
    assert (right.status, right.precision) == ("verified", "fp32"), right.detail


def test_a_refusal_names_the_weights_whose_place_was_guessed(verifier, device):
    scaled = problem("return x / self.std", init="self.register_buffer('std', torch.linspace(1, 2, 1024))")
    code = candidate(
        device,
        "y[i] = x[i] * w[i % 1024];",
        "y = torch.empty_like(x)\nlaunch(x.numel(), x, self.inverse, y)\nreturn y",
        "const float *x, const float *w, float *y",
        "self.register_buffer('inverse', 1 / torch.linspace(1, 2, 1024))",
    )
    assert "std into inverse" in verifier.verify(scaled, code).detail


@pytest.mark.parametrize(
    ("gain", "body", "blamed"),
    [
        ("self.gain_at_first", "y[i] = x[i] * w[i % 1024];", True),
        ("self.gain", "y[i] = x[i];", True),
        ("self.gain", "y[i] = x[i] * w[i % 1024] + 1;", False),
        ("self.gain", "y[i] = fabsf(x[i]) * w[i % 1024];", False),
    ],
    ids=["copied_in_init", "left_out", "wrong_formula", "right_on_the_problems_own_inputs"],
)
def test_weights_are_blamed_only_where_the_initial_ones_pass(verifier, device, gain, body, blamed):
    init = "self.gain = nn.Parameter(torch.ones(1024))"
    code = candidate(
        device,
        body,
        f"y = torch.empty_like(x)\nlaunch(x.numel(), x, {gain}.to(x.device), y)\nreturn y",
        "const float *x, const float *w, float *y",
        f"{init}\nself.gain_at_first = self.gain.detach().clone()",
    )
    verdict = verifier.verify(problem("return x * self.gain", init=init), code)
    assert verdict.status == "incorrect" and "as training leaves them" in verdict.detail, verdict.detail
    assert ("derive nothing from them in __init__" in verdict.detail) == blamed, verdict.detail


@pytest.mark.parametrize(
    ("forward", "zeros", "negative"),
    [("x.relu()", True, False), ("x.softmax(1)", True, True), ("x.sort()", False, True), ("x @ x.T", False, False)],
)
def test_a_problem_gets_the_trials_that_suit_it(forward, zeros, negative):
    x = torch.rand(16, 4)
    with Survey() as survey:
        eval(forward, {"x": x})
    names = [group[0].name for group in harsh_groups(survey, None).values()]
    assert names == ["large", "small-or-zero" if zeros else "small", "offset", "outliers", *["negative"] * negative]


@pytest.mark.parametrize(
    ("forward", "moves"),
    [
        ("m.conv(x).softmax(1)", {"conv.bias": -120}),
        ("m.linear(x).tanh().amin(-1)", {"linear.bias": 120}),
        ("m.norm(m.conv(x)).logsumexp(1)", {"norm.bias": -120}),
        ("(m.conv(x) + m.shift.view(4, 1)).max(1).values", {"shift": -120}),
        ("m.conv(x).amin(1) + m.linear(x).amax(1)", {"conv.bias": 120, "linear.bias": -120}),
        ("(m.linear(x) @ x).amax(1)", {}),
        ("torch.nn.functional.layer_norm(m.linear(x), (4,)).amax(1)", {}),
        ("m.linear(x.softmax(1))", {}),
    ],
)
def test_the_bias_that_is_moved_is_the_last_one_before_each_extreme(forward, moves):
    nn = torch.nn
    m = nn.ModuleDict({"conv": nn.Conv1d(4, 4, 1), "linear": nn.Linear(4, 4), "norm": nn.GroupNorm(2, 4)})
    m.shift = nn.Parameter(torch.zeros(4))
    m.requires_grad_(False)
    before = {name: one.clone() for name, one in m.named_parameters()}
    if weights := one_sided(m, lambda: eval(forward, {"m": m, "x": torch.rand(2, 4, 4), "torch": torch})):
        weights.change(m)
    moved = {name: round(float((one - before[name]).mean())) for name, one in m.named_parameters()}
    assert {name: shift for name, shift in moved.items() if shift} == moves


def test_a_distribution_that_breaks_the_reference_on_some_seeds_only_is_dropped(verifier, device):
    # Of the inputs with negative values, only the first that a process sees is in the reference's domain.
    forward = """
        if x.min() < 0:
            corner = x[0, :8].float()
            torch._assert_async((corner - globals().setdefault("first", corner.clone())).abs().max() < 1e-4)
        return x * 2"""
    verdict = verifier.verify(problem(forward), candidate(device, "y[i] = 2 * x[i];"))
    assert verdict.status == "verified", verdict.detail
    assert "signed" not in verdict.errors.trials and "positive" in verdict.errors.trials


@pytest.mark.parametrize(
    ("mask", "kind", "kept"),
    [
        ("torch.ones(64, 1024, dtype=torch.long)", "long", "mask == 1"),
        ("torch.ones(1, 1024).expand(64, 1024)", "float", "mask == 1"),
        ("torch.zeros(64, 1024, dtype=torch.bool)", "bool", "mask == 0"),
    ],
)
def test_a_kernel_must_read_a_mask_that_the_problem_leaves_constant(verifier, device, mask, kind, kept):
    task = problem(f"return 2 * x * ({kept})", f"torch.rand(64, 1024), {mask}", arguments="x, mask")
    forward = "y = torch.empty_like(x)\nlaunch(x.numel(), x, mask, y)\nreturn y"
    parts = {"forward": forward, "pointers": f"const float *x, const {kind} *mask, float *y", "arguments": "x, mask"}
    blind, right = (
        verifier.verify(task, candidate(device, f"y[i] = 2 * x[i] * ({factor});", **parts))
        for factor in ("1", kept.replace("mask", "mask[i]"))
    )
    assert blind.status == "incorrect" and "masks have padding" in blind.detail, blind.detail
    assert (right.status, right.precision) == ("verified", "fp32"), right.detail


def test_a_problem_whose_only_input_is_constant_stays_unverifiable(verifier):
    assert not verifier.qualify(problem("return x.relu()", "torch.ones(64, 1024)")).verifiable


@pytest.mark.parametrize(
    ("forward", "mask"),
    [("2 * x / mask", "torch.ones(1024)"), ("2 * x[None][mask].mean(0)", "torch.zeros(2, dtype=torch.long)")],
    ids=["divides", "indexes"],
)
def test_a_constant_input_is_not_varied_where_that_breaks_the_reference(verifier, device, forward, mask):
    task = problem(f"return {forward}", f"torch.rand(64, 1024), {mask}", arguments="x, mask")
    verdict = verifier.verify(task, candidate(device, "y[i] = 2 * x[i];", arguments="x, mask"))
    assert verdict.status == "verified", verdict.detail
    assert "own" in verdict.errors.trials and "masked" not in verdict.errors.trials


@pytest.mark.parametrize("forward", ["x[mask]", "x[: int(mask.sum())]", "x[x.abs() < 50]", "x.masked_select(x > -50)"])
def test_a_shape_that_only_a_harsh_trial_changes_is_found_before_any_candidate(verifier, forward):
    task = problem(f"return 2 * {forward}", "torch.rand(64, 1024), torch.ones(64).bool()", arguments="x, mask")
    assert "shape of the reference's output depends on the values" in verifier.qualify(task).reason


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64", "uint8"])
def test_a_constant_mask_of_any_dtype_is_varied_and_keeps_its_type(device, dtype):
    ones = torch.ones(8, 32, dtype=getattr(torch, dtype))
    (mask,) = draw(lambda: [ones], masked(["0"])[0], 0, device).tensors.values()
    assert mask.dtype == ones.dtype and set(mask.flatten().tolist()) == {0, 1}
    assert (mask == 1).any(1).all() and (mask[0, :16] == 0).all()


def test_numpys_draws_are_changed_and_repeatable_and_keep_their_zeros(device):
    def get_inputs():
        return [torch.from_numpy(numpy.triu(numpy.random.default_rng().random((16, 16)))), torch.tensor([0.5] * 32)]

    own, again, signed = (draw(get_inputs, kind, 7, device).tensors for kind in (OWN, OWN, SIGNED))
    assert torch.equal(own["0"], again["0"]) and own["0"].min() == 0
    assert signed["0"].min() < 0 and not signed["0"].tril(-1).any() and torch.equal(signed["1"], own["1"])


def test_the_offset_suits_inputs_that_are_cast_to_half_precision_after_they_are_drawn(device):
    with Survey() as survey:
        offset = harsh_groups(survey, torch.bfloat16)["offset"][0]
    (values,) = draw(lambda: [torch.randn(64, 1024).bfloat16()], offset, 0, device).tensors.values()
    assert 0.9 < values.float().std() < 1.1 and values.float().mean() > 17.9


@pytest.mark.parametrize("seed", range(12))
def test_every_offset_wipes_out_a_variance_that_is_taken_in_one_pass(seed):
    """Beside a residual as large as the offset, an error of some tens of per cents would not show."""
    offset = harsh_groups(Survey(), None)["offset"][0]
    (x,) = draw(lambda: [torch.rand(512, 768)], offset, seed, "cpu").tensors.values()
    assert ((x * x).mean(1) - x.mean(1) ** 2 <= 0).sum() >= 5


def test_a_mask_that_is_drawn_as_floats_stays_a_mask(verifier, device):
    task = problem(
        "return x * mask", "torch.rand(64, 1024), torch.empty(64, 1024).bernoulli_(0.5)", arguments="x, mask"
    )
    forward = "y = torch.empty_like(x)\nlaunch(x.numel(), x, mask, y)\nreturn y"
    pointers = "const float *x, const float *mask, float *y"
    verdict = verifier.verify(
        task, candidate(device, "y[i] = mask[i] ? x[i] : 0;", forward, pointers, arguments="x, mask")
    )
    assert verdict.status == "verified", verdict.detail
