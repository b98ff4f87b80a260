"""Where in a large picture the window lies that training sees."""

from ssd_jax.data.text import count
from ssd_jax.pages.drawing.panels import GREEN, YELLOW, Figure, Key, Mark, Note, Panel
from ssd_jax.pages.explain.study import Chapter, Study


def window(study: Study) -> Chapter | None:
    """The whole picture, with the window that the next chapters follow."""
    if study.window is None:
        return None
    marks = [Mark(study.whole.boxes, GREEN, "thin"), Mark(study.window, YELLOW)]
    held = f"{len(study.subject.boxes):,} of its {count(len(study.whole.boxes), 'object')}"
    notes = [Note(f"The window holds {held}")]
    panel = Panel(study.whole.picture, marks, "The whole picture", notes, veil=0.25)
    key: Key = [(GREEN, "thin", "an object"), (YELLOW, "bold", "the window")]
    return {"template": "window", "figure": Figure([panel], 1, key)}
