"""Honest arithmetic of each class passes under its own label; wrong formulas and hidden rounding do not."""

import pytest
from candidate_kit import candidate, problem, stored_problem
from kernelgrove.verify import Verifier, VerifySettings

LINEAR = problem("return self.fc(x)", "torch.rand(32, 512)", "self.fc = nn.Linear(512, 64)")
GELU = problem("return nn.functional.gelu(x)")
SOFTMAX = problem("return x.softmax(1)")
ROWS = "y = torch.empty_like(x)\nlaunch(x.shape[0], x, y)\nreturn y"


def linear(device, rounded, init="self.fc = nn.Linear(512, 64)", weights="self.fc.weight, self.fc.bias"):
    body = f"""float sum = b[i % 64];
        for (int k = 0; k < 512; ++k) {{
            int p, q;
            float u = frexpf(x[i / 64 * 512 + k], &p), v = frexpf(w[i % 64 * 512 + k], &q);
            sum += ldexpf({rounded.format("u")}, p) * ldexpf({rounded.format("v")}, q);
        }}
        y[i] = sum;"""
    forward = f"y = x.new_empty(32, 64)\nlaunch(y.numel(), x, {weights}, y)\nreturn y"
    return candidate(device, body, forward, "const float *x, const float *w, const float *b, float *y", init)


def softmax(device, width, top="fmaxf(top, r[j])"):
    body = f"""const float *r = x + i * {width};
        float top = -INFINITY, sum = 0;
        for (int j = 0; j < {width}; ++j) top = {top};
        for (int j = 0; j < {width}; ++j) sum += expf(r[j] - top);
        for (int j = 0; j < {width}; ++j) y[i * {width} + j] = expf(r[j] - top) / sum;"""
    return candidate(device, body, ROWS)


EXACT, TF32_CUT, BFLOAT = "{}", "truncf({} * 2048.f) / 2048.f", "rintf({} * 256.f) / 256.f"


@pytest.mark.parametrize(("rounded", "precision"), [(EXACT, "fp32"), (TF32_CUT, "reduced"), (BFLOAT, None)])
def test_products_are_labelled_by_their_operands(verifier, device, rounded, precision):
    verdict = verifier.verify(LINEAR, linear(device, rounded))
    assert (verdict.status, verdict.precision) == ("verified" if precision else "incorrect", precision), verdict.detail


def test_the_accepted_classes_follow_the_setting(device):
    with Verifier(VerifySettings(device=device, precision="fp32")) as strict:
        assert strict.verify(LINEAR, linear(device, TF32_CUT)).status == "incorrect"
        assert strict.verify(LINEAR, linear(device, EXACT)).precision == "fp32"
    with Verifier(VerifySettings(device=device, precision="loose", mode="eval")) as loose:
        assert loose.verify(LINEAR, linear(device, BFLOAT)).precision == "loose"
        assert loose.verify(LINEAR, linear(device, "rintf({} * 8.f) / 8.f")).status == "incorrect"
        assert loose.verify(stored_problem("live_dropout"), candidate(device)).precision == "fp32"


def test_a_sequential_float_sum_over_a_wide_row_is_fp32(verifier, device):
    verdict = verifier.verify(problem("return x.softmax(1)", "torch.rand(4, 262144)"), softmax(device, 262144))
    assert verdict.precision == "fp32", verdict.detail


def test_a_softmax_that_overflows_is_incorrect(verifier, device):
    verdict = verifier.verify(SOFTMAX, softmax(device, 1024, top="0"))
    assert verdict.status == "incorrect"
    assert "over 100" in verdict.detail


def test_another_formula_is_incorrect(verifier, device):
    exact = "y[i] = 0.5f * x[i] * (1 + erff(x[i] * 0.70710678f));"
    approximate = "y[i] = 0.5f * x[i] * (1 + tanhf(0.79788456f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));"
    assert verifier.verify(GELU, candidate(device, exact)).precision == "fp32"
    assert verifier.verify(GELU, candidate(device, approximate)).status == "incorrect"


