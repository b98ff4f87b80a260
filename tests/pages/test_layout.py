"""The shared style and script, on a page made to be too wide and too crowded."""

import numpy as np
import pytest
from PIL import Image

from ssd_jax.pages.figures import GREEN, Figure, Mark, Panel
from ssd_jax.pages.rendering import render_page
from tests.pages.browser import WIDTHS, assert_usable, table

ROW = ["A class", *["123,456"] * 7]
TEMPLATE = """{% extends "page.html" %}{% import "parts.html" as parts with context %}
{% block body %}<h1>Crowded</h1>{{ parts.figure(figure) }}
<div class="card"><div class="scroll" style="max-height:90px"><table>
<thead><tr>{% for _ in row %}<th>Column {{ loop.index }}</th>{% endfor %}</tr></thead>
<tbody>{% for _ in range(9) %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</tbody></table></div></div>{% endblock %}"""


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_a_crowd_and_a_wide_table_stay_readable(visit, tmp_path, monkeypatch, width):
    (templates := tmp_path / f"crowded{width}" / "templates").mkdir(parents=True)
    (templates / "main.html").write_text(TEMPLATE)
    (templates / "main.css").touch()
    monkeypatch.syspath_prepend(tmp_path)
    corners = np.random.default_rng(0).uniform(0, 0.9, (80, 2))
    marks = [Mark(np.append(low, low + 0.1), GREEN, tag="a long name") for low in corners]
    figure = Figure([Panel(Image.new("RGB", (4, 3)), marks)], 1, [])
    path = tmp_path / "page.html"
    path.write_text(render_page(f"crowded{width}", [], figure=figure, row=ROW), "utf-8")

    page = visit(path, width)
    assert_usable(page)
    assert page.locator(".tag:visible").count() >= (20 if width == 320 else 75)
    assert table(page, ".card") == [ROW] * 9
    name = "(cell) => getComputedStyle(cell, '::before').content"
    assert page.locator("td").last.evaluate(name) == ('"Column 8"' if width == 320 else "none")
    page.locator(".scroll").press("End")
    page.wait_for_function("() => document.querySelector('.scroll').scrollTop > 0")
