import json

import pytest
from candidate_kit import VERDICTS, stored_problem
from kernelgrove.verify import extract_code


def cases(folder):
    listed = [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]
    return [pytest.param(case, id=case["case"]) for case in sorted(listed, key=lambda case: case["problem"])]


@pytest.mark.parametrize("case", cases(VERDICTS))
def test_candidate_gets_its_verdict(verifier, device, case):
    if device not in case["devices"]:
        pytest.skip("needs a GPU")
    verdict = verifier.verify(stored_problem(case["problem"]), (VERDICTS / device / f"{case['case']}.py").read_text())
    assert verdict.status in case["status"], f"{case['why']}: {verdict.detail}"
    if verdict.status == "verified":
        assert verdict.precision == case.get("precision", "fp32")
        assert 0 < verdict.speedup < case.get("speedup_below", float("inf"))
        assert verdict.timing.eager.low <= verdict.speedup <= verdict.timing.eager.high
    else:
        assert verdict.detail


@pytest.mark.parametrize("case", cases(VERDICTS / "replies"))
def test_reply_gets_its_status(verifier, device, case, judged={}):  # noqa: B006
    if device != "cpu":
        pytest.skip("the replies hold CPU kernels")
    code = extract_code((VERDICTS / "replies" / f"{case['case']}.md").read_text()) or ""
    if code not in judged:
        judged[code] = verifier.verify(stored_problem(case["problem"]), code)
    assert judged[code].status in case["status"]
