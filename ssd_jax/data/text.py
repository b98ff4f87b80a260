"""Formats counts, lists and tables of users' names as text that is safe to print."""

from collections.abc import Sequence

from rich.cells import cell_len


def printable(text: str) -> str:
    r"""Returns the text with its control characters escaped, so that it cannot steer a terminal.

    >>> print(printable("猫\x1b[2J"))
    猫\x1b[2J
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    """Returns a number with its noun, such as `1 box` or `1,024 boxes`."""
    plural = "es" if noun.endswith(("x", "s")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def some(names: Sequence[str]) -> str:
    """Returns the first three names and the number of the others, as in `a, b, c and 9 more`."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def align(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns the lines of a table, with its first column aligned left and the others right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(cell_len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name + " " * (first - cell_len(name)), *map(str.rjust, figures, widths)])
        for name, *figures in cells
    ]
