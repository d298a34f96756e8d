"""What people do with the report: find a problem, walk its path, take a kernel, and come back by a bookmark."""

import re

import pytest
from browser import node, rows, times
from kernelgrove.export.runs import load_runs
from playwright.sync_api import expect
from synthetic_runs import RunBuilder, kernel, problem

CODE_FITS = "() => ['html', '#code'].map((s) => document.querySelector(s)).every((e) => e.scrollWidth <= e.clientWidth)"


def names(page):
    return [row[0] for row in rows(page, "problems")]


def address(page):
    return "#" + page.evaluate("location.hash.slice(1)")


def test_any_candidate_can_be_copied_downloaded_or_selected(run, show):
    root = run.add(run.search(problem(name="a/b")), kernel(1), 0.5)
    slower = run.add(root, kernel(1, tile=64), 0.4)
    code = "# größe\n" + kernel(2).rstrip()
    failed = run.add(slower, code, "incorrect")
    page = show(run)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("#problems a").click()
    node(page, failed).click()
    page.get_by_role("button", name="Copy source").click()
    expect(page.locator("#source")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == code
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert (download.value.path().read_text(), download.value.suggested_filename) == (code, f"a_b-{failed.id}.py")

    page.evaluate("delete Navigator.prototype.clipboard")
    page.get_by_role("button", name="Copy source").click()
    expect(page.locator("#source")).to_contain_text("Press Ctrl+C")
    page.locator("#code").click()
    page.keyboard.press("Control+a")
    assert page.evaluate("getSelection().toString()") == code


def test_each_source_in_the_example_is_the_very_text(example, show):
    page, runs = show(*example), load_runs(example)
    page.get_by_role("link", name="7_attention_fp16").click()
    expect(page.locator(".node")).to_have_count(22)
    shown = page.evaluate("""() => [...document.querySelectorAll(".node")].map((button) => {
      button.click();
      document.querySelector("#source .tabs").lastChild.click();
      return [button.dataset.id, document.getElementById("code").textContent];
    })""")
    assert all(code == runs.attempts[candidate].code for candidate, code in shown)


def test_a_bookmark_outlives_a_report_with_more_runs(run, tmp_path, show):
    root = run.add(run.search(problem(name="mine"), hardware="B & C"), kernel(1), 0.5)
    run.add(root, kernel(2), 2)
    page = show(run)
    page.get_by_label("Filter").fill("mine")
    page.get_by_role("button", name="over eager").click()
    page.locator("#problems a").click()
    node(page, root).click()
    bookmark = address(page)

    more = RunBuilder(tmp_path / "more", start=9000.0)
    more.add(more.search(problem(name="mine"), hardware="A"), kernel(1), 7)
    for number in range(6):
        more.add(more.search(problem(f"x + {number}", name=f"other {number}"), hardware="B & C"), kernel(1), 3)
    page = show(run.path, more, at=bookmark)
    expect(page).to_have_title(re.compile("^mine · "))
    expect(node(page, root)).to_have_attribute("aria-pressed", "true")
    expect(page.locator("main")).to_contain_text(times("B & C, train mode · best 2.00x"))
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_label("Filter")).to_have_value("mine")
    expect(page.get_by_label("Hardware")).to_have_value("B & C, train mode")
    expect(page.locator("th[aria-sort=descending]")).to_have_text("over eager")
    assert names(page) == ["mine"]

    expect(show(more.path, at=bookmark).locator(".notice")).to_contain_text("not in this report")


def test_the_filter_finds_words_however_they_are_joined_and_sorting_keeps_the_focus(run, show):
    cases = {"5_layer_norm": ("fp32", 1.5), "6_matmul_fp16": ("float16", 0.7), "10_Matmul": ("reduced", 1.005)}
    for number, (name, (precision, compiled)) in enumerate(cases.items()):
        search = run.search(problem(f"x + {number}", name=name, level=number))
        run.add(search, kernel(1), 2, precision=precision, compiled=compiled)
    run.search(problem("x * 0", name="unsolved"))
    page = show(run)
    norm, half, reduced = cases
    for words, found in {
        "layer norm": norm,
        "LayerNorm": norm,
        "matmul fp16": half,
        "reduced": reduced,
        "level 1": half,
    }.items():
        page.get_by_label("Filter").fill(words)
        assert names(page) == [found]
    page.get_by_label("Filter").fill("")

    (button := page.get_by_role("button", name="over compile")).focus()
    page.keyboard.press("Enter")
    assert [row[4][-1] for row in rows(page, "problems")[:3]] == ["▲", "≈", "▼"]
    page.keyboard.press("Enter")
    assert names(page) == [half, reduced, norm, "unsolved"]
    expect(button).to_be_focused()
    assert "↑" in button.evaluate("(button) => getComputedStyle(button, '::after').content")


