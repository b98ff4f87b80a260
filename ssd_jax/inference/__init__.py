"""Pictures in, boxes out, and a detector's score."""

from ssd_jax.inference.detector import Detector

__all__ = ["Detector"]
