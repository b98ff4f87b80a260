"""Draws labelled boxes on images."""
