"""`predictions.json`: every picture with its size and its detections, a picture a line."""

import json

from ssd_jax.results.output import Output, Result

_VERSION = 1


class Json(Output):
    kind = "json"

    def begin(self) -> None:
        head = {"version": _VERSION, "classes": self.job.chosen, "threshold": self.threshold}
        self._file, self._separator = self.open("predictions.json"), "\n"
        self._file.write(f'{json.dumps(head).removesuffix("}")}, "images": [')

    def add(self, result: Result, prepared: None) -> None:
        frame, found = result.frame, result.prediction
        scores, boxes = found.scores.tolist(), found.boxes.tolist()
        record = {
            "image": result.names.label,
            "frame": frame.number,
            "time": frame.time and round(frame.time, 4),
            "width": found.size[1],
            "height": found.size[0],
            "detections": [
                {"class": name, "score": round(score, 4), "box": [round(x, 2) for x in box]}
                for name, score, box in zip(found.names, scores, boxes, strict=True)
            ],
        }
        self._file.write(self._separator + json.dumps(record, allow_nan=False))
        self._separator = ",\n"

    def finish(self) -> None:
        self._file.write("\n]}\n")
