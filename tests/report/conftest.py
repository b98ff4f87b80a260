from tests.drawing.browser import tab, visit  # noqa: F401
