"""Opens pages in headless Chromium."""

import shutil

import pytest

WIDTHS = {"laptop": 1280, "phone": 320}
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Text that leaves the window, unless it lies in a box that scrolls or clips.
_OVERFLOWING = """() => [...document.querySelectorAll("main *")]
    .filter((each) => !each.closest(".scroll *, .matrix *, .panel *"))
    .filter((each) => each.getBoundingClientRect().right > innerWidth + 0.5)
    .map((each) => each.outerHTML.slice(0, 80))"""
# Only a confusion matrix may scroll sideways.
_CUT_TABLES = """() => [...document.querySelectorAll("table:not(.matrix *)")]
    .filter((each) => each.checkVisibility())
    .filter((each) => each.scrollWidth > each.parentElement.clientWidth + 1)
    .map((each) => each.innerText.slice(0, 80))"""
_COVERED_TAGS = """() => [...document.querySelectorAll(".panel")].flatMap((panel) => {
    const tags = [...panel.querySelectorAll(".tag")]
        .filter((tag) => tag.checkVisibility({visibilityProperty: true}))
        .map((tag) => [tag.innerText, tag.getBoundingClientRect()]);
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
    return tags.filter(([, a], i) => tags.slice(0, i).some(([, b]) => meet(a, b)))
        .map(([text]) => text);
})"""
# Words and numbers that lie on two lines. Only a long name may.
_BROKEN_WORDS = r"""() => {
    const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    const range = new Range(), broken = [];
    const wraps = () => new Set([...range.getClientRects()].map(({top}) => top)).size > 1;
    for (let text; (text = texts.nextNode()); ) {
        range.selectNode(text);
        if (!wraps() || !text.parentElement.checkVisibility()) continue;
        const short = text.data.replace(/\S{17,}/g, (name) => " ".repeat(name.length));
        for (const {0: word, index} of short.matchAll(/\w+([.,]\d+)*/g)) {
            range.setStart(text, index);
            range.setEnd(text, index + word.length);
            if (wraps()) broken.push(word);
        }
    }
    return broken;
}"""
# Notes all that a reader can operate or scroll, and crosses off what gets a visible focus.
_WATCH_FOCUS = """() => {
    const scrolls = (each) => /auto|scroll/.test(getComputedStyle(each).overflow)
        && (each.scrollWidth > each.clientWidth + 1 || each.scrollHeight > each.clientHeight + 1);
    window.unreached = new Set([...document.querySelectorAll("main *")]
        .filter((each) => each.checkVisibility() && !each.disabled)
        .filter((each) => scrolls(each) || each.matches("a, input, select, button, summary")));
    addEventListener("focusin", ({target}) => {
        if (getComputedStyle(target).outlineStyle !== "none") unreached.delete(target);
    });
    document.body.tabIndex = -1;
    document.body.focus();
    return unreached.size;
}"""


@pytest.fixture(scope="module")
def tab():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser.new_page(offline=True)


@pytest.fixture
def visit(tab):
    """Opens a file. Afterwards, the page must have asked for nothing else and logged no error."""
    files, requests, errors = set(), set(), []
    listeners = {
        "request": lambda request: requests.add(request.url),
        "console": lambda message: errors.append(message.text),
        "pageerror": lambda error: errors.append(error),
    }

    def open_page(path, width=WIDTHS["laptop"]):
        tab.set_viewport_size({"width": width, "height": 800})
        files.add(path.as_uri())
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert {url for url in requests if not url.startswith("data:")} == files
    assert errors == []


def assert_legible(page):
    """Nothing is cut off, covered or broken apart."""
    faults = [*map(page.evaluate, (_OVERFLOWING, _CUT_TABLES, _COVERED_TAGS, _BROKEN_WORDS))]
    assert not any(faults), f"At {page.viewport_size['width']} pixels: {faults}"


def assert_usable(page):
    """The page is legible, and Tab reaches every control and all that scrolls."""
    assert_legible(page)
    for _ in range(page.evaluate(_WATCH_FOCUS)):
        page.keyboard.press("Tab")
    assert page.evaluate("() => [...unreached].map((each) => each.outerHTML.slice(0, 80))") == []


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