def test_next_walks_the_winning_path_by_keyboard(run, show):
    path = [run.add(run.search(), kernel(0), 0.5)]
    aside = run.add(path[0], kernel(9), 0.4)
    for seed in (1, 2):
        path.append(run.add(path[-1], kernel(seed), seed))
    page = show(run)
    page.locator("#problems a").click()
    node(page, path[0]).click()
    page.locator("#source").get_by_role("button", name="Next").focus()
    for step in path[1:]:
        page.keyboard.press("Enter")
        expect(node(page, step)).to_have_attribute("aria-pressed", "true")
        expect(page.locator("#code")).to_be_in_viewport()
    expect(page.locator("#node").get_by_role("button", name="Next")).to_be_disabled()
    node(page, aside).click()
    page.locator("#node").get_by_role("button", name="To the best").click()
    assert path[-1].id in address(page)


@pytest.mark.parametrize("width", [1280, 700])
def test_a_click_shows_its_result_with_the_whole_idea_and_a_wide_diff_that_wraps(run, show, width):
    root = run.add(run.search(), kernel(0), 1)
    idea = "\n".join(f"Line {number}." for number in range(40))
    long = run.add(root, kernel(0) + "# " + "x" * 500, 0.9, idea=idea)
    for seed in range(20):
        run.add(root, kernel(seed), "incorrect")
    page = show(run)
    page.set_viewport_size({"width": width, "height": 720})
    page.locator("#problems a").click()
    node(page, long).click()
    expect(page.locator("#node h2")).to_be_in_viewport()
    assert page.locator("#node .text").evaluate("(text) => text.scrollHeight <= text.clientHeight")
    assert page.locator("#code").bounding_box()["width"] > width - 100 and page.evaluate(CODE_FITS)


def test_a_build_error_a_failed_recheck_and_a_faster_rival_are_explained(run, show):
    root = run.add(run.search(), kernel(0), 1.5)
    broken = run.add(root, kernel(1), "build_error", detail='cuda.cu(3): error: identifier "v" is undefined')
    run.recheck(refuted := run.add(root, kernel(2), 9), "incorrect", detail="a race in `apply`")
    lucky = run.add(root, kernel(3), 2.2)
    run.recheck(run.add(root, kernel(4), 2.3), 2, own_draw=6)
    page = show(run)
    assert rows(page, "problems")[0][2:4] == [times("2.00x ▲"), times("6.00x")]
    page.locator("#problems a").click()
    expect(page.locator("#by-data")).to_contain_text(times("own draw 6.00x, outliers 2.00x"))
    expect(page.locator("#why-best")).to_contain_text(times("at 2.20x was measured only once"))
    page.locator("#why-best a").click()
    expect(node(page, lucky)).to_have_attribute("aria-pressed", "true")
    node(page, broken).click()
    expect(page.locator("#node h2")).to_have_text("build error")
    expect(page.locator("#node .detail")).to_contain_text('identifier "v" is undefined')
    expect(node(page, refuted)).to_have_text("failed recheck")
    node(page, refuted).click()
    for text in ("a race in `apply`", "failed when it was checked again", times("9.00x")):
        expect(page.locator("#node")).to_contain_text(text)


def test_a_suspect_is_explained(run, show):
    lucky = run.add(run.add(run.search(), kernel(0), 1.5), kernel(1), 5)
    run.variant(lucky, 64, "incorrect", unsteady=True)
    page = show(run)
    page.locator("#problems a").click()
    expect(node(page, lucky)).to_have_text("suspect")
    node(page, lucky).click()
    expect(page.locator("#node .detail")).to_contain_text("is wrong on some calls")


def test_verdicts_from_before_the_current_checks_are_pointed_out(run, show):
    run.add(run.search(), kernel(0), 2, release="0.1.2")
    page = show(run)
    expect(page.locator(".notice")).to_contain_text("before release 0.2's checks")
    page.locator("#problems a").click()
    expect(page.locator("#node")).to_contain_text("before release 0.2's checks")
