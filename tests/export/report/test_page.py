"""The report, as Chromium shows it."""

import json

import pytest
from browser import bars, node, rows, times
from kernelgrove.cli.main import app
from kernelgrove.export import export_dataset, write_report
from kernelgrove.export.report import page as report_page
from kernelgrove.schemas import InputError, Problem
from playwright.sync_api import expect
from synthetic_runs import RunBuilder, grown_run, kernel, problem
from typer.testing import CliRunner

MARKUP = '</script><img src=x onerror="document.title=1"><b id=bold>{{ 1 + 1 }}</b><!--'
POINTS_BEHIND_BOXES = """() => {
  const boxes = [...document.querySelectorAll(".idea")].map((box) => box.getBoundingClientRect());
  const points = [...document.querySelectorAll(".tree path")].flatMap((path) =>
    Array.from({ length: path.getTotalLength() }, (_, at) =>
      path.getPointAtLength(at).matrixTransform(path.getScreenCTM())));
  return points.filter(({ x, y }) =>
    boxes.some((box) => x > box.left + 1 && x < box.right - 1 && y > box.top && y < box.bottom)).length;
}"""


def test_the_overview_counts_every_problem_and_trusts_the_recheck(run, show):
    root = run.add(run.search(problem("x + 1", name="fast", level=1)), kernel(1), 0.5)
    run.add(root, kernel(2), "build_error")
    run.recheck(run.add(root, kernel(3), 9), 4)
    run.add(run.search(problem("x + 2", name="slow", level=1)), kernel(4), 0.25)
    run.branch(run.add(run.search(problem("x + 3", name="failed", level=2)), kernel(5), "incorrect"), kernel(6), None)
    run.search(problem("x * 0", name="constant", level=2), verifiable=False)
    page = show(run)

    assert rows(page, "scores") == [
        ["level 1", "2", "100%", "50%", "50%", "50%", times("1.00x"), times("2.00x")],
        ["level 2", "2", "0%", "0%", "0%", "0%", "\N{EN DASH}", times("1.00x")],
        ["all", "4", "50%", "25%", "25%", "25%", times("1.00x"), times("1.41x")],
    ]
    assert page.locator("#scores polyline").count() == 3
    assert list(bars(page, "funnel").values()) == [6, 5, 6, 4, 3, 3]
    tokens, _, seconds = rows(page, "funnel")
    assert (tokens, seconds) == (["tokens", "6,000", "2,000"], ["GPU seconds", "2.8", "0.933"])
    assert bars(page, "failures") == {"build_error": 1, "incorrect": 1}
    assert bars(page, "rounds") == {"round 0": 1, "round 1": 1}
    assert rows(page, "categories") == [["compute", "2", "1 (50%)", times("8.00x"), "1"]]
    expect(page.locator(".notice")).to_contain_text("wait for a verdict")

    page.get_by_role("button", name="torch.compile").click()
    expect(page.locator("#scores")).to_contain_text("No kernel was timed against this baseline")
    page.get_by_role("button", name="over eager").click()
    assert [row[0] for row in rows(page, "problems")[:2]] == ["fast", "slow"]
    page.get_by_label("Filter").fill("const")
    page.locator("#problems a").click()
    expect(page.locator("main")).to_contain_text("The problem")
    expect(page.locator("main")).to_contain_text("unverifiable")


def test_a_click_on_a_node_shows_its_idea_verdict_and_diff(run, show):
    root = run.add(run.search(), kernel(1), 0.5)
    failed = run.add(root, kernel(1, tile=7), "incorrect", idea="Use odd tiles.", detail="off by 3")
    best = run.branch(failed, kernel(1, tile=64), 2, repair=True)
    run.add(root, None, "no_code")
    page = show(run)
    page.locator("#problems a").click()

    expect(page.locator(".node.winning")).to_have_text([times("0.50x"), times("★ ↻ 2.00x")])
    expect(page.locator(".tree path")).to_have_count(2)
    expect(page.locator(".tree path.winning")).to_have_count(1)
    expect(node(page, best)).to_have_attribute("aria-pressed", "true")
    node(page, failed).click()
    for text in ("Use odd tiles.", "incorrect", "off by 3"):
        expect(page.locator("#node")).to_contain_text(text)
    expect(page.locator("#code .removed")).to_have_text(["-constexpr int TILE = 256;"])
    expect(page.locator("#code .added")).to_have_text(["+constexpr int TILE = 7;"])
    page.get_by_role("link", name="parent").click()
    assert page.locator("#code").text_content() == kernel(1)
    page.get_by_role("button", name="no code").click()
    expect(page.locator("#code")).to_have_count(0)
    page.locator("#by-round circle").last.click()
    expect(page.locator("#node h2")).to_contain_text(times("4.00x its parent"))
    page.go_back()
    expect(page.locator("#problems")).to_be_visible()


