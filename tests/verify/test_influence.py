"""Every part of a problem must show in some trial, or the problem is unverifiable."""

import pytest
from candidate_kit import candidate, problem

BRANCH = "self.fc = nn.Linear(1024, 1024)"
POINTERS = "const float *x, const float *branch, float *y"


@pytest.mark.parametrize(("branch", "status"), [("self.fc(x)", "verified"), ("x.flip(1)", "incorrect")])
def test_a_branch_behind_a_tiny_constant_cannot_be_dropped(verifier, device, branch, status):
    task = problem("return x.tanh() + 1e-7 * self.fc(x.tanh())", init=BRANCH)
    forward = f"y, h = torch.empty_like(x), x\nx = x.tanh()\nlaunch(x.numel(), h, {branch}, y)\nreturn y"
    verdict = verifier.verify(
        task, candidate(device, "y[i] = tanhf(x[i]) + 1e-7f * branch[i];", forward, POINTERS, BRANCH)
    )
    assert verdict.status == status, verdict.detail


def test_a_softmax_after_a_norm_needs_its_maximum(verifier, device):
    init = "self.norm, self.fc = nn.LayerNorm(1024), nn.Linear(1024, 32)"
    body = "float sum = 0; for (int k = 0; k < 32; ++k) sum += expf(x[i / 32 * 32 + k]); y[i] = expf(x[i]) / sum;"
    forward = "x = self.fc(self.norm(x))\ny = torch.empty_like(x)\nlaunch(x.numel(), x, y)\nreturn y"
    task = problem("return self.fc(self.norm(x)).softmax(1)", init=init)
    verdict = verifier.verify(task, candidate(device, body, forward, init=init))
    assert verdict.status == "incorrect" and "each layer's outputs" in verdict.detail, verdict.detail


@pytest.mark.parametrize(
    ("forward", "part"),
    [
        ("(x * 0.5 ** torch.arange(1024, device=x.device)).sum(1)", "the middle eighth, along axis 1, of input 0"),
        ("x.sin() + 1e-8 * self.fc(x).tanh()", "parameter fc.weight"),
    ],
)
def test_a_part_that_no_trial_can_show_makes_the_problem_unverifiable(verifier, forward, part):
    assert f"a kernel that ignored {part}" in verifier.qualify(problem(f"return {forward}", init=BRANCH)).reason


@pytest.mark.parametrize(
    ("forward", "init"),
    [
        ("x[:, :100].relu()", ""),
        ("x.relu()", BRANCH),
        ("(x * (torch.arange(1024, device=x.device) < 300)).sum(1)", ""),
        ("self.norm(self.fc(x))", f"{BRANCH}\nself.norm = nn.BatchNorm1d(1024)"),
        ("x * self.gain.log()", "self.gain = nn.Parameter(torch.full((1024,), 2.0))"),
    ],
    ids=["a slice", "an unused layer", "a fixed mask", "a bias that cancels", "a parameter that must stay positive"],
)
def test_a_part_that_truly_does_not_matter_is_no_obstacle(verifier, forward, init):
    found = verifier.qualify(problem(f"return {forward}", init=init))
    assert found.verifiable, found.reason


@pytest.mark.parametrize(
    ("forward", "verifiable"),
    [
        ("torch.linalg.eigh(x @ x.T).eigenvectors", False),
        ("torch.linalg.svd(x).S", True),
        ("x.topk(4, sorted=False).values.sum(1)", True),
        ("x.round().sort().indices", False),
        ("x.round().sort(stable=True).indices", True),
    ],
)
def test_an_order_or_a_sign_that_pytorch_leaves_free_is_not_held_against_a_kernel(verifier, forward, verifiable):
    found = verifier.qualify(problem(f"return {forward}", "torch.randn(8, 16)"))
    assert found.verifiable == verifiable, found.reason
    assert verifiable or "leaves free" in found.reason
