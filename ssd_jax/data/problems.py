"""Text about users' files: problems, counts and tables, safe to print."""

import logging
from collections.abc import Sequence

from rich.cells import cell_len

from ssd_jax.data.example import Dataset, Problem
from ssd_jax.errors import UserError

_NOTES_SHOWN = 5


def require_usable(dataset: Dataset) -> None:
    """Raise one error that lists every fatal problem, or else log the first few of the others."""
    if fatal := [problem for problem in dataset.problems if problem.fatal]:
        raise UserError("\n".join(["The data cannot be used as it is:", *describe(fatal)]))
    if notes := describe(dataset.problems):
        if len(notes) > _NOTES_SHOWN:
            notes[_NOTES_SHOWN:] = [f"  and {len(notes) - _NOTES_SHOWN:,} more: see ssd-jax check"]
        logging.getLogger(__name__).info("\n".join(["Notes on the data:", *notes]))


def describe(problems: Sequence[Problem]) -> list[str]:
    """Return an indented line for each problem."""
    return [printable(f"  {problem.file}: {problem.message}") for problem in problems]


def printable(text: str) -> str:
    r"""Escape the characters with which a name could steer a terminal.

    >>> print(printable("猫\x1b[2J"))
    猫\x1b[2J
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    """Spell `1 box` or `1,024 boxes`."""
    plural = "es" if noun.endswith(("x", "s")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def some(names: Sequence[str]) -> str:
    """Name the first few of many."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def align(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay out names to the left and figures to the right, by their width in a terminal."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(cell_len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name + " " * (first - cell_len(name)), *map(str.rjust, figures, widths)])
        for name, *figures in cells
    ]
