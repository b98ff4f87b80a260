"""Opens pages in headless Chromium."""

import os
import shutil

import pytest

WIDTHS = {"laptop": 1280, "phone": 360}
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Text that leaves the window, unless it lies in a box that scrolls or clips.
OVERFLOWING = """() => [...document.querySelectorAll("main *")]
    .filter((each) => !each.closest(".scroll *, .matrix *, .panel *"))
    .filter((each) => each.getBoundingClientRect().right > innerWidth + 0.5)
    .map((each) => each.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.fspath(program), args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards, the page must have asked for nothing else and logged no error."""
    context, files, requests, errors = browser.new_context(offline=True), set(), set(), []

    def open_page(path, width=WIDTHS["laptop"]):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda request: requests.add(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        files.add(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert {url for url in requests if not url.startswith("data:")} == files
    assert errors == []


def slide(page, name, text):
    """Moves a slider by keyboard until its label reads `text`."""
    slider = page.locator(f"input[data-control={name}]")
    texts = page.locator(f"input[data-control={name}] + output span").all_text_contents()
    distance = texts.index(text) - int(slider.input_value())
    slider.focus()
    for _ in range(abs(distance)):
        page.keyboard.press("ArrowRight" if distance > 0 else "ArrowLeft")
    assert page.locator(f"input[data-control={name}] + output").inner_text().strip() == text


def table(page, selector):
    """The visible text of each cell, by row."""
    return page.locator(f"{selector} tbody tr:visible").evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText.trim()))"
    )


def number(text):
    return float(text.replace(",", "").replace("−", "-"))


def drawn(panel, style):
    """How many boxes of a style a panel shows."""
    return panel.locator(f"path.{style}").evaluate_all(
        """(paths) => paths.filter((path) => getComputedStyle(path).display !== "none")
            .reduce((sum, path) => sum + path.getAttribute("d").split("M").length - 1, 0)"""
    )
