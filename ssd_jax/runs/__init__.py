"""A run's folder: `run.json` says what the detector is, and `checkpoints/` holds its weights."""
