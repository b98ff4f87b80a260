"""What `predict` writes: a format a file, and a folder in which nothing is lost."""

from ssd_jax.results.counts import Counts
from ssd_jax.results.crops import Crops
from ssd_jax.results.csv import Csv
from ssd_jax.results.json import Json
from ssd_jax.results.labels.coco import CocoLabels
from ssd_jax.results.labels.voc import VocLabels
from ssd_jax.results.labels.yolo import YoloLabels
from ssd_jax.results.output import Output
from ssd_jax.results.pictures import Pictures
from ssd_jax.results.result_files import CocoResults, VocResults

FORMATS: dict[str, type[Output]] = {
    "pictures": Pictures,
    "json": Json,
    "csv": Csv,
    "counts": Counts,
    "crops": Crops,
    "voc": VocResults,
    "coco": CocoResults,
    "labels-yolo": YoloLabels,
    "labels-voc": VocLabels,
    "labels-coco": CocoLabels,
}
