"""A dry run counts the requests that the search then makes."""

import pytest
from kernelgrove.generate import Settings
from kernelgrove.generate.driver.estimate import dry_run
from model_server import climber
from standins import write_problems

from .test_loop import MemoryEffects, tuned


@pytest.mark.parametrize("idea_model", [None, "m", "thinker"])
@pytest.mark.parametrize("style", ["guided", "short", "chat"])
def test_with_no_repair_and_no_repeated_idea_the_count_is_exact(style, idea_model, tmp_path):
    def script(body):
        reply = (climber if style == "guided" else tuned)(body)
        return f"Idea: {body['seed']}" if reply.startswith("Idea: Use tiles") else reply

    shape = {"model": "m", "idea_model": idea_model, "style": style, "rounds": 2, "ideas": 2, "beam": 2, "repairs": 0}
    made = MemoryEffects(script).grow(**shape)
    settings = Settings(sources=str(write_problems(tmp_path / "problems", 3)), **shape)
    estimate = dry_run(tmp_path / "run", settings)
    assert estimate.requests == estimate.most_requests == 3 * len(made.requests)
    assert estimate.candidates == 3 * len(made.judged)
