"""Faster forms of the layers for a CPU. Tests compare each with its plain form in `layers.py`."""
