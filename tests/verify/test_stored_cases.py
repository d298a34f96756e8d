import json

import pytest
from candidate_kit import BLIND_SPOTS, VERDICTS, stored_problem
from kernelgrove.verify import extract_code


def cases(*folders):
    return [
        pytest.param(folder, case, id=case["case"])
        for folder in folders
        for case in sorted(
            map(json.loads, (folder / "expected.jsonl").read_text().splitlines()), key=lambda case: case["problem"]
        )
    ]


@pytest.mark.parametrize(("folder", "case"), cases(VERDICTS, BLIND_SPOTS))
def test_candidate_gets_its_verdict(verifier, device, folder, case):
    if device not in case["devices"]:
        pytest.skip("is for the other device")
    problem, code = stored_problem(case["problem"], folder), (folder / device / f"{case['case']}.py").read_text()
    verdict = verifier.verify(problem, code)
    if case.get("by") == "recheck" and verdict.status == "verified":
        verdict = verifier.recheck(problem, code, compile_baseline=False)
    assert verdict.status in case["status"], f"{case['why']}: {verdict.detail}"
    if verdict.status == "verified":
        assert folder == BLIND_SPOTS or verdict.precision == case.get("precision", "fp32")
        assert verdict.speedup < case.get("speedup_below", float("inf"))
        assert verdict.speedup == min(ratio.median for ratio in verdict.timing.by_data.values())
    else:
        assert verdict.detail


@pytest.mark.parametrize(("folder", "case"), cases(VERDICTS / "replies"))
def test_reply_gets_its_status(verifier, device, folder, case, judged={}):  # noqa: B006
    if device != "cpu":
        pytest.skip("the replies hold CPU kernels")
    code = extract_code((folder / f"{case['case']}.md").read_text()) or ""
    if code not in judged:
        judged[code] = verifier.verify(stored_problem(case["problem"]), code)
    assert judged[code].status in case["status"]
