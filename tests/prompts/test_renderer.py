"""What the prompts say of the verifier's rules follows from the facts and the verdicts."""

import random
import re

import pytest
import torch
from kernelgrove.prompts import PromptSettings, Renderer, load_templates
from kernelgrove.schemas import Author, Candidate, Idea, Problem, TensorSpec
from kernelgrove.schemas.tree import Node, SearchTree
from kernelgrove.schemas.varying import SizeRange
from kernelgrove.verify.judge.distributions import harsh_groups
from kernelgrove.verify.judge.modes import Survey
from standins import hardware, problem_code, qualification, verified
from synthetic_runs import verdict as made_up_verdict

PROBLEM = Problem.from_code(problem_code(1))
PLACE = {"search_id": "s", "round": 0, "parent_id": None, "author": Author(kind="model", name="m")}


def rendered(verdict=None, device="cuda", style="guided", **facts):
    idea = Idea(id="i", text="Translate.", category="translation", **PLACE)
    parent = Node(idea, Candidate(id="c", problem_id="p", idea_id="i", code="pass", **PLACE), verdict or verified(2))
    settings = PromptSettings(
        backend="cuda" if device == "cuda" else "cpp", mode="train", precision="fp32", style=style
    )
    facts = qualification(PROBLEM).model_copy(update=facts)
    renderer = Renderer(load_templates(), settings, PROBLEM, facts, hardware(device))
    return "".join(message.content for message in renderer.render("ideas", SearchTree(), parent))


def test_the_figure_on_the_own_draw_stands_beside_the_lowest_when_they_differ():
    verdict = verified(0.6)
    timing = verdict.timing.model_copy(update={"timed_on": "outliers", "by_data": {"own": verified(1.42).timing.eager}})
    text = rendered(verdict.model_copy(update={"timing": timing}))
    assert "a speedup of 0.6 " in text and "(outliers)" in text and "own draw its speedup is 1.42." in text
    assert "own draw its speedup" not in rendered(verdict)


@pytest.mark.parametrize(
    ("trial", "words"),
    [("large", "values up to "), ("offset", "mean of up to "), ("outliers", "outliers up to "), ("negative", "to -")],
)
def test_the_sizes_that_a_model_is_told_are_those_of_the_trials(trial, words):
    survey = Survey()
    survey.operators["amax"] = None
    random.seed(0)
    torch.manual_seed(0)
    draws = torch.empty(200, 16, 64)
    for draw in draws:
        harsh_groups(survey, half=None)[trial][0].redraw(draw)
    told = int(re.search(rf"{words}([\d,]+)", rendered())[1].replace(",", ""))
    assert 0.95 * told < draws.abs().max() <= told


def test_inputs_that_the_reference_updates_are_named():
    assert "Updated in place: input 1, 2.0." in rendered(updated_inputs=("1", "2.0"))
    assert "Updated in place:" not in rendered()


def test_streams_are_mentioned_only_on_a_gpu():
    assert "order of the current stream" in rendered() and "stream" not in rendered(device="cpu")


@pytest.mark.parametrize("style", ["guided", "short"])
def test_sizes_that_vary_are_named_with_the_speedup_at_each(style):
    spec = TensorSpec(name="0", shape=(16, 17, 64), dtype="float32", strides=(1088, 64, 1), axes=("rows", "*", None))
    verdict = made_up_verdict(2.0, by_rows={1: 0.5, 16: 8.0})
    text = rendered(
        verdict, style=style, varying={"rows": SizeRange(1, 64, 16)}, inputs=(spec,), floor_bytes=75_000_000
    )
    assert "[rows, varies (usually 17), 64]" in text and "`rows` from 1 to 64 (usually 16). Read them" in text
    assert "- rows = 1: 2 ms against 1 ms, a speedup of 0.5\n" in text and "600 GB/s, 50% of the ceiling" in text
