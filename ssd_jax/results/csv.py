"""`detections.csv`: a row for each detection."""

from ssd_jax.results.output import Result
from ssd_jax.results.table import Table, as_text


class Csv(Table):
    kind, file_name = "csv", "detections.csv"

    def columns(self) -> list[str]:
        return ["class", "score", "xmin", "ymin", "xmax", "ymax"]

    def rows(self, result: Result) -> list[list[str]]:
        found = result.prediction
        return [
            [as_text(name), f"{score:.4f}", *(f"{value:z.2f}" for value in box)]
            for name, score, box in zip(found.names, found.scores, found.boxes, strict=True)
        ]
