"""A trained detector as one file: for this package, or for a program that has none of it."""

import os

from ssd_jax.export.files import export

# Or else onnxruntime, which checks an export, would report its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["export"]
