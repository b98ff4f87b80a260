"""Matchers, which assign each prior to a ground-truth object or to the background."""
