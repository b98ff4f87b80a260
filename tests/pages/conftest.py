from tests.pages.drawing.browser import tab, visit  # noqa: F401
