"""What each config takes, and what the filters leave."""

import pytest
from kernelgrove.schemas import InputError
from kernelgrove.schemas.rows import CONFIGS
from kernelgrove.verify import extract_code
from synthetic_runs import RULES, kernel, problem

TRAINING = ("trajectories", "sft", "dpo", "repair")


def text(messages):
    return "\n".join(message["content"] for message in messages)


def test_a_step_holds_its_evidence(export, run):
    root = run.add(run.search(), kernel(1), 0.5)
    step = run.add(root, kernel(2), 1.6, idea="Use vector loads.", share=0.9)
    for outcome in (3.0, 0.7, "incorrect", "harness_error"):
        run.branch(step, kernel(outcome), outcome)
    run.recheck(step, 1.5, share=0.8)
    (row,) = (row for row in export(run)["steps"] if row["id"] == step.id)
    expected = {
        "problem": problem().code,
        "parent_id": root.id,
        "parent_kernel": kernel(1),
        "idea": "Use vector loads.",
        "kernel": kernel(2),
        "speedup": 1.5,
        "gain": 3.0,
        "beats_parent": True,
        "own_kernel_share": 0.8,
        "rechecked": True,
        "siblings": {"judged": 3, "verified": 2, "faster": 1},
    }
    assert {column: row[column] for column in expected} == expected
    assert row["vs_eager"]["low"] < 1.5 < row["vs_eager"]["high"]