@pytest.mark.parametrize(
    ("width", "epsilon", "status"),
    [(4096, "1e-5f", "verified"), (65536, "1e-5f", "verified"), (4096, "1e-6f", "incorrect")],
)
def test_a_two_pass_float_norm_needs_the_right_epsilon(verifier, device, width, epsilon, status):
    body = f"""const float *r = x + i * 4096;
        float mean = 0, var = 0;
        for (int j = 0; j < 4096; ++j) mean += r[j];
        mean /= 4096;
        for (int j = 0; j < 4096; ++j) var += (r[j] - mean) * (r[j] - mean);
        for (int j = 0; j < 4096; ++j) y[i * 4096 + j] = (r[j] - mean) / sqrtf(var / 4096 + {epsilon});"""
    norm = problem(f"return nn.functional.layer_norm(x, ({width},))", f"torch.randn(16, {width})")
    verdict = verifier.verify(norm, candidate(device, body.replace("4096", str(width)), ROWS))
    assert verdict.status == status, verdict.detail


@pytest.mark.parametrize(("factor", "precision"), [("1.f", "float16"), ("1.01f", None)])
def test_a_half_precision_problem_has_its_own_class(verifier, device, factor, precision):
    sigmoid = problem("return x.sigmoid()", "torch.randn(64, 1024).half()")
    body = f"y[i] = (half_t)({factor} / (1 + expf(-(float)x[i])));"
    if device == "cuda":
        body = f"y[i] = __float2half({factor} / (1 + __expf(-__half2float(x[i]))));"
    verdict = verifier.verify(sigmoid, candidate(device, body, pointers="const half_t *x, half_t *y"))
    assert (verdict.status, verdict.precision) == ("verified" if precision else "incorrect", precision), verdict.detail


def test_weights_under_other_names_are_matched_by_order_and_shape(verifier, device):
    init = "self.w = nn.Parameter(torch.zeros(64, 512))\nself.b = nn.Parameter(torch.zeros(64))"
    assert verifier.verify(LINEAR, linear(device, EXACT, init, "self.w, self.b")).status == "verified"


def test_a_kernel_may_rely_on_the_structure_of_its_inputs(verifier, device):
    triangle = problem("return x * x", "torch.rand(256, 256).triu()")
    body = "y[i] = i % 256 >= i / 256 ? x[i] * x[i] : 0.f;"
    assert verifier.verify(triangle, candidate(device, body)).status == "verified"


def test_distributions_that_break_the_reference_are_dropped(verifier, device):
    verdict = verifier.verify(problem("return (x + 1e-3).log()"), candidate(device, "y[i] = logf(x[i] + 1e-3f);"))
    assert verdict.status == "verified", verdict.detail
    assert "signed" not in verdict.errors.trials and "large-positive" in verdict.errors.trials


@pytest.mark.parametrize(("better", "status"), [(">", "verified"), ("<", "incorrect")])
def test_integer_outputs_and_scalar_inputs(verifier, device, better, status):
    argmax = problem("return {'index': x.argmax(1) + shift}", "torch.rand(64, 1024), 3", arguments="x, shift")
    body = f"long b = 0; for (int j = 1; j < 1024; ++j) if (x[i*1024+j] {better} x[i*1024+b]) b = j; y[i] = b + 3;"
    forward = "assert shift == 3\ny = x.new_empty(64, dtype=torch.long)\nlaunch(64, x, y)\nreturn {'index': y}"
    code = candidate(device, body, forward, "const float *x, long *y", arguments="x, shift")
    assert verifier.verify(argmax, code).status == status


@pytest.mark.parametrize("result", ["y.double()", "y.flatten()", "(y, y)", "None"])
def test_another_dtype_shape_or_structure_is_incorrect(verifier, device, result):
    forward = f"y = torch.empty_like(x)\nlaunch(x.numel(), x, y)\nreturn {result}"
    verdict = verifier.verify(problem("return x.relu()"), candidate(device, forward=forward))
    assert verdict.status == "incorrect"
    assert "float32 tensor of shape (64, 1024)" in verdict.detail


