"""Tells the user what is wrong with a data set."""

import logging
from collections.abc import Sequence

from ssd_jax.core.errors import UserError
from ssd_jax.data.example import Dataset, Problem
from ssd_jax.data.text import count, printable

_NOTES_SHOWN = 5

log = logging.getLogger(__name__)


def require_usable(dataset: Dataset) -> None:
    """Raise one error that lists every fatal problem, or else log the first few of the others."""
    if fatal := [problem for problem in dataset.problems if problem.fatal]:
        raise UserError("\n".join(["The data cannot be used as it is:", *describe(fatal)]))
    if notes := describe(dataset.problems):
        if len(notes) > _NOTES_SHOWN:
            rest = count(len(notes) - _NOTES_SHOWN, "more note")
            notes[_NOTES_SHOWN:] = [f"  and {rest}: see ssd-jax check"]
        log.info("\n".join(["Notes on the data:", *notes]))


def describe(problems: Sequence[Problem]) -> list[str]:
    """Return an indented line for each problem."""
    return [printable(f"  {problem.file}: {problem.message}") for problem in problems]
