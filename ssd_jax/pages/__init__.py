"""The HTML pages of `explain`, `check --report` and `evaluate --report`.

Each page has a subpackage. They describe what to show with `figures`, which `rendering` turns into
HTML and `png` into an image.
"""
