"""Every training prompt is, byte for byte, one that a search sends."""

import pyarrow.parquet as pq
import pytest
from kernelgrove.export import ExportSettings, export_dataset
from kernelgrove.schemas import Judged, RunLog, Search, Started, VerifySettings
from model_server import kernel, prompt_of
from standins import hardware, qualification

from .test_loop import MemoryEffects, tuned


def fallible(body):
    """Of the first answers, some are wrong. Its ideas quote a time that it was never shown."""
    if body["seed"] % 2 and "Mend it" not in prompt_of(body) and "Write no code" not in prompt_of(body):
        return "Idea: Try it. Expect 7 ms.\n" + kernel("status: incorrect", f"seed: {body['seed']}")[12:]
    first = {"messages": body["messages"][-3:-2]} if "Mend it" in prompt_of(body) else {}
    reply = tuned(body | first).replace("loop.", "loop. Expect 7 ms.")
    return reply.replace("pass", f"size = {body['seed']}")


def sent_and_exported(folder, **settings):
    effects = MemoryEffects(fallible).grow(**settings)
    facts = qualification(effects.problem)
    with RunLog(folder / "run") as log:
        log.append(
            Started(time=1, command="run", kernelgrove="0.2.0", verify=VerifySettings(device="cuda")),
            *(hardware(), effects.problem, facts),
            Search(id="s0", problem_id=facts.problem_id, hardware=facts.hardware, backend="cuda"),
            *effects.ideas.values(),
        )
        for candidate, verdict in sorted(effects.judged.values(), key=lambda pair: pair[0].round):
            log.append(candidate, Judged(candidate_id=candidate.id, time=2, verdict=verdict))
    export_dataset([folder / "run"], folder / "dataset", ExportSettings(test_share=0))
    sent = [[message.model_dump() for message in request.messages] for request in effects.requests.values()]
    return sent, lambda config: pq.read_table(folder / "dataset" / config).to_pylist()


@pytest.mark.parametrize(
    ("configs", "settings"), [(("sft", "dpo", "repair", "rl"), {}), (("ideas",), {"idea_model": "thinker"})]
)
def test_the_short_style(tmp_path, configs, settings):
    sent, rows = sent_and_exported(tmp_path, style="short", **settings)
    for config in configs:
        assert rows(config) and all(row["prompt"] in sent for row in rows(config)), config
    assert any(row["gain"] for row in rows("sft"))


def test_the_chat_style(tmp_path):
    sent, rows = sent_and_exported(tmp_path, style="chat")
    conversations = [row["messages"] for row in rows("trajectories")]
    assert max(map(len, conversations)) == 6
    assert all(messages[:end] in sent for messages in conversations for end in range(1, len(messages), 2))
