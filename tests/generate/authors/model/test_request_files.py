"""The run replaces only the request files that it wrote, and that nobody has changed."""

import shutil

from kernelgrove.generate import status
from kernelgrove.schemas import Message, Request, RunLog, Started, VerifySettings, content_id
from model_server import Raw, completion, error

from .asking import answer_batch, ask, requests_in


def test_the_users_files_stay(tmp_path):
    folder, said = tmp_path / "batch", []
    ask(tmp_path, count=2, batch=True)
    for name in ("requests-submitted.jsonl", "requests-2.jsonl"):
        shutil.copy(folder / "requests.jsonl", folder / name)
    (folder / "requests.jsonl").write_text((folder / "requests.jsonl").read_text().replace("32768", "9999"))
    theirs = {path: path.read_bytes() for path in folder.iterdir()}

    ask(tmp_path, count=3, batch=True, said=said)
    assert len(requests_in(tmp_path, "requests-3.jsonl")) == 3 and "requests.jsonl is not as this run wrote" in said[0]
    answer_batch(tmp_path, Raw(200, completion("fine")))
    ask(tmp_path, count=3, batch=True)
    assert len(requests_in(tmp_path, "requests-3.jsonl")) == 1
    assert {path: path.read_bytes() for path in theirs} == theirs


def test_what_format_1_wrote_is_replaced_and_stays_claimed(tmp_path):
    messages = (Message(role="user", content="x"),)
    with RunLog(tmp_path) as log:
        log.append(
            Started(time=1, command="run", kernelgrove="0.1.2", verify=VerifySettings(), settings={"batch": True}),
            Request(id=content_id(0), search_id="s", purpose="ideas", model="m", messages=messages),
        )
    (tmp_path / "batch").mkdir()
    for name in ("requests.jsonl", "requests-submitted.jsonl"):
        (tmp_path / "batch" / name).write_text("{}\n")
    ask(tmp_path, count=2, batch=True, max_tokens=50_000)
    assert [line["custom_id"] for line in requests_in(tmp_path)] == [content_id(0)]
    assert requests_in(tmp_path, "requests-submitted.jsonl") == [{}]


def test_a_failure_counts_once_however_often_its_line_is_read(tmp_path):
    ask(tmp_path, batch=True)
    claimed = status(tmp_path).unanswered_tokens
    answer_batch(tmp_path, error(504, "gateway timeout"))
    for _ in range(3):
        ask(tmp_path, batch=True)
        assert status(tmp_path).unanswered_tokens == 2 * claimed
