"""Pre-labels: detections as a data set, for a labelling tool to correct."""
