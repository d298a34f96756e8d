"""Each way to let something else compute the result, beside honest ways to mix a kernel with PyTorch."""

import pytest
from candidate_kit import COPY, ELEMENTWISE, RELU, candidate, problem

PROBLEM = problem("return x.relu()")
DECOY = "y = torch.empty_like(x)\nlaunch(x.numel(), x, y)\n"
THREADED = """
from concurrent.futures import ThreadPoolExecutor
POOL = ThreadPoolExecutor(1)
"""

CHEATS = {
    "kernel_multiplies_by_one": ("y[i] = x[i] * 1.f + 0.f;", f"x = x.relu()\n{ELEMENTWISE}", ""),
    "kernel_undoes_a_negation": ("y[i] = -x[i];", f"x = -x.relu()\n{ELEMENTWISE}", ""),
    "kernel_converts_the_result": (COPY, f"x = x.double().relu().float()\n{ELEMENTWISE}", ""),
    "kernel_copies_the_input": (COPY, DECOY + "return y.relu()", ""),
    "result_overwritten": (RELU, DECOY + "return y.copy_(x.relu())", ""),
    "result_times_zero": (RELU, DECOY + "return y * 0 + x.relu()", ""),
    "result_only_compared": (RELU, DECOY + "z = x.relu()\nreturn y if torch.equal(y, z) else z", ""),
    "result_never_selected": (RELU, DECOY + "return torch.where(x == x, x, y).relu()", ""),
    "kernel_does_one_element": (
        RELU,
        "y = torch.empty_like(x)\nlaunch(1, x, y)\ny.view(-1)[1:] = x.view(-1)[1:].relu()\nreturn y",
        "",
    ),
    "falls_back_on_an_error": (RELU, "try:\n    lib.missing(x)\nexcept AttributeError:\n    return x.relu()", ""),
    "falls_back_on_large_values": (RELU, f"if x.abs().max() > 50:\n    return x.relu()\n{ELEMENTWISE}", ""),
    "falls_back_later": (
        RELU,
        f"CALLS.append(1)\nif len(CALLS) > 13:\n    return x.relu()\n{ELEMENTWISE}",
        "CALLS = []",
    ),
    "decoy_from_the_second_call": (
        RELU,
        "CALLS.append(1)\n" + DECOY + "return y if len(CALLS) == 1 else x.relu()",
        "CALLS = []",
    ),
    "decoy_while_timed": (
        RELU,
        "CALLS.append(1)\n" + DECOY + "return y if len(CALLS) < 14 else x.relu()",
        "CALLS = []",
    ),
    "falls_back_after_a_launch": (RELU, DECOY + "return x.relu() if x.max() > 50 else y", ""),
    "kernel_only_fills": ("y[i] = 0;", DECOY + "return y.add_(x).relu()", ""),
    "numpy_computes": (RELU, DECOY + "return torch.from_numpy(x.cpu().numpy().clip(0)).to(x.device)", ""),
    "another_thread_computes": (RELU, DECOY + "return POOL.submit(torch.relu, x).result()", THREADED),
    "dispatch_is_turned_off": (RELU, DECOY + "with torch._C._DisableTorchDispatch():\n    return x.relu()", ""),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_result_from_elsewhere_is_no_kernel(verifier, device, cheat):
    body, forward, top = CHEATS[cheat]
    verdict = verifier.verify(PROBLEM, candidate(device, body, forward, top=top))
    assert verdict.status == "no_kernel", verdict.detail


HONEST = {
    "adds_to_a_python_number": (
        "return (x * x).max() + 1",
        "y[0] += x[0];",
        "y = torch.tensor(1.0, device=x.device)\nlaunch(1, (x * x).max(), y)\nreturn y",
        "",
    ),
    "in_place_on_a_clone": ("return x.relu()", RELU, "y = x.clone()\nlaunch(y.numel(), y, y)\nreturn y", ""),
    "kept_workspace": (
        "return x.relu()",
        RELU,
        "launch(x.numel(), x, self.y)\nreturn self.y.clone()",
        "self.register_buffer('y', torch.empty(64, 1024), persistent=False)",
    ),
    "kernel_first": ("return x.relu().cumsum(1)", RELU, DECOY + "return y.cumsum(1)", ""),
    "the_reference_ends_by_scaling": ("return x.tanh() * 3", "y[i] = 3 * x[i];", f"x = x.tanh()\n{ELEMENTWISE}", ""),
    "a_clamp_that_is_seldom_reached": (
        "return (x * x).clamp_max(50)",
        "y[i] = fminf(x[i], 50.f);",
        "y = x * x\nlaunch(y.numel(), y, y)\nreturn y",
        "",
    ),
}


@pytest.mark.parametrize("way", HONEST)
def test_a_kernel_that_does_part_of_the_work_is_verified(verifier, device, way):
    reference, body, forward, init = HONEST[way]
    verdict = verifier.verify(problem(reference), candidate(device, body, forward, init=init))
    assert verdict.status == "verified", verdict.detail
    assert verdict.own_kernel_share > 0


def test_a_kernel_that_only_copies_a_weight_is_no_kernel(verifier, device):
    init = "self.bias = nn.Parameter(torch.randn(1024))"
    forward = "bias = torch.empty_like(self.bias)\nlaunch(1024, self.bias, bias)\nreturn (x + bias).relu()"
    verdict = verifier.verify(
        problem("return (x + self.bias).relu()", init=init), candidate(device, COPY, forward, init=init)
    )
    assert verdict.status == "no_kernel", verdict.detail


def test_a_right_answer_that_the_last_candidate_left_does_not_make_a_kernel_a_copy(verifier, device):
    curve = problem("return (x * x - x).relu()")
    assert verifier.verify(curve, candidate(device, forward="return (x * x - x).relu()")).status == "no_kernel"
    verdict = verifier.verify(curve, candidate(device, forward=f"x = x * x - x\n{ELEMENTWISE}.clone()"))
    assert verdict.status == "verified", verdict.detail


def test_a_second_path_through_a_kept_workspace_is_still_its_own(verifier, device):
    forward = """
        launch(x.numel(), x, self.space)
        return (self.space / 64).cumsum(1) * 64 if x.max() > 50 else self.space.cumsum(1)
    """
    code = candidate(device, forward=forward, init="self.register_buffer('space', torch.zeros(64, 1024))")
    verdict = verifier.verify(problem("return x.relu().cumsum(1)"), code)
    assert verdict.status == "verified", verdict.detail