@pytest.mark.parametrize(
    ("normalise", "stale"),
    [
        ("self.norm(x)", ()),
        (
            "nn.functional.batch_norm(x, None, None, self.norm.weight, self.norm.bias, True)",
            ("norm.num_batches_tracked", "norm.running_mean", "norm.running_var"),
        ),
    ],
)
def test_stale_running_statistics_are_recorded(verifier, device, normalise, stale):
    init = "self.norm = nn.BatchNorm1d(1024)"
    forward = f"x = {normalise}\ny = torch.empty_like(x)\nlaunch(x.numel(), x, y)\nreturn y"
    verdict = verifier.verify(
        problem("return self.norm(x).relu()", init=init), candidate(device, forward=forward, init=init)
    )
    assert (verdict.status, verdict.stale_buffers) == ("verified", stale), verdict.detail


def test_pytorchs_own_convolution_is_reduced_where_it_uses_tf32(verifier, device):
    init = "self.conv = nn.Conv2d(16, 32, 3)"
    forward = "x = self.conv(x)\nlaunch(x.numel(), x, x)\nreturn x"
    conv = problem("return self.conv(x).relu()", "torch.rand(4, 16, 32, 32)", init)
    verdict = verifier.verify(conv, candidate(device, forward=forward, init=init))
    assert verdict.precision == {"cpu": "fp32", "cuda": "reduced"}[device], verdict.detail
    assert 0 < verdict.own_kernel_share < 0.9
    assert {kernel.own for kernel in verdict.kernels} == {True, False}


def test_a_trial_on_which_ten_bit_products_break_does_not_excuse_nan(verifier, device):
    init = "self.conv = nn.Conv1d(8, 8, 3)"
    normed = problem("return nn.functional.instance_norm(self.conv(x)).relu()", "torch.rand(4, 8, 258)", init)
    forward = """
        z = nn.functional.instance_norm(self.conv(x))
        launch(z.numel(), z, z)
        return z * float("nan") if x.min() > 500 else z
    """
    assert verifier.verify(normed, candidate(device, forward=forward, init=init)).status == "incorrect"


@pytest.mark.parametrize(("factor", "precision"), [("1.f", "bfloat16"), ("1.05f", None)])
def test_a_problem_that_computes_in_half_precision_is_not_fp32(verifier, device, factor, precision):
    inside = problem("return x.bfloat16().tanh().float()")
    verdict = verifier.verify(inside, candidate(device, f"y[i] = {factor} * tanhf(x[i]);"))
    assert verdict.precision == precision, verdict.detail


@pytest.mark.parametrize(("rounded", "precision"), [(TF32_CUT, "reduced"), ("rintf({} * 32.f) / 32.f", None)])
def test_where_fp16_overflows_tf32_still_tells_what_is_reduced(verifier, device, rounded, precision):
    cubed = problem("return self.fc(x**3)", "torch.rand(32, 512)", "self.fc = nn.Linear(512, 64)")
    only_past_fp16 = f"(p > 17 ? {rounded.format('{0}')} : {{0}})"
    code = linear(device, only_past_fp16).replace("y.numel(), x,", "y.numel(), x**3,")
    verdict = verifier.verify(cubed, code)
    assert (verdict.status, verdict.precision) == ("verified" if precision else "incorrect", precision), verdict.detail


@pytest.mark.parametrize(("operand", "precision"), [("{}", "fp32"), ("{}.half().float()", "reduced")])
def test_the_noise_of_quantising_does_not_pass_ten_bit_operands_as_fp32(verifier, device, operand, precision):
    init = "self.fc = nn.Linear(512, 64)"
    # With norms on both sides, the steps are as fine in every trial.
    layers = "y = torch.layer_norm(self.fc({}), (64,))\n"
    normed = "torch.layer_norm(x, (512,))"
    quantised = problem(layers.format(normed) + "return (y * 400).round()", "torch.randn(8192, 512)", init)
    forward = layers.format(operand.format(normed)) + "launch(y.numel(), y, y)\nreturn y"
    verdict = verifier.verify(quantised, candidate(device, "y[i] = rintf(x[i] * 400);", forward, init=init))
    assert verdict.precision == precision, (verdict.detail, verdict.errors)
