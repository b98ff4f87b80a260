"""Pictures in, boxes out, and a detector's score."""
