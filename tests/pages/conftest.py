from tests.pages.browser import tab, visit  # noqa: F401
