"""Writes a trained detector as one file, for this package or for a program without JAX."""

import os

from ssd_jax.export.files import export

# Without this, onnxruntime, which checks an export, would report its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["export"]
