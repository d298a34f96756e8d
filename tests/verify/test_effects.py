"""What a call does besides returning values: to its inputs, to earlier outputs, and to memory that is not its own."""

import pytest
from candidate_kit import ELEMENTWISE, RELU, candidate, problem

PROBLEM = problem("return x.relu()", "torch.rand(64, 1000)")
APPENDS = problem(
    "cache[:, 7] = x\nreturn (cache * cache).sum(1)", "torch.rand(4, 64), torch.rand(4, 512, 64)", arguments="x, cache"
)
APPEND = "y[i / 64 * 512 * 64 + 7 * 64 + i % 64] = x[i];"


@pytest.mark.parametrize(("into", "status"), [("cache", "verified"), ("cache.clone()", "incorrect")])
def test_a_kernel_must_append_to_the_callers_cache(verifier, device, into, status):
    forward = f"cache = {into}\nlaunch(x.numel(), x, cache)\nreturn (cache * cache).sum(1)"
    verdict = verifier.verify(APPENDS, candidate(device, APPEND, forward, arguments="x, cache"))
    assert verdict.status == status, verdict.detail
    assert verifier.qualify(APPENDS).updated_inputs == ("1",)
    assert status == "verified" or "input 1, which the reference updates in place" in verdict.detail


def test_a_problem_may_return_nothing_but_update_an_input(verifier, device):
    step = problem("weight.sub_(x, alpha=0.5)", "torch.rand(64, 64), torch.rand(64, 64)", arguments="x, weight")
    forward = "launch(x.numel(), x, weight)"
    right, wrong = (candidate(device, f"y[i] -= {rate} * x[i];", forward, arguments="x, weight") for rate in (0.5, 0.4))
    assert [verifier.verify(step, code).status for code in (right, wrong)] == ["verified", "incorrect"]


@pytest.mark.parametrize("buffers", [1, 4])
def test_an_output_must_survive_later_calls(verifier, device, buffers):
    forward = f"""
        RING.append(RING.pop(0) if len(RING) == {buffers} else torch.empty_like(x))
        launch(x.numel(), x, RING[-1])
        return RING[-1].view(x.shape)"""
    verdict = verifier.verify(PROBLEM, candidate(device, forward=forward, top="RING = []"))
    assert verdict.status == "incorrect" and "overwrote the output of an earlier one" in verdict.detail


def test_a_kept_output_is_fine_where_the_reference_keeps_its_own(verifier, device):
    init = "self.register_buffer('y', torch.zeros(64, 1024))"
    kept = problem("return self.y.copy_(x.relu())", init=init)
    verdict = verifier.verify(kept, candidate(device, forward="launch(x.numel(), x, self.y)\nreturn self.y", init=init))
    assert verdict.status == "verified", verdict.detail


UNUSED = "if (((volatile const float *){})[{}] == 12345.f) y[i] = 0;"
SCALE = "self.w = nn.Parameter(torch.rand(64, 1000))"
STRAYS = {
    "reads_past_an_input": (UNUSED.format("x", "i + 1"), "past the end"),
    "reads_before_an_input": (UNUSED.format("x", "i - 1"), "past the start"),
    "reads_past_a_weight": (UNUSED.format("w", "i + 1"), "past the end"),
    "writes_past_the_output": ("if (i == count - 1) y[i + 1] = 0;", "past the end"),
    "writes_before_the_output": ("if (i == 0) y[-1] = 0;", "before the start"),
}


@pytest.mark.parametrize("stray", STRAYS)
def test_an_access_past_either_end_is_a_fault_though_the_result_is_right(verifier, device, stray):
    access, said = STRAYS[stray]
    # The output lies in a larger block until it is fenced, so that the stray write harms nothing before that.
    forward = """
        fenced = not self.w.untyped_storage().resizable()
        y = torch.empty_like(x) if fenced else x.new_empty(66, 1000)[1:-1]
        launch(x.numel(), x, self.w, y)
        return y"""
    code = candidate(
        device, f"y[i] = x[i] * w[i]; {access}", forward, "const float *x, const float *w, float *y", SCALE
    )
    verdict = verifier.verify(problem("return x * self.w", "torch.rand(64, 1000)", SCALE), code)
    assert verdict.status in ("incorrect", "runtime_error") and said in verdict.detail, verdict.detail


def test_memory_that_a_kernel_allocates_itself_starts_as_nan(verifier, device):
    code = candidate(device, f"{RELU} y[i] += 0 * unwritten[i];")
    if device == "cuda":
        code = code.replace("float *y) {\n    long", "float *y, const float *unwritten) {\n    long")
        code = code.replace("    kernel<<<", "    static float *u; if (!u) cudaMalloc(&u, 4 * count);\n    kernel<<<")
        code = code.replace("(count, x, y);", "(count, x, y, u);")
    else:
        allocates = "    static float *unwritten = (float *)malloc(4 * count);\n"
        code = code.replace("    for (long i", allocates + "    for (long i")
    verdict = verifier.verify(PROBLEM, code)
    assert verdict.status == "incorrect" and "64000 are NaN" in verdict.detail, verdict.detail


def test_a_cast_is_no_more_work_than_a_copy(verifier, device):
    init = "self.fc = nn.Linear(1024, 64)"
    body = "y[i] = __float2half(x[i]);" if device == "cuda" else "y[i] = (half_t)x[i];"
    forward = """
        half = torch.empty_like(x, dtype=torch.float16)
        launch(x.numel(), x, half)
        return self.fc(half.float()).relu()"""
    code = candidate(device, body, forward, "const float *x, half_t *y", init)
    verdict = verifier.verify(problem("return self.fc(x).relu()", init=init), code)
    assert verdict.status == "no_kernel", verdict.detail


def test_a_kernel_that_stops_running_when_an_input_comes_again_gets_a_label(verifier, device):
    forward = f"""
        if LAST and torch.equal(LAST[0], x):
            return LAST[1].clone()
        {ELEMENTWISE.removesuffix("return y").replace(chr(10), "; ")} LAST[:] = x.clone(), y.clone()
        return y"""
    assert verifier.verify(PROBLEM, candidate(device, forward=forward, top="LAST = []")).status == "no_kernel"


def test_an_update_is_still_there_when_a_timed_call_is_judged_against_float64(verifier, device):
    # Eager PyTorch is far off on the timed draws that no trial has shown it, so float64 has to decide.
    forward = """
        seen = globals().setdefault("seen", set())
        if x.dtype == torch.float64:
            seen.add(round(float(x[0, 0]), 6))
        total.add_(x * (1 if round(float(x[0, 0]), 6) in seen or len(seen) < 8 else 1.1))"""
    task = problem(forward, "torch.rand(64, 64), torch.rand(64, 64)", arguments="x, total")
    verdict = verifier.verify(
        task, candidate(device, "y[i] += x[i];", "launch(x.numel(), x, total)", arguments="x, total")
    )
    assert verdict.status == "verified", verdict.detail


def test_each_call_of_the_reference_gets_inputs_that_no_earlier_call_has_changed(verifier):
    steps = problem("at += 1\nreturn x[:, at[0]] * 2", "torch.rand(64, 2), torch.zeros(1).long()", arguments="x, at")
    for task in (steps, problem("return nn.functional.avg_pool1d(x.unsqueeze_(1), 2)")):
        assert verifier.qualify(task).verifiable, verifier.qualify(task).reason
