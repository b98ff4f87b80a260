"""The page of `ssd-jax evaluate --report`, which shows the scores and mistakes of a detector."""

from ssd_jax.pages.report.page import Evaluation, write_report

__all__ = ["Evaluation", "write_report"]
