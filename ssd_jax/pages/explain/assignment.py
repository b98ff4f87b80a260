"""Which object each positive prior learns."""

from typing import Any

import numpy as np

from ssd_jax.data.text import count
from ssd_jax.pages.drawing.panels import WHITE, Figure, Key, Mark, Note, Panel, at, window_around
from ssd_jax.pages.explain.study import Chapter, Study

_MOST_RIVALS = 5


def assignment(study: Study) -> Chapter | None:
    """All positives by their object, and for each object the prior that others want most."""
    if not study.call("matcher"):
        return None
    everyone = range(len(study.subject.boxes))
    learners = [study.learners(index) for index in everyone]
    marks = [Mark(study.corners[learners[i]], study.colour(i), "thin") for i in everyone]
    marks += study.marks()
    note = Note(f"{count(sum(map(len, learners)), 'prior')}, each in the colour of its object")
    contests = [_contest(study, index) for index in study.choices]
    panels = [Panel(study.picture, marks, "The positive priors", [note], veil=0.6)]
    panels += [_panel(study, index, **contest) for index, contest in enumerate(contests)]
    key: Key = [(WHITE, "bold", "an object"), (WHITE, "thin", "a positive prior")]
    key += [(WHITE, "dashed", "the one prior")]
    return {
        "template": "assignment",
        "figure": Figure(panels, 2, key),
        "contests": contests,
        "learners": [len(each) for each in learners],
    }


def _contest(study: Study, index: int) -> dict[str, Any]:
    """The object's positive prior that overlaps another object most, or else its best prior."""
    own = study.overlaps[index]
    candidates = study.learners(index)
    if len(candidates) == 0:
        candidates = np.array([own.argmax()])
    rivalry = np.delete(study.overlaps[:, candidates], index, axis=0).max(axis=0, initial=0)
    prior = candidates[np.lexsort((own[candidates], rivalry))[-1]]
    ious = study.overlaps[:, prior]
    order = np.argsort(-ious, kind="stable").tolist()
    rivals = [i for i in order if i == index or (i in order[:_MOST_RIVALS] and ious[i] > 0)]
    winner = int(study.matches.index[prior]) if study.matches.positive[prior] else None
    return {"prior": prior, "rivals": rivals, "winner": winner}


def _panel(study: Study, index: int, prior: int, rivals: list[int], winner: int | None) -> Panel:
    marks = [study.mark(i) for i in rivals]
    marks.append(Mark(study.corners[prior], WHITE, "dashed"))
    ious = ", ".join(f"{study.overlaps[i, prior]:.2f} with {study.name(i)}" for i in rivals[:3])
    return Panel(
        study.picture,
        marks,
        f"Prior {prior:,} learns {'background' if winner is None else study.name(winner)}",
        [Note(f"IoU {ious}")],
        window_around([mark.boxes for mark in marks], margin=0.12),
        veil=0.35,
        when=at(object=index),
    )
