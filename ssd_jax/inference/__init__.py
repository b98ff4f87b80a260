"""Pictures in, boxes out, and a detector's score."""

from ssd_jax.inference.camera import Camera
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.frames import Frame
from ssd_jax.inference.prediction import Prediction

__all__ = ["Camera", "Detector", "Frame", "Prediction"]
