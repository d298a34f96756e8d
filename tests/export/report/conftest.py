import pytest
from browser import CHROMIUM, offline_browser
from kernelgrove.export import write_report
from synthetic_runs import RunBuilder


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with offline_browser() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some runs. The test fails if the page complains, or asks for anything but itself."""
    page, file, trouble = browser.new_page(), tmp_path / "report.html", []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda request: request.url.startswith(file.as_uri()) or trouble.append(request.url))

    def show(*runs, at=""):
        write_report([run.save() if isinstance(run, RunBuilder) else run for run in runs], file)
        page.goto("about:blank")
        page.goto(file.as_uri() + at)
        page.wait_for_selector("h1")
        return page

    yield show
    page.close()
    assert trouble == []
