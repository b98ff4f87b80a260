"""`ssd-jax compare`."""

import dataclasses
import json
from typing import Annotated

import tyro

from ssd_jax.core.errors import UserError
from ssd_jax.runs.comparison import compare, table


@dataclasses.dataclass(frozen=True)
class Compare:
    """Show runs side by side: the settings that differ, and the scores over seeds."""

    runs: Annotated[tyro.conf.Positional[list[str]], tyro.conf.arg(metavar="RUN ...")]
    """The runs' folders."""
    json: bool = False
    """Print one JSON object instead of a table."""

    def run(self) -> int:
        if not self.runs:
            raise UserError("Name the runs to compare.")
        groups = compare(self.runs)
        print(json.dumps({"groups": [g.summary() for g in groups]}) if self.json else table(groups))
        return 0
