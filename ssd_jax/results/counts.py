"""`counts.csv`: a row for each picture, and a column for each class."""

from ssd_jax.results.output import Result
from ssd_jax.results.table import Table, as_text


class Counts(Table):
    kind, file_name = "counts", "counts.csv"

    def columns(self) -> list[str]:
        taken = {name: f"{name} (class)" for name in ("image", "frame")}
        return [taken.get(name) or as_text(name) for name in self.job.chosen]

    def rows(self, result: Result) -> list[list[int]]:
        counts = result.prediction.counts()
        return [[counts[name] for name in self.job.chosen]]
