from tests.drawing.browser import browser, visit  # noqa: F401