def test_trajectories_end_at_their_best_step(export, run):
    root = run.add(run.search(), kernel(0), 0.5)
    middle = run.add(root, kernel(1), 1.5, idea="First.")
    end, side = run.add(middle, kernel(2), 3.0, idea="Second."), run.add(root, kernel(3), 1.2)
    run.add(end, kernel(4), "incorrect")
    run.add(run.add(end, kernel(5), 0.3), kernel(6), 2.5)
    run.add(side, kernel(7), 1.21)
    longest, other = export(run, min_speedup=1)["trajectories"]
    assert [step["id"] for step in other["steps"]] == [root.id, side.id]
    assert [(step["kernel"], step["speedup"]) for step in longest["steps"]] == [
        (kernel(0), 0.5),
        (kernel(1), 1.5),
        (kernel(2), 3.0),
    ]
    messages = longest["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * 3
    assert messages[3]["content"] == f"Idea: First.\n\n```python\n{kernel(1)}```"
    assert "a speedup of 1.5 " in messages[4]["content"]


def test_sft_takes_translations_and_real_gains(export, run):
    root = run.add(run.search(), kernel(0), 0.5)
    better = run.add(root, kernel(1), 0.6)
    run.add(root, kernel(2), 0.4)
    run.add(root, kernel(3), 0.6, noise=0.3)
    run.add(root, kernel(4), 0.508, noise=0.0)
    exported = export(run)
    assert exported.ids("sft") == {root.id, better.id}
    assert exported.dropped("sft") == {"no_gain": 3}


def test_prompts_show_the_problem_and_the_parent_and_no_other_kernel(export, run):
    bank = kernel(1) + kernel(2) + "FROM THE BANK"
    root = run.add(run.search(), kernel(0), 1.0, shown=bank)
    middle = run.add(root, kernel(1), 2.0, idea="A telling idea.", shown=bank)
    run.add(middle, kernel(2), 3.0, shown=bank)
    exported = export(run)
    prompts = [text(row["prompt"]) for row in (*exported["sft"], *exported["rl"])]
    assert [[seed for seed in range(3) if kernel(seed) in prompt] for prompt in prompts] == [[1], [0], [], []]
    for prompt in prompts:
        assert problem().code in prompt and "Made-up GPU" in prompt
        assert "FROM THE BANK" not in prompt and "A telling idea." not in prompt


@pytest.mark.parametrize("ending", ["", "# A fence, ```python, in a comment.\n"])
def test_the_reward_function_would_find_the_very_kernel_in_a_completion(export, run, ending):
    run.add(run.search(), kernel(0) + ending, 1.0, reasoning=f"A draft:\n```python\n{kernel(1)}```")
    assert extract_code(text(export(run, reasoning=True)["sft"][0]["completion"])) == kernel(0) + ending


def test_reasoning_comes_on_request(export, run):
    run.add(run.search(), kernel(0), 1.0, reasoning="One thread an element.")
    assert text(export(run)["sft"][0]["completion"]).startswith("```python")
    completion = text(export(run, reasoning=True)["sft"][0]["completion"])
    assert completion.startswith("<think>\nOne thread an element.\n</think>\n\n```python")


@pytest.mark.parametrize(
    ("sibling", "paired"),
    [
        (1.5, True),
        (1.93, False),
        ("incorrect", True),
        ("tampered", True),
        ("build_error", True),
        ("unverifiable", False),
        ("harness_error", False),
    ],
)
def test_dpo_pairs_only_a_clear_difference(export, run, sibling, paired):
    root = run.add(run.search(), kernel(0), 1.0)
    chosen = run.add(root, kernel(1), 2.0)
    rejected = run.branch(chosen, kernel(2), sibling)
    run.add(chosen, kernel(3), "incorrect")  # a child, not a sibling
    rows = export(run)["dpo"]
    assert [(row["chosen_id"], row["rejected_id"]) for row in rows] == [(chosen.id, rejected.id)] * paired
    for row in rows:
        assert [kernel(seed) in text(row[part]) for seed, part in enumerate(("prompt", "chosen", "rejected"))] == [
            1
        ] * 3


def test_dpo_prefers_the_same_idea_and_uses_a_kernel_once(export, run):
    search = run.search()
    stranger = run.add(search, kernel(0), "incorrect")
    run.branch(stranger, kernel(0), "incorrect")
    best, second, _ = (run.add(search, kernel(seed), speedup) for seed, speedup in ((1, 2.02), (2, 2.01), (3, 2.0)))
    twin = run.branch(best, kernel(4), "incorrect")
    pairs = [(row["chosen_id"], row["rejected_id"]) for row in export(run)["dpo"]]
    assert pairs == [(best.id, twin.id), (second.id, stranger.id)]


def test_code_with_both_verdicts_is_never_rejected(export, run):
    run.add(run.search(), kernel(0), 2.0)
    run.add(run.search(), kernel(1), 2.0)
    run.add(run.search(), kernel(1), "timeout")
    assert export(run)["dpo"] == []


def test_repair_holds_the_failure_its_feedback_and_the_fix(export, run):
    first = run.add(run.search(), kernel(0), "build_error")
    second = run.branch(first, kernel(1), "incorrect", repair=True, detail="the last element is off")
    fix = run.branch(second, kernel(2), 1.0, repair=True)
    run.branch(run.branch(first, kernel(3), "harness_error"), kernel(4), 1.0, repair=True)
    exported = export(run)
    (row,) = exported["repair"]
    assert (row["id"], row["failed_id"], row["feedback"]) == (fix.id, second.id, "the last element is off")
    assert [message["role"] for message in row["prompt"]] == ["user", "assistant", "user"]
    assert kernel(1) in row["prompt"][1]["content"] and row["feedback"] in row["prompt"][2]["content"]
    assert kernel(2) in text(row["completion"]) and kernel(2) not in text(row["prompt"])
    assert exported.dropped("repair") == {"incorrect": 1, "nothing_to_repair": 1}


def test_rl_has_each_verifiable_problem_once(export, run):
    run.add(run.search(), kernel(0), 2.0)
    run.search()
    run.search(unsolved := problem("x + 1"))
    run.search(problem("x * 0"), verifiable=False)
    exported = export(run)
    assert {row["problem"]: row["best_speedup"] for row in exported["rl"]} == {problem().code: 2.0, unsolved.code: None}
    assert (len(exported["rl"]), exported.dropped("rl")) == (2, {"unverifiable": 1})


def test_faults_that_are_not_the_candidates_have_no_label(export, run):
    search = run.search()
    for outcome in (1.0, "incorrect", "unverifiable", "harness_error"):
        run.add(search, kernel(outcome), outcome)
    assert [row["label"] for row in export(run)["attempts"]] == [True, False, None, None]


def test_a_sweep_with_an_unsteady_variant_has_no_label_and_teaches_nothing(export, run):
    root = run.add(run.search(), kernel(0), 1.0)
    lucky = run.add(root, kernel(1), 5.0)
    racy = run.variant(lucky, 64, "incorrect", unsteady=True)
    exported = export(run)
    labels = {row["id"]: (row["status"], row["label"]) for row in exported["attempts"]}
    assert labels == {root.id: ("verified", True), lucky.id: ("suspect", None), racy.id: ("incorrect", False)}
    assert exported.ids("steps") == exported.ids("sft") == {root.id} and exported["dpo"] == []
    assert exported.dropped("steps") == {"suspect": 1, "spare_variant": 1}


def test_an_older_verdict_that_a_new_one_refutes_is_a_failed_recheck(export, run):
    run.add(run.search(), kernel(0), 1.0)
    run.add(run.search(), kernel(1), 2.0, release="0.1.2")
    run.add(run.search(), kernel(1), "incorrect")
    assert export(run).dropped("steps") == {"failed_recheck": 1, "incorrect": 1}


def test_a_winner_that_fails_its_recheck_teaches_nothing(export, run):
    root = run.add(run.search(), kernel(0), 1.0)
    racy = run.add(root, kernel(1), 5.0)
    child = run.add(racy, kernel(2), 6.0)
    run.recheck(racy, "incorrect")
    exported = export(run)
    assert exported.parents() == {root.id: None, child.id: root.id}
    assert (exported.dropped("steps"), exported["steps"][0]["gain"]) == ({"failed_recheck": 1}, None)
    assert (exported.ids("sft"), exported["trajectories"]) == ({root.id}, [])


def test_rule_written_rows_yield_to_model_written_ones(export, run):
    def grow(search, **author):
        failed = run.add(search, kernel(0), "incorrect", **author)
        return run.branch(failed, kernel(1), 1.0, repair=True)

    grow(run.search(), author=RULES)
    assert [len(export(run)[config]) for config in TRAINING] == [1] * 4
    grow(run.search(modelled := problem("x + 1")))
    exported = export(run)
    assert [[row["problem_id"] for row in exported[config]] for config in TRAINING] == [[modelled.id]] * 4
    assert (len(exported["steps"]), len(exported["attempts"])) == (2, 4)
    assert [len(export(run, include_rules=True)[config]) for config in TRAINING] == [2] * 4
    assert len(export(run, authors=("rules",))["sft"]) == 1
    assert len(export(run, exclude=(modelled,))["sft"]) == 1


@pytest.mark.parametrize("twin", [kernel(1) + "# the same\n", kernel(1, tile=128)], ids=["renamed", "near"])
def test_a_winner_that_was_measured_again_outlives_its_lucky_twin(export, run, twin):
    search = run.search()
    winner = run.add(search, kernel(1), 2.1)
    run.add(search, twin, 2.02)
    run.recheck(winner, 2.0)
    assert [(row["id"], row["speedup"]) for row in export(run)["steps"]] == [(winner.id, 2.0)]


@pytest.mark.parametrize(
    ("setting", "middle", "reason"),
    [
        ({"min_speedup": 1}, {"outcome": 0.9}, "min_speedup"),
        ({"min_own_share": 0.5}, {"outcome": 2.0, "share": 0.4}, "min_own_share"),
        ({"min_own_share": 0.5}, {"outcome": 2.0, "share": None}, "min_own_share"),
        ({"precisions": ("fp32",)}, {"outcome": 2.0, "precision": "reduced"}, "precision"),
        ({"authors": ("made-up-model",)}, {"outcome": 2.0, "author": RULES}, "author"),
        ({"max_per_problem": 2}, {"outcome": 0.9}, "max_per_problem"),
    ],
)
def test_a_filter_drops_a_step_and_lineage_closes_over_it(export, run, setting, middle, reason):
    root = run.add(run.search(), kernel(0), 1.0)
    end = run.add(run.add(root, kernel(1), **middle), kernel(2), 3.0)
    exported = export(run, **setting)
    assert exported.parents() == {root.id: None, end.id: root.id}
    assert (exported.dropped("steps"), exported.ids("sft")) == ({reason: 1}, {root.id, end.id})
    assert set(exported.parents("attempts").values()) <= {None, *exported.ids("attempts")}
    assert len(exported["trajectories"]) == (reason not in ("precision", "author"))


@pytest.mark.parametrize(
    ("setting", "licence", "reason"),
    [
        ({"levels": (2,)}, None, "level"),
        ({"exclude": (problem(size=7),)}, None, "excluded"),
        ({}, "evaluation-only", "evaluation_only"),
    ],
)
def test_a_barred_problem_is_in_no_config(export, run, setting, licence, reason):
    for each in (problem(level=1, license=licence), kept := problem("x + 1", level=2)):
        fix = run.branch(run.add(run.search(each), kernel(0), "incorrect"), kernel(1), 1.0, repair=True)
        run.add(fix, kernel(2), 2.0)
    exported = export(run, **setting)
    for config in CONFIGS:
        assert {row["problem_id"] for row in exported[config]} == {kept.id}
        considered = {"steps": 3, "attempts": 3, "repair": 1, "rl": 1, "ideas": 0}.get(config, 2)
        assert exported.dropped(config).get(reason, 0) == considered


def test_a_misspelt_author_is_an_error(export, run):
    run.add(run.search(), kernel(0), 1.0)
    with pytest.raises(InputError, match="no kernel here is by gpt; the authors are: made-up-model, model"):
        export(run, authors=("gpt",))


def test_a_recheck_that_could_not_verify_the_problem_changes_nothing(export, run):
    run.recheck(run.add(run.search(), kernel(0), 2.0), "unverifiable")
    assert [(row["speedup"], row["rechecked"]) for row in export(run)["steps"]] == [(2.0, False)]


def test_an_idea_that_paid_is_a_row_once_and_says_only_what_its_prompt_shows(export, run):
    root = run.add(run.search(), kernel(0), 2.0)
    best = run.add(root, kernel(1), 4.0, idea="It takes 0.5 ms. Fuse it. Expect 0.3 ms. An earlier attempt spilled.")
    run.branch(best, kernel(2), 3.0)
    run.add(root, kernel(3), 1.0, idea="This did harm.")
    run.add(root, kernel(4), 5.0, idea="Go from 9 ms to 8 ms.")
    run.recheck(root, 2.1)
    exported = export(run)
    (row,) = exported["ideas"]
    assert (row["id"], text(row["completion"])) == (best.id, "Idea: It takes 0.5 ms. Fuse it.")
    assert "It takes 0.5 ms" in text(row["prompt"]) and exported.dropped("sft") == {"no_gain": 1, "no_idea": 1}
    assert "Expect 0.3 ms" in next(row["idea"] for row in exported["steps"] if row["id"] == best.id)


def test_a_kernel_that_leaves_the_work_to_pytorch_is_no_lesson(export, run):
    failed = run.add(run.search(), kernel(0), "incorrect")
    run.branch(failed, kernel(1), 1.0, repair=True, share=0.02)
    exported = export(run)
    assert [exported.dropped(config) for config in TRAINING] == [{"mostly_pytorch": 1}] * 4
    assert len(exported["steps"]) == 1
    assert [len(export(run, include_mostly_pytorch=True)[config]) for config in TRAINING] == [1] * 4


def test_rows_carry_their_length_and_can_be_filtered_by_it(export, run):
    short = run.add(run.search(), kernel(0), 2.0)
    run.branch(short, kernel(1, lines=200), 1.0)
    exported = export(run)
    lengths = [len(text(row["prompt"]) + text(row["completion"])) for row in exported["sft"]]
    assert [row["length"] for row in exported["sft"]] == lengths and exported["dpo"][0]["length"] == lengths[1]
    assert f"| `sft` | {lengths[0]:,} | " in (exported.folder / "README.md").read_text()
    fitted = export(run, max_length=lengths[0])
    assert (fitted.ids("sft"), fitted.dropped("sft"), fitted["dpo"]) == ({short.id}, {"max_length": 1}, [])


def test_the_card_keeps_the_users_text_beside_fresh_figures(export, run):
    root = run.add(run.search(), kernel(0), 1.0)
    out = export(run).folder
    (out / "ABOUT.md").write_text("## Why\r\n\r\nFor {{ our }} caf\u00e9.\r\n", "utf-8-sig")
    run.add(root, kernel(1), 2.0, idea="Use vector loads.")
    export(run, out=out)
    card = (out / "README.md").read_text("utf-8")
    assert "\n## Why\n\nFor {{ our }} caf\u00e9.\n" in card and "2 verified steps" in card
    assert "\n    Idea: Use vector loads.\n" in card
    (out / "ABOUT.md").write_text("caf\u00e9", "utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        export(run, out=out)


def test_a_sweep_gives_one_step_and_counts_against_nobody(export, run):
    written = run.add(run.search(), kernel(1), 1.0)
    _, best, *_ = (run.variant(written, *each) for each in ((32, 1.2), (64, 1.5), (128, 0.5), (512, "build_error")))
    child = run.add(best, kernel(2), 2.0)
    run.variant(child, 64, 2.01)
    other = run.add(written, kernel(3), 1.3)
    exported = export(run, authors=("model",))

    assert exported.parents() == {written.id: None, best.id: written.id, child.id: best.id, other.id: written.id}
    assert exported.ids("sft") == exported.ids("steps") and exported.ids("ideas") == {child.id, other.id}
    assert exported.dropped("steps") == {"spare_variant": 4} and len(exported["attempts"]) == 8
    assert [row["chosen_id"] for row in exported["dpo"]] == [best.id]
    assert [row["siblings"]["judged"] for row in exported["steps"] if row["id"] == other.id] == [0]
    assert [step["author"]["kind"] for step in exported["trajectories"][0]["steps"]] == ["model", "sweep", "model"]
    assert [*exported.summary.funnel.values()][2:] == [3, 3, 3, 3, 5]


def test_rows_know_the_sizes_that_vary(export, run, load):
    run.add(run.search(varying={"rows": (1, 64, 16)}), kernel(1), 2.0, by_rows={1: 0.5, 16: 4.0, 64: 4.0})
    (row,) = load(export(run).folder, "sft", split="train")
    assert (row["varying"], row["worst_size_speedup"]) == ([{"name": "rows", "low": 1, "high": 64, "usual": 16}], 0.5)
    assert "`rows` from 1 to 64" in text(row["prompt"])
