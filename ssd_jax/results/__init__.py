"""The formats that `predict` writes, and the rules that keep it from losing a user's files."""

from ssd_jax.results.images import Crops, DrawnImages
from ssd_jax.results.output import Output
from ssd_jax.results.prelabels import CocoLabels, VocLabels, YoloLabels
from ssd_jax.results.result_files import CocoResults, VocResults
from ssd_jax.results.tables import Counts, Csv, Json, Tracks

# A name up to its hyphen is the kind of result, of which a folder holds one set.
FORMATS: dict[str, type[Output]] = {
    "pictures": DrawnImages,
    "json": Json,
    "csv": Csv,
    "counts": Counts,
    "tracks": Tracks,
    "crops": Crops,
    "voc": VocResults,
    "coco": CocoResults,
    "labels-yolo": YoloLabels,
    "labels-voc": VocLabels,
    "labels-coco": CocoLabels,
}
