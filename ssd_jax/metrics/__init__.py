"""Average precision, mistakes and likely label errors, and the result files behind them."""

from ssd_jax.metrics.pairing import pair_classes
from ssd_jax.metrics.result_readers import read_detections
from ssd_jax.metrics.result_writers import CocoWriter, ResultWriter, VocWriter
from ssd_jax.metrics.scorer import Scorer
from ssd_jax.metrics.scores import ClassScores, Scores, score
from ssd_jax.metrics.voc import Curve, Outcome, Verdicts, judge, precision_recall

__all__ = [
    "ClassScores",
    "CocoWriter",
    "Curve",
    "Outcome",
    "ResultWriter",
    "Scorer",
    "Scores",
    "Verdicts",
    "VocWriter",
    "judge",
    "pair_classes",
    "precision_recall",
    "read_detections",
    "score",
]
