"""Runs a trained detector on images, videos and cameras, and scores it on labelled data."""

from ssd_jax.inference.camera import Camera
from ssd_jax.inference.detector import Detector
from ssd_jax.inference.frames import Frame
from ssd_jax.inference.prediction import Prediction
from ssd_jax.inference.tracking import Tracker

__all__ = ["Camera", "Detector", "Frame", "Prediction", "Tracker"]
