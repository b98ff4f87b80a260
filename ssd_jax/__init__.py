"""The SSD object detector as pure JAX functions."""