def test_what_a_model_wrote_stays_text_and_private_paths_stay_out(run, show):
    root = run.add(run.search(Problem.from_code(f"# {MARKUP}", MARKUP), hardware=MARKUP), kernel(1), 0.5)
    failed = run.add(root, f"# {MARKUP}\ud800", "build_error", idea=MARKUP, detail=f"{MARKUP} /home/someone/a.cu")
    run.branch(failed, kernel(2), 2)
    page = show(run)
    expect(page.locator("#problems a")).to_have_text(MARKUP)
    assert page.locator("img, #bold").count() == 0
    page.locator("#problems a").click()
    node(page, failed).click()
    for part in ("#node .text", "#node .detail", "#code", "h1"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert page.locator("img, #bold").count() == 0 and "someone" not in page.content()


def test_runs_on_other_hardware_are_never_mixed(run, tmp_path, show):
    other = RunBuilder(tmp_path / "other", start=9000.0)
    run.add(run.search(hardware="A"), kernel(1), 2)
    other.add(other.search(hardware="B"), kernel(1), 3)
    page = show(run, other)
    for choice, speedup in ((1, "3.00x"), (0, "2.00x"), (1, "3.00x")):
        page.get_by_label("Hardware").select_option(index=choice)
        expect(page.locator("#problems tbody tr")).to_contain_text([times(speedup)])
        expect(page.get_by_label("Hardware")).to_have_value(f"{'AB'[choice]}, train mode")


def test_a_large_run_keeps_its_winning_paths_and_says_what_is_left_out(tmp_path, show, monkeypatch):
    monkeypatch.setattr(report_page, "CODE_CHARACTERS", 1)
    run = grown_run(tmp_path / "run", problems=2)
    page = show(run)
    assert bars(page, "funnel")["dataset rows"] == export_dataset([run], tmp_path / "dataset").configs["steps"].rows
    expect(page.locator(".notice")).to_contain_text("is left out")
    page.locator("#problems a").first.click()
    expect(page.locator(".node")).to_have_count(32)
    for button in page.locator(".node.winning").all():
        button.click()
        expect(page.locator("#code")).not_to_be_empty()
    page.locator(".node.bad").first.click()
    expect(page.locator("#source")).to_contain_text("left out")


def test_in_the_example_no_edge_passes_behind_a_box_and_a_long_idea_leaves_the_verdict_in_sight(example, show):
    page = show(*example)
    assert rows(page, "funnel")[0][0] == "tokens, estimated"
    page.get_by_role("link", name="7_attention_fp16").click()
    expect(page.locator(".tree path")).to_have_count(10)
    expect(page.locator("#node tbody tr").first).to_be_in_viewport()
    assert page.evaluate(POINTS_BEHIND_BOXES) == 0


def test_a_run_that_has_only_begun(run, show):
    expect(show(run).locator("h1")).to_have_text("No problem has been started yet")


def test_the_command_writes_into_the_run_and_refuses_other_files(run):
    done = CliRunner().invoke(app, ["report", str(run.save()), "--json"])
    assert json.loads(done.stdout) == {"out": str(run.path / "report.html")} and (run.path / "report.html").is_file()
    with pytest.raises(InputError, match=r"ends in \.html"):
        write_report([run.path], run.path / "log/000001.jsonl")
    with pytest.raises(InputError, match="is not a run"):
        write_report([run.path / "absent"], run.path / "report.html")


def test_a_sweep_is_one_box_and_each_size_has_its_speedup(run, show):
    written = run.add(run.search(varying={"rows": (1, 64, 16)}), kernel(1), 1.0)
    run.variant(written, 512, "build_error")
    tuned = run.variant(written, 64, 1.5)
    run.add(tuned, kernel(2), 2.0, by_rows={1: 0.5, 64: 8.0})
    page = show(run)
    assert bars(page, "failures") == {} and bars(page, "funnel")["variants from sweeps"] == 2
    assert ["sweeps", "1", "1 (100%)", times("1.50x"), "1"] in rows(page, "categories")

    page.locator("#problems a").click()
    expect(page.locator("main")).to_contain_text(
        "2 of 2 candidates verified · 2 variants from sweeps · rows from 1 to 64"
    )
    assert [row[::2] for row in rows(page, "by-size")] == [["rows 1", times("0.50x")], ["rows 64", times("8.00x")]]
    assert page.locator(".sweep .node").count() == 2
    node(page, tuned).click()
    expect(page.locator("#node")).to_contain_text("Change TILE to 64.")
