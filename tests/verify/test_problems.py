"""Qualifying problems."""

import pytest
from candidate_kit import BLIND_SPOTS, candidate, problem, stored_problem
from kernelgrove.verify import Problem

BROKEN = {
    "SyntaxError": Problem.from_code("class Model(:"),
    "get_inputs": Problem.from_code("Model = get_init_inputs = None"),
    "ZeroDivisionError": problem("return 1 / 0"),
    "exited with status 3": problem("import os\nos._exit(3)"),
    "keeps state": problem("self.calls += 1\nreturn x * self.calls", init="self.calls = 0"),
    "is random": problem("return x + 1e-3 * torch.rand_like(x)"),
    "another input's output": problem("return x.softmax(1).sum(1)"),
    "get_init_inputs must return a list": Problem.from_code(problem("return x").code.replace("return []", "return {}")),
    "get_inputs must return a list": Problem.from_code(problem("return x").code.replace("1024)]", "1024)][0]")),
    "its own folder": problem("import layers_next_door"),
    "shape": problem("return x[x > 0.5]"),
}


@pytest.mark.parametrize("reason", BROKEN)
def test_a_problem_that_cannot_tell_right_from_wrong_says_why(verifier, device, reason):
    assert reason in verifier.qualify(BROKEN[reason]).reason
    assert verifier.qualify(BROKEN[reason]).may_pass_later == (reason in ("exited with status 3", "its own folder"))
    assert verifier.verify(BROKEN[reason], candidate(device)).status == "unverifiable"


def test_random_weights_rescue_a_problem_that_is_constant_with_its_own(verifier):
    assert verifier.qualify(problem("return self.norm(x).mean(1)", init="self.norm = nn.LayerNorm(1024)")).verifiable


def test_a_qualification_describes_the_problem(verifier):
    found = verifier.qualify(
        problem("return self.fc(x.float()) * k", "torch.rand(8, 32), 2.5", "self.fc = nn.Linear(32, 4)", "x, k")
    )
    assert [(one.name, one.shape) for one in found.weights] == [("fc.weight", (4, 32)), ("fc.bias", (4,))]
    assert (found.inputs[0].dtype, found.other_inputs, found.outputs[0].shape) == ("float32", {"1": "2.5"}, (8, 4))
    assert (found.operators, found.has_products, found.flops) == (("addmm", "mul"), True, 2 * 8 * 32 * 4)


def test_a_reference_that_changes_its_input_lets_the_candidate_do_so(verifier, device):
    in_place = candidate(device, forward="launch(x.numel(), x, x)\nreturn x")
    assert verifier.verify(problem("return x.relu_()"), in_place).status == "verified"


def test_an_output_that_holds_infinities(verifier, device):
    masked = problem("return x.masked_fill(x > 0.5, float('-inf'))")
    assert verifier.verify(masked, candidate(device, "y[i] = x[i] > 0.5f ? -INFINITY : x[i];")).status == "verified"
    assert verifier.verify(masked, candidate(device, "y[i] = x[i] > 0.5f ? -1e30f : x[i];")).status == "incorrect"


def test_seeds_on_which_a_problem_is_constant_never_blame_the_candidate(verifier, device):
    init = "self.gate = nn.Parameter(torch.randn(()))"
    sometimes = problem("return x.relu() * (self.gate > 0) + 1", init=init)
    forward = "y = torch.empty_like(x)\nlaunch(x.numel(), x, self.gate, y)\nreturn y"
    body, pointers = "y[i] = fmaxf(x[i], 0) * (*gate > 0) + 1;", "const float *x, const float *gate, float *y"
    code = candidate(device, body, forward, pointers, init)
    statuses = {verifier.recheck(sometimes, code, compile_baseline=False).status for _ in range(4)}
    assert statuses <= {"verified", "harness_error", "unverifiable"}


@pytest.mark.parametrize(("most", "status"), [(448, "verified"), (256, "incorrect")])
def test_an_fp8_output(verifier, device, most, status):
    forward = """
        scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-6) / 448
        y = torch.empty_like(x, dtype=torch.float32)
        launch(x.numel(), x.float(), scale, y)
        return y.to(torch.float8_e4m3fn), scale"""
    body = f"y[i] = fminf(x[i] * (1 / scale[i / 576]), {most});"
    code = candidate(device, body, forward, "const float *x, const float *scale, float *y")
    verdict = verifier.verify(stored_problem("fp8_output", BLIND_SPOTS), code)
    assert verdict.status == status, verdict.detail


def test_both_sides_may_have_lazy_layers(verifier, device):
    init = "self.fc = nn.LazyLinear(16)"
    code = candidate(device, forward="x = self.fc(x)\nlaunch(x.numel(), x, x)\nreturn x", init=init)
    verdict = verifier.verify(problem("return self.fc(x).relu()", init=init), code)
    assert verdict.status == "verified", verdict.detail
