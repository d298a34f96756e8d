"""Headless Chromium that has no network, for the report's tests and benchmark."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextlib.contextmanager
def offline_browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser.new_context(offline=True, viewport={"width": 1400, "height": 900})
        browser.close()


def rows(page, card):
    return [row.split("\t") for row in page.locator(f"#{card} tbody tr").all_inner_texts()]


def bars(page, card):
    cells = page.locator(f"#{card} .bars > span").all_inner_texts()
    return dict(zip(cells[::3], map(int, cells[2::3]), strict=True))


def node(page, candidate):
    return page.locator(f'[data-id="{candidate.id}"]')


def times(text):
    return text.replace("x", "\N{MULTIPLICATION SIGN}")
