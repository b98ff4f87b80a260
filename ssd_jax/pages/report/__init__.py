"""A page on how well a detector does, and where it goes wrong."""

from ssd_jax.pages.report.page import Evaluation, write_report

__all__ = ["Evaluation", "write_report"]
