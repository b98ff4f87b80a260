"""Average precision, and the result files that it is scored from."""
