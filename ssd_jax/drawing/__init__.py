"""Labelled boxes on a picture."""
