"""The VOC devkit's and COCO's result files, which `evaluate` and other tools compute AP from."""

from ssd_jax.data.discovery.outputs import read_receipts
from ssd_jax.metrics import CocoWriter, ResultWriter, VocWriter
from ssd_jax.results.output import ImageResult, Output


class _ResultFiles(Output):
    """A format that passes each result to one of the writers in `ssd_jax.metrics`."""

    for_scoring = True

    def begin_with(self, writer: ResultWriter) -> None:
        """Makes the writer start its files among the results."""
        self._writer = writer
        writer.begin({name: self.place(name) for name in writer.file_names})

    def finish(self) -> None:
        self._writer.finish()


class VocResults(_ResultFiles):
    """Writes the VOC devkit's result files, one for each class."""

    def begin(self) -> None:
        writer = VocWriter(self.job.out, self.job.chosen)
        earlier = read_receipts(self.job.out).get("voc")
        writer.refuse_other_classes(leaving=earlier.files if earlier else ())
        self.begin_with(writer)

    def add(self, result: ImageResult, prepared: None) -> None:
        self._writer.add(result.name, result.prediction)


class CocoResults(_ResultFiles):
    """Writes COCO's `detections.json`, with the data's own ids where it has them."""

    def begin(self) -> None:
        self.begin_with(CocoWriter(self.job.out, self.job.classes, self.job.category_ids))

    def add(self, result: ImageResult, prepared: None) -> None:
        path = result.frame.path
        if path and not result.frame.number and (example := self.job.known.get(path)):
            self._writer.add(example.name, result.prediction, example.image_id)
        else:
            self._writer.add(result.name, result.prediction)
