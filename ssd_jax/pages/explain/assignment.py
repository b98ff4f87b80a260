"""Chapter 3: which object each positive prior learns."""

from typing import Any

import numpy as np

from ssd_jax.data.text import count
from ssd_jax.pages.drawing.panels import WHITE, Figure, Key, Mark, Note, Panel, at, window_around
from ssd_jax.pages.explain.study import Chapter, Study

_MOST_RIVALS = 5


def assignment(study: Study) -> Chapter:
    """All positives by their object, and for each object the prior that others want most."""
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
    order = np.argsort(-study.overlaps[:, prior], kind="stable").tolist()
    rivals = [i for place, i in enumerate(order) if place < _MOST_RIVALS or i == index]
    winner = int(study.matches.index[prior]) if study.matches.positive[prior] else None
    return {"prior": prior, "rivals": rivals, "winner": winner}


def _panel(study: Study, index: int, prior: int, rivals: list[int], winner: int | None) -> Panel:
    touched = [i for i in rivals if study.overlaps[i, prior] > 0 or i == index]
    marks = [study.mark(i) for i in reversed(touched)]
    marks.append(Mark(study.corners[prior], WHITE, "dashed"))
    ious = ", ".join(f"{study.overlaps[i, prior]:.2f} with {study.name(i)}" for i in touched[:3])
    return Panel(
        study.picture,
        marks,
        f"Prior {prior:,} learns {'background' if winner is None else study.name(winner)}",
        [Note(f"IoU {ious}")],
        window_around([mark.boxes for mark in marks], margin=0.12),
        veil=0.35,
        when=at(object=index),
    )
